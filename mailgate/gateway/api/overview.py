"""What is going on in a home, and what became of each mail, as lines to show."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from mailgate.agents.process import is_running
from mailgate.agents.registry import backend
from mailgate.gateway import status
from mailgate.gateway.api.client import Client, Declined
from mailgate.gateway.formatting import duration, midnight, money
from mailgate.gateway.outbound import activity
from mailgate.gateway.settings import Config
from mailgate.gateway.status import Phase
from mailgate.gateway.work.blockers import Situation
from mailgate.mail.sanitize import one_line
from mailgate.store.arrivals import ACCEPTED, QueuedMail
from mailgate.store.holds import HoldKind
from mailgate.store.jobs import Executor, Job, JobState
from mailgate.store.live_sessions import LiveSession
from mailgate.store.messages import MessageKind
from mailgate.store.store import Store

DAY = 86400

_JOB_WORDS = {JobState.QUEUED: "waiting", JobState.PARKED: "set aside"}


@dataclass(frozen=True)
class UnsentMail:
    thread: int
    kind: str
    author: str
    written_at: float
    attempts: int
    error: str
    refused: bool  # for good


def sections(client: Client) -> Iterator[tuple[str, list[str]]]:
    """The headings of `mailgate status`, each with its lines."""
    store, situation = client.store, _situation(client)

    def row(agent: str, thread: int, text: str) -> str:
        return f"{agent}, thread {thread} “{store.threads.subject(thread)}”, {text}"

    def rows(phase: Phase) -> list[str]:
        return [row(a.agent, a.thread_id, a.text) for a in activities if a.phase is phase]

    def fate(mail: UnsentMail) -> str:
        state = "refused for good" if mail.refused else f"{mail.attempts} tries"
        parts = filter(None, (mail.kind, state, mail.error))
        return f"for {duration(time.time() - mail.written_at)}: {', '.join(parts)}"

    unfinished = store.jobs.unfinished()
    dead = [] if client.home.serving() else store.jobs.running(Executor.AGENT)
    alive = (job for job in unfinished if job not in dead)
    activities = list(status.activities(situation, alive, store.approvals.open()))
    cut_off = (row(job.agent, job.thread_id, "cut off; the next start reports it") for job in dead)
    undecided = (f"mail {m.id}: {m.detail or 'not read yet'}" for m in store.arrivals.undecided())
    refused = reversed(store.arrivals.refused(time.time() - DAY))
    yield "Trouble", troubles(client)
    yield "Running", [*dict.fromkeys(cut_off), *rows(Phase.RUNNING)]
    yield "Waiting", [*rows(Phase.WAITING), *undecided]
    yield "Awaiting your reply", rows(Phase.ASKING)
    yield "Held", status.held(situation)
    yield "Unsent", [row(mail.author, mail.thread, fate(mail)) for mail in unsent(client)]
    yield "Refused in the last day", [f"{_heading(m)}: {m.rule}: {m.detail}" for m in refused]
    yield "Live sessions", list(map(_listening, store.live_sessions.all().values()))


def spending(client: Client) -> str:
    turns, settings = client.store.turns, client.settings
    today, month = turns.spending(midnight()), turns.spending(midnight(-29))
    line = f"Spent today: {money(sum(today.values()))}"
    if settings.budget.day:
        line += f" of {money(settings.budget.day)}"
    if today:
        line += f" ({', '.join(f'{agent} {money(cost)}' for agent, cost in today.items())})"
    line += f"; in 30 days: {money(sum(month.values()))}"
    able = {name: backend(agent.backend).capabilities for name, agent in settings.agents.items()}
    if unpriced := [name for name in able if able[name].confines and not able[name].reports_cost]:
        line += f". Not counted, as their program reports no cost: {', '.join(unpriced)}"
    return line


def troubles(client: Client) -> list[str]:
    return [f"{part}: {text}" for part, text in client.store.troubles.all().items()]


def holds(client: Client) -> list[tuple[str, bool]]:
    """Why accounts or the day's work are held, and whether the user has to mend that."""
    situation = _situation(client)
    accounts = (hold for hold in situation.holds.values() if hold.kind is not HoldKind.TERMINAL)
    found = [(hold.reason, hold.kind is HoldKind.LOGIN) for hold in accounts]
    spent = filter(None, (situation.spent_budget, situation.spent_unattended))
    return [*found, *((budget.text, False) for budget in spent)]


