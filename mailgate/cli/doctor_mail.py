"""The doctor's checks of both transports, with or without a running gateway.

The test mail is recorded as one that mailgate wrote, so no gateway acts on it or counts it as
refused. It is removed from the built-in post office. At a provider nothing is ever deleted.
"""

import asyncio
import imaplib
import secrets
import smtplib
import ssl
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from datetime import UTC, datetime
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate

from mailgate.cli.doctor import Caution, Report
from mailgate.config.base import ConfigError
from mailgate.config.home import Home
from mailgate.config.leaks import read_leaks
from mailgate.config.local import Local
from mailgate.config.mailbox import Mailbox
from mailgate.config.settings import Settings
from mailgate.gateway.api import setup
from mailgate.gateway.api.client import Client
from mailgate.transports.base import Outgoing, Temporary
from mailgate.transports.local.tls import Certificate, is_mismatch
from mailgate.transports.mailbox import checks
from mailgate.transports.mailbox.addresses import addressing, current_addressing

DEADLINE = 15  # seconds for the built-in post office to answer
EXPIRY_DAYS = 14
JUNK_DAYS = 7
_RESTART = "See `mailgate status` and the gateway's log; after a change to the config, restart it."


def examine(report: Report, home: Home, settings: Settings, seconds: float | None) -> None:
    """With `seconds`, a test mail is sent and waited for that long."""
    local, mailbox = settings.local, settings.mailbox
    if local and (not local.tls_cert or report.check("TLS", _certificate, local)):
        report.check("post office", lambda: asyncio.run(_post_office(local, home, seconds)))
    if mailbox:
        report.check("senders", _senders, mailbox, home)
        imap = report.check("IMAP", _imap, mailbox, home)
        if imap:
            report.check("Junk", _junk, mailbox, home)
        smtp = report.check("SMTP", lambda: asyncio.run(_smtp(mailbox, home)))
        if imap and smtp and seconds is not None:
            report.check("round trip", lambda: asyncio.run(_round_trip(mailbox, home, seconds)))


class _Probe:
    def __init__(self, home: Home, transport: str, sender: str, recipient: str) -> None:
        self._client, self.token = Client(home), secrets.token_hex(6)
        mail = EmailMessage(SMTP)
        mail["From"], mail["To"], mail["Date"] = sender, recipient, formatdate(localtime=True)
        mail["Subject"] = subject = f"mailgate doctor {self.token}"
        mail["Message-ID"] = message_id = f"<{self.token}.doctor@{sender.partition('@')[2]}>"
        mail["Auto-Submitted"], mail["X-Mailgate-Kind"] = "auto-generated", "notice"
        mail.set_content(
            "`mailgate doctor` sent this to check the way of a mail. Delete it at will."
        )
        self.mail = Outgoing(message_id, (recipient,), mail.as_bytes())
        setup.expect_probe(self._client, transport, message_id, subject)

    async def judged(self, seconds: float) -> None:
        """Wait until the running gateway has read it."""
        if not await setup.probe_judged(self._client, self.token, seconds):
            raise ConfigError(f"the test mail came, but the gateway did not read it. {_RESTART}")


def _certificate(local: Local) -> str:
    from cryptography import x509

    path, key = local.tls_cert, local.tls_key
    assert path and key
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError):
        raise ConfigError(f"local.tls_cert: cannot read {path}; name a PEM certificate") from None
    try:
        Certificate(path, key)
    except OSError as error:
        fault = f"cannot use {key}; name a PEM key that you can read, with no passphrase"
        if is_mismatch(error):
            fault = f"{key} is not the key of {path}; put in the key that belongs to it"
        raise ConfigError(
            f"local.tls_key: {fault}. Until then a running gateway keeps the old pair, "
            "and a new one does not start."
        ) from None
    now, end = datetime.now(UTC), certificate.not_valid_after_utc
    if now > end:
        raise ConfigError(f"{path} expired on {end:%Y-%m-%d}. Renew it; no restart is needed.")
    if now < certificate.not_valid_before_utc:
        raise ConfigError(f"{path} is not valid yet. Check this machine's clock.")
    if (end - now).days < EXPIRY_DAYS:
        raise Caution(f"{path} expires on {end:%Y-%m-%d}. Renew it; no restart is needed.")
    return f"the certificate is valid until {end:%Y-%m-%d}"


async def _post_office(local: Local, home: Home, seconds: float | None) -> str:
    from mailgate.transports.local.office import PostOffice

    password, running = local.login_password(home), home.serving()
    async with AsyncExitStack() as stack:
        if not running:
            await (office := PostOffice(local, home)).start(checks.MemoryIntake())
            stack.push_async_callback(office.stop)
        probe = None if seconds is None else _Probe(home, "local", local.owner, local.owner)
        await asyncio.to_thread(_as_a_client, local, password, probe)
    if running and probe and seconds is not None:
        await probe.judged(seconds)
    found = f"logged in to SMTP on port {local.smtp_port} and IMAP on port {local.imap_port}"
    return found + "; a mail made the round trip" * bool(probe)


