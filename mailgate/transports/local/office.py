"""The built-in post office as a transport: SMTP in, a Maildir and IMAP out."""

import socket
import ssl
import time
from asyncio import to_thread
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from errno import EACCES, EADDRINUSE

from mailgate.config.base import ConfigError
from mailgate.config.home import Home
from mailgate.config.local import Local
from mailgate.config.settings import Settings
from mailgate.config.triggers import Trigger
from mailgate.mail.model import MAX_SIZE, Address, Head
from mailgate.transports.base import (
    Arrival,
    Intake,
    Outgoing,
    Proof,
    Refused,
    SentMail,
    Temporary,
    Traits,
)
from mailgate.transports.local import imap, smtp
from mailgate.transports.local.addresses import addressing
from mailgate.transports.local.folder import SEEN, CommandRefused
from mailgate.transports.local.listener import Client, Listener
from mailgate.transports.local.logins import Logins
from mailgate.transports.local.maildir import DISK_ERRORS, Maildir
from mailgate.transports.local.tls import Certificate, is_mismatch

_REVALIDATED = "local uidvalidity"  # a cursor: the last restore for which it was raised


class PostOffice:
    """Implements `Transport`. Mail can be put in between `start` and `stop`."""

    name = "local"
    max_size = MAX_SIZE
    traits = Traits(MAX_SIZE, logs_in=True, withdraws=True, working_after=3)

    def __init__(self, settings: Local, home: Home) -> None:
        self._settings, self._home = settings, home
        self.addressing = addressing(settings)
        self._maildir: Maildir | None = None
        self._running = AsyncExitStack()

    def follow(self, settings: Settings) -> list[str]:
        """Do nothing, since the post office has only one user."""
        return []

    def read_sent(
        self, cursor: str | None, since: float
    ) -> AsyncIterator[tuple[list[SentMail], str]]:
        raise NotImplementedError("only one gateway can use this post office")

    async def start(self, intake: Intake) -> None:
        settings = self._settings
        logins = Logins(settings.owner, await to_thread(settings.login_password, self._home))
        listener = Listener(self._certificate())
        maildir = Maildir(self._home.maildir)

        async def store(raw: bytes, recipients: tuple[str, ...]) -> None:
            await intake.take(Arrival(self.name, raw, len(raw), time.time(), recipients))
            if settings.owner in recipients:
                with self._disk():
                    await maildir.append("INBOX", raw)

        async def submission(client: Client) -> None:
            await smtp.SmtpConnection(
                client, settings.domain, logins, intake.refusal, store
            ).serve()

        async def access(client: Client) -> None:
            await imap.ImapConnection(client, logins, maildir).serve()

        async with AsyncExitStack() as stack:
            try:
                copied_at = intake.copied_at()
                restored = bool(copied_at) and intake.cursor(_REVALIDATED) != str(copied_at)
                await maildir.open(restored=restored)
                if restored:
                    intake.move_cursor(_REVALIDATED, str(copied_at))
            except (*DISK_ERRORS, Temporary) as error:
                raise ConfigError(
                    f"Cannot keep mail in {maildir.path}: {error}. It must be a directory that "
                    "you can write to, with free space, and that no other gateway uses."
                ) from None
            stack.push_async_callback(maildir.close)
            stack.callback(setattr, self, "_maildir", None)
            self._maildir = maildir
            stack.push_async_callback(listener.close)
            with self._binding("smtp_port", settings.smtp_port):
                await listener.listen(settings.host, settings.smtp_port, submission, smtp.BUSY)
            with self._binding("imap_port", settings.imap_port):
                await listener.listen(settings.host, settings.imap_port, access, imap.BUSY)
            self._running = stack.pop_all()

    async def stop(self) -> None:
        await self._running.aclose()

    async def prove(self, arrival: Arrival, head: Head) -> Proof:
        """Name the owner as the sender, whatever From says, since only they can log in."""
        name = head.sender.name if head.sender else ""
        return Proof("login", replace(head, sender=Address(self._settings.owner, name)))

    async def prove_robot(self, arrival: Arrival, head: Head, trigger: Trigger) -> Proof:
        raise Refused("stranger", "only the owner can log in to the post office")

    async def send(self, outgoing: Outgoing) -> None:
        with self._disk() as maildir:
            flags = (SEEN,) if outgoing.seen else ()
            await maildir.deliver(outgoing.message_id, outgoing.raw, flags)

    async def withdraw(self, message_id: str) -> None:
        with self._disk() as maildir:
            await maildir.run(maildir.withdraw, message_id)

    async def file_sent(self, raw: bytes) -> None:
        """Put a mail that the owner wrote elsewhere into Sent, as read. Raises Temporary."""
        with self._disk() as maildir:
            await maildir.append("Sent", raw, (SEEN,))

    @contextmanager
    def _disk(self) -> Iterator[Maildir]:
        if self._maildir is None:
            raise Temporary("the built-in post office is not running")
        try:
            yield self._maildir
        except (*DISK_ERRORS, CommandRefused) as error:
            raise Temporary(f"cannot write to {self._home.maildir}: {error}") from error

    def _certificate(self) -> Certificate | None:
        chain, key = self._settings.tls_cert, self._settings.tls_key
        if not chain or not key:
            return None
        for name, path in (("tls_cert", chain), ("tls_key", key)):
            try:
                path.open().close()
            except OSError as error:
                fix = f"cannot read {path}: {error.strerror}; name a PEM file that you can read"
                raise self._config_error(name, fix) from None
        try:
            return Certificate(chain, key)
        except ssl.SSLError as error:
            if is_mismatch(error):
                fix = f"{key} is not the key of {chain}; name the two files of one pair"
                raise self._config_error("tls_key", fix) from None
            fix = (
                f"cannot use {chain} with tls_key {key} ({error.reason or 'not readable as PEM'}); "
                "they must be a PEM certificate and its PEM key, with no passphrase"
            )
            raise self._config_error("tls_cert", fix) from None

    @contextmanager
    def _binding(self, key: str, port: int) -> Iterator[None]:
        host = self._settings.host
        try:
            yield
        except (socket.gaierror, UnicodeError):
            fix = f"the name {host} is unknown; use an address of this machine, without a port"
            raise self._config_error("host", fix) from None
        except OSError as error:
            if error.errno == EADDRINUSE:
                fix = f"port {port} is in use; stop the program that has it, or choose another"
            elif error.errno == EACCES:
                fix = f"you may not listen on port {port}; choose one above 1023"
            else:
                key, fix = "host", f"{error.strerror}; use an address that this machine has now"
            raise self._config_error(key, fix) from None

    def _config_error(self, key: str, fix: str) -> ConfigError:
        return ConfigError(f"{self._home.config}: local.{key}: {fix}")
