"""What a start does about the last run: a cut-off turn is ended and reported, never repeated."""

import asyncio
import shutil
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog

from mailgate.agents.claude import placeholders
from mailgate.agents.process import end_processes
from mailgate.gateway.hindrances import LATE
from mailgate.gateway.outbound import answers
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Site
from mailgate.gateway.work import actions
from mailgate.gateway.work import comments as review
from mailgate.gateway.work.directories import Workspace, unstage
from mailgate.gateway.work.ending import Closer, Ending
from mailgate.gateway.work.reserve import Reserve
from mailgate.gateway.work.runner import TICK
from mailgate.gateway.worker import until_stored
from mailgate.store.turns import TurnRecord
from mailgate.transports.base import MAX_AGE

log = structlog.get_logger()


async def recover(site: Site, writer: Writer, reserve: Reserve) -> None:
    store, orphans = site.store, site.store.turns.running()
    if orphans:
        await end_processes({turn.marker for turn in orphans})
    await actions.recover(site.home, store)

    async def record() -> None:
        with store.transaction():
            _set_aside_late(site, writer)
            store.outbox.try_again()
            for part in store.notes.under("trouble:"):
                store.notes.put(f"trouble:{part}", None)

    await until_stored(record)
    answered = reserve.kept()
    for turn in orphans:
        await until_stored(partial(_close, site, writer, turn, answered.get(turn.marker)))
    shutil.rmtree(site.home.scratch, ignore_errors=True)
    if answered:
        reserve.release()
    reserve.claim()


async def _close(site: Site, writer: Writer, turn: TurnRecord, answered: Ending | None) -> None:
    """End a turn with the answer that a full disk kept back, or else as interrupted."""
    store, thread = site.store, site.store.threads.get(turn.thread_id)
    agent = site.settings.agents.get(turn.agent)
    jobs = [job for job in store.jobs.of_thread(turn.thread_id) if job.turn_id == turn.id]
    mails = [store.threads.message(number) for number in sorted(job.message_id for job in jobs)]
    comments = review.take_up(store, turn, mails[-1]) if answered else []
    closer = Closer(writer, Workspace.of(site, thread, agent), turn, jobs, mails, comments)
    if turn.backend == "claude":
        with suppress(OSError):
            await asyncio.to_thread(placeholders.clear, Path(turn.workdir))
    scratch = site.home.scratch / turn.marker  # touched at each tick of the turn
    changes = await closer.changes(
        scratch.stat().st_mtime + 1.5 * TICK if scratch.exists() else None
    )
    ending = answered or Ending(
        answers.cut_off("crashed or was killed"),
        session=turn.session,
        borrowed=turn.borrowed,
        heard_up_to=turn.heard_up_to,
        memory=turn.memory,
    )
    await closer.close(ending, changes)
    unstage(thread)
    if not answered:
        about = {"mail": mails[-1].arrival_id, "agent": turn.agent, "gateway": turn.owner}
        log.warning("turn was interrupted", **about)


def _set_aside_late(site: Site, writer: Writer) -> None:
    """Mail that a hold or an open request keeps back is waiting on purpose, and is left."""
    store, late = site.store, {}
    for job in () if store.holds.all() else store.jobs.waiting():
        last = store.threads.last(job.thread_id)
        if last and time.time() - last.at > MAX_AGE and not store.approvals.open_in(job.thread_id):
            store.jobs.set_aside(job.id)
            late[job.message_id] = store.threads.message(job.message_id)
    for mail in late.values():
        writer.notice(mail, f"Your mail was not run. {LATE} Reply `/retry` to run it.")
