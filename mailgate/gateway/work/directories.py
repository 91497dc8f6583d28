"""A thread's directories: where its agents work, where its files are, and what they may not see."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mailgate.agents.base import Failure
from mailgate.agents.files import credential_stores, private_temp
from mailgate.agents.git import GitError
from mailgate.agents.process import environment, spawn
from mailgate.agents.registry import backend
from mailgate.config.defaults import repository
from mailgate.config.home import Home
from mailgate.config.settings import Agent, Project
from mailgate.gateway.settings import Site
from mailgate.mail.filenames import safe_name
from mailgate.mail.model import Attachment
from mailgate.store.spool import write_durably
from mailgate.store.threads import Thread
from mailgate.workspace.loan import Loan
from mailgate.workspace.worktree import Worktree


def attachments_of(home: Home, thread: Thread) -> Path:
    return home.threads / thread.token / "attachments"


def refused_mail_of(home: Home, thread: Thread) -> Path:
    """For mails of ours that a server took only in short."""
    return home.threads / thread.token / "refused"


async def save_attachments(
    home: Home, thread: Thread, mail: int, files: Sequence[Attachment]
) -> tuple[str, ...]:
    """Save a mail's files, and give their paths within the thread's attachments."""
    directory = attachments_of(home, thread) / str(mail)
    names: dict[str, tuple[str, bytes]] = {}
    for file in files:
        name = safe_name(file.name)
        while name.casefold() in names:
            name = f"{len(names) + 1}-{name}"
        names[name.casefold()] = name, file.data

    def save() -> None:
        directory.mkdir(parents=True, exist_ok=True)
        try:
            for name, data in names.values():
                write_durably(directory / name, data)
        except OSError:
            shutil.rmtree(directory, ignore_errors=True)
            raise

    await asyncio.to_thread(save)
    return tuple(f"{mail}/{name}" for name, _ in names.values())


def worktree_of(site: Site, thread: Thread) -> Worktree | None:
    """The thread's worktree, made or not. One that exists is kept when the setting is dropped."""
    project = site.settings.projects.get(thread.project or "")
    path = site.home.threads / thread.token / "worktree"
    if project and not thread.workdir and (project.worktree or path.exists()):
        return Worktree(project.path, path, f"mailgate/{thread.token}")
    return None


def unstage(thread: Thread) -> None:
    """Remove the copy of a thread's files, once none of its turns runs."""
    with suppress(OSError):
        shutil.rmtree(private_temp() / thread.token)


def _loan(site: Site, thread: Thread, agent: Agent | None, desk: Path) -> Loan | None:
    """Outside a project or repository, a confined agent gets the file under review and no more."""
    if not thread.workdir or thread.project or (agent and not _is_confined(agent)):
        return None
    review = site.store.reviews.of_thread(thread.id)
    if review is None or repository(Path(review.path).parent):
        return None
    return Loan(Path(review.path), desk)


def _is_confined(agent: Agent) -> bool:
    return agent.access != "full" and backend(agent.backend).capabilities.confines


@dataclass(frozen=True)
class Workspace:
    site: Site
    thread: Thread
    project: Project | None
    worktree: Worktree | None
    place: Path  # the working directory, or the worktree around it
    loan: Loan | None = None  # of a file under review that lies in no project

    @classmethod
    def of(cls, site: Site, thread: Thread, agent: Agent | None) -> "Workspace":
        project = site.settings.projects.get(thread.project or "")
        worktree = worktree_of(site, thread)
        choices = (
            Path(thread.workdir) if thread.workdir else None,
            worktree.path if worktree else None,
            project.path if project else None,
            agent.workdir if agent else None,
        )
        desk = site.home.threads / thread.token / "desk"
        if loan := _loan(site, thread, agent, desk):
            return cls(site, thread, None, None, desk, loan)
        return cls(site, thread, project, worktree, next(filter(None, choices), desk))

    @cached_property
    def hidden(self) -> tuple[Path, ...]:
        home = self.site.home
        linked = (home.maildir.resolve(), home.config.resolve())  # they may lead out of the home
        places = (
            home.path,
            *(p for p in linked if not p.is_relative_to(home.path)),
            private_temp(),
        )
        return (*places, *self.site.settings.secret_files(), *credential_stores())

    async def open(self) -> Path:
        """Make sure of the working directory, and return it. Raises Failure."""
        if self.thread.project and not self.project:
            cause = f"The project {self.thread.project} is no longer in the config."
            raise Failure(cause, "Add it again, or start a new thread.")
        for path in self.project.writable if self.project else ():
            with suppress(OSError):  # the sandbox opens only what exists
                path.mkdir(parents=True)
        if self.worktree:
            try:
                return await asyncio.to_thread(self._check_out, self.worktree)
            except GitError as error:
                advice = "The project needs a git repository with at least one commit."
                raise Failure("The worktree could not be made.", advice, str(error)) from None
        if self.place.is_relative_to(self.site.home.threads):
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

    def _check_out(self, worktree: Worktree) -> Path:
        if not (worktree.checked_out.exists() and worktree.path.exists()):
            worktree.create()
        return worktree.workdir

    async def set_up(self, workdir: Path, marker: str) -> None:
        """Run the project's `setup` in a new worktree, before any agent has touched it."""
        if not (self.worktree and self.project) or self.worktree.is_set_up:
            return
        if self.project.setup:
            shell = ["sh", "-c", f"exec >&2; {self.project.setup}"]
            env = environment(withheld=self.site.settings.secret_variables())
            env["MAILGATE_PROJECT"] = str(self.project.path)
            async with spawn(shell, cwd=workdir, env=env, process_tag=marker) as child:
                child.stdin.close()
                status = await child.status()
            if status:
                cause = f"The project's `setup` command ended with status {status}."
                raise Failure(cause, "Correct it in the config.", child.stderr)
        await asyncio.to_thread(self.worktree.note_set_up, ran=bool(self.project.setup))

    async def attachments(self, workdir: Path) -> Path:
        """Where this turn finds the thread's files."""
        kept = attachments_of(self.site.home, self.thread)
        kept.mkdir(parents=True, exist_ok=True)
        reach = (workdir, *(self.project.writable if self.project else ()))
        if not any(self.site.home.path.is_relative_to(place) for place in reach):
            return kept
        # The home has to be denied as a whole then, so the turn gets a copy outside it.

        def add(source: str, target: str) -> None:
            if not os.path.exists(target):  # another of the thread's turns may be reading it
                shutil.copyfile(source, target)

        copy = private_temp() / self.thread.token
        await asyncio.to_thread(shutil.copytree, kept, copy, copy_function=add, dirs_exist_ok=True)
        return copy
