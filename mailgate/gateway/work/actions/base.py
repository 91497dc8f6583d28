"""What an action is given, what it returns, and how it is registered."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from mailgate.gateway.settings import Config
from mailgate.gateway.work import holds
from mailgate.gateway.work.blockers import Situation
from mailgate.mail.model import Content, Link, Verbatim
from mailgate.store.jobs import Executor, Job, JobState
from mailgate.store.messages import Message
from mailgate.store.store import Store
from mailgate.workspace.changes import MAX_NAMED, named
from mailgate.workspace.thread_change import Unseen

Objection = Callable[[Situation, Message], Content | None]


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
    objection: Objection = lambda situation, mail: None


def when_idle(name: str, refused: str) -> Objection:
    """For a command that must not wait for its own thread, as it would act on unseen work."""

    def objection(situation: Situation, mail: Message) -> Content | None:
        store, thread = situation.store, mail.thread_id
        turns = [job for job in store.jobs.unfinished_in(thread) if job.executor is Executor.AGENT]
        if any(job.state is JobState.RUNNING for job in turns):
            why = f"An agent is at work in this thread. Send {name} when it has answered."
        elif asking := next(iter(store.approvals.open_in(thread)), None):
            why = f"{asking} has a request open. Answer that, or reply /stop. "
            why += f"Then send {name} again."
        elif holds.terminal_hold(thread) in situation.holds:
            why = f"This thread is open in a terminal. Send {name} when that is closed."
        elif turns:
            why = "Mail is waiting in this thread, and /status says why. "
            why += f"Send {name} after its answer."
        else:
            return None
        return Content("failure", refused, (Verbatim("Why", why),))

    return objection


def unseen_refusal(refused: str, unseen: Unseen, anyway: Link) -> Content:
    """For work that holds what no diff has shown. `anyway` is the command that goes on."""
    sentences, blocks = [refused], []
    if unseen.files:
        sentences.append("The files below may hold secrets, so no diff has shown them.")
        sentences.append("The agent can take them out of its work and its commits.")
        blocks.append(Verbatim("Files", named(unseen.files)))
    if commits := unseen.commits:
        sentences.append("This work builds on commits of yours that you have not pushed.")
        blocks.append(Verbatim(f"Your commits ({len(commits):,})", "\n".join(commits[:MAX_NAMED])))
    sentences.append(f"To include them, reply `{anyway.body}`.")
    return Content("failure", " ".join(sentences), tuple(blocks), (anyway,))


def cause_of(store: Store, mail: Message) -> str:
    """Names a command's revision. With the time, since a restored database gives ids out again."""
    queued = store.arrivals.get(mail.arrival_id or 0)
    return f"{mail.intent.command[1:]} {mail.arrival_id} {queued and queued.taken_at}"
