"""The end of a turn: one transaction that records it and queues its mail.

A running turn ends here, and so does one that the last run of the gateway left unfinished.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import structlog

from mailgate.agents.base import Failure, Outcome, Unavailable
from mailgate.agents.git import GitError
from mailgate.gateway.formatting import clock, money
from mailgate.gateway.outbound import notices
from mailgate.gateway.outbound.reply import Writer, last_of
from mailgate.gateway.work import (
    approvals,
    chains,
    holds,
    jobs,
    questions,
    schedules,
    snapshots,
    unmailed,
)
from mailgate.gateway.work.directories import Workspace
from mailgate.gateway.work.ending import Ending
from mailgate.gateway.work.holds import Account
from mailgate.gateway.work.prompt import reports_nothing
from mailgate.gateway.work.report import Report
from mailgate.store.approvals import Approval
from mailgate.store.comments import Comment
from mailgate.store.jobs import Job, JobState, Origin
from mailgate.store.messages import Message
from mailgate.store.schedules import StoredSchedule
from mailgate.store.turns import Turn, TurnOutcome
from mailgate.workspace.changes import Changes

log = structlog.get_logger()

_JOB_STATES = {
    TurnOutcome.ANSWERED: JobState.DONE,
    TurnOutcome.ASKED: JobState.DONE,
    TurnOutcome.STOPPED: JobState.STOPPED,
    TurnOutcome.FAILED: JobState.FAILED,
}


@dataclass(frozen=True)
class Closer:
    """Ends one turn."""

    writer: Writer
    workspace: Workspace
    turn: Turn
    batch: Sequence[Job]
    account: Account | None = None  # if the turn's end says something about it
    stop_mail: Message | None = None

    async def changes(self, last_alive: float | None = None) -> Changes:
        """Put the directory in order after a turn that could write, and say what it changed."""
        tree, loan, notes = self.workspace.worktree, self.workspace.loan, []
        if tree and tree.checked_out.exists():
            with suppress(GitError, OSError):
                if other := await asyncio.to_thread(tree.return_to_branch):
                    notes.append(f"It had checked out {other}, and is back on its own branch.")
        changes = await snapshots.after_turn(self.workspace.config.home, self.turn, last_alive)
        if loan:
            notes += [await asyncio.to_thread(loan.take_back), loan.others()]
        return replace(changes, trouble=" ".join(filter(None, (changes.trouble, *notes))))

    async def close(self, ending: Ending, changes: Changes) -> None:
        """Raises StoreError, and can then be called again."""
        store, result = self.writer.store, ending.result
        question = questions.question_of(store, self.turn)
        ends_advice = ending.outcome in (TurnOutcome.ANSWERED, TurnOutcome.FAILED)
        if isinstance(result, Outcome) and ending.outcome is TurnOutcome.CONSULTED:
            await self._close_with_question(ending, result, changes)
        elif question and ends_advice and questions.is_awaited(store, question):
            await self._close_with_advice(ending, question, changes)
        else:
            await self._close_with_mail(ending, changes)
        cost = ending.usage.cost
        log.info("turn ended", outcome=ending.outcome.value, cost=cost and money(cost))

    @property
    def _mails(self) -> list[Message]:
        return [self.writer.store.messages.get(job.message_id) for job in self.batch]

    def _end_turn(self, ending: Ending, outcome: TurnOutcome) -> None:
        store, turn = self.writer.store, self.turn
        store.sessions.save(ending.session)
        store.turns.end(turn.id, outcome, ending.usage.cost, ending.session)
        if self.account and outcome is not TurnOutcome.HELD:
            holds.lift(store, self.account, turn.started_at)
        if ending.follow_up:
            schedules.add_follow_up(store, turn, self.batch[-1].owner, ending.follow_up)

    def _withdraw_working(self) -> None:
        store, turn = self.writer.store, self.turn
        notices.withdraw_working(store, self._mails, questions.first_asker(store, turn), turn.id)

    async def _close_with_question(self, ending: Ending, result: Outcome, changes: Changes) -> None:
        assert result.request
        store, config, turn = self.writer.store, self.writer.config, self.turn
        notes = (*_notes(ending, changes), *self._what_follows(ending, ()))
        await unmailed.keep(store, config, turn, replace(result, notes=notes))
        request = replace(result.request, shown=config.redact(result.request.shown))
        access = "read" if ending.session.read_only else ending.access
        with store.transaction():
            self._end_turn(ending, TurnOutcome.CONSULTED)
            questions.ask(store, turn, request, access, self.batch, self._mails[-1])
            self._withdraw_working()

    async def _close_with_advice(
        self, ending: Ending, question: Approval, changes: Changes
    ) -> None:
        store, config, result = self.writer.store, self.writer.config, ending.result
        if isinstance(result, Outcome):
            text, files = result.text, result.files
        else:
            text, files = f"It could not answer. {result.cause}\n\n{ending.said}", ()
        text += f"\n\nIt changed:\n{changes.text}" if changes.text else ""
        await unmailed.keep(
            store, config, self.turn, Outcome("", files=files, notes=_notes(ending, changes))
        )
        with store.transaction():
            self._end_turn(ending, TurnOutcome.ADVISED)
            questions.answer(store, self.turn, question, config.redact(text.strip()))
            for job in self.batch:
                jobs.end(store, job, JobState.DONE)
            self._withdraw_working()

    async def _close_with_mail(self, ending: Ending, changes: Changes) -> None:
        store, config, turn = self.writer.store, self.writer.config, self.turn
        result, mails = ending.result, self._mails
        earlier = await unmailed.before(store, config, turn)
        if earlier.turns:
            together = await snapshots.across(config.home, [*earlier.turns, turn]) or changes
            changes = replace(together, trouble=together.trouble or changes.trouble)
        # This mail also answers those that the earlier turns have taken.
        taken = (job for each in earlier.turns for job in store.jobs.of_turn(each.id))
        answered = [*(store.messages.get(job.message_id) for job in taken), *mails]
        parent = last_of([*map(store.messages.as_mail, answered), *filter(None, [self.stop_mail])])
        steps = [] if self.stop_mail else list(chains.next_steps(store, turn, self.batch))
        draft = None
        reported: list[Comment] = []
        if changes.text or earlier.files or not self._is_silent(ending, earlier.said):
            ending = replace(ending, notes=(*ending.notes, *self._what_follows(ending, steps)))
            about = (self.workspace, turn, self.batch, mails, self.stop_mail, earlier)
            draft, reported = await Report(self.writer, *about).draft(ending, changes, parent)
        with store.transaction():
            self._end_turn(ending, ending.outcome)
            message = draft and self.writer.post(draft)
            if draft or ending.outcome is not TurnOutcome.HELD:
                unmailed.note_mailed(store, config, earlier, turn)
            for comment in reported:
                store.comments.report(comment, comment.state, comment.note)
                store.comments.mark_mailed(comment)
            self._end_jobs(ending)
            if isinstance(result, Outcome) and result.request and message:
                approvals.open_request(
                    store, turn, result.request, ending.access, message, parent.author
                )
            for step in steps if ending.outcome is TurnOutcome.ANSWERED else ():
                chains.take(store, step)
            if ending.outcome in (TurnOutcome.ANSWERED, TurnOutcome.FAILED):
                schedules.note_run(store, self._schedule, failed=isinstance(result, Failure))
            self._withdraw_working()

    @property
    def _schedule(self) -> StoredSchedule | None:
        is_scheduled = self.turn.origin is Origin.SCHEDULE
        return schedules.of_run(self.writer.store, self.turn.thread_id) if is_scheduled else None

    def _is_silent(self, ending: Ending, said_before: str) -> bool:
        """Whether there is nothing to tell, if no file has changed."""
        result = ending.result
        if isinstance(result, Failure):
            return ending.outcome is TurnOutcome.HELD and not ending.said
        if self.turn.origin is not Origin.SCHEDULE or result.request or result.files:
            return False
        return reports_nothing(f"{said_before}\n{result.text}")

    def _what_follows(self, ending: Ending, steps: Sequence[chains.Step]) -> Iterator[str]:
        for step in steps:
            if ending.outcome is TurnOutcome.FAILED:
                yield f"{step.agent} was to run next, and will not unless a /retry succeeds."
            else:
                yield f"Next: {step.agent}."
        if later := ending.follow_up:
            when = clock(schedules.follow_up_time(later))
            yield f"It looks again at {when}, unless you reply /stop."
        if ending.outcome is TurnOutcome.FAILED:
            yield from schedules.pause_notice(self._schedule)

    def _end_jobs(self, ending: Ending) -> None:
        store, began = self.writer.store, self.turn.started_at
        if self.account and isinstance(ending.result, Unavailable):
            holds.begin(store, self.account, ending.result, began)
            for job in self.batch:
                jobs.put_back(store, job, approval_used=ending.worked)
            return
        for job in self.batch:
            jobs.end(store, job, _JOB_STATES[ending.outcome])


def _notes(ending: Ending, changes: Changes) -> tuple[str, ...]:
    """For the footer of a later mail."""
    own = ending.result.notes if isinstance(ending.result, Outcome) else ()
    return (*own, *ending.notes, *filter(None, [changes.trouble]))
