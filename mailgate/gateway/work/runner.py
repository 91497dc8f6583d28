"""One turn, from its committed start until its mail is queued.

Whatever happens in between ends in a mail to the sender, and the turn is never run again unasked.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import structlog

from mailgate.agents.base import Failure, Outcome, Progress, TurnSpec
from mailgate.agents.driver import run_turn
from mailgate.agents.events import Event, Mark, Steered
from mailgate.agents.registry import backend
from mailgate.agents.spare import Spare
from mailgate.gateway.formatting import duration, money
from mailgate.gateway.outbound import activity
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.redaction import Redactor
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.work import jobs, progress_mail, questions, snapshots, steering
from mailgate.gateway.work.attempts import REBUILT, Attempts, Context, Stopped
from mailgate.gateway.work.blockers import Claim, Situation
from mailgate.gateway.work.briefing import Briefing, is_read_only
from mailgate.gateway.work.closer import Closer
from mailgate.gateway.work.directories import Workspace, agent_in
from mailgate.gateway.work.ending import Ending
from mailgate.gateway.work.holds import Account
from mailgate.gateway.work.limits import Limits
from mailgate.gateway.work.recorder import Recorder
from mailgate.gateway.work.reserve import Reserve
from mailgate.gateway.work.spares import Spares, remove_scratch
from mailgate.gateway.worker import until_stored
from mailgate.mail.sanitize import one_line
from mailgate.store.approvals import ApprovalState
from mailgate.store.database import StoreError
from mailgate.store.jobs import PLAIN, Job, Origin
from mailgate.store.messages import Message
from mailgate.store.notify import Topic
from mailgate.store.sessions import Session
from mailgate.store.turns import TurnOutcome
from mailgate.workspace.changes import Changes

log = structlog.get_logger()


class Runner:
    def __init__(
        self,
        config_file: ConfigFile,
        situation: Situation,
        batch: Sequence[Job],
        reserve: Reserve,
        spares: Spares,
        preparing: asyncio.Lock,
        situation_now: Callable[[], Situation],
    ) -> None:
        """Store the turn's start. Call this within a transaction, and then `run`."""
        store, config, first = situation.store, situation.config, batch[0]
        self._store, self._config, self._config_file = store, config, config_file
        self._batch, self._reserve, self._preparing = batch, reserve, preparing
        self._spares, self.settings = spares, config.settings
        self._mails = [store.messages.get(job.message_id) for job in batch]
        source, question = questions.source_of(store, first)
        agent = agent_in(store, config.settings, first.thread_id, first.agent)
        self._agent = agent = agent and questions.as_asked(agent, question)
        self.workspace = Workspace.of(
            store, config, first.thread_id, questions.first_asker(store, first)
        )
        self._account = Account.of(agent, self.workspace) if agent else None
        self._session = store.sessions.save(self._next_session(first))
        budgeted = agent is not None and backend(agent.backend).capabilities.budgeted
        self.turn = store.turns.start(
            self._session,
            spares.process_tag((first.thread_id, first.agent)),
            origin=first.origin,
            lead=source.lead if source else 0,
            question_id=question.id if question else None,
            restriction=first.restriction,
            unattended=budgeted and jobs.is_unattended(store, first),
        )
        for job in batch:
            jobs.start(store, job, self.turn.id)

        self.stored = asyncio.Event()  # its end is in the store, though its program may still exit
        reporting = partial(
            Progress, on_session=self._opened, on_outcome=self._conclude, on_event=self._observe
        )
        self._attempts = Attempts(self._session, reporting)
        self._began = time.monotonic()
        self._result: asyncio.Future[Outcome | Failure] = asyncio.Future()
        self._scratch = config.home.scratch_of(first.thread_id, first.agent)
        self._limits = Limits(self.turn, self._attempts, self._scratch, situation_now)
        self._notes: list[str] = []
        self._redact = Redactor(config)
        self._recorder = Recorder(store, self.turn.id, self._redact)
        self._spare: Spare | None = None
        self._last_spec: TurnSpec | None = None
        self._offers = steering.Offers(store, self.turn, agent, lambda: self._attempts.progress)

    def _next_session(self, job: Job) -> Session:
        """The agent's session in this thread. It starts anew if the back end has changed."""
        last, now = self._store.sessions.get(job.thread_id, job.agent), time.time()
        name = self._agent.backend if self._agent else last.backend if last else ""
        session = last or Session(0, job.thread_id, job.agent, name, "", now)
        if session.backend != name:
            session = Session(session.id, job.thread_id, job.agent, name, "", now)
        return replace(
            session,
            backend=name,
            account=self._account.login if self._account else "",
            workdir=str(self.workspace.place),
            read_only=is_read_only(session, self._mails),
            used_at=now,
        )

    @property
    def claim(self) -> Claim:
        agent, progress = self._agent, self._attempts.progress
        doing = f"working for {duration(time.monotonic() - self._began)}"
        if progress.usage.cost is not None:
            doing += f", {money(progress.usage.cost)} so far"
        counts = agent and backend(agent.backend).capabilities.budgeted and not self.stored.is_set()
        return Claim(
            self.turn.thread_id,
            self.turn.agent,
            directories=(self.workspace.place,) if agent and agent.writes else (),
            account=self._account,
            cost=(progress.usage.cost or 0) if counts else None,
            unattended=self.turn.unattended,
            activity=doing,
            news=self._news,
            objection=self.objection,
        )

    def stop(self, asked_by: Message | None) -> None:
        """End the turn, for a `/stop` mail or else for the gateway's shutdown."""
        if not self._limits.halt.done():
            self._limits.halt.set_result(asked_by)

    @property
    def is_ending(self) -> bool:
        """Whether it is too late to stop it."""
        return self._result.done() or self._limits.halt.done()

    async def run(self) -> None:
        structlog.contextvars.bind_contextvars(
            mail=self._mails[-1].arrival_id, agent=self.turn.agent
        )
        log.info("turn started", turn=self.turn.id)
        about = (self._store, self._config_file, self.turn, self._mails[-1], self._news)
        announcing = asyncio.create_task(progress_mail.keep_up_to_date(*about))
        # The mail may leave before the program has. The session stays claimed until both are done.
        working = asyncio.create_task(self._work_to_result())
        result = await self._result
        announcing.cancel()
        if self._limits.stop_mail and not (isinstance(result, Outcome) and not result.request):
            result = Stopped("")  # it came just as the turn ended, and nothing may follow now
        await self._close(self._ending(result))
        await working
        if self._spare:
            await self._spare.aclose()
        await asyncio.to_thread(remove_scratch, self._scratch)

    def objection(self, job: Job) -> str:
        """Why a queued job needs a turn of its own."""
        if self._agent is None:
            return ""
        if {job.lane, self._batch[0].lane} != {PLAIN} or self.turn.question_id:
            return "Your mail never shares a turn with work that you did not ask for yourself."
        mail, read_only = self._store.messages.get(job.message_id), self._session.read_only
        return steering.objection(job, mail, self._mails[0], self._agent, read_only=read_only)

    def offer(self, job: Job) -> bool:
        """Have the agent given a job's mail. False if it cannot take any at this moment."""
        if self._attempts.progress.process is None or self.is_ending:
            return False
        self._offers.add(job)
        return True

    def _observe(self, event: Event) -> None:
        self._recorder.record(event, Path(self.turn.workdir))
        if event is Mark.HEARD:  # from now on it can be steered
            self._store.notifier.notify(Topic.JOBS)
        elif isinstance(event, Steered):
            self._offers.note_read(event.key)

    def _news(self) -> list[str]:
        progress = self._attempts.progress
        lines = [self._redact(line) for line in activity.to_do(progress.tasks)]
        if step := progress.activity[:10_000].replace(f"{self.turn.workdir}/", ""):
            lines.append(f"Latest step: {one_line(self._redact(step), 200)}")
        return lines

    def likely_next(self) -> TurnSpec | None:
        """The turn that a plain reply would begin, if its program can be started ahead."""
        last, progress, agent = self._last_spec, self._attempts.progress, self._agent
        result = self._result.result()
        if not (last and isinstance(result, Outcome)) or result.request or last.agent != agent:
            return None
        if self.turn.origin is not Origin.PERSON or self.turn.untrusted or self.turn.question_id:
            return None  # no reply is due soon
        # At `full`, starting the program runs the owner's hooks.
        if last.agent.access == "full" or not backend(last.agent.backend).prestart:
            return None
        return replace(
            last,
            process_tag=secrets.token_hex(16),
            progress=Progress(bookmarks=dict(progress.bookmarks)),
            session=progress.session,
            fork=False,
            decision=None,
            spare=None,
            budget=self._limits.budget(),
        )

    async def _work_to_result(self) -> None:
        try:
            self._conclude(await self._work())
        except Failure as error:
            self._conclude(error)
        except PermissionError as error:
            advice = "Check its owner and its permissions."
            self._conclude(Failure("A file could not be used.", advice, str(error)))
        except (OSError, StoreError) as error:
            self._conclude(Failure("A file could not be used.", "Is the disk full?", str(error)))
        except Exception as error:
            log.exception("the turn broke")
            self._conclude(Failure("It met a fault in mailgate.", "Its log has more.", repr(error)))

    def _conclude(self, result: Outcome | Failure) -> None:
        if not self._result.done():
            self._result.set_result(result)

    async def _work(self) -> Outcome:
        store, agent, workspace = self._store, self._agent, self.workspace
        self._spare = await self._spares.take((self.turn.thread_id, self.turn.agent))
        if agent is None:
            raise Failure("That agent is no longer in the config.", "Add it again.")
        async with self._preparing:
            workdir = await workspace.open()
            self._notes += workspace.notes
            if str(workdir) != self.turn.workdir:  # a project that is a part of its worktree
                store.turns.set_workdir(self.turn.id, str(workdir))
                self.turn = replace(self.turn, workdir=str(workdir))
                self._session = replace(self._session, workdir=str(workdir))
            await self._limits.run(workspace.set_up(workdir, self.turn.process_tag), agent)
            attachments = await workspace.attachments(workdir)
        if agent.writes:
            self._notes += await self._limits.run(
                snapshots.before_turn(workspace, self.turn), agent
            )
        briefing = Briefing(
            store=store,
            workspace=workspace,
            session=self._session,
            turn=self.turn,
            agent=agent,
            jobs=self._batch,
            mails=self._mails,
            attachments=attachments,
            scratch=self._scratch,
            budget=self._limits.budget(),
            preparing=self._preparing,
        )
        await self._limits.run(briefing.convert_attachments(), agent)
        if briefing.approval and briefing.lapse:
            store.approvals.close(briefing.approval, ApprovalState.LAPSED)
            self._notes.append(f"The request lapsed, so nothing was approved: {briefing.lapse}.")
        previous = store.turns.before(self.turn)
        passing_on = asyncio.create_task(self._offers.pass_on(briefing.steering))
        try:
            return await self._attempts.run(
                partial(self._attempt, briefing),
                remembers=backend(agent.backend).capabilities.remembers,
                failed_before=previous is not None and previous.outcome is TurnOutcome.FAILED,
            )
        finally:
            passing_on.cancel()

    async def _attempt(self, briefing: Briefing, context: Context) -> Outcome:
        spare = None if self._last_spec else self._spare
        if not spare:  # an earlier attempt, or a turn that was killed, may have left files
            await asyncio.to_thread(remove_scratch, self._scratch)
            self._scratch.mkdir(parents=True)
        spec, self._attempts.prompted_up_to = await briefing.spec(self._attempts.progress, context)
        self._last_spec = spec
        return await self._limits.run(run_turn(replace(spec, spare=spare)), spec.agent)

    def _opened(self, program_id: str) -> None:
        """Store a new session's id at once, so that it survives a crash."""
        if program_id != self._session.program_id:
            new = replace(self._session, program_id=program_id, must_fork=False, memory={})
            self._store.sessions.save(replace(new, heard_up_to=self._attempts.heard_before))

    def _ending(self, result: Outcome | Failure) -> Ending:
        attempts, progress = self._attempts, self._attempts.progress
        rebuilt = [REBUILT] if attempts.rebuilt and progress.worked else []
        return Ending(
            result,
            attempts.session_after(self._session),
            access=self._agent.access if self._agent else "",
            usage=progress.usage,
            seconds=time.monotonic() - self._began,
            worked=progress.worked,
            said=progress.said,
            follow_up=progress.follow_up if isinstance(result, Outcome) else None,
            notes=(*self._notes, *rebuilt, *activity.warnings(progress.gauges.values())),
        )

    async def _close(self, ending: Ending) -> None:
        """Store the turn's end, however long the disk is full."""
        tag, reserved = self.turn.process_tag, False

        async def close(ending: Ending, *, with_changes: bool) -> None:
            nonlocal reserved
            # With today's addresses: a secret may have been replaced while the turn ran.
            writer = Writer(self._store, self._config_file.current())
            try:
                batch = await self._offers.joined(
                    self._batch, cut_off=isinstance(ending.result, Failure)
                )
                closer = Closer(
                    writer, self.workspace, self.turn, batch, self._account, self._limits.stop_mail
                )
                await closer.close(ending, await closer.changes() if with_changes else Changes())
            except StoreError:
                if isinstance(ending.result, Outcome) and not reserved:
                    reserved = True
                    with suppress(OSError):
                        await asyncio.to_thread(self._reserve.keep, tag, ending)
                raise

        writes = self._agent is not None and self._agent.writes
        try:
            await until_stored(lambda: close(ending, with_changes=writes))
        except Exception as error:
            log.exception("the turn's mail broke")
            fault = Failure("Its answer met a fault in mailgate.", detail=repr(error))
            await until_stored(
                lambda: close(replace(ending, result=fault, said=""), with_changes=False)
            )
        self.stored.set()
        if reserved:
            await asyncio.to_thread(self._reserve.release, tag)
