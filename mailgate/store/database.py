"""One SQLite connection: durable transactions, and rows as dataclasses.

Calls block, briefly, and a transaction never spans an `await`. Anything large goes to the spool.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_origin

from mailgate.store.notify import Notifier, Topic

Row = TypeVar("Row")
_Loader = Callable[[Any], Any]


class StoreError(Exception):
    """The database cannot be used now: a full disk, damage, or another release's format."""


def _damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        f"{path} is damaged ({cause}). With the gateway stopped, move this file away, and its -wal "
        "and -shm. Then restore your backup. Or start without one: threads, waiting mail and "
        "unsent answers are then forgotten, while settings and mail folders stay."
    )


class _Explained:
    """Turns SQLite's errors into a StoreError that says what to do.

    It is a class, since a generator would cost more than most of the statements that it wraps.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or not isinstance(error, sqlite3.DatabaseError | OSError):
            return
        if isinstance(error, sqlite3.IntegrityError | sqlite3.ProgrammingError):
            return  # our own fault, which waiting will not mend
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise _damaged(self._path, error) from error
        # SQLite says "full" only for a plain write, and not when it sets up its shared memory.
        hint = "; is the disk full?" if name.startswith("SQLITE_IOERR") else ""
        raise StoreError(f"{self._path}: {error}{hint}") from error


class Database:
    def __init__(self, path: Path, notifier: Notifier) -> None:
        self.path = path
        self._notifier = notifier
        self._must_broadcast = False
        self._before_commit: set[Callable[[], None]] = set()
        self._after_commit: list[Callable[[], None]] = []
        self._explained = _Explained(path)
        with self._explained:
            path.touch(0o600)
            self._connection = sqlite3.connect(path, timeout=10, isolation_level=None)
        # FULL, because in WAL mode anything less can lose a commit that we have acknowledged.
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "foreign_keys=ON"):
            self.run(f"PRAGMA {pragma}")
        self.run("PRAGMA cache_size=-256")  # in KiB; the system's file cache holds the rest

    def close(self) -> None:
        self._connection.close()

    def check(self) -> None:
        """Read every page, to find damage that no query has met yet. Raises StoreError."""
        if self.value("PRAGMA quick_check(1)") != "ok":
            raise _damaged(self.path, "it fails SQLite's check")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One inside another is part of it."""
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            for step in self._before_commit:
                step()
            self.run("COMMIT")
        finally:
            self._before_commit.clear()
            self._connection.rollback()
            effects, self._after_commit = self._after_commit, []
        for effect in effects:
            effect()
        if self._must_broadcast:
            self.changed()

    def before_commit(self, step: Callable[[], None]) -> None:
        """Make this the last step of the open transaction, once, however often it is asked for."""
        self._before_commit.add(step)

    def after_commit(self, effect: Callable[[], None]) -> None:
        """Have something done outside the database, only if the open transaction is committed."""
        self._after_commit.append(effect)

    def changed(self, *topics: Topic) -> None:
        """Wake the workers on these topics, and other processes once the change is committed."""
        self._notifier.notify(*topics)
        self._must_broadcast = self._connection.in_transaction
        if not self._must_broadcast:
            self._notifier.broadcast()

    def run(self, sql: str, *values: Any) -> sqlite3.Cursor:
        with self._explained:
            return self._connection.execute(sql, [_to_column(value) for value in values])

    def rows(self, sql: str, *values: Any) -> list[Any]:
        with self._explained:  # rows are read as they are fetched, so that can meet damage
            return self.run(sql, *values).fetchall()

    def value(self, sql: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        with self._explained:
            row = self.run(sql, *values).fetchone()
        return row[0] if row else None

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, *values)]

    def insert(self, table: str, **columns: Any) -> int:
        marks = ", ".join("?" * len(columns))
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"
        return int(self.run(sql, *columns.values()).lastrowid or 0)

    def update(self, table: str, row: int, /, **columns: Any) -> None:
        changes = ", ".join(f"{column} = ?" for column in columns)
        self.run(f"UPDATE {table} SET {changes} WHERE id = ?", *columns.values(), row)

    def all(self, shape: type[Row], source: str, *values: Any) -> list[Row]:
        """Rows with the columns that `shape` has as fields. `source` is what follows FROM."""
        columns, loaders = _layout(cast(Any, shape))
        found = []
        for row in self.rows(f"SELECT {columns} FROM {source}", *values):
            cells = list(row)
            for place, load in loaders:
                cells[place] = load(cells[place])
            found.append(shape(*cells))
        return found

    def one(self, shape: type[Row], source: str, *values: Any) -> Row | None:
        return next(iter(self.all(shape, f"{source} LIMIT 1", *values)), None)

    def get(self, shape: type[Row], table: str, row: int) -> Row:
        return self.all(shape, f"{table} WHERE id = ?", row)[0]


def columns_of(row: Any) -> dict[str, Any]:
    """A dataclass's fields, less its id."""
    return {name: value for name, value in vars(row).items() if name != "id"}


def _to_column(value: Any) -> Any:
    if isinstance(value, str):  # JSON from a child can hold half a surrogate pair
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None or isinstance(value, (int, float)):  # most are, and the next test is slow
        return value
    if isinstance(value, tuple | list | dict) or is_dataclass(value):
        return json.dumps(value, default=vars)
    return value


@cache
def _layout(shape: Any) -> tuple[str, list[tuple[int, _Loader]]]:
    """A dataclass's columns for SELECT, and the place and loader of each that needs one."""
    loaders = enumerate(_loader(field.type) for field in fields(shape))
    columns = ", ".join(field.name for field in fields(shape))
    return columns, [(place, load) for place, load in loaders if load]


def _loader(kind: Any) -> _Loader | None:
    """What turns a column into a value of this type. None if SQLite's own value will do."""
    if get_origin(kind) is tuple:
        return lambda text: () if text == "[]" else tuple(json.loads(text))
    if get_origin(kind) is dict:
        return lambda text: json.loads(text or "{}")
    if hasattr(kind, "from_json"):
        return cast(_Loader, kind.from_json)
    if kind is bool or (isinstance(kind, type) and issubclass(kind, Enum)):
        return cast(_Loader, kind)
    return None
