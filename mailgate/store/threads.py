"""Threads, and the hosts that their senders have named."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace

from mailgate.store.database import Database, columns_of


@dataclass(frozen=True)
class Thread:
    id: int  # 0 until it is stored
    token: str  # names its directory
    transport: str
    project: str | None = None
    workdir: str | None = None  # if it began in a terminal


@dataclass(frozen=True)
class Fork:
    """Where a thread branches off another, whose history it has up to there."""

    message_id: int  # the last that they share
    takes_back: bool  # the other was open in a terminal, and this one goes on from there


def new_thread(transport: str, project: str | None = None, workdir: str | None = None) -> Thread:
    return Thread(0, secrets.token_hex(6), transport, project, workdir)


class Threads:
    def __init__(self, db: Database) -> None:
        self._db = db

    def save(self, thread: Thread) -> Thread:
        if not thread.id:
            return replace(thread, id=self._db.insert("threads", **columns_of(thread)))
        self._db.update("threads", thread.id, **columns_of(thread))
        return thread

    def get(self, number: int) -> Thread:
        return self._db.get(Thread, "threads", number)

    def note_fork(self, thread: int, message: int, *, takes_back: bool) -> None:
        self._db.insert("forks", thread_id=thread, message_id=message, takes_back=takes_back)

    def fork(self, thread: int) -> Fork:
        return self._db.all(Fork, "forks WHERE thread_id = ?", thread)[0]

    def by_token(self, token: str) -> Thread | None:
        return self._db.one(Thread, "threads WHERE token = ?", token)

    def search(self, words: str, most: int) -> list[int]:
        """Threads with a session, by number or by words of the subject, the last used first."""
        sql = """SELECT thread_id FROM sessions WHERE program_id IS NOT NULL AND NOT must_fork
                 AND IIF(?2, thread_id = CAST(?1 AS INTEGER), EXISTS (SELECT 1 FROM messages m
                      WHERE m.thread_id = sessions.thread_id
                      AND (instr(lower(subject), lower(?1)) OR header_id = ?1)))
                 GROUP BY thread_id ORDER BY max(used_at) DESC LIMIT ?3"""
        return self._db.column(sql, words, words.isdecimal(), most)

    def last_used(self, most: int) -> list[tuple[int, float]]:
        """Threads that have had a job, each with the time of its last mail, newest first."""
        sql = """SELECT thread_id, at FROM messages WHERE id IN (
                     SELECT max(id) FROM messages WHERE thread_id IN (SELECT thread_id FROM jobs)
                     GROUP BY thread_id) ORDER BY id DESC LIMIT ?"""
        return [(thread, at) for thread, at in self._db.rows(sql, most)]

    def subject(self, thread: int) -> str:
        sql = "SELECT subject FROM messages WHERE thread_id = ? ORDER BY id LIMIT 1"
        return str(self._db.value(sql, thread) or "")

    def has_reader(self, thread: int, person: str) -> bool:
        sql = "SELECT 1 FROM messages, json_each(readers) WHERE thread_id = ? AND value = ?"
        return bool(self._db.value(sql, thread, person))

    def add_hosts(self, thread: int, hosts: Iterable[str]) -> None:
        for host in hosts:
            self._db.run(
                "INSERT OR IGNORE INTO hosts (thread_id, host) VALUES (?, ?)", thread, host
            )

    def hosts(self, thread: int) -> frozenset[str]:
        return frozenset(self._db.column("SELECT host FROM hosts WHERE thread_id = ?", thread))
