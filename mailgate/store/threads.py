"""Threads and their messages: the truth from which the rest is derived."""

import secrets
from dataclasses import dataclass, replace

from mailgate.store.database import Database

UNDO = "undo"  # the kind of the notice that reports an `/undo`, which agents are told


@dataclass(frozen=True)
class Thread:
    id: int  # 0 until it is stored
    token: str
    transport: str
    project: str | None = None
    workdir: str | None = None


@dataclass(frozen=True)
class Message:
    id: int  # 0 until it is stored
    thread_id: int
    kind: str
    at: float
    author: str
    message_id: str
    subject: str
    readers: tuple[str, ...]
    agents: tuple[str, ...] = ()
    outsiders: tuple[str, ...] = ()
    refs: tuple[str, ...] = ()
    thread_index: str | None = None
    marker: str | None = None
    fingerprint: str | None = None
    arrival_id: int | None = None
    parent_id: int | None = None
    turn_id: int | None = None
    text: str = ""
    forwarded: str = ""
    quoted: str = ""
    files: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    document: str = ""
    body: str = ""


@dataclass(frozen=True)
class Received:
    """The start of a person's mail, and what it followed."""

    id: int
    at: float  # by our clock, not the provider's
    subject: str
    text: str
    forwarded: str
    files: tuple[str, ...]
    parent_id: int | None
    answers_ours: bool
    retried: bool = False  # it was set aside, and `/retry` has run it


@dataclass(frozen=True)
class Sent:
    """The start of a mail of ours."""

    id: int
    at: float
    subject: str
    body: str


EXCERPT = 4000  # characters of a `Received` text

_RECEIVED = f"""(
    SELECT m.id, m.author, m.subject, m.files, m.parent_id, a.rule, a.taken_at AS at,
           substr(m.text, 1, {EXCERPT}) AS text, substr(m.forwarded, 1, {EXCERPT}) AS forwarded,
           EXISTS (SELECT 1 FROM messages WHERE id = m.parent_id AND kind != 'mail')
               AS answers_ours,
           IIF(a.rule = 'loop', EXISTS (SELECT 1 FROM jobs WHERE thread_id = m.thread_id
               AND message_id = m.id AND set_aside_at IS NULL), 0) AS retried
    FROM messages m JOIN arrivals a ON a.id = m.arrival_id WHERE m.kind = 'mail')"""


def new_thread(transport: str, project: str | None = None, workdir: str | None = None) -> Thread:
    return Thread(0, secrets.token_hex(6), transport, project, workdir)


