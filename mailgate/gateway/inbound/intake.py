"""The gateway as a transport sees it. Taking a mail only stores it; judging comes later."""

import structlog

from mailgate.config.base import ConfigError
from mailgate.gateway.inbound import leaks
from mailgate.gateway.settings import Site
from mailgate.store.database import StoreError
from mailgate.transports.base import Arrival, Temporary

log = structlog.get_logger()


class Door:
    """Implements `Intake`."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._store = site.store

    async def take(self, arrival: Arrival, cursor: tuple[str, str] | None = None) -> None:
        kept = None
        try:
            kept = await self._store.spool.keep(arrival.raw)
            with self._store.transaction():
                number = self._store.arrivals.add(
                    arrival.transport,
                    kept,
                    arrival.size,
                    arrival.arrived_at,
                    recipients=arrival.recipients,
                    folder=arrival.folder,
                )
                if cursor:
                    self.move_cursor(*cursor)
                if arrival.transport == "mailbox":
                    leaks.retire_exposed(self._site, number, arrival.raw)
        except (StoreError, Temporary, OSError, ConfigError) as error:
            self._store.spool.discard(kept)
            log.error("cannot store a mail", cause=str(error))
            raise Temporary("the gateway cannot store mail now; is its disk full?") from error
        log.info("stored", mail=number, transport=arrival.transport, size=arrival.size)
        self._site.catching_up(arrival.transport, arrival.more)
        self._site.catching_up("admission", True)
        self._site.wake("admission")

    def cursor(self, name: str) -> str | None:
        return self._store.notes.get(f"cursor:{name}")

    def move_cursor(self, name: str, value: str) -> None:
        try:
            self._store.notes.put(f"cursor:{name}", value)
        except StoreError as error:
            raise Temporary(str(error)) from error

    def refusal(self, recipients: tuple[str, ...]) -> str | None:
        addressing, directory = self._site.addressing["local"], self._site.directory
        aliases = [addressing.alias(recipient) for recipient in recipients]
        if None in aliases:
            known = ", ".join(addressing.address(name) for name in directory.names)
            return f"This post office relays nothing. It takes mail for: {known}."
        return directory.objection(directory.resolve(filter(None, aliases)))

    def knows(self, ids: tuple[str, ...]) -> bool:
        return any(map(self._store.threads.by_marker, ids))

    def report(self, transport: str, trouble: str | None) -> None:
        self._site.report(transport, trouble)
