"""One turn, from its committed start until its agent has ended.

Whatever happens in between ends in a mail to the sender, and the turn is never run again unasked.
"""

import asyncio
import os
import shutil
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import structlog

from mailgate.agents.base import Failure, Outcome, Progress, Unavailable
from mailgate.agents.driver import run_turn
from mailgate.agents.registry import backend, budgeted
from mailgate.config.settings import Agent
from mailgate.gateway.formatting import duration, money
from mailgate.gateway.outbound import answers
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.work import comments as review
from mailgate.gateway.work import snapshots
from mailgate.gateway.work.attempts import REBUILT, Context, Interrupted, Session
from mailgate.gateway.work.briefing import Briefing
from mailgate.gateway.work.directories import Workspace
from mailgate.gateway.work.ending import Closer, Ending, Stopped
from mailgate.gateway.work.holds import Holding, account_of
from mailgate.gateway.work.reserve import Reserve
from mailgate.gateway.worker import until_stored
from mailgate.gateway.working import announce
from mailgate.store.database import StoreError
from mailgate.store.threads import Message
from mailgate.store.turns import Job, TurnRecord
from mailgate.workspace.changes import Changes

log = structlog.get_logger()

Result = TypeVar("Result")

TICK = 1  # seconds


class Run:
    def __init__(
        self,
        writer: Writer,
        holding: Holding,
        reserve: Reserve,
        workspace: Workspace,
        record: TurnRecord,
        jobs: Sequence[Job],
        preparing: asyncio.Lock,
    ) -> None:
        self.workspace, self.record, self.agent = workspace, record, record.agent
        self._site, self._store = workspace.site, workspace.site.store
        self._writer, self._holding, self._reserve = writer, holding, reserve
        self._preparing = preparing
        self._jobs = jobs
        self._mails = [self._store.threads.message(job.message_id) for job in jobs]
        self._comments = review.take_up(self._store, record, self._mails[-1])
        self._settings = self._site.settings.agents.get(record.agent)
        self.account = account_of(self._settings, workspace) if self._settings else None
        self.writes = bool(self._settings and self._settings.writes)
        self.budgeted = bool(self._settings and budgeted(self._settings))
        self.over = False  # the agent has ended; only its mail is still to be queued
        reporting = partial(Progress, on_session=self._opened, on_outcome=self._conclude)
        self._session = Session(record, reporting)
        self._began = time.monotonic()
        self._halt: asyncio.Future[Message | None] = asyncio.Future()
        self._result: asyncio.Future[Outcome | Failure] = asyncio.Future()
        self._scratch = self._site.home.scratch / record.marker
        self._booked = False
        self._notes: list[str] = []

    def stop(self, asked_by: Message | None) -> None:
        """End the turn, for a `/stop` mail or else for the gateway's shutdown."""
        if not self._halt.done():
            self._halt.set_result(asked_by)

    @property
    def _stop_mail(self) -> Message | None:
        return self._halt.result() if self._halt.done() else None

    @property
    def cost(self) -> float:
        """What it has spent and the store does not have yet."""
        return 0 if self._booked else self._session.progress.usage.cost or 0

    def describe(self) -> str:
        progress = self._session.progress
        state = f"working for {duration(time.monotonic() - self._began)}"
        state += "" if progress.usage.cost is None else f", {money(progress.usage.cost)} so far"
        return f"{state} ({progress.activity})" if progress.activity else state

    async def run(self) -> None:
        structlog.contextvars.bind_contextvars(mail=self._mails[-1].arrival_id, agent=self.agent)
        log.info("turn started", turn=self.record.id)
        announcing = announce(self._site, self._writer, self.record, self._mails[-1])
        # The mail may leave before the program has. The session stays taken until both are done.
        working = asyncio.create_task(self._attempt())
        result = await self._result
        self.over = True
        announcing.cancel()
        if self._stop_mail and not (isinstance(result, Outcome) and not result.request):
            result = Stopped("")  # it came just as the turn ended, and nothing may follow now
        await self._close(self._ending(result))
        self._booked = True
        self._store.bell.ring()
        await working
        shutil.rmtree(self._scratch, ignore_errors=True)

    async def _attempt(self) -> None:
        try:
            self._conclude(await self._work())
        except Failure as error:
            self._conclude(error)
        except (OSError, StoreError) as error:
            self._conclude(Failure("A file could not be used.", "Is the disk full?", str(error)))
        except Exception as error:
            log.exception("the turn broke")
            self._conclude(Failure("It met a fault in mailgate.", "Its log has more.", repr(error)))

    def _conclude(self, result: Outcome | Failure) -> None:
        if not self._result.done():
            self._result.set_result(result)

    async def _work(self) -> Outcome:
        agent, record, workspace = self._settings, self.record, self.workspace
        if agent is None:
            raise Failure("That agent is no longer in the config.", "Add it again.")
        self._scratch.mkdir(parents=True)
        async with self._preparing:
            workdir = await workspace.open()
            if str(workdir) != record.workdir:  # a project that is a part of its worktree
                self._store.turns.set_workdir(record.id, str(workdir))
                self.record = record = replace(record, workdir=str(workdir))
            await self._limited(workspace.set_up(workdir, record.marker), agent)
            attachments = await workspace.attachments(workdir)
        if agent.writes:
            self._notes += await self._limited(snapshots.before_turn(workspace, record), agent)
        limits = (self._site.settings.budget.turn, self._holding.budget_left())
        briefing = Briefing(
            *(workspace, record, agent, self._jobs, self._mails, self._comments, workdir),
            attachments=attachments,
            scratch=self._scratch,
            budget=min((max(limit, 1e-4) for limit in limits if limit is not None), default=None),
        )
        if lapse := briefing.lapse():
            self._notes.append(f"The request lapsed, and your answer approved nothing: {lapse}.")
        return await self._session.run(
            partial(self._ask, briefing),
            remembers=backend(agent.backend).capabilities.remembers,
            failed_before=self._store.turns.outcome_before(record) == "failed",
        )

    async def _ask(self, briefing: Briefing, context: Context) -> Outcome:
        shutil.rmtree(self._scratch)  # of an earlier attempt
        self._scratch.mkdir()
        turn, self._session.told = await briefing.turn(self._session.progress, context)
        return await self._limited(run_turn(turn), turn.agent)

    def _opened(self, session: str) -> None:
        if session != self.record.session:
            with self._store.transaction():
                self._store.turns.set_session(self.record.id, session)
                self._store.turns.remember(self.record.id, self._session.heard_before, {})

    async def _limited(self, work: Coroutine[Any, Any, Result], agent: Agent) -> Result:
        """Run until done, stopped or out of time. Ticks are counted, so sleep is not."""
        task = asyncio.create_task(work)
        left = agent.timeout
        while left > 0 and not (task.done() or self._halt.done() or self._overspent()):
            waited: list[asyncio.Future[Any]] = [task, self._halt]
            await asyncio.wait(waited, timeout=min(left, TICK), return_when="FIRST_COMPLETED")
            left -= TICK
            with suppress(OSError):  # after a crash, this tells how long the turn was watched
                os.utime(self._scratch)
        if task.done():
            return task.result()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        if self._halt.done():
            raise Stopped("") if self._stop_mail else answers.cut_off("was shut down")
        if left > 0:
            raise Interrupted("The turn was stopped at the day's budget.", "Raise `budget.day`.")
        # A session that hangs before the model has answered may be beyond repair.
        kind = Interrupted if self._session.progress.worked else Failure
        raise kind(
            f"It timed out after {duration(agent.timeout)}. Its processes have been ended.",
            f"For longer work, raise `timeout` under `[agents.{self.agent}]`.",
        )

    def _overspent(self) -> bool:
        """True if parallel turns have used up the day's budget since this one began."""
        left = self._holding.budget_left() if self.cost else None
        return left is not None and left < 0

    def _ending(self, result: Outcome | Failure) -> Ending:
        session, progress = self._session, self._session.progress
        # A fork of a terminal's session that came to nothing is to be made again.
        borrowed = bool(self.record.borrowed) and progress.session in (None, self.record.session)
        rebuilt = [REBUILT] if session.rebuilt and progress.worked else []
        return Ending(
            result,
            session=self.record.session if borrowed else progress.session,
            borrowed=borrowed,
            heard_up_to=session.heard_up_to,
            memory={"totals": progress.totals, "bookmarks": progress.bookmarks},
            access=self._settings.access if self._settings else "",
            usage=progress.usage,
            seconds=time.monotonic() - self._began,
            said=progress.said,
            notes=(*self._notes, *rebuilt),
        )

    async def _close(self, ending: Ending) -> None:
        """Store the turn's end, however long the disk is full."""
        closer = Closer(
            self._writer, self.workspace, self.record, self._jobs, self._mails, self._comments
        )
        reserved = False

        async def close(ending: Ending, *, with_changes: bool) -> None:
            nonlocal reserved
            try:
                changes = await closer.changes() if with_changes else Changes()
                await closer.close(ending, changes, self._stop_mail, partial(self._hold, ending))
            except StoreError:
                if isinstance(ending.result, Outcome) and not reserved:
                    reserved = True
                    with suppress(OSError):
                        await asyncio.to_thread(self._reserve.keep, self.record.marker, ending)
                raise

        try:
            await until_stored(lambda: close(ending, with_changes=self.writes))
        except Exception as error:
            log.exception("the turn's mail broke")
            fault = Failure("Its answer met a fault in mailgate.", detail=repr(error))
            await until_stored(lambda: close(replace(ending, result=fault), with_changes=False))
        if reserved:
            await asyncio.to_thread(self._reserve.release, self.record.marker)

    def _hold(self, ending: Ending, parent: Message) -> None:
        """Hold the account and queue the mail again, or else lift what held the account."""
        if self.account is None:
            return
        if not isinstance(ending.result, Unavailable):
            self._holding.end(self.account, self.record.started_at)
            return
        self._holding.begin(self.account, ending.result, parent, self.agent)
        for job in self._jobs:  # an approval is good for one use
            approval = None if self._session.progress.worked else job.approval_id
            self._store.jobs.add(job.thread_id, job.message_id, job.agent, approval)
