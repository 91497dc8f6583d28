"""Stores snapshots in one SQLite file in the gateway's home, which agents cannot reach.

Content is stored in chunks under their SHA-256, so a file that several snapshots hold is stored
once. The file is apart from the gateway's database because writing it can take minutes. All calls
block, and raise StoreError when the disk is full or the file is damaged.
"""

import fcntl
import shutil
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from mailgate.store.database import StoreError

CHUNK = 1024 * 1024
BATCH = 16 * CHUNK  # bytes in one transaction, so that other turns get to write in between
RESERVED = 1024**3  # bytes of the disk that snapshots leave free, or a twentieth of a small one

_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS chunks (digest TEXT PRIMARY KEY, data BLOB NOT NULL) STRICT;
    -- What the last snapshot of a directory saw, so that the next reads only what has changed.
    CREATE TABLE IF NOT EXISTS scans (root TEXT PRIMARY KEY, seen TEXT NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS revisions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        thread TEXT NOT NULL,  -- its token
        cause TEXT NOT NULL UNIQUE,
        at REAL NOT NULL,
        scope TEXT NOT NULL,
        before TEXT NOT NULL,
        after TEXT
    ) STRICT;
    CREATE INDEX IF NOT EXISTS revisions_by_thread ON revisions (thread);
    PRAGMA user_version = 1;
    COMMIT;
"""


@dataclass(frozen=True)
class RevisionRow:
    """A revision as it is stored. `scope`, `before` and `after` are JSON."""

    id: int
    thread: str
    cause: str
    at: float
    scope: str
    before: str
    after: str | None


class Archive:
    """One connection to the archive, made by `opened`. It is not thread-safe."""

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        self._directory = directory
        self._db = connection
        self._unwritten: dict[str, bytes] = {}
        self._unwritten_size = 0

    def put(self, data: bytes) -> str:
        """Store one chunk and return its digest. It is durable after the next `flush`."""
        digest = sha256(data).hexdigest()
        known = self._db.execute("SELECT 1 FROM chunks WHERE digest = ?", [digest]).fetchall()
        if not known and digest not in self._unwritten:
            self._unwritten[digest] = data
            self._unwritten_size += len(data)
            if self._unwritten_size >= BATCH:
                self.flush()
        return digest

    def get(self, digest: str) -> bytes:
        if digest in self._unwritten:
            return self._unwritten[digest]
        rows = self._db.execute("SELECT data FROM chunks WHERE digest = ?", [digest]).fetchall()
        if not rows:
            raise sqlite3.DatabaseError("a part of a snapshot is missing")
        return bytes(rows[0][0])

    def flush(self) -> None:
        """Commit the new chunks, together with any rows that were written since the last time."""
        self._db.executemany("INSERT OR IGNORE INTO chunks VALUES (?, ?)", self._unwritten.items())
        self._db.commit()
        self._unwritten, self._unwritten_size = {}, 0

    def room(self) -> int:
        """How many more bytes may be stored."""
        disk = shutil.disk_usage(self._directory)
        return disk.free - min(RESERVED, disk.total // 20) - self._unwritten_size

    def last_scan(self, root: Path) -> str | None:
        rows = self._db.execute("SELECT seen FROM scans WHERE root = ?", [root.as_uri()]).fetchall()
        return str(rows[0][0]) if rows else None

    def save_scan(self, root: Path, seen: str) -> None:
        self._db.execute("REPLACE INTO scans VALUES (?, ?)", [root.as_uri(), seen])
        self.flush()

    def begin_revision(self, thread: str, cause: str, scope: str, before: str) -> None:
        sql = "INSERT INTO revisions (thread, cause, at, scope, before) VALUES (?, ?, ?, ?, ?)"
        self._db.execute(sql, [thread, cause, time.time(), scope, before])
        self.flush()

    def end_revision(self, cause: str, scope: str, after: str) -> None:
        sql = "UPDATE revisions SET scope = ?, after = ? WHERE cause = ?"
        self._db.execute(sql, [scope, after, cause])
        self.flush()

    def drop_revision(self, cause: str) -> None:
        self._db.execute("DELETE FROM revisions WHERE cause = ?", [cause])
        self.flush()

    def revision(self, cause: str) -> RevisionRow | None:
        rows = self._db.execute("SELECT * FROM revisions WHERE cause = ?", [cause]).fetchall()
        return RevisionRow(*rows[0]) if rows else None

    def revisions(self, thread: str | None = None) -> list[RevisionRow]:
        """Those of one thread, or all of them, oldest first."""
        sql = "SELECT * FROM revisions WHERE ?1 IS NULL OR thread = ?1 ORDER BY id"
        return [RevisionRow(*row) for row in self._db.execute(sql, [thread])]

    def drop_revisions(self, before: float) -> None:
        self._db.execute("DELETE FROM revisions WHERE at < ? AND after IS NOT NULL", [before])
        self.flush()

    def keep_only(self, roots: Collection[Path], digests: Collection[str]) -> None:
        """Remove the scans of all other directories, and all other chunks."""
        wanted = {root.as_uri() for root in roots}
        for (root,) in self._db.execute("SELECT root FROM scans").fetchall():
            if root not in wanted:
                self._db.execute("DELETE FROM scans WHERE root = ?", [root])
        stored = self._db.execute("SELECT digest FROM chunks")
        unused = [row for row in stored if row[0] not in digests]
        # A few at a time, because the journal needs as much room as what is deleted.
        for start in range(0, len(unused), 200):
            self._db.executemany("DELETE FROM chunks WHERE digest = ?", unused[start : start + 200])
            self.flush()
        self.flush()


@contextmanager
def opened(directory: Path, *, alone: bool = False) -> Iterator[Archive]:
    """The archive in this directory. `alone` takes an exclusive lock on it.

    Removing chunks needs that: a snapshot under way relies on chunks that no row refers to yet.
    """
    path = directory / "archive.db"
    directory.mkdir(mode=0o700, exist_ok=True)
    with (directory / "lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        try:
            with closing(sqlite3.connect(path, timeout=300)) as connection:
                connection.execute("PRAGMA fullfsync = ON")
                connection.execute("PRAGMA secure_delete = ON")  # snapshots hold secrets
                if not connection.execute("PRAGMA user_version").fetchall()[0][0]:
                    connection.executescript(_SCHEMA)
                yield Archive(directory, connection)
        except sqlite3.OperationalError as error:
            raise StoreError(f"{path}: {error}. Is its disk full?") from error
        except sqlite3.DatabaseError as error:
            raise StoreError(
                f"{path} is damaged ({error}). Delete it; earlier turns can then not be undone."
            ) from error
