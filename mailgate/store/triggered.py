"""The robots' mails that triggers have taken. Each is also a message, with its owner as author."""

import time
from dataclasses import dataclass

from mailgate.store.database import Database

_SOURCE = """(SELECT triggered.*, thread_id, project FROM triggered
              JOIN messages ON messages.id = message_id JOIN threads ON threads.id = thread_id)"""


@dataclass(frozen=True)
class TriggeredMail:
    message_id: int
    thread_id: int
    name: str  # the trigger's
    taken_at: float


class Triggered:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, message: int, name: str, root: str, topic: str, *, counts: bool) -> None:
        """`root` is the first id of the robot's own thread, and `topic` its plain subject."""
        row = {"name": name, "root": root, "topic": topic, "counts": counts}
        self._db.insert("triggered", message_id=message, taken_at=time.time(), **row)

    def thread_for(
        self, name: str, project: str | None, root: str, topic: str, since: float
    ) -> int | None:
        """The trigger's thread with this root, or else one that has had this topic since a time."""
        sql = f"""SELECT thread_id FROM {_SOURCE} WHERE name = ?1 AND project IS ?2
                  AND (root = ?3 OR topic = ?4 AND taken_at > ?5)
                  ORDER BY root = ?3 DESC, message_id DESC"""
        thread: int | None = self._db.value(sql, name, project, root, topic, since)
        return thread

    def last_in(self, thread: int) -> TriggeredMail | None:
        source = f"{_SOURCE} WHERE thread_id = ? ORDER BY message_id DESC"
        return self._db.one(TriggeredMail, source, thread)

    def of_message(self, message: int) -> TriggeredMail | None:
        return self._db.one(TriggeredMail, f"{_SOURCE} WHERE message_id = ?", message)

    def turns_since(self, name: str, since: float) -> int:
        sql = "SELECT count(*) FROM triggered WHERE name = ? AND counts AND taken_at >= ?"
        return int(self._db.value(sql, name, since))
