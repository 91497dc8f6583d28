"""IMAP on the wire: whole commands in, within limits, and whole responses out.

The grammar is pymap's. Its own server loop is not used: that buffers literals of any size before
a login, and keeps what a client sent ahead of STARTTLS.
"""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pymap.parsing.command.auth
import pymap.parsing.specials.mailbox
from pymap.parsing import Params, Parseable
from pymap.parsing.command.auth import ListCommand
from pymap.parsing.commands import Commands, InvalidCommand
from pymap.parsing.specials import AString

from mailgate.mail.model import MAX_SIZE
from mailgate.transports.local.listener import Client

MAX_COMMAND = 256 * 1024  # without an APPEND's mail; a list of some 35,000 single UIDs
MAX_COMMAND_BEFORE_LOGIN = 4096
MAX_ID_BEFORE_LOGIN = 32 * 1024  # 30 names and values of the greatest length (RFC 2971 §3.3)
QUIET_SECONDS = 60 * 60  # at least 30 minutes (RFC 3501 §5.4)
_SLICE = 256 * 1024

_OPENING = re.compile(rb'([^\0- \x7f-\xff(){%*"\\+]+) *(UID +)?([A-Z]*\b)?', re.IGNORECASE)
_LITERAL = re.compile(rb"\{([0-9]{1,20})(\+?)\}\r?\n\Z")
_ORDERED = re.compile(rb" +(?:UID +)?[A-Z]+ +(\([A-Z ]*\)|[A-Z]+) +", re.IGNORECASE)
_COMMANDS = Commands()
# A bare set in UID SEARCH holds sequence numbers (RFC 3501 §6.4.8); pymap takes it for UIDs.
_COMMANDS.commands[b"UID SEARCH"] = _COMMANDS.commands[b"SEARCH"]
# Folder names stay as they are on the wire. pymap's decoder never returns from a name like "&x".
for _module in (pymap.parsing.command.auth, pymap.parsing.specials.mailbox):
    vars(_module)["modutf7_decode"] = lambda name: name.decode("latin-1")
# An atom may hold "}" (RFC 3501 §9), which pymap's patterns leave out.
for _class, _name in (
    (Parseable, "_atom_pattern"),
    (AString, "_pattern"),
    (ListCommand, "_list_mailbox_pattern"),
):
    setattr(_class, _name, re.compile(getattr(_class, _name).pattern.replace(b"[", b"[}", 1)))


class BadCommand(Exception):
    """A command that is malformed, too long or out of place."""


class Bye(Exception):
    """Ends the connection, with this text in the BYE response."""


@dataclass
class ImapCommand:
    tag: bytes
    verb: str  # in upper case, without UID
    by_uid: bool
    text: bytes  # the whole command; an APPEND's mail is replaced by one byte
    mail: bytes = b""
    fault: str | None = None  # the response, if the command was too long to read

    async def parse(self) -> Any:
        """pymap's object for this command. Raises BadCommand."""
        if len(self.text) > MAX_COMMAND_BEFORE_LOGIN:
            return await asyncio.to_thread(self._parse)
        return self._parse()

    def as_search(self) -> tuple[str, "ImapCommand"]:
        """Split SORT or THREAD into its first argument and a SEARCH. Raises BadCommand."""
        found = _ORDERED.match(self.text, len(self.tag))
        if not found:
            raise BadCommand(f"Cannot read the arguments of {self.verb}")
        text = b"%b SEARCH CHARSET %b" % (self.tag, self.text[found.end() :])
        return found[1].decode().upper(), replace(self, text=text)

    def _parse(self) -> Any:
        try:
            text = memoryview(b"x" + self.text.removeprefix(self.tag))
            command, _ = _COMMANDS.parse(text, Params(charset="utf-8"))
        except (ValueError, LookupError, RecursionError):
            raise BadCommand(f"Cannot read the arguments of {self.verb}") from None
        if isinstance(command, InvalidCommand):
            code = command.parse_exc and command.parse_exc.code
            prefix = f"{bytes(code).decode()} " if code else ""
            raise BadCommand(f"{prefix}Cannot read the arguments of {self.verb}")
        return command


def string(value: bytes | None) -> bytes:
    """An nstring (RFC 3501 §4.3)."""
    if value is None:
        return b"NIL"
    if re.fullmatch(rb"[ -~\t]*", value):
        return b'"%b"' % value.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b"{%d}\r\n%b" % (len(value), value)


