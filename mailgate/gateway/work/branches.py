"""A thread's branch as its agents meet it: in their instructions, and through their tools."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mailgate.agents.base import ThreadBranch
from mailgate.agents.git import Git, GitError
from mailgate.agents.registry import backend
from mailgate.agents.repository import repository_of
from mailgate.config.settings import Agent
from mailgate.gateway.work.directories import Workspace
from mailgate.mail.sanitize import one_line
from mailgate.store.database import StoreError
from mailgate.workspace import archive
from mailgate.workspace.changes import named
from mailgate.workspace.record import BranchRecord
from mailgate.workspace.refs import current_branch
from mailgate.workspace.thread_change import InPlace, revisions_of

MAX_TITLE = 120  # characters

_NO_PUSHING = (
    "Do not push or open a pull request: the sender does that by replying /pr, which also commits."
)
_TOOLS = (
    "Your commands have no login for the remote, so use the tool `git_fetch` to fetch. Once you "
    "have changed files, give the thread's whole change a title with the tool `set_title`."
)


@dataclass(frozen=True)
class Branch(ThreadBranch):
    workspace: Workspace
    workdir: Path

    def instructions(self, agent: Agent) -> str:
        """Where the agent stands in git; empty outside a repository."""
        tree, parts = self.workspace.worktree, []
        with suppress(GitError):
            if tree:
                record = tree.full_record()
                remote = f", which is {tree.upstream} on the remote" if tree.upstream else ""
                parts.append(
                    f"You are in this thread's own git worktree, on the branch {record.name}. Its "
                    f"base is {record.target or 'no branch'}{remote}; it began at the commit "
                    f"{record.start[:10]}."
                )
                if agent.writes:
                    parts.append(
                        "You may commit on it, and merge other branches into it. Do not switch "
                        "branch, stash, or change other branches, tags or git's config."
                    )
            elif agent.writes and (repository := repository_of(self.workdir)):
                branch = current_branch(repository.git) or "no branch"
                parts.append(
                    f"You are in the sender's own git checkout, on {branch}. Uncommitted changes "
                    "that you did not make are theirs. Commit or switch branch only when asked."
                )
        if parts and agent.writes:
            parts.append(_NO_PUSHING)
            if backend(agent.backend).capabilities.confines:  # the others get no tools of ours
                parts.append(_TOOLS)
        return " ".join(parts)

    def change(self, git: Git) -> tuple[str, str] | None:
        workspace, snapshots = self.workspace, self.workspace.config.home.snapshots
        if tree := workspace.worktree:
            return (tree.fork_point(), tree.work(git).tree) if git.top == tree.path else None
        try:
            with archive.opened(snapshots) as kept:
                known = revisions_of(kept, workspace.thread.token)
                change = InPlace(kept, known) if known else None
                if change and change.top == git.top and not change.is_empty:
                    return change.trees(git)
        except StoreError as error:
            raise GitError(str(error)) from None
        return None

    def fetch(self) -> str:
        workspace = self.workspace
        if tree := workspace.worktree:
            remote = workspace.remote(tree.main(), tree.target())
        elif repository := repository_of(self.workdir):
            remote = workspace.remote(repository.git, current_branch(repository.git))
        else:
            raise GitError("Your directory is not in a git repository.")
        if remote is None:
            raise GitError("The owner has given this repository no remote.")
        names = [f"{remote.name}/{name}" for name in remote.fetch("*")]
        return f"Fetched {named(names) or 'no branch'}. Your files and branch are as they were."

    def set_title(self, title: str) -> str:
        title = " ".join(self.workspace.config.redact(title).split())
        if not 0 < len(title) <= MAX_TITLE:
            raise ValueError(f"Give a `title` of at most {MAX_TITLE} characters.")
        BranchRecord.update(self.workspace.paths.top, title=one_line(title))
        return self.workspace.record.title
