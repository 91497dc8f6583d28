"""The user's mail: a Maildir++ tree, and the one thread that changes it.

INBOX is the top directory and folder A.B is the directory `.A.B` in it. Names stay in the modified
UTF-7 of the wire (RFC 3501 §5.1.3), as Dovecot stores them. Coroutines belong to the event loop;
other methods must be called through `run`. Disk trouble raises one of DISK_ERRORS.
"""

import asyncio
import os
import re
import shutil
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from mailgate.config.disk import sync
from mailgate.transports.local.folder import OURS, CommandRefused, Folder
from mailgate.transports.local.index import Index
from mailgate.transports.local.watch import Watch

T = TypeVar("T")

DISK_ERRORS = (OSError, sqlite3.Error)
SPECIAL = ("Sent", "Drafts", "Archive", "Junk", "Trash")  # each named after its use (RFC 6154)
MAX_NAME = 254  # a file name's 255 bytes, less the dot


def _valid(name: str) -> bool:
    printable = re.fullmatch(r"(?:[ -%'-~]|&[A-Za-z0-9+,]*-)+", name)
    safe = all(name.split(".")) and not set(name) & set("/*%")
    return bool(printable) and safe and len(name) <= MAX_NAME


class Maildir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.worker = ThreadPoolExecutor(1, "maildir")
        self.readers = ThreadPoolExecutor(2, "maildir-reader")  # so that no search delays a mail
        self._folders: dict[str, Folder] = {}
        self._watches: dict[Folder, Watch] = {}  # of the folders that a client has selected

    async def run(self, job: Callable[..., T], *arguments: object) -> T:
        return await asyncio.wrap_future(self.worker.submit(job, *arguments))

    async def open(self, *, restored: bool) -> None:
        await self.run(self._open, restored)

    async def close(self) -> None:
        await self.run(self._close)
        self.worker.shutdown(wait=False)
        self.readers.shutdown(wait=False)

    async def append(
        self, name: str, raw: bytes, flags: Sequence[str] = (), received: float | None = None
    ) -> tuple[int, int]:
        """Put a mail into a folder, and return the UIDVALIDITY and its UID."""
        folder = await self.run(self.folder, name, "TRYCREATE")
        key = await asyncio.to_thread(folder.stage, raw, received)
        (uid,) = await self.run(folder.add, {key: flags})
        return folder.validity, uid

    async def deliver(self, message_id: str, raw: bytes, flags: Sequence[str]) -> None:
        """Put a mail into INBOX, unless one with this Message-ID was delivered before."""
        key = await asyncio.to_thread(self._inbox.stage, raw)
        await self.run(self._deliver, message_id, key, flags)

    def _deliver(self, message_id: str, key: str, flags: Sequence[str]) -> None:
        # The index notes the delivery while the file is in tmp/, and leaving tmp/ is atomic. So a
        # noted file that is still there was never seen, and one that is not was delivered,
        # whatever the user has done with it since.
        tmp = self.path / "tmp"
        earlier = self._index.delivery(message_id)
        if earlier and not (tmp / earlier).exists():
            (tmp / key).unlink()
            sync(self.path / "new", self.path / "cur")
            return
        try:
            sync(tmp)
            self._inbox.add({key: flags}, message_id)
        except DISK_ERRORS:
            # A failed commit may still be on disk, so keep the file but free its space.
            with suppress(OSError):
                os.truncate(tmp / key, 0)
            raise
        if earlier:
            (tmp / earlier).unlink()

    def listen(self, folder: Folder, listener: Callable[[int], None]) -> None:
        """Tell a listener the UID of each mail that changes, whichever program changes it."""

        def changed(files: list[str]) -> None:
            with suppress(RuntimeError):  # the worker has been shut down
                self.worker.submit(folder.refresh, files)

        folder.listeners.add(listener)
        if folder not in self._watches:
            self._watches[folder] = Watch(folder.path, changed)

    def stop_listening(self, folder: Folder, listener: Callable[[int], None]) -> None:
        folder.listeners.discard(listener)
        if not folder.listeners and folder in self._watches:
            self._watches.pop(folder).close()

    def withdraw(self, message_id: str) -> None:
        if key := self._index.delivery(message_id):
            self._inbox.withdraw(key)

    def names(self) -> list[str]:
        found = (path for path in self.path.glob(".*") if path.is_dir())
        names = (path.name[1:] for path in found if path.name.upper() != ".INBOX")
        return ["INBOX", *sorted(filter(_valid, names))]

    def subscribed(self) -> list[str]:
        """Return the subscribed folders: all but those that the user has unsubscribed from."""
        unwanted = self._index.unsubscribed()
        return [name for name in self.names() if name not in unwanted]

    def subscribe(self, name: str, wanted: bool) -> None:
        if wanted or name in self.names():  # clients unsubscribe from what they have deleted
            self.folder(name)
            self._index.subscribe(name, wanted)

    def folder(self, name: str, code: str = "NONEXISTENT") -> Folder:
        if not _valid(name) or not self._directory(name).is_dir():
            raise CommandRefused(f"[{code}] There is no such folder")
        if name not in self._folders:
            self._folders[name] = Folder(name, self._directory(name), self._index)
        return self._folders[name]

    def create(self, name: str) -> Folder:
        path = self._unused_directory(name)
        self._drop(name)  # another program may have removed a folder of this name
        path.mkdir(0o700)
        (path / "maildirfolder").touch()
        folder = self.folder(name)
        sync(path, self.path)
        return folder

    def delete(self, name: str) -> None:
        shutil.rmtree(self._removable(name).path)
        sync(self.path)
        self._drop(name)

    def rename(self, old: str, new: str) -> None:
        if old == "INBOX":  # its mails move, and it stays (RFC 3501 §6.3.5)
            self._inbox.refresh()
            self._inbox.expunge(self._inbox.copy(list(self._inbox.entries), self.create(new)))
            return
        family = [name for name in self.names() if f"{name}.".startswith(f"{old}.")] or [old]
        moves = [(name, new + name.removeprefix(old)) for name in family]
        checked = [
            (self._removable(before), self._unused_directory(after)) for before, after in moves
        ]
        for (before, after), (folder, path) in zip(moves, checked, strict=True):
            self._drop(after)
            folder.path = folder.path.rename(path)
            self._folders[after] = self._folders.pop(before)
            self._index.rename_folder(before, after)
        sync(self.path)

    def _open(self, restored: bool) -> None:
        self.path.mkdir(0o700, exist_ok=True)
        self._index = Index(self.path)
        if restored:
            self._index.raise_validities()
        self._inbox = self.folder("INBOX")
        for name in SPECIAL:
            if not self._directory(name).is_dir():
                self.create(name)
        sync(self.path, self.path.parent)
        for name in self.names():
            for leftover in self._directory(name).glob(f"tmp/*{OURS}*"):
                if not self._index.is_delivery(leftover.name):
                    leftover.unlink()

    def _close(self) -> None:
        for watch in self._watches.values():
            watch.close()
        self._index.close()

    def _directory(self, name: str) -> Path:
        return self.path if name == "INBOX" else self.path / f".{name}"

    def _unused_directory(self, name: str) -> Path:
        if not _valid(name):
            raise CommandRefused(
                f"[CANNOT] A folder's name has up to {MAX_NAME} characters in modified UTF-7, "
                "with no / * % and no empty level"
            )
        if name.upper() == "INBOX" or self._directory(name).exists():
            raise CommandRefused("[ALREADYEXISTS] This folder exists")
        return self._directory(name)

    def _removable(self, name: str) -> Folder:
        if name == "INBOX" or name in SPECIAL:
            raise CommandRefused(f"[CANNOT] {name} is needed under this name")
        return self.folder(name)

    def _drop(self, name: str) -> None:
        self._index.drop_folder(name)
        if folder := self._folders.pop(name, None):
            folder.abandon()
