"""What follows when a sender's secret address has been seen by somebody else.

Everyone in From, To and Cc can read a mail's addresses. If they hold a secret, and one of those
people is not its owner, the secret is retired. That needs no proof of the sender, since only
someone who knows the secret can write such a mail.

A secret is retired as the mail is stored, not as it is judged, because mail is judged out of
order. It still proves that mail and every earlier one.
"""

from hashlib import sha256

import structlog

from mailgate.config.leaks import record_leak
from mailgate.gateway.outbound import notices as alerts
from mailgate.gateway.outbound.reply import OUR_ID, Writer
from mailgate.gateway.settings import Site
from mailgate.mail.model import Content, Head, Unreadable, Verbatim
from mailgate.mail.parse.head import read_head
from mailgate.store.arrivals import Taken

log = structlog.get_logger()

_NEW_ADDRESSES = (
    "Your secret address stood in a mail that somebody else wrote or received, so it starts "
    "nothing any more. To keep a secret address, name nobody else in a mail to it.\n\n"
    "Update your address book. Answers that you get from now on have the new address, so Reply "
    "works on them, but not on earlier ones. Your agents are now:"
)
_OLD_ADDRESS = (
    "A mail came to a secret address that you no longer have, so it started nothing.\n\n"
    "If it was yours and has had no answer, send it again: reply to this notice with its words, "
    "or write to `{address}`. If it was not, there is nothing to do.\n\n"
    "More such mail gets no notice for an hour; `mailgate log` lists it."
)


def retire_exposed(site: Site, arrival: int, raw: bytes) -> None:
    """Retire each secret that this mail shows to others. Raises OSError or ConfigError."""
    addressing = site.addressing["mailbox"]
    if not addressing.secrets:
        return
    try:
        head = read_head(raw)
    except Unreadable:
        return
    # Our own mail names all of its readers, but each one's copy goes to that reader alone.
    if OUR_ID.fullmatch(head.original_id or head.message_id or ""):
        return
    people = [each.address for each in (head.sender, *head.to, *head.cc) if each]
    for secret in _suffixes(site, head) & set(addressing.secrets.values()):
        owners = tuple(person for person, own in addressing.secrets.items() if own == secret)
        if not all(_may_know(site, address, secret, owners) for address in people):
            record_leak(site.home, secret, owners)
            site.store.notes.put(f"leaked-by:{_digest(secret)}", str(arrival))
            log.warning("a secret has leaked and is replaced", mail=arrival, of=", ".join(owners))


def _may_know(site: Site, address: str, secret: str, owners: tuple[str, ...]) -> bool:
    addressing = site.addressing["mailbox"]
    # An address that holds the secret may be that of the owner's gateway on another mailbox.
    if addressing.person(address) in owners or f"--{secret}@" in address:
        return True
    if (alias := addressing.alias(address)) is None:
        return False
    # On a catch-all domain, a name that is no agent's may have a mailbox of its own.
    return not (addressing.own_domain and site.directory.resolve([alias]).unknown)


def valid_on_arrival(site: Site, taken: Taken) -> frozenset[str]:
    """The retired secrets that had not leaked before this mail was stored."""
    return frozenset(
        secret
        for secret in site.addressing[taken.transport].retired
        if taken.id <= int(site.store.notes.get(f"leaked-by:{_digest(secret)}") or 0)
    )


def former_owners(site: Site, taken: Taken, head: Head) -> list[str]:
    """The allowed senders at whose retired addresses this mail arrived."""
    addressing = site.addressing[taken.transport]
    if not addressing.retired:
        return []
    retired = (_suffixes(site, head) & addressing.retired.keys()) - valid_on_arrival(site, taken)
    return [s for s in addressing.senders if any(s in addressing.retired[r] for r in retired)]


def send_new_addresses(site: Site, writer: Writer) -> None:
    """Mail the new addresses to each sender whose secret was replaced, once for each secret."""
    if not (addressing := site.addressing.get("mailbox")):
        return
    store = site.store
    for person in addressing.replaced:
        note, digest = f"addresses-sent:{person}", _digest(addressing.secrets[person])
        if store.notes.get(note) != digest:
            with store.transaction():
                content = site.directory.introduction(addressing, person, _NEW_ADDRESSES)
                parent = alerts.stand_in(site, person, "Your agents have new addresses")
                writer.write(parent, content, text="")
                store.notes.put(note, digest)


def report_old_address(site: Site, writer: Writer, person: str, head: Head) -> None:
    """Tell a sender of mail to their old address. It is unproven, so it is only described."""
    addressing, sender = site.addressing["mailbox"], head.sender.address if head.sender else "?"
    # Counted apart, so that an outsider's mail cannot use up the notice about the owner's own.
    source = "own" if addressing.person(sender) == person else "other"
    with site.store.transaction():
        if alerts.is_due(site.store, f"old-address:{source}:{person}"):
            parent = alerts.stand_in(site, person, "A mail came to an old address", head)
            aliases = (addressing.alias(each.address) for each in (*head.to, *head.cc))
            known = (alias for alias in aliases if alias and site.directory.resolve([alias]).agents)
            text = _OLD_ADDRESS.format(
                address=addressing.address(next(known, parent.agents[0]), person)
            )
            label = site.redact(f"From: {sender}\nSubject: {head.subject[:200]}")
            content = Content("notice", text, (Verbatim("The mail", label),))
            writer.write(parent, content, text="")


def _suffixes(site: Site, head: Head) -> set[str]:
    addressing = site.addressing["mailbox"]
    return {addressing.suffix(each.address) for each in (*head.to, *head.cc)}


def _digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()[:16]
