"""One Maildir folder: its files, their flags and their UIDs.

Flags live in the file names, and keywords in `dovecot-keywords`, as Dovecot keeps them. Other
programs may add, rename and remove files at any time. The directories are first listed when a
client asks, so adding a mail costs the same however many there are. Methods run on the Maildir's
worker thread unless they say otherwise, and their changes are on disk when they return.
"""

import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

from mailgate.config.disk import sync, write_private
from mailgate.transports.local.index import Index
from mailgate.transports.local.mime import with_crlf

SEEN, DELETED = "\\Seen", "\\Deleted"
SYSTEM_FLAGS = {"R": "\\Answered", "F": "\\Flagged", "T": DELETED, "S": SEEN, "D": "\\Draft"}
MAX_KEYWORDS = len(ascii_lowercase)  # in one folder: each takes a letter in the file names
OURS = ".mailgate"  # stands in our file names where the host's name usually does


class CommandRefused(Exception):
    """An IMAP command gets NO. The text opens with a response code (RFC 5530)."""


class FlagChange(Enum):
    """What STORE does with its flags (RFC 3501 §6.4.6), under pymap's names."""

    ADD = auto()
    DELETE = auto()
    REPLACE = auto()


class Entry(NamedTuple):
    """A mail in a folder."""

    uid: int
    file: str  # new/KEY, or cur/KEY:2,LETTERS

    @property
    def letters(self) -> str:
        return self.file.partition(":2,")[2]

    @property
    def size(self) -> int | None:
        """The size with CRLF line ends, if the name gives it."""
        match = re.search(r",W=([0-9]+)", self.file)
        return int(match[1]) if match else None


def _key(file: str) -> str:
    return file[4:].partition(":")[0]


def _file(key: str, letters: Iterable[str]) -> str:
    return f"cur/{key}:2,{''.join(sorted(letters))}"


