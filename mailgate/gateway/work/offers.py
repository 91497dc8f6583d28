"""Which commands apply to a thread's branch, so that a mail offers no others. Blocks."""

from mailgate.agents.git import GitError
from mailgate.workspace.worktree import Worktree


def for_branch(tree: Worktree | None) -> tuple[str, ...]:
    """None unless the branch holds work that its target lacks."""
    if not (tree and tree.checked_out.exists()):
        return ()
    try:
        has_work = tree.work().tree != tree.own().tree(tree.fork_point())
    except (GitError, OSError):
        return ()
    return ("/merge",) if has_work else ()
