"""The gateway's side of live sessions and reviews: signals, answers, and notices of silence."""

import asyncio
import time
from dataclasses import dataclass, replace
from pathlib import Path

import structlog

from mailgate.agents.base import Failure
from mailgate.agents.process import is_running
from mailgate.agents.terminals import queue_codex
from mailgate.gateway.formatting import duration
from mailgate.gateway.outbound.reply import Writer, opening
from mailgate.gateway.settings import Site
from mailgate.gateway.work import comments as review
from mailgate.gateway.work.items import waiting
from mailgate.mail.model import Content, Verbatim
from mailgate.mail.sanitize import one_line
from mailgate.store.items import Item, Listener, Review

log = structlog.get_logger()

FIRST_PAUSE = 2.0  # seconds until a failed signal is sent again; doubled each time
LONGEST_PAUSE = 300.0
MAX_CAUSE = 300  # characters of a program's own words in a notice

_INVITATION = """**{agent}** asks you to review this file. Reply, and type each comment under the \
passage that it is about; words above or below the whole quote are about the whole file. \
The comments of one mail are worked on together."""


def signal_text(name: str) -> str:
    """All that a signal says. The mail itself is fetched, and so never poses as the user."""
    return (
        f"Mail has come for {name}. Run `mailgate next --as {name}` to fetch it, do what it asks, "
        "and report with `mailgate done`. `mailgate skill` explains both."
    )


def longer(pause: float) -> float:
    """The pause after a failed signal, given the one before it, or 0."""
    return min(max(2 * pause, FIRST_PAUSE), LONGEST_PAUSE)


@dataclass(frozen=True)
class _Unsent:
    """A signal that failed."""

    wake: dict[str, str]
    cause: str
    pause: float
    due: float


