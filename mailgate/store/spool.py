"""Large mails and texts as files, so that writing one never holds the database or the loop."""

import asyncio
import os
import secrets
import time
from pathlib import Path

from mailgate.store.database import StoreError

INLINE = 256 * 1024  # bytes of a mail that the database holds itself

Kept = bytes | str  # the mail itself, or the name of its file


def write_durably(path: Path, data: bytes) -> None:
    """Write a file, and sync it and its directory. Blocks."""
    try:
        with path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        path.unlink(missing_ok=True)
        raise
    sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    directory = os.open(path, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


class Spool:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir(mode=0o700, exist_ok=True)

    def write(self, name: str, data: bytes) -> str:
        """Write a file and return its name. Blocks. Raises StoreError."""
        try:
            write_durably(self.directory / name, data)
        except OSError as error:
            raise StoreError(f"{self.directory}: {error.strerror}") from error
        return name

    def keep_now(self, raw: bytes) -> Kept:
        """What to put in a `raw` column. Blocks if the mail is large."""
        return raw if len(raw) <= INLINE else self.write(f"{secrets.token_hex(12)}.eml", raw)

    async def keep(self, raw: bytes) -> Kept:
        return raw if len(raw) <= INLINE else await asyncio.to_thread(self.keep_now, raw)

    async def read(self, kept: Kept) -> bytes:
        if isinstance(kept, bytes):
            return kept
        return await asyncio.to_thread((self.directory / kept).read_bytes)

    def discard(self, kept: Kept | None) -> None:
        if isinstance(kept, str):
            (self.directory / kept).unlink(missing_ok=True)

    def sweep(self, wanted: set[str]) -> None:
        """Remove files that no row names. A young one stays, as its row may be about to follow."""
        for path in self.directory.iterdir():
            if path.name not in wanted and path.stat().st_mtime < time.time() - 3600:
                path.unlink()