class Threads:
    def __init__(self, db: Database) -> None:
        self._db = db

    def save(self, thread: Thread) -> Thread:
        columns = {name: value for name, value in vars(thread).items() if name != "id"}
        if not thread.id:
            return replace(thread, id=self._db.insert("threads", **columns))
        self._db.update("threads", thread.id, **columns)
        return thread

    def get(self, number: int) -> Thread:
        return self._db.get(Thread, "threads", number)

    def by_token(self, token: str) -> Thread | None:
        return self._db.one(Thread, "threads WHERE token = ?", token)

    def search(self, words: str, most: int) -> list[int]:
        """Threads with a session, by number or by words of the subject, the last used first."""
        sql = """SELECT thread_id FROM turns WHERE session IS NOT NULL AND NOT borrowed
                 AND IIF(?2, thread_id = CAST(?1 AS INTEGER), EXISTS (SELECT 1 FROM messages m
                      WHERE m.thread_id = turns.thread_id
                      AND (instr(lower(subject), lower(?1)) OR message_id = ?1)))
                 GROUP BY thread_id ORDER BY max(id) DESC LIMIT ?3"""
        return self._db.column(sql, words, words.isdecimal(), most)

    def subject(self, thread: int) -> str:
        sql = "SELECT subject FROM messages WHERE thread_id = ? ORDER BY id LIMIT 1"
        return str(self._db.value(sql, thread) or "")

    def has_reader(self, thread: int, person: str) -> bool:
        sql = "SELECT 1 FROM messages, json_each(readers) WHERE thread_id = ? AND value = ?"
        return bool(self._db.value(sql, thread, person))

    def add(self, message: Message) -> Message:
        columns = {name: value for name, value in vars(message).items() if name != "id"}
        return replace(message, id=self._db.insert("messages", **columns))

    def message(self, number: int) -> Message:
        return self._db.get(Message, "messages", number)

    def messages(self, thread: int, after: int = 0) -> list[Message]:
        source = "messages WHERE thread_id = ? AND id > ? ORDER BY id"
        return self._db.all(Message, source, thread, after)

    def last(self, thread: int) -> Message | None:
        return self._db.one(Message, "messages WHERE thread_id = ? ORDER BY id DESC", thread)

    def texts(self, thread: int, kind: str | None = None) -> list[str]:
        """What replies may quote of each message, or with `kind` the authors' own words."""
        sql = """SELECT IIF(?2 IS NULL, body, text) FROM messages
                 WHERE thread_id = ?1 AND (?2 IS NULL OR kind = ?2) ORDER BY id"""
        return self._db.column(sql, thread, kind)

    def last_words(self, person: str, most: int) -> list[str]:
        """A person's own words in their last mails."""
        sql = (
            "SELECT text FROM messages WHERE kind = 'mail' AND author = ? ORDER BY id DESC LIMIT ?"
        )
        return self._db.column(sql, person, most)

    def habits(self, person: str, transport: str, before: int, most: int) -> list[tuple[str, bool]]:
        """The ends of a person's last mails from a mail client, and whether each was a forward.

        `before` is an arrival's id.
        A reply to a request counts only if it approved: its other lines may have been conditions.
        """
        sql = """SELECT IIF(length(m.text) <= 8000, m.text,
                            substr(m.text, 1, 2000) || char(10) || substr(m.text, -6000)),
                        m.forwarded != ''
                 FROM messages m INDEXED BY messages_by_person
                 JOIN arrivals ON arrivals.id = m.arrival_id
                 LEFT JOIN approvals asked ON asked.message_id = m.parent_id
                 WHERE m.kind = 'mail' AND m.author = ? AND transport = ? AND NOT from_shell
                 AND m.arrival_id < ?
                 AND (asked.id IS NULL OR asked.answer IN ('yes', 'always') AND EXISTS (
                     SELECT 1 FROM jobs WHERE jobs.thread_id = m.thread_id
                     AND jobs.message_id = m.id AND approval_id = asked.id))
                 ORDER BY m.id DESC LIMIT ?"""
        return [
            (row[0], bool(row[1])) for row in self._db.run(sql, person, transport, before, most)
        ]

    def answered_since(self, message: Message) -> bool:
        """Whether a message's author has answered in the thread again."""
        sql = """SELECT 1 FROM messages
                 WHERE thread_id = ? AND id > ? AND author = ? AND kind = 'answer'"""
        return bool(self._db.value(sql, message.thread_id, message.id, message.author))

    def received(self, person: str, most: int) -> list[Received]:
        """A person's last mails, the newest first."""
        source = f"{_RECEIVED} WHERE author = ? ORDER BY id DESC LIMIT ?"
        return self._db.all(Received, source, person, most)

    def stopped_as_loop(self, person: str, most: int) -> list[Received]:
        """The last of a person's mails that the rule `loop` held back, the newest first."""
        source = f"""{_RECEIVED} WHERE id IN (
                         SELECT messages.id FROM arrivals INDEXED BY arrivals_by_rule
                         CROSS JOIN messages ON arrival_id = arrivals.id
                         WHERE rule != 'accepted' AND rule = 'loop' AND sender = ?
                         ORDER BY decided_at DESC LIMIT ?
                     ) ORDER BY id DESC"""
        return self._db.all(Received, source, person, most)

    def sent(self, person: str, after: int, most: int) -> list[Sent]:
        """The last mails that we wrote to a person since a message, the oldest first."""
        source = f"""(SELECT id, at, subject, substr(body, 1, {2 * EXCERPT}) AS body FROM messages
                      WHERE id > ? AND kind != 'mail'
                      AND ? IN (SELECT value FROM json_each(readers))
                      ORDER BY id DESC LIMIT ?) ORDER BY id"""
        return self._db.all(Sent, source, after, person, most)

    def find(self, message_id: str, transport: str) -> Message | None:
        """The message with this Message-ID or marker.

        An id belongs to the first author who used it. If they reused it, their last mail is meant.
        """
        source = """messages WHERE (message_id = ?1 OR marker = ?1)
                    AND (SELECT transport FROM threads WHERE id = thread_id) = ?2"""
        if (first := self._db.one(Message, f"{source} ORDER BY id", message_id, transport)) is None:
            return None
        source += " AND author = ?3 ORDER BY id DESC"
        return self._db.one(Message, source, message_id, transport, first.author)

    def by_marker(self, marker: str) -> Message | None:
        return self._db.one(Message, "messages WHERE marker = ?", marker)

    def of_arrival(self, arrival: int) -> Message | None:
        return self._db.one(Message, "messages WHERE arrival_id = ?", arrival)

    def replies(self, message: int) -> list[Message]:
        """What we wrote in answer to a message."""
        source = "messages WHERE parent_id = ? AND kind != 'mail' ORDER BY id"
        return self._db.all(Message, source, message)

    def wrote(self, message_id: str | None, fingerprint: str | None = None) -> bool:
        sql = "SELECT 1 FROM messages WHERE (message_id = ? OR fingerprint = ?) AND kind != 'mail'"
        return bool(self._db.value(sql, message_id, fingerprint))
