"""Takes a snapshot of one directory: everything in it, ignored files and `.git` included.

A file is read only if its size, times or inode differ from the last snapshot's. No symbolic link
is followed. What is past a limit or cannot be read is listed as not covered. Blocks.
"""

import json
import marshal
import os
import stat
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from threading import Event
from typing import NamedTuple

from mailgate.agents.files import is_placeholder
from mailgate.agents.git import Git, GitError
from mailgate.store.database import StoreError
from mailgate.workspace.archive import CHUNK, Archive
from mailgate.workspace.snapshot import Entry, load_listing, store_file, store_listing

MAX_BYTES = 5 * 1024**3  # in one directory; the largest files are left out first
MAX_FILES = 250_000  # the deepest directories are left out first
MAX_DEPTH = 100

# Directories that tools can make again. Names such as `build` may hold anything, and are covered.
_CACHE_NAMES = frozenset(
    (
        *("node_modules", "bower_components", "__pycache__", ".tox", ".nox", ".gradle"),
        *(".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".dart_tool", ".zig-cache"),
    )
)
_CACHE_MARK = "CACHEDIR.TAG"  # bford.info/cachedir
# A virtual environment (PEP 405). People also make one in a directory that holds their own files.
_VENV_MARK = "pyvenv.cfg"
_VENV_DIRECTORIES = ("bin", "etc", "include", "lib", "lib64", "share")
_VENV_PARTS = frozenset((_VENV_MARK, _CACHE_MARK, ".gitignore", ".lock", *_VENV_DIRECTORIES))

_PLACEHOLDER = stat.S_IFREG | 0o444
_SECOND = 10**9

# Name, mode, size, modification time, change time and inode. A plain tuple, for speed.
_Status = tuple[str, int, int, int, int, int]


class Cancelled(Exception):
    """The snapshot is no longer wanted."""


class Scan(NamedTuple):
    root: Entry | None  # None if the directory does not exist
    uncovered: list[Path]


@dataclass
class _Directory:
    path: str
    mode: int
    depth: int = 0
    files: list[_Status] = field(default_factory=list)
    below: dict[str, "_Directory"] = field(default_factory=dict)
    covered: bool = False
    is_cache: bool = False


class Scanner:
    """Takes one snapshot. Raises StoreError, and Cancelled once `cancel` is set."""

    def __init__(
        self, archive: Archive, root: Path, hidden: Collection[Path], cancel: Event | None = None
    ) -> None:
        self._archive = archive
        self._root = root
        self._hidden = {str(path) for path in hidden}
        self._hiding = {str(path.parent) for path in hidden}
        self._cancel = cancel or Event()
        self._began = time.time_ns()
        # By directory: a fingerprint of its entries' status, and the digest of its listing.
        self._last: dict[str, list[str]] = json.loads(archive.last_scan(root) or "{}")
        self._seen: dict[str, list[str]] = {}
        self._uncovered: list[Path] = []
        self._largest = MAX_BYTES

    def scan(self) -> Scan:
        if not self._root.is_dir():
            return Scan(None, [])
        top = _Directory(str(self._root), self._root.stat().st_mode)
        self._largest = _largest_that_fits(self._walk(top))
        entry = self._store(top)
        if self._seen != self._last:
            self._archive.save_scan(self._root, json.dumps(self._seen))
        return Scan(entry, self._uncovered)

    def _walk(self, top: _Directory) -> list[int]:
        """List the directories level by level, and return the sizes of all their files."""
        waiting = deque([top])
        sizes: list[int] = []
        listed = 0
        while waiting and listed < MAX_FILES:
            self._check_cancelled()
            directory = waiting.popleft()
            with suppress(OSError):
                if directory is not top and self._is_cache(directory.path):
                    directory.is_cache = True
                elif directory.depth < MAX_DEPTH:
                    self._list(directory)
                    waiting += directory.below.values()
                    sizes += [file[2] for file in directory.files]
                    listed += len(directory.files) + len(directory.below)
        return sizes

    def _list(self, directory: _Directory) -> None:
        hiding = directory.path in self._hiding
        descriptor = os.open(directory.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            for name in sorted(os.listdir(descriptor)):
                if hiding and os.path.join(directory.path, name) in self._hidden:
                    continue
                try:
                    found = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
                mode = found.st_mode
                if mode == _PLACEHOLDER and is_placeholder(Path(directory.path, name)):
                    continue
                if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                    times = found.st_mtime_ns, found.st_ctime_ns
                    directory.files.append((name, mode, found.st_size, *times, found.st_ino))
                elif stat.S_ISDIR(mode):
                    path = os.path.join(directory.path, name)
                    directory.below[name] = _Directory(path, mode, directory.depth + 1)
        finally:
            os.close(descriptor)
        directory.covered = True

    def _is_cache(self, path: str) -> bool:
        # Once covered, always covered: or an agent could exempt a directory by marking it a cache.
        if path in self._last or "/.git/" in path:
            return False
        return looks_like_cache(path) and path not in self._committed

    @cached_property
    def _committed(self) -> set[str]:
        """The directories in which git tracks a file. Those hold work, whatever their names."""
        with suppress(GitError):
            if git := Git.around(self._root):
                names = git.names("ls-tree", "-r", "-d", "-z", "--name-only", "HEAD")
                return {f"{git.top}/{name}" for name in names}
        return set()

    def _store(self, directory: _Directory) -> Entry:
        if not directory.covered:
            if not directory.is_cache:
                self._uncovered.append(Path(directory.path))
            return Entry(directory.mode, chunks=None, is_cache=directory.is_cache)
        listing = {name: self._store(each) for name, each in directory.below.items()}
        below = [(name, *entry) for name, entry in listing.items()]
        # Version 2 of `marshal` gives equal values equal bytes, and is faster than `repr`.
        fingerprint = sha256(marshal.dumps((directory.files, below), 2)).hexdigest()
        last_fingerprint, digest = self._last.get(directory.path, ("", ""))
        if fingerprint != last_fingerprint:
            last = load_listing(self._archive, digest) if digest else {}
            for status in directory.files:
                name = status[0]
                entry = listing[name] = self._file(directory.path, status, last.get(name))
                if not (entry.covered and entry.stamp):
                    fingerprint = ""  # so that the next snapshot looks at it again
            digest = store_listing(self._archive, listing)
        self._seen[directory.path] = [fingerprint, digest]
        return Entry(directory.mode, chunks=(digest,))

    def _file(self, directory: str, status: _Status, last: Entry | None) -> Entry:
        name, mode, size, modified, changed, inode = status
        stamp = f"{size} {modified} {changed} {inode}" if self._is_settled(changed) else ""
        if last and last.covered and stamp and (last.stamp, last.mode) == (stamp, mode):
            return last
        path = os.path.join(directory, name)
        chunks = None
        if size <= self._largest and self._has_room(size):
            with suppress(OSError):
                chunks = self._read(path, mode, size)
        if chunks is None and os.path.lexists(path):
            self._uncovered.append(Path(path))
        return Entry(mode, size, chunks, stamp)

    def _is_settled(self, changed: int) -> bool:
        """Whether a further write is sure to alter this change time. File times move in ticks."""
        tick = _SECOND // 50 if changed % _SECOND else 2 * _SECOND
        return changed < self._began - tick

    def _has_room(self, size: int) -> bool:
        if size <= self._archive.room():
            return True
        if size <= CHUNK:  # without the small files, a snapshot would be of no use
            raise StoreError(f"The disk has no room for a snapshot of {self._root}.")
        return False

    def _read(self, path: str, mode: int, size: int) -> tuple[str, ...] | None:
        self._check_cancelled()
        if stat.S_ISLNK(mode):
            return store_file(self._archive, os.fsencode(os.readlink(path))).chunks
        chunks = []
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            # Read only up to the listed size, since a log may grow as fast as it is read.
            for start in range(0, size, CHUNK):
                self._check_cancelled()
                chunks.append(self._archive.put(file.read(min(CHUNK, size - start))))
        return tuple(chunks)

    def _check_cancelled(self) -> None:
        if self._cancel.is_set():
            raise Cancelled


def looks_like_cache(path: str) -> bool:
    """Whether a directory is one that tools can make again."""
    parent, name = os.path.split(path)
    if os.path.exists(f"{path}/{_VENV_MARK}"):
        return _VENV_PARTS.issuperset(os.listdir(path))
    if name in _VENV_PARTS:
        return os.path.exists(f"{parent}/{_VENV_MARK}")
    return name in _CACHE_NAMES or os.path.exists(f"{path}/{_CACHE_MARK}")


def last_listings(archive: Archive, root: Path) -> list[str]:
    """The listings that the next snapshot of this directory will take content from."""
    return [digest for _, digest in json.loads(archive.last_scan(root) or "{}").values()]


def _largest_that_fits(sizes: list[int]) -> int:
    """The size up to which all files together stay within the limit."""
    total = sum(sizes)
    if total <= MAX_BYTES:
        return MAX_BYTES
    sizes.sort()
    while (total := total - sizes[-1]) > MAX_BYTES:
        sizes.pop()
    return sizes[-1] - 1
