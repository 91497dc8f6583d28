"""A thread's target branch: bringing it up to date, and choosing another. Blocks; raises GitError.

Only remote-tracking refs are written, so the owner's branches and files stay as they are.
"""

from dataclasses import dataclass

from mailgate.agents.git import Git, GitError
from mailgate.workspace.git_settings import OwnerSettings
from mailgate.workspace.record import BranchRecord
from mailgate.workspace.refs import contains, current_branch, has_branch, tip_of
from mailgate.workspace.remote import Heads, Login, Remote
from mailgate.workspace.worktree import Worktree


def check_out(tree: Worktree, remote: Remote | None) -> list[str]:
    """Make the worktree, and a new branch from its fetched target. Returns notes for the sender."""
    if tree.has_branch():
        tree.create()
        return []
    main, target, notes = tree.main(), tree.target(), []
    if tree.record.target and not any(tree.target_tips()):
        notes.append(f"The branch {target} is gone, so this thread starts from the project's.")
        target = current_branch(main)
        BranchRecord.update(tree.path.parent, target=target, upstream="")
    heads = Heads({}, ())
    if remote and target:
        notes += remote.settings.notes
        try:
            heads = remote.heads()
            if upstream := remote.upstream_of(target, heads):
                remote.fetch(upstream)
            BranchRecord.update(tree.path.parent, remote=remote.name, upstream=upstream)
        except GitError as error:
            notes.append(f"{target} may be out of date. {_not_fetched(remote, error)}")
    tree.create(taken=heads.tips)
    if (fetched := tree.target_tips()[1]) and not contains(main, tree.record.start, fetched):
        notes.append(f"{target} and {tree.upstream} have diverged. This starts from your {target}.")
    return notes


@dataclass(frozen=True)
class Target:
    name: str
    remote: str
    upstream: str  # its name there; empty if it is only local
    tips: tuple[str, ...]  # its commits here and there
    notes: tuple[str, ...]


def find(git: Git, settings: OwnerSettings, login: Login, given: str) -> Target:
    """The branch that a sender has named, such as `fix` or `origin/fix`, freshly fetched."""
    name, named = given, ""
    if not has_branch(git, given) and given.partition("/")[0] in settings.remotes:
        named, _, name = given.partition("/")
    local, upstream, fetched, trouble = tip_of(git, f"refs/heads/{name}"), "", "", ""
    if remote := Remote.of(git, settings, login, name, named):
        try:
            if upstream := remote.upstream_of(name, remote.heads()):
                fetched = remote.fetch(upstream).get(upstream, "")
        except GitError as error:
            trouble = _not_fetched(remote, error)
            fetched = tip_of(git, f"refs/remotes/{remote.name}/{name}")
            upstream = name if fetched else ""
    if not (fetched or (local and not named)):
        where = f"on {named}" if named else f"here or on {remote.name}" if remote else "here"
        raise GitError(f"There is no branch {name} {where}. {trouble}".strip())
    notes = (*settings.notes, *filter(None, [trouble]))
    tips = tuple(filter(None, (local, fetched)))
    return Target(name, remote.name if remote else "", upstream, tips, notes)


def _not_fetched(remote: Remote, error: GitError) -> str:
    return f"{remote.name} could not be fetched: {' '.join(str(error).split())[:300]}"
