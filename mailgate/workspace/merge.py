"""Lands a thread's work on its target branch, whole or not at all. Blocks; raises GitError.

The merge is worked out first and written to a journal. Then the target's checkout is updated, and
then its ref, which is the moment at which the work has landed. After a crash, `recover` reads the
journal, and finishes a merge that had landed or rolls back one that had not.
"""

import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from mailgate.agents.git import PLAIN_DIFF, SECONDS, Git, GitError
from mailgate.config.disk import write_private
from mailgate.workspace.refs import contains, current_branch, has_branch, operation_in_progress
from mailgate.workspace.restore import is_direct
from mailgate.workspace.worktree import Worktree

NEEDS_FILTER = "It changes files that need a git filter, such as LFS, and mailgate runs none."
LOCK_SECONDS = 3  # how long a git that has outlived the gateway is given to finish


@dataclass(frozen=True)
class _Merge:
    """The journal's content."""

    project: str
    worktree: str
    branch: str
    target: str
    checkout: str  # the working tree that has the target checked out; empty if none has
    base: str  # the target's commit before
    merged: str  # and after
    head: str  # the worktree's commit before
    tree: str  # the tree of the worktree's files
    left_out: dict[str, str]  # as in `Work`

    @property
    def source(self) -> Worktree:
        return Worktree(Path(self.project), Path(self.worktree), self.branch)


def merge(
    source: Worktree, subject: str, journal: Path, check: Callable[[str, str], None] | None = None
) -> str:
    """Land the work and return what it changed; empty if there is none. A refusal changes nothing.

    `check` is given the target's new commit and its old one, and raises GitError to refuse.
    The journal is kept, so a second call with it returns the same text and lands nothing.
    """
    if journal.exists() and (landed := recover(journal)):
        return landed
    if (planned := _plan(source, subject)) is None:
        return ""
    if check:
        check(planned.merged, planned.base)
    journal.parent.mkdir(exist_ok=True)
    write_private(journal, json.dumps(asdict(planned)))
    try:
        if checkout := _checkout(planned):
            checkout.run("update-index", "-q", "--ignore-submodules", "--refresh", fine=(0, 1))
            checkout.run("read-tree", "-m", "-u", planned.base, planned.merged)
        move = (f"refs/heads/{planned.target}", planned.merged, planned.base)
        (checkout or source.main()).run("update-ref", "-m", f"merge {source.branch}", *move)
    except GitError:
        _roll_back(planned)
        journal.unlink()
        raise
    return _finish(planned)


def recover(journal: Path) -> str:
    """Finish an interrupted merge and return what it changed, or roll it back and return ""."""
    begun = _Merge(**json.loads(journal.read_text()))
    source, since = begun.source, journal.stat().st_mtime
    locks = [source.common() / f"refs/heads/{name}.lock" for name in (begun.target, begun.branch)]
    for git in filter(None, (_checkout(begun), source.own())):
        locks += [git.directory / "index.lock", git.directory / "HEAD.lock"]
    remove_stale_locks(locks, since)
    if contains(source.main(), f"refs/heads/{begun.target}", begun.merged):
        return _finish(begun)
    _roll_back(begun)
    journal.unlink()
    return ""


def _plan(source: Worktree, subject: str) -> _Merge | None:
    """Make the merge commit, and check that it can land. Only new objects are written."""
    main, own, target = source.main(), source.own(), source.target()
    if not target:
        raise GitError(f"The thread began on no branch, and {main.top} is on none. Check one out.")
    if not has_branch(main, target) and (upstream := source.upstream):
        raise GitError(f"The project has {upstream}, but no local {target}. Use /pr instead.")
    if not has_branch(main, target):
        raise GitError(
            f"The thread began from {target}, which no longer exists. "
            f"Make that branch again, or merge {source.branch} in a terminal."
        )
    source.check_settled()
    checkout = _checkout_of(main, target)
    # A rebase detaches HEAD, and would overwrite the branch when it ends.
    for git in filter(None, (checkout, None if current_branch(main) else main)):
        if operation_in_progress(git):
            raise GitError(f"{git.top} is in the middle of a merge or rebase. Finish that first.")

    base = main.commit(f"refs/heads/{target}")
    work = source.work()
    merged = work.parent
    if not work.is_committed(own):
        merged = own.commit_tree(work.tree, subject, work.parent)
    if contains(main, base, merged) or merged == source.record.start:
        return None
    if checkout and (dirty := _uncommitted(checkout)):
        raise GitError(f"{checkout.top} has uncommitted work in: {dirty}. Commit or stash it.")
    if not contains(main, merged, base):
        tree, conflicts = main.merged(base, merged)
        if conflicts:
            raise GitError(
                f"This thread's work conflicts with {target} in: {', '.join(conflicts)}. "
                f"Ask the agent to commit, merge {target} into its branch and resolve that."
            )
        merged = main.commit_tree(tree, f"Merge {source.branch}: {subject}", base, merged)
    if (checkout or own).needs_filter(base, merged):
        raise GitError(f"{NEEDS_FILTER} Merge it in a terminal.")
    if checkout:
        _check_overwrites(checkout, base, merged)
    return _Merge(
        project=str(source.project),
        worktree=str(source.path),
        branch=source.branch,
        target=target,
        checkout=str(checkout.top) if checkout else "",
        base=base,
        merged=merged,
        head=own.commit("HEAD"),
        tree=work.tree,
        left_out=work.left_out,
    )


