"""The end of a turn: one transaction that records it and queues its mail.

A running turn ends here, and so does one that the last run of the gateway left unfinished.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import structlog

from mailgate.agents.base import Failure, FollowUp, Outcome, RequestKind, Unavailable, Usage
from mailgate.agents.git import GitError
from mailgate.gateway.formatting import clock, money, receipt
from mailgate.gateway.outbound import activity, answers, notices
from mailgate.gateway.outbound.reply import Draft, Writer, last_of
from mailgate.gateway.work import (
    approvals,
    chains,
    comments,
    holds,
    jobs,
    offers,
    questions,
    schedules,
    snapshots,
    unmailed,
)
from mailgate.gateway.work.attempts import Stopped
from mailgate.gateway.work.directories import Workspace
from mailgate.gateway.work.holds import Account
from mailgate.gateway.work.prompt import NOTHING
from mailgate.mail.model import Content, Listed, commands
from mailgate.store.approvals import Approval, ApprovalState
from mailgate.store.comments import Comment
from mailgate.store.jobs import Job, JobState, Origin
from mailgate.store.messages import Message
from mailgate.store.schedules import StoredSchedule
from mailgate.store.sessions import Session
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
class Ending:
    """All that is known of a turn once its agent has ended."""

    result: Outcome | Failure
    session: Session  # that the next turn goes on with
    access: str = ""
    usage: Usage = field(default_factory=Usage)
    seconds: float | None = None  # not known after a crash
    worked: bool = True  # the turn may have had effects
    said: str = ""  # by an agent that then failed
    notes: tuple[str, ...] = ()
    follow_up: FollowUp | None = None

    @property
    def outcome(self) -> TurnOutcome:
        if isinstance(self.result, Outcome):
            if (request := self.result.request) is None:
                return TurnOutcome.ANSWERED
            return TurnOutcome.CONSULTED if request.kind == RequestKind.AGENT else TurnOutcome.ASKED
        if isinstance(self.result, Unavailable):
            return TurnOutcome.HELD
        return TurnOutcome.STOPPED if isinstance(self.result, Stopped) else TurnOutcome.FAILED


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

    async def _close_with_question(self, ending: Ending, result: Outcome, changes: Changes) -> None:
        assert result.request
        store, config, turn = self.writer.store, self.writer.config, self.turn
        await unmailed.keep(store, config, turn, replace(result, notes=_notes(ending, changes)))
        request = replace(result.request, shown=config.redact(result.request.shown))
        access = "read" if ending.session.read_only else ending.access
        with store.transaction():
            self._end_turn(ending, TurnOutcome.CONSULTED)
            questions.ask(store, turn, request, access, self.batch, self._mails[-1])
            notices.withdraw_working(store, self._mails, turn.agent, turn.id)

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
            notices.withdraw_working(store, self._mails, self.turn.agent, self.turn.id)

    async def _close_with_mail(self, ending: Ending, changes: Changes) -> None:
        store, config, turn, result = (
            self.writer.store,
            self.writer.config,
            self.turn,
            ending.result,
        )
        earlier = await unmailed.before(store, config, turn)
        if earlier.turns and (
            together := await snapshots.across(config.home, [*earlier.turns, turn])
        ):
            changes = replace(together, trouble=together.trouble or changes.trouble)
        # The mails that turns without a mail of their own have taken are answered by this one too.
        taken = (job for each in earlier.turns for job in store.jobs.of_turn(each.id))
        others = [mail for job in taken if not (mail := store.messages.get(job.message_id)).is_ours]
        mails = self._mails
        answered = (*others, *map(store.messages.as_mail, mails), *filter(None, [self.stop_mail]))
        parent = last_of(answered)
        steps = [] if self.stop_mail else list(chains.next_steps(store, turn, self.batch))
        draft = None
        reported: list[Comment] = []
        if changes.text or earlier.files or not self._is_silent(ending):
            ending = replace(ending, notes=(*ending.notes, *self._what_follows(ending, steps)))
            draft, reported = await self._draft(ending, changes, mails, parent, earlier)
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
            notices.withdraw_working(store, mails, turn.agent, turn.id)

    @property
    def _schedule(self) -> StoredSchedule | None:
        is_scheduled = self.turn.origin is Origin.SCHEDULE
        return schedules.of_run(self.writer.store, self.turn.thread_id) if is_scheduled else None

    def _is_silent(self, ending: Ending) -> bool:
        """Whether there is nothing to tell, if no file has changed."""
        result = ending.result
        if isinstance(result, Failure):
            return ending.outcome is TurnOutcome.HELD and not ending.said
        last_line = result.text.strip().rpartition("\n")[2].strip(" .*_`").upper()
        is_scheduled = self.turn.origin is Origin.SCHEDULE
        return is_scheduled and last_line in ("", NOTHING) and not (result.request or result.files)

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

    async def _draft(
        self,
        ending: Ending,
        changes: Changes,
        mails: Sequence[Message],
        parent: Message,
        earlier: unmailed.Unmailed,
    ) -> tuple[Draft, list[Comment]]:
        """The turn's mail, and the comments that it reports on."""
        store, redact = self.writer.store, self.writer.config.redact
        agent, result = self.turn.agent, ending.result
        for_agents, document = "", changes.patch.decode(errors="replace")
        reported: list[Comment] = []
        if isinstance(result, Outcome):
            result = replace(result, text=redact(f"{earlier.said}\n\n{result.text}".strip()))
            for_agents = answers.transcript(result)
            if changes.text:
                for_agents += f"\n\nIt changed:\n{changes.text}"
            if not result.request and (listed := comments.open_in(store, self.batch)):
                rest, reported = await asyncio.to_thread(comments.reported, result.text, listed)
                result = replace(result, text=rest or "Here is what became of your comments.")
            content = answers.answer(agent, result, self.turn.workdir)
            document = document or comments.diff_in(result.text)
        else:
            content = answers.with_words(
                self._cut_short(result), redact(f"{earlier.said}\n\n{ending.said}")
            )
        waits = ending.outcome is TurnOutcome.ASKED
        content = earlier.added_to(content)
        if earlier.cost:
            usage = replace(ending.usage, cost=earlier.cost + (ending.usage.cost or 0))
            ending = replace(ending, usage=usage)
        calls = [*earlier.calls, *store.calls.of_turn(self.turn.id)]
        if account := activity.account(calls, waits=waits):
            content = content.with_report(Listed("What it did", account))
        content = answers.with_changes(content, changes, f"turn-{self.turn.id}")
        if reported:
            content, revised = await comments.with_outcomes(store, content, reported)
            document = revised or document
        links = (*content.links, *commands(*await self._offers(ending, changes)))
        content = replace(content, links=links, footer=self._footer(content, ending, mails))
        fields = {"turn_id": self.turn.id, "text": for_agents, "document": document}
        return await self.writer.draft(parent, content, agent, **fields), reported

    def _cut_short(self, error: Failure) -> Content:
        agent = self.turn.agent
        if isinstance(error, Stopped):
            return answers.stopped(agent)
        if isinstance(error, Unavailable):
            return Content("notice", f"**{agent}** got this far before it had to wait.")
        return answers.failure(agent, error, self.writer.config.redact(error.detail))

    async def _offers(self, ending: Ending, changes: Changes) -> list[str]:
        """The commands that apply now. Those for the branch wait until a request is answered."""
        names = ["/undo"] if changes.text else []
        if ending.outcome not in (TurnOutcome.ASKED, TurnOutcome.HELD):
            place, has_patch = Path(self.turn.workdir), bool(changes.patch)
            names[:0] = await asyncio.to_thread(offers.for_work, self.workspace, place, has_patch)
        return names

    def _footer(
        self, content: Content, ending: Ending, mails: Sequence[Message]
    ) -> tuple[str, ...]:
        store, turn = self.writer.store, self.turn
        lines = receipt(turn.agent, turn.thread_id, ending.usage, ending.seconds)
        lines += [*activity.covered(mails), *content.footer, *ending.notes]
        closed = (store.approvals.get(job.approval_id) for job in self.batch if job.approval_id)
        if any(
            a.state is ApprovalState.SUPERSEDED and a.kind != RequestKind.QUESTION for a in closed
        ):
            lines.append("The request was declined, as it is by any reply but a plain yes.")
        lines += [problem for mail in mails for problem in mail.problems]
        if mails[0].intent.command == "/compact" and mails[0].intent.has_prompt:
            lines.append(answers.WORDS_BELOW)
        if self.stop_mail and self.stop_mail.intent.argument:
            lines.append(answers.WORDS_BESIDE)
        if (tree := self.workspace.worktree) and ending.access not in ("", "read"):
            lines.append(f"On the branch {tree.branch}")
        if ending.outcome is TurnOutcome.ASKED:
            queued = store.jobs.in_states(turn.thread_id, JobState.QUEUED)
            if any(job.agent == turn.agent for job in queued):
                lines.append("Your later mail waits until this is answered.")
        return tuple(lines)


def _notes(ending: Ending, changes: Changes) -> tuple[str, ...]:
    """For the footer of a later mail."""
    own = ending.result.notes if isinstance(ending.result, Outcome) else ()
    return (*own, *ending.notes, *filter(None, [changes.trouble]))
