"""What an `AgentProcess` reports during a turn. A `Usage` adds to the turn's usage."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from mailgate.agents.base import Gauge, Request, Task, Usage


class Mark(Enum):
    """The events that carry no data."""

    HEARD = auto()  # the session holds the prompt
    PROMPT_DROPPED = auto()  # it no longer does, so the next turn must send it again
    ACTED = auto()  # the model has responded or a tool has run
    PARAGRAPH_ENDED = auto()


@dataclass(frozen=True)
class Text:
    text: str  # the next piece of the answer, which may begin mid-word


@dataclass(frozen=True)
class Commentary:
    text: str  # a remark on the way, which is dropped if more of the answer follows


@dataclass(frozen=True)
class Retracted:
    text: str  # the end of the answer so far, which has turned out not to be the agent's words


@dataclass(frozen=True)
class Activity:
    text: str  # a few words on what the agent is doing


class CallKind(StrEnum):
    READ = auto()  # of a file
    CHANGE = auto()  # of a file
    COMMAND = auto()
    OTHER = auto()


@dataclass(frozen=True)
class CallStarted:
    key: str
    kind: CallKind
    tool: str  # in the program's own words
    subject: str  # the file, the command, or else the input


@dataclass(frozen=True)
class CallEnded:
    key: str
    failed: bool
    output: str


@dataclass(frozen=True)
class Tasks:
    tasks: tuple[Task, ...]  # the whole to-do list


@dataclass(frozen=True)
class Steered:
    key: str  # of a message from `AgentProcess.steer` that the agent has now read


@dataclass(frozen=True)
class Finished:
    """The last event. Its fields are those of `Outcome`, less the text."""

    request: Request | None = None
    denied: tuple[str, ...] = ()
    files: tuple[tuple[str, bytes], ...] = ()
    notes: tuple[str, ...] = ()


_Words = Text | Commentary | Retracted
_Work = Activity | CallStarted | CallEnded | Tasks
Event = Mark | _Words | _Work | Steered | Usage | Gauge | Finished


class Restart(Exception):
    """Raised by `events` to have the program started once more. Nothing has run."""
