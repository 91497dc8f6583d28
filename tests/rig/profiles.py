"""What each provider is reported to do to mail, in and out. Simulations: none was seen live."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from email import message_from_bytes, policy
from email.headerregistry import HeaderRegistry
from email.utils import formataddr, formatdate, parseaddr
from functools import cache

MB = 1000 * 1000
BRIDGE_OFFLINE = (
    "554 5.0.0 Error: transaction failed, blame it on the weather: failed to send message: "
    "received no response from API: dial tcp: lookup mail-api.proton.me: no such host"
)


class _Headers(HeaderRegistry):
    __call__ = cache(HeaderRegistry.__call__)  # or a header is parsed at each look


READING = policy.default.clone(header_factory=_Headers())


def parse(raw):
    return message_from_bytes(raw, policy=READING)


def field(raw, name):
    """The first such header field, unfolded, or an empty string."""
    header = message_from_bytes(raw.partition(b"\r\n\r\n")[0])
    return " ".join(str(header.get(name, "")).split())


def prepend(raw, *lines):
    return "".join(f"{line}\r\n" for line in lines).encode() + raw


def drop(raw, pattern):
    """The mail without the header fields whose name matches."""
    header, gap, body = raw.partition(b"\r\n\r\n")
    fields = re.split(rb"\r\n(?![ \t])", header)
    kept = [f for f in fields if not re.match(f"(?:{pattern}):".encode(), f, re.I)]
    return b"\r\n".join(kept) + gap + body


def _rebuilt(raw):
    """Stored as an object and written anew: the same text in other bytes."""
    mail = parse(raw)
    if mail.is_multipart():
        old = mail.get_boundary().encode()
        return raw.replace(old, b"_000_" + uuid.uuid4().hex.encode())
    text = mail.get_payload(decode=True)
    header = drop(raw, "Content-Transfer-Encoding").partition(b"\r\n\r\n")[0]
    mail.set_content(text, "text", "plain", cte="base64")
    body = mail.get_payload().replace("\n", "\r\n").encode()
    return header + b"\r\nContent-Transfer-Encoding: base64\r\n\r\n" + body


@dataclass(frozen=True)
class Checked:
    """What the receiving server found out about a mail from outside."""

    domain: str  # of From
    signatures: list  # (domain, holds)
    recipient: str

    @property
    def dmarc(self):
        return "pass" if (self.domain, True) in self.signatures else "fail"

    def dkim(self, form, unsigned="dkim=none"):
        clauses = [form.format("pass" if good else "fail", d) for d, good in self.signatures]
        return ";\r\n ".join(clauses) or unsigned

    def received(self, host):
        return (
            f"Received: from out.example.net (out.example.net [192.0.2.1])\r\n by {host} with "
            f"ESMTPS id 1 for <{self.recipient}>; {formatdate()}"
        )


def _generic(raw, found):
    return prepend(raw, f"Delivered-To: {found.recipient}", found.received("mail.example.com"))


def _gmail(raw, found):
    dkim = found.dkim("dkim={} header.i=@{} header.s=rsa")
    return prepend(
        raw,
        f"Delivered-To: {found.recipient}",
        found.received("mx.google.com"),
        "Received-SPF: pass (google.com: 192.0.2.1 is permitted) client-ip=192.0.2.1;",
        f"Authentication-Results: mx.google.com;\r\n {dkim};\r\n spf=pass;"
        f"\r\n dmarc={found.dmarc} (p=NONE sp=NONE dis=NONE) header.from={found.domain}",
    )


def _microsoft(raw, found):
    unsigned = "dkim=none (message not signed) header.d=none"
    dkim = found.dkim("dkim={} (signature was checked) header.d={}", unsigned)
    return prepend(
        _rebuilt(drop(raw, "X-MS-Exchange-Organization-[^:]*")),
        f"Authentication-Results: spf=pass (sender IP is 192.0.2.1)\r\n smtp.mailfrom=example.net; "
        f"{dkim};dmarc={found.dmarc} action=none\r\n header.from={found.domain};compauth=pass",
        found.received("mx.mail.protection.outlook.com"),
        "X-MS-Exchange-Organization-AuthAs: Anonymous",
    )


def _fastmail(raw, found):
    results = "Authentication-Results: mx3.messagingengine.com;\r\n "
    return prepend(
        raw,
        f"X-Delivered-to: {found.recipient}",
        results + "x-csa=none; x-ptr=pass smtp.helo=out.example.net",
        results + "bimi=skipped (DMARC Policy is not at enforcement)",
        results + "arc=none (no signatures found)",
        results + found.dkim("dkim={} header.d={}") + f";\r\n dmarc={found.dmarc}",
        found.received("mx3.messagingengine.com"),
    )


def _icloud(raw, found):
    return prepend(
        raw,
        f"Original-Recipient: rfc822;{found.recipient}",
        found.received("smtpin.me.com"),
        "Authentication-Results: bimi.icloud.com; bimi=skipped",
        f"Authentication-Results: dmarc.icloud.com; dmarc={found.dmarc} header.from={found.domain}",
        "Authentication-Results: dkim-verifier.icloud.com; " + found.dkim("dkim={} header.d={}"),
        "Authentication-Results: spf.icloud.com; spf=pass smtp.mailfrom=example.net",
    )


def _proton(raw, found):
    results = "Authentication-Results: mail.protonmail.ch; "
    header, gap, body = _rebuilt(raw).partition(b"\r\n\r\n")
    # Bridge reorders the header, so here Proton's own fields come last, below any forged ones.
    own = (
        f"X-Original-To: {found.recipient}",
        results + f"dmarc={found.dmarc} (p=none dis=none)\r\n header.from={found.domain}",
        results + "spf=pass smtp.mailfrom=example.net",
        results + found.dkim('dkim={} (2048-bit key) header.d={} header.b="AbCd/123"'),
        found.received("mailin012.protonmail.ch"),
        "X-Pm-Origin: external",
    )
    return header + b"\r\n" + "\r\n".join(own).encode() + gap + body


def _account_in_from(raw, account):
    name, address = parseaddr(field(raw, "From"))
    if address == account:
        return raw
    return prepend(drop(raw, "From"), "From: " + formataddr((name, account)))


def _new_message_id(raw, account):
    return prepend(
        drop(raw, "Message-ID"),
        f"Message-ID: <{uuid.uuid4().hex}@prod.outlook.com>",
        f"X-Microsoft-Original-Message-ID: {field(raw, 'Message-ID')}",
    )


def _bridged(raw, account):
    return _rebuilt(drop(raw, "Reply-To|Auto-Submitted|X-[^:]*"))


def likeness(raw):
    """What Proton Bridge compares to find a repeated mail. Message-ID and Date are not in it."""
    names = ("Subject", "From", "To", "Cc", "Reply-To", "In-Reply-To")
    leaves = (part for part in parse(raw).walk() if not part.is_multipart())
    parts = ((str(part["Content-Type"]), part.get_payload(decode=True)) for part in leaves)
    return (*(field(raw, name) for name in names), *parts)


@dataclass(frozen=True)
class Profile:
    receive: Callable  # (mail, Checked): the mail as stored
    submit: Callable = lambda raw, account: raw  # the mail as it leaves
    inside: tuple = ()  # fields on mail between two of its accounts, which is then unsigned
    sent: str = "Sent"
    junk: str = "Junk"
    saves_sent: bool = False
    one_copy: bool = False  # for each Message-ID
    tag_folders: bool = False  # a plus tag picks the folder of that name
    oauth_only: bool = False
    short_logins: tuple = ()  # the services that want the local part
    plus_addresses: bool = True
    idles: bool = True
    starttls: tuple = ()  # the services that have no port with implicit TLS
    max_size: int = 50 * MB
    alias_refusal: str = ""  # the reply to an alias in From
    drops_repeats: bool = False  # it takes a mail like an earlier one, and does not send it
    blocked: tuple = ()  # attachments' endings


_EXCHANGE = {
    "receive": _microsoft,
    "submit": _new_message_id,
    "sent": "Sent Items",
    "junk": "Junk Email",
    "saves_sent": True,
    "one_copy": True,
    "oauth_only": True,
    "starttls": ("smtp",),
    "max_size": 35 * MB,
    "alias_refusal": "554 5.2.252 SendAsDenied; not allowed to send as this address",
}
_GMX = {
    "receive": _generic,
    "sent": "Gesendet",
    "junk": "Spamverdacht",
    "plus_addresses": False,
}
PROFILES = {
    "generic": Profile(_generic),
    "gmail": Profile(
        _gmail,
        _account_in_from,
        sent="[Gmail]/Sent Mail",
        junk="[Gmail]/Spam",
        saves_sent=True,
        one_copy=True,
        max_size=35882577,
        blocked=(".js", ".mjs", ".jar", ".ps1", ".bat", ".cmd", ".exe", ".dll"),
    ),
    "microsoft365": Profile(
        **_EXCHANGE,
        inside=(
            "Authentication-Results: dkim=none (message not signed)\r\n"
            " header.d=none;dmarc=none action=none header.from=example.com;",
            "X-MS-Exchange-Organization-AuthAs: Internal",
            "X-MS-Exchange-Organization-AuthMechanism: 04",
        ),
    ),
    "outlook": Profile(**_EXCHANGE),
    "fastmail": Profile(_fastmail, tag_folders=True, junk="Spam", max_size=70 * MB),
    "icloud": Profile(
        _icloud,
        sent="Sent Messages",
        short_logins=("imap",),
        starttls=("smtp",),
        max_size=20 * MB,
        alias_refusal="550 5.7.0 From address is not one of your addresses",
    ),
    "proton": Profile(
        _proton,
        _bridged,
        drops_repeats=True,
        inside=("X-Pm-Origin: internal",),
        junk="Spam",
        saves_sent=True,
        starttls=("imap", "smtp"),
        max_size=25 * MB,
    ),
    # AOL's mail is Yahoo's under another name, and gmx.com and zoho.eu differ only in their hosts.
    "yahoo": Profile(_generic, junk="Bulk Mail", plus_addresses=False, idles=False),
    "gmx": Profile(**_GMX),
    "web.de": Profile(**_GMX, short_logins=("imap", "smtp")),
    "zoho": Profile(
        _generic, junk="Spam", saves_sent=True, alias_refusal="553 Relaying disallowed"
    ),
}