def _new_key(size: int | None) -> str:
    seconds, micro = divmod(time.time_ns() // 1000, 10**6)
    return f"{seconds}.M{micro:06}R{secrets.token_hex(6)}{OURS}" + (f",W={size}" if size else "")


class Folder:
    def __init__(self, name: str, path: Path, index: Index) -> None:
        for part in ("cur", "new", "tmp"):
            (path / part).mkdir(0o700, exist_ok=True)
        self.path = path
        self.validity, self.next_uid = index.folder(name)
        self.entries: dict[int, Entry] = {}  # lowest UID first; empty until `refresh`
        self.flag_names = dict(SYSTEM_FLAGS)  # by letter; replaced, never changed
        self.listeners: set[Callable[[int], None]] = set()  # told each UID that changes
        self._index = index
        self._uids: dict[str, int] | None = None  # by key; None until `refresh`
        self._listed: list[tuple[int, int]] | None = None  # `_times` when `entries` was right
        self._deleted = False

    def flags(self, entry: Entry) -> list[str]:
        """Return a mail's IMAP flags. Safe on any thread."""
        return [name for letter in entry.letters if (name := self.flag_names.get(letter))]

    def refresh(self, touched: Iterable[str] = ()) -> None:
        """List the folder again if another program has changed it.

        The directories' times show that, unless the change came during one of ours. So the files
        in `touched`, which are reported to have changed, are checked too.
        """
        if self._deleted:
            return
        if self._listed != self._times() or not all(map(self._is_up_to_date, touched)):
            self.scan()

    def stage(self, raw: bytes, received: float | None = None) -> str:
        """Write a mail into tmp/ and return its key. Safe on any thread."""
        raw = with_crlf(raw)
        path = self.path / "tmp" / _new_key(len(raw))
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(raw)
                file.flush()
                if received is not None:
                    os.utime(path, (time.time(), received))
                os.fsync(file.fileno())
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path.name

    def add(self, staged: dict[str, Sequence[str]], message_id: str | None = None) -> range:
        """Move mails out of tmp/, each with its flags, and return their UIDs."""
        try:
            files = [
                _file(key, self._letters(flags)) if flags else f"new/{key}"
                for key, flags in staged.items()
            ]
            uids = self._assign_uids(list(staged), message_id)
            with self._changing({file[:3] for file in files}):
                for uid, file in zip(uids, files, strict=True):
                    os.rename(self.path / "tmp" / _key(file), self.path / file)
                    self._remember(Entry(uid, file))
        except Exception:
            if not message_id:
                self._unstage(staged)
            raise
        return uids

    def copy(self, uids: Iterable[int], target: "Folder") -> dict[int, int]:
        """Copy those of these mails that are still here, and return the copies' UIDs by theirs."""
        staged: dict[str, Sequence[str]] = {}
        copied = []

        def link(entry: Entry) -> None:
            source, path = self.path / entry.file, target.path / "tmp" / _new_key(entry.size)
            staged[path.name] = self.flags(entry)
            try:
                os.link(source, path)
            except FileNotFoundError:
                del staged[path.name]
                raise
            except OSError:  # not every file system has hard links
                shutil.copy2(source, path)
                sync(path)
            copied.append(entry.uid)

        try:
            self.each(uids, link)
        except OSError:
            target._unstage(staged)
            raise
        return dict(zip(copied, target.add(staged), strict=True))

    def set_flags(self, uids: Iterable[int], change: FlagChange, flags: Sequence[str]) -> None:
        """Add, delete or replace the flags of these mails, by renaming their files."""
        given = self._letters(flags, create=change is not FlagChange.DELETE)

        def rename(entry: Entry) -> None:
            had = set(entry.letters)
            if change is FlagChange.ADD:
                letters = had | given
            elif change is FlagChange.DELETE:
                letters = had - given
            else:  # letters that mean nothing in IMAP belong to another program, and stay
                letters = (had - self.flag_names.keys()) | given
            if letters != had:
                file = _file(_key(entry.file), letters)
                os.rename(self.path / entry.file, self.path / file)
                changed.update(("cur", entry.file[:3]))
                self._remember(Entry(entry.uid, file))

        with self._changing(changed := set[str]()):
            self.each(uids, rename)

    def expunge(self, uids: Iterable[int]) -> None:
        keys: list[str] = []

        def unlink(entry: Entry) -> None:
            (self.path / entry.file).unlink()
            changed.add(entry.file[:3])
            keys.append(_key(entry.file))
            self._forget(keys[-1])

        with self._changing(changed := set[str]()):
            self.each(uids, unlink)
        self._index.drop(self.validity, keys)

    def withdraw(self, key: str) -> None:
        """Expunge a mail by its key, without listing the folder where that can be avoided."""
        if not self._index.holds(self.validity, key):
            return
        if self._uids is None:  # not listed yet, so try the two names that a delivery gives
            for file in (f"new/{key}", _file(key, "S")):
                with suppress(FileNotFoundError):
                    (self.path / file).unlink()
                    sync(self.path / file[:3])
                    self._index.drop(self.validity, [key])
                    return
        self.refresh()
        self.expunge([self._uids[key]] if self._uids and key in self._uids else [])

    def each(self, uids: Iterable[int], act: Callable[[Entry], None]) -> None:
        """Act on those of these mails that are still here, under whatever name they have now."""
        for uid in uids:
            try:
                if entry := self.entries.get(uid):
                    act(entry)
            except FileNotFoundError:
                self.scan()
                if entry := self.entries.get(uid):
                    act(entry)

    def abandon(self) -> None:
        """Forget all mails after the folder was deleted, so that its clients see it empty."""
        self._deleted = True
        for key in list(self._uids or ()):
            self._forget(key)

    def scan(self) -> None:
        """List the folder, number new files and forget removed ones."""
        times = self._marked_times()
        files = self._list()
        self._read_keywords()
        known = self._index.uids(self.validity) if self._uids is None else self._uids
        if any(key not in files for key in known):
            # A file that is renamed during a listing may be in it under neither name.
            files |= self._list()
        gone = [key for key in known if key not in files]
        arrived = sorted(key for key in files if key not in known)
        self._index.drop(self.validity, gone)
        known.update(zip(arrived, self._assign_uids(arrived), strict=True))
        self._uids = known
        for key in gone:
            self._forget(key)
        for key, uid in known.items():
            if self.entries.get(uid) != (uid, files[key]):
                self._remember(Entry(uid, files[key]))
        self._listed = times

    def _list(self) -> dict[str, str]:
        files = {}
        for part in ("new", "cur"):  # in this order, since files move from new to cur
            with suppress(FileNotFoundError), os.scandir(self.path / part) as found:
                for file in found:
                    if not file.name.startswith(".") and file.is_file():
                        files[file.name.partition(":")[0]] = f"{part}/{file.name}"
        return files

    def _times(self) -> list[tuple[int, int]]:
        try:
            found = [(self.path / part).stat() for part in ("new", "cur")]
        except FileNotFoundError:
            return []
        return [(stat.st_mtime_ns, stat.st_ctime_ns) for stat in found]

    def _marked_times(self) -> list[tuple[int, int]]:
        """Advance the directories' times by a nanosecond, and return them.

        File times follow a clock that ticks every few milliseconds. Without the mark, another
        program's change within the same tick would leave them as they are.
        """
        for part in ("new", "cur"):
            with suppress(OSError):
                stat = (self.path / part).stat()
                os.utime(self.path / part, ns=(stat.st_atime_ns, stat.st_mtime_ns + 1))
        return self._times()

    def _is_up_to_date(self, file: str) -> bool:
        entry = self.entries.get((self._uids or {}).get(_key(file), 0))
        return (self.path / file).exists() == (entry is not None and entry.file == file)

    @contextmanager
    def _changing(self, parts: set[str]) -> Iterator[None]:
        """Wrap a change of ours: sync these directories after it, and spare a new listing."""
        current = self._listed == self._times()
        self._listed = None
        yield
        if current:
            self._listed = self._marked_times()
        sync(*(self.path / part for part in sorted(parts)))

    def _assign_uids(self, keys: Sequence[str], message_id: str | None = None) -> range:
        uids = range(self.next_uid, self.next_uid + len(keys))
        if keys:
            self._index.add(self.validity, uids.start, keys, message_id)
        self.next_uid = uids.stop
        return uids

    def _remember(self, entry: Entry) -> None:
        if self._uids is not None:
            self._uids[_key(entry.file)] = entry.uid
            self.entries[entry.uid] = entry
            for listener in self.listeners:
                listener(entry.uid)

    def _forget(self, key: str) -> None:
        if self._uids and self.entries.pop(uid := self._uids.pop(key), None):
            for listener in self.listeners:
                listener(uid)

    def _unstage(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.path / "tmp" / key).unlink(missing_ok=True)

    def _read_keywords(self) -> None:
        with suppress(FileNotFoundError):
            text = (self.path / "dovecot-keywords").read_text("ascii", "replace")
            self.flag_names = SYSTEM_FLAGS | {
                ascii_lowercase[int(number)]: name
                for number, name in re.findall(r"^([0-9]{1,2}) ([!-~]+)$", text, re.MULTILINE)
                if int(number) < MAX_KEYWORDS
            }

    def _letters(self, flags: Sequence[str], create: bool = True) -> set[str]:
        """Return the file-name letters for these flags. A new keyword takes a free letter."""
        letters = {name.lower(): letter for letter, name in self.flag_names.items()}
        for flag in flags:
            if create and flag.lower() not in letters and not flag.startswith("\\"):
                letters[flag.lower()] = self._add_keyword(flag)
        return {letters[flag.lower()] for flag in flags if flag.lower() in letters}

    def _add_keyword(self, keyword: str) -> str:
        self._read_keywords()
        for letter in ascii_lowercase:
            if self.flag_names.get(letter, "").lower() == keyword.lower():
                return letter
        free = next((letter for letter in ascii_lowercase if letter not in self.flag_names), None)
        if free is None:
            raise CommandRefused(f"[LIMIT] A folder can have {MAX_KEYWORDS} different keywords")
        names = self.flag_names | {free: keyword}
        lines = (f"{n} {names[c]}\n" for n, c in enumerate(ascii_lowercase) if c in names)
        write_private(self.path / "dovecot-keywords", "".join(lines))
        self.flag_names = names
        return free
