"""Sorts a revision's differences into files, refs, indexes and so on (gitrepository-layout(5)).

Git's files change even when its state does not: it packs refs, and rewrites the index at any `git
status`. So refs and the index are compared by their meaning, and objects count only when lost.
Refs are read from the snapshots, since git cannot read a repository whose objects are gone.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mailgate.agents.files import within
from mailgate.agents.git import Git
from mailgate.workspace.revisions import Revision
from mailgate.workspace.snapshot import Difference, Snapshot, is_file

SYMBOLIC = "ref: "
STASH = "refs/stash"

# Git's temporary files, which it makes again or can do without.
_SCRATCH = re.compile(
    r"(ORIG|FETCH)_HEAD|\w+_EDITMSG|AUTO_MERGE|gc\.\w+|.*\.lock|info/refs|rr-cache/.*"
    r"|config\.worktree"
    r"|objects/info/(?!alternates).*|objects/pack/multi-pack-index.*|objects/(.*/)?tmp_.*"
)
_OBJECT = re.compile(r"(lfs/)?objects/.*")
_VITAL = re.compile(r"HEAD|index|config|commondir|gitdir")  # of a repository or a worktree

Reader = Callable[[Path], bytes]  # a file's content; empty if there is none


class RefChange(NamedTuple):
    directory: Path
    name: str
    old: str  # an object's id, or "ref: NAME"; empty if there was no such ref
    new: str


@dataclass
class Effects:
    """A revision's differences, sorted by how they are named and undone."""

    files: list[Difference] = field(default_factory=list)  # compared byte for byte
    lost_objects: list[Difference] = field(default_factory=list)
    lost_logs: list[Difference] = field(default_factory=list)  # reflogs that have lost entries
    indexes: list[Difference] = field(default_factory=list)
    stashes: list[Difference] = field(default_factory=list)  # of the reflog that is the stash
    doubtful: list[Difference] = field(default_factory=list)  # files; see `Scope.doubtful`
    refs: list[RefChange] = field(default_factory=list)


def reader_of(snapshot: Snapshot) -> Reader:
    return lambda path: snapshot.read(snapshot.get(path))


def packed_refs(content: bytes) -> dict[str, str]:
    lines = re.findall(r"^([0-9a-f]+) (\S+)$", os.fsdecode(content), re.M)
    return {name: value for value, name in lines if ".." not in name and name.startswith("refs/")}


class Refs:
    """The refs of one git directory."""

    def __init__(self, read: Reader, directory: Path) -> None:
        self._read = read
        self._directory = directory
        self.packed = packed_refs(read(directory / "packed-refs"))

    def get(self, name: str) -> str:
        return os.fsdecode(self._read(self._directory / name)).strip() or self.packed.get(name, "")


def effects_of(revision: Revision) -> Effects:
    return _Sorter(revision).sort()


