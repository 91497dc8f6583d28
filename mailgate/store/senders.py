"""Queries over one person's recent mail, for knowing their signature and noticing a loop."""

from dataclasses import dataclass

from mailgate.store.database import Database

EXCERPT = 4000  # characters of a text that are looked at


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
    retried: bool = False  # it was parked, and `/retry` has run it


@dataclass(frozen=True)
class Sent:
    """The start of a mail of ours."""

    id: int
    at: float
    subject: str
    body: str


_TYPED = "m.id NOT IN (SELECT message_id FROM triggered)"
_RECEIVED = f"""(
    SELECT m.id, m.author, m.subject, m.files, m.parent_id, a.rule, a.taken_at AS at,
           IIF(json_extract(m.intent, '$.subject_is_request'), m.subject || char(10), '')
               || substr(m.text, 1, {EXCERPT}) AS text,
           substr(m.forwarded, 1, {EXCERPT}) AS forwarded,
           EXISTS (SELECT 1 FROM messages WHERE id = m.parent_id AND kind != 'mail')
               AS answers_ours,
           IIF(a.rule = 'loop', EXISTS (
               SELECT 1 FROM jobs WHERE message_id = m.id AND due_at IS NOT NULL), 0) AS retried
    FROM messages m JOIN arrivals a ON a.id = m.arrival_id
    WHERE m.kind = 'mail' AND {_TYPED})"""


class Senders:
    def __init__(self, db: Database) -> None:
        self._db = db

    def texts(self, person: str, transport: str, most: int) -> list[tuple[str, bool]]:
        """The ends of a person's last mails from a mail client, and whether each was a forward.

        A reply to a request counts only if it approved: its other lines may have been conditions.
        """
        sql = f"""SELECT IIF(length(m.text) <= 4000, m.text,
                            substr(m.text, 1, 1000) || char(10) || substr(m.text, -3000)),
                        m.forwarded != ''
                 FROM messages m INDEXED BY messages_by_person
                 JOIN arrivals ON arrivals.id = m.arrival_id
                 LEFT JOIN approvals asked ON asked.message_id = m.parent_id
                 WHERE m.kind = 'mail' AND m.author = ? AND transport = ? AND NOT from_shell
                 AND {_TYPED}
                 AND (asked.id IS NULL OR asked.state IN ('approved', 'always') AND EXISTS (
                     SELECT 1 FROM jobs WHERE jobs.message_id = m.id AND approval_id = asked.id))
                 ORDER BY m.id DESC LIMIT ?"""
        return [(row[0], bool(row[1])) for row in self._db.rows(sql, person, transport, most)]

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
