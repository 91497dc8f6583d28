"""Revisions: what one turn or one `/undo` did, as a snapshot before it and a snapshot after it.

The first snapshot is stored before anything is changed, so a revision that a crash cut off can be
ended at the next start. All calls block.
"""

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import NamedTuple

from mailgate.agents.git import Git, GitError
from mailgate.workspace.archive import Archive, RevisionRow
from mailgate.workspace.scanner import Scanner, last_listings
from mailgate.workspace.snapshot import Difference, Snapshot, load_listing


class PutAway(NamedTuple):
    """What it takes, besides its files, to bring back a worktree that was removed."""

    record: str  # a `BranchRecord`, as JSON
    set_up: dict[str, str]  # as `Worktree.made_by_setup`
    commit: str  # empty if the thread had no worktree at that time
    replaced_by: str  # the cause of the revision whose worktree an `/undo` then brought back


@dataclass(frozen=True)
class Scope:
    """What a revision covers."""

    directory: Path  # the one that its diff is of
    roots: tuple[Path, ...]  # all writable directories, that one included; none holds another
    hidden: tuple[Path, ...]
    # A git directory outside `directory`, as a worktree has. Others write to it at the same time.
    shared: Path | None
    own_git: Path | None  # the git directory with this checkout's HEAD and index
    top: Path  # of the repository, or else `directory`: paths in the patch start here
    ignored: tuple[str, ...]  # what git ignored at the start; a directory ends in a slash
    # What changed while the gateway was down after a crash, and so may be the owner's own work.
    doubtful: tuple[Path, ...] = ()
    put_away: PutAway | None = None  # if the revision removed a worktree. Both snapshots hold it.

    @classmethod
    def of(
        cls,
        directory: Path,
        others: Iterable[Path],
        hidden: Iterable[Path],
        git: Git | None = None,
    ) -> "Scope":
        """The scope of work in a directory. `git` is its repository, if the caller knows that."""
        git = git or repository_of(directory)
        shared = None
        if git:
            with suppress(GitError):
                common = git.common_directory()
                shared = None if common.is_relative_to(directory) else common
        places = dict.fromkeys(filter(None, (directory, shared, *others)))
        roots = tuple(p for p in places if not any(above in places for above in p.parents))
        own_git, top = (git.directory, git.top) if git else (None, directory)
        return cls(directory, roots, tuple(hidden), shared, own_git, top, _ignored(git, directory))

    @classmethod
    def from_json(cls, text: str) -> "Scope":
        fields = json.loads(text)
        for name in ("directory", "shared", "own_git", "top"):
            fields[name] = fields[name] and Path(fields[name])
        for name in ("roots", "hidden", "doubtful"):
            fields[name] = tuple(map(Path, fields[name]))
        if fields.get("put_away"):
            fields["put_away"] = PutAway(*fields["put_away"])
        return cls(**fields | {"ignored": tuple(fields["ignored"])})

    def to_json(self) -> str:
        return json.dumps(vars(self), default=str)


@dataclass(frozen=True)
class Revision:
    cause: str  # names the turn or the `/undo`
    scope: Scope
    before: Snapshot
    after: Snapshot | None  # None until it has ended


def repository_of(directory: Path) -> Git | None:
    """The repository around a directory, unless it ignores it, as a dotfiles repository may."""
    git = Git.around(directory)
    if git and directory != git.top:
        with suppress(GitError):
            if git.run("check-ignore", "--", str(directory), fine=(0, 1)):
                return None
    return git


def ignored_among(git: Git | None, directory: Path, names: Sequence[str]) -> tuple[str, ...]:
    """Those of these names that git ignores now. Without `git`, by the `.gitignore` files alone."""
    if not names:
        return ()
    with tempfile.TemporaryDirectory() as scratch:
        git = git or Git.temporary(directory, Path(scratch))
        listed = b"".join(os.fsencode(f"./{name}") + b"\0" for name in names)
        found = git.run("check-ignore", "-z", "--stdin", stdin=listed, fine=(0, 1))
    return tuple(os.fsdecode(name[2:]) for name in found.split(b"\0") if name)


