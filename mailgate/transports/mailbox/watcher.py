"""Hands the gateway the new mail that it wants from a provider's folder, and changes nothing there.

IDLE is only a hint: the folder is searched before and after it, and at least once a minute, which
also finds a connection that died in silence or during sleep. The cursor is stored with each mail,
so after any failure it is enough to connect again. Mail from before set-up is never taken.
After a UIDVALIDITY reset the last mail may be taken twice, and the gateway drops the duplicate.
"""

import asyncio
import hashlib
import json
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import structlog

from mailgate.mail.addressing import Addressing
from mailgate.mail.model import MAX_SIZE, Head, Unreadable
from mailgate.mail.parse.head import read_head
from mailgate.transports.base import JUNK, MAX_AGE, SENT, Arrival, Intake, Temporary, Wanted
from mailgate.transports.mailbox import imap
from mailgate.transports.mailbox.addresses import aliases_in, own_sender
from mailgate.transports.mailbox.fields import OLD, split
from mailgate.transports.mailbox.login import Credentials, LoginFailed

SWEEP = 60.0  # seconds in one IDLE
POLL = 10.0  # seconds between looks where there is no IDLE
RETRY = (0.25, 60.0)  # the first and the longest pause before connecting again
RETRY_LOGIN = (15.0, 900.0)
READ_ATTEMPTS = 3  # before a mail that the server will not send is passed over, for now
CLOCK_SLACK = 600  # seconds by which mail may be stored out of order
# The sender's clock, the provider's and ours may differ, so near set-up no date tells old mail from
# new. We therefore keep a digest of the newest mails found at set-up: at most MAX_FOUND, from the
# last LEEWAY seconds. Other mail that seems old is handed in as OLD, so that the log shows it.
LEEWAY = 86400
MAX_FOUND = 100

# Folders that no plus tag picks, by name and by use (RFC 6154).
_NEVER = {"inbox", "junk", "spam", "trash", "sent", "drafts"}
_NEVER |= {"\\junk", "\\trash", "\\sent", "\\drafts", "\\all", "\\noselect", "\\nonexistent"}

log = structlog.get_logger()


@dataclass(frozen=True)
class Cursor:
    """How far one folder has been read."""

    set_up: float  # by our clock
    validity: int = 0  # 0 until the folder has been seen
    following: int = 1  # the next UID to take
    latest: float = 0  # when the newest mail taken arrived
    renumbered: int = 0  # UIDs below this were there when `validity` was first seen
    owed: tuple[int, ...] = ()  # UIDs that the server would not send; retried at each sweep
    found_last: float = 0  # when the last mail there at set-up arrived: the provider's clock
    found: tuple[str, ...] = ()  # digests of the newest mails that were there at set-up
    leeway: float = 0  # how many seconds before set-up `found` reaches back

    @property
    def old_before(self) -> float:
        return self.set_up - self.leeway

    @classmethod
    def load(cls, text: str) -> "Cursor":
        values = json.loads(text)
        return cls(**{**values, **{key: tuple(values[key]) for key in ("owed", "found")}})

    def dump(self) -> str:
        return json.dumps(asdict(self))


def roles(addressing: Addressing) -> tuple[str, ...]:
    """Return the folders to watch. Sent matters only to an account that writes to itself."""
    return ("INBOX", SENT) if own_sender(addressing) else ("INBOX",)


