"""Handing a mail to the turn that is running, exactly once.

A job stays in the queue while its mail is on offer, and joins the turn once the agent has read it.
If the turn is cut off in between, the program's own transcript decides. A mail that it does not
hold gets a turn of its own.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

import structlog

from mailgate.agents.base import Progress
from mailgate.agents.registry import backend
from mailgate.config.settings import Agent
from mailgate.gateway.work import jobs
from mailgate.gateway.work.prompt import is_bare_forward
from mailgate.store.database import StoreError
from mailgate.store.jobs import Executor, Job, JobState, Steering
from mailgate.store.messages import Message
from mailgate.store.store import Store
from mailgate.store.turns import Turn

log = structlog.get_logger()


def objection(job: Job, mail: Message, first: Message, agent: Agent, *, read_only: bool) -> str:
    """Why a mail needs a turn of its own; empty if it can join the one that `first` began."""
    if not backend(agent.backend).capabilities.steers:
        return f"The {agent.backend} back end cannot take mail during a turn."
    if "/compact" in (mail.intent.command, first.intent.command):
        return "`/compact` has a turn of its own."
    if agent.writes and is_bare_forward(mail) and not read_only:
        return "A forward without a note runs with read access only, so it gets a turn of its own."
    if agent.writes and read_only and not is_bare_forward(mail):
        return "That turn has read access only, so this mail gets a turn of its own."
    if mail.readers != first.readers:
        return "Its answer goes to other people, so it gets a turn of its own."
    if mail.intent.skill or job.turn_id or job.approval_id or mail.intent.command == "/retry":
        return "It gets a turn of its own."
    return ""


class Offers:
    """The mail that one running turn is offered. `progress` gives that of its current attempt."""

    def __init__(
        self, store: Store, turn: Turn, agent: Agent | None, progress: Callable[[], Progress]
    ) -> None:
        self._store, self._turn, self._agent, self._progress = store, turn, agent, progress
        self._jobs: dict[str, Job] = {}  # by their keys
        self._unsent: asyncio.Queue[Job] = asyncio.Queue()

    def add(self, job: Job) -> None:
        jobs.note_steering(self._store, job, Steering.OFFERED)
        self._jobs[key_of(self._turn, job)] = job
        self._unsent.put_nowait(job)

    async def pass_on(self, text_of: Callable[[Job], Awaitable[str]]) -> None:
        """Give them to the program in their order, until cancelled."""
        while job := await self._unsent.get():
            try:
                text = await text_of(job)
                if process := self._progress().process:
                    await process.steer(key_of(self._turn, job), text)
            except (OSError, StoreError) as error:  # it gets a turn of its own, as do later ones
                log.warning("a mail could not join its turn", cause=str(error))
                return

    def note_read(self, key: str) -> None:
        with suppress(StoreError), self._store.transaction():  # else at the turn's end
            jobs.join(self._store, self._jobs[key], self._turn.id)

    async def joined(self, batch: Sequence[Job], *, cut_off: bool) -> Sequence[Job]:
        """The jobs of a turn that has ended: its batch, and those that joined it on the way."""
        if not self._jobs:
            return batch
        store, turn, progress = self._store, self._turn, self._progress()
        read = progress.steered
        if cut_off:
            read = await in_transcript(store, turn, self._agent, progress.session)
        settle(store, turn, read)
        return [job for job in store.jobs.of_turn(turn.id) if job.state is JobState.RUNNING]


def key_of(turn: Turn, job: Job) -> str:
    """What the program knows a steering message by."""
    return str(uuid.uuid5(uuid.UUID(turn.process_tag), str(job.id)))


def of_turn(store: Store, turn: Turn) -> list[Job]:
    """The jobs that a turn has been offered. `/stop` may have ended some."""
    found = store.jobs.in_states(
        turn.thread_id, JobState.QUEUED, JobState.RUNNING, JobState.STOPPED
    )
    return [
        job
        for job in found
        if (job.executor, job.agent) == (Executor.AGENT, turn.agent)
        if job.steering is Steering.OFFERED
        or (job.steering, job.turn_id) == (Steering.READ, turn.id)
    ]


async def in_transcript(
    store: Store, turn: Turn, agent: Agent | None, session: str | None
) -> list[str]:
    """The keys of the messages that a turn had read when it was cut off."""
    if agent is None or session is None or agent.backend != turn.backend:
        return []
    keys, has_read = (
        [key_of(turn, job) for job in of_turn(store, turn)],
        backend(agent.backend).has_read,
    )
    return [key for key in keys if await asyncio.to_thread(has_read, agent, session, key)]


def settle(store: Store, turn: Turn, read: Collection[str]) -> None:
    """Record which offers the agent has read, now that it can read no more."""
    with store.transaction():
        for job in of_turn(store, turn):
            if key_of(turn, job) in read:
                jobs.join(store, job, turn.id)
            else:
                jobs.note_steering(store, job, Steering.NONE)
