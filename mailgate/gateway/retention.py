"""Keeping the disk from filling. Threads' text and unmerged work are never removed."""

import asyncio
import os
import shutil
import time
from contextlib import suppress

import structlog

from mailgate.agents.git import GitError
from mailgate.gateway.work import snapshots
from mailgate.gateway.work.blockers import Claim
from mailgate.gateway.work.directories import Workspace
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.store.database import StoreError
from mailgate.store.store import Store
from mailgate.workspace.paths import ThreadPaths
from mailgate.workspace.record import FILE_NAME
from mailgate.workspace.worktree import Worktree

log = structlog.get_logger()

EVERY = 6 * 3600


class Retention:
    def __init__(self, store: Store, scheduler: Scheduler) -> None:
        self._store = store
        self._scheduler = scheduler
        self._due = 0.0

    async def work(self) -> float:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + EVERY
            await self._sweep()
        return self._due - time.monotonic()

    async def _sweep(self) -> None:
        store, config = self._store, self._scheduler.situation().config
        home, before = config.home, time.time() - config.settings.keep_days * 86400
        while store.arrivals.forget_raw_before(before, most=200):
            await asyncio.sleep(0)
        while store.calls.forget_before(before, most=200):
            await asyncio.sleep(0)
        store.outbox.give_up(before)
        wanted = {*store.arrivals.spooled(), *store.outbox.spooled(), *store.messages.spooled()}
        await asyncio.to_thread(store.spool.sweep, wanted)
        try:
            await snapshots.sweep(home, before)
        except StoreError as error:
            log.warning("old snapshots are kept", cause=str(error))

        def untouched() -> list[str]:
            entries = os.scandir(home.threads) if home.threads.exists() else ()
            return [entry.name for entry in entries if entry.stat().st_mtime < before]

        for token in await asyncio.to_thread(untouched):
            if (thread := store.threads.by_token(token)) is None:
                # Its files were saved for a mail that a crash kept from being stored.
                await asyncio.to_thread(_remove_files, ThreadPaths(home, token))
                continue
            last = store.messages.last(thread.id)
            if self._scheduler.situation().is_at_rest(thread.id) and not (
                last and last.at >= before
            ):
                with self._scheduler.claiming(Claim(thread.id)):
                    await asyncio.to_thread(_clear, Workspace.of(store, config, thread.id))
            await asyncio.sleep(0)


def _clear(workspace: Workspace) -> None:
    if tree := workspace.worktree:
        try:
            _clear_worktree(workspace, tree)
        except (GitError, OSError) as error:
            log.warning("a worktree is kept", path=str(tree.path), cause=str(error))
    _remove_files(workspace.paths)


def _clear_worktree(workspace: Workspace, tree: Worktree) -> None:
    tree.drop_kept_refs()  # the snapshots that went with them are gone
    is_gone = tree.remove_if_merged() if tree.path.exists() else not tree.has_branch()
    # Elsewhere, only the record keeps the thread out of the owner's checkout.
    if is_gone and (
        (workspace.project and workspace.project.worktree) or not tree.record.own_worktree
    ):
        (workspace.paths.top / FILE_NAME).unlink(missing_ok=True)  # a later mail begins anew


def _remove_files(paths: ThreadPaths) -> None:
    for directory in (paths.attachments, paths.unsearched, paths.converting, paths.refused):
        shutil.rmtree(directory, ignore_errors=True)
    for directory in (paths.desk, paths.top):
        with suppress(OSError):  # only when empty
            directory.rmdir()
