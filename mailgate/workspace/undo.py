"""Plans how to undo revisions, without changing anything yet. Blocks.

Each revision is reversed as `git revert` would, newest first, so what has been edited since is
kept where it does not touch the same lines.
"""

import os
import re
import stat
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from mailgate.agents.git import Git, GitError
from mailgate.workspace.gitdir import (
    STASH,
    SYMBOLIC,
    Effects,
    RefChange,
    Refs,
    effects_of,
    index_entries,
    stash_entries,
    with_index,
)
from mailgate.workspace.revisions import Revision
from mailgate.workspace.snapshot import Difference, Entry, Snapshot, same, store_file

MAX_MERGED = 8 * 1024 * 1024  # bytes; a larger file is not merged line by line


class Plan:
    """The plan for an undo. `steps` maps each path to its new entry, or to None to remove it."""

    def __init__(
        self, now: Snapshot, revisions: Sequence[Revision], *, force: bool, keep_branch: bool
    ) -> None:
        """With `force`, later edits are overwritten. With `keep_branch`, HEAD does not move."""
        self._now = now
        self._force = force
        self._keep_branch = keep_branch
        self._planned: dict[Path, Entry | None] = {}
        self.conflicts: list[Path] = []  # edited since in the same lines
        self.uncovered: list[Path] = []  # changed, and in no snapshot
        self.kept_refs: list[RefChange] = []  # moved on since
        effects = [effects_of(revision) for revision in revisions]
        self.doubtful = [] if force else [d.path for each in effects for d in each.doubtful]
        files = []
        for each in effects:
            files += each.files + each.doubtful if force else each.files
        for difference in reversed(_net(files)):
            self._reverse_file(difference)
        for effect, revision in reversed(list(zip(effects, revisions, strict=True))):
            self._reverse_git(effect, revision)
        self.steps = {
            path: new for path, new in self._planned.items() if not same(now.get(path), new)
        }
        self._check_directories()

    def _get(self, path: Path) -> Entry | None:
        return self._planned[path] if path in self._planned else self._now.get(path)

    def _read(self, path: Path) -> bytes:
        return self._now.read(self._get(path))

    def _write(self, path: Path, data: bytes) -> None:
        self._planned[path] = store_file(self._now.archive, data)

    def _reverse_git(self, effects: Effects, revision: Revision) -> None:
        for path, old, new in effects.lost_objects:
            if old and not old.covered:
                self.uncovered.append(path)
            elif self._get(path) is None or same(self._get(path), new):
                self._planned[path] = old
        for path, old, _ in effects.lost_logs:
            lines = (*self._now.read(old).splitlines(True), *self._read(path).splitlines(True))
            self._write(path, b"".join(dict.fromkeys(lines)))
        for stash in effects.stashes:
            self._reverse_stash(stash)
        self._reverse_checkouts(effects, revision)

    def _reverse_stash(self, stash: Difference) -> None:
        """Put dropped entries back and take pushed ones off. Those pushed since stay on top."""
        path, old, new = stash
        before, after = stash_entries(self._now.read(old)), stash_entries(self._now.read(new))
        now = stash_entries(self._read(path))
        entries = {key: line for key, line in before.items() if key in now or key not in after}
        entries |= {key: line for key, line in now.items() if key not in after}
        directory, top = path.parents[2], os.fsdecode(next(reversed(entries), b""))
        packed = STASH in Refs(self._read, directory).packed
        self._set_ref(RefChange(directory, STASH, top, ""), packed=packed)
        if entries:
            self._write(path, b"".join(entries.values()))
        else:
            self._planned[path] = None

    def _reverse_file(self, difference: Difference) -> None:
        path, old, new = difference
        now = self._get(path)
        if same(now, old) or (old is None and new and new.is_cache):
            return
        if old and not old.covered:
            if not old.is_cache:
                self.uncovered.append(path)
        elif same(now, new):
            self._planned[path] = old
        elif all(entry is None or entry.is_directory for entry in (old, new, now)):
            return  # a directory's mode is not worth a refusal
        elif old and new and now and (merged := self._merged(old, new, now)):
            self._planned[path] = merged
        elif self._force:
            self._planned[path] = old
        else:
            self.conflicts.append(path)

    def _merged(self, old: Entry, new: Entry, now: Entry) -> Entry | None:
        """The file as it is now, less the change from `old` to `new`; None if that conflicts."""
        if not all(stat.S_ISREG(each.mode) and each.covered for each in (old, new, now)):
            return None
        mode = old.mode if now.mode == new.mode else now.mode
        if new.chunks in (old.chunks, now.chunks):  # one side has changed only the mode
            return (now if new.chunks == old.chunks else old)._replace(mode=mode)
        if max(old.size, new.size, now.size) > MAX_MERGED:
            return None
        merged = merge_text(*map(self._now.read, (now, new, old)))
        return None if merged is None else store_file(self._now.archive, merged, mode)

    def _reverse_checkouts(self, effects: Effects, revision: Revision) -> None:
        """Restore refs and indexes. A ref that has moved since holds newer commits, and stays."""
        directories = {change.directory for change in effects.refs}
        refs = {directory: Refs(self._read, directory) for directory in directories}
        now = {change: refs[change.directory].get(change.name) for change in effects.refs}
        changes = [change for change in effects.refs if now[change] != change.old]
        kept = {change for change in changes if now[change] != change.new}

        # HEAD, its branch and the index describe one checkout, so they stay or go back together.
        scope, settled = revision.scope, set()
        for directory in directories | {index.path.parent for index in effects.indexes}:
            own = directory == scope.own_git
            common = scope.shared if own and scope.shared else directory
            branch = Refs(self._read, directory).get("HEAD").removeprefix(SYMBOLIC)
            places = ((directory, "HEAD"), (common, branch))
            together = {change for change in changes if change[:2] in places}
            if together & kept or (own and self._keep_branch):
                kept |= together
                settled.add(directory)
        if scope.own_git and self._keep_branch:
            branch = Refs(self._read, scope.own_git).get("HEAD").removeprefix(SYMBOLIC)
            kept |= {change for change in changes if change.name == branch}

        for change in changes:
            if change in kept:
                self.kept_refs.append(change)
            else:
                self._set_ref(change, packed=change.name in refs[change.directory].packed)
        for index in effects.indexes:
            if index.path.parent not in settled or self._get(index.path) is None:
                self._reverse_index(index)

    def _set_ref(self, change: RefChange, *, packed: bool) -> None:
        directory, name, old, _ = change
        if old:
            self._write(directory / name, os.fsencode(old) + b"\n")
            return
        self._planned[directory / name] = None
        if packed:
            entry = rb"(?m)^\w+ %s\n(\^\w+\n)?" % re.escape(os.fsencode(name))
            path = directory / "packed-refs"
            self._write(path, re.sub(entry, b"", self._read(path)))

    def _reverse_index(self, index: Difference) -> None:
        """Put back each entry that is still as the revision left it."""
        path, old, new = index
        if same(self._get(path), new) and not (old and new):
            self._planned[path] = old
            return
        contents = self._now.read(old), self._now.read(new), self._read(path)
        try:
            before, after, now = (index_entries(path.parent, each) for each in contents)
        except GitError:  # the repository is damaged until this plan has been carried out
            if same(self._get(path), new):
                self._planned[path] = old
            return
        names = [
            name
            for name in before.keys() | after.keys()
            if before.get(name) != after.get(name) and now.get(name) == after.get(name)
        ]
        if names and now == after:
            self._planned[path] = old
        elif names:
            lines = []
            for name in names:
                known = (before.get(name) or after[name])[0].split()[1]
                lines += [f"{state}\t{name}\0" for state in (f"0 {known}", *before.get(name, ()))]
            with suppress(GitError), with_index(path.parent, contents[2]) as (git, file):
                git.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)))
                self._write(path, file.read_bytes())

    def _check_directories(self) -> None:
        """Note a conflict where a step would replace a non-empty directory, or go below a file."""
        for path, new in self.steps.items():
            if new is None:
                continue
            above = (self._get(parent) for parent in path.parents)
            blocked = any(entry and not entry.is_directory for entry in above)
            if blocked or (not new.is_directory and self._holds_files(path)):
                self.conflicts.append(path)

    def _holds_files(self, directory: Path) -> bool:
        entry = self._now.get(directory)
        if entry and entry.is_directory and not entry.covered:
            return True
        paths = (directory / name for name in self._now.listing(entry))
        return any(self._get(path) or self._holds_files(path) for path in paths)


def _net(differences: Iterable[Difference]) -> list[Difference]:
    """Join a file's changes where nobody else changed it in between, and drop those that cancel."""
    by_path: dict[Path, list[Difference]] = {}
    for difference in differences:
        earlier = by_path.setdefault(difference.path, [])
        if earlier and same(earlier[-1].new, difference.old):
            difference = difference._replace(old=earlier.pop().old)
        if not same(difference.old, difference.new):
            earlier.append(difference)
    return [difference for each in by_path.values() for difference in each]


def merge_text(ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
    """Both sides' changes to a text, or None if they touch the same lines or it is not text."""
    with tempfile.TemporaryDirectory() as scratch:
        files = {"ours": ours, "base": base, "theirs": theirs}
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        try:
            return Git.temporary(Path(scratch), Path(scratch)).run("merge-file", "-p", *files)
        except GitError:
            return None
