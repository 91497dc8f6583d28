"""Mail submission (RFC 6409) on aiosmtpd: nothing before a login, and nothing is relayed.

250 is answered only once the mail is stored. Whatever goes wrong on our side is a 451, so that
the client keeps the mail.
"""

import asyncio
import logging
import re
import textwrap
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import structlog
from aiosmtpd.smtp import SMTP, AuthResult, Envelope, Session, TLSSetupException, syntax

from mailgate.mail.model import MAX_SIZE, Unreadable
from mailgate.mail.parse.head import read_head
from mailgate.mail.patches import is_tagged
from mailgate.transports.base import Temporary
from mailgate.transports.local.listener import Client
from mailgate.transports.local.logins import MAX_FAILURES, Logins

log = structlog.get_logger()
logging.getLogger("mail.log").disabled = True  # aiosmtpd's, which quotes what clients send

BUSY = b"421 4.3.2 Too many connections; try again later\r\n"
_TOO_BIG = f"552 5.3.4 The mail is over the limit of {MAX_SIZE // 2**20} MiB; send less at once"
_END = b"\r\n.\r\n"
_LINE_END = re.compile(rb"[\r\n]|\Z")

Recipients = tuple[str, ...]


def _reply(code: int, status: str, text: str) -> str:
    """Any text as a well-formed reply: ASCII, in lines under 512 bytes (RFC 5321 §4.5.3.1.5)."""
    *first, last = textwrap.wrap(ascii_only(text), 480, break_on_hyphens=False) or [""]
    return "".join(f"{code}-{status} {line}\r\n" for line in first) + f"{code} {status} {last}"


def _is_from_git(raw: bytes) -> bool:
    try:
        return is_tagged(read_head(raw).subject)
    except Unreadable:
        return False


def ascii_only(text: str) -> str:
    """Reduce text to one line of printable ASCII, for an SMTP or IMAP response."""
    return re.sub(r"[^ -~]", "?", " ".join(text.split()))


