"""What people wrote and what we wrote: the record from which a session can be rebuilt.

A row holds only the start of a long text, so that loading a message always costs little. The
whole texts are then in a file of the spool, and `whole` reads them.
"""

import heapq
import json
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from mailgate.store.database import Database, columns_of
from mailgate.store.intents import Intent
from mailgate.store.spool import Spool

INLINE_TEXT = 32_000  # characters
LONG_QUOTE = INLINE_TEXT // 2

_TEXTS = ("text", "forwarded", "quoted", "document", "body")


class MessageKind(StrEnum):
    MAIL = auto()  # a person's. All the others are ours.
    ANSWER = auto()
    WORKING = auto()
    APPROVAL = auto()
    FAILURE = auto()
    NOTICE = auto()
    MERGE = auto()  # the notice that a `/merge` has landed
    QUESTION = auto()  # of one agent to another. It is not sent, and neither is the next.
    ADVICE = auto()  # the answer to that
    UNDO = auto()  # the notice that reports an `/undo`, which agents are told


@dataclass(frozen=True)
class Message:
    id: int  # 0 until it is stored
    thread_id: int
    kind: MessageKind
    at: float
    author: str  # a person's address, or the agent that we speak as
    header_id: str  # its Message-ID; empty if it was never a mail
    subject: str
    readers: tuple[str, ...]  # allowed people, the sender first
    agents: tuple[str, ...] = ()
    outsiders: tuple[str, ...] = ()
    refs: tuple[str, ...] = ()
    thread_index: str | None = None
    marker: str | None = None  # the unguessable id in References of a mail of ours
    fingerprint: str | None = None  # of its text, by which we know it if it comes back
    arrival_id: int | None = None
    parent_id: int | None = None
    turn_id: int | None = None
    intent: Intent = field(default_factory=Intent)
    files: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    overflow: str | None = None  # the file with the whole texts, if those below are cut short
    text: str = ""  # the author's words
    forwarded: str = ""
    quoted: str = ""  # the history that the thread did not hold
    document: str = ""  # the file or diff that replies may comment on
    body: str = ""  # all of its text, as a reply would quote it

    @property
    def is_ours(self) -> bool:
        return self.kind is not MessageKind.MAIL

    @property
    def size(self) -> int:
        return sum(len(getattr(self, name)) for name in _TEXTS)


def with_overflow(message: Message, spool: Spool) -> Message:
    """The message fit to be stored, with long texts moved to a file. Blocks; raises StoreError."""
    texts = {name: getattr(message, name) for name in _TEXTS}
    if all(len(text) <= INLINE_TEXT for text in texts.values()):
        return message
    data = json.dumps(texts, ensure_ascii=False).encode(errors="replace")
    name = spool.write(f"{secrets.token_hex(12)}.json", data)
    return replace(message, overflow=name, **{key: texts[key][:INLINE_TEXT] for key in texts})


def whole(message: Message, spool: Spool) -> Message:
    """The message with its texts in full. Blocks."""
    if not message.overflow:
        return message
    try:
        texts = json.loads((spool.directory / message.overflow).read_bytes())
    except FileNotFoundError:  # the database was restored without the spool
        lost = "Only the start of this long mail is still stored."
        return replace(message, overflow=None, problems=(*message.problems, lost))
    return replace(message, overflow=None, **texts)


def bodies(quotable: Iterable[Message], quoted: int, spool: Spool) -> list[str]:
    """The texts to compare a quote with. Only a long quote needs long ones in full. Blocks."""
    return [(whole(each, spool) if quoted > LONG_QUOTE else each).body for each in quotable]