@contextmanager
def _talking(service: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, imaplib.IMAP4.error) as error:
        raise ConfigError(f"{service} on port {port}: {error}. {_RESTART}") from None


def _as_a_client(local: Local, password: str, probe: _Probe | None) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(local.host, local.host)
    login = f"\0{local.owner}\0{password}".encode(errors="surrogateescape")
    tls = None
    if local.tls_cert:  # the server must show this very certificate, under whatever name
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(local.tls_cert)
        tls.check_hostname, tls.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    where = host, local.smtp_port, "[127.0.0.1]"
    with (
        _talking("SMTP", local.smtp_port),
        smtplib.SMTP_SSL(*where, timeout=DEADLINE, context=tls)
        if tls
        else smtplib.SMTP(*where, timeout=DEADLINE) as smtp,
    ):
        smtp.ehlo()
        if smtp.docmd("AUTH", f"PLAIN {b64encode(login).decode()}")[0] != 235:
            raise smtplib.SMTPException("the password was refused")
        if probe:
            smtp.sendmail(local.owner, [local.owner], probe.mail.raw)
    with (
        _talking("IMAP", local.imap_port),
        imaplib.IMAP4_SSL(host, local.imap_port, ssl_context=tls, timeout=DEADLINE)
        if tls
        else imaplib.IMAP4(host, local.imap_port, DEADLINE) as imap,
    ):
        imap.authenticate("PLAIN", lambda _: login)
        imap.select("INBOX")
        if probe:
            # `UID *` keeps the search short in a large inbox; the whole one is the second try.
            for scope in ("UID *", "ALL"):
                if uids := imap.uid("SEARCH", scope, "SUBJECT", probe.token)[1][0].split():
                    imap.uid("STORE", uids[0].decode(), "+FLAGS.SILENT", r"(\Deleted)")
                    imap.uid("EXPUNGE", uids[0].decode())
                    return
            raise imaplib.IMAP4.error("the test mail is not in INBOX")


def _senders(mailbox: Mailbox, home: Home) -> str:
    from dns.exception import DNSException

    from mailgate.transports.mailbox.discovery import mail_exchanger

    with_secret = mailbox.secrets()
    signing = [sender.address for sender in mailbox.senders if sender.address not in with_secret]
    if signing and not mailbox.preset.verdict_ids:
        try:
            mail_exchanger(signing[0].partition("@")[2], mailbox.name_server)
        except (DNSException, OSError):
            raise Temporary(
                "DNS does not answer, so no signature can be checked. "
                "Check the network, or set mailbox.dns_server."
            ) from None
    proofs: dict[str, str] = {s.address: s.proof or "not paired" for s in mailbox.senders}
    proofs |= dict.fromkeys(with_secret, "secret")
    replaced = current_addressing(mailbox, with_secret, read_leaks(home)).replaced
    proofs |= dict.fromkeys(replaced, "secret, replaced after a leak")
    return ", ".join(f"{address} ({proof})" for address, proof in proofs.items())


def _imap(mailbox: Mailbox, home: Home) -> str:
    asyncio.run(checks.try_imap(mailbox, home))
    return f"logged in to {mailbox.imap_server} as {mailbox.imap_login}, over verified TLS"


def _junk(mailbox: Mailbox, home: Home) -> str:
    """The gateway runs nothing from Junk, so mail that lands there needs moving."""
    what = f"of the last {JUNK_DAYS} days from an allowed sender to an agent"
    if found := asyncio.run(checks.in_junk(mailbox, home, JUNK_DAYS)):
        counts = ", ".join(f"{count} in {folder}" for folder, count in found.items())
        raise Caution(
            f"mail {what}: {counts}. Nothing there runs, and it may be forged. "
            "Move what you sent to the inbox, and have the provider trust your address."
        )
    return f"no mail {what}"


async def _smtp(mailbox: Mailbox, home: Home) -> str:
    async with checks.try_smtp(mailbox, home):
        return f"logged in to {mailbox.smtp_server} as {mailbox.smtp_login}, over verified TLS"


async def _round_trip(mailbox: Mailbox, home: Home, seconds: float) -> str:
    to = addressing(mailbox, secrets=False).address("help")
    probe, came = _Probe(home, "mailbox", mailbox.address, to), False
    async with checks.watch(mailbox, home) as arrivals, checks.try_smtp(mailbox, home) as sender:
        began = time.monotonic()
        await sender.send(probe.mail)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not came:
                    came = probe.token.encode() in (await arrivals.get()).raw
    if not came:
        raise ConfigError(
            f"a mail to {to} did not reach the inbox in {seconds:g} seconds. Look for it in Junk, "
            "and for a bounce: the provider must deliver addresses of this form to the account."
        )
    found = f"a mail to {to} came in {time.monotonic() - began:.1f} s"
    if home.serving():
        await probe.judged(seconds)
        found += ", and the gateway read it"
    return found
