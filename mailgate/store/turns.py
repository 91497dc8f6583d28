"""Jobs, the turns that take them, and the requests for approval with which turns end."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mailgate.store.database import Database

_WAITING = "turn_id IS NULL AND set_aside_at IS NULL"


@dataclass(frozen=True)
class Job:
    id: int
    thread_id: int
    message_id: int
    agent: str
    approval_id: int | None
    turn_id: int | None
    set_aside_at: float | None


@dataclass(frozen=True)
class TurnRecord:
    id: int
    thread_id: int
    agent: str
    backend: str
    marker: str
    owner: int
    workdir: str
    session: str | None
    borrowed: bool
    heard_up_to: int
    memory: dict[str, Any]
    started_at: float
    ended_at: float | None
    outcome: str
    cost: float | None


@dataclass(frozen=True)
class Approval:
    id: int
    thread_id: int
    message_id: int
    agent: str
    requester: str
    request: dict[str, Any]
    asked_at: float
    closed_at: float | None
    answer: str
    words: str

    @property
    def allowed(self) -> bool:
        return self.answer in ("yes", "always")


class Jobs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, thread: int, message: int, agent: str, approval: int | None = None) -> int:
        return self._db.insert(
            "jobs", thread_id=thread, message_id=message, agent=agent, approval_id=approval
        )

    def waiting(self) -> Iterator[Job]:
        """Oldest first, read only as far as the caller goes."""
        after = 0
        source = f"jobs INDEXED BY jobs_waiting WHERE {_WAITING} AND id > ? ORDER BY id LIMIT 16"
        while page := self._db.all(Job, source, after):
            yield from page
            after = page[-1].id

    def waiting_in(self, thread: int) -> list[Job]:
        source = f"jobs WHERE thread_id = ? AND {_WAITING} ORDER BY message_id, id"
        return self._db.all(Job, source, thread)

    def of_thread(self, thread: int) -> list[Job]:
        return self._db.all(Job, "jobs WHERE thread_id = ? ORDER BY id", thread)

    def ran_before(self, job: Job) -> bool:
        sql = """SELECT 1 FROM jobs WHERE thread_id = ? AND agent = ? AND message_id = ?
                 AND id < ? AND turn_id IS NOT NULL"""
        return bool(self._db.value(sql, job.thread_id, job.agent, job.message_id, job.id))

    def newest(self) -> int:
        return int(self._db.value("SELECT max(id) FROM jobs") or 0)

    def set_aside(self, job: int) -> None:
        self._db.update("jobs", job, set_aside_at=time.time())

    def forget(self, job: int) -> None:
        self._db.run("DELETE FROM jobs WHERE id = ?", job)


class Turns:
    def __init__(self, db: Database) -> None:
        self._db = db

    def start(self, jobs: Sequence[Job], backend: str, workdir: str, marker: str) -> TurnRecord:
        """Record a turn before it runs. It carries on the session of the one before it."""
        thread, agent = jobs[0].thread_id, jobs[0].agent
        last = self.last(thread, agent)
        if last and last.backend != backend:
            last = None
        number = self._db.insert(
            "turns",
            thread_id=thread,
            agent=agent,
            backend=backend,
            marker=marker,
            owner=os.getpid(),
            workdir=workdir,
            session=last and last.session,
            borrowed=bool(last and last.borrowed),
            heard_up_to=last.heard_up_to if last else 0,
            memory=last.memory if last else {},
            started_at=time.time(),
        )
        for job in jobs:
            self._db.update("jobs", job.id, turn_id=number)
        return self.get(number)

    def borrow(self, thread: int, agent: str, workdir: str, session: str) -> None:
        """Begin a thread with a terminal's Claude Code session behind it."""
        self._db.run(
            """INSERT INTO turns (thread_id, agent, backend, marker, owner, workdir, session,
                   borrowed, heard_up_to, memory, started_at, ended_at, outcome)
               VALUES (?1, ?2, 'claude', '', 0, ?3, ?4, 1, 0, '{}', ?5, ?5, 'answered')""",
            *(thread, agent, workdir, session, time.time()),
        )

    def set_session(self, turn: int, session: str | None, *, borrowed: bool = False) -> None:
        self._db.update("turns", turn, session=session, borrowed=borrowed)

    def set_workdir(self, turn: int, workdir: str) -> None:
        self._db.update("turns", turn, workdir=workdir)

    def remember(self, turn: int, heard_up_to: int, memory: dict[str, Any]) -> None:
        self._db.update("turns", turn, heard_up_to=heard_up_to, memory=memory)

    def end(self, turn: int, outcome: str, cost: float | None = None) -> None:
        self._db.update("turns", turn, ended_at=time.time(), outcome=outcome, cost=cost)

    def get(self, number: int) -> TurnRecord:
        return self._db.get(TurnRecord, "turns", number)

    def last(self, thread: int, agent: str) -> TurnRecord | None:
        source = "turns WHERE thread_id = ? AND agent = ? ORDER BY id DESC"
        return self._db.one(TurnRecord, source, thread, agent)

    def outcome_before(self, turn: TurnRecord) -> str:
        """How the same agent's turn before this one ended. One that had to wait does not count."""
        sql = """SELECT outcome FROM turns WHERE thread_id = ? AND agent = ? AND id < ?
                 AND outcome != 'held' ORDER BY id DESC LIMIT 1"""
        return str(self._db.value(sql, turn.thread_id, turn.agent, turn.id) or "")

    def of_thread(self, thread: int) -> list[TurnRecord]:
        return self._db.all(TurnRecord, "turns WHERE thread_id = ? ORDER BY id", thread)

    def running(self) -> list[TurnRecord]:
        return self._db.all(TurnRecord, "turns WHERE ended_at IS NULL ORDER BY id")

    def spending(self, since: float) -> dict[str, float]:
        """US dollars by agent."""
        sql = "SELECT agent, sum(cost) FROM turns WHERE cost > 0 AND ended_at >= ? GROUP BY agent"
        return {row[0]: row[1] for row in self._db.run(sql, since)}


class Approvals:
    def __init__(self, db: Database) -> None:
        self._db = db

    def ask(
        self, thread: int, message: int, agent: str, requester: str, request: dict[str, Any]
    ) -> None:
        self._db.insert(
            "approvals",
            thread_id=thread,
            message_id=message,
            agent=agent,
            requester=requester,
            request=request,
            asked_at=time.time(),
        )

    def close(self, approval: int, answer: str, words: str = "") -> None:
        self._db.update("approvals", approval, closed_at=time.time(), answer=answer, words=words)

    def get(self, number: int) -> Approval:
        return self._db.get(Approval, "approvals", number)

    def of_thread(self, thread: int) -> list[Approval]:
        return self._db.all(Approval, "approvals WHERE thread_id = ? ORDER BY id", thread)

    def open_in(self, thread: int) -> dict[str, Approval]:
        """By agent: each has one at most."""
        source = "approvals WHERE thread_id = ? AND closed_at IS NULL"
        return {approval.agent: approval for approval in self._db.all(Approval, source, thread)}

    def open(self) -> list[Approval]:
        return self._db.all(Approval, "approvals WHERE closed_at IS NULL ORDER BY asked_at")