class Messages:
    def __init__(self, db: Database, spool: Spool) -> None:
        self._db = db
        self._spool = spool

    def add(self, message: Message) -> Message:
        """Store a message. Pass a long one through `with_overflow` first, off the event loop."""
        message = with_overflow(message, self._spool)
        number = self._db.insert("messages", **columns_of(message))
        self._db.changed()
        return replace(message, id=number)

    def get(self, number: int) -> Message:
        return self._db.get(Message, "messages", number)

    def parent_of(self, message: Message) -> Message | None:
        return self.get(message.parent_id) if message.parent_id else None

    def ancestors(self, message: Message | None) -> Iterator[Message]:
        """A message, the one that it replies to, and so on. Read only as far as the caller goes."""
        while message:
            yield message
            message = self.parent_of(message)

    def quotable(self, parent: Message | None, quoted: int) -> list[Message]:
        """The messages that a reply's quote of so many characters may have come from.

        Those are its parent and the ones that this follows. The search ends when they are several
        times as long as the quote, so that its cost follows the reply and not the thread.
        """
        found: list[Message] = []
        budget = 3 * quoted + 2000
        for message in self.ancestors(parent):
            found.append(replace(message, body=message.body[:budget]) if found else message)
            if (budget := budget - len(message.body) - 200) <= 0:
                break
        return found

    def newest_first(self, thread: int, after: int = 0, before: int = 2**62) -> Iterator[Message]:
        """A thread's messages between two ids. Read only as far as the caller goes."""
        source = "messages WHERE thread_id = ? AND id > ? AND id < ? ORDER BY id DESC LIMIT 20"
        while page := self._db.all(Message, source, thread, after, before):
            yield from page
            before = page[-1].id

    def since(self, thread: int, after: int = 0, most: int = -1) -> list[Message]:
        source = "messages WHERE thread_id = ? AND id > ? ORDER BY id LIMIT ?"
        return self._db.all(Message, source, thread, after, most)

    def history(self, thread: int, after: int, before: int) -> Iterator[Message]:
        """As `newest_first`, with the messages of the threads that this one is a fork of."""
        spans = (
            self.newest_first(t, after, min(before, end + 1)) for t, end in self._spans(thread)
        )
        return heapq.merge(*spans, key=lambda message: -message.id)

    def history_since(self, thread: int, after: int, most: int) -> list[Message]:
        """The first of those after an id, oldest first."""
        spans = self._spans(thread)
        found = (m for t, end in spans for m in self.since(t, after, most) if m.id <= end)
        return sorted(found, key=lambda message: message.id)[:most]

    def _spans(self, thread: int) -> Iterator[tuple[int, int]]:
        """A thread and its origins, each with the last of its messages that counts."""
        sql = """SELECT messages.thread_id, id FROM forks JOIN messages ON id = message_id
                 WHERE forks.thread_id = ?"""
        spans = [(thread, 2**62)]
        while spans:
            yield spans[0]
            spans = self._db.rows(sql, spans[0][0])

    def move(self, message: Message, thread: int, subject: str) -> Message:
        self._db.update("messages", message.id, thread_id=thread, subject=subject)
        return replace(message, thread_id=thread, subject=subject)

    def set_problems(self, message: Message, problems: Iterable[str]) -> None:
        self._db.update("messages", message.id, problems=tuple(problems))

    def last(self, thread: int) -> Message | None:
        return self._db.one(Message, "messages WHERE thread_id = ? ORDER BY id DESC", thread)

    def as_mail(self, message: Message) -> Message:
        """What a reply to a message follows: for one that was never a mail, the one behind it."""
        return next((m for m in self.ancestors(message) if m.header_id or not m.parent_id), message)

    def agents_addressed(self, thread: int) -> list[str]:
        """The agents that people have written to in a thread."""
        sql = """SELECT DISTINCT agent FROM jobs
                 WHERE thread_id = ?1 AND origin = 'person' AND executor = 'agent' UNION
                 SELECT value FROM json_each((SELECT agents FROM messages
                     WHERE thread_id = ?1 AND kind = 'mail' ORDER BY id DESC))"""
        return self._db.column(sql, thread)

    def last_with_document(self, up_to: Message) -> Message | None:
        source = "messages WHERE thread_id = ? AND id <= ? AND document != '' ORDER BY id DESC"
        return self._db.one(Message, source, up_to.thread_id, up_to.id)

    def is_live_answer(self, message: Message | None) -> bool:
        """Whether a live session wrote it. No turn stands behind such an answer."""
        if message is None or message.kind is not MessageKind.ANSWER or message.turn_id:
            return False
        sql = "SELECT 1 FROM jobs WHERE message_id = ? AND agent = ? AND executor = 'live'"
        return bool(self._db.value(sql, message.parent_id, message.author))

    def answered_since(self, message: Message) -> bool:
        """Whether a message's author has answered in the thread again."""
        sql = """SELECT 1 FROM messages
                 WHERE thread_id = ? AND id > ? AND author = ? AND kind = 'answer'"""
        return bool(self._db.value(sql, message.thread_id, message.id, message.author))

    def merged_since(self, message: Message) -> bool:
        """Whether a `/merge` has landed the thread's work since a message."""
        sql = "SELECT 1 FROM messages WHERE thread_id = ? AND id > ? AND kind = 'merge'"
        return bool(self._db.value(sql, message.thread_id, message.id))

    def find(self, header_id: str, transport: str) -> Message | None:
        """The message with this Message-ID or marker.

        An id belongs to the first author who used it. If they reused it, their last mail is meant.
        """
        source = """messages WHERE (header_id = ?1 OR marker = ?1)
                    AND (SELECT transport FROM threads WHERE id = thread_id) = ?2"""
        if (first := self._db.one(Message, f"{source} ORDER BY id", header_id, transport)) is None:
            return None
        source += " AND author = ?3 ORDER BY id DESC"
        return self._db.one(Message, source, header_id, transport, first.author)

    def by_marker(self, marker: str) -> Message | None:
        return self._db.one(Message, "messages WHERE marker = ?", marker)

    def of_arrival(self, arrival: int) -> Message | None:
        return self._db.one(Message, "messages WHERE arrival_id = ?", arrival)

    def replies(self, message: int) -> list[Message]:
        """What we wrote in answer to a message."""
        source = "messages WHERE parent_id = ? AND kind != 'mail' ORDER BY id"
        return self._db.all(Message, source, message)

    def last_working(self, message: int, agent: str | None = None) -> Message | None:
        """The latest "working" mail that answers a message: this agent's, or any."""
        source = """messages WHERE parent_id = ?1 AND kind = 'working'
                    AND (?2 IS NULL OR author = ?2) ORDER BY id DESC"""
        return self._db.one(Message, source, message, agent)

    def wrote(self, header_id: str | None, fingerprint: str | None = None) -> bool:
        """Whether we wrote a mail with this Message-ID, or with this text."""
        sql = "SELECT 1 FROM messages WHERE (header_id = ? OR fingerprint = ?) AND kind != 'mail'"
        return bool(self._db.value(sql, header_id, fingerprint))

    def spooled(self) -> list[str]:
        return self._db.column("SELECT overflow FROM messages WHERE overflow IS NOT NULL")