class SmtpConnection(SMTP):
    """One connection, which is its own aiosmtpd handler."""

    line_length_limit = 64 * 1024  # for commands; a mail's lines may have any length
    command_size_limit = 4096

    def __init__(
        self,
        client: Client,
        domain: str,
        logins: Logins,
        refusal: Callable[[Recipients], str | None],
        store: Callable[[bytes, Recipients], Awaitable[None]],
    ) -> None:
        starttls = None if client.implicit_tls else client.tls
        self._client, self._logins, self._refusal, self._store = client, logins, refusal, store
        self._failures = 0
        self._domain = domain.lower()
        self._relay_refusal: str | None = None  # which waits until the mail has been seen
        super().__init__(
            self,
            hostname=domain,
            ident="ESMTP mailgate",
            data_size_limit=MAX_SIZE,
            enable_SMTPUTF8=True,
            tls_context=starttls,
            require_starttls=True,
            auth_require_tls=starttls is not None,
            # It cannot be a coroutine, so it only hands the credentials on to `handle_AUTH`.
            authenticator=lambda *given: AuthResult(success=False, auth_data=given[-1]),
            loop=asyncio.get_running_loop(),
        )
        self._auth_required = True  # as an argument, it warns about loopback and implicit TLS

    async def serve(self) -> None:
        await self._client.connect(self)
        assert self._handler_coroutine
        try:
            await asyncio.wait([self._handler_coroutine])
        finally:
            self._handler_coroutine.cancel()
            if not self._writer.is_closing():
                self._writer.write(b"421 4.3.2 Closing the connection\r\n")
                self._writer.close()

    def eof_received(self) -> bool:
        super().eof_received()
        return False  # TLS cannot stay half open

    @syntax("AUTH <mechanism>")
    async def smtp_AUTH(self, arg: str) -> None:
        mechanism, space, rest = (arg or "").partition(" ")
        await super().smtp_AUTH(mechanism.upper() + space + rest)

    async def handle_AUTH(self, _: SMTP, session: Session, __: Envelope, words: list[str]) -> Any:
        exchange = self.auth_PLAIN if words[0] == "PLAIN" else self.auth_LOGIN
        if (given := (await exchange(self, words)).auth_data) is None:
            return None  # malformed, and already answered
        if await self._logins.check(self._client.peer, given.login, given.password):
            session.authenticated = True
            self._client.mark_logged_in()
            return "235 2.7.0 Logged in"
        await self.push("535 5.7.8 Wrong user name or password")
        self._failures += 1
        if self._failures >= MAX_FAILURES:
            raise asyncio.CancelledError  # how aiosmtpd's own commands hang up
        return None

    def _getparams(self, params: Sequence[str]) -> dict[str, str | bool] | None:
        # Whoever offers AUTH must take this parameter (RFC 4954 §5), and aiosmtpd does not.
        return super()._getparams([word for word in params if not word.startswith("AUTH=")])

    def _getaddr(self, arg: str) -> tuple[str | None, str | None]:
        try:
            return super()._getaddr(arg)
        except Exception:  # the email package raises anything from IndexError on, as for "a@"
            return None, None  # a 553, where a 451 would have the client try for ever

    async def handle_RCPT(
        self, _: SMTP, __: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        if (address := address.lower()) not in envelope.rcpt_tos:
            if not envelope.rcpt_tos:
                self._relay_refusal = None
            if not (refusal := self._refusal((*envelope.rcpt_tos, address))):
                envelope.rcpt_tos.append(address)
            elif envelope.rcpt_tos and not address.endswith(f"@{self._domain}"):
                # `git send-email` copies a patch's authors, and gives up if one is refused.
                self._relay_refusal = f"{address}: {refusal}"
            else:
                return _reply(550, "5.1.1", refusal)
        return "250 2.1.5 OK"

    @syntax("DATA")
    async def smtp_DATA(self, arg: str) -> None:
        """Receive a mail in large pieces. aiosmtpd reads by lines, which takes seconds."""
        if await self.check_auth_needed("DATA"):
            return
        if not self.envelope or not (recipients := tuple(self.envelope.rcpt_tos)):
            await self.push("503 5.5.1 No recipient was accepted")
            return
        self.envelope = self._create_envelope()
        await self.push("354 End the mail with a dot on a line of its own")
        if (raw := await self._read_mail()) is None:
            await self.push(_TOO_BIG)
            return
        if self._relay_refusal and not _is_from_git(raw):
            await self.push(_reply(550, "5.7.1", self._relay_refusal))
            return
        # aiosmtpd cancels us when the client hangs up, which must not leave a mail half stored.
        await asyncio.shield(self._store(raw, recipients))
        await self.push("250 2.0.0 Stored")

    async def _read_mail(self) -> bytes | None:
        """The mail without its transparency dots (RFC 5321 §4.5.2), or None if it is too big."""
        pieces: list[bytes] = []
        size, held, ended = -2, b"\r\n", False  # an empty mail's end begins with DATA's CRLF
        while not ended:
            if not (chunk := await self._reader.read(MAX_SIZE)):
                raise ConnectionResetError
            self._reset_timeout()
            data = held + chunk
            if ended := (end := data.find(_END)) >= 0:
                self._reader.feed_data(data[end + len(_END) :])  # the next command, if any
                cut = end + 2
            else:  # hold back bytes that may be the start of the end mark
                cut = next(_LINE_END.finditer(data, max(0, len(data) - 4))).start()
            piece, held = data[:cut].replace(b"\n.", b"\n"), data[cut:]
            pieces.append(piece[max(0, -size) :])
            size += len(piece)
            if size > MAX_SIZE:
                pieces.clear()
        return None if size > MAX_SIZE else b"".join(pieces)

    async def push(self, status: Any) -> None:
        too_big = isinstance(status, str) and status.startswith("552")  # aiosmtpd omits the limit
        await super().push(_TOO_BIG if too_big else status)

    async def handle_exception(self, error: Exception) -> str:
        if isinstance(error, Temporary):
            return _reply(451, "4.3.0", f"The mail was not stored; send it again later: {error}")
        if isinstance(error, TLSSetupException):
            log.warning("TLS failed", peer=self._client.peer, error=str(error.__cause__))
        elif not isinstance(error, OSError | EOFError | ValueError) or self._client.logged_in:
            log.error("SMTP command failed", peer=self._client.peer, exc_info=error)
        return "451 4.3.0 The gateway failed; its log has the cause"
