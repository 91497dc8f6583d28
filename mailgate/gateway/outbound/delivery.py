"""Sending what the outbox holds, one transport's mail at a time. It never reruns an agent.

A temporary failure is retried without end, at growing intervals. A permanent one is retried once
as short plain text, and then stays whole in `mailgate status`. While the disk cannot take a send's
outcome, nothing more is sent: the same mail would leave again at every try.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import structlog

from mailgate.gateway.settings import Site
from mailgate.gateway.work.directories import refused_mail_of
from mailgate.gateway.worker import until_stored
from mailgate.mail.quotes.history import fingerprint
from mailgate.mail.render.compose import shorten
from mailgate.store.database import StoreError
from mailgate.store.outbox import Unsent
from mailgate.store.spool import write_durably
from mailgate.store.threads import Message
from mailgate.transports.base import Outgoing, Permanent, Temporary, Transport

log = structlog.get_logger()

LONGEST_PAUSE = 600
MAX_FAILURES = 3  # in a row, before the rest of a round is put off


class Courier:
    def __init__(self, site: Site, transport: Transport) -> None:
        self._site = site
        self._store = site.store
        self._transport = transport
        # By the loop's clock, which nobody can set. A restart tries everything at once.
        self._paused: dict[int, float] = {}
        self._bad_rounds = 0
        self.idle = asyncio.Event()

    async def work(self) -> float | None:
        self.idle.clear()
        now = asyncio.get_running_loop().time
        due = self._store.outbox.due(self._transport.name)
        self._paused = {number: self._paused[number] for number in due if number in self._paused}
        ready = [number for number in due if self._paused.get(number, 0) <= now()]
        failed, until = 0, 0.0
        for number in sorted(ready, key=lambda number: self._paused.get(number, 0)):
            if failed == MAX_FAILURES:  # it is the server, so spare it a login for each mail
                self._paused[number] = until - 1e-6  # and these go first next time
            elif unsent := self._store.outbox.get(number):
                if await self._send(unsent):
                    failed = self._bad_rounds = 0
                    if self._paused.pop(number, None):
                        self._paused = dict.fromkeys(self._paused, 1e-9)  # the outage is over
                else:
                    failed += 1
                    tries = min(max(unsent.attempts, self._bad_rounds), 30)
                    self._paused[number] = until = now() + min(1.4**tries, LONGEST_PAUSE)
        self._bad_rounds += failed == MAX_FAILURES
        self.idle.set()
        return min(self._paused.values()) - now() if self._paused else None

    async def _send(self, unsent: Unsent) -> bool:
        """Try once, and say whether that settled it."""
        store, transport = self._store, self._transport
        message = store.threads.message(unsent.message_id)
        mail = message.parent_id and store.threads.message(message.parent_id).arrival_id
        about = log.bind(mail=mail, kind=message.kind, agent=message.author)
        kept = store.outbox.raw(unsent.id)
        readers = tuple(filter(self._site.addressing[transport.name].person, unsent.recipients))
        if unsent.recipients and not readers:
            cause = f"{unsent.recipients[0]} is no longer an allowed sender"
            await self._record(lambda: store.outbox.refuse(unsent.id, cause))
            return True
        try:
            if kept is None:
                await transport.withdraw(message.message_id)
            else:
                raw = await store.spool.read(kept)
                raw = await self._short(message, raw, unsent.error) if unsent.shortened_at else raw
                seen = message.kind == "working"
                await transport.send(Outgoing(message.message_id, readers, raw, seen))
                about.info("sent")
        except Permanent as error:
            cause = self._site.redact(str(error))
            about.warning("the server refused it", cause=cause)
            if unsent.shortened_at:
                await self._record(lambda: store.outbox.refuse(unsent.id, cause))
                store.bell.ring()
            else:
                await self._record(lambda: store.outbox.shorten(unsent.id, cause))
                self._site.wake(transport.name)
            return True
        except Exception as error:  # an unknown fault is temporary: the mail must not be lost
            cause = self._site.redact(str(error) or type(error).__name__)
            about.warning(
                "not sent yet", cause=cause, exc_info=not isinstance(error, Temporary | OSError)
            )
            with suppress(StoreError):  # the pause must hold on a full disk too
                store.outbox.defer(unsent, cause)
            return False
        else:
            await self._record(lambda: store.outbox.sent(unsent.id))
        store.spool.discard(kept)
        if transport.name == "mailbox":
            self._site.mails_sent += 1
            self._site.wake("sent-folder")
        return True

    async def _short(self, message: Message, raw: bytes, cause: str) -> bytes:
        """The copy for a server that refused the mail. It says where the whole one is kept."""
        whole = refused_mail_of(self._site.home, self._store.threads.get(message.thread_id))
        whole.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(write_durably, whole := whole / f"{message.id}.eml", raw)
        short = await asyncio.to_thread(shorten, raw, cause, str(whole))
        note = f"shortened:{fingerprint(short.plain)}"  # it may come back with no mark of ours
        await self._record(lambda: self._store.notes.put(note, str(message.id)))
        return short.raw

    async def _record(self, change: Callable[[], None]) -> None:
        async def commit() -> None:
            change()

        await until_stored(commit)
