"""Files under review. Each has a thread of its own."""

import time
from dataclasses import dataclass

from mailgate.store.database import Database
from mailgate.store.notify import Topic


@dataclass(frozen=True)
class Review:
    path: str
    thread_id: int
    agent: str
    asked_at: float | None  # None once the file has been mailed


class Reviews:
    def __init__(self, db: Database) -> None:
        self._db = db

    def ask(self, path: str, thread: int, agent: str) -> None:
        sql = "REPLACE INTO reviews (path, thread_id, agent, asked_at) VALUES (?, ?, ?, ?)"
        self._db.run(sql, path, thread, agent, time.time())
        self._db.changed(Topic.LIVE)

    def mailed(self, review: Review) -> None:
        sql = "UPDATE reviews SET asked_at = NULL WHERE path = ? AND asked_at = ?"
        self._db.run(sql, review.path, review.asked_at)

    def asked(self) -> list[Review]:
        return self._db.all(Review, "reviews WHERE asked_at IS NOT NULL")

    def of_file(self, path: str) -> Review | None:
        return self._db.one(Review, "reviews WHERE path = ?", path)

    def of_thread(self, thread: int) -> Review | None:
        return self._db.one(Review, "reviews WHERE thread_id = ?", thread)
