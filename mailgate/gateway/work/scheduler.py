"""Starting the queued jobs that nothing blocks, and telling senders why the others wait.

Jobs start oldest first, except that a thread which has just started a turn goes to the back.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import structlog

from mailgate.config.settings import Settings
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.work import holds, jobs, questions
from mailgate.gateway.work.actions.registry import carry_out
from mailgate.gateway.work.blockers import (
    LASTING,
    Cause,
    Claim,
    Situation,
    blockers,
    directories_of,
    tell,
)
from mailgate.gateway.work.reserve import Reserve
from mailgate.gateway.work.runner import Runner
from mailgate.gateway.work.spares import Spares
from mailgate.store.database import StoreError
from mailgate.store.jobs import Executor, Job, JobState, Origin, Steering
from mailgate.store.notify import Topic
from mailgate.store.store import Store

log = structlog.get_logger()

BACKLOG_PATIENCE = 10  # seconds; a flood of mail must not keep all turns from starting
QUIET_SECONDS = 60  # for which a job may wait behind other work before its sender is told
RECHECK_SECONDS = 5  # for what ends without a notification: a killed terminal, an edited config

_SCHEDULED = (Executor.ACTION, Executor.AGENT)  # live sessions fetch their jobs themselves


class Scheduler:
    def __init__(self, store: Store, config_file: ConfigFile, reserve: Reserve) -> None:
        self._store = store
        self._config_file = config_file
        self._reserve = reserve
        self._runners: list[Runner] = []
        self._spares = Spares()
        self._stopping = False
        self._other_claims: list[Claim] = []  # of actions and clean-ups
        self._tasks: set[asyncio.Task[None]] = set()
        self._backlogs: dict[str, float] = {}  # until when each is waited for
        self._last_start: dict[
            int, int
        ] = {}  # by thread: the newest job when it last started a turn
        self._preparing: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)  # by thread
        self._last_told = 0.0
        self._looked_at: Job | None = None
        self.unchecked: set[int] = set()  # jobs that a provider's Sent folder may show to have run

    def situation(self) -> Situation:
        claims = [*(runner.claim for runner in self._runners), *self._other_claims]
        return Situation(self._store, self._config_file.current(), claims)

    def runners_in(self, thread: int) -> list[Runner]:
        """The thread's turns whose ends are not stored yet."""
        own = (each for each in self._runners if each.turn.thread_id == thread)
        return [each for each in own if not each.stored.is_set()]

    async def ended(self, thread: int) -> None:
        """Wait for the thread's turns that are ending, since a `/stop` has to see their result."""
        while ending := [each for each in self.runners_in(thread) if each.is_ending]:
            await ending[0].stored.wait()

    @contextmanager
    def claiming(self, claim: Claim) -> Iterator[None]:
        self._other_claims.append(claim)
        try:
            yield
        finally:
            self._release(claim)

    def _release(self, claim: Claim) -> None:
        self._other_claims.remove(claim)
        self._store.notifier.notify(Topic.JOBS)

    def catching_up(self, part: str, more: bool) -> None:
        """Note whether a part is working off a backlog. Jobs wait, as a `/stop` may be in it."""
        if more:
            self._backlogs.setdefault(part, time.monotonic() + BACKLOG_PATIENCE)
        elif self._backlogs.pop(part, None):
            self._store.notifier.notify(Topic.JOBS)

    async def work(self) -> float | None:
        if (patience := max(self._backlogs.values(), default=0) - time.monotonic()) > 0:
            return patience
        ends: list[float] = []
        while self._start_one(ends):
            await asyncio.sleep(0)
        self._spares.drop(self._is_stale)
        if not any(next(self._store.jobs.queued(kind), None) for kind in _SCHEDULED):
            return None
        for runner in self._runners:
            self._steer(runner, ends)
        await self._tell_overdue()
        return min([RECHECK_SECONDS, *(end - time.time() for end in ends if end > time.time())])

    async def stop(self) -> None:
        """End every turn, each with its notice, and let actions finish."""
        self._stopping = True
        for runner in self._runners:
            runner.stop(None)
        await asyncio.gather(*self._tasks, self._spares.stop(), return_exceptions=True)

    def _is_stale(self, thread: int, settings: Settings) -> bool:
        """Whether a spare process can be of no more use."""
        situation = self.situation()
        return (
            settings != situation.config.settings or holds.terminal_hold(thread) in situation.holds
        )

    def _steer(self, runner: Runner, ends: list[float]) -> None:
        """Offer a running turn the mail that waits for its agent, in order and as far as it may."""
        store, turn = self._store, runner.turn
        for job in store.jobs.in_states(turn.thread_id, JobState.QUEUED):
            if job.executor is Executor.ACTION or job.id in self.unchecked:
                return
            own = (job.executor, job.agent) == (Executor.AGENT, turn.agent)
            if not own or job.origin is not Origin.PERSON or job.steering is Steering.OFFERED:
                continue
            situation = self.situation()
            if (
                blocker := next(blockers(job, situation), None)
            ) is None or blocker.cause in LASTING:
                return
            if blocker.cause is Cause.SERIES:
                return
            if blocker.cause is Cause.OWN_TURN:
                # As with any sign of life, a short wait is not worth a mail.
                traits = situation.config.traits.get(runner.workspace.thread.transport)
                ends.append(due := (job.due_at or 0) + (traits.working_after if traits else 0))
                if time.time() >= due:
                    tell(Writer(store, situation.config), job, blocker)
                return
            if not runner.offer(job):
                return

    def _start_one(self, ends: list[float]) -> bool:
        """Whether a job has left the queue. One that breaks is parked, so that the rest move."""
        try:
            return self._start_action(ends) or self._start_turn(ends)
        except (StoreError, OSError):
            raise
        except Exception as error:
            if (job := self._looked_at) is None:
                raise
            log.exception("starting a job broke", job=job.id)
            text = f"Your mail met a fault in mailgate ({type(error).__name__}), and was not run."
            with self._store.transaction():
                jobs.end(self._store, job, JobState.PARKED)
                writer = Writer(self._store, self._config_file.current())
                writer.notice(self._store.messages.get(job.message_id), text, kind="failure")
            return True
        finally:
            self._looked_at = None

    def _can_start(self, job: Job, situation: Situation, ends: list[float]) -> bool:
        """If not, its sender is told of a lasting cause, whose end is added to `ends`."""
        self._looked_at = job
        if job.id in self.unchecked:
            return False
        if (blocker := next(blockers(job, situation), None)) is None:
            return True
        if blocker.cause in LASTING:
            tell(Writer(self._store, situation.config), job, blocker)
        ends += [blocker.until] if blocker.until else []
        return False

    def _start_action(self, ends: list[float]) -> bool:
        for queued in list(self._store.jobs.queued(Executor.ACTION)):
            situation = self.situation()
            with self._store.transaction():
                if not self._can_start(queued, situation, ends):
                    continue
                jobs.start(self._store, queued)
            claim = Claim(queued.thread_id, directories=directories_of(queued, situation))
            self._other_claims.append(claim)
            self._spawn(self._act(queued, claim))
            return True
        return False

    async def _act(self, job: Job, claim: Claim) -> None:
        try:
            await carry_out(self._store, self._config_file.current(), job)
        finally:
            self._release(claim)

    def _start_turn(self, ends: list[float]) -> bool:
        if next(self._store.jobs.queued(Executor.AGENT), None) is None:
            return False
        if not (situation := self.situation()).has_free_slot:
            return False
        # In one transaction, so that a terminal cannot take the thread between look and start.
        with self._store.transaction():
            if (job := self._next(situation, ends)) is None:
                return False
            self._looked_at = job
            runner = Runner(
                self._config_file,
                situation,
                self._batch(job),
                self._reserve,
                self._spares,
                self._preparing[job.thread_id],
                self.situation,
            )
        self._last_start[job.thread_id] = self._store.jobs.newest()
        self._runners.append(runner)
        self._spawn(self._run(runner))
        return True

    def _next(self, situation: Situation, ends: list[float]) -> Job | None:
        best, best_place = None, (0, False)
        seen = set()
        for job in self._store.jobs.queued(Executor.AGENT):
            if best and job.id > best_place[0]:
                break
            line = job.thread_id, job.agent, job.lane
            if line not in seen and self._can_start(job, situation, ends):
                behind = self._last_start.get(job.thread_id, 0)
                place = (max(job.id, behind), behind >= job.id)  # just after that job
                if best is None or place < best_place:
                    best, best_place = job, place
            seen.add(line)
        return best

    def _batch(self, job: Job) -> list[Job]:
        """The queued jobs that one turn takes together. An approved call goes on by itself."""
        store = self._store
        queued = store.jobs.in_states(job.thread_id, JobState.QUEUED)
        own = [each for each in queued if (each.executor, each.agent) == (job.executor, job.agent)]
        for approving in own:
            if approving.approval_id and store.approvals.get(approving.approval_id).allowed:
                after = (each for each in own if _goes_with(each, approving))
                return [approving, *(each for each in after if each.lane == approving.lane)]
        # The session stands at its request, so the job that has closed that goes first.
        lane = next((each.lane for each in own if each.approval_id), job.lane)
        own = [each for each in own if each.lane == lane]
        first = store.messages.get(own[0].message_id)

        def belongs(other: Job) -> bool:
            mail = store.messages.get(other.message_id)
            alone = mail.intent.command == "/compact" or questions.source_of(store, other)[1]
            return mail.readers == first.readers and not alone

        return list(takewhile(belongs, own)) or own[:1]

    async def _run(self, runner: Runner) -> None:
        thread = runner.turn.thread_id
        try:
            await runner.run()
        finally:
            self._runners.remove(runner)
            self._store.notifier.notify(Topic.JOBS)
        if all(each.turn.thread_id != thread for each in self._runners):
            async with self._preparing[thread]:  # the next turn may be about to copy them again
                if all(each.turn.thread_id != thread for each in self._runners):
                    await runner.workspace.remove_copied_attachments()
            if not self._store.jobs.unfinished_in(thread):
                self._preparing.pop(thread, None)
                self._last_start.pop(thread, None)
                self._start_spare(runner)

    def _start_spare(self, runner: Runner) -> None:
        """Only while nothing waits, so that it slows no real work."""
        if self._stopping or next(self._store.jobs.queued(Executor.AGENT), None):
            return
        if spec := runner.likely_next():
            key = runner.turn.thread_id, runner.turn.agent
            self._spares.start(key, spec, runner.settings)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _tell_overdue(self) -> None:
        """Tell the senders of jobs that have waited long, whatever they wait for."""
        if abs(time.time() - self._last_told) < RECHECK_SECONDS:
            return
        self._last_told = time.time()
        for number in self._store.jobs.untold(time.time() - QUIET_SECONDS):
            job, situation = self._store.jobs.get(number), self.situation()
            if job.state is JobState.QUEUED and (blocker := next(blockers(job, situation), None)):
                tell(Writer(self._store, situation.config), job, blocker)
            await asyncio.sleep(0)


def _goes_with(job: Job, approving: Job) -> bool:
    """Whether it is that job's `/retry`, or has waited with it for another agent's answer."""
    same = job.approval_id == approving.approval_id and job.id != approving.id
    return same or job.parent_id == approving.id
