"""Comments: the numbered parts of a job, on each of which its agent or live session reports.

An open comment waits, runs, fails and is retried with its job. A plain mail to a live session is
one comment without an anchor, since the session reports on both alike; it calls both items.
"""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from mailgate.store.database import Database
from mailgate.store.jobs import Job
from mailgate.store.notify import Topic


class CommentState(StrEnum):
    OPEN = auto()
    RESOLVED = auto()
    DISMISSED = auto()
    UNREPORTED = "not reported on"


@dataclass(frozen=True)
class Comment:
    id: int
    thread_id: int
    job_id: int
    agent: str
    generation: int  # raised each time it is requested again, which makes older reports stale
    text: str
    file: str | None
    anchor: dict[str, Any]  # empty for a plain mail
    state: CommentState
    note: str
    mailed: bool  # its report is in the outbox, or has left


class Comments:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(
        self,
        job: Job,
        text: str = "",
        file: str | None = None,
        anchor: dict[str, Any] | None = None,
    ) -> None:
        about = {"thread_id": job.thread_id, "job_id": job.id, "agent": job.agent}
        self._db.insert("comments", **about, text=text, file=file, anchor=anchor)

    def reopen(self, comment: Comment, job: Job, text: str) -> None:
        fresh = {"state": CommentState.OPEN, "note": "", "mailed": False}
        generation = comment.generation + 1
        self._db.update(
            "comments", comment.id, job_id=job.id, generation=generation, text=text, **fresh
        )

    def move(self, comment: Comment, job: Job) -> None:
        self._db.update("comments", comment.id, job_id=job.id)

    def report(self, comment: Comment, state: CommentState, note: str) -> None:
        self._db.update("comments", comment.id, state=state, note=note)
        self._db.changed(Topic.LIVE)

    def mark_mailed(self, comment: Comment) -> None:
        sql = "UPDATE comments SET mailed = 1 WHERE id = ? AND generation = ?"
        self._db.run(sql, comment.id, comment.generation)

    def get(self, number: int) -> Comment | None:
        return self._db.one(Comment, "comments WHERE id = ?", number)

    def of_job(self, job: int) -> list[Comment]:
        return self._db.all(Comment, "comments WHERE job_id = ? ORDER BY id", job)

    def open_in(self, job: int) -> list[Comment]:
        return self._db.all(
            Comment, "comments WHERE job_id = ? AND state = 'open' ORDER BY id", job
        )

    def of_thread(self, thread: int) -> list[Comment]:
        """Those with an anchor."""
        source = "comments WHERE thread_id = ? AND anchor IS NOT NULL ORDER BY id"
        return self._db.all(Comment, source, thread)

    def jobs_with_unmailed_reports(self) -> list[int]:
        sql = "SELECT DISTINCT job_id FROM comments WHERE state != 'open' AND NOT mailed ORDER BY 1"
        return self._db.column(sql)
