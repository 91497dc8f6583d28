"""Sending what the outbox holds, one transport's mail at a time. It never reruns an agent.

A temporary failure is retried without end, at growing intervals. A permanent one is retried once
as short plain text, and then stays whole in `mailgate status`. While the disk cannot take a send's
outcome, nothing more is sent: the same mail would leave again at every try.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import structlog

from mailgate.gateway.offload import offload
from mailgate.gateway.settings import Config, ConfigFile
from mailgate.gateway.worker import until_stored
from mailgate.mail.quotes.history import fingerprint
from mailgate.mail.render.compose import shorten
from mailgate.store.database import StoreError
from mailgate.store.messages import Message, MessageKind
from mailgate.store.outbox import Unsent
from mailgate.store.spool import write_durably
from mailgate.store.store import Store
from mailgate.transports.base import Outgoing, Permanent, Temporary, Transport
from mailgate.workspace.paths import ThreadPaths

log = structlog.get_logger()

LONGEST_PAUSE = 600
MAX_FAILURES = 3  # in a row; then the server is taken to be down, and is spared the other mail


class Delivery:
    def __init__(self, store: Store, config_file: ConfigFile, transport: Transport) -> None:
        self._store = store
        self._config_file = config_file
        self._transport = transport
        # These are by the loop's clock, which nobody can set. A restart tries everything at once.
        self._failed_at: dict[int, float] = {}  # by row
        self._retry_at: dict[int, float] = {}
        self._bad_rounds = 0
        self.idle = asyncio.Event()
        self.mails_sent = 0  # since the start

    async def work(self) -> float | None:
        self.idle.clear()
        now = asyncio.get_running_loop().time
        due = self._store.outbox.due(self._transport.name)
        self._failed_at = {row: self._failed_at[row] for row in due if row in self._failed_at}
        self._retry_at = {row: self._retry_at[row] for row in due if row in self._retry_at}
        ready = [row for row in due if self._retry_at.get(row, 0) <= now()]
        failures, retry_at = 0, 0.0
        # What was tried longest ago goes first, so that a few bad mails cannot block the others.
        for row in sorted(ready, key=lambda row: self._failed_at.get(row, 0)):
            if failures == MAX_FAILURES:
                self._retry_at[row] = retry_at
            elif unsent := self._store.outbox.get(row):
                if await self._send(unsent):
                    failures = self._bad_rounds = 0
                    if self._retry_at.pop(row, None) is not None:  # the outage is over
                        self._retry_at = dict.fromkeys(self._retry_at, 0)
                else:
                    failures += 1
                    tries = min(max(unsent.attempts, self._bad_rounds), 30)
                    self._failed_at[row] = now()
                    self._retry_at[row] = retry_at = now() + min(1.4**tries, LONGEST_PAUSE)
        if failures == MAX_FAILURES:
            self._bad_rounds += 1
        self.idle.set()
        return min(self._retry_at.values()) - now() if self._retry_at else None

    async def _send(self, unsent: Unsent) -> bool:
        """Try once, and say whether that settled it."""
        store, transport, config = self._store, self._transport, self._config_file.current()
        message = store.messages.get(unsent.message_id)
        parent = store.messages.parent_of(message)
        about = log.bind(mail=parent and parent.arrival_id, kind=message.kind.value)
        about = about.bind(agent=message.author)
        kept = store.outbox.raw(unsent.id)
        readers = tuple(filter(config.addressing[transport.name].person, unsent.recipients))
        if unsent.recipients and not readers:
            cause = f"{unsent.recipients[0]} is no longer an allowed sender"
            await _record(lambda: store.outbox.refuse(unsent.id, cause))
            return True
        try:
            if kept is None:
                await transport.withdraw(message.header_id)
            else:
                raw = await store.spool.read(kept)
                if unsent.shortened_at:
                    raw = await self._shortened(config, message, raw, unsent.error)
                seen = message.kind is MessageKind.WORKING
                await transport.send(Outgoing(message.header_id, readers, raw, seen))
                about.info("sent")
                self.mails_sent += 1
        except Permanent as error:
            cause = config.redact(str(error))
            about.warning("the server refused it", cause=cause)
            give_up = store.outbox.refuse if unsent.shortened_at else store.outbox.shorten
            await _record(lambda: give_up(unsent.id, cause))
            return True
        except Exception as error:  # an unknown fault is temporary: the mail must not be lost
            cause = config.redact(str(error) or type(error).__name__)
            expected = isinstance(error, Temporary | OSError)
            about.warning("not sent yet", cause=cause, exc_info=not expected)
            with suppress(StoreError):  # the pause must hold on a full disk too
                store.outbox.defer(unsent, cause)
            return False
        await _record(lambda: store.outbox.sent(unsent.id))
        store.spool.discard(kept)
        return True

    async def _shortened(self, config: Config, message: Message, raw: bytes, cause: str) -> bytes:
        """The copy for a server that refused the mail. It says where the whole one is kept."""
        directory = ThreadPaths(
            config.home, self._store.threads.get(message.thread_id).token
        ).refused
        directory.mkdir(parents=True, exist_ok=True)
        path = directory / f"{message.id}.eml"
        await asyncio.to_thread(write_durably, path, raw)
        short = await offload(len(raw), shorten, raw, cause, str(path))
        # It may come back to our own mailbox with no mark of ours.
        await _record(lambda: self._store.short_copies.put(fingerprint(short.plain), message.id))
        return short.raw


async def _record(change: Callable[[], None]) -> None:
    async def commit() -> None:
        change()

    await until_stored(commit)
