"""The ordered, named rules that a mail must pass. `mailgate log` shows which one refused it.

Each raises Refused. A refused sender is told nothing, since the address may be forged.
"""

from mailgate.gateway.settings import Site
from mailgate.mail.addressing import Addressing
from mailgate.mail.model import Head
from mailgate.mail.parse.automatic import BY_SUBJECT
from mailgate.store.arrivals import Taken
from mailgate.transports.base import MAX_AGE, Proof, Refused


def before_proof(site: Site, taken: Taken, head: Head) -> None:
    """The cheap rules. A login to the built-in post office makes most of them needless."""
    if site.store.threads.wrote(head.original_id or head.message_id):
        raise Refused("own-mail", "mailgate wrote it")
    # After a login, only a mark counts: a subject that looks like an auto-reply's is the user's.
    if head.automatic and not (taken.transport == "local" and head.automatic == BY_SUBJECT):
        raise Refused("automatic", head.automatic)
    if taken.transport == "local":
        return
    addressing = site.addressing[taken.transport]
    if head.sender is None:
        raise Refused("bad-from", "it needs one From field with one plain address")
    if not addressing.person(head.sender.address):
        raise Refused("stranger", "to allow this address, add it under [[mailbox.senders]]")
    if head.repeated:
        raise Refused("repeated-header", f"it has more than one {', '.join(head.repeated)}")
    _addressed(addressing, head)


def after_proof(site: Site, taken: Taken, head: Head) -> None:
    """Against replay: a signed mail stays valid when someone else sends it on (RFC 6376 §8.6)."""
    if taken.transport != "local":
        _addressed(site.addressing[taken.transport], head)


def date_fault(taken: Taken, proof: Proof) -> str | None:
    """Why a proven mail may be an old one that someone has sent again, if it may."""
    if taken.transport == "local" or taken.from_shell:
        return None
    if proof.head.date is None:
        # Only a signature can be replayed: no other proof comes with a mere copy of the mail.
        return "it has no Date that can be read" if proof.method in ("dkim", "verdict") else None
    if abs(taken.arrived_at - proof.head.date) > MAX_AGE:
        return "its Date is over 72 hours from its arrival"
    return None


def _addressed(addressing: Addressing, head: Head) -> None:
    if all(addressing.alias(each.address) is None for each in (*head.to, *head.cc)):
        raise Refused("not-addressed", "no agent is in To or Cc; Bcc starts nothing")
