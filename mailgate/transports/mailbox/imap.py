"""One IMAP connection (RFC 3501). The only module that imports aioimaplib, which is GPL-3.0.

aioimaplib frames the responses. We issue one command at a time and keep every line, because its
own dispatch drops an EXISTS that comes during a FETCH, has no STARTTLS, and hangs when the
connection dies. Every call has a deadline and fails with Temporary. Folders are opened read-only,
and their names stay in the server's own encoding.
"""

import asyncio
import logging
import re
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from aioimaplib import aioimaplib

from mailgate.transports.base import Temporary
from mailgate.transports.mailbox.login import SLOWEST_UPLOAD, Credentials, reply_line, unreachable

DEADLINE = 30.0  # seconds of silence while an answer is due
_SLICE = 4096  # aioimaplib recurses once for each line of what it is fed
_SENT_NAMES = ("sent", "sent items", "sent messages", "sent mail")
_JUNK_NAMES = ("junk", "junk email", "spam")
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
_NAME = rb'("(?:[^"\\]|\\.)*"|[^\s"(]+)'

logging.getLogger("aioimaplib.aioimaplib").setLevel(logging.WARNING)  # it logs whole mails


class Declined(Temporary):
    """The server said NO or BAD, and the connection is still good."""


@dataclass(frozen=True)
class ListedMail:
    """A mail in the open folder."""

    uid: int
    size: int  # Exchange only estimates it
    arrived_at: float


@dataclass(frozen=True)
class ListedFolder:
    name: str
    flags: frozenset[str]  # in lower case
    top: str  # the first level of its name below INBOX, in lower case
    status: tuple[int, int] | None = None  # UIDVALIDITY and UIDNEXT, where asked for

    @property
    def is_junk(self) -> bool:
        """Whether it is for spam, by use (RFC 6154) or by name."""
        is_spam = "\\junk" in self.flags or self.top in _JUNK_NAMES
        return is_spam and "\\noselect" not in self.flags


class _Protocol(aioimaplib.IMAP4ClientProtocol):  # type: ignore[misc]
    """aioimaplib's framing, with every line given to the one command in progress."""

    state: str

    def __init__(self) -> None:
        super().__init__(asyncio.get_running_loop())
        self.greeting = self.pending_sync_command = aioimaplib.Command("NOOP", "")
        self.news = asyncio.Event()  # there may be new mail, or the connection is gone
        self.continued = asyncio.Event()
        self.answers: list[bytes] = []  # for the command's continuation requests
        self.lost = False
        self.goodbye = b"connection lost"

    def data_received(self, data: bytes) -> None:
        for at in range(0, len(data), _SLICE):
            super().data_received(data[at : at + _SLICE])

    def connection_lost(self, error: Exception | None) -> None:
        self.lost = True
        self.news.set()
        self.continued.set()
        if self.pending_sync_command:
            self.pending_sync_command.close(self.goodbye, "LOST")

    def _handle_line(self, line: bytes, command: Any) -> Any:
        if self.state != aioimaplib.CONNECTED:
            return super()._handle_line(line, command)
        self.state, self.pending_sync_command = aioimaplib.NONAUTH, None
        # PREAUTH too is refused: it would skip STARTTLS.
        return self.greeting.close(line, "OK" if line.upper().startswith(b"* OK") else "NO")

    def _untagged_response(self, line: bytes) -> Any:
        if re.fullmatch(rb"\* \d+ EXISTS\s*", line, re.I):
            self.news.set()
        elif line.upper().startswith(b"* BYE"):
            self.goodbye = line[2:]
        if command := self.pending_sync_command:
            command.append_to_resp(line[2:])
        return command

    def _response_done(self, line: bytes) -> None:
        super()._response_done(line)
        self.continued.set()

    def _continuation(self, line: bytes) -> None:
        if self.pending_sync_command and self.pending_sync_command.name != "IDLE":
            # An empty answer fetches the NO after XOAUTH2 has sent its error as a challenge.
            self.transport.write((self.answers.pop(0) if self.answers else b"") + b"\r\n")
        self.continued.set()


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator["Connection"]:
    """Yield a connection that is encrypted, verified and logged in."""
    connection = Connection(credentials)
    try:
        await connection.open()
        yield connection
    finally:
        connection.close()


