"""Standing by, so that only one of two gateways on a mailbox runs its mail.

The two share nothing but the Sent folder. The one that notices the other stands by, and says so in
a mail. Both read Sent in the same order, so if each has written such a mail, the later one holds.

A gateway that stands by leaves each mail to the other. If Sent shows no reply in time, the other
may be gone or merely busy, so the sender is asked. Their `/retry` ends the standby.
"""

import socket
import time

from mailgate.gateway.inbound.stages import Placed
from mailgate.gateway.outbound.notices import HOUR, alert_parent
from mailgate.gateway.outbound.reply import Writer
from mailgate.mail.model import Verbatim
from mailgate.store.store import Store
from mailgate.transports.base import SentMail, Temporary

RULE = "standby"  # also names its trouble, and the alert that records since when
PATIENCE = 300  # seconds; a gateway sends a sign of life after about 60
TROUBLE = "This gateway stands by, and leaves new mail to another one on its mailbox."

_OTHER = "other-on-standby"  # an alert: when the other gateway said so
_SUBJECT = "Two gateways use one mailbox, so one stands by"
_ANNOUNCEMENT = (
    "Another gateway answers from {account}, so mail has run twice. This one now stands by and "
    "leaves new mail to the other. If both have told you so, the later mail holds.\n\n"
    "Stop one of them, or give each a mailbox of its own. If the other leaves a mail without a "
    "reply for five minutes, this one offers to take over."
)
_UNANSWERED = (
    "This gateway stands by for another on its mailbox, which has not replied for five minutes. "
    "With `/retry`, this one takes over."
)


def is_on(store: Store) -> bool:
    return RULE in store.alerts


def note(store: Store, mail: SentMail, *, is_foreign: bool) -> None:
    """Follow a gateway's mail in Sent, if it is an announcement."""
    if mail.head.subject != _SUBJECT:
        return
    if is_foreign:
        store.alerts.put(_OTHER, mail.stored_at)
        _end(store)
    else:
        store.alerts.put(RULE, mail.stored_at)


def begin(writer: Writer, transport: str, foreign: list[SentMail]) -> None:
    """Stand by, if these mails show that the other gateway is running mail."""
    store, addressing = writer.store, writer.config.addressing[transport]
    # One that stands by still writes notices, and finishes the turns that it has begun.
    since = (store.alerts.get(_OTHER) or 0) + HOUR
    if is_on(store) or not any(m.kind != "notice" and m.stored_at > since for m in foreign):
        return
    store.alerts.put(RULE, time.time())
    where = Verbatim("This gateway", f"{socket.gethostname()}: {writer.config.home.path}")
    parent = alert_parent(writer, transport, addressing.senders[0], _SUBJECT)
    writer.notice(parent, _ANNOUNCEMENT.format(account=addressing.account), where)


def reason(mail: Placed) -> str | None:
    """Raises Temporary while the other gateway may still reply."""
    store = mail.store
    if not (is_on(store) and mail.traits.shares_sent) or mail.queued.from_shell:
        return None
    if _accepts_offer(mail):
        _end(store)
        return None
    if time.time() - mail.queued.taken_at < PATIENCE:
        raise Temporary("it is left to the other gateway on this mailbox")
    return _UNANSWERED


def _accepts_offer(mail: Placed) -> bool:
    if mail.message.intent.command != "/retry" or mail.parent is None:
        return False
    offered = mail.store.messages.parent_of(mail.parent)
    arrival = offered and mail.store.arrivals.get(offered.arrival_id or 0)
    return bool(arrival and arrival.rule == RULE)


def _end(store: Store) -> None:
    store.alerts.remove(RULE)
    store.troubles.remove(RULE)
