"""A thread's own branch and working tree, and landing it. Blocks; raises GitError."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mailgate.agents.git import PLAIN_DIFF, Git, GitError
from mailgate.config.disk import write_private


class _Work(NamedTuple):
    tree: str
    parent: str  # the commit that it goes on
    left_out: dict[str, str]  # mode and id, by name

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
        return self.path / self.project.relative_to(self._main().top)

    @property
    def _prepared(self) -> Path:
        """Lists what the project's `setup` changed. It exists once that has run."""
        return self.path.parent / "set-up"

    @property
    def is_set_up(self) -> bool:
        return self._prepared.exists()

    def note_set_up(self, *, ran: bool) -> None:
        """What `setup` has made is not the thread's work: no diff has shown it."""
        made = {}
        if ran:
            with suppress(GitError):  # too much to record, so `merge` will refuse it too
                made = (own := self._own()).differences("HEAD", own.snapshot())
        write_private(self._prepared, json.dumps({name: new for name, (_, new) in made.items()}))

    def branches(self) -> Path | None:
        """The directory that holds the threads' branches; None where refs are not files."""
        directory = (self._common() / "refs" / "heads" / self.branch).parent
        with suppress(OSError):
            directory.mkdir(exist_ok=True)  # `git gc` removes it
        return directory.resolve() if directory.is_dir() else None

    def create(self) -> None:
        """Check out the thread's branch, which starts at the project's present commit."""
        main = self._main()
        self.discard()
        if not main.text("branch", "--list", self.branch):
            main.run("update-ref", f"refs/heads/{self.branch}", main.commit("HEAD"), "")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        main.run("worktree", "add", "--force", "--no-checkout", str(self.path), self.branch)
        self._own().run("read-tree", "--reset", "-u", "HEAD")

    def merge(self, subject: str) -> str:
        """Land the thread's work in the project and list it. Changes nothing when it refuses."""
        main, own = self._main(), self._own()
        if not (target := _settled_branch(main)):
            raise GitError(f"{main.top} is not on a branch, or is in the middle of a merge.")
        if _settled_branch(own) != self.branch:
            raise GitError(
                f"The agent has left {self.branch}, or is in the middle of a merge or rebase. "
                "Ask it to finish that and to bring its work to that branch."
            )
        found = self._work(own, base := main.commit("HEAD"))
        work = found.parent
        if not found.is_committed(own):
            work = _commit_tree(own, found.tree, subject, found.parent)
        if self._contains(main, base, work):
            return ""
        if dirty := self._uncommitted(main):
            raise GitError(f"{main.top} has uncommitted work in: {dirty}. Commit or stash it.")
        merged = work
        if not self._contains(main, work, base):
            options = ("--write-tree", "-z", "--name-only", "--no-messages")
            tree, *conflicts = main.names("merge-tree", *options, base, work, fine=(0, 1))
            if conflicts:
                raise GitError(
                    f"This thread's work conflicts with {target} in: {', '.join(conflicts)}. "
                    f"Ask the agent to commit, merge {target} into its branch and resolve that."
                )
            merged = _commit_tree(main, tree, f"Merge {self.branch}: {subject}", base, work)
        self._check_files(main, base, merged)
        main.run("update-index", "-q", "--ignore-submodules", "--refresh", fine=(0, 1))
        main.run("read-tree", "-m", "-u", base, merged)
        try:
            main.run("update-ref", "-m", f"merge {self.branch}", "HEAD", merged, base)
        except GitError:
            main.run("read-tree", "-m", "-u", merged, base)
            raise
        with suppress(GitError):  # it has landed, whether or not the worktree can follow
            newer = own.differences(found.tree, merged)
            kept = {name: state for name, state in found.left_out.items() if name not in newer}
            own.run("read-tree", "--reset", "-u", own.edited(merged, kept))
            own.run("read-tree", "--reset", merged)
            own.run("update-ref", "HEAD", merged)
        stat = main.text("diff-tree", "-r", "--stat=72", *PLAIN_DIFF, base, merged)
        return f"{merged[:10]} on {target}\n\n" + stat.replace("\n ", "\n")

    def remove_if_merged(self) -> bool:
        """Remove the worktree and its branch, unless they hold anything that the project lacks."""
        main, own = self._main(), self._own()
        nested = any(any((self.path / name).glob("*")) for name in own.nested())
        if nested or not self._work(own, main.commit("HEAD")).is_committed(own):
            return False
        tips = (own.commit("HEAD"), main.commit(self.branch))
        if not all(self._contains(main, "HEAD", tip) for tip in tips):
            return False
        self.discard()
        main.run("update-ref", "-d", f"refs/heads/{self.branch}")
        return True

    def discard(self) -> None:
        """Remove the files and git's record of them. The branch stays."""
        self._prepared.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)
        if record := self._record():
            shutil.rmtree(record)

    def _main(self) -> Git:
        if git := Git.around(self.project):
            return git
        raise GitError(f"{self.project} is not in a git repository, which a worktree needs.")

    def _own(self) -> Git:
        if record := self._record():
            return Git(self.path, record)
        raise GitError(f"{self.project} no longer knows the worktree {self.path}.")

    def _record(self) -> Path | None:
        """Found from the project's side, since the worktree's `.git` is within an agent's reach."""
        ours = self.path / ".git"
        for link in self._common().glob("worktrees/*/gitdir"):
            named = (link.parent / link.read_text().strip()).resolve()
            if named.parts[-3:] == ours.parts[-3:] and not named.exists():  # the home has moved
                link.write_bytes(os.fsencode(named := ours) + b"\n")
            if named == ours:
                return link.parent
        return None

    def _common(self) -> Path:
        main = self._main()
        return main.top / main.text("rev-parse", "--git-common-dir")

    def _work(self, own: Git, target: str) -> _Work:
        """What the worktree holds for the commit `target`, less what is as `setup` left it."""
        head, tree = own.commit("HEAD"), own.snapshot()
        prepared = json.loads(self._prepared.read_text()) if self.is_set_up else {}
        if not prepared:
            return _Work(tree, head, {})

        def of_setup(tree: str) -> dict[str, tuple[str, str]]:
            changed = own.differences(fork, tree)
            return {name: both for name, both in changed.items() if prepared.get(name) == both[1]}

        fork = own.text("merge-base", target, head)
        left = of_setup(tree)
        tree = own.edited(tree, {name: old for name, (old, _) in left.items()})
        # After a `git add -A` the agent's commits hold them too, so those are squashed.
        return _Work(
            tree, fork if of_setup(head) else head, {name: prepared[name] for name in left}
        )

    @staticmethod
    def _contains(git: Git, commit: str, ancestor: str) -> bool:
        return not git.text("rev-list", "-1", ancestor, "--not", commit)

    @staticmethod
    def _uncommitted(main: Git) -> str:
        now = main.snapshot(new_files=False)
        names = main.names("diff-tree", "-r", "-z", "--name-only", "HEAD", now)
        names += main.names("diff-index", "--cached", "-z", "--name-only", "HEAD")
        return ", ".join(sorted(set(names))[:20])

    @staticmethod
    def _check_files(main: Git, base: str, merged: str) -> None:
        listing = ("diff-tree", "-r", "-z", "--name-only", base, merged)
        # Git itself would overwrite an ignored file, such as `.env`, without a word.
        added = main.names(*listing, "--diff-filter=A")
        if present := [name for name in added if os.path.lexists(main.top / name)]:
            raise GitError(f"It would overwrite uncommitted files: {', '.join(present[:20])}.")
        rows = main.run("check-attr", "-z", "--stdin", "filter", stdin=main.run(*listing))
        if set(rows.split(b"\0")[2::3]) - {b"unspecified", b"unset"}:
            raise GitError(
                "It changes files that need a git filter, such as LFS, and mailgate runs none. "
                "Merge it in a terminal."
            )


def _settled_branch(git: Git) -> str:
    """The branch that is checked out; empty if there is none, or git is halfway through a job."""
    jobs = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
    if any((git.directory / name).exists() for name in jobs) or git.run("ls-files", "--unmerged"):
        return ""
    return git.text("symbolic-ref", "--quiet", "HEAD", fine=(0, 1)).removeprefix("refs/heads/")


def _commit_tree(git: Git, tree: str, message: str, *parents: str) -> str:
    if not git.text("config", "user.email", fine=(0, 1)):
        name, address = "mailgate", "mailgate@localhost"
        git = git.with_env(GIT_AUTHOR_NAME=name, GIT_COMMITTER_NAME=name, EMAIL=address)
    arguments = [word for parent in parents for word in ("-p", parent)]
    return git.run("commit-tree", tree, *arguments, stdin=f"{message}\n".encode()).decode().strip()
