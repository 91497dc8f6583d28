"""Putting together what a back end needs for one turn, from the thread as it is stored."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mailgate.agents.backend import Decision, Progress, Turn
from mailgate.agents.backends import backend
from mailgate.config.settings import Agent
from mailgate.gateway import approvals, prompts, review, words
from mailgate.gateway.workspace import Workspace
from mailgate.store.items import Item
from mailgate.store.threads import Message
from mailgate.store.turns import Job, TurnRecord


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

    async def turn(self, progress: Progress, *, resume: bool) -> tuple[Turn, int]:
        """The turn, and the last message that its session will then have been told of."""
        site, record, project = self.workspace.site, self.record, self.workspace.project
        store = site.store
        heard = record.heard_up_to if resume else 0
        news = store.threads.messages(record.thread_id, after=heard)
        jobs = [job for job in store.jobs.of_thread(record.thread_id) if job.agent == record.agent]
        decision = self._decision() if resume else None
        prompt = await self._prompt(news, jobs, heard, decision, resume=resume)
        asked = store.approvals.of_thread(record.thread_id)
        said = store.threads.texts(record.thread_id, "mail")
        named = await asyncio.to_thread(lambda: set().union(*map(words.hosts, said)))
        agent, tree = self._agent(jobs), self.workspace.worktree
        turn = Turn(
            agent=agent,
            prompt=prompt,
            instructions=prompts.instructions(record.agent, agent),
            workdir=self.workdir,
            attachments=self.attachments,
            scratch=self.scratch,
            marker=record.marker,
            progress=progress,
            session=record.session if resume else None,
            fork=resume and bool(record.borrowed),
            decision=decision,
            hidden=self.workspace.hidden if backend(agent.backend).CONFINES else (),
            withheld=site.settings.secret_variables(),
            writable=project.writable if project else (),
            readable=project.readable if project else (),
            checkout=tree.project if tree else None,
            branches=await asyncio.to_thread(tree.branches) if tree and agent.writes else None,
            network=project.network if project else (),
            hosts=approvals.granted(asked, "fetch") | named,
            commands=approvals.granted(asked, "command"),
            budget=self.budget,
        )
        # An approved call is not told the news, so that is still to come.
        told = heard if decision and decision.allowed else max([heard, *(m.id for m in news)])
        return turn, told

    def _agent(self, jobs: list[Job]) -> Agent:
        """A forward without a note is not the sender's instruction, so nothing may change."""
        if not (self.agent.writes and backend(self.agent.backend).CONFINES):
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

    def _decision(self) -> Decision | None:
        closed = next((job.approval_id for job in self.jobs if job.approval_id), None)
        store = self.workspace.site.store
        return approvals.decision(store.approvals.get(closed)) if closed else None

    async def _prompt(
        self,
        news: list[Message],
        jobs: list[Job],
        heard: int,
        decision: Decision | None,
        *,
        resume: bool,
    ) -> str:
        store, name = self.workspace.site.store, self.record.agent
        context = []
        if decision and decision.allowed:
            mail = self.mails[0]
            below = words.own_lines(mail.text)[1:] + words.signature(mail.text)
            if not (below or mail.files or mail.forwarded):
                return ""
        else:
            # Its own mail reaches it as a job, now or later; only what never did is context.
            own = {job.message_id for job in jobs if not job.turn_id and not job.set_aside_at}
            own |= {job.message_id for job in jobs if resume and job.approval_id}
            own |= {mail.id for mail in self.mails}
            context = [
                message
                for message in news
                if message.id not in own and prompts.worth_telling(message)
                if not (resume and message.kind != "mail" and message.author == name)
            ]
        seen = self.mails[0].id <= heard or words.verdict(self.mails[0].text)
        again = bool(seen) and store.jobs.ran_before(self.jobs[0])

        def write() -> str:
            text = prompts.prompt(self.mails, context, self.attachments, again=again)
            return text + review.listing(self.comments)

        declined = (
            "Your last request was not approved.\n\n" if decision and not decision.allowed else ""
        )
        return declined + await asyncio.to_thread(write)