def listed(items: Iterable[bytes]) -> bytes:
    return b"(%b)" % b" ".join(items)


class Wire:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._reader = asyncio.StreamReader(MAX_COMMAND)

    async def open(self) -> None:
        def connected(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._writer = writer

        await self._client.connect(asyncio.StreamReaderProtocol(self._reader, connected))

    def close(self, goodbye: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(goodbye)
            self._writer.close()

    async def flushed(self) -> None:
        """After `close`, wait until the client has been sent all that it asked for."""
        async with asyncio.timeout(QUIET_SECONDS):
            await self._writer.wait_closed()

    async def start_tls(self, answer: bytes) -> None:
        assert self._client.tls
        # Drop what came before the handshake: anyone could have injected it (RFC 9051 §6.2.1).
        self._writer.transport.pause_reading()  # type: ignore[attr-defined]
        self._reader._buffer.clear()  # type: ignore[attr-defined]
        self._writer.write(answer)
        await self._writer.start_tls(self._client.tls)

    async def send(self, *pieces: bytes | memoryview) -> None:
        """Join small pieces into one write, and slice large ones so that other tasks can run."""
        batch = bytearray()
        for piece in pieces:
            for at in range(0, len(piece), _SLICE):
                batch += piece[at : at + _SLICE]
                if len(batch) >= _SLICE:
                    await self._write(bytes(batch))
                    await asyncio.sleep(0)
                    batch.clear()
        await self._write(bytes(batch))

    async def _write(self, data: bytes) -> None:
        self._writer.write(data.replace(b"\0", b"\x80"))  # no NUL may be sent (RFC 3501 §9)
        async with asyncio.timeout(QUIET_SECONDS):
            await self._writer.drain()

    async def line(self) -> bytes:
        """Read the next line. An overlong one is cut short, but stays over MAX_COMMAND."""
        kept = b""
        async with asyncio.timeout(QUIET_SECONDS):
            while True:
                try:
                    return kept + await self._reader.readuntil()
                except asyncio.LimitOverrunError as error:
                    kept = (kept + await self._reader.read(error.consumed))[: MAX_COMMAND + 1]

    async def request(self) -> ImapCommand:
        """Read a command with its literals. Raises Bye if one too large is already coming."""
        await asyncio.sleep(0)  # let other tasks run between pipelined commands
        line = await self.line()
        opening = _OPENING.match(line)
        tag, uid, verb = opening.groups(b"") if opening else (b"*", b"", b"")
        request = ImapCommand(tag, verb.decode().upper(), bool(uid), b"")
        limit = MAX_COMMAND
        if not self._client.logged_in:
            limit = MAX_ID_BEFORE_LOGIN if request.verb == "ID" else MAX_COMMAND_BEFORE_LOGIN
        text = bytearray()
        while True:
            literal = _LITERAL.search(line, max(0, len(line) - 30))
            size, waits = (int(literal[1]), not literal[2]) if literal else (0, True)
            # A literal straight after APPEND is the folder's name.
            appending = request.verb == "APPEND" and self._client.logged_in and not request.mail
            is_mail = appending and size > 0 and (bool(text) or len(line.split(None, 3)) > 3)
            if is_mail and size > MAX_SIZE:
                request.fault = f"NO [TOOBIG] A mail can have {MAX_SIZE // 2**20} MiB"
            elif len(text) + len(line) + (0 if is_mail else size) > limit:
                request.fault = f"BAD [TOOBIG] A command can have {limit} bytes"
            if request.fault and not waits:
                raise Bye(request.fault.partition(" ")[2])
            if request.fault or not literal:
                request.text = bytes(text + line)
                return request
            if waits:
                await self.send(b"+ Go ahead\r\n")
            data = await self._literal(size)
            if is_mail:  # pymap copies its input at every step
                request.mail, data = data, b"x"
            text += line[: literal.start()] + b"{%d+}\r\n" % len(data) + data
            line = await self.line()

    async def _literal(self, size: int) -> bytes:
        async with asyncio.timeout(QUIET_SECONDS):
            sizes = (min(_SLICE, size - at) for at in range(0, size, _SLICE))
            return b"".join([await self._reader.readexactly(n) for n in sizes])
