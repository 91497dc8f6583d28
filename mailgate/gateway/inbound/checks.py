"""The ordered, named checks that a mail must pass. `mailgate log` shows which one refused it.

A check is a function that gives the reason why a mail must not run, or None. What follows depends
on its stage. Until a mail is `Placed` its sender is told nothing, since the address may be forged
or a robot's. A `Placed` mail is kept in its thread, and its sender is told the reason.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from mailgate.gateway.addresses import MAX_AGENTS
from mailgate.gateway.inbound import (
    bounces,
    duplicates,
    responders,
    sent_folder,
    signed_secrets,
    standby,
)
from mailgate.gateway.inbound.relevance import Relevance
from mailgate.gateway.inbound.stages import Placed, Proven, Unproven
from mailgate.gateway.outbound.notices import FOR_AN_HOUR, HOUR, alert_parent, is_due
from mailgate.gateway.work import jobs
from mailgate.gateway.work.recovery import COPIED, LATE
from mailgate.mail.model import MAX_SIZE, Verbatim
from mailgate.mail.parse.automatic import BY_SUBJECT, GUESSES
from mailgate.store.approvals import ApprovalState
from mailgate.transports.base import JUNK, MAX_AGE

Stage = TypeVar("Stage", bound=Unproven)

_NOT_RUN = "Your mail was not run."
_REACTION = "It is an emoji reaction."


@dataclass(frozen=True)
class Check(Generic[Stage]):
    name: str
    stage: type[Stage]
    reason: Callable[[Stage], str | None]
    # Runs in the transaction that records the refusal. For a `Placed` mail the default is `tell`.
    then: Callable[[Stage, str], None] | None = None


def first_failed(mail: Unproven) -> tuple[Check[Any], str] | None:
    """The first check of a mail's stage that it fails, with the reason."""
    for check in CHECKS:
        if check.stage is type(mail) and (reason := check.reason(mail)):
            return check, reason
    return None


def _own_id(mail: Unproven) -> str | None:
    wrote = mail.store.messages.wrote(mail.head.original_id or mail.head.message_id)
    return "mailgate wrote it" if wrote else None


def _automatic(mail: Unproven) -> str | None:
    """For an allowed sender only a mark counts, since a wrong guess would lose their mail."""
    return None if mail.head.automatic in GUESSES and not _stranger(mail) else mail.head.automatic


def _auto_reply(mail: Placed) -> str | None:
    """The subject is the only mark on some providers' out-of-office replies."""
    if mail.traits.logs_in or mail.queued.from_shell or mail.head.automatic != BY_SUBJECT:
        return None
    return "Its subject is that of an automatic reply."


def _bad_from(mail: Unproven) -> str | None:
    if mail.traits.logs_in or mail.head.sender:
        return None
    return "it needs one From field with one plain address"


def _stranger(mail: Unproven) -> str | None:
    sender = mail.head.sender
    if mail.traits.logs_in or (sender and mail.addressing.person(sender.address)):
        return None
    return "to allow this address, add it under [[mailbox.senders]]"


def _repeated_header(mail: Unproven) -> str | None:
    if mail.traits.logs_in or not mail.head.repeated:
        return None
    return f"it has more than one {', '.join(mail.head.repeated)}"


def _not_in_header(mail: Unproven) -> str | None:
    """Asked again of the proven header: a signed mail can be sent on by anybody (RFC 6376 §8.6)."""
    aliases = (mail.addressing.alias(each.address) for each in (*mail.head.to, *mail.head.cc))
    if mail.traits.logs_in or any(alias is not None for alias in aliases):
        return None
    return "no agent is in To or Cc; Bcc starts nothing"


def _mistyped(mail: Unproven) -> str | None:
    if slip := Relevance(mail.store, mail.config, mail.queued.transport).slip_in(mail.head):
        return slip
    if not mail.traits.logs_in and len(mail.raw) < mail.queued.size <= MAX_SIZE:
        return "its address was no agent's when it came, so only its header was kept; send it again"
    return None


