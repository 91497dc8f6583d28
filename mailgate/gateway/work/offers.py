"""Which commands apply to a thread's work in git, so that a mail offers no others. Blocks."""

from pathlib import Path

from mailgate.agents.git import GitError
from mailgate.agents.repository import repository_of
from mailgate.gateway.work.directories import Workspace


def for_work(workspace: Workspace, workdir: Path, has_patch: bool) -> list[str]:
    """None unless the branch holds work that its target lacks, or the turn has changed files."""
    try:
        if (tree := workspace.worktree) is None:
            repository = repository_of(workdir) if has_patch else None
            return ["/pr"] if repository and workspace.remote(repository.git, "") else []
        if not tree.exists or (work := tree.work().tree) == tree.own().tree(tree.fork_point()):
            return []
        main, pushed = tree.main(), tree.record.pushed
        is_pushed = pushed and main.tree(pushed) == work
        names = ["/pr"] if not is_pushed and workspace.remote(main, tree.target()) else []
        names += ["/merge"] if tree.target_tips()[0] else []
        return ["/diff", *names, "/discard"]
    except (GitError, OSError):
        return []
