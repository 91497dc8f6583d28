"""Requests for approval, each with exactly what it asks for, where, and with what access."""

import time
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any

from mailgate.store.database import Database, columns_of
from mailgate.store.notify import Topic

LIFETIME = 7 * 24 * 3600


class ApprovalState(StrEnum):
    OPEN = auto()
    CONSULTING = auto()  # it is a question for another agent, and no mail can answer it
    APPROVED = auto()  # or, of a question, answered
    ALWAYS = auto()
    DENIED = auto()
    SUPERSEDED = auto()  # by a mail that was no verdict
    PUT_AGAIN = "put again"
    STOPPED = auto()
    UNDONE = auto()
    ELSEWHERE = auto()  # another copy of the gateway has had its answer
    LAPSED = auto()  # it was approved, but its circumstances changed before it ran
    EXPIRED = auto()


@dataclass(frozen=True)
class Approval:
    id: int  # 0 until it is stored
    thread_id: int
    message_id: int  # of the mail that asks
    turn_id: int | None  # that ended with it
    agent: str
    requester: str  # the one person who can answer it
    kind: str  # this and the next five are the back end's `Request`
    shown: str
    scope: str
    reason: str
    options: tuple[str, ...]
    call: dict[str, Any]
    directory: str
    access: str  # empty if it was not recorded
    asked_at: float
    state: ApprovalState = ApprovalState.OPEN
    answer: str = ""  # to a question

    @property
    def allowed(self) -> bool:
        return self.state in (ApprovalState.APPROVED, ApprovalState.ALWAYS)

    @property
    def expires_at(self) -> float:
        return self.asked_at + LIFETIME


class Approvals:
    """A request expires as it is read, so that every reader agrees on which are open."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, approval: Approval) -> Approval:
        return replace(approval, id=self._db.insert("approvals", **columns_of(approval)))

    def close(self, approval: Approval, state: ApprovalState, answer: str = "") -> None:
        self._db.update("approvals", approval.id, state=state, answer=answer)
        self._db.changed(Topic.JOBS)

    def get(self, number: int) -> Approval:
        return self._where("id = ?", number)[0]

    def asked_by(self, message: int | None) -> Approval | None:
        return next(iter(self._where("message_id = ?", message)), None)

    def open_in(self, thread: int) -> dict[str, Approval]:
        """By agent: each has one at most."""
        found = self._where("thread_id = ? AND state = 'open'", thread)
        return {each.agent: each for each in found if each.state is ApprovalState.OPEN}

    def open(self) -> list[Approval]:
        return self._where("state = 'open' AND asked_at > ?", time.time() - LIFETIME)

    def newly_expired(self) -> list[Approval]:
        """Those that have expired, until `close` has stored that."""
        return self._where("state = 'open' AND asked_at <= ?", time.time() - LIFETIME)

    def consulting(self) -> list[Approval]:
        source = "approvals INDEXED BY approvals_consulting WHERE state = 'consulting'"
        return self._db.all(Approval, source)

    def consulting_in(self, thread: int) -> dict[str, Approval]:
        """By the agent that waits."""
        return {each.agent: each for each in self.consulting() if each.thread_id == thread}

    def with_lead(self, lead: int) -> list[Approval]:
        """The requests of the turns that have this lead."""
        condition = """thread_id = (SELECT thread_id FROM turns WHERE id = ?1)
                       AND turn_id IN (SELECT id FROM turns WHERE lead = ?1)"""
        return self._where(condition, lead)

    def standing_in(self, thread: int) -> list[Approval]:
        """Those that `always` has approved."""
        return self._where("thread_id = ? AND state = 'always'", thread)

    def _where(self, condition: str, *values: object) -> list[Approval]:
        found = self._db.all(Approval, f"approvals WHERE {condition} ORDER BY asked_at", *values)
        return [
            replace(each, state=ApprovalState.EXPIRED)
            if each.state is ApprovalState.OPEN and each.expires_at <= time.time()
            else each
            for each in found
        ]