def _finish(done: _Merge) -> str:
    """Update the worktree to the merge commit, and return a heading and a line for each file."""
    with suppress(GitError):  # it has landed, whether or not the worktree can follow
        own = done.source.own()
        if own.commit("HEAD") == done.head != done.merged:
            newer = own.differences(done.tree, done.merged)
            kept = {name: state for name, state in done.left_out.items() if name not in newer}
            own.run("read-tree", "--reset", "-u", own.edited(done.merged, kept))
            own.run("read-tree", "--reset", done.merged)
            own.run("update-ref", "HEAD", done.merged)
    compare = ("diff-tree", "-r", "-z", "--numstat", *PLAIN_DIFF, done.base, done.merged)
    files = [line.split("\t", 2) for line in done.source.main().names(*compare)]
    count = "1 file" if len(files) == 1 else f"{len(files):,} files"
    lines = [f"{count} changed by {done.merged[:10]} on {done.target}"]
    for added, removed, name in files:  # a binary file has "-" for both
        counts = (sign + n for sign, n in (("+", added), ("−", removed)) if n not in ("0", "-"))
        lines.append(" ".join((name.replace("\n", " "), *counts)))
    return "\n".join(lines)


def _roll_back(begun: _Merge) -> None:
    """Take the merge's files out of the checkout, except those edited or committed since."""
    if not (checkout := _checkout(begun)):
        return
    changed = checkout.differences(begun.base, begun.merged)
    committed = checkout.differences(begun.base, "HEAD")
    with tempfile.TemporaryDirectory() as scratch:
        on_scratch = checkout.with_env(GIT_INDEX_FILE=Path(scratch, "index"))
        files = [name for name in changed if _is_file(checkout.top / name)]
        on_scratch.run(
            "update-index", "--add", "--replace", "-z", "--stdin", stdin=_nul_separated(files)
        )
        entries = (line.partition("\t") for line in on_scratch.names("ls-files", "-z", "--stage"))
        on_disk = {name: state.removesuffix(" 0") for state, _, name in entries}
    ours = {
        name: old
        for name, (old, new) in changed.items()
        if name not in committed and (on_disk.get(name) in (new, None) or _is_empty(checkout, name))
    }
    added = {name for name, old in ours.items() if old.startswith("000000")}
    staged = checkout.names("diff-index", "--cached", "-z", "--name-only", "HEAD")
    if unstage := [f"{changed[name][0]}\t{name}" for name in staged if name in ours]:
        checkout.run("update-index", "-z", "--index-info", stdin=_nul_separated(unstage))
    for name in added & on_disk.keys():
        (checkout.top / name).unlink()
        with suppress(OSError):  # only those that are empty now
            os.removedirs((checkout.top / name).parent)
    if earlier := [name for name in ours if name not in added]:
        checkout.run("checkout-index", "--force", "-z", "--stdin", stdin=_nul_separated(earlier))


def _is_file(path: Path) -> bool:
    return is_direct(path) and (path.is_symlink() or path.is_file())


def _is_empty(checkout: Git, name: str) -> bool:
    """Whether a file is empty, as it is if git was killed before it wrote to it."""
    return (checkout.top / name).lstat().st_size == 0


def _nul_separated(names: list[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def remove_stale_locks(locks: list[Path], since: float) -> None:
    """Remove the lock files of a git that was killed in an action that began at `since`."""

    def ours() -> list[Path]:
        found = []
        for lock in locks:
            with suppress(FileNotFoundError):
                if since <= lock.stat().st_mtime <= since + SECONDS:
                    found.append(lock)
        return found

    deadline = time.monotonic() + LOCK_SECONDS
    while ours() and time.monotonic() < deadline:
        time.sleep(0.05)
    for lock in ours():
        lock.unlink(missing_ok=True)


def _checkout(planned: _Merge) -> Git | None:
    return Git.around(Path(planned.checkout)) if planned.checkout else None


def _checkout_of(main: Git, branch: str) -> Git | None:
    """The owner's working tree that has this branch checked out, if one has."""
    if current_branch(main) == branch:
        return main
    place = ""
    for line in main.names("worktree", "list", "--porcelain", "-z"):
        if line.startswith("worktree "):
            place = line.removeprefix("worktree ")
        elif line == f"branch refs/heads/{branch}":
            return Git.around(Path(place))
    return None


def _uncommitted(checkout: Git) -> str:
    now = checkout.snapshot(new_files=False)
    names = checkout.names("diff-tree", "-r", "-z", "--name-only", "HEAD", now)
    names += checkout.names("diff-index", "--cached", "-z", "--name-only", "HEAD")
    return ", ".join(sorted(set(names))[:20])


def _check_overwrites(checkout: Git, base: str, merged: str) -> None:
    """Refuse to overwrite untracked files. Git would silently do so if they are ignored."""
    added = checkout.names("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", base, merged)
    if present := [name for name in added if os.path.lexists(f"{checkout.top}/{name}")]:
        raise GitError(f"It would overwrite uncommitted files: {', '.join(present[:20])}.")
