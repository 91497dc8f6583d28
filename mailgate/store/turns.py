"""Turns: each run of an agent. One is stored before its process starts."""

import json
import os
import secrets
import time
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from mailgate.store.database import Database
from mailgate.store.jobs import Origin, Restriction
from mailgate.store.sessions import Session


class TurnOutcome(StrEnum):
    RUNNING = auto()
    ANSWERED = auto()
    ASKED = auto()  # it ended with a request
    CONSULTED = auto()  # it ended with a question to another agent
    ADVISED = auto()  # it answered such a question, or failed to
    HELD = auto()  # a usage limit or a refused login put its jobs back in the queue
    STOPPED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Turn:
    id: int
    thread_id: int
    agent: str
    backend: str
    process_tag: str  # in the environment of its processes, and the name of its snapshots
    gateway_pid: int
    workdir: str
    started_at: float
    outcome: TurnOutcome
    cost: float | None
    origin: Origin = Origin.PERSON  # this and the next are its jobs'
    restriction: Restriction = Restriction.NONE
    unattended: bool = False  # it counts against the budget for unattended work
    lead: int = 0  # the first of the turns that requests and questions link it to
    question_id: int | None = None  # the request of another agent that it works on
    mailed_with: int | None = None  # if it had no mail of its own, the turn whose mail told of it

    @property
    def untrusted(self) -> bool:
        """Whether it works on a robot's mail, which anybody can get words into."""
        return self.restriction is not Restriction.NONE

    @property
    def is_running(self) -> bool:
        return self.outcome is TurnOutcome.RUNNING


class Turns:
    def __init__(self, db: Database) -> None:
        self._db = db

    def start(self, session: Session, process_tag: str | None = None, **columns: Any) -> Turn:
        number = self._db.insert(
            "turns",
            thread_id=session.thread_id,
            agent=session.agent,
            backend=session.backend,
            process_tag=process_tag or secrets.token_hex(16),
            gateway_pid=os.getpid(),
            workdir=session.workdir,
            checkpoint={},
            started_at=time.time(),
            outcome=TurnOutcome.RUNNING,
            **columns,
        )
        if not columns.get("lead"):
            self._db.update("turns", number, lead=number)
        return self.get(number)

    def set_workdir(self, turn: int, workdir: str) -> None:
        self._db.update("turns", turn, workdir=workdir)

    def end(self, turn: int, outcome: TurnOutcome, cost: float | None, session: Session) -> None:
        """End a turn. Its checkpoint records where it left the session."""
        checkpoint = {key: getattr(session, key) for key in ("program_id", "memory", "heard_up_to")}
        self._db.update(
            "turns", turn, ended_at=time.time(), outcome=outcome, cost=cost, checkpoint=checkpoint
        )

    def get(self, number: int) -> Turn:
        return self._db.get(Turn, "turns", number)

    def checkpoint(self, turn: int) -> dict[str, Any]:
        """Fields of its `Session` as the turn left them; empty while it runs."""
        return dict(json.loads(self._db.value("SELECT checkpoint FROM turns WHERE id = ?", turn)))

    def before(self, turn: Turn) -> Turn | None:
        """The same agent's turn before this one. One that was held does not count."""
        source = """turns WHERE thread_id = ? AND agent = ? AND id < ? AND outcome != 'held'
                    ORDER BY id DESC"""
        return self._db.one(Turn, source, turn.thread_id, turn.agent, turn.id)

    def of_thread(self, thread: int) -> list[Turn]:
        return self._db.all(Turn, "turns WHERE thread_id = ? ORDER BY id", thread)

    def with_lead(self, turn: Turn) -> list[Turn]:
        return self._db.all(Turn, "turns WHERE lead = ? ORDER BY id", turn.lead)

    def in_mail_of(self, turn: int) -> list[Turn]:
        """A turn, after those that its mail has reported on too."""
        return [t for t in self.with_lead(self.get(turn)) if turn in (t.id, t.mailed_with)]

    def unmailed(self, lead: int | None = None) -> list[Turn]:
        source = """turns INDEXED BY turns_unmailed
                    WHERE outcome IN ('consulted', 'advised') AND mailed_with IS NULL
                    AND (?1 IS NULL OR lead = ?1) ORDER BY id"""
        return self._db.all(Turn, source, lead)

    def note_mailed(self, turn: int, with_turn: int) -> None:
        self._db.update("turns", turn, mailed_with=with_turn)

    def running(self) -> list[Turn]:
        return self._db.all(Turn, "turns WHERE ended_at IS NULL ORDER BY id")

    def unattended_spending(self, since: float, unknown: float) -> float:
        """US dollars. A turn that has reported no cost is reckoned at `unknown`."""
        sql = """SELECT total(coalesce(cost, iif(outcome = 'held', 0, ?))) FROM turns
                 WHERE unattended AND ended_at >= ?"""
        return float(self._db.value(sql, unknown, since))

    def spending(self, since: float) -> dict[str, float]:
        """US dollars by agent."""
        sql = "SELECT agent, sum(cost) FROM turns WHERE cost > 0 AND ended_at >= ? GROUP BY agent"
        return dict(self._db.rows(sql, since))
