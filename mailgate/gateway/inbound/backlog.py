"""The order in which stored mail is judged.

Mail is begun in the order of its arrival. One that takes long, for slow DNS or a large file, holds
up the later mail of its own thread, but no reply in another, which may be a `/stop`.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import structlog

from mailgate.gateway.inbound import leaks
from mailgate.gateway.inbound.admission import Admission, refuse
from mailgate.gateway.inbound.route import COMMAND_HELP
from mailgate.gateway.inbound.sent_folder import SentFolder
from mailgate.gateway.inbound.stages import Unproven
from mailgate.gateway.offload import MAX_IN_THREAD
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.worker import RETRY_SECONDS
from mailgate.mail.model import Head, Unreadable
from mailgate.mail.parse.fields import MAX_HEADER
from mailgate.mail.parse.head import read_head
from mailgate.store.arrivals import QueuedMail
from mailgate.store.database import StoreError
from mailgate.store.notify import Topic
from mailgate.store.store import Store
from mailgate.transports.base import Refused, Temporary

log = structlog.get_logger()

HEAD_START = 0.02  # seconds for which a mail is judged alone; most need less
MAX_AT_ONCE = 8  # small mails of one transport. Large ones go one at a time, for their memory.
LONGEST_PAUSE = 600

_Lane = tuple[str, bool]  # a transport, and whether its mail is large


class Backlog:
    def __init__(
        self,
        store: Store,
        config_file: ConfigFile,
        admission: Admission,
        sent_folders: Mapping[str, SentFolder],
    ) -> None:
        self._store = store
        self._config_file = config_file
        self._admission = admission
        self._sent_folders = sent_folders
        self._lanes: dict[_Lane, asyncio.Task[None]] = {}
        self._judging: dict[int, tuple[_Lane, asyncio.Task[None]]] = {}
        self._paused: dict[int, tuple[float, float]] = {}  # until when, and the last pause
        self._ids: dict[int, set[str]] = {}  # of undecided mail: its own, and its thread's
        self._behind: dict[int, int] = {}  # mail that waits, and the earlier one that it waits for

    async def work(self) -> float | None:
        leaks.send_new_addresses(Writer(self._store, self._config_file.current()), COMMAND_HELP)
        now = asyncio.get_running_loop().time()
        undecided = {
            number: (transport, size > MAX_IN_THREAD)
            for number, transport, size in self._store.arrivals.undecided_sizes()
        }
        self._ids = {number: ids for number, ids in self._ids.items() if number in undecided}
        self._behind = {late: early for late, early in self._behind.items() if early in undecided}
        ready: dict[_Lane, list[int]] = {}
        for number, lane in undecided.items():
            is_paused = self._paused.get(number, (0, 0))[0] > now
            if not (is_paused or number in self._behind or number in self._judging):
                ready.setdefault(lane, []).append(number)
        for lane in ready.keys() - self._lanes.keys():
            self._lanes[lane] = asyncio.create_task(self._drain(lane, ready[lane]))
        # Turns wait for mail that may be a `/stop`: a small one, or a reply behind a slow one.
        busy = {*self._lanes, *(lane for lane, _ in self._judging.values())}
        may_stop = any(self._behind or not large for _, large in busy)
        self._admission.scheduler.catching_up("admission", may_stop)
        return min((until - now for until, _ in self._paused.values() if until > now), default=None)

    async def stop(self) -> None:
        tasks = [*self._lanes.values(), *(task for _, task in self._judging.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _drain(self, lane: _Lane, ready: list[int]) -> None:
        most = 1 if lane[1] else MAX_AT_ONCE
        try:
            for number in ready:
                while len(busy := [t for at, t in self._judging.values() if at == lane]) >= most:
                    await asyncio.wait(busy, return_when=asyncio.FIRST_COMPLETED)
                task = asyncio.create_task(self._try(number))
                self._judging[number] = lane, task
                await asyncio.wait([task], timeout=HEAD_START)
                if not task.done():
                    task.add_done_callback(lambda _: self._store.notifier.notify(Topic.ARRIVALS))
        finally:
            del self._lanes[lane]
            self._store.notifier.notify(Topic.ARRIVALS)

    async def _try(self, number: int) -> None:
        structlog.contextvars.bind_contextvars(mail=number)
        last_pause = self._paused.pop(number, (0, 0.7))[1]
        try:
            if queued := self._store.arrivals.get(number):
                await self._judge(queued)
            return
        except Temporary as error:
            pause, cause = min(last_pause * 1.4, LONGEST_PAUSE), error
        except (StoreError, OSError) as error:
            pause, cause = RETRY_SECONDS, Temporary(error)
        except Exception as error:  # even refusing it broke
            log.exception("judging it broke")
            pause, cause = min(last_pause * 4, LONGEST_PAUSE), Temporary(error)
        finally:
            del self._judging[number]
        log.warning("cannot be judged yet", cause=str(cause))
        self._paused[number] = asyncio.get_running_loop().time() + pause, pause

    async def _judge(self, queued: QueuedMail) -> None:
        store = self._store
        try:
            raw, head = await self._open(queued)
        except (Unreadable, FileNotFoundError) as error:
            mail = Unproven(store, self._config_file.current(), queued, b"", Head())
            refuse(mail, Refused("unreadable", str(error)))
            return
        self._ids[queued.id] = _ids_of(head)
        if not (head.in_reply_to or head.references):  # new threads begin in their order
            own = self._judging[queued.id][0]
            ahead = [t for n, (lane, t) in self._judging.items() if n < queued.id and lane == own]
            if ahead:
                await asyncio.wait(ahead)
        if earlier := await self._earlier_in_thread(queued):
            self._behind[queued.id] = earlier
        else:
            if sent_folder := self._sent_folders.get(queued.transport):
                await sent_folder.catch_up(queued)
            await self._admission.judge(
                Unproven(store, self._config_file.current(), queued, raw, head)
            )

    async def _open(self, queued: QueuedMail) -> tuple[bytes, Head]:
        """A mail that came by login is owed a notice even if its header cannot be read whole."""
        raw = await self._store.spool.read(self._store.arrivals.raw(queued.id) or b"")
        transport = self._admission.transports.get(queued.transport)
        if not (transport and transport.traits.logs_in):
            return raw, read_head(raw)
        for part in (raw, raw[: MAX_HEADER // 2]):
            with suppress(Unreadable):
                return raw, read_head(part)
        return raw, Head()

    async def _earlier_in_thread(self, queued: QueuedMail) -> int | None:
        """An earlier mail that shares an id with this one, and is not judged yet."""
        own = self._ids[queued.id]
        for number in self._store.arrivals.undecided_before(queued):
            if queued.from_shell and number in self._paused:
                continue  # it needs no proof, so it does not wait for DNS with the others
            if (ids := self._ids.get(number)) is None:
                ids = set()
                with suppress(Unreadable, FileNotFoundError):
                    raw = await self._store.spool.read(self._store.arrivals.raw(number) or b"")
                    ids = _ids_of(read_head(raw))
                self._ids[number] = ids
            if own & ids:
                return number
        return None


def _ids_of(head: Head) -> set[str]:
    return set(filter(None, (head.message_id, head.in_reply_to, *head.references)))
