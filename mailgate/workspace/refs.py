"""Questions about a repository's branches and commits. Blocks; raises GitError."""

from mailgate.agents.git import Git

# Each is in the git directory while its operation has begun and not ended.
OPERATIONS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


def current_branch(git: Git) -> str:
    """The branch that is checked out; empty if there is none."""
    return git.text("symbolic-ref", "--quiet", "HEAD", fine=(0, 1)).removeprefix("refs/heads/")


def has_branch(git: Git, name: str) -> bool:
    return bool(tip_of(git, f"refs/heads/{name}"))


def tip_of(git: Git, ref: str) -> str:
    """A ref's commit; empty if there is no such ref."""
    return git.text("show-ref", "--verify", "--hash", ref, fine=(0, 1, 128))


def branches(git: Git) -> list[str]:
    return git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split("\n")


def operation_in_progress(git: Git) -> bool:
    """Whether a merge, a rebase or the like has begun in a working tree and not ended."""
    begun = any((git.directory / name).exists() for name in OPERATIONS)
    return begun or bool(git.run("ls-files", "--unmerged"))


def contains(git: Git, commit: str, ancestor: str) -> bool:
    return not git.text("rev-list", "-1", ancestor, "--not", commit, "--")