def _own_text(mail: Proven) -> str | None:
    """A provider may strip every mark from our mail to its own account, but its text comes back."""
    if mail.traits.logs_in or mail.person != mail.addressing.account:
        return None
    store, digest = mail.store, mail.reading.fingerprint
    wrote = store.messages.wrote(None, digest) or digest in store.short_copies
    return "mailgate wrote it" if wrote else None


def _for_nobody(mail: Proven) -> str | None:
    to = mail.to
    if not mail.traits.logs_in or to.agents or to.unknown or to.help:
        return None
    return "it is for no agent, and is in your inbox"


def _date(mail: Proven) -> str | None:
    """Why it may be an old mail that somebody has sent again."""
    if mail.traits.logs_in or mail.queued.from_shell:
        return None
    if mail.head.date is None:
        # Only a signature can be replayed: no other proof comes with a mere copy of the mail.
        return (
            "it has no Date that can be read" if mail.proof.method in ("dkim", "verdict") else None
        )
    if abs(mail.queued.arrived_at - mail.head.date) > MAX_AGE:
        return f"its Date is over {MAX_AGE // HOUR} hours from its arrival"
    return None


def _tell_of_date(mail: Proven, reason: str) -> None:
    text = f"{reason}, so it could be an old one that somebody has sent again. If you have just "
    text += "written it, check the clock and the program that sent it, and send it anew."
    _tell_hourly(mail, "date", text)


def _junk(mail: Proven) -> str | None:
    """It does not run, since the provider may have seen a forgery that a secret cannot show."""
    return "the provider has put it into Junk" if mail.queued.folder == JUNK else None


def _tell_of_junk(mail: Proven, reason: str) -> None:
    advice = f"If you wrote it, move it to the inbox of {mail.addressing.account}, and it runs."
    _tell_hourly(mail, "junk", f"{reason}. {advice}")


def _tell_hourly(mail: Proven, rule: str, text: str) -> None:
    """Answer a mail that is not stored in a thread."""
    head = mail.head
    if is_due(mail.store, f"{rule}:{mail.person}"):
        parent = alert_parent(mail.writer, mail.queued.transport, mail.person, head.subject, head)
        mail.writer.notice(
            replace(parent, header_id=head.message_id or "", refs=head.references),
            f"Your mail was not run: {text}\n\n{FOR_AN_HOUR}",
        )


def _idle_reaction(mail: Proven) -> str | None:
    """A reaction is answered only if it is to an open request."""
    if not mail.reading.is_reaction:
        return None
    request = mail.store.approvals.asked_by(mail.parent.id if mail.parent else None)
    return None if request and request.state is ApprovalState.OPEN else _REACTION


def _reaction(mail: Placed) -> str | None:
    return _REACTION if mail.reading.is_reaction else None


def _tell_of_reaction(mail: Placed, reason: str) -> None:
    text = "A reaction approves nothing. The request is still open: reply to that mail itself."
    mail.writer.notice(mail.message, text)


def _rate(mail: Placed) -> str | None:
    limit, arrived_at = mail.traits.turns_per_hour, mail.queued.arrived_at
    if limit is None or mail.queued.from_shell:
        return None
    asked = mail.store.arrivals.turns_asked(mail.person, arrived_at - HOUR, arrived_at)
    if asked + max(len(mail.to.agents), 1) <= limit:
        return None
    return f"You have reached {limit} turns an hour (mailbox.turns_per_hour)."


def _unreadable(mail: Placed) -> str | None:
    return f"It could not be read: {mail.reading.fault}." if mail.reading.fault else None


def _addressing(mail: Placed) -> str | None:
    if objection := mail.book.objection(replace(mail.to, unknown=())):
        return objection
    if chain := mail.message.intent.chain:
        too_long = f"A chain has {MAX_AGENTS} steps at most." if len(chain) > MAX_AGENTS else None
        if objection := mail.book.objection(mail.to) or too_long:
            return objection
    if other := [name for name in mail.to.projects if name != mail.thread.project]:
        return (
            f"This thread keeps its project, {mail.thread.project}. Start another for {other[0]}."
        )
    return None


def late(mail: Unproven) -> str | None:
    return LATE if time.time() - mail.queued.arrived_at > MAX_AGE else None


