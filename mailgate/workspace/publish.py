"""Commits a thread's work and pushes it, for a pull request. Blocks; raises GitError.

Nothing is forced. A new commit has the last pushed one as a parent, whatever has become of the
thread's own history. Each commit is recorded before it is pushed, so that after a crash the remote
shows whether it arrived, and the whole can simply be done again.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mailgate.agents.git import Git, GitError
from mailgate.workspace.changes import named
from mailgate.workspace.forge import Forge, PullRequest
from mailgate.workspace.merge import NEEDS_FILTER
from mailgate.workspace.record import BranchRecord, free_name
from mailgate.workspace.refs import contains, tip_of
from mailgate.workspace.remote import Heads, Remote
from mailgate.workspace.revisions import Revision
from mailgate.workspace.thread_change import InPlace, Unseen, private_in
from mailgate.workspace.worktree import Worktree

MAX_OFFERED = 50  # commits that are remembered


@dataclass(frozen=True)
class Proposal:
    tree: str
    parent: str  # the commit that the tree is to be committed on
    fork_point: str  # the newest commit that is not the thread's own


class Source(ABC):
    """Where a thread's work is."""

    git: Git  # the owner's checkout
    target: str  # the local branch that it began from
    branch: str  # the name that it would like on the remote

    @abstractmethod
    def propose(self, base: str) -> Proposal:
        """The work, for a pull request into the commit `base`."""

    def private(self, commit: str, *others: str) -> list[str]:
        """The files that `commit` adds to the `others` and whose content no diff has shown."""
        return []

    def adopt(self, commit: str) -> None:  # noqa: B027
        """Take note of the commit that now holds the work."""


class FromWorktree(Source):
    def __init__(self, tree: Worktree, known: Sequence[Revision]) -> None:
        self._tree, self._known = tree, known
        self.git, self.target, self.branch = tree.main(), tree.target(), tree.branch

    def propose(self, base: str) -> Proposal:
        self._tree.check_settled()
        work = self._tree.work()
        return Proposal(work.tree, work.parent, self._tree.fork_point())

    def private(self, commit: str, *others: str) -> list[str]:
        return private_in(self.git, commit, self._known, *others)

    def adopt(self, commit: str) -> None:
        own = self._tree.own()
        if own.commit("HEAD") != commit:
            own.run("read-tree", "--reset", commit)
            own.run("update-ref", "-m", "commit for a pull request", "HEAD", commit)


class FromCheckout(Source):
    """The owner's files, index and branches are not touched."""

    def __init__(self, git: Git, change: InPlace, branch: str) -> None:
        self._change = change
        self.git, self.target, self.branch = git, change.began_on, branch

    def propose(self, base: str) -> Proposal:
        local = tip_of(self.git, f"refs/heads/{self.target}") or self.git.commit("HEAD")
        start = self.git.text("merge-base", local, base, fine=(0, 1)) or base
        tree, conflicts = self._change.applied_to(self.git, start)
        if conflicts:
            raise GitError(
                f"This thread's changes build on work of yours that is not pushed, in: "
                f"{named(conflicts)}. Push that first, or make the commit in a terminal."
            )
        return Proposal(tree, start, start)


@dataclass(frozen=True)
class Pushed:
    branch: str  # on the remote
    base: str  # the branch that a pull request from it is for
    commit: str
    is_new: bool  # the remote did not have that commit before
    shared_request: PullRequest | None  # that of the target, if the work went there
    notes: tuple[str, ...]


