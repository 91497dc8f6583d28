"""One SQLite connection: durable transactions, migrations, and rows as dataclasses.

Calls block, briefly, and a transaction never spans an `await`. Large mails go to the spool.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_origin

from mailgate.store.migrations import MIGRATIONS

Row = TypeVar("Row")


class StoreError(Exception):
    """The database cannot be used now: a full disk, damage, or a newer release's format."""


def _damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        f"{path} is damaged ({cause}). With the gateway stopped, move this file away, and its -wal "
        "and -shm. Then restore your backup. Or start without one: threads, waiting mail and "
        "unsent answers are then forgotten, while settings and mail folders stay."
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise  # our own fault, which waiting will not mend
    except (sqlite3.DatabaseError, OSError) as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise _damaged(path, error) from error
        # SQLite says "full" only for a plain write, and not when it sets up its shared memory.
        vague = name.startswith("SQLITE_IOERR")
        raise StoreError(f"{path}: {error}{'; is the disk full?' * vague}") from error


class _Cursor(sqlite3.Cursor):
    """Rows are read from the disk as they are asked for, so any of them can meet damage."""

    path: Path

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        with _explained(self.path):
            return iter(self.fetchall())


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        with _explained(path):
            path.touch(0o600)
            self._connection = sqlite3.connect(path, timeout=10, isolation_level=None)
        self._connection.row_factory = sqlite3.Row
        # FULL, because in WAL mode anything less can lose a commit that we have acknowledged.
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "foreign_keys=ON"):
            self.run(f"PRAGMA {pragma}")
        self.run("PRAGMA cache_size=-512")  # KiB; the kernel caches the file too
        if self.value("PRAGMA user_version") != len(MIGRATIONS):
            self._migrate()

    def close(self) -> None:
        self._connection.close()

    def _migrate(self) -> None:
        with self.transaction():
            version = self.value("PRAGMA user_version")
            if version > len(MIGRATIONS):
                raise StoreError(f"{self._path} is from a newer mailgate; upgrade to open it")
            for script in MIGRATIONS[version:]:
                statement = ""  # `executescript` would commit first
                for line in script.splitlines(keepends=True):
                    if sqlite3.complete_statement(statement := statement + line):
                        self.run(statement)
                        statement = ""
            self.run(f"PRAGMA user_version={len(MIGRATIONS)}")

    def check(self) -> None:
        """Read every page, to find damage that no query has met yet. Raises StoreError."""
        if self.value("PRAGMA quick_check(1)") != "ok":
            raise _damaged(self._path, "it fails SQLite's check")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One inside another is part of it."""
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            self._connection.rollback()

    def run(self, sql: str, *values: Any) -> sqlite3.Cursor:
        with _explained(self._path):
            cursor = self._connection.cursor(_Cursor)
            cursor.path = self._path
            return cursor.execute(sql, [_stored(value) for value in values])

    def insert(self, table: str, **columns: Any) -> int:
        marks = ", ".join("?" * len(columns))
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"
        return int(self.run(sql, *columns.values()).lastrowid or 0)

    def update(self, table: str, row: int, /, **columns: Any) -> None:
        changes = ", ".join(f"{column} = ?" for column in columns)
        self.run(f"UPDATE {table} SET {changes} WHERE id = ?", *columns.values(), row)

    def value(self, sql: str, *values: Any) -> Any:
        with _explained(self._path):
            rows = self.run(sql, *values).fetchmany(1)
        return rows[0][0] if rows else None

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.run(sql, *values)]

    def all(self, shape: type[Row], source: str, *values: Any) -> list[Row]:
        """Rows with the columns that `shape` has as fields. `source` is what follows FROM."""
        columns, lists = _columns(cast(Any, shape))
        rows = map(dict, self.run(f"SELECT {columns} FROM {source}", *values))
        return [shape(**row | {name: _loaded(row[name]) for name in lists}) for row in rows]

    def one(self, shape: type[Row], source: str, *values: Any) -> Row | None:
        return next(iter(self.all(shape, f"{source} LIMIT 1", *values)), None)

    def get(self, shape: type[Row], table: str, row: int) -> Row:
        return self.all(shape, f"{table} WHERE id = ?", row)[0]


@cache
def _columns(shape: Any) -> tuple[str, list[str]]:
    structured = [f.name for f in fields(shape) if get_origin(f.type) in (tuple, dict)]
    return ", ".join(f.name for f in fields(shape)), structured


def _stored(value: Any) -> Any:
    if isinstance(value, tuple | list | dict):
        return json.dumps(value)
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="replace").decode()  # JSON from a child can hold half a pair
    return value


def _loaded(text: str | None) -> Any:
    value = json.loads(text or "{}")
    return tuple(value) if isinstance(value, list) else value
