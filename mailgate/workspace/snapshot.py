"""A snapshot: directories as they were at one moment, with their files' content.

As in git, a directory is stored as a listing that names the digests of what it holds. Two
snapshots therefore share every directory in which nothing has changed, and comparing them costs
only as much as their difference. Reading blocks.
"""

import json
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mailgate.workspace.archive import CHUNK, Archive


class Entry(NamedTuple):
    """A file, a symbolic link or a directory."""

    mode: int
    size: int = 0
    # The digests of a file's chunks, a link's target or a directory's listing. None if the
    # snapshot does not cover it.
    chunks: tuple[str, ...] | None = ()
    stamp: str = ""  # a file's size, times and inode; empty if a write could leave them the same
    is_cache: bool = False  # a dependency or build cache, which is left out on purpose

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Entry":
        mode, size, chunks, stamp, is_cache = fields
        return cls(mode, size, None if chunks is None else tuple(chunks), stamp, is_cache)

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def covered(self) -> bool:
        return self.chunks is not None

    def written_after(self, moment: float) -> bool:
        """Whether a file was changed after a time. One without a stamp was changed just now."""
        return not self.stamp or int(self.stamp.split()[2]) > moment * 1e9


class Difference(NamedTuple):
    path: Path
    old: Entry | None
    new: Entry | None


def same(one: Entry | None, other: Entry | None) -> bool:
    """Whether two entries have the same mode and content. Directories are compared by mode."""
    if one is None or other is None:
        return one is other
    if one.mode != other.mode:
        return False
    if one.is_directory:
        return True
    if one.covered and other.covered:
        return one.chunks == other.chunks
    return bool(one.stamp) and one.stamp == other.stamp


def is_file(entry: Entry | None) -> bool:
    """Whether there is a file or a link, as opposed to a directory or nothing."""
    return entry is not None and not entry.is_directory


def store_file(archive: Archive, data: bytes, mode: int = stat.S_IFREG | 0o644) -> Entry:
    starts = range(0, len(data), CHUNK)
    return Entry(mode, len(data), tuple(archive.put(data[at : at + CHUNK]) for at in starts))


def store_listing(archive: Archive, listing: Mapping[str, Entry]) -> str:
    return archive.put(json.dumps(listing, separators=(",", ":")).encode())


def load_listing(archive: Archive, digest: str) -> dict[str, Entry]:
    stored = json.loads(archive.get(digest))
    return {name: Entry.from_json(fields) for name, fields in stored.items()}


class Snapshot:
    def __init__(self, archive: Archive, roots: Mapping[Path, Entry]) -> None:
        """`roots` are the scanned directories that existed. None holds another."""
        self.archive = archive
        self.roots = roots
        self._listings: dict[str, dict[str, Entry]] = {}

    @classmethod
    def from_json(cls, archive: Archive, text: str) -> "Snapshot":
        roots = json.loads(text)
        return cls(archive, {Path(root): Entry.from_json(roots[root]) for root in roots})

    def to_json(self) -> str:
        return json.dumps({str(root): entry for root, entry in self.roots.items()})

    def get(self, path: Path) -> Entry | None:
        for root, top in self.roots.items():
            if path.is_relative_to(root):
                entry: Entry | None = top
                for name in path.parts[len(root.parts) :]:
                    entry = self.listing(entry).get(name)
                return entry
        return None

    def listing(self, entry: Entry | None) -> dict[str, Entry]:
        """What a directory holds. Empty for anything else, and for one that is not covered."""
        if entry is None or not entry.is_directory or not entry.chunks:
            return {}
        (digest,) = entry.chunks
        if digest not in self._listings:
            self._listings[digest] = load_listing(self.archive, digest)
        return self._listings[digest]

    def read(self, entry: Entry | None) -> bytes:
        """A file's content or a link's target. Empty for anything else."""
        if entry is None or entry.is_directory:
            return b""
        return b"".join(map(self.archive.get, entry.chunks or ()))

    def differences(self, later: "Snapshot") -> Iterator[Difference]:
        """Every path that differs in the later snapshot, each directory before what it holds."""
        for root in dict.fromkeys((*self.roots, *later.roots)):
            yield from self._compare(root, self.roots.get(root), later.roots.get(root))

    def _compare(self, path: Path, old: Entry | None, new: Entry | None) -> Iterator[Difference]:
        if not same(old, new):
            yield Difference(path, old, new)
        if old and new and old.is_directory and new.is_directory:
            unknown = not (old.covered and new.covered)
            if unknown or old.chunks == new.chunks:
                return
        before, after = self.listing(old), self.listing(new)
        for name in sorted(before.keys() | after.keys()):
            if before.get(name) != after.get(name):
                yield from self._compare(path / name, before.get(name), after.get(name))
