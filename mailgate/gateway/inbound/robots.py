"""Whether a robot's mail is one that a trigger takes, and proven.

The checks of `checks.py` are for people, and none of them applies here. A refusal says why each
trigger for that address did not take the mail. Nothing is ever sent to a robot.
"""

from dataclasses import dataclass
from hmac import compare_digest

from mailgate.config.triggers import Trigger
from mailgate.gateway.inbound import leaks
from mailgate.gateway.inbound.stages import Unproven
from mailgate.gateway.outbound.notices import alert_parent
from mailgate.mail.addressing import canonical
from mailgate.transports.base import MAX_AGE, Arrival, Proof, Refused, Transport


@dataclass(frozen=True)
class Match:
    name: str
    trigger: Trigger
    proof: Proof


def triggers_for(mail: Unproven) -> dict[str, Trigger]:
    """The triggers that name a mail's From, which is not proven yet."""
    sender, queued = mail.head.sender, mail.queued
    if not sender or queued.from_shell or mail.traits.logs_in:
        return {}
    if mail.addressing.person(sender.address):
        return {}
    triggers = mail.config.settings.triggers.items()
    return {name: each for name, each in triggers if each.sender == sender.address}


def owner_of(mail: Unproven) -> str:
    """Who gets the answers of triggers."""
    return mail.addressing.senders[0]


async def match(mail: Unproven, transport: Transport) -> Match:
    """The first trigger that takes a mail. Raises Refused, or Temporary for DNS trouble."""
    if mail.head.repeated:
        raise Refused("repeated-header", f"it has more than one {', '.join(mail.head.repeated)}")
    refusals: dict[str, Refused] = {}
    for name, trigger in triggers_for(mail).items():
        try:
            return Match(name, trigger, await _prove(mail, transport, name, trigger))
        except Refused as refusal:
            refusals[name] = refusal
    rules = (each.rule for each in refusals.values() if each.rule != "trigger-subject")
    reasons = (f"trigger {name}: {each.detail}" for name, each in refusals.items())
    raise Refused(next(rules, "trigger-subject"), "; ".join(reasons))


async def _prove(mail: Unproven, transport: Transport, name: str, trigger: Trigger) -> Proof:
    queued = mail.queued
    if trigger.has_secret:  # first, since a mail with any subject can show it to others
        _check_secret(mail, name, trigger)
    if not trigger.fits(mail.head.subject):
        raise Refused("trigger-subject", f"the subject does not hold “{trigger.subject}”")
    arrival = Arrival(queued.transport, mail.raw, queued.size, queued.arrived_at, (), queued.folder)
    proof = await transport.prove_robot(arrival, mail.head, trigger)
    head = proof.head
    # Anybody can have a robot write to them, and send that on with its signature (RFC 6376 §8.6).
    if not any(_is_ours(mail, each.address) for each in (*head.to, *head.cc)):
        detail = f"no signed To or Cc names {mail.addressing.account} or {owner_of(mail)}"
        raise Refused("dkim-recipient", f"{detail}, so it may be somebody else's mail")
    if head.date is None and not trigger.has_secret:
        raise Refused("date", "it has no Date that can be read")
    if head.date is not None and abs(queued.arrived_at - head.date) > MAX_AGE:
        raise Refused("date", "its Date is over 72 hours from its arrival")
    return proof


def _is_ours(mail: Unproven, address: str) -> bool:
    """Whether an address is the mailbox's or the owner's, with or without a plus tag."""
    local, _, domain = address.rpartition("@")
    plain = canonical(f"{local.partition('+')[0]}@{domain}")
    is_owner = canonical(owner_of(mail)) in (plain, canonical(address))
    return is_owner or mail.addressing.alias(address) is not None


def _check_secret(mail: Unproven, name: str, trigger: Trigger) -> None:
    """Raises Refused. A secret that others have seen in To or Cc is retired for good."""
    if (secret := mail.config.trigger_secrets.get(name)) is None:
        raise Refused("secret", "its secret cannot be read; `mailgate status` says why")
    addresses = [each.address for each in (*mail.head.to, *mail.head.cc)]
    given = (mail.addressing.suffix(each).encode() for each in addresses)
    if not any(compare_digest(each, secret.encode()) for each in given):
        example = mail.addressing.address(f"{name}--SECRET")
        raise Refused("secret", f"no address in To or Cc holds its secret, as in {example}")
    store, key = mail.store, leaks.digest(secret)
    others = [each for each in addresses if each != trigger.sender and not _is_ours(mail, each)]
    if others and key not in store.leaks:
        with store.transaction():
            store.leaks.put(key, mail.queued.id)
            text = "A mail showed its secret address to somebody else, in To or Cc. Give it a new "
            text += "secret, and have its robot write to that address alone."
            tell(mail, f"The trigger {name} has stopped", text)
    if key in store.leaks:
        raise Refused("leaked-secret", "others have seen its secret in To or Cc; give it a new one")


def tell(mail: Unproven, subject: str, text: str) -> None:
    """Send the owner a notice in a new thread. Call it in a transaction."""
    writer = mail.writer
    writer.notice(alert_parent(writer, mail.queued.transport, owner_of(mail), subject), text)
