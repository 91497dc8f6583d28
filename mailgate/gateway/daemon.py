"""The running gateway: recovery from the last run, the workers, and an orderly end."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import structlog

from mailgate.agents.process import GRACE_SECONDS
from mailgate.gateway.addresses import HELP
from mailgate.gateway.inbound.admission import Admission
from mailgate.gateway.inbound.commands import Commands
from mailgate.gateway.inbound.intake import Door
from mailgate.gateway.inbound.route import Router
from mailgate.gateway.inbound.sent_folder import SentFolder
from mailgate.gateway.outbound.delivery import Courier
from mailgate.gateway.outbound.reply import Writer, opening
from mailgate.gateway.retention import Upkeep
from mailgate.gateway.settings import Site
from mailgate.gateway.work.actions import Actions
from mailgate.gateway.work.live import Live
from mailgate.gateway.work.recovery import recover
from mailgate.gateway.work.reserve import Reserve
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.gateway.worker import keep_working
from mailgate.store.threads import new_thread

log = structlog.get_logger()

FLUSH_SECONDS = 3  # for the last notices at shutdown; what is left goes out at the next start


class Gateway:
    """The caller holds the home's lock."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._store = site.store
        self._writer = Writer(site)
        self._reserve = Reserve(site.home.reserve)
        self._scheduler = Scheduler(site, self._writer, self._reserve)
        commands = Commands(site, self._writer, self._scheduler)
        self._sent = SentFolder(site, self._writer)
        router = Router(site, self._writer, commands, Actions(site, self._scheduler))
        self._admission = Admission(site, self._writer, router, self._sent)
        self._couriers = {name: Courier(site, each) for name, each in site.transports.items()}

    async def run(self, stop: asyncio.Event, ready: Callable[[], None]) -> None:
        """Serve until `stop` is set. Raises ConfigError if a transport cannot start."""
        site = self._site
        recovering = asyncio.create_task(recover(site, self._writer, self._reserve))
        stopping = asyncio.create_task(stop.wait())  # recovery may be waiting for disk space
        await asyncio.wait([recovering, stopping], return_when=asyncio.FIRST_COMPLETED)
        if recovering.cancel():
            return
        recovering.result()
        async with AsyncExitStack() as stack:
            stack.enter_context(self._store.bell.listening(site.wake))
            for transport in site.transports.values():
                await transport.start(Door(site))
                stack.push_async_callback(transport.stop)
            self._welcome()
            self._sent.hold_waiting_jobs()
            deciding = {
                "sent-folder": self._sent.work,
                "admission": self._admission.work,
                "scheduler": self._scheduler.work,
                "live": Live(site, self._writer).work,
                "upkeep": Upkeep(site, self._scheduler).work,
            }
            sending = {name: courier.work for name, courier in self._couriers.items()}
            tasks = {
                name: asyncio.create_task(keep_working(site.alarms[name], work))
                for name, work in (deciding | sending).items()
            }
            ready()
            self._store.bell.ring()
            await stopping

            log.info("shutting down")
            for name in deciding:
                tasks[name].cancel()
            await self._admission.stop()
            with suppress(TimeoutError):
                async with asyncio.timeout(GRACE_SECONDS + FLUSH_SECONDS):
                    await self._scheduler.stop()
            await self._flush()
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)
        self._store.bell.ring()

    async def _flush(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                for name, courier in self._couriers.items():
                    courier.idle.clear()
                    self._site.wake(name)
                    await courier.idle.wait()

    def _welcome(self) -> None:
        store, addressing = self._store, self._site.addressing.get("local")
        if addressing is None or store.notes.get("welcomed"):
            return
        directory = self._site.directory
        agent = next(iter(directory.settings.agents), HELP)
        text = f"Welcome to mailgate. Reply to this mail, and {agent} answers. Your agents are:"
        content = directory.introduction(addressing, addressing.account, text)
        with store.transaction():
            thread = store.threads.save(new_thread("local"))
            parent = opening(thread, "Welcome to mailgate", addressing.account, agent)
            self._writer.write(parent, content)
            store.notes.put("welcomed", "yes")
