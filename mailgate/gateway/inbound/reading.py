"""The one place where a proven mail's bytes are read. Senders' secrets get no further than this.

Its functions take as long as the mail is large, so they are called through `offload`.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256

from mailgate.gateway.inbound import words
from mailgate.gateway.inbound.words import Vocabulary, Words
from mailgate.mail.addressing import Addressing, redact
from mailgate.mail.model import Attachment, Head, Mail, Unreadable
from mailgate.mail.parse.head import open_mail
from mailgate.mail.parse.reactions import is_reaction, may_be_reaction
from mailgate.mail.parse.read import read_mail
from mailgate.mail.quotes.history import fingerprint

_BODY_HASH = re.compile(rb"(?:^|;)\s*bh\s*=([^;]+)")


@dataclass(frozen=True)
class Reading:
    """A mail, and what has to be known of its text before its thread is."""

    mail: Mail  # without secrets, except in its header
    digest: str  # of its words, its files and the fields that its sender chose
    content: str  # a digest of its words and files alone
    body_hashes: frozenset[bytes]  # that its DKIM signatures state (RFC 6376 §3.5)
    fingerprint: str = ""
    token: str | None = None  # of the mail whose reply link wrote it
    picks: tuple[str, ...] = ()
    is_reaction: bool = False
    fault: str = ""  # why only its header could be read


def read(raw: bytes, vocabulary: Vocabulary, secret_holders: Sequence[Addressing]) -> Reading:
    """Raises Unreadable."""
    mail = read_mail(raw)
    head = mail.head
    fields = head.date, head.subject, head.to, head.in_reply_to, head.references
    digest = sha256(repr((fields, mail.body)).encode())
    content = sha256(repr(mail.body.split()).encode())
    for file in mail.attachments:
        digest.update(file.data)
        content.update(file.data)
    own = Words(mail.text, vocabulary, bool(mail.forwarded))
    return Reading(
        _redacted(mail, secret_holders),
        digest.hexdigest(),
        content.hexdigest(),
        _body_hashes(raw),
        fingerprint(mail.body),
        token=words.request_token(mail.text),
        picks=tuple(dict.fromkeys(words.picks(own.first))),
        is_reaction=may_be_reaction(mail)
        and any(is_reaction(mail, words.own_lines(each)) for each in (own.text, own.below_banner)),
    )


def unreadable(raw: bytes, head: Head, fault: str) -> Reading:
    digest = sha256(raw).hexdigest()
    return Reading(Mail(head), digest, digest, _body_hashes(raw), fault=fault)


def _body_hashes(raw: bytes) -> frozenset[bytes]:
    with suppress(Unreadable):
        signatures = open_mail(raw)[0].get("dkim-signature", ())
        found = (_BODY_HASH.search(signature) for signature in signatures)
        return frozenset(b"".join(match[1].split()) for match in found if match)
    return frozenset()


def _redacted(mail: Mail, holders: Sequence[Addressing]) -> Mail:
    def clean(file: Attachment) -> Attachment:
        data = file.data
        if file.content_type.startswith(("text/", "message/")):  # such as a mail or a vCard
            data = redact(data.decode("latin-1"), holders).encode("latin-1")  # byte for byte
        elif file.content_type == "application/vnd.ms-outlook":
            for addressing in holders:
                data = addressing.mask(data)
        return replace(file, name=redact(file.name, holders), data=data)

    return replace(
        mail,
        body=redact(mail.body, holders),
        text=redact(mail.text, holders),
        forwarded=redact(mail.forwarded, holders),
        quoted=redact(mail.quoted, holders),
        attachments=tuple(map(clean, mail.attachments)),
        emphasis=tuple(
            replace(each, phrase=redact(each.phrase, holders), line=redact(each.line, holders))
            for each in mail.emphasis
        ),
        problems=tuple(redact(problem, holders) for problem in mail.problems),
    )
