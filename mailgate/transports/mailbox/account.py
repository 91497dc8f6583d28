"""The mailbox transport: an account at a provider, watched over IMAP and sending over SMTP.

It starts whether or not the provider can be reached, and reports trouble until that passes.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import structlog

from mailgate.config.base import ConfigError
from mailgate.config.disk import version_of
from mailgate.config.home import Home
from mailgate.config.leaks import leaks_file, read_leaks
from mailgate.config.mailbox import Mailbox, Sender
from mailgate.config.settings import Settings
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
from mailgate.transports.mailbox.addresses import current_addressing
from mailgate.transports.mailbox.login import Credentials
from mailgate.transports.mailbox.proofs import Prover
from mailgate.transports.mailbox.sent import Copies, read_sent
from mailgate.transports.mailbox.smtp import SmtpClient
from mailgate.transports.mailbox.watcher import Watcher, roles

FIRST_START = 5.0  # seconds that a very first start waits to learn where old mail ends
WORKING_AFTER = 60  # seconds; such a mail rings the phone, and stays
LAST_COPIES = 2.0  # seconds that stopping waits for copies in Sent

log = structlog.get_logger()


class Account:
    name = "mailbox"

    _intake: Intake  # from `start`

    def __init__(self, settings: Mailbox, home: Home) -> None:
        """Raises ConfigError if a sender's secret is missing."""
        self._settings = settings
        self._home = home
        self._leaks = read_leaks(home)
        self.addressing = current_addressing(settings, settings.secrets(), self._leaks)
        self._prover = Prover(settings, self._knows, self.addressing)
        self._unprovable: dict[str, str] = {}  # senders whose secret cannot be read, and why
        self._credentials = Credentials(settings, home)
        self._smtp = SmtpClient(self._credentials)
        self._watching: list[asyncio.Task[None]] = []
        self._troubles: dict[str, str | None] = {}  # by folder
        self._followed: object = None  # the senders, with the versions of their secrets' files
        self._copies = Copies(self._credentials)

    @property
    def max_size(self) -> int:
        return self._smtp.max_size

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
        senders = settings.mailbox.senders if settings.mailbox else ()
        files = [sender.secret_file for sender in senders if sender.secret_file]
        state = senders, [version_of(path) for path in (*files, leaks_file(self._home))]
        if state != self._followed:
            self.allow(senders)
            self._followed = state
        return list(self._unprovable.values())

    def allow(self, senders: tuple[Sender, ...]) -> list[str]:
        """From now on only these may write, with their secrets as they are now.

        Gives the fault of each secret that cannot be read. Its sender's mail waits, since the
        secret before it may have leaked.
        """
        self._unprovable, configured = {}, {}
        for sender in senders:
            try:
                if secret := sender.secret():
                    self._leaks = read_leaks(self._home)
                    configured[sender.address] = secret
            except ConfigError as error:
                self._unprovable[sender.address] = f"Mail from {sender.address} waits. {error}"
                if known := self.addressing.secrets.get(sender.address):
                    configured[sender.address] = known  # for the address that their replies go to
        settings = self._settings.model_copy(update={"senders": senders})
        self.addressing = current_addressing(settings, configured, self._leaks)
        self._prover = Prover(settings, self._knows, self.addressing)
        return list(self._unprovable.values())

    def _knows(self, ids: tuple[str, ...]) -> bool:
        return self._intake.knows(ids)

    async def start(self, intake: Intake) -> None:
        self._intake = intake
        await self._credentials.check()
        watchers = [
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
        tasks = [*self._watching, *filter(None, [self._copies.filing])]
        if self._copies.filing:
            await asyncio.wait([self._copies.filing], timeout=LAST_COPIES)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def prove(self, arrival: Arrival, head: Head) -> Proof:
        person = head.sender and self.addressing.person(head.sender.address)
        if fault := self._unprovable.get(person or ""):
            raise Temporary(fault)
        return await self._prover.prove(arrival, head)

    async def send(self, outgoing: Outgoing) -> None:
        try:
            await self._smtp.send(outgoing)
        except (Temporary, Permanent) as error:  # a refusal may repeat a secret address
            raise type(error)(self.addressing.redact(str(error))) from None
        if not self._settings.preset.saves_sent:
            self._copies.add(outgoing)

    async def file_sent(self, raw: bytes) -> None:
        """Nothing: the owner's own mailbox is not ours."""

    async def withdraw(self, message_id: str) -> None:
        """Nothing: what a provider has delivered is out of reach."""

    def read_sent(
        self, cursor: str | None, since: float
    ) -> AsyncIterator[tuple[list[SentMail], str]]:
        return read_sent(self._credentials, cursor, since)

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
        except Temporary:  # the disk is full: say it next time
            del self._troubles[folder]
