"""Putting together what a back end needs for one turn, from the thread as it is stored."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mailgate.agents.base import Decision, Progress, TurnSpec
from mailgate.agents.registry import backend
from mailgate.config.settings import Agent
from mailgate.gateway.inbound import words
from mailgate.gateway.work import approvals
from mailgate.gateway.work import comments as review
from mailgate.gateway.work import prompt as prompts
from mailgate.gateway.work.approvals import Conditions
from mailgate.gateway.work.attempts import Context
from mailgate.gateway.work.directories import Workspace
from mailgate.store.items import Item
from mailgate.store.threads import Message
from mailgate.store.turns import Approval, Job, TurnRecord


@dataclass(frozen=True)
class Briefing:
    workspace: Workspace
    record: TurnRecord
    agent: Agent
    jobs: Sequence[Job]
    mails: Sequence[Message]
    comments: Sequence[Item]
    workdir: Path
    attachments: Path
    scratch: Path
    budget: float | None

    @property
    def _conditions(self) -> Conditions:
        return Conditions(str(self.workdir), self.agent.access)

    def lapse(self) -> str:
        """Why the approval that these mails give no longer holds; empty if it does."""
        approval, store = self._approval(), self.workspace.site.store
        if approval is None or not approval.allowed:
            return ""
        return approvals.conditions_of(store, approval).change_to(self._conditions)

    async def turn(self, progress: Progress, context: Context) -> tuple[TurnSpec, int]:
        """The turn, and the last message that its session will then have been told of."""
        site, record, project = self.workspace.site, self.record, self.workspace.project
        store, resume = site.store, context is Context.RESUMED
        heard = record.heard_up_to if resume else 0
        news = store.threads.messages(record.thread_id, after=heard)
        jobs = [job for job in store.jobs.of_thread(record.thread_id) if job.agent == record.agent]
        decision = self._decision()
        if decision and not (resume or decision.allowed):
            decision = None  # a new session has asked for nothing
        prompt = await self._prompt(news, jobs, decision, context)
        said = store.threads.texts(record.thread_id, "mail")
        named = await asyncio.to_thread(lambda: set().union(*map(words.hosts, said)))
        agent, tree = self._agent(jobs), self.workspace.worktree
        loan = self.workspace.loan
        turn = TurnSpec(
            agent=agent,
            prompt=prompt,
            instructions=prompts.instructions(record.agent, agent, loan.copy if loan else None),
            workdir=self.workdir,
            attachments=self.attachments,
            scratch=self.scratch,
            process_tag=record.marker,
            progress=progress,
            session=record.session if resume else None,
            fork=resume and bool(record.borrowed),
            decision=decision,
            hidden=self.workspace.hidden if backend(agent.backend).capabilities.confines else (),
            withheld=site.settings.secret_variables(),
            writable=project.writable if project else (),
            readable=project.readable if project else (),
            checkout=tree.project if tree else None,
            branches=await asyncio.to_thread(tree.branches) if tree and agent.writes else None,
            network=project.network if project else (),
            hosts=approvals.granted(store, record.thread_id, "fetch", self._conditions) | named,
            commands=approvals.granted(store, record.thread_id, "command", self._conditions),
            budget=self.budget,
        )
        # Resuming an approved call sends no prompt, so the news waits for the next turn.
        resumes_call = resume and decision and decision.allowed
        told = heard if resumes_call else max([heard, *(m.id for m in news)])
        return turn, told

    def _agent(self, jobs: list[Job]) -> Agent:
        """A forward without a note is not the sender's instruction, so nothing may change."""
        if not (self.agent.writes and backend(self.agent.backend).capabilities.confines):
            return self.agent
        orders = self._orders(jobs)
        silent = all(mail.forwarded and not words.own_lines(mail.text) for mail in orders)
        return self.agent.model_copy(update={"access": "read"}) if silent else self.agent

    def _orders(self, jobs: list[Job]) -> list[Message]:
        """The mails that the work is for. A verdict on a request only carries on earlier work."""
        store = self.workspace.site.store
        closing = {job.message_id for job in jobs if job.approval_id}
        for turn in sorted({job.turn_id for job in jobs if job.turn_id}, reverse=True):
            mails = (store.threads.message(job.message_id) for job in jobs if job.turn_id == turn)
            told = filter(prompts.worth_telling, mails)
            if orders := [m for m in told if not (m.id in closing and words.verdict(m.text))]:
                return orders
        return []

    def _approval(self) -> Approval | None:
        closed = next((job.approval_id for job in self.jobs if job.approval_id), None)
        return self.workspace.site.store.approvals.get(closed) if closed else None

    def _decision(self) -> Decision | None:
        if (approval := self._approval()) is None:
            return None
        decision = approvals.decision(approval)
        return replace(decision, allowed=False) if self.lapse() else decision

    async def _prompt(
        self, news: list[Message], jobs: list[Job], decision: Decision | None, context: Context
    ) -> str:
        store, resume = self.workspace.site.store, context is Context.RESUMED
        if resume and decision and decision.allowed:
            mail = self.mails[0]
            if not (words.typed_lines(mail.text)[1:] or mail.files or mail.forwarded):
                return ""
            earlier = []
        else:
            earlier = self._earlier(news, jobs, resume=resume)
        seen = (resume and self.mails[0].id <= self.record.heard_up_to) or words.verdict(
            self.mails[0].text
        )
        again = bool(seen) and store.jobs.ran_before(self.jobs[0])
        answered = {mail.id: answer for mail in self.mails if (answer := self._older_answer(mail))}

        def write() -> str:
            text = prompts.prompt(
                self.mails,
                earlier,
                self.attachments,
                answered=answered,
                again=again,
                brief=context is Context.BRIEF,
            )
            return text + review.listing(self.comments, self.workspace.loan)

        opening = ""
        if lapse := self.lapse():
            opening = f"Your last request has lapsed and was not carried out: {lapse}. "
            opening += "The answer below approves nothing. Say so, and ask again if need be.\n\n"
        elif decision and not decision.allowed:
            opening = "Your last request was not approved.\n\n"
        return opening + await asyncio.to_thread(write)

    def _earlier(self, news: list[Message], jobs: list[Job], *, resume: bool) -> list[Message]:
        """The context, less the agent's own mail, which reaches it as a job, now or later."""
        own = {job.message_id for job in jobs if not job.turn_id and not job.set_aside_at}
        own |= {job.message_id for job in jobs if resume and job.approval_id}
        own |= {mail.id for mail in self.mails}

        def is_own_answer(message: Message) -> bool:
            return message.kind in ("answer", "approval") and message.author == self.record.agent

        return [
            message
            for message in news
            if message.id not in own and prompts.worth_telling(message)
            if not (resume and is_own_answer(message))
        ]

    def _older_answer(self, mail: Message) -> Message | None:
        """The answer that a mail replies to, if its author has written another since."""
        threads = self.workspace.site.store.threads
        parent = threads.message(mail.parent_id) if mail.parent_id else None
        older = parent and parent.kind == "answer" and threads.answered_since(parent)
        return parent if older else None
