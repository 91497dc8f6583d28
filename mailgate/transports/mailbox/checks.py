"""Trying an account without a gateway, for set-up and diagnosis. Nothing is stored or changed.

Each function raises ConfigError or Temporary, with the cause and the fix. LoginFailed, a kind of
Temporary, means that the server was reached and refused the login.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mailgate.config.home import Home
from mailgate.config.mailbox import Mailbox
from mailgate.mail.addressing import Addressing
from mailgate.mail.model import Unreadable
from mailgate.mail.parse.head import read_head
from mailgate.transports.base import Arrival, Temporary, Wanted
from mailgate.transports.mailbox import imap
from mailgate.transports.mailbox.addresses import addressing, aliases_in
from mailgate.transports.mailbox.login import Credentials
from mailgate.transports.mailbox.smtp import SmtpClient
from mailgate.transports.mailbox.watcher import Watcher, roles

MAX_JUNK = 200  # the newest mails in Junk whose header is read


async def _credentials(settings: Mailbox, home: Home) -> Credentials:
    credentials = Credentials(settings, home)
    await credentials.check()
    return credentials


async def try_imap(settings: Mailbox, home: Home) -> None:
    """Log in and open INBOX."""
    async with imap.connect(await _credentials(settings, home)) as connection:
        await connection.examine("INBOX")


async def in_junk(settings: Mailbox, home: Home, days: int) -> dict[str, int]:
    """Count by folder the recent mails in Junk from an allowed sender to an agent."""
    addresses, found = addressing(settings, secrets=False), dict[str, int]()
    async with imap.connect(await _credentials(settings, home)) as connection:
        for folder in await connection.junk_folders():
            await connection.examine(folder)
            for uid in sorted(await connection.since(time.time() - days * 86400))[-MAX_JUNK:]:
                with suppress(Unreadable, imap.Declined):
                    head = read_head(await connection.read(uid, header_only=True) or b"")
                    allowed = head.sender and addresses.person(head.sender.address)
                    if allowed and aliases_in(addresses, (*head.to, *head.cc)):
                        found[folder] = found.get(folder, 0) + 1
    return found


@asynccontextmanager
async def try_smtp(settings: Mailbox, home: Home) -> AsyncIterator[SmtpClient]:
    """Log in, and yield a client that knows the size limit and can send a test mail."""
    sender = SmtpClient(await _credentials(settings, home))
    try:
        await sender.connect()
        yield sender
    finally:
        sender.close()


@asynccontextmanager
async def watch(settings: Mailbox, home: Home) -> AsyncIterator[asyncio.Queue[Arrival]]:
    """Queue each mail that reaches INBOX from now on. A running gateway sees them too.

    Only mail to `help` has its body, since the rest may be the user's own.
    """
    credentials, addresses = await _credentials(settings, home), addressing(settings, secrets=False)
    memory = _HelpIntake(addresses)
    watcher = Watcher(credentials, addresses, memory, memory.report)
    task = asyncio.create_task(watcher.run())
    try:
        await watcher.ready.wait()
        if memory.trouble:
            raise Temporary(memory.trouble)
        yield memory.arrivals
    finally:
        task.cancel()
        await asyncio.wait([task])


async def baseline(settings: Mailbox, home: Home) -> dict[str, str]:
    """Return the cursors, by name, with which a gateway takes only mail from now on."""
    credentials, memory = await _credentials(settings, home), MemoryIntake()
    for role in roles(addresses := addressing(settings, secrets=False)):
        await Watcher(credentials, addresses, memory, memory.report, role).mark()
    return memory.cursors


class MemoryIntake:
    """An Intake that keeps nothing beyond this process."""

    def __init__(self) -> None:
        self.arrivals: asyncio.Queue[Arrival] = asyncio.Queue()
        self.cursors: dict[str, str] = {}
        self.trouble: str | None = None

    async def take(self, arrival: Arrival, cursor: tuple[str, str] | None = None) -> None:
        if cursor:
            self.move_cursor(*cursor)
        self.arrivals.put_nowait(arrival)

    async def wants(self, raw: bytes) -> Wanted:
        return Wanted.WHOLE

    def caught_up(self) -> None:
        pass

    def cursor(self, name: str) -> str | None:
        return self.cursors.get(name)

    def move_cursor(self, name: str, value: str) -> None:
        self.cursors[name] = value

    def copied_at(self) -> float:
        return 0

    def refusal(self, recipients: tuple[str, ...]) -> str | None:
        return None

    def knows(self, ids: tuple[str, ...]) -> bool:
        return False

    def report(self, transport: str, trouble: str | None) -> None:
        self.trouble = trouble


class _HelpIntake(MemoryIntake):
    def __init__(self, addresses: Addressing) -> None:
        super().__init__()
        self._addresses = addresses

    async def wants(self, raw: bytes) -> Wanted:
        addresses = self._addresses
        with suppress(Unreadable):
            head = read_head(raw)
            aliases = aliases_in(addresses, (*head.to, *head.cc))
            if addresses.alias(addresses.address("help")) in aliases:
                return Wanted.WHOLE
        return Wanted.HEADER
