"""Why a job waits. The scheduler, every status, `send --wait` and retention all ask here."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import product
from pathlib import Path

from mailgate.agents.registry import backend
from mailgate.gateway.formatting import clock, midnight, money
from mailgate.gateway.outbound import notices
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Config
from mailgate.gateway.work import holds, jobs, questions, series, triggered
from mailgate.gateway.work.directories import Workspace, agent_in
from mailgate.gateway.work.holds import Account
from mailgate.store.holds import Hold
from mailgate.store.jobs import Executor, Job, JobState, Origin, Steering
from mailgate.store.store import Store

TURN_ALLOWANCE = 1.0  # US dollars set aside for a running turn, when turns have no budget
UNKNOWN_COST = 0.25  # US dollars, for an unattended turn that has reported no cost
SPENT = 1e-9  # US dollars; a sum of costs is not exact


class Cause(Enum):
    # These can last for days, so the sender is told at once.
    REQUEST = auto()
    TERMINAL = auto()
    ACCOUNT = auto()
    BUDGET = auto()
    UNATTENDED_BUDGET = auto()
    # These end with other work.
    OWN_TURN = auto()  # it cannot join the turn that is running, though its sender may expect that
    THREAD = auto()
    DIRECTORY = auto()
    CAPACITY = auto()
    NOT_FETCHED = auto()
    SERIES = auto()  # this one ends within seconds
    BURST = auto()  # as does this


LASTING = frozenset(
    (Cause.REQUEST, Cause.TERMINAL, Cause.ACCOUNT, Cause.BUDGET, Cause.UNATTENDED_BUDGET)
)


@dataclass(frozen=True)
class Blocker:
    cause: Cause
    text: str  # for the sender
    key: str = "busy"  # the same for as long as there is nothing new to tell them
    until: float | None = None  # when it ends by itself, if that is known


@dataclass(frozen=True)
class Claim:
    """What one piece of running work keeps from others."""

    thread_id: int
    agent: str | None = None  # whose turn it is
    directories: tuple[Path, ...] = ()  # that it writes to
    account: Account | None = None
    cost: float | None = None  # so far and not yet stored; None if it does not count
    unattended: bool = False  # that cost also counts against the budget for unattended work
    activity: str = ""  # in words, for a status
    news: Callable[[], list[str]] = list  # its to-do list and latest step
    objection: Callable[[Job], str] = lambda job: ""  # why a job cannot join it

    @property
    def is_turn(self) -> bool:
        """False for an action or a clean-up, which has the whole thread to itself."""
        return self.agent is not None


@dataclass(frozen=True)
class Situation:
    """What can keep jobs waiting at one moment."""

    store: Store
    config: Config
    claims: Sequence[Claim]

    @classmethod
    def from_store(cls, store: Store, config: Config) -> "Situation":
        """As a process other than the gateway sees it."""
        claims = [Claim(job.thread_id) for job in store.jobs.running(Executor.ACTION)]
        for turn in store.turns.running():
            agent = config.settings.agents.get(turn.agent)
            directories = (Path(turn.workdir),) if agent and agent.writes else ()
            claims.append(Claim(turn.thread_id, turn.agent, directories))
        return cls(store, config, claims)

    @cached_property
    def holds(self) -> dict[str, Hold]:
        return holds.in_force(self.store, self.config.settings)

    @cached_property
    def budget_left(self) -> float | None:
        if (day := self.config.settings.budget.day) is None:
            return None
        stored = self.store.turns.spending(midnight()).values()
        return day - sum(stored) - sum(claim.cost or 0 for claim in self.claims)

    @property
    def spent_budget(self) -> Blocker | None:
        if self.budget_left is None or self.budget_left >= SPENT:
            return None
        text = f"The day's budget of {money(self.config.settings.budget.day or 0)} is spent. "
        text += f"Work resumes at {clock(midnight(1))}, or when `budget.day` is raised."
        return Blocker(Cause.BUDGET, text, f"budget {midnight()}", midnight(1))

    @cached_property
    def unattended_left(self) -> float:
        stored = self.store.turns.unattended_spending(midnight(), UNKNOWN_COST)
        running = sum(claim.cost or 0 for claim in self.claims if claim.unattended)
        return self.config.settings.budget.unattended - stored - running

    @property
    def spent_unattended(self) -> Blocker | None:
        if self.unattended_left >= SPENT:
            return None
        limit = self.config.settings.budget.unattended
        text = f"Schedules and triggers have spent their budget of {money(limit)} for the day. "
        text += f"They resume at {clock(midnight(1))}, or when `budget.unattended` is raised. "
        text += "Your own mail still runs."
        key = f"unattended {midnight()} {limit}"
        return Blocker(Cause.UNATTENDED_BUDGET, text, key, midnight(1))

    @property
    def has_free_slot(self) -> bool:
        return sum(1 for claim in self.claims if claim.is_turn) < self.config.settings.max_turns

    def is_at_rest(self, thread: int) -> bool:
        """Whether nothing runs or waits in a thread."""
        claimed = any(claim.thread_id == thread for claim in self.claims)
        return not (claimed or self.store.jobs.unfinished_in(thread))


def blockers(job: Job, situation: Situation) -> Iterator[Blocker]:
    """Everything that keeps a queued job from starting, the lasting causes first."""
    if job.executor is Executor.LIVE:
        yield Blocker(Cause.NOT_FETCHED, "It is not fetched yet.")
        return
    if hold := situation.holds.get(holds.terminal_hold(job.thread_id)):
        yield Blocker(Cause.TERMINAL, hold.reason, f"{hold.name} {hold.since}")
    if job.executor is Executor.ACTION:
        yield from _of_action(job, situation)
    else:
        yield from _of_turn(job, situation)


def _of_action(job: Job, situation: Situation) -> Iterator[Blocker]:
    # To a command, the turns of agents that ask each other are one piece of work.
    is_claimed = any(claim.thread_id == job.thread_id for claim in situation.claims)
    if is_claimed or questions.is_under_way(situation.store, job.thread_id):
        yield Blocker(Cause.THREAD, "Other work of this thread has to end first.")
    yield from _in_use(directories_of(job, situation), situation)


def _of_turn(job: Job, situation: Situation) -> Iterator[Blocker]:
    store, agent = situation.store, situation.config.settings.agents.get(job.agent)
    if request := store.approvals.open_in(job.thread_id).get(job.agent):
        text = f"{job.agent} has a request open. Answer that first, or reply `/stop`."
        yield Blocker(Cause.REQUEST, text, request_key(request.message_id), request.expires_at)
    if question := store.approvals.consulting_in(job.thread_id).get(job.agent):
        yield Blocker(Cause.THREAD, f"{job.agent} is waiting for an answer from {question.scope}.")
    if situation.holds:
        yield from _of_account(job, situation)
    budgeted = agent is not None and backend(agent.backend).capabilities.budgeted
    if budgeted and (spent := situation.spent_budget):
        yield spent
    if budgeted and jobs.is_unattended(store, job) and (spent := situation.spent_unattended):
        yield spent
    if awaited := series.awaited(store, job.message_id):
        yield Blocker(Cause.SERIES, awaited[0], until=awaited[1])
    if end := triggered.burst_ends(store, situation.config.settings, job):
        yield Blocker(Cause.BURST, "The robot may send more on this topic.", until=end)

    own = [claim for claim in situation.claims if claim.thread_id == job.thread_id]
    for claim in own:
        if claim.agent == job.agent:
            yield _behind(job, claim)
    awaiting_action = {each.thread_id for each in store.jobs.queued(Executor.ACTION)}
    gives_way = job.thread_id in awaiting_action and not questions.is_under_way(
        store, job.thread_id
    )
    if gives_way or not all(claim.is_turn for claim in own):
        yield Blocker(Cause.THREAD, "A command of this thread has to end first.")
    yield from _in_use(directories_of(job, situation), situation)
    if not situation.has_free_slot:
        yield Blocker(Cause.CAPACITY, "As many turns are running as `max_turns` allows.")
    if budgeted and _budget_is_reserved(situation):
        yield Blocker(Cause.CAPACITY, "Running turns may need the rest of the day's budget.")


def _behind(job: Job, claim: Claim) -> Blocker:
    """What a job waits for while its own agent has a turn in its thread."""
    working = f"{job.agent} is still working on earlier mail of this thread."
    if job.steering is Steering.OFFERED:
        return Blocker(Cause.THREAD, f"{working} It gets this one with its next tool result.")
    if objection := claim.objection(job):
        return Blocker(Cause.OWN_TURN, f"{working} {objection}")
    return Blocker(Cause.THREAD, working)


def _of_account(job: Job, situation: Situation) -> Iterator[Blocker]:
    agent = agent_in(situation.store, situation.config.settings, job.thread_id, job.agent)
    if agent is None:
        return
    workspace = Workspace.of(situation.store, situation.config, job.thread_id, job.agent)
    for hold in filter(None, map(situation.holds.get, Account.of(agent, workspace))):
        if (hold.until or 0) > time.time():
            yield Blocker(Cause.ACCOUNT, hold.reason, f"{hold.name} {hold.since}", hold.until)
        elif any(hold.name in (claim.account or ()) for claim in situation.claims):
            yield Blocker(Cause.CAPACITY, "Another turn is trying whether its account works again.")


def _in_use(directories: Sequence[Path], situation: Situation) -> Iterator[Blocker]:
    for claim in situation.claims:
        pairs = product(directories, claim.directories)
        if any(a.is_relative_to(b) or b.is_relative_to(a) for a, b in pairs):
            yield Blocker(Cause.DIRECTORY, f"Thread {claim.thread_id} is writing in its directory.")


def _budget_is_reserved(situation: Situation) -> bool:
    each = situation.config.settings.budget.turn or TURN_ALLOWANCE
    costs = (claim.cost for claim in situation.claims if claim.cost is not None)
    needed = sum(max(each - cost, 0) for cost in costs)
    return needed > 0 and situation.budget_left is not None and needed >= situation.budget_left


def directories_of(job: Job, situation: Situation) -> tuple[Path, ...]:
    """Where a job may write. An action may wherever its thread has worked, and in the project."""
    store, config = situation.store, situation.config
    if job.executor is Executor.AGENT:
        agent = config.settings.agents.get(job.agent)
        if not (agent and questions.as_asked(agent, questions.source_of(store, job)[1]).writes):
            return ()
        return (
            Workspace.of(store, config, job.thread_id, questions.first_asker(store, job)).place,
        )
    if job.agent in ("/model", "/effort"):  # these touch no file
        return ()
    project = Workspace.of(store, config, job.thread_id).project
    worked_in = {Path(turn.workdir) for turn in store.turns.of_thread(job.thread_id)}
    return (*worked_in, project.path) if project else tuple(worked_in)


def request_key(asking_message: int) -> str:
    return f"request {asking_message}"


def tell(writer: Writer, job: Job, blocker: Blocker) -> None:
    """Say why a job waits, once for each person in each thread, and record that."""
    store = writer.store
    with store.transaction():
        queued = store.jobs.in_states(job.thread_id, JobState.QUEUED)
        own = [each for each in queued if (each.owner, each.origin) == (job.owner, job.origin)]
        if job.executor is Executor.ACTION:  # a command is expected to act at once
            own = [each for each in own if each.id == job.id]
        if all(each.told != blocker.key for each in own):
            mail, text = store.messages.get(job.message_id), blocker.text
            agent = questions.first_asker(store, job) if job.executor is Executor.AGENT else None
            if job.origin is not Origin.PERSON:
                # Nobody is waiting for it, and one cause can hold up many threads.
                if blocker.cause in LASTING and not store.jobs.was_told(job.owner, blocker.key):
                    writer.notice(mail, f"This work is kept and has to wait. {text}", agent=agent)
            elif blocker.cause in LASTING:
                writer.notice(mail, f"Your mail is kept and has to wait. {text}", agent=agent)
            elif agent:
                notices.working(writer, mail, agent, f"Your mail waits its turn. {text}")
            else:
                writer.notice(mail, f"`{job.agent}` waits its turn. {text}")
        for each in own:
            if each.agent == job.agent:
                jobs.note_told(store, each, blocker.key, blocker.until)
