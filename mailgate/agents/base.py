"""The contract between the gateway, the driver and the back ends.

The gateway gives the driver a `TurnSpec` and gets an `Outcome` or a `Failure`. The driver has a
`Backend` start an `AgentProcess`, and reads its events.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from mailgate.config.settings import Agent

if TYPE_CHECKING:
    from mailgate.agents.events import Event
    from mailgate.agents.git import Git
    from mailgate.agents.spare import Spare


@dataclass(frozen=True)
class Usage:
    """What a turn, or a part of one, has used. A figure that is not reported stays None."""

    cost: float | None = None  # US dollars
    steps: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


@dataclass(frozen=True)
class Gauge:
    """How much is used of something that can run out: the context, or a usage limit."""

    CONTEXT: ClassVar[str] = "context"

    name: str
    used: float  # from 0 to 1
    resets_at: float | None = None


class TaskState(Enum):
    OPEN = auto()
    BEGUN = auto()
    DONE = auto()


@dataclass(frozen=True)
class Task:
    """An entry in the agent's own to-do list."""

    text: str
    state: TaskState


@dataclass(frozen=True)
class Model:
    """A model that a program offers."""

    name: str
    efforts: tuple[str, ...]
    full_name: str = ""  # if `name` is an alias
    is_default: bool = False


class RequestKind(StrEnum):
    COMMAND = "command"
    FETCH = "fetch"
    HOST = "host"  # that a sandboxed command has tried to reach
    TOOL = "tool"  # of an MCP server, and not marked read-only
    AGENT = "agent"  # a question for another agent, whose name is the scope
    SCHEDULE = "schedule"
    PLAN = "plan"
    QUESTION = "question"


@dataclass(frozen=True)
class Request:
    """Something that the agent may do only once the sender has answered."""

    kind: RequestKind
    shown: str  # the exact command, URL, plan or question
    scope: str = ""  # what `always` would cover: the command, the host or the tool
    reason: str = ""  # the agent's own account of why
    options: tuple[str, ...] = ()  # of a question
    call: dict[str, Any] = field(default_factory=dict)  # the back end's own record of it, as JSON


@dataclass(frozen=True)
class Decision:
    """The sender's answer to the request with which the previous turn ended. Good for one use."""

    request: Request
    allowed: bool
    words: str = ""  # the answer to a question


@dataclass(frozen=True)
class FollowUp:
    """A prompt that an agent wants to be given some time after its answer."""

    minutes: float
    prompt: str


@dataclass
class Progress:
    """What is known of a running turn. It stays valid if the turn fails or is cancelled.

    The back end writes `session`, `totals` and `bookmarks`, and the driver writes the rest.
    """

    session: str | None = None
    on_session: Callable[[str], None] = lambda session: None
    # May be called with the outcome before the program exits, so that the reply need not wait.
    on_outcome: "Callable[[Outcome], None]" = lambda outcome: None
    on_event: "Callable[[Event], None]" = lambda event: None
    heard: bool = False  # the session now holds the prompt, so it must not be sent twice
    worked: bool = False  # the model has answered or a tool has run, so the turn may have effects
    said: str = ""  # the answer so far, for the mail about a turn that fails or is stopped
    activity: str = ""  # a few words on what the agent is doing
    tasks: tuple[Task, ...] = ()
    follow_up: FollowUp | None = None
    usage: Usage = Usage()
    gauges: dict[str, Gauge] = field(default_factory=dict)  # by name
    process: "AgentProcess | None" = None  # to steer or interrupt: set from `heard` to the end
    steered: list[str] = field(default_factory=list)  # keys of steering messages that it has read
    # The back end's own records, which the gateway keeps from one turn of a session to the next.
    totals: dict[str, float] = field(default_factory=dict)  # the usage of the whole session
    bookmarks: dict[str, str] = field(default_factory=dict)  # such as its last message's id

    def opened(self, session: str) -> None:
        """Record the session's id. Call it as early as possible, so that it survives a crash."""
        self.session = session
        self.on_session(session)


class ThreadBranch(ABC):
    """What the gateway does in git for an agent's tools. Its methods block, and raise GitError."""

    @abstractmethod
    def change(self, git: "Git") -> tuple[str, str] | None:
        """The trees before and after the thread's whole change, if it has one in that place."""

    @abstractmethod
    def fetch(self) -> str:
        """Fetch the remote with the owner's login, and say what has come."""

    @abstractmethod
    def set_title(self, title: str) -> str:
        """Returns the title as it is stored. Raises ValueError."""


