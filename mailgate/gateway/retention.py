"""Keeping disk and memory from filling. Threads' text and unmerged work are never removed."""

import asyncio
import ctypes
import os
import shutil
import time
from contextlib import suppress

import structlog

from mailgate.agents.git import GitError
from mailgate.gateway.settings import Site
from mailgate.gateway.work import snapshots
from mailgate.gateway.work.directories import attachments_of, refused_mail_of, worktree_of
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.store.database import StoreError
from mailgate.store.threads import Thread

log = structlog.get_logger()

EVERY = 6 * 3600

_LIBC = ctypes.CDLL(None)


def _release_memory() -> None:
    """glibc keeps what a burst or a large mail has freed, until it is asked."""
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(0)


class Upkeep:
    def __init__(self, site: Site, scheduler: Scheduler) -> None:
        self._site = site
        self._store = site.store
        self._scheduler = scheduler
        self._due = 0.0

    async def work(self) -> float:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + EVERY
            await self._sweep(time.time() - self._site.settings.keep_days * 86400)
        await asyncio.sleep(1)  # for the last turn's mail to leave
        _release_memory()
        return self._due - time.monotonic()

    async def _sweep(self, before: float) -> None:
        store, threads = self._store, self._site.home.threads
        while store.arrivals.forget_raw_before(before, most=200):
            await asyncio.sleep(0)
        store.outbox.give_up(before)
        wanted = {*store.arrivals.spooled(), *store.outbox.spooled()}
        await asyncio.to_thread(store.spool.sweep, wanted)
        try:
            await snapshots.sweep(self._site.home, before)
        except StoreError as error:
            log.warning("old snapshots are kept", cause=str(error))

        def untouched() -> list[str]:
            entries = os.scandir(threads) if threads.exists() else ()
            return [entry.name for entry in entries if entry.stat().st_mtime < before]

        for token in await asyncio.to_thread(untouched):
            thread = store.threads.by_token(token)
            if thread is None:  # saved for a mail that a crash kept from being stored
                await asyncio.to_thread(shutil.rmtree, threads / token / "attachments", True)
            elif self._at_rest(thread, before):
                await self._clear(thread)
            for name in ("desk", ""):
                if thread is None or self._at_rest(thread, before):
                    with suppress(OSError):  # only when empty
                        (threads / token / name).rmdir()

    def _at_rest(self, thread: Thread, before: float) -> bool:
        store = self._store
        last = store.threads.last(thread.id)
        pending = store.jobs.waiting_in(thread.id) or self._scheduler.runs_in(thread.id)
        unfetched = any(not item.closed_at for item in store.items.of_thread(thread.id))
        return not (pending or unfetched or (last and last.at >= before))

    async def _clear(self, thread: Thread) -> None:
        for files in (attachments_of, refused_mail_of):
            await asyncio.to_thread(shutil.rmtree, files(self._site.home, thread), True)
        tree = worktree_of(self._site, thread)
        if not (tree and tree.path.exists()) or self._scheduler.busy(thread.id, tree.path):
            return
        try:
            with self._scheduler.reserving(tree.path):
                await asyncio.to_thread(tree.remove_if_merged)
        except GitError as error:
            log.warning("a worktree is kept", path=str(tree.path), cause=str(error))
