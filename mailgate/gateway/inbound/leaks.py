"""What follows when a sender's secret address has been seen by somebody else.

Everyone in From, To and Cc can read a mail's addresses. If they hold a secret, and one of those
people is not its owner, the secret is retired. That needs no proof of the sender, since only
someone who knows the secret can write such a mail.

A secret is retired as the mail is stored, not as it is judged, because mail is judged out of
order. It still proves that mail and every earlier one.
"""

from collections.abc import Iterable
from hashlib import sha256

import structlog

from mailgate.config.leaks import record_leak
from mailgate.gateway.addresses import AddressBook
from mailgate.gateway.inbound.stages import Unproven
from mailgate.gateway.markers import OUR_ID
from mailgate.gateway.outbound import notices
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Config
from mailgate.mail.addressing import Addressing
from mailgate.mail.model import Content, Head, Unreadable, Verbatim
from mailgate.mail.parse.head import read_head
from mailgate.store.store import Store
from mailgate.transports.base import Arrival

log = structlog.get_logger()

_NEW_ADDRESSES = (
    "Your secret address stood in a mail that somebody else wrote or received, so it starts "
    "nothing any more. To keep the new one, put no other person in To or Cc beside it.\n\n"
    "Update your address book. Answers that you get from now on have the new address, so Reply "
    "works on them, but not on earlier ones. Your agents are now:"
)
_OLD_ADDRESS = (
    "A mail came to a secret address that you no longer have, so it started nothing.\n\n"
    "If it was yours and has had no answer, send it again: reply to this notice with its words, "
    "or write to `{address}`. If it was not, there is nothing to do.\n\n"
    f"{notices.FOR_AN_HOUR}"
)


def retire_exposed(store: Store, config: Config, number: int, arrival: Arrival) -> None:
    """Retire each secret that a mail shows to others. Raises OSError or ConfigError."""
    addressing = config.addressing[arrival.transport]
    if not addressing.secrets:
        return
    try:
        head = read_head(arrival.raw)
    except Unreadable:
        return
    # Our own mail names all of its readers, but each one's copy goes to that reader alone.
    if OUR_ID.fullmatch(head.original_id or head.message_id or ""):
        return
    book = AddressBook.of(config.settings, store)
    people = [each.address for each in (head.sender, *head.to, *head.cc) if each]
    for secret in _suffixes(addressing, head) & set(addressing.secrets.values()):
        owners = tuple(person for person, own in addressing.secrets.items() if own == secret)
        if not all(_may_know(addressing, book, address, secret) for address in people):
            record_leak(config.home, secret, owners)
            store.leaks.put(digest(secret), number)
            log.warning("a secret has leaked and is replaced", mail=number, of=", ".join(owners))


def _may_know(addressing: Addressing, book: AddressBook, address: str, secret: str) -> bool:
    is_owner = addressing.secrets.get(addressing.person(address) or "") == secret
    # An address that holds the secret may be that of the owner's gateway on another mailbox.
    if is_owner or f"--{secret}@" in address:
        return True
    if (alias := addressing.alias(address)) is None:
        return False
    # On a catch-all domain, a name that is no agent's may have a mailbox of its own.
    return not (addressing.own_domain and book.resolve([alias]).unknown)


def valid_on_arrival(mail: Unproven) -> frozenset[str]:
    """The retired secrets that had not leaked before this mail was stored."""
    return frozenset(
        secret
        for secret in mail.addressing.retired
        if mail.queued.id <= (mail.store.leaks.get(digest(secret)) or 0)
    )


def former_owners(mail: Unproven) -> list[str]:
    """The allowed senders at whose retired addresses this mail arrived."""
    addressing = mail.addressing
    used = (_suffixes(addressing, mail.head) & addressing.retired.keys()) - valid_on_arrival(mail)
    owners = {person for secret in used for person in addressing.retired[secret]}
    return [person for person in addressing.senders if person in owners]


def send_new_addresses(writer: Writer, commands: Iterable[str]) -> None:
    """Mail the new addresses to each sender whose secret was replaced, once for each secret."""
    store = writer.store
    for transport, addressing in writer.config.addressing.items():
        for person in addressing.replaced:
            alert = f"addresses-sent:{person}:{digest(addressing.secrets[person])}"
            with store.transaction():
                if notices.is_due(store, alert, every=None):
                    book = AddressBook.of(writer.config.settings, store)
                    content = notices.introduction(
                        book, addressing, person, _NEW_ADDRESSES, commands
                    )
                    subject = "Your agents have new addresses"
                    writer.write(
                        notices.alert_parent(writer, transport, person, subject), content, text=""
                    )


def report_old_address(mail: Unproven, person: str) -> None:
    """Tell a sender of mail to their old address. It is unproven, so it is only described."""
    addressing, head, writer = mail.addressing, mail.head, mail.writer
    sender = head.sender.address if head.sender else "?"
    # Counted apart, so that an outsider's mail cannot use up the notice about the owner's own.
    source = "own" if addressing.person(sender) == person else "other"
    with mail.store.transaction():
        if notices.is_due(mail.store, f"old-address:{source}:{person}"):
            subject = "A mail came to an old address"
            parent = notices.alert_parent(writer, mail.queued.transport, person, subject, head)
            aliases = (addressing.alias(each.address) for each in (*head.to, *head.cc))
            known = (alias for alias in aliases if alias and mail.book.resolve([alias]).agents)
            address = addressing.address(next(known, parent.agents[0]), person)
            label = mail.config.redact(f"From: {sender}\nSubject: {head.subject[:200]}")
            text = _OLD_ADDRESS.format(address=address)
            writer.write(parent, Content("notice", text, (Verbatim("The mail", label),)), text="")


def _suffixes(addressing: Addressing, head: Head) -> set[str]:
    return {addressing.suffix(each.address) for each in (*head.to, *head.cc)}


def digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()[:16]
