"""Jobs: the gateway's only queue. Only `gateway/work/jobs.py` adds and changes them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any

from mailgate.store.database import Database, columns_of
from mailgate.store.notify import Topic

_UNFINISHED = "state IN ('queued', 'running')"


class JobState(StrEnum):
    QUEUED = auto()
    RUNNING = auto()
    DONE = auto()
    FAILED = auto()
    STOPPED = auto()
    PARKED = auto()  # kept from running until its sender asks for it with `/retry`


class Origin(StrEnum):
    PERSON = auto()
    SCHEDULE = auto()
    TRIGGER = auto()
    AGENT = auto()  # its parent job's turn has asked for it


class Restriction(StrEnum):
    """The most access for work on a robot's mail, which also has no web and no MCP servers."""

    NONE = auto()  # it is no such work
    READ = auto()
    EDIT = auto()


PLAIN = Origin.PERSON, Restriction.NONE  # the lane of a person's ordinary mail


class Executor(StrEnum):
    AGENT = auto()  # a turn of a configured agent
    LIVE = auto()  # a session in somebody's terminal
    ACTION = auto()  # a slow command of the gateway's own, such as `/merge`


class Steering(StrEnum):
    """How far a job's mail has got with a turn that was already running."""

    NONE = auto()
    OFFERED = auto()
    READ = auto()


@dataclass(frozen=True)
class Job:
    """One message, to be worked on by one executor."""

    id: int  # 0 until it is stored
    thread_id: int
    message_id: int
    origin: Origin
    owner: str  # the person on whose behalf it runs
    executor: Executor
    agent: str  # the agent's or the live session's name; for an action, its command
    state: JobState
    parent_id: int | None = None  # the job that it follows from
    approval_id: int | None = None  # the request that its message closed
    turn_id: int | None = None  # the last turn that took it
    # When it was queued, or when its last known blocker ends. None if it has never been queued.
    due_at: float | None = None
    started_at: float | None = None
    signalled: bool = False  # its live session has been told that it waits
    told: str = ""  # the key of the last blocker that its owner was told of
    steering: Steering = Steering.NONE
    restriction: Restriction = Restriction.NONE

    @property
    def lane(self) -> tuple[Origin, Restriction]:
        """Jobs share a turn, and wait for each other in the queue, only if this is the same."""
        return self.origin, self.restriction

    @property
    def was_refused(self) -> bool:
        """Whether a check refused its mail. It was then parked at once, and never queued."""
        return self.due_at is None


class Jobs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, job: Job) -> Job:
        number = self._db.insert("jobs", **columns_of(job))
        self._changed(job)
        return replace(job, id=number)

    def update(self, job: Job, **columns: Any) -> None:
        self._db.update("jobs", job.id, **columns)
        self._changed(replace(job, **columns))

    def remove(self, job: Job) -> None:
        self._db.run("DELETE FROM jobs WHERE id = ?", job.id)

    def _changed(self, job: Job) -> None:
        self._db.changed(Topic.LIVE if job.executor is Executor.LIVE else Topic.JOBS)

    def get(self, number: int) -> Job:
        return self._db.get(Job, "jobs", number)

    def queued(self, executor: Executor) -> Iterator[Job]:
        """Oldest first, read only as far as the caller goes."""
        source = f"""jobs INDEXED BY jobs_unfinished WHERE {_UNFINISHED}
                     AND executor = ? AND state = 'queued' AND id > ? ORDER BY id LIMIT ?"""
        after, size = 0, 1  # most callers want only the first
        while page := self._db.all(Job, source, executor, after, size):
            yield from page
            after, size = page[-1].id, min(size * 2, 64)

    def running(self, executor: Executor) -> list[Job]:
        source = f"""jobs INDEXED BY jobs_unfinished WHERE {_UNFINISHED}
                     AND executor = ? AND state = 'running' ORDER BY id"""
        return self._db.all(Job, source, executor)

    def untold(self, before: float) -> list[int]:
        """A few jobs, queued before a time, whose owners have not been told why they wait."""
        sql = f"""SELECT id FROM jobs INDEXED BY jobs_unfinished WHERE {_UNFINISHED}
                  AND state = 'queued' AND executor != 'live' AND told = '' AND due_at < ?
                  ORDER BY id LIMIT 20"""
        return self._db.column(sql, before)

    def was_told(self, owner: str, key: str) -> bool:
        """Whether somebody has been told of a blocker, in any thread."""
        return bool(self._db.value("SELECT 1 FROM jobs WHERE owner = ? AND told = ?", owner, key))

    def unfinished(self) -> list[Job]:
        return self._db.all(Job, f"jobs INDEXED BY jobs_unfinished WHERE {_UNFINISHED} ORDER BY id")

    def unfinished_in(self, thread: int) -> list[Job]:
        return self.in_states(thread, JobState.QUEUED, JobState.RUNNING)

    def in_states(self, thread: int, *states: JobState) -> list[Job]:
        """A thread's jobs in any of these states, in the order of their messages."""
        source = f"""jobs INDEXED BY jobs_by_thread WHERE thread_id = ?
                     AND state IN ({", ".join("?" * len(states))}) ORDER BY message_id, id"""
        return self._db.all(Job, source, thread, *states)

    def of_message(self, message: int) -> list[Job]:
        return self._db.all(Job, "jobs WHERE message_id = ? ORDER BY id", message)

    def of_turn(self, turn: int) -> list[Job]:
        return self._db.all(Job, "jobs WHERE turn_id = ? ORDER BY message_id", turn)

    def newest(self) -> int:
        return int(self._db.value("SELECT max(id) FROM jobs") or 0)
