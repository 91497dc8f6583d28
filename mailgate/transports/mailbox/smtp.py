"""Sends mail through the provider's submission server (RFC 6409), one mail at a time.

TLS is required and verified. A failure is Permanent only if the server objects to this mail;
whatever is wrong with the account, the network or a quota is Temporary.
"""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256

import aiosmtplib
import structlog

from mailgate.mail.model import MAX_SIZE
from mailgate.transports.base import Outgoing, Permanent, Temporary
from mailgate.transports.mailbox.login import SLOWEST_UPLOAD, Credentials, reply_line, unreachable

DEADLINE = 30.0  # seconds for one reply
DATA_DEADLINE = 120.0  # for the reply to a mail, on top of its upload
LINGER = 15.0  # seconds that a connection waits for the next mail
USUAL_SIZE = 10_240_000  # Postfix's default limit, assumed until the server names its own
_PIECE = 256 * 1024

# Providers give these a 5xx code, though they end with time or concern the account.
_TEMPORARY = re.compile(
    r"\b5\.(4\.5|2\.2|1\.8|1\.90|7\.8|7\.57|7\.23[23])\b|quota|rate.?limit|too many (mess|e?mail)"
    r"|(sending|daily|hourly|relay) limit|OutboundSpamException|try again later"
    # Proton Bridge gives every failure the code 554 5.0.0, also that of its own connection.
    r"|no response from API|network error|dial tcp|deadline exceeded|Status=(429|5\d\d)",
    re.I,
)
_TOO_BIG = re.compile(r"\b5\.(3\.4|2\.3)\b|\bsize\b|too (big|large)", re.I)
_OF_GREETING = re.compile(r"\b(HELO|EHLO)\b", re.I)
_TEXT_TYPE = re.compile(rb"^Content-Type: text/plain", re.M)

log = structlog.get_logger()


class _GreetingRefused(Temporary):
    """The server objects to the name that we gave in EHLO."""


def failure(code: int, text: str, *, of_sender: bool = False) -> Temporary | Permanent:
    """Classify a refusal. `of_sender` means that it came at MAIL FROM, before the mail."""
    words = f"The SMTP server said: {code} {reply_line(text)}"
    if _OF_GREETING.search(text):  # Postfix holds this refusal back until RCPT TO
        return _GreetingRefused(words)
    temporary = of_sender or code in (530, 534, 535, 538) or _TEMPORARY.search(text)
    if code >= 500 and (_TOO_BIG.search(text) or not temporary):
        return Permanent(words)
    return Temporary(words)


def _distinct(outgoing: Outgoing) -> bytes:
    """The mail with a digest of its Message-ID in the type of its text, where no reader sees it.

    Proton Bridge drops a mail that is like one of the last 30 minutes. It compares each part's
    Content-Type, but neither Message-ID nor Date. A mail that is sent again stays the same.
    """
    digest = sha256(outgoing.message_id.encode()).hexdigest()[:16].encode()
    return _TEXT_TYPE.sub(rb"\g<0>; x-mail=" + digest, outgoing.raw, count=1)


async def _data(client: aiosmtplib.SMTP, raw: bytes) -> None:
    """Send DATA in pieces, because aiosmtplib's own blocks the loop for 0.4 s on 25 MB."""
    reply, start = await client.execute_command(b"DATA"), 0
    if reply.code != 354:
        raise failure(reply.code, reply.message)
    while start < len(raw) and client.protocol:
        end = raw.find(b"\n", start + _PIECE) + 1 or len(raw)
        # No bare CR or LF leaves, and a leading dot is doubled (RFC 5321 §2.3.8, §4.5.2).
        lines = raw[start:end].splitlines()
        stuffed = (b"." + line if line.startswith(b".") else line for line in lines)
        client.protocol.write(b"\r\n".join(stuffed) + b"\r\n")
        start = end
        await asyncio.sleep(0)
    reply = await client.execute_command(b".", timeout=DATA_DEADLINE + len(raw) / SLOWEST_UPLOAD)
    if reply.code != 250:
        raise failure(reply.code, reply.message)


