"""A thread's directories: where its agents work, where its files are, and what they may not see."""

import asyncio
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mailgate.agents.base import Failure
from mailgate.agents.files import credential_stores, private_temp
from mailgate.agents.git import Git, GitError
from mailgate.agents.process import environment, spawn
from mailgate.agents.registry import backend
from mailgate.config.defaults import repository
from mailgate.config.settings import Agent, Project, Settings
from mailgate.gateway.settings import Config
from mailgate.mail.parse.read import without_prefixes
from mailgate.store.store import Store
from mailgate.store.threads import Thread
from mailgate.workspace.git_settings import OwnerSettings, owner_settings
from mailgate.workspace.loan import Loan
from mailgate.workspace.paths import ThreadPaths
from mailgate.workspace.record import BranchRecord, branch_name
from mailgate.workspace.remote import Login, Remote
from mailgate.workspace.target import check_out
from mailgate.workspace.worktree import Worktree

FORK_PREFIX = "Fork: "  # of the subject


@dataclass(frozen=True)
class Workspace:
    """Where one agent works in one thread."""

    config: Config
    thread: Thread
    project: Project | None
    worktree: Worktree | None  # made or not
    place: Path  # the working directory, or the worktree around it
    loan: Loan | None = None  # of a file under review that lies in no project
    notes: list[str] = field(default_factory=list)  # for the sender, from `open`

    @classmethod
    def of(cls, store: Store, config: Config, thread_id: int, agent_name: str = "") -> "Workspace":
        thread, agent = store.threads.get(thread_id), config.settings.agents.get(agent_name)
        paths = ThreadPaths(config.home, thread.token)
        project = config.settings.projects.get(thread.project or "")
        if thread.workdir:
            if file := _lone_file(store, thread, agent):
                return cls(config, thread, None, None, paths.desk, Loan(file, paths.desk))
            return cls(config, thread, project, None, Path(thread.workdir))
        # A worktree that exists is kept when the setting is dropped.
        if project and (
            project.worktree or paths.worktree.exists() or BranchRecord.read(paths.top).own_worktree
        ):
            name = branch_name(subject_of(store, config, thread_id))
            worktree = Worktree(project.path, paths.worktree, name)
            return cls(config, thread, project, worktree, worktree.path)
        place = project.path if project else agent and agent.workdir
        return cls(config, thread, project, None, place or paths.desk)

    @property
    def paths(self) -> ThreadPaths:
        return ThreadPaths(self.config.home, self.thread.token)

    @property
    def record(self) -> BranchRecord:
        return BranchRecord.read(self.paths.top)

    @property
    def writable(self) -> tuple[Path, ...]:
        return self.project.writable if self.project else ()

    @cached_property
    def hidden(self) -> tuple[Path, ...]:
        """What a confined agent cannot read, even within a place that it may."""
        home = self.config.home
        linked = (home.maildir.resolve(), home.config.resolve())  # they may lead out of the home
        outside = (path for path in linked if not path.is_relative_to(home.path))
        secret = (*self.config.settings.secret_files(), *credential_stores())
        return (home.path, *outside, private_temp(), *secret)

    def git(self) -> Git | None:
        """Git in the worktree, found without trusting its files; None if there is none. Blocks."""
        with suppress(GitError):
            return self.worktree.own() if self.worktree else None
        return None

    async def open(self) -> Path:
        """Make sure of the working directory, and return it. Raises Failure."""
        if self.thread.project and not self.project:
            cause = f"The project {self.thread.project} is no longer in the config."
            raise Failure(cause, "Add it again, or start a new thread.")
        for path in self.writable:
            with suppress(OSError):  # the sandbox opens only what exists
                path.mkdir(parents=True)
        if self.worktree:
            try:
                return await asyncio.to_thread(self._check_out, self.worktree)
            except GitError as error:
                advice = "The project needs a git repository with at least one commit."
                raise Failure("The worktree could not be made.", advice, str(error)) from None
        if self.place == self.paths.desk:
            self.place.mkdir(parents=True, exist_ok=True)
        if self.loan:
            try:
                await asyncio.to_thread(self.loan.lend)
            except OSError as error:
                raise Failure("The file under review could not be read.", "", str(error)) from None
        if not self.place.is_dir():
            advice = "Create it, or correct the agent's `workdir` or the project's `path`."
            raise Failure("The working directory does not exist.", advice, str(self.place))
        return self.place

    def _check_out(self, tree: Worktree) -> Path:
        if tree.exists:
            tree.repair()
        else:
            self.notes.extend(check_out(tree, self.remote(tree.main(), tree.target())))
        return tree.workdir

    def git_settings(self, git: Git) -> OwnerSettings:
        """Those of the owner's checkout. Blocks; raises GitError."""
        return owner_settings(self.config.home, git.top)

    def login(self, process_tag: str = "") -> Login:
        return Login(self.config.settings.secret_variables(), process_tag)

    def remote(self, git: Git, target: str, process_tag: str = "") -> Remote | None:
        """The remote that has a target branch, in the owner's checkout. Blocks; raises GitError."""
        settings, named = self.git_settings(git), self.record.remote
        return Remote.of(git, settings, self.login(process_tag), target, named)

    async def set_up(self, workdir: Path, process_tag: str) -> None:
        """Run the project's `setup` in a new worktree, before any agent has touched it."""
        if not (self.worktree and self.project) or self.worktree.is_set_up:
            return
        if self.project.setup:
            shell = ["sh", "-c", f"exec >&2; {self.project.setup}"]
            env = environment(withheld=self.config.settings.secret_variables())
            env["MAILGATE_PROJECT"] = str(self.project.path)
            async with spawn(shell, cwd=workdir, env=env, process_tag=process_tag) as child:
                child.stdin.close()
                status = await child.status()
            if status:
                cause = f"The project's `setup` command ended with status {status}."
                raise Failure(cause, "Correct it in the config.", child.stderr)
        await asyncio.to_thread(self.worktree.note_set_up, ran=bool(self.project.setup))

    async def attachments(self, workdir: Path) -> Path:
        """Where a turn finds the thread's files."""
        kept = self.paths.attachments
        kept.mkdir(parents=True, exist_ok=True)
        if not any(self.config.home.path.is_relative_to(p) for p in (workdir, *self.writable)):
            return kept
        # The home has to be denied as a whole then, so the turn gets a copy outside it.

        def add(source: str, target: str) -> None:
            if not os.path.exists(target):  # another of the thread's turns may be reading it
                shutil.copyfile(source, target)

        copy = private_temp() / self.thread.token
        await asyncio.to_thread(shutil.copytree, kept, copy, copy_function=add, dirs_exist_ok=True)
        return copy

    async def remove_copied_attachments(self) -> None:
        """Call this once none of the thread's turns runs."""
        with suppress(OSError):
            if (copy := private_temp() / self.thread.token).exists():
                await asyncio.to_thread(shutil.rmtree, copy)


def subject_of(store: Store, config: Config, thread_id: int) -> str:
    """A thread's subject, fit for a branch's name or a commit."""
    return without_prefixes(config.redact(store.threads.subject(thread_id))).removeprefix(
        FORK_PREFIX
    )


def agent_in(store: Store, settings: Settings, thread: int, name: str) -> Agent | None:
    """A configured agent, with the model and the effort that a thread has chosen for it."""
    agent, session = settings.agents.get(name), store.sessions.get(thread, name)
    if agent is None or session is None or session.backend != agent.backend:
        return agent
    chosen = {"model": session.model or agent.model, "effort": session.effort or agent.effort}
    return agent.model_copy(update=chosen)


def is_confined(agent: Agent) -> bool:
    return agent.access != "full" and backend(agent.backend).capabilities.confines


def _lone_file(store: Store, thread: Thread, agent: Agent | None) -> Path | None:
    """The file under review, if that is all a confined agent gets: it is in no project."""
    if thread.project or (agent and not is_confined(agent)):
        return None
    review = store.reviews.of_thread(thread.id)
    return Path(review.path) if review and not repository(Path(review.path).parent) else None
