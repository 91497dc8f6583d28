"""One turn, from its committed start to the transaction that ends it and queues its mail.

Whatever happens in between ends in a mail to the sender, and the turn is never run again unasked.
"""

import asyncio
import shutil
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, TypeVar

import structlog

from mailgate.agents.backend import Failure, Outcome, Progress, SessionLost, Unavailable
from mailgate.agents.backends import backend, budgeted
from mailgate.config.settings import Agent
from mailgate.gateway import answers, review
from mailgate.gateway.briefing import Briefing
from mailgate.gateway.figures import duration, money, receipt
from mailgate.gateway.holds import Holding
from mailgate.gateway.worker import until_stored
from mailgate.gateway.working import announce, withdraw
from mailgate.gateway.workspace import Workspace
from mailgate.gateway.writer import Writer, last_of
from mailgate.mail.model import Content
from mailgate.store.database import StoreError
from mailgate.store.threads import Message
from mailgate.store.turns import Job, TurnRecord
from mailgate.workspace.changes import Before, Changes

log = structlog.get_logger()

Result = TypeVar("Result")

TICK = 1  # seconds


class _Stopped(Failure):
    """By `/stop`."""


class Run:
    def __init__(
        self,
        writer: Writer,
        holding: Holding,
        workspace: Workspace,
        record: TurnRecord,
        jobs: Sequence[Job],
        preparing: asyncio.Lock,
    ) -> None:
        self.workspace, self.record, self.agent = workspace, record, record.agent
        self._site, self._store = workspace.site, workspace.site.store
        self._writer, self._holding, self._preparing = writer, holding, preparing
        self._jobs = jobs
        self._mails = [self._store.threads.message(job.message_id) for job in jobs]
        self._comments = review.take_up(self._store, record, self._mails[-1])
        self._settings = self._site.settings.agents.get(record.agent)
        self.writes = bool(self._settings and self._settings.writes)
        self.budgeted = bool(self._settings and budgeted(self._settings))
        self.over = False  # the agent has ended; only its mail is still to be queued
        self._progress = Progress(record.session, self._opened, self._conclude, **record.memory)
        self._heard_before = self._told = record.heard_up_to  # the last message, by its id
        self._began = time.monotonic()
        self._halt: asyncio.Future[Message | None] = asyncio.Future()
        self._result: asyncio.Future[Outcome | Failure] = asyncio.Future()
        self._scratch = self._site.home.scratch / record.marker
        self._before: Before | None = None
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
        return 0 if self._booked else self._progress.usage.cost or 0

    def describe(self) -> str:
        cost, activity = self._progress.usage.cost, self._progress.activity
        state = f"working for {duration(time.monotonic() - self._began)}"
        state += "" if cost is None else f", {money(cost)} so far"
        return f"{state} ({activity})" if activity else state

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
            result = _Stopped("")  # it came just as the turn ended, and nothing may follow now
        try:
            changes = await asyncio.to_thread(self._before.changes) if self._before else Changes()
            await until_stored(lambda: self._finish(result, changes))
        except Exception as error:
            log.exception("the turn's mail broke")
            fault = Failure("Its answer met a fault in mailgate.", detail=repr(error))
            await until_stored(lambda: self._finish(fault, Changes()))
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
            self._before = await asyncio.to_thread(Before, workdir, workspace.hidden, self._scratch)
        limits = (self._site.settings.budget.turn, self._holding.budget_left())
        briefing = Briefing(
            *(workspace, record, agent, self._jobs, self._mails, self._comments, workdir),
            attachments=attachments,
            scratch=self._scratch,
            budget=min((max(limit, 1e-4) for limit in limits if limit is not None), default=None),
        )
        if record.session and backend(agent.backend).REMEMBERS:
            with suppress(SessionLost):
                return await self._ask(briefing, resume=True)
            if record.heard_up_to or record.borrowed:
                self._notes.append("The session had expired, so it was rebuilt from the thread.")
        self._progress = Progress(None, self._opened, self._conclude)
        self._heard_before = 0
        return await self._ask(briefing, resume=False)

    async def _ask(self, briefing: Briefing, *, resume: bool) -> Outcome:
        turn, self._told = await briefing.turn(self._progress, resume=resume)
        return await self._limited(backend(turn.agent.backend).run(turn), turn.agent)

    def _opened(self, session: str) -> None:
        if session != self.record.session:
            with self._store.transaction():
                self._store.turns.set_session(self.record.id, session)
                self._store.turns.remember(self.record.id, self._heard_before, {})

    async def _limited(self, work: Coroutine[Any, Any, Result], agent: Agent) -> Result:
        """Run until done, stopped or out of time. Ticks are counted, so sleep is not."""
        task = asyncio.create_task(work)
        left = agent.timeout
        while left > 0 and not (task.done() or self._halt.done() or self._overspent()):
            waited: list[asyncio.Future[Any]] = [task, self._halt]
            await asyncio.wait(waited, timeout=min(left, TICK), return_when="FIRST_COMPLETED")
            left -= TICK
        if task.done():
            return task.result()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        if self._halt.done():
            raise _Stopped("") if self._stop_mail else answers.cut_off("was shut down")
        if left > 0:
            raise Failure("The turn was stopped at the day's budget.", "Raise `budget.day`.")
        raise Failure(
            f"It timed out after {duration(agent.timeout)}. Its processes have been ended.",
            f"For longer work, raise `timeout` under `[agents.{self.agent}]`.",
        )

    def _overspent(self) -> bool:
        """Its program knows the budget that was left at its start, not what others spend."""
        left = self._holding.budget_left() if self.cost else None
        return left is not None and left < 0

    async def _finish(self, result: Outcome | Failure, changes: Changes) -> None:
        store, record, progress = self._store, self.record, self._progress
        parent = last_of([*self._mails, *filter(None, [self._stop_mail])])
        held = isinstance(result, Unavailable)
        draft = None
        reports: review.Reports = {}
        if not held or changes.summary:
            content, text, document, reports = await self._mail(result, changes)
            draft = await self._writer.draft(
                parent, content, self.agent, turn_id=record.id, text=text, document=document
            )
        with store.transaction():
            if progress.session or not record.borrowed:
                store.turns.set_session(record.id, progress.session)
            else:  # the fork came to nothing, and is to be made again
                store.turns.set_session(record.id, record.session, borrowed=True)
            memory = {"totals": progress.totals, "bookmarks": progress.bookmarks}
            heard = self._told if progress.heard else self._heard_before
            store.turns.remember(record.id, heard if progress.session else 0, memory)
            store.turns.end(record.id, _outcome(result), progress.usage.cost)
            message = draft and self._writer.post(draft)
            review.close(store, self._comments, reports)
            if isinstance(result, Unavailable):
                self._holding.begin(record.backend, result, parent, self.agent)
                for job in self._jobs:
                    store.jobs.add(job.thread_id, job.message_id, job.agent)
            else:
                self._holding.end(record.backend, record.started_at)
            if isinstance(result, Outcome) and result.request and message:
                request = asdict(result.request)
                store.approvals.ask(
                    record.thread_id, message.id, self.agent, parent.author, request
                )
            withdraw(self._site, record, self._mails[-1])
        self._booked, cost = True, progress.usage.cost
        log.info("turn ended", outcome=_outcome(result), cost=cost and money(cost))

    async def _mail(
        self, result: Outcome | Failure, changes: Changes
    ) -> tuple[Content, str, str, review.Reports]:
        """The content, its text for other agents, what replies may comment on, and reports."""
        redact, text = self._site.redact, ""
        document = changes.patch.decode(errors="replace")
        reports: review.Reports = {}
        if isinstance(result, Outcome):
            result = replace(result, text=redact(result.text))
            text = answers.transcript(result)
            if self._comments and not result.request:
                rest, reports = review.reported(result.text, self._comments)
                result = replace(result, text=rest or "Here is what became of your comments.")
            content = answers.answer(self.agent, result, self.record.workdir)
            text += changes.summary and f"\n\nIt changed:\n{changes.summary}"
            document = document or review.diff_in(result.text)
        elif isinstance(result, _Stopped):
            content = answers.stopped(self.agent)
        elif isinstance(result, Unavailable):
            content = Content("notice", f"**{self.agent}** got this far before it had to wait.")
        else:
            detail = redact(result.detail)
            content = answers.failure(self.agent, Failure(result.cause, result.advice, detail))
        content = answers.with_changes(content, changes, self.record.id)
        if reports:
            items = [replace(item, **reports[item.id]) for item in self._comments]
            content, revised = await review.with_outcomes(self._store, content, items)
            document = revised or document
        return replace(content, footer=self._footer(content)), text, document, reports

    def _footer(self, content: Content) -> tuple[str, ...]:
        figures = receipt(self._progress.usage, time.monotonic() - self._began)
        lines = [" · ".join((self.agent, *figures, f"thread {self.record.thread_id}"))]
        lines += [*content.footer, *self._notes]
        closed = (self._store.approvals.get(j.approval_id) for j in self._jobs if j.approval_id)
        if any(each.answer == "declined" and each.request["kind"] != "question" for each in closed):
            lines.append("The request was declined, as it is by any reply but a plain yes.")
        lines += [problem for mail in self._mails for problem in mail.problems]
        if (tree := self.workspace.worktree) and self.writes:
            lines.append(f"On the branch {tree.branch}. Reply /merge to land it.")
        waiting = self._store.jobs.waiting_in(self.record.thread_id)
        if content.kind == "approval" and any(job.agent == self.agent for job in waiting):
            lines.append("Your later mail waits until this is answered.")
        return tuple(lines)


def _outcome(result: Outcome | Failure) -> str:
    if isinstance(result, Outcome):
        return "asked" if result.request else "answered"
    return {_Stopped: "stopped", Unavailable: "held"}.get(type(result), "failed")
