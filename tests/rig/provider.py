"""A private mail provider on loopback, with the habits of a real one (see profiles.py).

    with Provider("gmail") as provider:
        config = {"mailbox": provider.settings(), ...}
        provider.from_owner(provider.mail("bot+opus@example.com", "Hello"))
        (answer,) = provider.wait_for(provider.owner)

IMAP is Dovecot. Submission is Postfix for root and Dovecot's own otherwise; either hands mail to a
relay in this process, which applies the profile and delivers into Maildirs. Nothing leaves: every
recipient, at any domain, gets a Maildir by local part, and `inbox` reads it without IMAP.
The servers outlive a test (see hosts.py), and each test finds them empty.
"""

import asyncio
import os
import threading
import time
from contextlib import ExitStack
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid, parseaddr
from functools import cache

from aiosmtpd.smtp import SMTP

from tests.rig import hosts, servers
from tests.rig.profiles import PROFILES, Checked, field, likeness, parse, prepend
from tests.rig.signing import DNS

# What a forger would add, in each provider's shape.
_FORGED = (
    "Authentication-Results: spf=pass; dkim=pass header.d={0};dmarc=pass header.from={0}",
    "Authentication-Results: mx.google.com; dkim=pass header.i=@{0}; dmarc=pass header.from={0}",
    "Authentication-Results: mail.protonmail.ch; dkim=pass header.d={0}",
    "X-MS-Exchange-Organization-AuthAs: Internal",
    "X-Pm-Origin: internal",
)