class SmtpClient:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._settings = credentials.settings
        self._client: aiosmtplib.SMTP | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._advertised: int | None = None
        self._served: dict[str, set[str]] = {}  # by Message-ID: the recipients that a retry skips
        # Names for EHLO, the one in use first. The machine's own would show in Received. Google's
        # relay refuses loopback, while other servers refuse a client that claims their domain.
        self._names = ["[127.0.0.1]", self._settings.address.rpartition("@")[2]]

    @property
    def max_size(self) -> int:
        limits = [limit for limit in (self._settings.preset.max_size, self._advertised) if limit]
        return min(MAX_SIZE, min(limits, default=USUAL_SIZE))

    async def send(self, outgoing: Outgoing) -> None:
        """Send a mail, and keep the connection for the next. Raises Temporary or Permanent."""
        if self._linger:
            self._linger.cancel()
        if self._settings.preset.drops_repeats:
            outgoing = replace(outgoing, raw=_distinct(outgoing))
        try:
            try:
                await self._submit(await self._begin(outgoing), outgoing)
            except (aiosmtplib.SMTPException, OSError) as error:
                raise self._explain(error) from None
        except BaseException as error:
            self.close()
            if isinstance(error, _GreetingRefused):
                self._names.reverse()
            raise
        self._linger = asyncio.get_running_loop().call_later(LINGER, self.close)

    async def connect(self) -> aiosmtplib.SMTP:
        """Connect and log in. Raises Temporary."""
        try:
            return await self._connect()
        except _GreetingRefused:
            self._names.reverse()
            return await self._connect()

    async def _connect(self) -> aiosmtplib.SMTP:
        self.close()
        credentials, server = self._credentials, self._settings.smtp_server
        secret, user = await credentials.secret(), self._settings.smtp_login
        client = self._client = aiosmtplib.SMTP(
            hostname=server.host,
            port=server.port,
            use_tls=not server.starttls,
            start_tls=False,  # done below, since aiosmtplib would hide a refused EHLO
            tls_context=credentials.tls,
            local_hostname=self._names[0],
            timeout=DEADLINE,
        )
        try:
            await client.connect()
            await client.ehlo()
            if server.starttls:
                await client.starttls()
                await client.ehlo()
        except aiosmtplib.SMTPHeloError as error:
            reply = f"{error.code} {reply_line(error.message)}"
            raise _GreetingRefused(f"SMTP server {server} refused our greeting: {reply}") from None
        except (aiosmtplib.SMTPException, OSError) as error:
            raise unreachable("smtp", server, error) from None
        try:
            await (client.auth_xoauth2 if credentials.bearer else client.login)(user, secret)
        except OSError as error:
            raise unreachable("smtp", server, error) from None
        except aiosmtplib.SMTPException as error:
            if isinstance(error, aiosmtplib.SMTPResponseException) and error.code < 500:
                raise failure(error.code, error.message) from None
            raise credentials.rejected("SMTP", user, error.message, secret) from None
        size = client.esmtp_extensions.get("size", "")
        self._advertised = (int(size) or MAX_SIZE) if size.isdecimal() else None  # RFC 1870 §4
        return client

    def close(self) -> None:
        client, self._client = self._client, None
        if self._linger:
            self._linger.cancel()
        if client:
            transport = client.transport
            if isinstance(transport, asyncio.WriteTransport) and not transport.is_closing():
                transport.write(b"QUIT\r\n")
                transport.abort()
            client.close()

    async def _begin(self, outgoing: Outgoing) -> aiosmtplib.SMTP:
        """Return a connection, old or new, on which MAIL FROM has been accepted."""
        if self._client and self._client.is_connected:
            with suppress(aiosmtplib.SMTPException, OSError):  # it may have gone stale
                return await self._mail_from(self._client, outgoing.raw)
        return await self._mail_from(await self.connect(), outgoing.raw)

    async def _mail_from(self, client: aiosmtplib.SMTP, raw: bytes) -> aiosmtplib.SMTP:
        options = [f"SIZE={len(raw)}"] if client.supports_extension("size") else []
        if client.supports_extension("8bitmime") and not raw.isascii():
            options.append("BODY=8BITMIME")
        await client.mail(self._settings.address, options=options)
        return client

    async def _submit(self, client: aiosmtplib.SMTP, outgoing: Outgoing) -> None:
        served = self._served.get(outgoing.message_id, set())
        accepted, refused = set(), {}
        for recipient in outgoing.recipients:
            try:
                if recipient not in served:
                    await client.rcpt(recipient)
                    accepted.add(recipient)
            except aiosmtplib.SMTPRecipientRefused as error:
                refused[recipient] = failure(error.code, error.message)
        if accepted:
            await _data(client, outgoing.raw)
        else:
            self.close()
        served |= accepted
        if waiting := [error for error in refused.values() if isinstance(error, Temporary)]:
            self._served[outgoing.message_id] = served
            raise waiting[0]
        self._served.pop(outgoing.message_id, None)
        for recipient, refusal in refused.items():
            if not served:
                raise refusal
            log.warning("a recipient was refused", recipient=recipient, cause=str(refusal))

    def _explain(self, error: Exception) -> Temporary | Permanent:
        if isinstance(error, aiosmtplib.SMTPResponseException):
            of_sender = isinstance(error, aiosmtplib.SMTPSenderRefused)
            return failure(error.code, error.message, of_sender=of_sender)
        return unreachable("smtp", self._settings.smtp_server._replace(starttls=False), error)