class Live:
    def __init__(self, site: Site, writer: Writer) -> None:
        self._site = site
        self._store = site.store
        self._writer = writer
        self._unsent: dict[str, _Unsent] = {}  # by listener

    async def work(self) -> float | None:
        for asked in self._store.reviews.asked():
            await self._invite(asked)
        listeners, waits = self._store.listeners.all(), []
        for listener in listeners.values():
            waits.append(await self._signal(listener))
        batches: dict[tuple[int, str], list[Item]] = {}
        live = {item.id for item in self._store.items.live()}
        for item in self._store.items.open():
            # A session that has taken over an agent's name is handed that agent's items too.
            if item.id in live or item.agent not in self._site.settings.agents:
                batches.setdefault((item.message_id, item.agent), []).append(item)
        for (_, name), items in batches.items():
            if all(item.reported_at for item in items):
                await self._answer(items)
                continue
            busy = any(
                item.agent == name and item.fetched_at and not (item.reported_at or item.noticed_at)
                for batch in batches.values()
                for item in batch
            )
            waits.append(await self._watch(items, listeners.get(name), busy=busy))
        return min(filter(None, waits), default=None)

    async def _invite(self, asked: Review) -> None:
        store = self._store
        thread = store.threads.get(asked.thread_id)
        addressing = self._site.addressing.get(thread.transport)
        # The footer parts words below the whole quote from words on the file's last passage.
        text, footer = _INVITATION.format(agent=asked.agent), (f"{asked.agent} · end of the file",)
        content, document = Content("notice", text, footer=footer), ""
        try:
            content, document = await asyncio.to_thread(review.with_file, content, asked.path)
        except OSError as error:
            details = (Verbatim("Details", f"{asked.path}: {error}"),)
            content = Content("failure", "The file to review could not be read.", details)
        reader = addressing.senders[0] if addressing else ""
        parent = opening(thread, f"Review: {Path(asked.path).name}", reader, asked.agent)
        if earlier := store.threads.messages(thread.id):
            ids = tuple(message.message_id for message in earlier if message.kind != "working")
            parent = replace(parent, message_id=ids[-1], refs=ids[:-1])
        draft = await self._writer.draft(parent, content, asked.agent, document=document)
        with store.transaction():
            self._writer.post(draft)
            store.reviews.mailed(asked)
        store.bell.ring()

    async def _answer(self, items: list[Item]) -> None:
        agent, parent = items[0].agent, self._store.threads.message(items[0].message_id)
        plain = [item for item in items if not item.anchor]
        notes = [
            (f"**{agent}** skipped this. " if item.outcome == "skipped" else "") + item.note
            for item in plain
        ]
        text = self._site.redact("\n\n".join(notes).strip())
        otherwise = "Done." if plain else "Here is what became of your comments."
        footer = (f"{agent} · a live session", *parent.problems)
        content, document = Content("answer", text or otherwise, footer=footer), ""
        if comments := [item for item in items if item.anchor]:
            content, document = await review.with_outcomes(self._store, content, comments)
        document = document or review.diff_in(text)
        draft = await self._writer.draft(parent, content, agent, document=document)
        with self._store.transaction():
            self._writer.post(draft)
            for item in items:
                self._store.items.close(item)
        self._store.bell.ring()

    async def _signal(self, listener: Listener) -> float | None:
        """A waiting `mailgate next` hears the bell. Codex has to be told through its queue.

        If that fails, says when it is to be tried again.
        """
        name, wake = listener.name, listener.wake
        new = [item for item in waiting(self._store, name) if not item.signalled_at]
        last = self._unsent.pop(name, None)
        if not new or wake.get("kind") != "codex" or is_running(listener.waiter):
            return None
        if name in self._site.settings.agents:  # its `next` would be refused
            return None
        if last and last.wake == wake and (left := last.due - time.monotonic()) > 0:
            self._unsent[name] = last
            return left
        try:
            text = signal_text(name)
            await queue_codex(wake["program"], wake["target"], text, wake.get("home") or None)
        except Failure as error:
            log.warning("could not signal", name=name, cause=error.cause, why=error.detail)
            said = one_line(self._site.redact(error.detail).replace("`", "").strip(), MAX_CAUSE)
            cause = error.cause + f" `{said}`" * bool(said)
            pause = longer(last.pause if last else 0)
            self._unsent[name] = _Unsent(wake, cause, pause, time.monotonic() + pause)
            return pause
        with self._store.transaction():
            for item in new:
                self._store.items.signalled(item.id)
        return None

    async def _watch(
        self, items: list[Item], listener: Listener | None, *, busy: bool
    ) -> float | None:
        """Tell the sender of a silence that has lasted too long, or say when it will have."""
        limits, item = self._site.settings.live, next(i for i in items if not i.reported_at)
        configured = item.agent in self._site.settings.agents
        stranded = configured and not item.fetched_at
        if not stranded and (item.noticed_at or (busy and not item.fetched_at)):
            return None
        if item.fetched_at:
            due = item.fetched_at + limits.report_timeout
            text = (
                f"**{item.agent}** took your mail {duration(time.time() - item.fetched_at)} ago "
                "and has not reported on all of it. It may have done the work. Look in its terminal"
            ) + (
                "." if configured else ", or reply `/retry` to hand over again what is still open."
            )
        elif stranded:
            due = 0
            text = (
                f"**{item.agent}** is now an agent in the config, so its terminal cannot take "
                "this mail, and nothing ran. Send it again if that agent is to have it."
            )
        elif unsent := self._unsent.get(item.agent):
            due = item.requested_at + limits.listen_timeout
            text = (
                f"**{item.agent}** could not be told of your mail. {unsent.cause}\n\nYour mail is "
                "kept, and the signal is tried again. The session can also fetch it with "
                f"`mailgate next --as {item.agent}`. Reply `/stop` to take it back."
            )
        else:
            alert = listener and (is_running(listener.waiter) or listener.wake["kind"] == "codex")
            since = listener.seen_at if listener else 0
            due = (max(since, item.requested_at) if alert else since) + limits.listen_timeout
            text = (
                f"**{item.agent}** has not taken your mail: its session is busy, closed or waiting "
                "for an approval. Your mail is kept, and is handed over when the session goes on."
                if alert
                else f"Nobody is listening as **{item.agent}**. Your mail is kept, and is handed "
                f"over when a session runs `mailgate next --as {item.agent}`."
            ) + " Reply `/stop` to take it back."
        if due > time.time():
            return due - time.time()
        if reported := [each for each in items if each.reported_at]:
            await self._answer(reported)
        with self._store.transaction():
            if self._store.items.get(item.id) != item:  # it moved on meanwhile, and rang the bell
                return None
            parent = self._store.threads.message(item.message_id)
            self._writer.notice(parent, text, agent=item.agent)
            for each in items:
                self._store.items.noticed(each.id)
                if stranded:
                    self._store.items.close(each)
        self._store.bell.ring()
        self._site.wake("live")  # mail that waited behind this is now due its own notice
        return None
