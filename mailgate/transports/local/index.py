"""A SQLite index beside the Maildir: each mail's UID, and which of our mails were delivered.

It holds no mail, so a lost or damaged index is rebuilt. Its folders then get a higher UIDVALIDITY,
which makes clients fetch them again (RFC 3501 §2.3.1.1). A folder is identified here by its
UIDVALIDITY, and a mail by its key: the file's name without the flags.
"""

import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import structlog

from mailgate.config.base import ConfigError
from mailgate.config.disk import write_private

log = structlog.get_logger()

VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE folders (
    validity INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    next_uid INTEGER NOT NULL DEFAULT 1,
    subscribed INTEGER NOT NULL DEFAULT 1
) STRICT;
CREATE TABLE mails (
    validity INTEGER NOT NULL REFERENCES folders ON DELETE CASCADE,
    key BLOB NOT NULL,
    uid INTEGER NOT NULL,
    PRIMARY KEY (validity, key)
) STRICT, WITHOUT ROWID;
CREATE TABLE deliveries (message_id TEXT PRIMARY KEY, key TEXT NOT NULL) STRICT, WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Index:
    """One thread's connection. Every change is on disk when its method returns."""

    def __init__(self, maildir: Path) -> None:
        self._last_validity = maildir / "mailgate-uidvalidity"  # outlives the database
        path = maildir / "mailgate-index.sqlite"
        try:
            self._open(path)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            log.warning("rebuilding a damaged index", path=str(path), error=str(error))
            self.close()
            path.unlink()
            self._open(path)

    def _open(self, path: Path) -> None:
        self._db = db = sqlite3.connect(path, timeout=0)
        # With an exclusive lock WAL needs no shared memory, which many mounts cannot provide.
        for pragma in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=FULL"):
            db.execute(f"PRAGMA {pragma}")
        db.execute("PRAGMA foreign_keys=ON")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version == 0:
            db.executescript(_SCHEMA)
        elif version > VERSION:
            db.close()
            raise ConfigError(
                f"{path} was written by a newer mailgate. Upgrade, or delete the file: "
                "no mail is lost, and clients fetch their folders again."
            )

    def close(self) -> None:
        self._db.close()

    def folder(self, name: str) -> tuple[int, int]:
        """Return a folder's UIDVALIDITY and next UID, adding the folder if it is new."""
        query = "SELECT validity, next_uid FROM folders WHERE name = ?"
        if row := self._db.execute(query, (name,)).fetchone():
            return row[0], row[1]
        validity = self._new_validity()
        with self._db:
            self._db.execute("INSERT INTO folders (validity, name) VALUES (?, ?)", (validity, name))
        return validity, 1

    def raise_validities(self) -> None:
        """Make clients fetch every folder again.

        A restored index gives out UIDs again, and a client would show its cached mail for them.
        """
        for (old,) in self._db.execute("SELECT validity FROM folders").fetchall():
            change = self._new_validity(), old
            with self._db as db:
                db.execute("BEGIN")
                db.execute("PRAGMA defer_foreign_keys=ON")
                db.execute("UPDATE folders SET validity = ? WHERE validity = ?", change)
                db.execute("UPDATE mails SET validity = ? WHERE validity = ?", change)

    def _new_validity(self) -> int:
        last = self._last_validity.read_bytes() if self._last_validity.exists() else b""
        (highest,) = self._db.execute("SELECT coalesce(max(validity), 0) FROM folders").fetchone()
        validity: int = max(int(time.time()), highest + 1, int(last) + 1 if last.isdigit() else 0)
        write_private(self._last_validity, str(validity))
        return validity

    def rename_folder(self, old: str, new: str) -> None:
        with self._db:
            self._db.execute("UPDATE OR REPLACE folders SET name = ? WHERE name = ?", (new, old))

    def drop_folder(self, name: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM folders WHERE name = ?", (name,))

    def subscribe(self, name: str, wanted: bool) -> None:
        with self._db:
            self._db.execute("UPDATE folders SET subscribed = ? WHERE name = ?", (wanted, name))

    def unsubscribed(self) -> set[str]:
        return {row[0] for row in self._db.execute("SELECT name FROM folders WHERE NOT subscribed")}

    def uids(self, validity: int) -> dict[str, int]:
        """The UIDs of a folder by key, lowest first."""
        query = "SELECT key, uid FROM mails WHERE validity = ? ORDER BY uid"
        return {os.fsdecode(key): uid for key, uid in self._db.execute(query, (validity,))}

    def holds(self, validity: int, key: str) -> bool:
        query = "SELECT 1 FROM mails WHERE validity = ? AND key = ?"
        return self._db.execute(query, (validity, os.fsencode(key))).fetchone() is not None

    def add(self, validity: int, first: int, keys: Sequence[str], message_id: str | None) -> None:
        """Give mails UIDs from `first` on. With a Message-ID, record the one mail as delivered."""
        with self._db as db:
            db.executemany(
                "REPLACE INTO mails (validity, key, uid) VALUES (?, ?, ?)",
                ((validity, os.fsencode(key), uid) for uid, key in enumerate(keys, first)),
            )
            after = first + len(keys)
            db.execute("UPDATE folders SET next_uid = ? WHERE validity = ?", (after, validity))
            if message_id:
                delivery = (message_id, keys[0])
                db.execute("REPLACE INTO deliveries (message_id, key) VALUES (?, ?)", delivery)

    def drop(self, validity: int, keys: Iterable[str]) -> None:
        with self._db:
            self._db.executemany(
                "DELETE FROM mails WHERE validity = ? AND key = ?",
                ((validity, os.fsencode(key)) for key in keys),
            )

    def delivery(self, message_id: str) -> str | None:
        """The key under which a mail of ours was delivered."""
        query = "SELECT key FROM deliveries WHERE message_id = ?"
        row = self._db.execute(query, (message_id,)).fetchone()
        return row[0] if row else None

    def is_delivery(self, key: str) -> bool:
        query = "SELECT 1 FROM deliveries WHERE key = ?"
        return self._db.execute(query, (key,)).fetchone() is not None