class Connection:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._server = credentials.settings.imap_server
        self._wire = _Protocol()
        self._capabilities: set[str] = set()

    async def open(self) -> None:
        secret = await self._credentials.secret()
        wire, server, tls = self._wire, self._server, self._credentials.tls
        try:
            async with asyncio.timeout(DEADLINE):
                first = None if server.starttls else tls
                await wire.loop.create_connection(lambda: wire, server.host, server.port, ssl=first)
                await self._result(wire.greeting, "the connection")
                if server.starttls:
                    await self._call("STARTTLS")
                    # Nothing read in the clear may count afterwards (RFC 9051 §6.2.1).
                    wire.incomplete_line, wire.current_command = b"", None
                    wire.transport = await wire.loop.start_tls(
                        wire.transport, wire, tls, server_hostname=server.host
                    )
        except OSError as error:
            raise unreachable("imap", server, error) from None
        await self._read_capabilities()
        await self._log_in(secret)
        await self._read_capabilities()
        if "ID" in self._capabilities:  # some servers open no folder without it (RFC 2971)
            with suppress(Declined):
                await self._call("ID", '("name" "mailgate")')

    def close(self) -> None:
        if transport := self._wire.transport:
            if not self._wire.lost and not self._wire.pending_sync_command:
                transport.write(b"Z LOGOUT\r\n")
            transport.abort()

    async def examine(self, folder: str) -> tuple[int, int]:
        """Open a folder. Returns its UIDVALIDITY and UIDNEXT."""
        text = b" ".join(await self._call("EXAMINE", aioimaplib.quoted(folder)))
        if (validity := _number(b"UIDVALIDITY", text)) is None:
            raise Temporary(f"IMAP server {self._server} gives {folder} no UIDVALIDITY")
        following = _number(b"UIDNEXT", text)
        return validity, following or max(await self._search("ALL"), default=0) + 1

    async def since(self, moment: float) -> list[int]:
        """Return the UIDs of all mail that arrived after a moment, and perhaps some before."""
        day = time.gmtime(moment - 86400)  # SINCE takes a day, in the server's zone
        return await self._search(f"SINCE {day[2]}-{_MONTHS.split()[day[1] - 1]}-{day[0]}")

    async def holds(self, message_id: str) -> bool:
        return bool(await self._search(f"HEADER Message-ID {aioimaplib.quoted(message_id)}"))

    async def listing(self, uids: str) -> list[ListedMail]:
        """List a UID set, oldest first. `N:*` always has the last mail (RFC 3501 §6.4.8)."""
        found = {}
        for line in await self._call("UID", "FETCH", uids, "(UID RFC822.SIZE INTERNALDATE)"):
            uid, size = _number(b"UID", line), _number(rb"RFC822\.SIZE", line)
            date = re.search(rb'INTERNALDATE "([^"]*)"', line, re.I)
            if uid and size is not None and date:  # other lines only report changed flags
                parts = parsedate_tz(date[1].decode("latin-1").replace("-", " ", 2))
                found[uid] = ListedMail(uid, size, mktime_tz(parts) if parts else time.time())
        return [found[uid] for uid in sorted(found)]

    async def read(self, uid: int, *, header_only: bool) -> bytes | None:
        """A mail's bytes, or None if it is gone."""
        part = "(BODY.PEEK[HEADER])" if header_only else "(BODY.PEEK[])"
        lines = await self._call("UID", "FETCH", str(uid), part)
        if literals := [line for line in lines if isinstance(line, bytearray)]:
            return bytes(literals[0])
        if any(stored.uid == uid for stored in await self.listing(str(uid))):
            raise Declined(f"IMAP server {self._server} lists mail {uid} and does not send it")
        return None

    async def headers(self, uids: list[int]) -> dict[int, bytes]:
        """The headers of these mails by UID, without those of mails that are gone."""
        lines = await self._call("UID", "FETCH", ",".join(map(str, uids)), "(BODY.PEEK[HEADER])")
        found = {}
        for before, literal, after in zip(lines, lines[1:], lines[2:], strict=False):
            # A server may name the UID on either side of the literal.
            if isinstance(literal, bytearray) and (uid := _number(b"UID", before + b" " + after)):
                found[uid] = bytes(literal)
        return found

    def forget_news(self) -> None:
        """Clear the new-mail signal. Call it before looking, so that `wait` misses nothing."""
        self._wire.news.clear()

    async def wait(self, sweep: float, poll: float) -> None:
        """Wait until there may be new mail: at most `sweep` seconds in IDLE, or else `poll`."""
        wire = self._wire
        if wire.news.is_set():
            return
        if "IDLE" in self._capabilities:
            command = self._send("IDLE")
            if not await _within(DEADLINE, wire.continued):
                raise self._silent()
            if command.response.result in ("Init", "Pending"):
                await _within(sweep, wire.news)
            if command.response.result in ("Init", "Pending"):
                wire.transport.write(b"DONE\r\n")
            try:
                async with asyncio.timeout(DEADLINE):
                    await self._result(command, "IDLE")
            except TimeoutError:
                raise self._silent() from None
            except Declined:
                self._capabilities.remove("IDLE")
        else:
            await _within(poll, wire.news)
        if not wire.news.is_set():
            await self._call("NOOP")  # some servers show new mail only after this

    async def folders(self, *, status: bool) -> list[ListedFolder]:
        """Every folder, and if wanted its status where one command can fetch that (RFC 5819)."""
        # With a RETURN option, a server may leave out special uses unless they are asked for too.
        uses = "SPECIAL-USE " if "SPECIAL-USE" in self._capabilities else ""
        status = status and "LIST-STATUS" in self._capabilities
        wanted = [f"RETURN ({uses}STATUS (UIDVALIDITY UIDNEXT))"] if status else []
        lines = list(_joined(await self._call("LIST", '""', '"*"', *wanted)))
        matches = (re.match(rb"STATUS " + _NAME + rb" (.*)", line, re.I) for line in lines)
        numbers = {_unquoted(match[1]): _status(match[2]) for match in matches if match}
        folders = []
        for line in lines:
            if match := re.match(rb"LIST \(([^)]*)\) " + _NAME + b" " + _NAME, line, re.I):
                name, separator = _unquoted(match[3]), _unquoted(match[2])
                top = name.lower().removeprefix(f"inbox{separator}").split(separator or "/")[0]
                flags = frozenset(match[1].decode("latin-1").lower().split())
                folders.append(ListedFolder(name, flags, top, numbers.get(name)))
        return folders

    async def status(self, folder: str) -> tuple[int, int]:
        """The UIDVALIDITY and UIDNEXT of a folder that is not open."""
        lines = await self._call("STATUS", aioimaplib.quoted(folder), "(UIDVALIDITY UIDNEXT)")
        return _status(b" ".join(lines))

    async def sent_folder(self) -> str:
        """The folder for sent mail. Like a mail client, makes one if there is none."""
        if name := await self.find_sent_folder():
            return name
        await self._call("CREATE", "Sent")
        return "Sent"

    async def find_sent_folder(self) -> str | None:
        """The folder for sent mail, by use (RFC 6154) or by name."""
        folders = await self.folders(status=False)
        names = [f.name for f in folders if "\\sent" in f.flags]
        names += [
            f.name for f in folders if f.top in _SENT_NAMES and f.name.lower().endswith(f.top)
        ]
        return names[0] if names else None

    async def junk_folders(self) -> list[str]:
        return [folder.name for folder in await self.folders(status=False) if folder.is_junk]

    async def append(self, folder: str, raw: bytes) -> None:
        words = (aioimaplib.quoted(folder), r"(\Seen)", f"{{{len(raw)}}}")
        await self._call("APPEND", *words, answer=raw)

    async def _log_in(self, secret: str) -> None:
        user = self._credentials.settings.imap_login
        try:
            if self._credentials.bearer:
                answer = b64encode(f"user={user}\1auth=Bearer {secret}\1\1".encode())
                await self._call("AUTHENTICATE", "XOAUTH2", answer=answer)
            elif "AUTH=PLAIN" in self._capabilities:  # LOGIN is for ASCII only
                answer = b64encode(f"\0{user}\0{secret}".encode())
                await self._call("AUTHENTICATE", "PLAIN", answer=answer)
            else:
                await self._call("LOGIN", aioimaplib.quoted(user), aioimaplib.quoted(secret))
        except Declined as error:
            if re.search(r"\[(UNAVAILABLE|LIMIT|INUSE)\]", str(error)):  # RFC 5530
                raise
            reply = str(error).split(": ", 1)[1]
            raise self._credentials.rejected("IMAP", user, reply, secret) from None

    async def _read_capabilities(self) -> None:
        words = b" ".join((await self._call("CAPABILITY"))[:-1])
        self._capabilities = set(words.decode("latin-1").upper().split())

    async def _search(self, criteria: str) -> list[int]:
        lines = await self._call("UID", "SEARCH", criteria)
        found = [line.split() for line in lines[:-1] if line.upper().startswith(b"SEARCH")]
        return [int(word) for words in found for word in words if word.isdigit()]

    async def _call(self, name: str, *words: str, answer: bytes | None = None) -> list[Any]:
        self._wire.answers = [answer] if answer else []
        patience = DEADLINE + len(answer or b"") / SLOWEST_UPLOAD
        return await self._result(self._send(name, *words, patience=patience), name)

    def _send(self, name: str, *words: str, patience: float | None = None) -> Any:
        wire = self._wire
        command = aioimaplib.Command(name, wire.new_tag(), *words, timeout=patience)
        wire.continued.clear()
        wire.pending_sync_command = command
        if wire.lost:
            wire.connection_lost(None)
        else:
            wire.transport.write(f"{command}\r\n".encode())
        return command

    def _silent(self) -> Temporary:
        return Temporary(f"IMAP server {self._server}: it stopped answering")

    async def _result(self, command: Any, what: str) -> list[Any]:
        try:
            await command.wait()
        except aioimaplib.CommandTimeout:  # its text is the command, which may hold the password
            raise self._silent() from None
        result, lines = command.response
        if result == "OK":
            return list(lines)
        reply = reply_line(lines[-1].decode(errors="replace"))
        if result == "LOST":
            raise Temporary(f"IMAP server {self._server}: {reply}")
        raise Declined(f"IMAP server {self._server} refused {what}: {reply}")


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _number(key: bytes, text: bytes) -> int | None:
    match = re.search(rb"\b" + key + rb" (\d{1,20})", text, re.I)
    return int(match[1]) if match else None


def _status(text: bytes) -> tuple[int, int]:
    return _number(b"UIDVALIDITY", text) or 0, _number(b"UIDNEXT", text) or 0


def _unquoted(word: bytes) -> str:
    text = re.sub(rb"\\(.)", rb"\1", word[1:-1]) if word.startswith(b'"') else word
    return text.decode(errors="replace")


def _joined(lines: list[Any]) -> Iterator[bytes]:
    """Yield the responses with each literal put back in its line, as a quoted string."""
    whole = b""
    for line in lines:
        if isinstance(line, bytearray):
            whole = whole.rpartition(b"{")[0] + aioimaplib.quoted(line.decode("latin-1")).encode()
        elif whole.endswith(b'"') and line.startswith(b" "):
            whole += line
        else:
            yield whole
            whole = line
    yield whole
