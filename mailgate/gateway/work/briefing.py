"""Putting together what a back end needs for one turn, from the thread as it is stored."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mailgate.agents.base import Decision, Failure, Progress, RequestKind, TurnSpec
from mailgate.agents.registry import backend
from mailgate.config.settings import Agent
from mailgate.gateway.offload import MAX_IN_THREAD, offload
from mailgate.gateway.work import (
    approvals,
    comments,
    conversion,
    prompt,
    questions,
    schedules,
    transcript,
    triggered,
)
from mailgate.gateway.work.attempts import Context
from mailgate.gateway.work.branches import Branch
from mailgate.gateway.work.directories import Workspace
from mailgate.gateway.work.prompt import Prompt
from mailgate.store.approvals import Approval
from mailgate.store.comments import Comment
from mailgate.store.intents import IntentKind
from mailgate.store.jobs import Job, JobState, Steering
from mailgate.store.messages import Message, MessageKind
from mailgate.store.sessions import Session
from mailgate.store.store import Store
from mailgate.store.turns import Turn
from mailgate.workspace.loan import Loan


def is_read_only(session: Session, mails: Sequence[Message]) -> bool:
    """Whether a turn only carries on with forwards that came without a note."""
    orders = [
        mail for mail in mails if mail.intent.kind in (IntentKind.PROMPT, IntentKind.COMMENTS)
    ]
    orders += [
        mail for mail in mails if mail.intent.kind is IntentKind.COMMAND and mail.intent.has_prompt
    ]
    return all(map(prompt.is_bare_forward, orders)) if orders else session.read_only


@dataclass(frozen=True)
class Briefing:
    store: Store
    workspace: Workspace
    session: Session  # as the turn found it
    turn: Turn
    agent: Agent
    jobs: Sequence[Job]  # as they were queued
    mails: Sequence[Message]
    attachments: Path
    scratch: Path
    budget: float | None
    preparing: asyncio.Lock  # held while writing files that the thread's turns share

    @cached_property
    def approval(self) -> Approval | None:
        """The request that these mails have closed."""
        closed = next((job.approval_id for job in self.jobs if job.approval_id), None)
        return self.store.approvals.get(closed) if closed else None

    @cached_property
    def lapse(self) -> str:
        """Why the approval that these mails give no longer holds; empty if it does."""
        if self.approval is None or not self.approval.allowed:
            return ""
        return approvals.lapse(self.store, self.approval, self.turn, self.agent.access)

    async def spec(self, progress: Progress, context: Context) -> tuple[TurnSpec, int]:
        """One attempt, and the last message that its session will then have been told of."""
        store, workspace, turn = self.store, self.workspace, self.turn
        project, tree, loan = workspace.project, workspace.worktree, workspace.loan
        resume, workdir = context is Context.RESUMED, Path(turn.workdir)
        agent = triggered.restricted(self.agent, turn.restriction, workspace, self.mails)
        if self.session.read_only and backend(agent.backend).capabilities.confines:
            agent = agent.model_copy(update={"access": "read"})
        decision = self._decision(resume=resume)
        intent = self.mails[0].intent
        if compact := intent.command == "/compact":
            if not resume:
                raise Failure("There is no session to compact.", "Simply write on.", retry=False)
            text, told = intent.argument, self.session.heard_up_to
        elif resume and decision and decision.allowed:
            # Resuming an approved call sends no prompt, so the news waits for the next turn.
            text, told = await self._with_approval(), self.session.heard_up_to
        else:
            last = store.messages.last(turn.thread_id)
            told = last.id if last else 0
            text = await self._prompt(context, told, decision)
        branch = Branch(workspace, workdir)
        standing = prompt.instructions(turn.agent, agent, loan.copy if loan else None)
        standing += f"\n\n{prompt.UNTRUSTED}" if turn.untrusted else ""
        in_git = await asyncio.to_thread(branch.instructions, agent)
        if decision and decision.allowed and decision.request.kind is RequestKind.HOST:
            text = prompt.hosts_opened(decision.request.shown) + text
        granted = approvals.granted(store, turn)
        spec = TurnSpec(
            agent=agent,
            prompt=text,
            instructions=f"{standing}\n\n{in_git}".strip(),
            workdir=workdir,
            attachments=self.attachments,
            scratch=self.scratch,
            process_tag=turn.process_tag,
            progress=progress,
            session=self.session.program_id if resume else None,
            fork=resume and self.session.must_fork,
            compact=compact,
            skills=tuple((m.intent.skill, m.intent.argument) for m in self.mails if m.intent.skill),
            decision=decision,
            hidden=workspace.hidden if backend(agent.backend).capabilities.confines else (),
            withheld=workspace.config.settings.secret_variables(),
            writable=workspace.writable,
            readable=project.readable if project else (),
            checkout=tree.project if tree else None,
            branches=await asyncio.to_thread(tree.branches) if tree and agent.writes else None,
            thread_branch=branch,
            network=(*(project.network if project else ()), *sorted(granted.network)),
            hosts=granted.fetches,
            declined_hosts=granted.declined,
            commands=granted.commands,
            tools=granted.tools,
            protected=schedules.protected_files(workspace.config.settings),
            colleagues=questions.colleagues(store, workspace.config.settings, turn, agent),
            no_schedule=self._no_schedule(),
            no_follow_up=schedules.no_follow_up(store, turn.thread_id),
            budget=self.budget,
            untrusted=turn.untrusted,
        )
        return spec, told

    def _no_schedule(self) -> str:
        """Later work would have the agent's whole level, which such a turn has not."""
        if self.turn.untrusted or self.turn.question_id or self.session.read_only:
            return "Only a turn on the sender's own words can schedule work. Suggest it instead."
        return ""

    async def convert_attachments(self) -> None:
        """Make readable copies of the files that the prompt will name. This can take minutes."""
        last = self.store.messages.last(self.turn.thread_id)
        news = self._news(last.id if last else 0, resume=bool(self.session.program_id))
        await self._provide_files([*self.mails, *prompt.fitting(news)[0]])

    async def _provide_files(self, mails: Sequence[Message]) -> None:
        workspace = self.workspace
        if any(mail.files for mail in mails):
            await conversion.make_copies(workspace.paths, mails, workspace.config.secret_holders)
            async with self.preparing:
                await workspace.attachments(Path(self.turn.workdir))

    async def steering(self, job: Job) -> str:
        """The text of a mail that arrives during the turn."""
        mail = self.store.messages.get(job.message_id)
        await self._provide_files([mail])
        new = Prompt(self.store.spool, self.attachments, [mail])
        return await self._written(new, comments.open_in(self.store, [job]))

    def _decision(self, *, resume: bool) -> Decision | None:
        if self.approval is None:
            return None
        allowed = self.approval.allowed and not self.lapse
        if not (resume or allowed):  # a new session has asked for nothing
            return None
        return Decision(approvals.request_of(self.approval), allowed, self.approval.answer)

    async def _with_approval(self) -> str:
        """What goes along with an approved call: the mail, if it holds more than its verdict."""
        mail = self.mails[0]
        if self.approval and self.approval.kind == RequestKind.AGENT:
            return ""  # its mail is the one that the agent was already working on
        if not (mail.intent.has_trailing_text or mail.files or mail.forwarded):
            return ""
        return await self._written(Prompt(self.store.spool, self.attachments, [mail]), ())

    async def _prompt(self, context: Context, up_to: int, decision: Decision | None) -> str:
        store, first = self.store, self.mails[0]
        resume, brief = context is Context.RESUMED, context is Context.BRIEF
        earlier, complete = prompt.fitting(self._news(up_to, resume=resume))
        if brief and earlier:
            earlier, complete = [], False
        whole_thread = None
        if not complete:
            async with self.preparing:
                whole_thread = await transcript.bring_up_to_date(
                    store, self.turn.thread_id, self.attachments
                )
        heard = first.id <= self.session.heard_up_to or self.jobs[0].steering is Steering.READ
        heard = heard and resume
        new = Prompt(
            store.spool,
            self.attachments,
            self.mails,
            earlier,
            whole_thread,
            answered={m.id: answer for m in self.mails if (answer := self._older_answer(m))},
            again=bool(self.jobs[0].turn_id) and (heard or first.intent.kind is IntentKind.VERDICT),
            brief=brief,
        )
        opening = ""
        if resume and self.session.must_fork and self.session.forked_from:
            opening = prompt.forked(self.turn.workdir, self.attachments)
        if self.lapse:
            opening = f"Your last request has lapsed and was not carried out: {self.lapse}. "
            opening += "The answer below approves nothing. Say so, and ask again if need be.\n\n"
        elif decision and not decision.allowed:
            opening = "Your last request was not approved.\n\n"
        return opening + await self._written(new, comments.open_in(store, self.jobs))

    async def _written(self, new: Prompt, listed: Sequence[Comment]) -> str:
        size = sum(MAX_IN_THREAD + 1 if mail.overflow else 0 for mail in new.mails)
        size += comments.size_of(*(comment.file for comment in listed))
        settings = self.workspace.config.settings
        mails = [triggered.without_robots_subject(self.store, settings, mail) for mail in new.mails]
        return await offload(size, _text, replace(new, mails=mails), listed, self.workspace.loan)

    def _news(self, up_to: int, *, resume: bool) -> Iterator[Message]:
        """What the session has not been told, newest first, less the mails that are its jobs."""
        store, name, thread = self.store, self.turn.agent, self.turn.thread_id
        waiting = store.jobs.in_states(thread, JobState.QUEUED, JobState.RUNNING)
        own = {job.message_id for job in waiting if job.agent == name}
        heard = self.session.heard_up_to if resume else 0
        for message in store.messages.history(thread, after=heard, before=up_to + 1):
            known = resume and self._is_in_session(message)
            if prompt.is_for_agents(message) and message.id not in own and not known:
                yield message

    def _is_in_session(self, message: Message) -> bool:
        """Whether the session wrote a message, or got it during a turn or as a verdict."""
        name = self.turn.agent
        if message.kind is MessageKind.ADVICE and (asked := self.store.messages.parent_of(message)):
            return name in (message.author, asked.author)
        if message.is_ours:
            return message.author == name and message.kind is not MessageKind.UNDO
        jobs = self.store.jobs.of_message(message.id)
        return any(
            job.steering is Steering.READ or (job.approval_id and job.state is JobState.DONE)
            for job in jobs
            if job.agent == name
        )

    def _older_answer(self, mail: Message) -> Message | None:
        """The answer that a mail replies to, if the thread has had another since."""
        parent = self.store.messages.parent_of(mail)
        if (
            parent
            and parent.kind is MessageKind.ANSWER
            and self.store.messages.answered_since(parent)
        ):
            return parent
        return None


def _text(new: Prompt, listed: Sequence[Comment], loan: Loan | None) -> str:
    return new.text() + comments.listing(listed, loan)