def unsent(client: Client) -> list[UnsentMail]:
    found = []
    for each in client.store.outbox.all():
        if each.recipients:
            mail = client.store.messages.get(each.message_id)
            about = mail.thread_id, mail.kind, mail.author, mail.at
            found.append(UnsentMail(*about, each.attempts, each.error, bool(each.refused_at)))
    return found


def log(
    client: Client, count: int, *, only_refused: bool, copies: bool
) -> Iterator[tuple[str, list[str]]]:
    """The last mails, each with what became of it."""
    for queued in client.store.arrivals.latest(count, only_refused=only_refused, copies=copies):
        when = datetime.fromtimestamp(queued.taken_at)
        yield f"{when:%Y-%m-%d %H:%M:%S}  {_heading(queued)}", list(_fate(client.store, queued))


def tool_calls(client: Client, thread: int) -> Iterator[tuple[str, str]]:
    """A heading for each of a thread's turns, and its tool calls."""
    if not (turns := client.store.turns.of_thread(thread)):
        raise Declined(f"thread {thread} has had no turn. Each answer's footer has its number.")
    for turn in turns:
        heading = f"{datetime.fromtimestamp(turn.started_at):%Y-%m-%d %H:%M:%S}  {turn.agent}"
        yield f"{heading}: {turn.outcome}", activity.log(turn, client.store.calls.of_turn(turn.id))


def recheck(client: Client, number: int) -> None:
    if not client.store.arrivals.reopen(number):
        raise Declined(f"mail {number} was not refused, or is no longer kept")


def _situation(client: Client) -> Situation:
    return Situation.from_store(client.store, Config(client.home, client.settings))


def _listening(session: LiveSession) -> str:
    state = "waiting" if is_running(session.waiter) else "not waiting"
    return f"{session.name}: {session.terminal['kind']}, {state}"


def _heading(queued: QueuedMail) -> str:
    return one_line(f"mail {queued.id} from {queued.sender or '?'} “{queued.subject}”", 200)


def _fate(store: Store, queued: QueuedMail) -> Iterator[str]:
    if queued.rule != ACCEPTED:
        state = f"refused by the rule {queued.rule}" if queued.decided_at else "not judged yet"
        yield f"{state}: {queued.detail}" if queued.detail else state
    if (mail := store.messages.of_arrival(queued.id)) is None:
        return
    if queued.rule == ACCEPTED:
        yield f"accepted into thread {mail.thread_id}, {queued.detail}"
    if mail.intent.command:
        yield f"the command {mail.intent.command}"
    for job in store.jobs.of_message(mail.id):
        yield f"{job.agent}: {_state(store, job)}"
    for reply in store.messages.replies(mail.id):
        if reply.kind is not MessageKind.WORKING:
            line = f"{reply.kind} from {reply.author}: sent"
            if waiting := store.outbox.of_message(reply.id):
                line = f"{reply.kind} from {reply.author}: unsent: {waiting.error}".removesuffix(
                    ": "
                )
            has_gist = reply.text and reply.kind not in (MessageKind.ANSWER, MessageKind.UNDO)
            yield f"{line} ({one_line(reply.text, 160)})" if has_gist else line


def _state(store: Store, job: Job) -> str:
    if job.state is JobState.DONE and job.turn_id:
        return store.turns.get(job.turn_id).outcome
    return _JOB_WORDS.get(job.state, job.state)
