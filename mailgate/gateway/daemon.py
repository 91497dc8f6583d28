"""The running gateway: recovery from the last run, the workers, and an orderly end."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial

import structlog

from mailgate.agents.process import GRACE_SECONDS
from mailgate.gateway.addresses import AddressBook
from mailgate.gateway.inbound.admission import Admission
from mailgate.gateway.inbound.backlog import Backlog
from mailgate.gateway.inbound.intake import StoringIntake
from mailgate.gateway.inbound.relevance import tidy_up
from mailgate.gateway.inbound.sent_folder import SentFolder
from mailgate.gateway.outbound import notices
from mailgate.gateway.outbound.delivery import Delivery
from mailgate.gateway.outbound.reply import Writer, first_mail
from mailgate.gateway.retention import Retention
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.work.expiry import report_expired
from mailgate.gateway.work.live import LiveWorker
from mailgate.gateway.work.recovery import recover
from mailgate.gateway.work.reserve import Reserve
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.gateway.work.timer import Timer
from mailgate.gateway.work.unmailed import wind_up
from mailgate.gateway.worker import keep_working
from mailgate.store.notify import Topic
from mailgate.store.store import Store
from mailgate.store.threads import new_thread
from mailgate.transports.base import Transport

log = structlog.get_logger()

FLUSH_SECONDS = 3  # for the last notices at shutdown; what is left goes out at the next start

_Worker = tuple[asyncio.Event, Callable[[], Awaitable[float | None]]]  # what wakes it, and its work


class Gateway:
    """The caller holds the home's lock."""

    def __init__(
        self, store: Store, config_file: ConfigFile, transports: Sequence[Transport]
    ) -> None:
        config_file.attach(store, transports)
        self._store = store
        self._config_file = config_file
        self._transports = {each.name: each for each in transports}
        self._reserve = Reserve(config_file.current().home.reserve)
        self._scheduler = Scheduler(store, config_file, self._reserve)
        self._deliveries = {each.name: Delivery(store, config_file, each) for each in transports}

    async def run(self, stop: asyncio.Event, ready: Callable[[], None]) -> None:
        """Serve until `stop` is set. Raises ConfigError if a transport cannot start."""
        store, config_file, scheduler = self._store, self._config_file, self._scheduler
        on = store.notifier.subscribe
        recovering = asyncio.create_task(recover(store, config_file, self._reserve))
        stopping = asyncio.create_task(stop.wait())  # recovery may be waiting for disk space
        await asyncio.wait([recovering, stopping], return_when=asyncio.FIRST_COMPLETED)
        if recovering.cancel():
            return
        recovering.result()
        await tidy_up(store, config_file.current())
        async with AsyncExitStack() as stack:
            stack.enter_context(store.notifier.listening())
            for name, transport in self._transports.items():
                await transport.start(StoringIntake(store, config_file, scheduler, name))
                stack.push_async_callback(transport.stop)
            self._welcome()
            sent_folders = {
                name: SentFolder(store, config_file, transport, scheduler, self._deliveries[name])
                for name, transport in self._transports.items()
                if transport.traits.shares_sent
            }
            backlog = Backlog(
                store, config_file, Admission(self._transports, scheduler), sent_folders
            )
            timer = Timer(store, config_file)
            deciding = _start(
                *((each.woken, each.work) for each in sent_folders.values()),
                (on(Topic.ARRIVALS), backlog.work),
                (on(Topic.JOBS), scheduler.work),
                (on(Topic.LIVE), LiveWorker(store, config_file).work),
                (on(), partial(report_expired, store, config_file)),
                (on(Topic.JOBS), partial(wind_up, store, config_file)),
                (on(Topic.SCHEDULES), timer.work),
                (on(), Retention(store, scheduler).work),
            )
            sending = _start(*((on(Topic.OUTBOX), each.work) for each in self._deliveries.values()))
            ready()
            store.notifier.broadcast()
            await stopping

            log.info("shutting down")
            await _cancel(deciding)
            await timer.stop()
            await backlog.stop()
            with suppress(TimeoutError):
                async with asyncio.timeout(GRACE_SECONDS + FLUSH_SECONDS):
                    await scheduler.stop()
            await self._flush()
            await _cancel(sending)
        store.notifier.broadcast()

    async def _flush(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                for delivery in self._deliveries.values():
                    delivery.idle.clear()
                    self._store.notifier.notify(Topic.OUTBOX)
                    await delivery.idle.wait()

    def _welcome(self) -> None:
        """Give a new inbox of the gateway's own a first mail to reply to."""
        store, config = self._store, self._config_file.current()
        for name, addressing in config.addressing.items():
            if config.traits[name].logs_in and "welcomed" not in store.alerts:
                book, owner = AddressBook.of(config.settings, store), addressing.account
                content = notices.welcome(book, addressing, owner)
                with store.transaction():
                    thread = store.threads.save(new_thread(name))
                    parent = first_mail(thread, notices.WELCOME, owner, book.first_agent)
                    Writer(store, config).write(parent, content)
                    store.alerts.put("welcomed", time.time())


def _start(*workers: _Worker) -> list[asyncio.Task[None]]:
    return [asyncio.create_task(keep_working(woken, work)) for woken, work in workers]


async def _cancel(tasks: Sequence[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
