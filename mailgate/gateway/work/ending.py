"""The end of a turn: one transaction that records it and queues its mail.

A running turn ends here, and so does one that the last run of the gateway left unfinished.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import structlog

from mailgate.agents.base import Failure, Outcome, Unavailable, Usage
from mailgate.agents.git import GitError
from mailgate.gateway.formatting import money, receipt
from mailgate.gateway.outbound import answers
from mailgate.gateway.outbound.reply import Writer, last_of
from mailgate.gateway.work import approvals, snapshots
from mailgate.gateway.work import comments as review
from mailgate.gateway.work.approvals import Conditions
from mailgate.gateway.work.attempts import Interrupted
from mailgate.gateway.work.directories import Workspace
from mailgate.gateway.working import withdraw
from mailgate.mail.model import Content
from mailgate.store.items import Item
from mailgate.store.threads import Message
from mailgate.store.turns import Job, TurnRecord
from mailgate.workspace.changes import Changes

log = structlog.get_logger()


class Stopped(Interrupted):
    """By `/stop`."""


@dataclass(frozen=True)
class Ending:
    """All that is known of a turn once its agent has ended."""

    result: Outcome | Failure
    # The session that the next turn goes on with.
    session: str | None
    borrowed: bool
    heard_up_to: int
    memory: dict[str, Any]
    access: str = ""
    usage: Usage = field(default_factory=Usage)
    seconds: float | None = None  # not known after a crash
    said: str = ""  # by an agent that then failed
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Closer:
    """Ends one turn."""

    writer: Writer
    workspace: Workspace
    record: TurnRecord
    jobs: Sequence[Job]
    mails: Sequence[Message]
    comments: Sequence[Item]

    async def changes(self, last_alive: float | None = None) -> Changes:
        """Put the directory in order after a turn that could write, and say what it changed."""
        tree, loan, notes = self.workspace.worktree, self.workspace.loan, []
        if tree and tree.checked_out.exists():
            with suppress(GitError, OSError):
                if other := await asyncio.to_thread(tree.return_to_branch):
                    notes.append(f"It had checked out {other}, and is back on its own branch.")
        changes = await snapshots.after_turn(self.workspace.site.home, self.record, last_alive)
        if loan:
            notes += [await asyncio.to_thread(loan.take_back), loan.others()]
        return replace(changes, trouble=" ".join(filter(None, (changes.trouble, *notes))))

    async def close(
        self,
        ending: Ending,
        changes: Changes,
        stop_mail: Message | None = None,
        also: Callable[[Message], None] = lambda parent: None,
    ) -> None:
        """`also` runs within the transaction, given the mail answered. Raises StoreError."""
        site, record, result = self.workspace.site, self.record, ending.result
        store = site.store
        parent = last_of([*self.mails, *filter(None, [stop_mail])])
        draft = None
        reports: review.Reports = {}
        if not isinstance(result, Unavailable) or changes.text or ending.said:
            content, text, document, reports = await self._mail(ending, changes)
            draft = await self.writer.draft(
                parent, content, record.agent, turn_id=record.id, text=text, document=document
            )
        with store.transaction():
            store.turns.set_session(record.id, ending.session, borrowed=ending.borrowed)
            store.turns.remember(record.id, ending.heard_up_to, ending.memory)
            store.turns.end(record.id, _outcome(result), ending.usage.cost)
            message = draft and self.writer.post(draft)
            review.close(store, self.comments, reports)
            also(parent)
            if isinstance(result, Outcome) and result.request and message:
                asked = approvals.to_store(
                    result.request, Conditions(record.workdir, ending.access)
                )
                store.approvals.ask(
                    record.thread_id, message.id, record.agent, parent.author, asked
                )
            withdraw(site, record, self.mails[-1])
        cost = ending.usage.cost
        log.info("turn ended", outcome=_outcome(result), cost=cost and money(cost))

    async def _mail(
        self, ending: Ending, changes: Changes
    ) -> tuple[Content, str, str, review.Reports]:
        """The content, its text for other agents, what replies may comment on, and reports."""
        site, agent, result = self.workspace.site, self.record.agent, ending.result
        text, document = "", changes.patch.decode(errors="replace")
        reports: review.Reports = {}
        if isinstance(result, Outcome):
            result = replace(result, text=site.redact(result.text))
            text = answers.transcript(result)
            if self.comments and not result.request:
                rest, reports = review.reported(result.text, self.comments)
                result = replace(result, text=rest or "Here is what became of your comments.")
            content = answers.answer(agent, result, self.record.workdir)
            text += changes.text and f"\n\nIt changed:\n{changes.text}"
            document = document or review.diff_in(result.text)
        elif isinstance(result, Stopped):
            content = answers.stopped(agent)
        elif isinstance(result, Unavailable):
            content = Content("notice", f"**{agent}** got this far before it had to wait.")
        else:
            content = answers.failure(agent, result, site.redact(result.detail))
        if isinstance(result, Failure):
            content = answers.with_words(content, site.redact(ending.said))
        content = answers.with_changes(content, changes, f"turn-{self.record.id}")
        if reports:
            items = [replace(item, **reports[item.id]) for item in self.comments]
            content, revised = await review.with_outcomes(site.store, content, items)
            document = revised or document
        footer = self._footer(content, ending, changes)
        return replace(content, footer=footer), text, document, reports

    def _footer(self, content: Content, ending: Ending, changes: Changes) -> tuple[str, ...]:
        store, record = self.workspace.site.store, self.record
        figures = () if ending.seconds is None else receipt(ending.usage, ending.seconds)
        lines = [" · ".join((record.agent, *figures, f"thread {record.thread_id}"))]
        lines += [*content.footer, *ending.notes]
        closed = (store.approvals.get(job.approval_id) for job in self.jobs if job.approval_id)
        if any(each.answer == "declined" and each.request["kind"] != "question" for each in closed):
            lines.append("The request was declined, as it is by any reply but a plain yes.")
        lines += [problem for mail in self.mails for problem in mail.problems]
        if changes.text:
            lines.append("Reply /undo to take these changes back.")
        if (tree := self.workspace.worktree) and ending.access not in ("", "read"):
            lines.append(f"On the branch {tree.branch}. Reply /merge to land it.")
        waiting = store.jobs.waiting_in(record.thread_id)
        if content.kind == "approval" and any(job.agent == record.agent for job in waiting):
            lines.append("Your later mail waits until this is answered.")
        return tuple(lines)


def _outcome(result: Outcome | Failure) -> str:
    if isinstance(result, Outcome):
        return "asked" if result.request else "answered"
    return {Stopped: "stopped", Unavailable: "held"}.get(type(result), "failed")
