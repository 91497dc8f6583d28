"""The end of a turn: one transaction that records it and queues its mail.

A running turn ends here, and so does one that the last run of the gateway left unfinished.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import structlog

from mailgate.agents.base import Failure, Outcome, RequestKind, Unavailable, Usage
from mailgate.agents.git import GitError
from mailgate.gateway.formatting import money, receipt
from mailgate.gateway.outbound import activity, answers, notices
from mailgate.gateway.outbound.reply import Draft, Writer, last_of
from mailgate.gateway.work import approvals, comments, holds, jobs, offers, snapshots
from mailgate.gateway.work.attempts import Stopped
from mailgate.gateway.work.directories import Workspace
from mailgate.gateway.work.holds import Account
from mailgate.mail.model import Content, Listed, commands
from mailgate.store.approvals import ApprovalState
from mailgate.store.comments import Comment
from mailgate.store.jobs import Job, JobState
from mailgate.store.messages import Message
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

    @property
    def outcome(self) -> TurnOutcome:
        if isinstance(self.result, Outcome):
            return TurnOutcome.ASKED if self.result.request else TurnOutcome.ANSWERED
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
        store, turn, result = self.writer.store, self.turn, ending.result
        mails = [store.messages.get(job.message_id) for job in self.batch]
        parent = last_of([*mails, *filter(None, [self.stop_mail])])
        draft = None
        reported: list[Comment] = []
        if ending.outcome is not TurnOutcome.HELD or changes.text or ending.said:
            draft, reported = await self._draft(ending, changes, mails, parent)
        with store.transaction():
            store.sessions.save(ending.session)
            store.turns.end(turn.id, ending.outcome, ending.usage.cost, ending.session)
            message = draft and self.writer.post(draft)
            for comment in reported:
                store.comments.report(comment, comment.state, comment.note)
                store.comments.mark_mailed(comment)
            self._end_jobs(ending)
            if isinstance(result, Outcome) and result.request and message:
                approvals.open_request(
                    store, turn, result.request, ending.access, message, parent.author
                )
            notices.withdraw_working(store, mails, turn.agent, turn.id)
        cost = ending.usage.cost
        log.info("turn ended", outcome=ending.outcome.value, cost=cost and money(cost))

    def _end_jobs(self, ending: Ending) -> None:
        store, began = self.writer.store, self.turn.started_at
        if self.account and isinstance(ending.result, Unavailable):
            holds.begin(store, self.account, ending.result, began)
            for job in self.batch:
                jobs.put_back(store, job, approval_used=ending.worked)
            return
        if self.account:
            holds.lift(store, self.account, began)
        for job in self.batch:
            jobs.end(store, job, _JOB_STATES[ending.outcome])

    async def _draft(
        self, ending: Ending, changes: Changes, mails: Sequence[Message], parent: Message
    ) -> tuple[Draft, list[Comment]]:
        """The turn's mail, and the comments that it reports on."""
        store, redact = self.writer.store, self.writer.config.redact
        agent, result = self.turn.agent, ending.result
        for_agents, document = "", changes.patch.decode(errors="replace")
        reported: list[Comment] = []
        if isinstance(result, Outcome):
            result = replace(result, text=redact(result.text))
            for_agents = answers.transcript(result)
            if changes.text:
                for_agents += f"\n\nIt changed:\n{changes.text}"
            if not result.request and (listed := comments.open_in(store, self.batch)):
                rest, reported = await asyncio.to_thread(comments.reported, result.text, listed)
                result = replace(result, text=rest or "Here is what became of your comments.")
            content = answers.answer(agent, result, self.turn.workdir)
            document = document or comments.diff_in(result.text)
        else:
            content = answers.with_words(self._cut_short(result), redact(ending.said))
        waits = ending.outcome is TurnOutcome.ASKED
        if account := activity.account(store.calls.of_turn(self.turn.id), waits=waits):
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
