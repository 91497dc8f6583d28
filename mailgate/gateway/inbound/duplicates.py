"""Whether a mail has come before. Its copies get one identity, which the store takes only once.

A Message-ID should be unique (RFC 5322 §3.6.4), but scripts and some clients reuse theirs. So a
mail under a used id is compared with the earlier ones, and is new if it differs from each. Only
what a signature covers may make it differ, or whoever holds a signed mail could run it again.
"""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from mailgate.gateway.settings import Site
from mailgate.mail.model import Head, Mail, Unreadable
from mailgate.mail.parse.head import open_mail
from mailgate.mail.parse.read import read_mail
from mailgate.store.arrivals import Taken
from mailgate.transports.base import MAX_AGE, SENT

REPEAT_SECONDS = 600  # within which the same words are a client's second try

_BODY_HASH = re.compile(rb"(?:^|;)\s*bh\s*=([^;]+)")


@dataclass(frozen=True)
class Copy:
    """One delivery of a mail."""

    taken: Taken
    mail: Mail
    digest: str  # of its words, its files and the fields that its sender chose
    content: str  # a digest of its words and files alone
    body_hashes: frozenset[bytes]  # that its DKIM signatures state (RFC 6376 §3.5)


def read_copy(taken: Taken, raw: bytes) -> Copy:
    """Takes long for a large mail. Raises Unreadable."""
    mail = read_mail(raw)
    head = mail.head
    fields = head.date, head.subject, head.to, head.in_reply_to, head.references
    digest = sha256(repr((fields, mail.body)).encode())
    content = sha256(repr(mail.body.split()).encode())
    for file in mail.attachments:
        digest.update(file.data)
        content.update(file.data)
    return Copy(taken, mail, digest.hexdigest(), content.hexdigest(), _body_hashes(raw))


def unreadable_copy(taken: Taken, raw: bytes, head: Head) -> Copy:
    digest = sha256(raw).hexdigest()
    return Copy(taken, Mail(head), digest, digest, _body_hashes(raw))


def _body_hashes(raw: bytes) -> frozenset[bytes]:
    with suppress(Unreadable):
        signatures = open_mail(raw)[0].get("dkim-signature", ())
        found = (_BODY_HASH.search(signature) for signature in signatures)
        return frozenset(b"".join(match[1].split()) for match in found if match)
    return frozenset()


async def identify(
    site: Site, copy: Copy, person: str, message_id: str | None
) -> tuple[str, int | None]:
    """A mail's identity, and the earlier mail that it repeats, if any.

    `message_id` is the one that the proof gives. Two mails that are judged at once may get the
    same new identity, so that the store takes one and the other is compared with it.
    """
    arrivals, taken, date = site.store.arrivals, copy.taken, copy.mail.head.date
    plain = f"{person} {message_id or copy.digest}"
    if (first := arrivals.first_with(plain)) is None or taken.from_shell:
        return plain, first
    # The later mails under one id are named by their Date, so that few need to be compared.
    dated = f"{plain} {date} "
    same_date = arrivals.identities_under(dated)
    earlier = {plain: first} | same_date
    earlier |= arrivals.identities_under(f"{plain} ", since=taken.taken_at - REPEAT_SECONDS)
    for identity, number in earlier.items():
        other = arrivals.get(number)
        assert other
        if await _repeats(site, copy, other) if message_id else _repeats_without_id(copy, other):
            return identity, number
    return f"{dated}{len(same_date)}", None


def stand_in_id(identity: str) -> str:
    """An id for a mail that has none. It is the same after a restore, so Sent shows the answer."""
    return f"<{sha256(identity.encode()).hexdigest()[:24]}@missing.mailgate.invalid>"


def _repeats_without_id(copy: Copy, other: Taken) -> bool:
    """The two are alike. But a script's mail without a Date is so each night."""
    if copy.mail.head.date is not None:
        return True
    if other.transport == "local":
        return copy.taken.taken_at - other.taken_at <= REPEAT_SECONDS
    return copy.taken.arrived_at - other.arrived_at <= REPEAT_SECONDS


async def _repeats(site: Site, copy: Copy, other: Taken) -> bool:
    store = site.store
    try:
        if kept := store.arrivals.raw(other.id):
            raw = await store.spool.read(kept)
            return _same_mail(site, copy, await asyncio.to_thread(read_copy, other, raw))
    except (FileNotFoundError, Unreadable):
        pass
    # Only the earlier mail's text is left, which a replay with other MIME fields would not match.
    date, stored = copy.mail.head.date, store.threads.of_arrival(other.id)
    if date is not None and date > other.arrived_at + MAX_AGE:
        return False
    if copy.body_hashes or not stored:
        return True
    return stored.body.split() == site.redact(copy.mail.body).split()


def _same_mail(site: Site, one: Copy, other: Copy) -> bool:
    """Compare two deliveries with one sender and one Message-ID."""
    head, other_head = one.mail.head, other.mail.head
    if head.date == other_head.date:
        # An account's mail to itself: the provider may have put a banner into the inbox's copy.
        if (one.taken.folder == SENT) != (other.taken.folder == SENT):
            return True
    elif (
        abs((head.date or 0) - (other_head.date or 0)) > REPEAT_SECONDS
        or head.in_reply_to != other_head.in_reply_to
    ):
        return False
    if head.subject.split() != other_head.subject.split():
        return False
    # At the built-in post office, routing adds a copy's further agents to the first one's thread.
    if one.taken.transport != "local" and _aliases(site, one).isdisjoint(_aliases(site, other)):
        return False
    # Unsigned MIME fields can change how a body reads, but not the hash that was signed.
    return one.content == other.content or not one.body_hashes.isdisjoint(other.body_hashes)


def _aliases(site: Site, copy: Copy) -> set[str | None]:
    addressing, head = site.addressing[copy.taken.transport], copy.mail.head
    return {addressing.alias(each.address) for each in (*head.to, *head.cc)} - {None}
