"""A thread's whole change, for `/diff`, `/pr` and reviewers. Blocks; raises GitError.

In a worktree, that is all that its target lacks. In a directory that the owner shares, it is what
the thread's own turns did, as their snapshots show it.
"""

import stat
import tempfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePath

from mailgate.agents.git import PLAIN_DIFF, Git, GitError
from mailgate.workspace import revisions
from mailgate.workspace.archive import Archive, opened
from mailgate.workspace.changes import (
    MAX_SUMMARY,
    Changes,
    checked_out,
    looks_secret,
    name_of,
    named,
    private_files,
    work_in,
)
from mailgate.workspace.restore import restore
from mailgate.workspace.revisions import Revision
from mailgate.workspace.snapshot import Difference, Entry, is_file, store_file
from mailgate.workspace.undo import MAX_MERGED, merge_text


class Unseen(GitError):
    """The work would take along what no diff has shown."""

    def __init__(self, files: Sequence[str], commits: Sequence[str] = ()) -> None:
        self.files = files  # that may hold secrets
        self.commits = commits  # the owner's unpushed ones, a line each


def revisions_of(kept: Archive, token: str) -> list[Revision]:
    """A thread's revisions. One that is under way ends with the files as they are now."""
    known = (each for each in revisions.of_thread(kept, token) if not each.scope.put_away)
    return [
        each if each.after else replace(each, after=revisions.take(kept, each.scope)[0])
        for each in known
    ]


def private_among(names: Iterable[str], known: Sequence[Revision]) -> list[str]:
    """Those of a worktree's files whose content no turn's diff would show."""
    private = {name for each in known for name in private_files(each)}
    private.update(name for each in known for name in each.scope.ignored)

    @cache
    def is_private(directory: str) -> bool:
        path = PurePath(directory)
        return any(f"{each}/" in private for each in (path, *path.parents))

    return sorted(
        name
        for name in names
        if looks_secret(name) or name in private or is_private(name.rpartition("/")[0])
    )


def private_in(git: Git, commit: str, known: Sequence[Revision], *others: str) -> list[str]:
    """The private files in a commit's history, less the history of the `others`."""
    # A file that a later commit deletes stays in the history all the same.
    log = ("log", "-z", "-c", "--format=", "--name-only", "--no-renames", "--diff-filter=d")
    written = set(git.names(*log, commit, "--not", *filter(None, others), "--"))
    return private_among(written, known)


def private_by_archive(
    snapshots: Path, token: str, git: Git, commit: str, *others: str
) -> list[str]:
    """As `private_in`, with a thread's revisions read from the archive."""
    with opened(snapshots) as kept:
        return private_in(git, commit, revisions_of(kept, token), *others)


def report(git: Git, old: str, new: str, left_out: Collection[str]) -> Changes:
    """The difference of two trees. The files that are `left_out` are only named."""
    changed = git.differences(old, new)
    if earlier := {name: changed[name][0] for name in left_out if name in changed}:
        new = git.edited(new, earlier)
    compare = ("diff-tree", "-r", "-M", *PLAIN_DIFF)
    summary = git.text(*compare, f"--stat=72,60,{MAX_SUMMARY}", old, new).replace("\n ", "\n")
    others = (f"Changed: {named(sorted(left_out))}",) if left_out else ()
    try:
        return Changes(summary, git.run(*compare, "--patch", "--binary", old, new), others)
    except GitError as error:
        return Changes(summary, others=others, trouble=f"There is no patch: {error}")


class InPlace:
    """What a thread without a worktree has changed, less the owner's edits before and between."""

    def __init__(self, kept: Archive, known: Sequence[Revision]) -> None:
        """`known` is not empty. Only the revisions in the last one's repository count."""
        self._kept = kept
        self.directory, self.top = known[-1].scope.directory, known[-1].scope.top
        own = [each for each in known if each.scope.top == self.top]
        self.began_on, _ = checked_out(own[0].before, own[0].scope)  # a branch
        self.left_out: set[str] = set()  # changed, but only named in the turns' mails
        self.entangled: set[str] = set()  # the owner has edited the same lines between two turns
        self._files: dict[str, tuple[Entry | None, Entry | None]] = {}  # before and after
        for revision in own:
            shown, others = work_in(revision)
            self.left_out.update(name_of(each.path, self.top) for each in others)
            for difference in shown:
                self._add(difference)

    @property
    def is_empty(self) -> bool:
        return not self._files

    def _add(self, difference: Difference) -> None:
        name = name_of(difference.path, self.top)
        old, new = (entry if is_file(entry) else None for entry in difference[1:])
        first, last = self._files.get(name, (old, old))
        if _content(old) not in (_content(last), _content(first)):  # somebody else has edited it
            if merged := self._merged(last, old, new):
                new = merged
            else:
                self.entangled.add(name)
        self._files[name] = (first, new)
        if _content(first) == _content(new):
            del self._files[name]
            self.entangled.discard(name)

    def _merged(self, ours: Entry | None, old: Entry | None, new: Entry | None) -> Entry | None:
        """`ours` with the change from `old` to `new`; None if that does not apply."""
        if not (ours and old and new) or max(ours.size, old.size, new.size) > MAX_MERGED:
            return None
        texts = (b"".join(map(self._kept.get, each.chunks or ())) for each in (ours, old, new))
        merged = merge_text(*texts)
        return None if merged is None else store_file(self._kept, merged, new.mode)

    def trees(self, git: Git, base: str = "") -> tuple[str, str]:
        """The tree `base` with the changed files as they were, and as the thread has left them."""
        base = base or git.text("mktree")
        old = self._tree(git, base, {name: both[0] for name, both in self._files.items()})
        return old, self._tree(git, base, {name: both[1] for name, both in self._files.items()})

    def _tree(self, git: Git, base: str, files: dict[str, Entry | None]) -> str:
        present = {name: entry for name, entry in files.items() if entry}
        with tempfile.TemporaryDirectory() as scratch:
            (top := Path(scratch, "files").resolve()).mkdir()
            restore(self._kept, {top / name: entry for name, entry in present.items()})
            git = replace(git, top=top).with_env(GIT_INDEX_FILE=Path(scratch, "index"))
            git.run("read-tree", base)
            git.update_index(files.keys() - present.keys(), "--force-remove")
            git.update_index(present, "--add", "--replace")
            return git.text("write-tree")

    def applied_to(self, git: Git, commit: str) -> tuple[str, list[str]]:
        """A commit's tree with this change, and the files to which it does not apply."""
        old, new = self.trees(git, commit)
        # Before git 2.40, `merge-tree` takes its base only from the commits' history.
        base = git.commit_tree(old, "before")
        sides = (git.commit_tree(tree, "after", base) for tree in (git.tree(commit), new))
        tree, conflicts = git.merged(*sides)
        return tree, sorted({*conflicts, *self.entangled})


def _content(entry: Entry | None) -> object:
    """What git would record of a file."""
    return entry and (entry.chunks, stat.S_IFMT(entry.mode), entry.mode & stat.S_IXUSR)