class Provider:
    """`imap_settings` are more lines for the IMAP server's dovecot.conf."""

    account = "bot@example.com"
    owner = "owner@example.org"
    password = "pass word-4-tests"  # of every user

    def __init__(self, profile="generic", users=("me@example.com",), imap_settings=""):
        self.name, self.profile = profile, PROFILES[profile]
        self.users = (self.account, self.owner, *users)
        self.submitted = []  # (envelope sender, recipients, bytes) of each mail accepted
        self.refuse_data = []  # SMTP replies for the next mails, one each
        self.refuse_recipient = {}  # address: SMTP reply
        self.has_plus_addresses = self.profile.plus_addresses
        self._imap_settings = imap_settings
        self._lock = threading.RLock()
        self._parse = cache(parse)  # tests wait by looking into an inbox again and again

    def __enter__(self):
        with ExitStack() as stack:
            wanted = self.name, self.users, self.password, self._imap_settings
            host = stack.enter_context(hosts.borrowed(*wanted))
            self.root, self.ca_file, self.oauth = host.root, host.root / "ca.pem", host.oauth
            self.imap_port, self.imaps_port = host.imap_port, host.imaps_port
            self.smtp_port, self.smtps_port = host.smtp_port, host.smtps_port
            self._imap, self._smtp = host.imap, host.smtp
            self.dns = DNS()
            stack.callback(self.dns.close)
            self._start_relay(stack, host.relay)
            (self.root / "password").write_text(self.password)
            if self.oauth:
                (self.root / "token").write_text(self.oauth.issue(self.account))
            for user in self.users:
                self.create_folder(user, self.profile.sent)
                self.create_folder(user, self.profile.junk)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def settings(self, **changes):
        """The `[mailbox]` table for the bot's account. A change to None removes the key."""
        plain = self.profile.starttls
        imap = ("imap", self.imap_port) if "imap" in plain else ("imaps", self.imaps_port)
        smtp = ("smtp", self.smtp_port) if "smtp" in plain else ("smtps", self.smtps_port)
        table = {
            "address": self.account,
            "provider": None if self.name == "generic" else self.name,
            "imap": "{}://127.0.0.1:{}".format(*imap),
            "smtp": "{}://127.0.0.1:{}".format(*smtp),
            "ca_file": str(self.ca_file),
            "dns_server": self.dns.address,
            "senders": [{"address": self.owner}],
        }
        if self.profile.oauth_only:
            table["token_command"] = f"cat {self.root}/token"
        else:
            table["password_file"] = str(self.root / "password")
        return {key: value for key, value in (table | changes).items() if value is not None}

    # Outages. Stopping breaks open connections. Delivery and `inbox` work throughout.

    def stop_imap(self):
        self._imap.stop()

    def start_imap(self):
        self._imap.start()

    def stop_smtp(self):
        self._smtp.stop()

    def start_smtp(self):
        self._smtp.start()

    def reset_uids(self):
        """Rebuild the bot's INBOX as after a restore: the same mail, a new UIDVALIDITY."""
        self.stop_imap()
        maildir = self._folder(self.account, "INBOX")
        for file in (*maildir.glob("dovecot.*"), *maildir.glob("dovecot-uidlist")):
            file.unlink()
        (maildir / "dovecot-uidlist").write_text(f"3 V{time.time_ns() % 10**9 + 1} N1\n")
        os.chown(maildir / "dovecot-uidlist", servers.MAIL_USER.pw_uid, -1)
        self.start_imap()

    # Mail coming in.

    def mail(self, to, body="Hello", subject="Question", sender=None, **fields):
        """Plain mail from the owner. `In_Reply_To=...` sets that field, None leaves one out."""
        mail = EmailMessage(policy.SMTP.clone(max_line_length=998))
        given = {name.replace("_", "-"): value for name, value in fields.items()}
        usual = {"From": sender or self.owner, "To": to, "Subject": subject, "Date": formatdate()}
        for name, value in {
            **usual,
            "Message-ID": make_msgid(domain="example.org"),
            **given,
        }.items():
            if value is not None:
                mail[name] = value
        mail.set_content(body)
        return mail.as_bytes()

    def sign(self, raw, domain=None, **options):
        """With a DKIM signature, by default of the domain in From. See `DNS.sign`."""
        return self.dns.sign(raw, domain or _domain(raw), **options)

    def deliver(self, raw, to=None, folder=None, arrived_at=None):
        """Receive from outside, for `to` or else for everyone in To and Cc."""
        signatures = self.dns.verify(raw) if raw.startswith(b"DKIM") else []
        for recipient in [to] if to else _recipients(raw):
            assert self.has_plus_addresses or "+" not in recipient, f"550 no user {recipient}"
            stored = self.profile.receive(raw, Checked(_domain(raw), signatures, recipient))
            self.store(stored, recipient, folder, arrived_at)

    def from_owner(self, raw, **options):
        """Receive a mail that really comes from the domain in its From."""
        self.deliver(self.sign(raw), **options)

    def forge(self, raw, **options):
        """Receive a stranger's mail under another's From, signed and dressed as well as can be."""
        dressed = prepend(raw, *(line.format(_domain(raw)) for line in _FORGED))
        self.deliver(self.sign(dressed, "stranger.example.net"), **options)

    def from_inside(self, raw):
        """Receive from another account at this provider, which some leave unsigned."""
        if not self.profile.inside:
            return self.from_owner(raw)
        for recipient in _recipients(raw):
            self.store(prepend(raw, *self.profile.inside), recipient)
        return None

    def to_self(self, raw):
        """The bot's account writes to itself from a mail client: unsigned, with a copy in Sent."""
        self.store(raw, self.account, self.profile.sent)
        self.store(prepend(raw, *self.profile.inside), self.account)

    def store(self, raw, user, folder=None, arrived_at=None):
        """Put exactly these bytes into a user's folder, by default the one that delivery picks."""
        tag = user.partition("@")[0].partition("+")[2].lower()
        with self._lock:
            if folder is None:
                named = [f.name[1:] for f in self._folder(user, "INBOX").glob(".*")]
                picked = [
                    name for name in named if self.profile.tag_folders and name.lower() == tag
                ]
                folder = picked[0] if picked else "INBOX"
            if self.profile.one_copy and (key := field(raw, "Message-ID")):
                held = (field(mail, "Message-ID") for mail in self.raw_inbox(user, folder))
                if key in held:
                    return
            directory = self._folder(user, folder)
            file = (
                directory / "tmp" / "{}.M{:06}.rig".format(*divmod(time.time_ns() // 1000, 10**6))
            )
            file.write_bytes(raw)
            os.chown(file, servers.MAIL_USER.pw_uid, -1)
            os.utime(file, (arrived_at or time.time(),) * 2)
            file.rename(directory / "new" / file.name)

    # Looking at mailboxes.

    def files(self, user, folder="INBOX"):
        """A folder's files, oldest first. Each name ends in its flags, after `:2,`."""
        directory = self._folder(user, folder)
        found = {
            f.name.partition(":")[0]: f for d in ("new", "cur") for f in (directory / d).iterdir()
        }
        return [found[name] for name in sorted(found)]

    def raw_inbox(self, user, folder="INBOX"):
        while True:
            try:
                return [file.read_bytes() for file in self.files(user, folder)]
            except FileNotFoundError:  # Dovecot has just moved one from new to cur
                continue

    def inbox(self, user, folder="INBOX"):
        """A folder's mail as `EmailMessage`, oldest first."""
        return [self._parse(raw) for raw in self.raw_inbox(user, folder)]

    def wait_for(self, user, count=1, folder="INBOX", timeout=60):
        """A folder's mail, once there are that many."""
        deadline = time.monotonic() + timeout
        while len(self.files(user, folder)) < count:
            assert time.monotonic() < deadline, f"{user} has fewer than {count} mails in {folder}"
            time.sleep(0.01)
        return self.inbox(user, folder)

    def create_folder(self, user, folder):
        self._folder(user, folder)

    def _folder(self, user, folder):
        home = self.root / "mail" / user.partition("@")[0].partition("+")[0].lower()
        path = home / "Maildir" / ("" if folder == "INBOX" else "." + folder.replace("/", "."))
        with self._lock:
            for directory in (
                home,
                home / "Maildir",
                path,
                *(path / d for d in ("tmp", "new", "cur")),
            ):
                if not directory.exists():
                    directory.mkdir(parents=True, exist_ok=True)
                    os.chown(directory, servers.MAIL_USER.pw_uid, -1)
        return path

    # Mail going out: the relay behind the submission server.

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refuse_recipient:
            envelope.rcpt_tos.append(address)
        return self.refuse_recipient.get(address, "250 2.1.5 OK")

    async def handle_DATA(self, server, session, envelope):
        raw, user, profile = envelope.content, envelope.mail_from, self.profile
        if self.refuse_data:
            return self.refuse_data.pop(0)
        if profile.alias_refusal and parseaddr(field(raw, "From"))[1] not in self.users:
            return profile.alias_refusal
        names = (
            (part.get_filename("").lower() for part in parse(raw).walk()) if profile.blocked else ()
        )
        if any(name.endswith(profile.blocked) for name in names):
            return (
                "552 5.7.0 This message was blocked because its content presents a security issue"
            )
        if profile.drops_repeats and likeness(raw) in (likeness(s[2]) for s in self.submitted):
            return "250 2.0.0 OK"
        self.submitted.append((user, tuple(envelope.rcpt_tos), raw))
        raw = profile.submit(raw, user)
        if profile.saves_sent:
            self.store(raw, user, profile.sent)
        for recipient in envelope.rcpt_tos:
            self.store(
                prepend(raw, f"Return-Path: <{user}>", f"Delivered-To: {recipient}"), recipient
            )
        return "250 2.0.0 OK"

    def _start_relay(self, stack, listener):
        loop = asyncio.new_event_loop()

        def session():
            return SMTP(self, hostname="relay", data_size_limit=self.profile.max_size, loop=loop)

        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        listening = loop.create_server(session, sock=listener.dup())
        server = asyncio.run_coroutine_threadsafe(listening, loop).result()

        async def end():
            server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        stack.callback(loop.close)
        stack.callback(thread.join)
        stack.callback(loop.call_soon_threadsafe, loop.stop)
        stack.callback(lambda: asyncio.run_coroutine_threadsafe(end(), loop).result())


def _domain(raw):
    return parseaddr(field(raw, "From"))[1].rpartition("@")[2].lower()


def _recipients(raw):
    given = filter(None, (field(raw, "To"), field(raw, "Cc")))
    return [address for _, address in getaddresses(list(given))]
