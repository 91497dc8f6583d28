"""Live sessions: the agents in terminals that have taken an address."""

import time
from dataclasses import dataclass

from mailgate.store.database import Database
from mailgate.store.notify import Topic


@dataclass(frozen=True)
class LiveSession:
    name: str
    terminal: dict[str, str]  # what runs there, and how to signal it: see `agents/terminals.py`
    waiter: str | None  # the process in `mailgate next`
    seen_at: float


@dataclass(frozen=True)
class LiveRevision:
    """The snapshots around a session's work on one job."""

    cause: str = ""  # names the revision in the archive of snapshots; empty if there is none
    trouble: str = ""  # why there is none, or what it leaves out


class LiveSessions:
    def __init__(self, db: Database) -> None:
        self._db = db

    def put(self, name: str, terminal: dict[str, str], waiter: str | None = None) -> None:
        sql = "REPLACE INTO live_sessions (name, terminal, waiter, seen_at) VALUES (?, ?, ?, ?)"
        self._db.run(sql, name, terminal, waiter, time.time())
        self._db.changed(Topic.LIVE)

    def seen(self, name: str) -> None:
        self._db.run("UPDATE live_sessions SET seen_at = ? WHERE name = ?", time.time(), name)
        self._db.changed(Topic.LIVE)

    def remove(self, name: str) -> None:
        self._db.run("DELETE FROM live_sessions WHERE name = ?", name)

    def all(self) -> dict[str, LiveSession]:
        found = self._db.all(LiveSession, "live_sessions ORDER BY name")
        return {each.name: each for each in found}

    def put_revision(self, job: int, revision: LiveRevision) -> None:
        sql = "REPLACE INTO live_revisions (job_id, cause, trouble) VALUES (?, ?, ?)"
        self._db.run(sql, job, revision.cause, revision.trouble)

    def revision(self, job: int) -> LiveRevision:
        return self._db.one(LiveRevision, "live_revisions WHERE job_id = ?", job) or LiveRevision()
