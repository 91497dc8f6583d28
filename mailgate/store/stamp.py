"""Noticing that the database is a copy, such as a restored backup, whose mail may have run since.

The database names one empty file in `stamp/`, with that file's ctime, which no program can copy.
Each commit that starts a job replaces the file. So a copy of the database alone names a file that
is gone, and a copy of the whole home has one with another ctime. The old file is removed only after
the commit, so a crash leaves the two in agreement.

A snapshot of the whole file system keeps ctimes, and is not noticed.
"""

import secrets
import time
from contextlib import suppress
from pathlib import Path

from mailgate.store.database import Database, StoreError
from mailgate.store.spool import sync_directory
from mailgate.store.values import Values


class Stamp:
    def __init__(self, db: Database, directory: Path) -> None:
        self._db = db
        self._directory = directory
        self._values = Values[str](db, "stamp")

    @property
    def copied_at(self) -> float:
        """When the database was last found to be a copy; 0 if it never was."""
        return float(self._values.get("copied_at") or 0)

    def renew(self) -> None:
        """Note whether this is a copy, and outdate all other copies. Raises StoreError."""
        with self._db.transaction():
            name = self._values.get("file")
            if name and self._ctime(name) != self._values.get("ctime"):
                self._values.put("copied_at", str(time.time()))
            self._db.before_commit(self._replace)

    def _replace(self) -> None:
        old, new = self._values.get("file"), self._directory / secrets.token_hex(8)
        try:
            self._directory.mkdir(exist_ok=True)
            for stray in self._directory.iterdir():  # of a commit that did not happen
                if stray.name != old:
                    stray.unlink(missing_ok=True)
            new.touch()
            sync_directory(self._directory)
        except OSError as error:
            raise StoreError(f"{self._directory}: {error.strerror}") from error
        self._values.put("file", new.name)
        self._values.put("ctime", self._ctime(new.name))
        if old:
            self._db.after_commit(lambda: (self._directory / old).unlink(missing_ok=True))

    def _ctime(self, name: str) -> str:
        with suppress(FileNotFoundError):
            return str((self._directory / name).stat().st_ctime_ns)
        return ""
