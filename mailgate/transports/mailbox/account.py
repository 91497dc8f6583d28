"""The mailbox transport: an account at a provider, watched over IMAP and sending over SMTP.

It starts whether or not the provider can be reached, and reports trouble until that passes.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import structlog

from mailgate.config.home import Home
from mailgate.config.mailbox import Mailbox
from mailgate.config.settings import Settings
from mailgate.config.triggers import Trigger
from mailgate.mail.addressing import Addressing
from mailgate.mail.model import Head
from mailgate.transports.base import (
    Arrival,
    Intake,
    Outgoing,
    Permanent,
    Proof,
    SentMail,
    Temporary,
    Traits,
)
from mailgate.transports.mailbox.login import Credentials
from mailgate.transports.mailbox.proofs import Prover
from mailgate.transports.mailbox.senders import AllowedSenders
from mailgate.transports.mailbox.sent import Copies, read_sent
from mailgate.transports.mailbox.signatures import Verifier
from mailgate.transports.mailbox.smtp import SmtpClient
from mailgate.transports.mailbox.watcher import Watcher, roles

FIRST_START = 5.0  # seconds that the first start ever waits to see which mail is already there
WORKING_AFTER = 60  # seconds; long, since a "working" mail rings the phone and cannot be removed

log = structlog.get_logger()


class Account:
    name = "mailbox"

    _intake: Intake  # from `start`

    def __init__(self, settings: Mailbox, home: Home) -> None:
        """Raises ConfigError if a sender's secret is missing."""
        self._settings = settings
        self._senders = AllowedSenders(settings, home)
        self._verifier = Verifier(settings.name_server)
        self._credentials = Credentials(settings, home)
        self._smtp = SmtpClient(self._credentials)
        self._copies = Copies(self._credentials)
        self._watchers: list[Watcher] = []
        self._watching: list[asyncio.Task[None]] = []
        self._troubles: dict[str, str | None] = {}  # by folder

    @property
    def addressing(self) -> Addressing:
        return self._senders.addressing

    @property
    def traits(self) -> Traits:
        return Traits(
            self._smtp.max_size,
            logs_in=False,
            withdraws=False,
            working_after=WORKING_AFTER,
            turns_per_hour=self._settings.turns_per_hour,
            shares_sent=True,
        )

    def follow(self, settings: Settings) -> list[str]:
        self._senders.follow(settings.mailbox.senders if settings.mailbox else ())
        for watcher in self._watchers:
            watcher.addressing = self.addressing
        return list(self._senders.faults.values())

    async def start(self, intake: Intake) -> None:
        self._intake = intake
        await self._credentials.check()
        self._senders.follow(self._senders.settings.senders)
        self._watchers = watchers = [
            Watcher(self._credentials, self.addressing, intake, self._report, role)
            for role in roles(self.addressing)
        ]
        self._watching = [asyncio.create_task(watcher.run()) for watcher in watchers]
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_START):
                for watcher in watchers:
                    await watcher.ready.wait()
        for watcher in watchers:
            watcher.ready.set()

    async def stop(self) -> None:
        self._smtp.close()
        for task in self._watching:
            task.cancel()
        await asyncio.gather(*self._watching, self._copies.close(), return_exceptions=True)

    async def prove(self, arrival: Arrival, head: Head) -> Proof:
        senders = self._senders
        person = head.sender and senders.addressing.person(head.sender.address)
        if fault := senders.faults.get(person or ""):
            raise Temporary(fault)
        prover = Prover(senders.settings, self._intake.knows, senders.addressing, self._verifier)
        return await prover.prove(senders.without_replaced_secrets(arrival), head)

    async def prove_robot(self, arrival: Arrival, head: Head, trigger: Trigger) -> Proof:
        prover = Prover(self._settings, addresses=self.addressing, verifier=self._verifier)
        return await prover.prove_robot(arrival, head, trigger)

    async def send(self, outgoing: Outgoing) -> None:
        try:
            await self._smtp.send(outgoing)
        except (Temporary, Permanent) as error:  # a refusal may repeat a secret address
            raise type(error)(self.addressing.redact(str(error))) from None
        if not self._settings.preset.saves_sent:
            self._copies.add(outgoing)

    async def file_sent(self, raw: bytes) -> None:
        """Do nothing, since we have no access to the owner's own mailbox."""

    async def withdraw(self, message_id: str) -> None:
        """Do nothing, since a provider cannot take back delivered mail."""

    async def read_sent(
        self, cursor: str | None, since: float
    ) -> AsyncIterator[tuple[list[SentMail], str]]:
        """Read Sent, and record the leaks that it shows before the cursor moves past them."""
        async for batch, following in read_sent(self._credentials, cursor, since):
            self._senders.record_leaks_shown(batch)
            yield [mail for mail, _ in batch], following

    def _report(self, folder: str, trouble: str | None) -> None:
        if folder in self._troubles and self._troubles[folder] == trouble:
            return
        if trouble:
            log.warning("cannot read the mailbox", folder=folder, cause=trouble)
        elif self._troubles.get(folder):
            log.info("reading the mailbox again", folder=folder)
        self._troubles[folder] = trouble
        try:
            self._intake.report(self.name, next(filter(None, self._troubles.values()), None))
        except Temporary:  # the disk is full, so report it again next time
            del self._troubles[folder]
