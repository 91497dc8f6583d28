"""The commands that change files, `/merge` and `/undo`. They run before their mail is stored.

A crash therefore leaves the mail undecided, and the next start carries the command out again.
Both know what they had done by then, so nothing happens twice and the reply is true.
"""

import asyncio
from dataclasses import replace
from pathlib import Path

import structlog

from mailgate.agents.git import GitError
from mailgate.config.home import Home
from mailgate.gateway.inbound import words
from mailgate.gateway.settings import Site
from mailgate.gateway.work import undo
from mailgate.gateway.work.directories import Workspace, worktree_of
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.gateway.work.undo import Outcome, Start, Undo
from mailgate.mail.model import Content, Verbatim
from mailgate.store.arrivals import Taken
from mailgate.store.database import StoreError
from mailgate.store.store import Store
from mailgate.store.threads import Message, Thread
from mailgate.workspace import merge

log = structlog.get_logger()

NAMES = ("/merge", "/undo", words.UNDO_ANYWAY)


def _journal(home: Home, mail: int) -> Path:
    return home.merges / f"{mail}.json"


async def recover(home: Home, store: Store) -> None:
    """Settle the merges that a crash cut off, before any turn or the owner builds on them."""
    for journal in home.merges.glob("*.json"):
        mail = store.arrivals.get(int(journal.stem))
        try:
            if mail and not mail.decided_at:
                await asyncio.to_thread(merge.recover, journal)
            else:
                journal.unlink()
        except (GitError, OSError) as error:  # its mail meets the same, and is told
            log.warning("a merge could not be settled", cause=str(error))


class Actions:
    def __init__(self, site: Site, scheduler: Scheduler) -> None:
        self._site = site
        self._store = site.store
        self._scheduler = scheduler

    async def has_begun(self, mail: Taken, thread: Thread) -> bool:
        """Whether a crash cut this mail's command off. It is then finished, however late."""
        if _journal(self._site.home, mail.id).exists():
            return True
        begun = Undo(Workspace.of(self._site, thread, None), mail, Start((), 0, False))
        return self._site.home.snapshots.exists() and await asyncio.to_thread(begun.has_begun)

    async def run(
        self, command: str, mail: Taken, thread: Thread, answered: Message | None
    ) -> Outcome:
        if command == "/merge":
            return Outcome(await self._merge(mail, thread))
        return await self._undo(mail, thread, answered, force=command == words.UNDO_ANYWAY)

    def forget(self, mail: Taken) -> None:
        """Call this once the mail and its reply are stored."""
        _journal(self._site.home, mail.id).unlink(missing_ok=True)

    async def _merge(self, mail: Taken, thread: Thread) -> Content:
        tree = worktree_of(self._site, thread)
        if tree is None or not tree.path.exists():
            why = "Threads get one in a project with `worktree = true`."
            if thread.workdir:
                why = "It began in a terminal, so its changes are made in place."
            text = "There is nothing to merge: this thread has no branch of its own."
            return Content("notice", f"{text} {why}")
        journal = _journal(self._site.home, mail.id)
        refusal = Content("failure", "Nothing was merged, and nothing has changed.")
        busy = self._store.jobs.waiting_in(thread.id) or self._scheduler.busy(
            thread.id, tree.project
        )
        if busy and not journal.exists():
            why = "An agent is at work in this thread or project. Send /merge when it has answered."
            return replace(refusal, blocks=(Verbatim("Why", why),))
        subject = self._store.threads.subject(thread.id) or f"Work on {tree.branch}"
        try:
            with self._scheduler.reserving(tree.project, tree.path):
                landed = await asyncio.to_thread(merge.merge, tree, subject, journal)
        except GitError as error:
            why = f"{error}\n\nThe work is kept in {tree.path}, on the branch {tree.branch}."
            if journal.exists():
                text = "The merge was cut off and could not be settled. Check `git status` there."
                refusal = Content("failure", text)
            return replace(refusal, blocks=(Verbatim("Why", why),))
        if not landed:
            return Content("notice", "There is nothing to merge: the project has all of this work.")
        return Content("notice", "Merged.", (Verbatim("Landed", landed),))

    async def _undo(
        self, mail: Taken, thread: Thread, answered: Message | None, *, force: bool
    ) -> Outcome:
        if answered is None:
            text = "There is nothing to undo here. Reply `/undo` to the answer that shows a change."
            return Outcome(Content("notice", text))
        days = self._site.settings.keep_days
        start = undo.start_of(self._store, answered, days)
        workspace = Workspace.of(
            self._site, thread, self._site.settings.agents.get(answered.author)
        )
        undoing = Undo(workspace, mail, start)
        try:
            directories = await asyncio.to_thread(undoing.directories)
        except StoreError as error:
            return Outcome(
                Content("failure", "Nothing was undone.", (Verbatim("Why", str(error)),))
            )
        if start.expired:
            text = f"Nothing was undone: snapshots are kept for {days} days (`keep_days`)."
            return Outcome(Content("failure", text))
        if not directories:
            text = "There is nothing to undo: no snapshot is kept of that turn or a later one. "
            text += (
                "Only agents that can write have them. Reply to the answer that shows the change."
            )
            return Outcome(Content("notice", text))
        if any(self._scheduler.busy(thread.id, directory) for directory in directories):
            text = "Nothing was undone: an agent is at work in this thread or its directory. "
            text += "Wait for its answer or `/stop` it, then send `/undo` again."
            return Outcome(Content("failure", text))
        merged = bool(workspace.worktree) and self._merged_since(thread, start.message_id)
        with self._scheduler.reserving(*directories):
            return await asyncio.to_thread(undoing.run, force=force, merged=merged)

    def _merged_since(self, thread: Thread, message: int) -> bool:
        later = self._store.threads.messages(thread.id, after=message)
        return any(each.kind == "notice" and each.text == "Merged." for each in later)
