"""The database's formats, as numbered steps. A released step never changes; add one instead.

Times are seconds since the epoch, and a time that is NULL has not come. Lists are JSON.
"""

import sqlite3
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.resources import files

from mailgate.store.database import Database, StoreError
from mailgate.store.migrations import format_2
from mailgate.store.spool import Spool

WAIT_SECONDS = 5  # for a gateway that is upgrading the database at this moment

# Each format's SQL is in `format_N.sql`. A function beside it does what SQL cannot, afterwards.
STEPS: tuple[Callable[[Database, Spool], None] | None, ...] = (None, format_2.convert, None)

# Keeps any gateway out while it is held. Raises BlockingIOError if one runs.
Lock = Callable[[], AbstractContextManager[object]]


def upgrade(db: Database, spool: Spool, lock: Lock) -> None:
    """Bring the database to the present format, whole or not at all. Raises StoreError."""
    deadline = time.monotonic() + WAIT_SECONDS
    while (version := _version(db)) < len(STEPS):
        try:
            if version == 0:  # a new database, which no older gateway can be using
                _migrate(db, spool)
            else:
                with lock():
                    _migrate(db, spool)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise StoreError(
                    f"{db.path} is in use by a gateway of an older release. "
                    "Restart that gateway, which upgrades it."
                ) from None
            time.sleep(0.1)


def _version(db: Database) -> int:
    version = int(db.value("PRAGMA user_version"))
    if version > len(STEPS):
        raise StoreError(f"{db.path} is from a newer mailgate; upgrade to open it")
    return version


def _migrate(db: Database, spool: Spool) -> None:
    """Follows sqlite.org/lang_altertable.html, §7: a table can be rebuilt only with keys off."""
    db.run("PRAGMA foreign_keys=OFF")
    try:
        with db.transaction():
            for number in range(_version(db), len(STEPS)):
                _run_script(db, files(__name__).joinpath(f"format_{number + 1}.sql").read_text())
                if convert := STEPS[number]:
                    convert(db, spool)
            if broken := db.value("PRAGMA foreign_key_check"):
                raise StoreError(f"{db.path} was not upgraded: a row of {broken} refers to nothing")
            db.run(f"PRAGMA user_version={len(STEPS)}")
    finally:
        db.run("PRAGMA foreign_keys=ON")


def _run_script(db: Database, script: str) -> None:
    """Run it a statement at a time, because `executescript` would commit first."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            db.run(statement)
            statement = ""
