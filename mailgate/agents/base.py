"""The contract between the gateway and an agent program.

A back end runs one turn and leaves no process behind, also when its task is cancelled, which is
how a time-out and `/stop` arrive. It enforces the agent's access level or refuses the config.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from mailgate.config.settings import Agent


@dataclass(frozen=True)
class Usage:
    """What one turn took. What a program does not report stays None."""

    cost: float | None = None  # US dollars
    steps: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


@dataclass(frozen=True)
class Request:
    """Something that the agent may do only once the sender has answered."""

    kind: Literal["command", "fetch", "plan", "question"]
    shown: str  # the exact command, URL, plan or question
    scope: str = ""  # what `always` would cover: the command or the host
    reason: str = ""  # the agent's own account of why
    options: tuple[str, ...] = ()  # of a question
    call: dict[str, Any] = field(default_factory=dict)  # the back end's own record of it, as JSON


@dataclass(frozen=True)
class Decision:
    """The sender's answer to the request with which the previous turn ended. Good for one use."""

    request: Request
    allowed: bool
    words: str = ""  # the answer to a question


@dataclass
class Progress:
    """What is known of a turn while it runs, and so also when it fails or is cut off."""

    session: str | None = None
    on_session: Callable[[str], None] = lambda session: None
    # For an outcome that is final while the program is still leaving, so that it need not wait.
    on_outcome: "Callable[[Outcome], None]" = lambda outcome: None
    heard: bool = False  # the session now holds the prompt, so it must not be sent twice
    worked: bool = False  # the model has answered or a tool has run, so the turn may have effects
    said: str = ""  # the answer so far, for the mail about a turn that fails or is stopped
    activity: str = ""  # a few words on what the agent is doing
    usage: Usage = Usage()
    # Programs count over a whole session. These are the totals so far, kept between turns.
    totals: dict[str, float] = field(default_factory=dict)
    bookmarks: dict[str, str] = field(default_factory=dict)  # places in the session, kept likewise

    def opened(self, session: str) -> None:
        """Name the session as early as it is known, so that it survives a crash."""
        self.session = session
        self.on_session(session)


@dataclass(frozen=True)
class TurnSpec:
    """One piece of work for one agent."""

    agent: Agent
    prompt: str  # only what is new to the session; may be empty with an allowing `decision`
    instructions: str  # standing ones: the role, the medium, the access level
    workdir: Path
    attachments: Path  # the thread's: readable, although it may lie within a hidden directory
    scratch: Path  # empty, private, and removed after the turn
    process_tag: str  # finds the turn's processes
    progress: Progress
    session: str | None = None  # to resume
    fork: bool = False  # continue from a copy of `session`, leaving it as it is
    decision: Decision | None = None
    hidden: tuple[Path, ...] = ()  # what the agent must not read, below `full`
    withheld: frozenset[str] = frozenset()  # variables that must not reach the child
    writable: tuple[Path, ...] = ()  # besides `workdir`
    readable: tuple[Path, ...] = ()  # besides those, the system and the toolchains
    checkout: Path | None = None  # in a worktree: the owner's own directory of the project
    branches: Path | None = None  # in a worktree: the only directory of refs that it may change
    network: tuple[str, ...] = ()  # hosts that sandboxed commands and fetches may reach
    hosts: frozenset[str] = frozenset()  # hosts that the sender named or approved for fetches
    commands: frozenset[str] = frozenset()  # approved with `always`
    budget: float | None = None


@dataclass(frozen=True)
class Outcome:
    """How a turn ended: with an answer, or with a request and whatever was said before it."""

    text: str
    request: Request | None = None
    denied: tuple[str, ...] = ()  # names of tools
    files: tuple[tuple[str, bytes], ...] = ()  # to attach, by name
    notes: tuple[str, ...] = ()  # for the footer


class Failure(Exception):
    """The turn failed. Both texts are for the sender."""

    def __init__(
        self, cause: str, advice: str = "", detail: str = "", *, retry: bool = True
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.advice = advice
        self.detail = detail  # the program's own words
        self.retry = retry  # False where running the same mail again cannot help


class SessionLost(Failure):
    """The session to resume is gone, or cannot go on. Nothing ran."""


class TooLong(Failure):
    """The conversation does not fit into the model's context."""


class Unavailable(Failure):
    """A usage limit or a lapsed login stops the turns of this account for a while."""

    def __init__(
        self,
        cause: str,
        advice: str = "",
        detail: str = "",
        until: float | None = None,
        *,
        model_only: bool = False,
    ) -> None:
        super().__init__(cause, advice, detail)
        self.until = until  # None for a login: nobody knows when the user will mend it
        self.model_only = model_only  # the account's other models still work


@dataclass(frozen=True)
class Capabilities:
    """What a back end can do. Other code asks this, and never tests a back end's name."""

    remembers: bool  # False where every turn must be told the whole thread
    confines: bool  # it can hold an agent to a level below `full`
    budgeted: bool  # its turns count against the budgets, and wait when the day's is spent
    reports_cost: bool
    takes_handoffs: bool = False  # it can fork the terminal session that runs `mailgate handoff`


class Backend(Protocol):
    """A module that drives one kind of agent program."""

    capabilities: Capabilities

    def objection(self, agent: Agent) -> str | None:
        """Name what cannot be enforced of this configuration, and the fix. Starts no process."""

    async def run(self, spec: TurnSpec) -> Outcome:
        """Run one turn. Raises Failure."""
