"""Noticing a secret address that has leaked unseen, as by Bcc or a forward.

Many senders need a secret only because their provider's signature leaves out To. That signature
still shows who wrote the words, and an outsider cannot make one. So once a sender has used a secret
in signed mail, and never in unsigned mail, unsigned mail to it starts nothing.

Only the sender gets the notice about that, so a reply to it is theirs even without a signature.
"""

import time
from hashlib import sha256

from mailgate.gateway.inbound.stages import Placed, Proven
from mailgate.gateway.inbound.threads import answers_directly
from mailgate.gateway.outbound.notices import FOR_AN_HOUR, alert_parent, is_due
from mailgate.mail.model import Content, Verbatim
from mailgate.transports.base import MAX_AGE, Temporary

MAX_SHOWN = 500  # characters of the mail's words

_SUBJECT = "A mail in your name was not signed"
_NOTICE = (
    "A mail came to your secret address without the signature that your provider has put on all "
    "your earlier ones, so it started nothing.\n\n"
    "**If you did not write it,** somebody else knows the address. Replace it with "
    "`mailgate init --owner {person} --secret`.\n\n"
    "**If you did,** reply `/retry` within three days. It then runs, and the secret alone proves "
    f"your mail from then on.\n\n{FOR_AN_HOUR}"
)
_VOUCHED = "That mail runs now. From now on, your secret address needs no signature."


def reason(mail: Proven) -> str | None:
    """Raises Temporary if the signature matters, and cannot be checked now."""
    if mail.proof.method != "secret" or mail.proof.signed or _refused_mail(mail):
        return None
    if not mail.store.signed_secrets.get(_key(mail)):
        return None
    if mail.proof.signed is None:
        raise Temporary("DNS does not answer for the key of its signature")
    return "it has the secret, but not the signature that this sender's earlier mail had"


def tell(mail: Proven, reason: str) -> None:
    store, writer, head = mail.store, mail.writer, mail.head
    if is_due(store, f"unsigned:{mail.person}"):
        parent = alert_parent(writer, mail.queued.transport, mail.person, _SUBJECT, head)
        subject = mail.config.redact(head.subject)[:200]
        shown = Verbatim("The mail", f"Subject: {subject}\n\n{mail.reading.mail.text[:MAX_SHOWN]}")
        content = Content("notice", _NOTICE.format(person=mail.person), (shown,))
        store.unsigned_notices.put(writer.write(parent, content, text="").header_id, mail.queued.id)


def learn(mail: Placed) -> None:
    """Record whether the first mail with a secret was signed. Call it in a transaction."""
    is_known = mail.proof.method == "secret" and mail.proof.signed is not None
    if is_known and _key(mail) not in mail.store.signed_secrets:
        mail.store.signed_secrets.put(_key(mail), bool(mail.proof.signed))


def vouches(mail: Placed) -> bool:
    return mail.message.intent.command == "/retry" and _refused_mail(mail) is not None


def accept_unsigned(mail: Placed) -> None:
    """Do what a mail that `vouches` asks for. Call it in a transaction."""
    mail.store.signed_secrets.put(_key(mail), False)
    reopened = mail.store.arrivals.reopen(_refused_mail(mail) or 0)
    mail.writer.notice(mail.message, _VOUCHED if reopened else "That mail is no longer waiting.")


def _refused_mail(mail: Proven) -> int | None:
    """The unsigned mail, if this one replies to a recent notice about it."""
    notice = mail.parent
    if notice and answers_directly(mail.reading, notice) and time.time() - notice.at < MAX_AGE:
        return mail.store.unsigned_notices.get(notice.header_id)
    return None


def _key(mail: Proven) -> str:
    """A digest of the sender and the secret. A new secret starts afresh."""
    addressing = mail.addressing
    suffixes = {addressing.suffix(each.address) for each in (*mail.head.to, *mail.head.cc)}
    current = addressing.secrets.get(mail.person, "")
    # The mail that leaks a secret is judged when that has been retired.
    retired = sorted(s for s in suffixes if mail.person in addressing.retired.get(s, ()))
    secret = retired[0] if retired and current not in suffixes else current
    return sha256(f"{mail.person} {secret}".encode()).hexdigest()[:16]
