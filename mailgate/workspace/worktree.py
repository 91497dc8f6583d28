"""A thread's own branch and working tree. Blocks; raises GitError."""

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mailgate.agents.git import Git, GitError
from mailgate.config.disk import write_private

_OPERATIONS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


class Work(NamedTuple):
    """The content that a worktree would merge into its target."""

    tree: str
    parent: str  # the commit that the tree is to be committed on
    left_out: dict[str, str]  # the files that `setup` made: mode and id, by name

    def is_committed(self, git: Git) -> bool:
        return self.tree == git.text("rev-parse", f"{self.parent}^{{tree}}")


@dataclass(frozen=True)
class Worktree:
    project: Path
    path: Path
    branch: str

    @property
    def workdir(self) -> Path:
        """The project's directory within the worktree: a project may be part of a repository."""
        return self.path / self.project.relative_to(self.main().top)

    @property
    def _setup_file(self) -> Path:
        """Lists what the project's `setup` changed. It exists once that has run."""
        return self.path.parent / "set-up"

    @property
    def checked_out(self) -> Path:
        """Exists once the worktree is whole. Without it, the next turn makes it afresh."""
        return self.path.parent / "checked-out"

    @property
    def _target_file(self) -> Path:
        return self.path.parent / "target"

    @property
    def is_set_up(self) -> bool:
        return self._setup_file.exists()

    def note_set_up(self, *, ran: bool) -> None:
        """Record which files `setup` made. No diff has shown those, so a merge leaves them out."""
        made = {}
        if ran:
            with suppress(GitError):  # too much to record, so a merge will refuse it too
                own = self.own()
                made = own.differences("HEAD", own.snapshot())
        write_private(self._setup_file, json.dumps({name: new for name, (_, new) in made.items()}))

    def branches(self) -> Path | None:
        """The directory that holds the threads' branches; None where refs are not files."""
        directory = (self.common() / "refs" / "heads" / self.branch).parent
        with suppress(OSError):
            directory.mkdir(exist_ok=True)  # `git gc` removes it
        return directory.resolve() if directory.is_dir() else None

    def target(self) -> str:
        """The branch that the thread began from, where its work lands.

        If it began from none, this is the one that the project has checked out now, or empty.
        """
        main = self.main()
        began = self._target_file.read_text() if self._target_file.exists() else self._in_reflog()
        return began or current_branch(main)

    def _in_reflog(self) -> str:
        """The target if there is no `target` file: the project's branch at the checkout."""
        log = self.main().directory / "logs" / "HEAD"
        if not (log.exists() and self.checked_out.exists()):
            return ""
        switches = re.findall(
            r"(\d+) \S+\tcheckout: moving from (\S+)", os.fsdecode(log.read_bytes())
        )
        made = int(self.checked_out.stat().st_mtime)
        return str(next((branch for when, branch in switches if int(when) >= made), ""))

    def create(self) -> None:
        """Check out the thread's branch. A new one starts at its target's present commit."""
        main, target = self.main(), self.target()
        self.discard()
        if not has_branch(main, self.branch):
            target = target if has_branch(main, target) else current_branch(main)
            start = main.commit(f"refs/heads/{target}" if target else "HEAD")
            main.run("update-ref", f"refs/heads/{self.branch}", start, "")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_private(self._target_file, target)
        main.run("worktree", "add", "--force", "--no-checkout", str(self.path), self.branch)
        self.own().run("read-tree", "--reset", "-u", "HEAD")
        write_private(self.checked_out, "")

    def return_to_branch(self) -> str:
        """Put HEAD back on the thread's branch, and return what the agent had checked out instead.

        Git lets only one working tree have a branch, so the owner could not check that one out.
        The files stay as they are, and so match the diff that the answer shows.
        """
        own = self.own()
        elsewhere = current_branch(own)
        rebasing = not elsewhere and any((own.directory / name).exists() for name in _OPERATIONS)
        if elsewhere == self.branch or rebasing:
            return ""
        ref = f"refs/heads/{self.branch}"
        head = own.text("rev-parse", "-q", "--verify", "HEAD", fine=(0, 1))
        if head and (not has_branch(own, self.branch) or contains(own, head, ref)):
            own.run("update-ref", ref, head)
        own.run("symbolic-ref", "HEAD", ref)
        return elsewhere or head[:10]

    def remove_if_merged(self) -> bool:
        """Remove the worktree and its branch, unless they hold anything that the target lacks."""
        main, own, target = self.main(), self.own(), self.target()
        base = main.commit(f"refs/heads/{target}" if has_branch(main, target) else "HEAD")
        nested = any(any((self.path / name).glob("*")) for name in own.nested())
        if nested or not self.work(base).is_committed(own):
            return False
        if not all(contains(main, base, tip) for tip in (own.commit("HEAD"), self.branch)):
            return False
        self.discard()
        self._target_file.unlink(missing_ok=True)  # a later mail begins anew
        main.run("update-ref", "-d", f"refs/heads/{self.branch}")
        return True

    def discard(self) -> None:
        """Remove the files and git's record of them. The branch stays."""
        self.checked_out.unlink(missing_ok=True)
        self._setup_file.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)
        if directory := self._git_directory():
            shutil.rmtree(directory)

    def main(self) -> Git:
        """Git in the owner's checkout."""
        if git := Git.around(self.project):
            return git
        raise GitError(f"{self.project} is not in a git repository, which a worktree needs.")

    def own(self) -> Git:
        """Git in the worktree."""
        if directory := self._git_directory():
            return Git(self.path, directory.resolve())
        raise GitError(f"{self.project} no longer knows the worktree {self.path}.")

    def _git_directory(self) -> Path | None:
        """The worktree's git directory. Found from the project, as agents can edit its `.git`."""
        ours = self.path / ".git"
        for link in self.common().glob("worktrees/*/gitdir"):
            named = (link.parent / link.read_text().strip()).resolve()
            if named.parts[-3:] == ours.parts[-3:] and not named.exists():  # the home has moved
                link.write_bytes(os.fsencode(ours) + b"\n")
                named = ours
            if named == ours:
                return link.parent
        return None

    def common(self) -> Path:
        """The git directory that all working trees of the project share."""
        main = self.main()
        return main.top / main.text("rev-parse", "--git-common-dir")

    def work(self, target: str) -> Work:
        """The work to merge into the commit `target`, without files that only `setup` changed."""
        own = self.own()
        head, tree = own.commit("HEAD"), own.snapshot()
        prepared = json.loads(self._setup_file.read_text()) if self.is_set_up else {}
        if not prepared:
            return Work(tree, head, {})

        def of_setup(tree: str) -> dict[str, tuple[str, str]]:
            changed = own.differences(fork, tree)
            return {name: both for name, both in changed.items() if prepared.get(name) == both[1]}

        fork = own.text("merge-base", target, head)
        left = of_setup(tree)
        tree = own.edited(tree, {name: old for name, (old, _) in left.items()})
        # After a `git add -A` the agent's commits hold them too, so those are squashed.
        return Work(tree, fork if of_setup(head) else head, {name: prepared[name] for name in left})


def current_branch(git: Git) -> str:
    """The branch that is checked out; empty if there is none."""
    return git.text("symbolic-ref", "--quiet", "HEAD", fine=(0, 1)).removeprefix("refs/heads/")


def has_branch(git: Git, name: str) -> bool:
    return bool(git.text("rev-parse", "-q", "--verify", f"refs/heads/{name}", fine=(0, 1)))


def operation_in_progress(git: Git) -> bool:
    """Whether a merge, a rebase or the like has begun in a working tree and not ended."""
    begun = any((git.directory / name).exists() for name in _OPERATIONS)
    return begun or bool(git.run("ls-files", "--unmerged"))


def contains(git: Git, commit: str, ancestor: str) -> bool:
    return not git.text("rev-list", "-1", ancestor, "--not", commit, "--")
