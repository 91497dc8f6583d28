"""The mail with which a turn ends: what the agent said, did and changed, and what comes next."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mailgate.agents.base import Failure, Outcome, RequestKind, Unavailable, Usage
from mailgate.gateway.formatting import receipt
from mailgate.gateway.outbound import activity, answers
from mailgate.gateway.outbound.changes import with_changes_in_thread
from mailgate.gateway.outbound.reply import Draft, Writer
from mailgate.gateway.work import (
    comments,
    conversion,
    offers,
    questions,
    unmailed,
)
from mailgate.gateway.work.attempts import Stopped
from mailgate.gateway.work.directories import Workspace
from mailgate.gateway.work.ending import Ending
from mailgate.mail.model import Content, Listed, commands
from mailgate.store.approvals import ApprovalState
from mailgate.store.comments import Comment
from mailgate.store.jobs import Job, JobState
from mailgate.store.messages import Message
from mailgate.store.turns import Turn, TurnOutcome
from mailgate.workspace.changes import Changes


@dataclass(frozen=True)
class Report:
    writer: Writer
    workspace: Workspace
    turn: Turn
    batch: Sequence[Job]
    mails: Sequence[Message]  # of those jobs
    stop_mail: Message | None
    earlier: unmailed.Unmailed

    async def draft(
        self, ending: Ending, changes: Changes, parent: Message
    ) -> tuple[Draft, list[Comment]]:
        """The turn's mail, and the comments that it reports on."""
        store, redact = self.writer.store, self.writer.config.redact
        agent, result, earlier = self.turn.agent, ending.result, self.earlier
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
            agent = questions.first_asker(store, self.turn)
            content = answers.with_words(
                self._cut_short(agent, result), redact(f"{earlier.said}\n\n{ending.said}")
            )
        waits = ending.outcome is TurnOutcome.ASKED
        content = earlier.added_to(content)
        if earlier.turns:  # their calls and tokens are not stored, so the footer gives none
            usage = Usage(cost=earlier.cost + (ending.usage.cost or 0) or None)
            ending = replace(ending, usage=usage, seconds=time.time() - earlier.turns[0].started_at)
        calls = [*earlier.calls, *store.calls.of_turn(self.turn.id)]
        if account := activity.account(calls, waits=waits):
            content = content.with_report(Listed("What it did", account))
        content = await with_changes_in_thread(content, changes, f"turn-{self.turn.id}")
        if reported:
            content, revised = await comments.with_outcomes(store, content, reported)
            document = revised or document
        links = (*content.links, *commands(*await self._offers(ending, changes)))
        content = replace(content, links=links, footer=self._footer(content, ending))
        fields = {"turn_id": self.turn.id, "text": for_agents, "document": document}
        return await self.writer.draft(parent, content, agent, **fields), reported

    def _cut_short(self, agent: str, error: Failure) -> Content:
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

    def _footer(self, content: Content, ending: Ending) -> tuple[str, ...]:
        store, turn, mails = self.writer.store, self.turn, self.mails
        lines = receipt(turn.agent, turn.thread_id, ending.usage, ending.seconds)
        lines += [*activity.covered(mails), *content.footer, *ending.notes]
        closed = (store.approvals.get(job.approval_id) for job in self.batch if job.approval_id)
        if any(
            a.state is ApprovalState.SUPERSEDED and a.kind != RequestKind.QUESTION for a in closed
        ):
            lines.append("The request was declined, as it is by any reply but a plain yes.")
        if turn.untrusted:
            lines.append("It worked on a robot's mail, within the trigger's limits.")
        lines += [problem for mail in mails for problem in mail.problems]
        lines += conversion.footer(self.workspace.paths.attachments, mails)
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
