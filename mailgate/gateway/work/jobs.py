"""The life of a job. No other module adds a job or changes one.

    queued → running → done
       │        ├────→ failed ──┐
       ├────────┴────→ stopped ─┼→ queued, by `/retry`
       └─────────────→ parked ──┘

A running job also goes back to the queue when a usage limit ends its turn, when its agent asks
another, and when a live session is to be handed it again.

Call these functions within a transaction.
"""

import time
from dataclasses import replace
from typing import Any

from mailgate.config.settings import Settings
from mailgate.gateway.addresses import AddressBook
from mailgate.gateway.work import comments, series
from mailgate.store.approvals import ApprovalState
from mailgate.store.comments import CommentState
from mailgate.store.jobs import Executor, Job, JobState, Origin, Restriction, Steering
from mailgate.store.messages import Message
from mailgate.store.store import Store

_NEXT = {
    JobState.QUEUED: {JobState.RUNNING, JobState.STOPPED, JobState.PARKED},
    JobState.RUNNING: {JobState.DONE, JobState.FAILED, JobState.STOPPED, JobState.QUEUED},
    JobState.DONE: set(),
    JobState.FAILED: {JobState.QUEUED},
    JobState.STOPPED: {JobState.QUEUED},
    JobState.PARKED: {JobState.QUEUED},
}
RETRIABLE = (JobState.FAILED, JobState.STOPPED, JobState.PARKED)


def queue(
    store: Store,
    message: Message,
    executor: Executor,
    agent: str,
    *,
    parent: int | None = None,
    approval: int | None = None,
    origin: Origin = Origin.PERSON,
    restriction: Restriction = Restriction.NONE,
) -> Job:
    """A job that an agent asks for, or that answers a request, keeps its source's restriction."""
    links = {"parent_id": parent, "approval_id": approval, "due_at": time.time()}
    if parent and origin is Origin.AGENT:
        restriction = store.jobs.get(parent).restriction
    elif approval:
        request = store.approvals.get(approval)
        if request.turn_id and request.state is not ApprovalState.SUPERSEDED:
            restriction = store.turns.get(request.turn_id).restriction
    job = _new(message, executor, agent, JobState.QUEUED, restriction=restriction, **links)
    return store.jobs.add(replace(job, origin=origin))


def is_unattended(store: Store, job: Job) -> bool:
    """Whether a schedule or a trigger has started it, directly or through other agents."""
    while job.origin is Origin.AGENT and job.parent_id:
        job = store.jobs.get(job.parent_id)
    return job.origin in (Origin.SCHEDULE, Origin.TRIGGER)


def queue_for(
    store: Store,
    settings: Settings,
    message: Message,
    name: str,
    *,
    parent: int | None = None,
    approval: int | None = None,
) -> Job:
    """Queue a mail, with its comments, for the agent or the live session of this name."""
    executor = executor_for(store, settings, name)
    job = queue(store, message, executor, name, parent=parent, approval=approval)
    commented = comments.add(store, job, message.intent.comments)
    needs_item = executor is Executor.LIVE and (message.forwarded or not commented)
    if needs_item and not _take_over_series(store, job):
        store.comments.add(job)
    return job


def _take_over_series(store: Store, job: Job) -> bool:
    """Give a live job the item of its series' earlier parts, if that has not been fetched."""
    earlier = series.earlier_job(store, job)
    if not earlier or earlier.state is not JobState.QUEUED:
        return False
    items = store.comments.of_job(earlier.id)
    if len(items) != 1 or items[0].anchor or items[0].state is not CommentState.OPEN:
        return False
    store.comments.move(items[0], job)
    _move(store, earlier, JobState.RUNNING)
    end(store, earlier, JobState.DONE)
    return True


def executor_for(store: Store, settings: Settings, name: str) -> Executor:
    return Executor.LIVE if AddressBook.of(settings, store).is_live(name) else Executor.AGENT


def set_aside(store: Store, message: Message, agent: str) -> None:
    """Record a mail that a check has refused, so that `/retry` finds it."""
    store.jobs.add(_new(message, Executor.AGENT, agent, JobState.PARKED))


def discard(store: Store, job: Job) -> None:
    """Remove a job that `set_aside` made, before its mail is dispatched properly."""
    assert job.was_refused
    store.jobs.remove(job)


def start(store: Store, job: Job, turn: int | None = None) -> None:
    store.stamp.renew()  # in any earlier backup, this job is still waiting
    fresh = {"started_at": time.time(), "told": "", "steering": Steering.NONE}
    _move(store, job, JobState.RUNNING, turn_id=turn, **fresh)


def join(store: Store, job: Job, turn: int) -> None:
    """A running turn has read the job's mail. One that has been stopped meanwhile stays so."""
    if store.jobs.get(job.id).state is JobState.QUEUED:
        start(store, job, turn)
    store.jobs.update(job, steering=Steering.READ, turn_id=turn)


def note_steering(store: Store, job: Job, steering: Steering) -> None:
    store.jobs.update(job, steering=steering)


def follow(store: Store, job: Job, thread: int) -> None:
    """Move a queued job to the thread that its mail has been moved to."""
    store.jobs.update(job, thread_id=thread, told="", due_at=time.time())


def end(store: Store, job: Job, state: JobState) -> None:
    """End it as done, failed or stopped, or park it."""
    _move(store, job, state)


def put_back(store: Store, job: Job, *, approval_used: bool = False) -> None:
    """Queue a job that has had no real try. Its owner is not told the same blocker again."""
    approval = None if approval_used else job.approval_id
    _move(store, job, JobState.QUEUED, due_at=time.time(), approval_id=approval, told=job.told)


def await_answer(store: Store, job: Job, question: int) -> None:
    """Queue a job whose agent has asked another. It goes on when that request is closed."""
    _move(store, job, JobState.QUEUED, due_at=time.time(), approval_id=question)


def retry(store: Store, job: Job, executor: Executor) -> None:
    """Queue a job again at its owner's wish. An approval is good for one turn only."""
    approval = job.approval_id if job.state is JobState.PARKED else None
    fresh = {"due_at": time.time(), "signalled": False, "told": ""}
    _move(store, job, JobState.QUEUED, executor=executor, approval_id=approval, **fresh)
    if executor is Executor.LIVE:
        for comment in store.comments.open_in(job.id):  # a report on the last try is now stale
            store.comments.reopen(comment, job, comment.text)
        if not store.comments.of_job(job.id):  # it was an agent's until now
            store.comments.add(job)


def note_told(store: Store, job: Job, key: str, until: float | None = None) -> None:
    """Record the blocker that its owner knows of, and when that ends."""
    due_at = max(job.due_at or 0, until or 0)
    if (key, due_at) != (job.told, job.due_at):
        store.jobs.update(job, told=key, due_at=due_at)


def forget_told(store: Store, job: Job) -> None:
    """Have its owner told again of whatever keeps it waiting."""
    store.jobs.update(job, told="", due_at=time.time())


def note_signalled(store: Store, job: Job) -> None:
    store.jobs.update(job, signalled=True)


def _new(message: Message, executor: Executor, agent: str, state: JobState, **more: Any) -> Job:
    thread, owner = message.thread_id, message.author
    return Job(0, thread, message.id, Origin.PERSON, owner, executor, agent, state, **more)


def _move(store: Store, job: Job, state: JobState, **columns: Any) -> None:
    now = store.jobs.get(job.id).state
    if state not in _NEXT[now]:
        raise ValueError(f"job {job.id} is {now}, and cannot become {state}")
    store.jobs.update(job, state=state, **columns)