@dataclass(frozen=True)
class TurnSpec:
    """One piece of work for one agent."""

    agent: Agent
    prompt: str  # only what is new to the session; may be empty with an allowing `decision`
    instructions: str  # the same for every turn: the role, how mail works, the access level
    workdir: Path
    attachments: Path  # the thread's: readable, although it may lie within a hidden directory
    # Empty, private, and removed after the turn. A session's turns all have the same path: each
    # time that one changes, a program describes its sandbox to the model again.
    scratch: Path
    process_tag: str  # marks the turn's processes, so that they can be found and ended
    progress: Progress
    session: str | None = None  # to resume
    fork: bool = False  # continue from a copy of `session`, as it was at the bookmark "last"
    compact: bool = False  # only compact the session; `prompt` says what to keep
    skills: tuple[tuple[str, str], ...] = ()  # each `/NAME` that opens a mail, and its arguments
    spare: "Spare | None" = None  # a process that was started ahead, to use if it still fits
    decision: Decision | None = None
    hidden: tuple[Path, ...] = ()  # what the agent must not read, below `full`
    withheld: frozenset[str] = frozenset()  # variables that must not reach the child
    writable: tuple[Path, ...] = ()  # besides `workdir`
    readable: tuple[Path, ...] = ()  # besides those, the system and the toolchains
    copies: tuple[Path, ...] = ()  # readable too: what the back end has copied for the agent
    checkout: Path | None = None  # in a worktree: the owner's own directory of the project
    branches: Path | None = None  # in a worktree: the only directory of refs that it may change
    thread_branch: ThreadBranch | None = None
    network: tuple[str, ...] = ()  # hosts that sandboxed commands and fetches may reach
    hosts: frozenset[str] = frozenset()  # hosts that the sender named or approved for fetches
    declined_hosts: frozenset[str] = frozenset()  # for commands, so they are not asked for again
    commands: frozenset[str] = frozenset()  # approved with `always`
    tools: frozenset[str] = frozenset()  # likewise
    protected: tuple[Path, ...] = ()  # files that run outside the sandbox, and so are read-only
    # The agents that it may ask, each with why it cannot just now, or an empty string.
    colleagues: Mapping[str, str] = field(default_factory=dict)
    no_schedule: str = ""  # why it may schedule nothing, if that is so
    no_follow_up: str = ""  # likewise
    budget: float | None = None
    untrusted: bool = False  # it works on a robot's mail: no web tools, and `agent.mcp` is empty


@dataclass(frozen=True)
class Outcome:
    """How a turn ended: with an answer, or with a request and whatever was said before it."""

    text: str
    request: Request | None = None
    denied: tuple[str, ...] = ()  # names of tools
    files: tuple[tuple[str, bytes], ...] = ()  # to attach, by name
    notes: tuple[str, ...] = ()  # for the footer


class Failure(Exception):
    """The turn failed. `cause` and `advice` are written for the sender."""

    def __init__(
        self, cause: str, advice: str = "", detail: str = "", *, retry: bool = True
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.advice = advice
        self.detail = detail  # the program's own words
        self.retry = retry  # False where running the same mail again cannot help


class Interrupted(Failure):
    """The program ended the turn early, as `AgentProcess.interrupt` asks it to."""

    def __init__(self) -> None:
        super().__init__("The turn was interrupted.", "Reply to go on.")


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
    steers: bool = False  # its process has `steer`
    interrupts: bool = False  # its process has `interrupt`
    forks: bool = False  # it can go on from the end of an earlier turn, in a copy of the session
    compacts: bool = False
    has_servers: bool = False  # it can use the owner's MCP servers that the agent's `mcp` names


class AgentProcess(ABC):
    """An agent program that has been started for one turn. Any method may raise Failure."""

    @abstractmethod
    async def send(self, prompt: str) -> None:
        """Begin the turn."""

    @abstractmethod
    def events(self) -> "AsyncIterator[Event]":
        """Yield what happens in the turn, ending with `Finished` or by raising Failure."""

    async def steer(self, key: str, text: str) -> None:
        """Offer the running turn a further message. `Steered(key)` follows if the agent reads it.

        `key` is a UUID. If the turn is cut off before that event, `Backend.has_read` can tell.
        """
        raise NotImplementedError("see Capabilities.steers")

    async def interrupt(self) -> None:
        """Ask the program to end the turn and keep the session. `events` raises Interrupted."""
        raise NotImplementedError("see Capabilities.interrupts")

    async def leave_directory(self) -> bool:
        """After a turn that could write: tidy its directory, if nothing can change it any more.

        True if that is done, so that the answer need not wait for the program's exit.
        """
        return False

    @abstractmethod
    async def close(self) -> None:
        """Let the program exit by itself after a finished turn."""


@dataclass(frozen=True)
class Backend:
    """One kind of agent program. It enforces an agent's access level, or objects to the config."""

    capabilities: Capabilities
    # Leaving the block, also by cancellation, ends the program and all that it started.
    start: Callable[[TurnSpec], AbstractAsyncContextManager[AgentProcess]]
    # Says what is wrong with an agent's config and how to mend it. Starts no process.
    objection: Callable[[Agent], str | None] = lambda agent: None
    login_variables: tuple[str, ...] = ()  # patterns for the variables that can hold its login
    # Each is a login by itself. If it has some and none is set, `serve` runs `check_program`.
    key_variables: tuple[str, ...] = ()
    cheap_models: tuple[str, ...] = ()  # `doctor --live` prefers an agent that has one
    path_variables: tuple[str, ...] = ()  # variables that move its files; a service keeps them
    # The program's arguments that open a session, by its id, in a terminal. Blocks.
    resume_arguments: Callable[[Agent | None, str], list[str]] | None = None
    # Starts the program for a turn that may follow, and leaves it waiting.
    prestart: "Callable[[TurnSpec], Awaitable[Spare]] | None" = None
    # Whether a session, by its id, holds the steering message with this key. Blocks.
    has_read: Callable[[Agent, str, str], bool] = lambda agent, session, key: False
    # What `/model` and `/effort` can choose from, given the variables to withhold. Raises Failure.
    models: Callable[[Agent, frozenset[str]], Awaitable[list[Model]]] | None = None
    # The names of the skills and custom commands that an agent has in a directory. Blocks.
    skill_names: Callable[[Agent, Path], list[str]] = lambda agent, directory: []
    # Removes what a killed turn has left in its working directory. Blocks.
    clean_up: Callable[[Path], None] | None = None
    # For `mailgate doctor`. A check says what it found, or raises ConfigError. This one is given
    # the program's command line, the agent and the variables to withhold.
    check_program: Callable[[list[str], Agent, frozenset[str]], str] | None = None
    # Checks of what else an agent needs on this machine, by subject.
    machine_checks: Callable[[Agent], Mapping[str, Callable[[], str]]] = lambda agent: {}