class Publisher:
    """One `/pr`. `directory` is the thread's, which has its record."""

    def __init__(
        self, source: Source, remote: Remote, forge: Forge | None, directory: Path
    ) -> None:
        self._source, self._remote, self._forge, self._directory = source, remote, forge, directory
        self._git, self._record = source.git, BranchRecord.read(directory)
        self._notes: list[str] = []

    def push(self, title: str, *, unseen_too: bool) -> Pushed | None:
        """None if there is nothing to propose."""
        git, remote, record = self._git, self._remote, self._record
        heads = remote.heads()
        upstream = remote.upstream_of(self._source.target, heads)
        base = upstream or next((name for name in heads.defaults if name in heads.tips), "")
        if not base:
            raise GitError(f"{remote.name} has no branch to propose this to. Push one first.")
        branch, shared = self._destination(heads, upstream)
        tips = remote.fetch(*filter(heads.tips.__contains__, (base, branch)))
        BranchRecord.update(self._directory, remote=remote.name, upstream=upstream)

        there = tips.get(branch, "")
        arrived = (each for each in reversed(record.offered) if self._has(there, each))
        last = next(arrived, "")
        proposal = self._source.propose(tips[base])
        commit = self._commit(proposal, last, title)
        is_empty = proposal.tree == git.tree(proposal.fork_point)
        if not last and (is_empty or git.merged(tips[base], commit) == (git.tree(tips[base]), [])):
            return None
        if git.needs_filter(proposal.fork_point, commit):
            raise GitError(f"{NEEDS_FILTER} Push it in a terminal.")
        if there and not (shared or last or contains(git, commit, there)):
            if record.pushed and record.remote_name == branch:
                raise GitError(
                    f"Somebody has rewritten {branch} on {remote.name}, and mailgate never "
                    f"forces. Ask the agent to move its work onto {remote.name}/{branch}."
                )
            branch, there = free_name(branch, heads.tips), ""  # that name is somebody else's
        if branch in heads.defaults:
            raise GitError(f"{branch} is the default branch of {remote.name}.")
        if not unseen_too:
            files = self._source.private(commit, proposal.fork_point, last)
            commits = self._unpushed(proposal.fork_point, tips[base], there)
            if files or commits:
                raise Unseen(files, commits)
        tip = self._on_top_of(there, commit, branch)

        self._source.adopt(commit)
        offered = (*(each for each in record.offered if each != commit), commit)[-MAX_OFFERED:]
        BranchRecord.update(self._directory, offered=offered, remote_name=branch)
        if tip != there:
            remote.push(tip, branch)
        BranchRecord.update(self._directory, pushed=commit)
        return Pushed(branch, base, tip, tip != there, shared, tuple(self._notes))

    def _destination(self, heads: Heads, upstream: str) -> tuple[str, PullRequest | None]:
        """The thread's own branch, unless its target has a pull request and it has none."""
        record, own = self._record, self._source.branch
        if record.remote_name and record.remote_name != upstream:
            own = record.remote_name
            if own in heads.tips:
                return own, None
        forge = self._forge
        may_share = upstream and upstream not in heads.defaults
        if may_share and forge and forge.is_installed and (shared := forge.find(upstream)):
            return upstream, shared
        return (free_name(own, heads.tips) if own == upstream else own), None

    def _has(self, tip: str, commit: str) -> bool:
        """Whether a commit is in a branch. `git gc` removes one that never got there."""
        exists = self._git.text("rev-parse", "-q", "--verify", f"{commit}^{{commit}}", fine=(0, 1))
        return bool(tip and exists) and contains(self._git, tip, commit)

    def _commit(self, proposal: Proposal, last: str, title: str) -> str:
        git = self._git
        parents = [each for each in (last, proposal.parent) if each]
        needed = git.text("merge-base", "--independent", *parents).split()
        parents = [each for each in dict.fromkeys(parents) if each in needed]
        if len(parents) == 1 and git.tree(parents[0]) == proposal.tree:
            return parents[0]
        return git.commit_tree(proposal.tree, title, *parents)

    def _on_top_of(self, there: str, commit: str, branch: str) -> str:
        """A commit with both ours and whatever others have pushed to the branch."""
        git, name = self._git, f"{self._remote.name}/{branch}"
        if not there or contains(git, commit, there):
            return commit
        if contains(git, there, commit):
            return there
        tree, conflicts = git.merged(there, commit)
        if conflicts:
            raise GitError(
                f"{name} has new commits, which conflict with this work in: {named(conflicts)}. "
                f"Ask the agent to merge {name} and resolve that."
            )
        self._notes.append(f"It is merged with the commits that others have pushed to {name}.")
        return git.commit_tree(tree, f"Merge into {branch}", there, commit)

    def _unpushed(self, fork_point: str, *pushed: str) -> list[str]:
        """The owner's commits on which the work builds, and which the remote lacks."""
        listing = ("rev-list", "--oneline", fork_point, "--not", *filter(None, pushed), "--")
        return self._git.text(*listing).splitlines()
