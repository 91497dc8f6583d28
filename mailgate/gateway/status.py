"""What is going on, for `/status` and for `mailgate status` alike."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from mailgate.gateway.formatting import duration, money
from mailgate.gateway.work.blockers import Situation, blockers
from mailgate.store.approvals import Approval
from mailgate.store.jobs import Executor, Job, JobState
from mailgate.store.store import Store


class Phase(Enum):
    RUNNING = auto()
    WAITING = auto()
    ASKING = auto()


@dataclass(frozen=True)
class Activity:
    thread_id: int
    agent: str
    phase: Phase
    text: str
    news: tuple[str, ...] = ()  # of a running turn: its to-do list and latest step


def activities(
    situation: Situation, unfinished: Iterable[Job], requests: Iterable[Approval]
) -> Iterator[Activity]:
    """One for each request, each running turn and each job that waits."""
    for request in requests:
        text = f"waiting for your answer for {_since(request.asked_at)}: {request.shown}"
        yield Activity(request.thread_id, request.agent, Phase.ASKING, text)
    turns = set()
    for job in unfinished:
        if job.state is JobState.QUEUED:
            yield Activity(job.thread_id, job.agent, Phase.WAITING, _waiting(situation, job))
        elif job.executor is not Executor.AGENT or job.turn_id not in turns:
            turns.add(job.turn_id)
            yield _running(situation, job)


def of_thread(situation: Situation, thread: int) -> list[str]:
    """What each agent of a thread is doing, and what it has cost there."""
    store = situation.store
    turns, states = store.turns.of_thread(thread), defaultdict(list)
    requests = store.approvals.open_in(thread).values()
    for activity in activities(situation, store.jobs.unfinished_in(thread), requests):
        states[activity.agent].append(
            "\n  ".join((activity.text.partition("\n")[0], *activity.news))
        )
    for agent in dict.fromkeys(turn.agent for turn in turns):
        ended = [turn for turn in turns if turn.agent == agent and not turn.is_running]
        costs = [turn.cost for turn in ended if turn.cost is not None]
        states[agent] = states[agent] or ["idle"]
        if costs:
            states[agent].append(f"{money(sum(costs))} in finished turns")
        elif ended:
            states[agent].append("no cost reported")
    return [f"{agent}: {state}" for agent in states for state in states[agent]]


def busy_threads(store: Store) -> list[int]:
    threads = {job.thread_id for job in store.jobs.unfinished()}
    return sorted(threads | {request.thread_id for request in store.approvals.open()})


def held(situation: Situation) -> list[str]:
    """Why accounts, threads or the day's work are held."""
    reasons = [hold.reason for hold in situation.holds.values()]
    spent = filter(None, (situation.spent_budget, situation.spent_unattended))
    return [*reasons, *(budget.text for budget in spent)]


def _waiting(situation: Situation, job: Job) -> str:
    waited = _since(situation.store.messages.get(job.message_id).at)
    if job.executor is Executor.LIVE:
        return f"its terminal has not fetched a mail for {waited}"
    blocker = next(blockers(job, situation), None)
    return f"queued for {waited}. {blocker.text}" if blocker else f"queued for {waited}"


def _running(situation: Situation, job: Job) -> Activity:
    where = " in its terminal," if job.executor is Executor.LIVE else ""
    text, news = f"working{where} for {_since(job.started_at or 0)}", []
    for claim in situation.claims:
        if (claim.thread_id, claim.agent) == (job.thread_id, job.agent):
            text, news = claim.activity or text, claim.news()
    return Activity(job.thread_id, job.agent, Phase.RUNNING, text, tuple(news))


def _since(moment: float) -> str:
    return duration(time.time() - moment)