class Watcher:
    """Watches INBOX, or with `role` SENT the folder of sent mail, on a connection of its own."""

    def __init__(
        self,
        credentials: Credentials,
        addressing: Addressing,
        intake: Intake,
        report: Callable[[str, str | None], None],
        role: str = "INBOX",
    ) -> None:
        self._credentials, self.addressing, self._intake = credentials, addressing, intake
        self._report, self._role = report, role
        self._failures: Counter[tuple[str, int]] = Counter()
        self._first = Cursor(time.time())
        # Set once the first cursor is stored, so that later mail cannot be mistaken for old.
        self.ready = asyncio.Event()
        if self._load(role):
            self.ready.set()

    async def run(self) -> None:
        """Watch until cancelled, and connect again after every failure."""
        pause = 0.0
        while True:
            began = time.monotonic()
            try:
                await self._watch()
            except Exception as error:
                if not isinstance(error, Temporary):  # whatever it was, mail must keep coming
                    log.exception("the watcher failed", folder=self._role)
                self._report(self._role, str(error) or type(error).__name__)
                first, longest = RETRY_LOGIN if isinstance(error, LoginFailed) else RETRY
                pause = 0 if time.monotonic() - began > SWEEP else pause
                pause = min(max(first, pause * 2), longest)
            self.ready.set()
            await asyncio.sleep(pause)

    async def mark(self) -> None:
        """Store a cursor after the folder's present mail, and take none. Raises Temporary."""
        async with imap.connect(self._credentials) as connection:
            await self._open(connection, await self._name(connection), self._role)

    async def _name(self, connection: imap.Connection) -> str:
        return await connection.sent_folder() if self._role == SENT else "INBOX"

    async def _watch(self) -> None:
        if not self._load(self._role):  # first of all, in case the provider is down
            self._save(self._role, self._first)
        async with imap.connect(self._credentials) as connection:
            name = await self._name(connection)
            await self._open(connection, name, self._role)
            self.ready.set()
            await self._take_new(connection, self._role)
            swept = None
            while True:
                if swept is None or time.monotonic() - swept >= SWEEP:
                    # Reading an owed mail may cost the connection, so new mail goes first.
                    await self._sweep(connection, name, owed=swept is not None)
                    swept = time.monotonic()
                await connection.wait(SWEEP, POLL)
                await self._take_new(connection, self._role)

    async def _sweep(self, connection: imap.Connection, name: str, *, owed: bool) -> None:
        """Look into Junk and the folders that plus tags pick. `owed` retries unreadable mail."""
        if owed:
            await self._take_owed(connection, self._role)
        if self._role != SENT:
            folders = await connection.folders(status=True)
            opened = [await self._visit(connection, folder, owed) for folder in folders]
            if any(opened):
                await self._open(connection, name, self._role)
                await self._take_new(connection, self._role)
        count = len(self._cursor(self._role).owed)
        trouble = f"The IMAP server will not send {count} of the mails in {self._role}; retrying"
        self._report(self._role, trouble if count else None)

    async def _visit(
        self, connection: imap.Connection, folder: imap.ListedFolder, owed: bool
    ) -> bool:
        """Look into Junk, or a folder that a plus tag would pick. True if it was opened."""
        could_be_tag = re.fullmatch(r"[\w -]{1,30}", folder.top, re.ASCII)
        is_picked = could_be_tag and not _NEVER & {folder.top, *folder.flags}
        if not (folder.is_junk or (is_picked and self._credentials.settings.preset.tag_folders)):
            return False
        tag = JUNK if folder.is_junk else folder.top
        cursor = self._cursor(folder.name)
        try:
            status = folder.status or await connection.status(folder.name)
        except imap.Declined:
            return False
        if (cursor.validity, cursor.following) == status and not cursor.owed:
            return False
        try:
            following = await self._open(connection, folder.name, folder.name)
            await self._take_new(connection, folder.name, tag)
            if owed:
                await self._take_owed(connection, folder.name, tag)
            if (cursor := self._cursor(folder.name)).following < following:
                self._save(folder.name, replace(cursor, following=following))
        except imap.Declined as error:
            log.warning("a folder cannot be read", folder=folder.name, cause=str(error))
        return True

    async def _open(self, connection: imap.Connection, name: str, folder: str) -> int:
        """Open a folder and return its UIDNEXT. A new UIDVALIDITY resets the folder's cursor."""
        validity, following = await connection.examine(name)
        cursor = self._cursor(folder)
        if cursor.validity != validity:
            first_start = not self.ready.is_set()  # then all mail here is old
            if not cursor.validity:
                last = await connection.listing(f"{max(following - 1, 1)}:*")
                arrivals = (mail.arrived_at for mail in last if mail.uid < following)
                cursor = replace(cursor, found_last=max(arrivals, default=0))
            cursor = replace(
                cursor, validity=validity, following=following, renumbered=following, owed=()
            )
            if first_start:
                self._save(folder, cursor)
                with suppress(imap.Declined):  # with a damaged mail, go by dates alone
                    cursor = await _with_found(connection, cursor)
            else:  # go back over recent mail; `_arrival_folder` skips what is not new
                recent = await connection.since(max(cursor.old_before, cursor.latest))
                cursor = replace(cursor, following=min([*recent, following]))
            self._save(folder, cursor)
        return following

    async def _take_new(self, connection: imap.Connection, folder: str, tag: str = "") -> None:
        connection.forget_news()
        first = self._cursor(folder).following
        listing = await connection.listing(f"{first}:*")
        for stored in listing:
            if stored.uid < first:
                continue
            cursor = replace(self._cursor(folder), following=stored.uid + 1)
            if self._failures[folder, stored.uid] < READ_ATTEMPTS:
                await self._take(connection, folder, tag, stored, cursor, stored != listing[-1])
            else:
                self._save(folder, replace(cursor, owed=(*cursor.owed, stored.uid)))
            del self._failures[folder, stored.uid]

    async def _take_owed(self, connection: imap.Connection, folder: str, tag: str = "") -> None:
        for uid in self._cursor(folder).owed:
            cursor = self._cursor(folder)
            rest = tuple(other for other in cursor.owed if other != uid)
            self._save(folder, replace(cursor, owed=(*rest, uid)))  # so that each gets its turn
            try:
                for stored in await connection.listing(str(uid)):
                    await self._take(connection, folder, tag, stored, replace(cursor, owed=rest))
            except imap.Declined:
                continue
            self._save(folder, replace(self._cursor(folder), owed=rest))

    async def _take(
        self,
        connection: imap.Connection,
        folder: str,
        tag: str,
        stored: imap.ListedMail,
        cursor: Cursor,
        more: bool = False,
    ) -> None:
        """Hand over one mail with the cursor that follows it, or only move the cursor."""
        raw, is_whole = None, False
        try:
            if where := await self._arrival_folder(connection, folder, tag, stored):
                raw, is_whole = await self._download(connection, stored)
        except Temporary:
            self._failures[folder, stored.uid] += 1
            raise
        if raw is None or not where:
            self._save(folder, cursor)
            if not more:
                self._intake.caught_up()
            return
        size = len(raw) if is_whole else stored.size
        raw = split(raw)[0] if size > MAX_SIZE else raw
        cursor = replace(cursor, latest=max(cursor.latest, min(stored.arrived_at, time.time())))
        arrival = Arrival("mailbox", raw, size, stored.arrived_at, folder=where, more=more)
        await self._intake.take(arrival, (self._key(folder), cursor.dump()))

    async def _download(
        self, connection: imap.Connection, stored: imap.ListedMail
    ) -> tuple[bytes | None, bool]:
        """Return as much of a mail as the gateway wants, and whether that is all of it.

        None if it wants nothing, or the mail is gone.
        """
        if (header := await connection.read(stored.uid, header_only=True)) is None:
            return None, False
        if (wanted := await self._intake.wants(header)) is Wanted.NOTHING:
            return None, False
        is_whole = wanted is not Wanted.HEADER and stored.size <= MAX_SIZE
        raw = await connection.read(stored.uid, header_only=False) if is_whole else header
        if raw and wanted is Wanted.UNSURE and await self._intake.wants(raw) is not Wanted.WHOLE:
            return None, False
        return raw, is_whole

    async def _arrival_folder(
        self, connection: imap.Connection, folder: str, tag: str, stored: imap.ListedMail
    ) -> str | None:
        """Return the `Arrival.folder` for a mail, or None if the mail is to be skipped."""
        cursor = self._cursor(folder)
        renumbered = stored.uid < cursor.renumbered
        if renumbered and stored.arrived_at < max(cursor.old_before, int(cursor.latest)):
            return None
        if tag == JUNK and stored.arrived_at < time.time() - MAX_AGE:
            return None
        # Our clock alone cannot show that a mail was moved here: it may have been fast at set-up.
        set_up = min(cursor.set_up, cursor.found_last) - CLOCK_SLACK
        old = time.time() - MAX_AGE < stored.arrived_at < set_up
        if renumbered or folder != "INBOX":
            header = await connection.read(stored.uid, header_only=True)
            head = await asyncio.to_thread(_head, header or b"")
            # Other folders also hold the user's own mail, which we must not fetch or keep.
            if folder != "INBOX" and not self._for_agent(head, tag):
                return None
            if renumbered:
                dated = min(head.date or 0, stored.arrived_at)  # a restore can renew INTERNALDATE
                if dated < cursor.old_before or _digest(head) in cursor.found:
                    return None
                old = dated < cursor.set_up - CLOCK_SLACK
        if old:
            return OLD
        return JUNK if tag == JUNK else folder

    def _for_agent(self, head: Head, tag: str) -> bool:
        aliases = aliases_in(self.addressing, (*head.to, *head.cc))
        if tag == JUNK:
            return bool(aliases and head.sender and self.addressing.person(head.sender.address))
        names = {_without_separators(alias.partition(".")[0]) for alias in aliases}
        return _without_separators(tag) in names if tag else bool(names)

    def _key(self, folder: str) -> str:
        return f"imap {self._credentials.settings.address} {folder}"

    def _load(self, folder: str) -> Cursor | None:
        text = self._intake.cursor(self._key(folder))
        return Cursor.load(text) if text else None

    def _cursor(self, folder: str) -> Cursor:
        """Return a folder's cursor. A new folder has the set-up time of the watched one."""
        return self._load(folder) or Cursor((self._load(self._role) or self._first).set_up)

    def _save(self, folder: str, cursor: Cursor) -> None:
        self._intake.move_cursor(self._key(folder), cursor.dump())


async def _with_found(connection: imap.Connection, cursor: Cursor) -> Cursor:
    """Add to a first cursor the digests of the newest mails that are already there."""
    uids = [uid for uid in await connection.since(cursor.set_up - LEEWAY) if uid < cursor.following]
    listing = await connection.listing(f"{min(uids)}:{max(uids)}") if uids else []
    listing.sort(key=lambda mail: mail.arrived_at)
    leeway = min([LEEWAY, *(cursor.set_up - mail.arrived_at - 1 for mail in listing[:-MAX_FOUND])])
    newest = [mail.uid for mail in listing[-MAX_FOUND:]]
    headers = (await connection.headers(newest)).values() if newest else ()
    return replace(cursor, found=tuple(_digest(_head(each)) for each in headers), leeway=leeway)


def _head(header: bytes) -> Head:
    try:
        return read_head(header)
    except Unreadable:
        return Head()


def _digest(head: Head) -> str:
    return hashlib.sha256(repr((head.message_id, head.date)).encode()).hexdigest()[:10]


def _without_separators(name: str) -> str:
    """Drop spaces, dashes and underscores, as Fastmail does to match a tag to a folder."""
    return re.sub(r"[ _-]", "", name)
