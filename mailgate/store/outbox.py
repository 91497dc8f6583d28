"""Finished mail that has yet to leave."""

import time
from dataclasses import dataclass

from mailgate.store.database import Database
from mailgate.store.notify import Topic
from mailgate.store.spool import Kept


@dataclass(frozen=True)
class Unsent:
    id: int
    message_id: int
    transport: str
    recipients: tuple[str, ...]
    attempts: int
    error: str
    shortened_at: float | None
    refused_at: float | None


class Outbox:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, message: int, transport: str, recipients: tuple[str, ...], raw: Kept) -> None:
        self._db.insert(
            "outbox", message_id=message, transport=transport, recipients=recipients, raw=raw
        )
        self._db.changed(Topic.OUTBOX)

    def withdraw(self, message: int, transport: str) -> None:
        """Take a mail back: from here if it is still here, and from the inbox in any case."""
        self._db.run("DELETE FROM outbox WHERE message_id = ?", message)
        self._db.insert("outbox", message_id=message, transport=transport, recipients=())
        self._db.changed(Topic.OUTBOX)

    def all(self) -> list[Unsent]:
        return self._db.all(Unsent, "outbox ORDER BY id")

    def due(self, transport: str) -> list[int]:
        sql = "SELECT id FROM outbox WHERE transport = ? AND refused_at IS NULL ORDER BY id"
        return self._db.column(sql, transport)

    def get(self, number: int) -> Unsent | None:
        return self._db.one(Unsent, "outbox WHERE id = ?", number)

    def of_message(self, message: int) -> Unsent | None:
        return self._db.one(Unsent, "outbox WHERE message_id = ? AND raw IS NOT NULL", message)

    def raw(self, number: int) -> Kept | None:
        raw: Kept | None = self._db.value("SELECT raw FROM outbox WHERE id = ?", number)
        return raw

    def sent(self, number: int) -> None:
        self._db.run("DELETE FROM outbox WHERE id = ?", number)
        self._db.changed(Topic.SENT)

    def defer(self, unsent: Unsent, error: str) -> None:
        error = unsent.error if unsent.shortened_at else error  # the short copy quotes it
        self._db.update("outbox", unsent.id, attempts=unsent.attempts + 1, error=error)

    def shorten(self, number: int, error: str) -> None:
        """Have a short copy sent. The bytes stay whole, in case that is refused too."""
        self._db.update("outbox", number, error=error, shortened_at=time.time())
        self._db.changed(Topic.OUTBOX)

    def refuse(self, number: int, error: str) -> None:
        self._db.update("outbox", number, error=error, refused_at=time.time())
        self._db.changed()

    def try_again(self, thread: int | None = None) -> bool:
        """Have refused mail sent again in full, and say whether there was any."""
        sql = """UPDATE outbox SET refused_at = NULL, shortened_at = NULL
                 WHERE refused_at IS NOT NULL AND (?1 IS NULL
                     OR ?1 = (SELECT thread_id FROM messages WHERE id = outbox.message_id))"""
        found = self._db.run(sql, thread).rowcount > 0
        self._db.changed(Topic.OUTBOX)
        return found

    def give_up(self, before: float) -> None:
        """Forget refused mail that was written before a time. Its thread keeps its text."""
        sql = """DELETE FROM outbox WHERE refused_at IS NOT NULL
                 AND (SELECT at FROM messages WHERE id = outbox.message_id) < ?"""
        self._db.run(sql, before)

    def spooled(self) -> list[str]:
        return self._db.column("SELECT raw FROM outbox WHERE typeof(raw) = 'text'")