class _Sorter:
    def __init__(self, revision: Revision) -> None:
        assert revision.after
        self._scope, self._before, self._after = revision.scope, revision.before, revision.after
        self._effects = Effects()
        self._doubtful = set(revision.scope.doubtful)
        self._touched_refs: dict[Path, set[str]] = {}
        self._git_directories: dict[Path, Path | None] = {}

    def sort(self) -> Effects:
        for difference in self._before.differences(self._after):
            if directory := self._git_directory(difference.path.parent):
                self._sort(difference, directory)
            elif difference.path in self._doubtful:
                self._effects.doubtful.append(difference)
            else:
                self._effects.files.append(difference)
        for directory, names in self._touched_refs.items():
            self._compare_refs(directory, names)
        return self._effects

    def _git_directory(self, path: Path) -> Path | None:
        """The innermost git directory at or above a path, if it was there before and after."""
        if not (".git" in path.parts or self._is_shared(path)):
            return None
        if path not in self._git_directories:
            names = self._before.listing(self._before.get(path)).keys()
            found = "HEAD" in names and names & {"objects", "commondir"} and self._after.get(path)
            self._git_directories[path] = path if found else self._git_directory(path.parent)
        return self._git_directories[path]

    def _is_shared(self, path: Path) -> bool:
        return self._scope.shared is not None and within(path, [self._scope.shared])

    def _sort(self, difference: Difference, directory: Path) -> None:
        path, old, new = difference
        name, effects = path.relative_to(directory).as_posix(), self._effects
        own = not self._is_shared(path) or directory == self._scope.own_git
        if not (is_file(old) or is_file(new)):
            if own or name in ("objects", "refs"):
                effects.files.append(difference)
        elif _SCRATCH.fullmatch(name) or (path in self._doubtful and not name.startswith("refs/")):
            return
        elif _OBJECT.fullmatch(name):
            if old:
                effects.lost_objects.append(difference)
        elif name == "packed-refs" or name.startswith("refs/") or (name == "HEAD" and own):
            self._touched_refs.setdefault(directory, set()).add(name)
        elif not own:
            # The owner and other threads work here too, but none of them would remove these.
            if not new and _VITAL.fullmatch(name) and directory == self._scope.shared:
                effects.files.append(difference)
        elif name == "index":
            effects.indexes.append(difference)
        elif name == f"logs/{STASH}":
            effects.stashes.append(difference)
        elif name.startswith("logs/"):
            if not self._after.read(new).startswith(self._before.read(old)):
                effects.lost_logs.append(difference)
        else:
            effects.files.append(difference)

    def _compare_refs(self, directory: Path, names: set[str]) -> None:
        old, new = Refs(reader_of(self._before), directory), Refs(reader_of(self._after), directory)
        if "packed-refs" in names:
            names = (names - {"packed-refs"}) | old.packed.keys() | new.packed.keys()
        for name in sorted(names):
            change = RefChange(directory, name, old.get(name), new.get(name))
            if change.old != change.new and name != STASH and self._is_ours(change):
                self._effects.refs.append(change)

    def _is_ours(self, change: RefChange) -> bool:
        """Whether this checkout changed a ref, and not another that was in use at the same time."""
        directory, own = change.directory, self._scope.own_git
        if directory / change.name in self._doubtful:
            return False
        if own is None or not own.is_relative_to(directory) or not change.new:
            return True
        heads = {Refs(reader_of(each), own).get("HEAD") for each in (self._before, self._after)}
        if change.name == "HEAD" or SYMBOLIC + change.name in heads:
            return True
        is_moved_branch = change.old and change.name.startswith("refs/heads/")
        if directory == self._scope.shared and not is_moved_branch:
            return False
        # A commit, merge or reset in another checkout is written to that one's own reflog.
        linked = self._after.listing(self._after.get(directory / "worktrees"))
        others = {directory, *(directory / "worktrees" / name for name in linked)} - {own}
        logs = (reader_of(self._after)(each / "logs" / "HEAD") for each in others)
        return not any(change.old.encode() in log and change.new.encode() in log for log in logs)


def stash_entries(log: bytes) -> dict[bytes, bytes]:
    """A stash's entries, oldest first: each line of its reflog, by the commit's id."""
    return {
        line.split()[1]: line for line in log.splitlines(keepends=True) if len(line.split()) > 1
    }


@contextmanager
def with_index(directory: Path, content: bytes) -> Iterator[tuple[Git, Path]]:
    """Git for this git directory with `content` as a temporary index, and that index's path."""
    with tempfile.TemporaryDirectory() as scratch:
        index = Path(scratch, "index")
        if content:
            index.write_bytes(content)
        yield Git(Path(scratch), directory).with_env(GIT_INDEX_FILE=index), index


def index_entries(directory: Path, content: bytes) -> dict[str, list[str]]:
    """Each file's "mode id stage" lines in an index; several in a conflict. Raises GitError."""
    entries: dict[str, list[str]] = {}
    with with_index(directory, content) as (git, _):
        for line in git.names("ls-files", "-z", "--stage"):
            state, _tab, name = line.partition("\t")
            entries.setdefault(name, []).append(state)
    return entries
