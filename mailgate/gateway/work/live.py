"""The gateway's side of live sessions and reviews: signals, answers, and notices of silence."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import structlog

from mailgate.agents import terminals
from mailgate.agents.base import Failure
from mailgate.agents.process import is_running
from mailgate.gateway.formatting import duration
from mailgate.gateway.offload import offload
from mailgate.gateway.outbound.changes import with_changes_in_thread
from mailgate.gateway.outbound.reply import Writer, first_mail
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.work import comments, conversion, items, jobs, live_changes, series
from mailgate.gateway.work.scheduler import RECHECK_SECONDS
from mailgate.mail.model import Content, Verbatim
from mailgate.mail.sanitize import one_line
from mailgate.store.comments import CommentState
from mailgate.store.jobs import Executor, Job, JobState
from mailgate.store.live_sessions import LiveSession
from mailgate.store.messages import MessageKind
from mailgate.store.notify import Topic
from mailgate.store.reviews import Review
from mailgate.store.store import Store
from mailgate.workspace.paths import ThreadPaths

log = structlog.get_logger()

MAX_CAUSE = 300  # characters of a program's own words in a notice

_SILENCE = "silence"  # in `Job.told`
_INVITATION = """**{agent}** asks you to review this file. Reply, and type each comment under the \
passage that it is about; words above or below the whole quote are about the whole file. \
The comments of one mail are worked on together."""


@dataclass(frozen=True)
class _FailedSignal:
    terminal: dict[str, str]
    cause: str
    pause: float
    due: float


class LiveWorker:
    def __init__(self, store: Store, config_file: ConfigFile) -> None:
        self._store = store
        self._config_file = config_file
        self._failed: dict[str, _FailedSignal] = {}  # by session

    async def work(self) -> float | None:
        store, writer = self._store, Writer(self._store, self._config_file.current())
        for review in store.reviews.asked():
            await self._invite(writer, review)
        for job in map(store.jobs.get, store.comments.jobs_with_unmailed_reports()):
            if job.state is not JobState.RUNNING or not store.comments.open_in(job.id):
                await self._answer(writer, job)
        series_wait = items.series_wait(store)
        sessions, queued = store.live_sessions.all(), list(store.jobs.queued(Executor.LIVE))
        queued = [job for job in queued if not series.awaited(store, job.message_id)]
        waits = [await self._signal(writer, session, queued) for session in sessions.values()]
        running = store.jobs.running(Executor.LIVE)
        # Mail waits without a notice behind work that the session is not overdue with.
        busy = {job.agent for job in running if not job.told}
        stranded = writer.config.settings.agents
        for job in (*running, *queued):
            if job.state is JobState.QUEUED and job.agent in stranded:
                self._return(writer, job)
            elif not job.told and (job.state is JobState.RUNNING or job.agent not in busy):
                waits.append(await self._watch(writer, job, sessions.get(job.agent)))
        waits.append(series_wait)
        waits.append(RECHECK_SECONDS if queued else None)  # the config may take a session's name
        return min(filter(None, waits), default=None)

    async def _invite(self, writer: Writer, review: Review) -> None:
        store = self._store
        thread = store.threads.get(review.thread_id)
        addressing = writer.config.addressing.get(thread.transport)
        # The footer parts words below the whole quote from words on the file's last passage.
        footer = (f"{review.agent} · end of the file",)
        content = Content("notice", _INVITATION.format(agent=review.agent), footer=footer)
        try:
            size = comments.size_of(review.path)
            content, document = await offload(size, comments.with_file, content, review.path)
        except OSError as error:
            details = (Verbatim("Details", f"{review.path}: {error}"),)
            content, document = (
                Content("failure", "The file to review could not be read.", details),
                "",
            )
        reader = addressing.senders[0] if addressing else ""
        parent = first_mail(thread, f"Review: {Path(review.path).name}", reader, review.agent)
        earlier = (
            m for m in store.messages.newest_first(thread.id) if m.kind is not MessageKind.WORKING
        )
        if last := next(earlier, None):
            ancestors = [each.header_id for each in store.messages.ancestors(last)]
            parent = replace(parent, header_id=last.header_id, refs=tuple(ancestors[:0:-1]))
        draft = await writer.draft(parent, content, review.agent, document=document)
        with store.transaction():
            writer.post(draft)
            store.reviews.mailed(review)

    async def _answer(self, writer: Writer, job: Job) -> None:
        """Mail what a session has reported on a job, and end the job if that is all of it."""
        store, mail = self._store, self._store.messages.get(job.message_id)
        unmailed = (each for each in store.comments.of_job(job.id) if not each.mailed)
        reported = [each for each in unmailed if each.state is not CommentState.OPEN]
        if not reported:
            return
        plain = [each for each in reported if not each.anchor]
        skipped = f"**{job.agent}** skipped this. "
        notes = [(skipped if c.state is CommentState.DISMISSED else "") + c.note for c in plain]
        text = writer.config.redact("\n\n".join(notes).strip())
        otherwise = "Done." if plain else "Here is what became of your comments."
        revision = store.live_sessions.revision(job.id)
        changes, gaps = await asyncio.to_thread(live_changes.compare, writer.config.home, revision)
        no_undo = "/undo does not take these changes back." if changes.text else ""
        paths = ThreadPaths(writer.config.home, store.threads.get(job.thread_id).token)
        mails = series.mails_of(store, job)
        problems = [problem for each in mails for problem in each.problems]
        problems += conversion.footer(paths.attachments, mails)
        footer = (f"{job.agent} · a live session", *problems, *filter(None, (gaps, no_undo)))
        content, document = Content("answer", text or otherwise, footer=footer), ""
        content = await with_changes_in_thread(content, changes, f"{job.agent}-{job.id}")
        if anchored := [each for each in reported if each.anchor]:
            content, document = await comments.with_outcomes(store, content, anchored)
        document = document or changes.patch.decode(errors="replace") or comments.diff_in(text)
        draft = await writer.draft(mail, content, job.agent, document=document)
        with store.transaction():
            writer.post(draft)
            for comment in reported:
                store.comments.mark_mailed(comment)
            is_running_yet = store.jobs.get(job.id).state is JobState.RUNNING
            if is_running_yet and all(each.mailed for each in store.comments.of_job(job.id)):
                jobs.end(store, job, JobState.DONE)

    async def _signal(
        self, writer: Writer, session: LiveSession, queued: Sequence[Job]
    ) -> float | None:
        """Wake a session that is not waiting in `mailgate next`, if that can be done.

        If it fails, returns the seconds until it is tried again.
        """
        name, terminal = session.name, session.terminal
        new = [job for job in queued if job.agent == name and not job.signalled]
        last = self._failed.pop(name, None)
        if not new or not terminals.can_signal(terminal) or is_running(session.waiter):
            return None
        if name in writer.config.settings.agents:  # its `next` would be refused
            return None
        if last and last.terminal == terminal and (left := last.due - time.monotonic()) > 0:
            self._failed[name] = last
            return left
        try:
            await terminals.signal(terminal, items.signal_text(name))
        except Failure as error:
            log.warning("could not signal", name=name, cause=error.cause, why=error.detail)
            said = one_line(writer.config.redact(error.detail).replace("`", "").strip(), MAX_CAUSE)
            cause = f"{error.cause} `{said}`" if said else error.cause
            pause = items.longer_pause(last.pause if last else 0)
            self._failed[name] = _FailedSignal(terminal, cause, pause, time.monotonic() + pause)
            return pause
        with self._store.transaction():
            for job in new:
                jobs.note_signalled(self._store, job)
        return None

    def _return(self, writer: Writer, job: Job) -> None:
        """Give back mail for a session whose name has gone to an agent in the config."""
        text = (
            f"**{job.agent}** is now an agent in the config, so its terminal cannot take "
            "this mail, and nothing ran. Reply `/retry` if that agent is to have it."
        )
        with self._store.transaction():
            if self._store.jobs.get(job.id).state is JobState.QUEUED:
                writer.notice(self._store.messages.get(job.message_id), text, agent=job.agent)
                jobs.end(self._store, job, JobState.PARKED)

    async def _watch(self, writer: Writer, job: Job, session: LiveSession | None) -> float | None:
        """Tell the sender of a silence that has lasted too long, or say when it will have."""
        store = self._store
        due, text = self._silence(writer, job, session)
        if due > time.time():
            return due - time.time()
        await self._answer(writer, job)  # with what it has reported so far
        with store.transaction():
            if store.jobs.get(job.id) == job:  # otherwise it has moved on, and we are woken again
                writer.notice(store.messages.get(job.message_id), text, agent=job.agent)
                jobs.note_told(store, job, _SILENCE)
        store.notifier.notify(Topic.LIVE)
        return None

    def _silence(self, writer: Writer, job: Job, session: LiveSession | None) -> tuple[float, str]:
        """When a job is overdue, and what its sender is then told."""
        settings, name = writer.config.settings, job.agent
        queued_at, patience = job.due_at or 0, settings.live.listen_timeout
        take_back = "Reply `/stop` to take it back."
        if job.state is JobState.RUNNING:
            began = job.started_at or 0
            again = ", or reply `/retry` to hand over again what is still open"
            return began + settings.live.report_timeout, (
                f"**{name}** took your mail {duration(time.time() - began)} ago and has not "
                "reported on all of it. It may have done the work. Look in its terminal"
                f"{'' if name in settings.agents else again}."
            )
        if failed := self._failed.get(name):
            return queued_at + patience, (
                f"**{name}** could not be told of your mail. {failed.cause}\n\nYour mail is kept, "
                "and the signal is tried again. The session can also fetch it with "
                f"`mailgate next --as {name}`. {take_back}"
            )
        if session and (is_running(session.waiter) or terminals.can_signal(session.terminal)):
            return max(session.seen_at, queued_at) + patience, (
                f"**{name}** has not taken your mail: its session is busy, closed or waiting for "
                "an approval. Your mail is kept, and is handed over when the session goes on. "
                f"{take_back}"
            )
        return (session.seen_at if session else 0) + patience, (
            f"Nobody is listening as **{name}**. Your mail is kept, and is handed over when a "
            f"session runs `mailgate next --as {name}`. {take_back}"
        )
