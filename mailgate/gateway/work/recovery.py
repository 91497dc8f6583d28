"""What a start does about the last run: a cut-off turn is ended and reported, never repeated."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog

from mailgate.agents.process import end_processes
from mailgate.agents.registry import clean_up
from mailgate.gateway.outbound.notices import is_due
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.work import jobs, spares, steering
from mailgate.gateway.work.actions.registry import ACTIONS
from mailgate.gateway.work.attempts import cut_off
from mailgate.gateway.work.blockers import LASTING, Situation, blockers
from mailgate.gateway.work.closer import Closer
from mailgate.gateway.work.directories import Workspace
from mailgate.gateway.work.ending import Ending
from mailgate.gateway.work.limits import TICK
from mailgate.gateway.work.reserve import Reserve
from mailgate.gateway.worker import until_stored
from mailgate.store.jobs import Executor, Job, JobState
from mailgate.store.store import Store
from mailgate.store.turns import Turn
from mailgate.transports.base import MAX_AGE

log = structlog.get_logger()

LATE = "It waited over 72 hours for the gateway, and may be out of date."
COPIED = "It came before this gateway's home was restored or copied, so it may have run already."


async def recover(store: Store, config_file: ConfigFile, reserve: Reserve) -> None:
    async def reset() -> None:
        with store.transaction():
            store.stamp.renew()
            store.outbox.try_again()
            for job in store.jobs.running(Executor.ACTION):  # these are safe to carry out again
                jobs.put_back(store, job)
            for part in store.troubles.all():
                store.troubles.remove(part)

    orphans = store.turns.running()
    home = config_file.current().home
    if tags := {turn.process_tag for turn in orphans} | spares.left_over(home):
        await end_processes(tags)
    await until_stored(reset)
    writer = Writer(store, config_file.current())
    answered = reserve.kept()
    for turn in orphans:
        await until_stored(partial(_close, writer, turn, answered.get(turn.process_tag)))
    for scratch in home.scratch.glob("*"):
        spares.remove_scratch(scratch)
    if answered:
        reserve.release()
    await until_stored(partial(_park_doubtful, writer))
    reserve.claim()


async def _close(writer: Writer, turn: Turn, answered: Ending | None) -> None:
    """End a turn with the answer that a full disk kept back, or else as interrupted."""
    store = writer.store
    workspace = Workspace.of(store, writer.config, turn.thread_id, turn.agent)
    session = store.sessions.get(turn.thread_id, turn.agent)
    assert session
    agent = writer.config.settings.agents.get(turn.agent)
    steering.settle(
        store, turn, await steering.in_transcript(store, turn, agent, session.program_id)
    )
    batch = [job for job in store.jobs.of_turn(turn.id) if job.state is JobState.RUNNING]
    closer = Closer(writer, workspace, turn, batch)
    with suppress(OSError):
        await asyncio.to_thread(clean_up, turn.backend, Path(turn.workdir))
    scratch = writer.config.home.scratch_of(turn.thread_id, turn.agent)  # touched at each tick
    last_alive = scratch.stat().st_mtime + 1.5 * TICK if scratch.exists() else None
    changes = await closer.changes(last_alive)
    await closer.close(answered or Ending(cut_off("crashed or was killed"), session), changes)
    await workspace.remove_copied_attachments()
    if not answered:
        mail = store.messages.get(batch[-1].message_id).arrival_id
        log.warning("turn was interrupted", mail=mail, agent=turn.agent, gateway=turn.gateway_pid)


async def _park_doubtful(writer: Writer) -> None:
    """Offer waiting mail, instead of running it, if it may have run already or is late."""
    store, situation = writer.store, Situation(writer.store, writer.config, [])
    with store.transaction():
        copied_at = store.stamp.copied_at
        if copied_at and is_due(store, f"copied:{copied_at}", every=None):
            _park(writer, COPIED, [job for job in store.jobs.unfinished() if _in_copy(store, job)])
        _park(writer, LATE, [job for job in store.jobs.unfinished() if _is_late(job, situation)])


def _in_copy(store: Store, job: Job) -> bool:
    if job.executor is Executor.ACTION and job.started_at:  # it must not be left half done
        return False
    is_older = store.messages.get(job.message_id).at < store.stamp.copied_at
    return job.state is JobState.QUEUED and is_older


def _is_late(job: Job, situation: Situation) -> bool:
    """Whether it could have run over 72 hours ago."""
    if job.executor is Executor.LIVE or time.time() - (job.due_at or 0) <= MAX_AGE:
        return False
    return all(blocker.cause not in LASTING for blocker in blockers(job, situation))


def _park(writer: Writer, reason: str, waiting: list[Job]) -> None:
    for job in waiting:
        jobs.end(writer.store, job, JobState.PARKED)
    for mail in map(writer.store.messages.get, dict.fromkeys(job.message_id for job in waiting)):
        is_action = mail.intent.command in ACTIONS and not mail.intent.has_prompt
        advice = "Send it again if need be." if is_action else "Reply `/retry` to run it."
        writer.notice(mail, f"Your mail was not run. {reason} {advice}")
