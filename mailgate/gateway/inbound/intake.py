"""The gateway as a transport sees it. Taking a mail only stores it; judging comes later."""

from dataclasses import dataclass

import structlog

from mailgate.config.base import ConfigError
from mailgate.gateway.addresses import AddressBook
from mailgate.gateway.inbound import leaks
from mailgate.gateway.inbound.relevance import Relevance
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.store.database import StoreError
from mailgate.store.store import Store
from mailgate.transports.base import Arrival, Temporary, Wanted

log = structlog.get_logger()


@dataclass(frozen=True)
class StoringIntake:
    """Implements `Intake` for one transport."""

    store: Store
    config_file: ConfigFile
    scheduler: Scheduler
    transport: str

    async def take(self, arrival: Arrival, cursor: tuple[str, str] | None = None) -> None:
        store, kept = self.store, None
        try:
            kept = await store.spool.keep(arrival.raw)
            config = self.config_file.current()
            with store.transaction():
                number = store.arrivals.add(
                    arrival.transport,
                    kept,
                    arrival.size,
                    arrival.arrived_at,
                    recipients=arrival.recipients,
                    folder=arrival.folder,
                )
                if cursor:
                    self.move_cursor(*cursor)
                leaks.retire_exposed(store, config, number, arrival)
        except (StoreError, Temporary, OSError, ConfigError) as error:
            store.spool.discard(kept)
            log.error("cannot store a mail", cause=str(error))
            raise Temporary("the gateway cannot store mail now; is its disk full?") from error
        log.info("stored", mail=number, transport=arrival.transport, size=arrival.size)
        self.scheduler.catching_up("admission", True)
        self.scheduler.catching_up(arrival.transport, arrival.more)

    async def wants(self, raw: bytes) -> Wanted:
        return await Relevance(self.store, self.config_file.current(), self.transport).wanted(raw)

    def caught_up(self) -> None:
        self.scheduler.catching_up(self.transport, False)

    def cursor(self, name: str) -> str | None:
        return self.store.cursors.get(name)

    def move_cursor(self, name: str, value: str) -> None:
        try:
            self.store.cursors.put(name, value)
        except StoreError as error:
            raise Temporary(str(error)) from error

    def copied_at(self) -> float:
        return self.store.stamp.copied_at

    def refusal(self, recipients: tuple[str, ...]) -> str | None:
        config = self.config_file.current()
        addressing, book = (
            config.addressing[self.transport],
            AddressBook.of(config.settings, self.store),
        )
        aliases = [addressing.alias(recipient) for recipient in recipients]
        if None in aliases:
            known = ", ".join(addressing.address(name) for name in book.names)
            return f"This post office relays nothing. It takes mail for: {known}."
        return book.objection(book.resolve(filter(None, aliases)))

    def knows(self, ids: tuple[str, ...]) -> bool:
        messages = self.store.messages  # a link's reply has our Message-ID, and no marker
        return any(messages.by_marker(each) or messages.wrote(each) for each in ids)

    def report(self, transport: str, trouble: str | None) -> None:
        self.config_file.report(transport, trouble)