def copied(mail: Unproven) -> str | None:
    """Sent may have been emptied, or be unreadable, and shows no turn that had only just begun."""
    copied_at, queued = mail.store.stamp.copied_at, mail.queued
    # A provider gives the time in whole seconds.
    return COPIED if queued.taken_at < copied_at or queued.arrived_at + 1 < copied_at else None


def tell(mail: Placed, reason: str, advice: str = "") -> None:
    mail.writer.notice(mail.message, f"{_NOT_RUN} {advice}".strip(), Verbatim("Why", reason))


def _tell_as_failure(mail: Placed, reason: str) -> None:
    mail.writer.notice(mail.message, _NOT_RUN, Verbatim("Why", reason), kind="failure")


def _park(mail: Placed, when: str = "") -> str:
    """Keep a mail for `/retry`, and give the advice. A command is simply sent again."""
    if mail.message.intent.command:
        return ""
    for agent in mail.message.agents:
        jobs.set_aside(mail.store, mail.message, agent)
    return f"Reply `/retry`{when} to run it. "


def _offer_retry(mail: Placed, reason: str) -> None:
    tell(mail, reason, _park(mail))


def _offer_retry_later(mail: Placed, reason: str) -> None:
    advice = _park(mail, " in an hour")
    if is_due(mail.store, f"rate-limit:{mail.person}"):
        tell(mail, reason, advice + FOR_AN_HOUR)


def _offer_retry_hourly(mail: Placed, reason: str) -> None:
    """An auto-responder answers our notice too, so the next one has to wait."""
    advice = _park(mail)
    if is_due(mail.store, f"auto-reply:{mail.person}"):
        tell(mail, reason, advice + FOR_AN_HOUR)


def _break_loop(mail: Placed, reason: str) -> None:
    """Tell the sender only after a quiet hour, since an auto-responder answers our notice too.

    If they ran the last such mail with `/retry`, a person is there, and is told again at once.
    """
    store = mail.store
    vouched = any(last.retried for last in store.senders.stopped_as_loop(mail.person, 1))
    advice = _park(mail)
    if vouched or not store.arrivals.refused_before("loop", mail.person, time.time() - HOUR):
        tell(mail, reason, advice + FOR_AN_HOUR)


UNREADABLE: Check[Any] = Check("unreadable", Placed, _unreadable, _tell_as_failure)
CHECKS: tuple[Check[Any], ...] = (
    Check("bounce", Unproven, bounces.reason, bounces.send_again),
    Check("own-mail", Unproven, _own_id),
    Check("automatic", Unproven, _automatic),
    Check("bad-from", Unproven, _bad_from),
    Check("stranger", Unproven, _stranger),
    Check("repeated-header", Unproven, _repeated_header),
    Check("not-addressed", Unproven, _not_in_header),
    Check("mistyped", Unproven, _mistyped),
    # Here the transport proves the sender. It has names of its own for what can fail.
    Check("not-addressed", Proven, _not_in_header),
    Check("own-mail", Proven, _own_text),
    Check("other-copy", Proven, duplicates.other_copy),
    Check("duplicate", Proven, duplicates.reason, duplicates.add_agents),
    Check("unsigned", Proven, signed_secrets.reason, signed_secrets.tell),
    Check("answered", Proven, sent_folder.reason, sent_folder.pass_over),
    Check("date", Proven, _date, _tell_of_date),
    Check("not-addressed", Proven, _for_nobody),
    Check("reaction", Proven, _idle_reaction),
    Check("junk", Proven, _junk, _tell_of_junk),
    # An urgent command, such as `/stop`, skips the rest.
    Check(standby.RULE, Placed, standby.reason, _offer_retry),
    Check("auto-reply", Placed, _auto_reply, _offer_retry_hourly),
    Check("reaction", Placed, _reaction, _tell_of_reaction),
    Check("rate-limit", Placed, _rate, _offer_retry_later),
    UNREADABLE,
    Check("loop", Placed, responders.reason, _break_loop),
    Check("addressing", Placed, _addressing),
    Check("late", Placed, late, _offer_retry),
    Check("copied", Placed, copied, _offer_retry),
)
