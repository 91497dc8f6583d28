"""The account's Sent folder: putting copies of our mail there, and reading its new mail.

From those copies, a gateway restored from a backup learns what has been answered since. Only
headers are read, and without SEARCH, which some servers refuse or answer from a lagging index.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from email.utils import getaddresses

import structlog

from mailgate.mail.model import Unreadable
from mailgate.mail.parse.head import read_head
from mailgate.transports.base import Outgoing, Refused, SentMail, Temporary
from mailgate.transports.mailbox import imap
from mailgate.transports.mailbox.fields import Fields
from mailgate.transports.mailbox.login import Credentials

MAX_COPIES = 200  # waiting to be filed; beyond this the oldest is dropped
RETRY = (1.0, 300.0)  # the first and the longest pause before filing is tried again
LAST_COPIES = 2.0  # seconds that stopping waits for copies still to be filed
BATCH = 50  # headers in one FETCH
MAX_WITHOUT_CURSOR = 5000  # the newest mails that are looked at

Addressed = tuple[SentMail, list[str]]  # a mail, and the addresses in its From and Reply-To

log = structlog.get_logger()


class Copies:
    """Files our mail in Sent, for a provider that does not. A failure is logged and retried."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._waiting: deque[Outgoing] = deque(maxlen=MAX_COPIES)
        self.filing: asyncio.Task[None] | None = None

    def add(self, outgoing: Outgoing) -> None:
        self._waiting.append(outgoing)
        if not self.filing or self.filing.done():
            self.filing = asyncio.create_task(self._keep_filing())

    async def close(self) -> None:
        if self.filing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.filing, LAST_COPIES)

    async def _keep_filing(self) -> None:
        pause, longest = RETRY
        while self._waiting:
            try:
                await self._file_all()
            except Temporary as error:
                log.warning("no copy is in Sent yet", cause=str(error))
                self._waiting.rotate(-1)  # one that is refused must not keep the others out
                await asyncio.sleep(pause)
                pause = min(pause * 2, longest)

    async def _file_all(self) -> None:
        async with imap.connect(self._credentials) as connection:
            await connection.examine(folder := await connection.sent_folder())
            while self._waiting:
                copy, held = self._waiting[0], False
                with suppress(imap.Declined):  # two copies are better than none
                    held = await connection.holds(copy.message_id)  # some servers make one
                if not held:
                    await connection.append(folder, copy.raw)
                if copy in self._waiting:  # unless newer ones have pushed it out
                    self._waiting.remove(copy)


async def read_sent(
    credentials: Credentials, cursor: str | None, since: float
) -> AsyncIterator[tuple[list[Addressed], str]]:
    """Yield the mail past a cursor, oldest first, in batches with the cursor after each.

    If the cursor does not fit the folder, yield the mail stored since a time. Raises Temporary.
    """
    async with imap.connect(credentials) as connection:
        if (folder := await connection.find_sent_folder()) is None:
            return
        validity, following = await connection.examine(folder)
        known_validity, first = map(int, (cursor or "0 0").split())
        if known_validity == validity:
            since = 0
        else:
            first = max(following - MAX_WITHOUT_CURSOR, 1)
        listing = await connection.listing(f"{first}:*") if first < following else []
        listing = [mail for mail in listing if mail.uid >= first and mail.arrived_at >= since]
        for start in range(0, len(listing), BATCH):
            batch = listing[start : start + BATCH]
            headers = await connection.headers([mail.uid for mail in batch])
            provider = credentials.settings.provider
            mails = [_sent_mail(headers.get(mail.uid, b""), mail, provider) for mail in batch]
            yield [mail for mail in mails if mail], f"{validity} {batch[-1].uid + 1}"
        if not listing and known_validity != validity:
            yield [], f"{validity} {following}"


def _sent_mail(header: bytes, stored: imap.ListedMail, provider: str) -> Addressed | None:
    """Read a header. Returns None if it is malformed, or the account did not send the mail."""
    try:
        fields, head = Fields(header), read_head(header)
    except (Refused, Unreadable):
        return None
    if fields.came_from_outside(provider):
        return None
    mail = SentMail(head, stored.arrived_at, "".join(fields.all("x-mailgate-kind")))
    authors = getaddresses([*fields.all("from"), *fields.all("reply-to")])
    return mail, [address for _, address in authors]