def _ignored(git: Git | None, directory: Path) -> tuple[str, ...]:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            git = git or Git.temporary(directory, Path(scratch))
            # This also lists directories that merely hold nothing but ignored files.
            listed = git.untracked(git.pathspec(directory), "--ignored", "--directory")
            return ignored_among(git, directory, listed)
    except GitError:
        return ("./",)  # if that is not known, no file's content may go into a mail


def take(
    archive: Archive, scope: Scope, cancel: Event | None = None
) -> tuple[Snapshot, list[Path]]:
    """A snapshot of the scope as it is now, and the paths that it does not cover."""
    scans = {root: Scanner(archive, root, scope.hidden, cancel).scan() for root in scope.roots}
    snapshot = Snapshot(archive, {root: scan.root for root, scan in scans.items() if scan.root})
    return snapshot, [path for scan in scans.values() for path in scan.uncovered]


def begin(
    archive: Archive, thread: str, cause: str, scope: Scope, cancel: Event | None = None
) -> tuple[Revision, list[Path]]:
    """Store the first snapshot. Also returns the paths that it does not cover."""
    before, uncovered = take(archive, scope, cancel)
    archive.begin_revision(thread, cause, scope.to_json(), before.to_json())
    return Revision(cause, scope, before, None), uncovered


def end(
    archive: Archive, revision: Revision, is_doubtful: Callable[[Difference], bool] | None = None
) -> Revision:
    """Store the second snapshot, unless that is done. `is_doubtful` is given after a crash."""
    if revision.after:
        return revision
    scope = revision.scope
    after, _ = take(archive, scope)
    if is_doubtful:
        doubtful = filter(is_doubtful, revision.before.differences(after))
        scope = replace(scope, doubtful=tuple(each.path for each in doubtful))
    archive.end_revision(revision.cause, scope.to_json(), after.to_json())
    return Revision(revision.cause, scope, revision.before, after)


def relocated(revision: Revision, shared: Path) -> Revision:
    """A finished revision of a worktree, for a repository that has since moved to `shared`."""
    scope, old = revision.scope, revision.scope.shared
    if not (old and scope.own_git and revision.after) or old == shared:
        return revision

    def moved(path: Path) -> Path:
        return shared / path.relative_to(old) if path.is_relative_to(old) else path

    before, after = (
        Snapshot(each.archive, {moved(root): entry for root, entry in each.roots.items()})
        for each in (revision.before, revision.after)
    )
    roots = tuple(map(moved, scope.roots))
    scope = replace(scope, roots=roots, shared=shared, own_git=moved(scope.own_git))
    return Revision(revision.cause, scope, before, after)


def find(archive: Archive, cause: str) -> Revision | None:
    row = archive.revision(cause)
    return _loaded(archive, row) if row else None


def of_thread(archive: Archive, thread: str) -> list[Revision]:
    return [_loaded(archive, row) for row in archive.revisions(thread)]


def _loaded(archive: Archive, row: RevisionRow) -> Revision:
    before = Snapshot.from_json(archive, row.before)
    after = Snapshot.from_json(archive, row.after) if row.after else None
    return Revision(row.cause, Scope.from_json(row.scope), before, after)


def sweep(archive: Archive, before: float) -> None:
    """Delete the revisions that began before a time, and the content that only they held."""
    archive.drop_revisions(before)
    rows = archive.revisions()
    stored = (text for row in rows for text in (row.before, row.after) if text)
    tops = [top for text in stored for top in Snapshot.from_json(archive, text).roots.items()]
    roots = {root for root, _ in tops}
    waiting = [digest for _, entry in tops for digest in entry.chunks or ()]
    waiting += [digest for root in roots for digest in last_listings(archive, root)]
    listings: set[str] = set()
    content: set[str] = set()
    while waiting:
        if (digest := waiting.pop()) not in listings:
            listings.add(digest)
            for entry in load_listing(archive, digest).values():
                if entry.is_directory:
                    waiting += entry.chunks or ()
                else:
                    content.update(entry.chunks or ())
    archive.keep_only(roots, listings | content)
