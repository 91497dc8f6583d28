"""What an action is given, what it returns, and how it is registered."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from mailgate.gateway.settings import Config
from mailgate.gateway.work.blockers import Situation
from mailgate.mail.model import Content
from mailgate.store.jobs import Job
from mailgate.store.messages import Message
from mailgate.store.store import Store


@dataclass(frozen=True)
class Action:
    store: Store
    config: Config
    job: Job
    mail: Message  # that holds the command
    # Set at the time limit. A blocking step cannot be cancelled, so it checks this before writing.
    abandoned: Event = field(default_factory=Event)


@dataclass(frozen=True)
class Result:
    content: Content  # of the reply
    fields: dict[str, Any] = field(default_factory=dict)  # of the stored reply
    runs_words: bool = False  # words below the command now run as a request
    also: Callable[[], object] = lambda: None  # runs in the transaction that stores the reply
    afterwards: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class SlowCommand:
    run: Callable[[Action], Awaitable[Result]]
    help: str  # follows the command's name in the mail from `help@`
    argument: str = ""  # a regular expression for what may follow the name
    # Asked when its mail is admitted. A reply from it is sent instead of queuing the command.
    objection: Callable[[Situation, Message], Content | None] = lambda situation, mail: None
