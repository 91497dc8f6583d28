"""Whether a mail has come before. Its copies get one identity, which the store takes only once.

A Message-ID should be unique (RFC 5322 §3.6.4), but scripts and some clients reuse theirs. So a
mail under a used id is compared with the earlier ones, and is new if it differs from each. Only
what a signature covers may make it differ, or whoever holds a signed mail could run it again.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256

from mailgate.gateway.inbound.dispatch import dispatch
from mailgate.gateway.inbound.reading import Reading, read
from mailgate.gateway.inbound.stages import Proven, Unproven
from mailgate.gateway.inbound.words import Vocabulary
from mailgate.gateway.offload import offload
from mailgate.mail.addressing import canonical
from mailgate.mail.model import Head, Unreadable
from mailgate.mail.parse.head import read_head
from mailgate.store.arrivals import QueuedMail
from mailgate.store.messages import INLINE_TEXT, whole
from mailgate.transports.base import MAX_AGE, SENT

REPEAT_SECONDS = 600  # within which the same words are a client's second try


def reason(mail: Proven) -> str | None:
    first = mail.store.arrivals.first_with(mail.identity)
    return f"it came before, as mail {first}" if first else None


def other_copy(mail: Proven) -> str | None:
    """An account's mail to itself is both in the inbox and in Sent."""
    arrivals = mail.store.arrivals
    first = arrivals.get(arrivals.first_with(mail.identity) or 0)
    if first and (first.folder == SENT) != (mail.queued.folder == SENT):
        return f"it is a copy of mail {first.id}"
    return None


async def refused_copy(mail: Unproven) -> int | None:
    """The other copy of an account's mail to itself, if the log lists that one as refused."""
    store, head, queued = mail.store, mail.head, mail.queued
    sender = head.sender and head.sender.address
    if not (sender and head.message_id and canonical(sender) == canonical(mail.addressing.account)):
        return None
    subject = mail.config.redact(head.subject)
    for other in store.arrivals.refused(queued.arrived_at - REPEAT_SECONDS):
        is_alike = (other.sender, other.subject) == (sender, subject)
        is_across = (other.folder == SENT) != (queued.folder == SENT)
        if is_alike and is_across and (kept := store.arrivals.raw(other.id)):
            with suppress(OSError, Unreadable):
                if read_head(await store.spool.read(kept)).message_id == head.message_id:
                    return other.id
    return None


def add_agents(mail: Proven, reason: str) -> None:
    """A client may hand one mail over for each recipient in turn. Each gets the first copy."""
    store = mail.store
    first = store.messages.of_arrival(store.arrivals.first_with(mail.identity) or 0)
    if not (first and mail.traits.logs_in) or first.intent.command or first.intent.verdict:
        return
    had = {*first.agents, *(job.agent for job in store.jobs.of_message(first.id))}
    missing = tuple(agent for agent in mail.to.agents if agent not in had)
    if missing and first.body == mail.reading.mail.body[:INLINE_TEXT]:
        dispatch(mail.writer, replace(first, agents=missing))


async def identify(mail: Unproven, reading: Reading, person: str, proven_id: str | None) -> str:
    """A mail's identity: that of the earlier mail which it repeats, or else a new one.

    Two mails that are judged at once may get the same new identity. The store then takes one, and
    the other is compared with it.
    """
    arrivals, queued = mail.store.arrivals, mail.queued
    plain = f"{person} {proven_id or reading.digest}"
    if (first := arrivals.first_with(plain)) is None or queued.from_shell:
        return plain
    # The later mails under one id are named by their Date, so that few need to be compared.
    dated = f"{plain} {reading.mail.head.date} "
    same_date = arrivals.identities_under(dated)
    earlier = {plain: first} | same_date
    earlier |= arrivals.identities_under(f"{plain} ", since=queued.taken_at - REPEAT_SECONDS)
    for identity, number in earlier.items():
        other = arrivals.get(number)
        assert other
        if await _repeats(mail, reading, other) if proven_id else _is_second_try(mail, other):
            return identity
    return f"{dated}{len(same_date)}"


def stand_in_id(identity: str) -> str:
    """An id for a mail that has none. It is the same after a restore, so Sent shows the answer."""
    return f"<{sha256(identity.encode()).hexdigest()[:24]}@missing.mailgate.invalid>"


def _is_second_try(mail: Unproven, other: QueuedMail) -> bool:
    """The two have no id, and are alike. But so is a script's mail without a Date, each night."""
    if mail.head.date is not None:
        return True
    if mail.traits.logs_in:
        return mail.queued.taken_at - other.taken_at <= REPEAT_SECONDS
    return mail.queued.arrived_at - other.arrived_at <= REPEAT_SECONDS


async def _repeats(mail: Unproven, reading: Reading, other: QueuedMail) -> bool:
    store = mail.store
    with suppress(FileNotFoundError, Unreadable):
        if kept := store.arrivals.raw(other.id):
            raw = await store.spool.read(kept)
            earlier = await offload(len(raw), read, raw, Vocabulary({}), ())
            return _is_same(mail, reading, other, earlier)
    # Only the earlier mail's text is left, which a replay with other MIME fields would not match.
    date, stored = reading.mail.head.date, store.messages.of_arrival(other.id)
    if date is not None and date > other.arrived_at + MAX_AGE:
        return False
    if reading.body_hashes or not stored:
        return True
    stored = await asyncio.to_thread(whole, stored, store.spool)
    return stored.body.split() == reading.mail.body.split()


def _is_same(mail: Unproven, reading: Reading, other: QueuedMail, earlier: Reading) -> bool:
    """Compare two deliveries with one sender and one Message-ID."""
    head, other_head = reading.mail.head, earlier.mail.head

    def aliases(of: Head) -> set[str | None]:
        return {mail.addressing.alias(each.address) for each in (*of.to, *of.cc)} - {None}

    if head.date == other_head.date:
        # An account's mail to itself: the provider may have put a banner into the inbox's copy.
        if (mail.queued.folder == SENT) != (other.folder == SENT):
            return True
    elif (
        abs((head.date or 0) - (other_head.date or 0)) > REPEAT_SECONDS
        or head.in_reply_to != other_head.in_reply_to
    ):
        return False
    if head.subject.split() != other_head.subject.split():
        return False
    if not mail.traits.logs_in and aliases(head).isdisjoint(
        aliases(other_head)
    ):  # see `add_agents`
        return False
    # Unsigned MIME fields can change how a body reads, but not the hash that was signed.
    return reading.content == earlier.content or bool(reading.body_hashes & earlier.body_hashes)
