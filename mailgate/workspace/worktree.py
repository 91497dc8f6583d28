"""A thread's own branch and working tree. Blocks; raises GitError."""

import json
import os
import re
import shutil
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mailgate.agents.files import is_placeholder
from mailgate.agents.git import Git, GitError
from mailgate.config.disk import write_private
from mailgate.workspace.record import PREFIX, BranchRecord, free_name
from mailgate.workspace.refs import (
    OPERATIONS,
    branches,
    contains,
    current_branch,
    has_branch,
    operation_in_progress,
    tip_of,
)
from mailgate.workspace.scanner import looks_like_cache

_naming = threading.Lock()  # threads with one subject may begin at the same time


class Work(NamedTuple):
    """The content that a worktree would merge into its target."""

    tree: str
    parent: str  # the commit that the tree is to be committed on
    left_out: dict[str, str]  # the files that `setup` made: mode and id, by name

    def is_committed(self, git: Git) -> bool:
        return self.tree == git.tree(self.parent)


@dataclass(frozen=True)
class Worktree:
    project: Path
    path: Path
    wanted: str  # the name for its branch, if that is yet to be made

    @property
    def token(self) -> str:
        return self.path.parent.name

    @property
    def record(self) -> BranchRecord:
        return BranchRecord.read(self.path.parent)

    @property
    def branch(self) -> str:
        return self.record.name or (self._name_by_token if self.path.exists() else self.wanted)

    @property
    def _name_by_token(self) -> str:
        """The branch's name if a release before 0.3 made it. Those wrote no record."""
        return PREFIX + self.token

    @property
    def kept_refs(self) -> str:
        """Below this are the refs that keep discarded commits from `git gc`."""
        return f"refs/mailgate/{self.token}"

    @property
    def upstream(self) -> str:
        """The target's remote-tracking branch, such as `origin/main`; empty if it has none."""
        record = self.record
        return f"{record.remote}/{record.upstream}" if record.upstream else ""

    @property
    def exists(self) -> bool:
        return self.checked_out.exists() and self.path.exists()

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
        """Where release 0.2 recorded the target."""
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
        self.note_made_by_setup({name: new for name, (_, new) in made.items()})

    def note_made_by_setup(self, files: dict[str, str]) -> None:
        write_private(self._setup_file, json.dumps(files))

    @property
    def made_by_setup(self) -> dict[str, str]:
        """The files that `setup` made or changed: mode and id, by name."""
        return dict(json.loads(self._setup_file.read_text())) if self.is_set_up else {}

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
        if recorded := self.record.target:
            return recorded
        began = self._target_file.read_text() if self._target_file.exists() else self._in_reflog()
        return began or current_branch(self.main())

    def target_tips(self) -> tuple[str, str]:
        """The target's local commit, and its remote's as last fetched. Either may be empty."""
        main, upstream = self.main(), self.upstream
        local = tip_of(main, f"refs/heads/{self.target()}")
        return local, upstream and tip_of(main, f"refs/remotes/{upstream}")

    def fork_point(self) -> str:
        """The newest commit of the branch that is not the thread's own work."""
        known = [*filter(None, (*self.target_tips(), self.record.start))]
        return self.own().text("merge-base", "HEAD", *known or [self.main().commit("HEAD")])

    def full_record(self) -> BranchRecord:
        """The record of an existing worktree, with what older releases did not write in it."""
        record = replace(self.record, name=self.branch, target=self.target())
        return replace(record, start=record.start or self.fork_point())

    def _in_reflog(self) -> str:
        """The target if none was recorded: the project's branch at the checkout."""
        log = self.main().directory / "logs" / "HEAD"
        if not (log.exists() and self.checked_out.exists()):
            return ""
        switches = re.findall(
            r"(\d+) \S+\tcheckout: moving from (\S+)", os.fsdecode(log.read_bytes())
        )
        made = int(self.checked_out.stat().st_mtime)
        return str(next((branch for when, branch in switches if int(when) >= made), ""))

    def has_branch(self) -> bool:
        """Whether the thread's branch has been made, and is still there."""
        return has_branch(self.main(), self.record.name or self._name_by_token)

    def create(self, start: str = "", taken: Iterable[str] = ()) -> None:
        """Check out the thread's branch. A new one gets a name that is not `taken`, and begins at
        `start` or else at its target's newest commit.
        """
        main, target = self.main(), self.target()
        name = self.record.name or self._name_by_token
        self.remove_files()
        if not has_branch(main, name):
            start = start or self._newest_of_target()
            with _naming:
                name = free_name(self.wanted, {*taken, *branches(main)})
                main.run("update-ref", f"refs/heads/{name}", start, "")
            BranchRecord.update(self.path.parent, name=name, start=start, discarded=False)
        BranchRecord.update(self.path.parent, name=name, target=target)
        with _naming:
            main.run("worktree", "add", "--force", "--no-checkout", str(self.path), name)
            # Git has numbered its directory. Snapshots need the same name after a `/discard`.
            numbered = self.own().directory
            numbered.rename(numbered.with_name(f"mailgate-{self.token}"))
        self.repair()
        self.own().run("read-tree", "--reset", "-u", "HEAD")
        write_private(self.checked_out, "")

    def _newest_of_target(self) -> str:
        """The remote's commit, unless the local branch has commits that the remote lacks."""
        main, (local, remote) = self.main(), self.target_tips()
        if remote and (not local or contains(main, remote, local)):
            return remote
        return local or main.commit("HEAD")

    def repair(self) -> None:
        """Point the worktree's `.git` at its repository again, as the project may have moved."""
        link, wanted = self.path / ".git", b"gitdir: %s\n" % os.fsencode(self.own().directory)
        if link.is_file() and not link.is_symlink() and link.read_bytes() != wanted:
            link.unlink()
        with suppress(FileExistsError), link.open("xb") as file:
            file.write(wanted)

    def check_settled(self) -> None:
        """Raise GitError unless the files can be committed on the thread's branch."""
        own = self.own()
        if current_branch(own) != self.branch or operation_in_progress(own):
            raise GitError(
                "The agent is in the middle of a merge or rebase. Ask it to finish that."
            )

    def return_to_branch(self) -> str:
        """Put HEAD back on the thread's branch, and return what the agent had checked out instead.

        Git lets only one working tree have a branch, so the owner could not check that one out.
        The files stay as they are, and so match the diff that the answer shows.
        """
        own = self.own()
        elsewhere = current_branch(own)
        rebasing = not elsewhere and any((own.directory / name).exists() for name in OPERATIONS)
        if elsewhere == self.branch or rebasing:
            return ""
        ref = f"refs/heads/{self.branch}"
        head = own.text("rev-parse", "-q", "--verify", "HEAD", fine=(0, 1))
        if head and (not has_branch(own, self.branch) or contains(own, head, ref)):
            own.run("update-ref", ref, head)
        own.run("symbolic-ref", "HEAD", ref)
        return elsewhere or head[:10]

    def has_own_work(self) -> bool:
        """Whether it holds anything that its target lacks, both here and on the remote."""
        main, own = self.main(), self.own()
        nested = any(any((self.path / name).glob("*")) for name in own.nested())
        if nested or not self.work().is_committed(own):
            return True
        targets = [*filter(None, self.target_tips())] or [main.commit("HEAD")]
        tips = (own.commit("HEAD"), f"refs/heads/{self.branch}")
        return bool(main.text("rev-list", "-1", *tips, "--not", *targets, "--"))

    def own_ignored_files(self) -> list[str]:
        """The ignored files that would be lost with it: all but caches and what `setup` left."""
        since = self._setup_file.stat().st_mtime_ns if self.is_set_up else 0
        waiting = [
            self.path / name for name in self.own().untracked((), "--ignored", "--directory")
        ]
        found = set()
        while waiting:
            path = waiting.pop()
            if path.is_dir() and not path.is_symlink():
                waiting += [] if looks_like_cache(str(path)) else path.iterdir()
            elif path.lstat().st_ctime_ns > since and not is_placeholder(path):
                found.add(str(path.relative_to(self.path)))
        return sorted(found)

    def remove_if_merged(self) -> bool:
        """Remove the worktree and its branch, unless anything would be lost."""
        if self.has_own_work() or self.own_ignored_files():
            return False
        self.drop()
        return True

    def drop(self) -> None:
        """Remove the worktree and its branch, whatever they hold."""
        self.remove_files()
        self._target_file.unlink(missing_ok=True)
        self.main().run("update-ref", "-d", f"refs/heads/{self.record.name or self._name_by_token}")
        BranchRecord.update(self.path.parent, name="", start="")

    def drop_kept_refs(self) -> None:
        main = self.main()
        listed = main.run("for-each-ref", "--format=delete %(refname)", self.kept_refs)
        main.run("update-ref", "--stdin", stdin=listed)

    def remove_files(self) -> None:
        """Remove the files and git's record of them. The branch stays."""
        self.checked_out.unlink(missing_ok=True)
        self._setup_file.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)
        if directory := self._git_directory():
            shutil.rmtree(directory)

    def main(self) -> Git:
        """Git in the owner's checkout."""
        return self._main

    @cached_property
    def _main(self) -> Git:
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
            try:
                named = (link.parent / link.read_text().strip()).resolve()
            except FileNotFoundError:  # another thread's, which is being made or removed
                continue
            if named.parts[-3:] == ours.parts[-3:] and not named.exists():  # the home has moved
                link.write_bytes(os.fsencode(ours) + b"\n")
                named = ours
            if named == ours:
                return link.parent
        return None

    def common(self) -> Path:
        """The git directory that all working trees of the project share."""
        return self.main().common_directory()

    def work(self, own: Git | None = None) -> Work:
        """The thread's work, without files that only `setup` changed. `own` writes its objects."""
        own = own or self.own()
        head, tree, prepared = own.commit("HEAD"), own.snapshot(), self.made_by_setup
        if not prepared:
            return Work(tree, head, {})

        def of_setup(tree: str) -> dict[str, tuple[str, str]]:
            changed = own.differences(fork, tree)
            return {name: both for name, both in changed.items() if prepared.get(name) == both[1]}

        fork = self.fork_point()
        left = of_setup(tree)
        tree = own.edited(tree, {name: old for name, (old, _) in left.items()})
        # After a `git add -A` the agent's commits hold them too, so those are squashed.
        return Work(tree, fork if of_setup(head) else head, {name: prepared[name] for name in left})
