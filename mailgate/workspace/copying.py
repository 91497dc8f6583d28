"""Putting a worktree away in a snapshot, and filling a new one from a snapshot.

These serve `/discard`, its `/undo`, and `/fork`. Each step can be done again after a crash. All
calls block, and raise GitError, StoreError or OSError.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mailgate.agents.git import GitError
from mailgate.workspace import revisions
from mailgate.workspace.archive import Archive
from mailgate.workspace.changes import name_of, named
from mailgate.workspace.record import BranchRecord
from mailgate.workspace.restore import restore
from mailgate.workspace.revisions import PutAway, Revision, Scope
from mailgate.workspace.snapshot import Snapshot
from mailgate.workspace.worktree import Worktree


@dataclass(frozen=True)
class Original:
    """What a new worktree is to be a copy of."""

    record: BranchRecord
    set_up: dict[str, str]  # as `Worktree.made_by_setup`
    commit: str
    snapshot: str  # as JSON
    directory: Path  # that the snapshot is of
    top: Path  # of the working tree around that

    @classmethod
    def put_away_in(cls, revision: Revision) -> "Original":
        state, top = revision.scope.put_away, revision.scope.top
        assert state
        record = BranchRecord.from_json(state.record)
        return cls(record, state.set_up, state.commit, revision.before.to_json(), top, top)


def put_away(
    kept: Archive, tree: Worktree, cause: str, hidden: Iterable[Path], replaced_by: str = ""
) -> Revision:
    """Save a worktree and its branch as a revision, and remove both. There may be none."""
    if not (revision := revisions.find(kept, cause)):
        record, commit, roots = tree.record, "", [tree.path]
        if tree.exists:
            record, commit = tree.full_record(), tree.own().commit("HEAD")
            roots.append(_submodules(tree))
            for tip in {commit, tree.main().commit(f"refs/heads/{tree.branch}")}:
                tree.main().run("update-ref", f"{tree.kept_refs}/{tip}", tip)
        state = PutAway(record.to_json(), tree.made_by_setup, commit, replaced_by)
        scope = replace(_scope(tree, roots, hidden), put_away=state)
        before, uncovered = revisions.take(kept, scope)
        if uncovered:
            names = named([name_of(path, tree.path) for path in uncovered])
            raise GitError(f"These are too large or unreadable to be saved for /undo: {names}")
        kept.begin_revision(tree.token, cause, scope.to_json(), before.to_json())
        revision = Revision(cause, scope, before, None)
    if not revision.after:
        assert revision.scope.put_away
        was = BranchRecord.from_json(revision.scope.put_away.record)
        tree.drop()
        left = BranchRecord("", was.target, was.remote, was.upstream)
        replace(left, own_worktree=True, discarded=True).write(tree.path.parent)
        kept.end_revision(cause, revision.scope.to_json(), revision.before.to_json())
    return revision


def still_in_effect(known: Sequence[Revision]) -> list[Revision]:
    """The revisions, less each stretch from a worktree's removal to its return."""
    rest, kept = list(known), []
    while rest:
        last = rest.pop()
        causes = [each.cause for each in rest]
        if last.scope.put_away and last.scope.put_away.replaced_by in causes:
            del rest[causes.index(last.scope.put_away.replaced_by) :]
        else:
            kept.append(last)
    return kept[::-1]


def fill(kept: Archive, tree: Worktree, original: Original, hidden: Iterable[Path]) -> list[str]:
    """Give a new worktree the original's files and commit. Returns what no snapshot covered."""
    snapshot = Snapshot.from_json(kept, original.snapshot)
    place = tree.path / original.directory.relative_to(original.top)
    if (top := snapshot.get(original.directory)) is None:
        raise GitError(f"No snapshot is kept of {original.directory}.")
    own = tree.own()
    own.run("read-tree", "--reset", "-u", original.commit)
    own.run("update-ref", "HEAD", original.commit)
    tree.note_made_by_setup(tree.made_by_setup | original.set_up)
    wanted = {place: top}
    if submodules := snapshot.roots.get(_submodules(tree)):
        wanted[_submodules(tree)] = submodules
    now, _ = revisions.take(kept, _scope(tree, wanted, hidden))
    steps, missing = {}, []
    for path, old, new in now.differences(Snapshot(kept, wanted)):
        if path.is_relative_to(tree.path / ".git") or any(e and e.is_cache for e in (old, new)):
            continue
        if new and not new.covered:
            missing.append(name_of(path, tree.path))
        else:
            steps[path] = new
    restore(kept, steps)
    return missing


def _submodules(tree: Worktree) -> Path:
    """Where git keeps the repositories of a worktree's submodules. They go with the worktree."""
    return tree.own().directory / "modules"


def _scope(tree: Worktree, roots: Iterable[Path], hidden: Iterable[Path]) -> Scope:
    return Scope(tree.path, tuple(roots), tuple(hidden), None, None, tree.path, ())
