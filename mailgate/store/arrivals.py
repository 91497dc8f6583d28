"""Mail as it came in, and the rule that decided on each."""

import time
from dataclasses import dataclass

from mailgate.store.database import Database
from mailgate.store.notify import Topic
from mailgate.store.spool import Kept

ACCEPTED = "accepted"
# The rules for a copy that nobody awaits an answer to: of our own mail, or of one that is listed.
_COPIES = "('own-mail', 'own', 'other-copy')"


@dataclass(frozen=True)
class QueuedMail:
    """A mail that a transport has handed over."""

    id: int
    transport: str
    size: int
    recipients: tuple[str, ...]
    folder: str
    from_shell: bool  # a command of the user's wrote it, so it needs no proof
    thread_id: int | None  # if that command chose the thread
    arrived_at: float  # at the provider
    taken_at: float  # by us
    decided_at: float | None
    rule: str  # `ACCEPTED`, or the check that refused it
    detail: str
    sender: str
    subject: str


class Arrivals:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(
        self,
        transport: str,
        raw: Kept,
        size: int,
        arrived_at: float,
        *,
        recipients: tuple[str, ...] = (),
        folder: str = "",
        from_shell: bool = False,
        thread: int | None = None,
    ) -> int:
        number = self._db.insert(
            "arrivals",
            transport=transport,
            size=size,
            recipients=recipients,
            folder=folder,
            from_shell=from_shell,
            thread_id=thread,
            arrived_at=arrived_at,
            taken_at=time.time(),
            raw=raw,
        )
        self._db.changed(Topic.ARRIVALS)
        return number

    def get(self, number: int) -> QueuedMail | None:
        return self._db.one(QueuedMail, "arrivals WHERE id = ?", number)

    def raw(self, number: int) -> Kept | None:
        raw: Kept | None = self._db.value("SELECT raw FROM arrivals WHERE id = ?", number)
        return raw

    def undecided(self) -> list[QueuedMail]:
        return self._db.all(QueuedMail, "arrivals WHERE decided_at IS NULL ORDER BY id")

    def undecided_sizes(self) -> list[tuple[int, str, int]]:
        """The id, transport and size of each. Cheap enough to ask at every mail of a flood."""
        sql = "SELECT id, transport, size FROM arrivals WHERE decided_at IS NULL ORDER BY id"
        return self._db.rows(sql)

    def undecided_before(self, mail: QueuedMail) -> list[int]:
        sql = """SELECT id FROM arrivals INDEXED BY arrivals_undecided
                 WHERE decided_at IS NULL AND id < ? AND transport = ?"""
        return self._db.column(sql, mail.id, mail.transport)

    def describe(self, number: int, sender: str, subject: str, detail: str) -> None:
        self._db.update("arrivals", number, sender=sender, subject=subject, detail=detail)

    def decide(self, number: int, rule: str, identity: str | None = None) -> None:
        self._db.update("arrivals", number, decided_at=time.time(), rule=rule, identity=identity)
        self._db.changed()

    def reopen(self, number: int) -> bool:
        """Have a refused mail judged again, if it is still kept."""
        sql = """UPDATE arrivals SET decided_at = NULL, rule = '', detail = ''
                 WHERE id = ? AND identity IS NULL AND raw IS NOT NULL"""
        reopened = self._db.run(sql, number).rowcount > 0
        self._db.changed(Topic.ARRIVALS)
        return reopened

    def first_with(self, identity: str) -> int | None:
        number: int | None = self._db.value("SELECT id FROM arrivals WHERE identity = ?", identity)
        return number

    def identities_under(self, prefix: str, since: float = 0) -> dict[str, int]:
        """The identities that begin so, of mail taken since a time; each with its mail."""
        sql = """SELECT identity, id FROM arrivals
                 WHERE identity > ?1 AND identity < ?1 || char(0x10FFFF) AND taken_at >= ?2"""
        return dict(self._db.rows(sql, prefix, since))

    def turns_asked(self, sender: str, since: float, until: float) -> int:
        sql = """SELECT count(*) FROM arrivals
                 JOIN messages ON messages.arrival_id = arrivals.id
                 LEFT JOIN json_each(messages.agents)
                 WHERE rule = 'accepted' AND sender = ? AND arrived_at BETWEEN ? AND ?"""
        return int(self._db.value(sql, sender, since, until))

    def refused(self, since: float) -> list[QueuedMail]:
        source = f"""arrivals INDEXED BY arrivals_by_rule
                     WHERE rule != 'accepted' AND rule NOT IN {_COPIES} AND decided_at > ?
                     ORDER BY id"""
        return self._db.all(QueuedMail, source, since)

    def refused_before(self, rule: str, sender: str, since: float) -> bool:
        sql = """SELECT 1 FROM arrivals
                 WHERE rule != 'accepted' AND rule = ? AND decided_at > ? AND sender = ?"""
        return bool(self._db.value(sql, rule, since, sender))

    def latest(
        self, count: int, *, only_refused: bool = False, copies: bool = True
    ) -> list[QueuedMail]:
        source = f"""arrivals WHERE (NOT ? OR rule NOT IN ('accepted', ''))
                     AND (? OR rule NOT IN {_COPIES}) ORDER BY id DESC LIMIT ?"""
        return self._db.all(QueuedMail, source, only_refused, copies, count)[::-1]

    def refused_beyond(self, size: int) -> dict[int, str | None]:
        """Unproven mail that is kept, past the newest so many bytes; each with its spool file."""
        sql = """SELECT id, file FROM (
                     SELECT id, IIF(typeof(raw) = 'text', raw, NULL) AS file,
                            sum(size) OVER (ORDER BY id DESC) AS total
                     FROM arrivals INDEXED BY arrivals_by_rule WHERE rule != 'accepted'
                     AND identity IS NULL AND decided_at IS NOT NULL AND raw IS NOT NULL
                 ) WHERE total > ?"""
        return dict(self._db.rows(sql, size))

    def never_admitted(self, transport: str) -> list[QueuedMail]:
        """A transport's mail that is refused or not judged yet, and is in no thread."""
        source = """arrivals WHERE transport = ? AND rule != 'accepted' AND NOT from_shell
                    AND identity IS NULL
                    AND NOT EXISTS (SELECT 1 FROM messages WHERE arrival_id = arrivals.id)"""
        return self._db.all(QueuedMail, source, transport)

    def remove(self, number: int) -> str | None:
        """Delete a mail, and give its spool file for the caller to discard."""
        kept = self.raw(number)
        self._db.run("DELETE FROM arrivals WHERE id = ?", number)
        return kept if isinstance(kept, str) else None

    def erase_removed(self) -> None:
        """Rewrite the database, whose free pages and log still hold deleted rows."""
        self._db.run("VACUUM")
        self._db.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def forget_raw(self, number: int) -> None:
        self._db.update("arrivals", number, raw=None)

    def forget_raw_before(self, moment: float, most: int) -> int:
        sql = """UPDATE arrivals SET raw = NULL WHERE id IN (SELECT id FROM arrivals
                 WHERE raw IS NOT NULL AND taken_at < ? AND decided_at IS NOT NULL LIMIT ?)"""
        return self._db.run(sql, moment, most).rowcount

    def spooled(self) -> list[str]:
        return self._db.column(
            "SELECT raw FROM arrivals WHERE raw IS NOT NULL AND typeof(raw) = 'text'"
        )
