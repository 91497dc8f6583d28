"""Decides whether a mail really comes from the allowed sender in its From.

    secret     an address in To or Cc holds the sender's secret; with one, the last three are off
    sent-copy  the account wrote to itself: the copy in Sent, in a thread of ours
    tenant     Microsoft 365 marked it as from inside the mailbox's own domain
    verdict    Microsoft or Proton found the sender's signature good
    dkim       we find the sender's signature good

Nothing else suffices: not SPF, DMARC, ARC or a thread. Nor does Sent alone, since a contact form
that sends through the account puts a stranger's words there. The gateway has already refused
automatic mail, strangers and repeated fields. A refusal names its rule and the fix, and holds no
secret.
"""

import asyncio
import hashlib
import re
from collections.abc import Callable
from dataclasses import replace

from mailgate.config.mailbox import Mailbox, Sender
from mailgate.config.triggers import Trigger
from mailgate.mail.addressing import Addressing
from mailgate.mail.model import MAX_SIZE, Head
from mailgate.transports.base import SENT, Arrival, Proof, Refused, Temporary
from mailgate.transports.mailbox import verdict
from mailgate.transports.mailbox.addresses import addressing, aliases_in, own_sender
from mailgate.transports.mailbox.fields import OLD, Fields
from mailgate.transports.mailbox.signatures import MAX_SIGNATURES, Signature, Verifier, signatures

_ACTED_ON = {"to", "cc", "message-id", "in-reply-to", "references"}
_BY_REPLY = "To start a thread, reply to the welcome, or first reply `@help` to any answer."


class Prover:
    """Proves senders. `knows` says whether any of some Message-IDs marks a thread of ours.

    Without `addresses` it reads the configured secrets, and raises ConfigError if one is missing.
    """

    def __init__(
        self,
        settings: Mailbox,
        knows: Callable[[tuple[str, ...]], bool] = lambda ids: False,
        addresses: Addressing | None = None,
        verifier: Verifier | None = None,
    ) -> None:
        self.addressing = addresses or addressing(settings)
        self._settings, self._knows = settings, knows
        self._verifier = verifier or Verifier(settings.name_server)

    async def prove(self, arrival: Arrival, head: Head) -> Proof:
        """Return the proof that a mail passes. Raises Refused, or Temporary for DNS trouble."""
        person = head.sender and self.addressing.person(head.sender.address)
        sender = next((s for s in self._settings.senders if s.address == person), None)
        if sender is None:
            raise Refused("stranger", "From is not one of mailbox.senders.")
        if arrival.folder == OLD:
            raise Refused("before-set-up", "It arrived before mailgate was set up. Send it again.")
        try:
            return await self._prove(arrival, head, sender)
        except Refused as refusal:
            in_inbox = person == own_sender(self.addressing) and arrival.folder != SENT
            if in_inbox and refusal.rule != "own" and self._in_our_thread(head):
                detail = "Of the account's reply to itself, the copy in Sent counts."
                raise Refused("other-copy", detail) from None
            detail = refusal.detail
            if sender.proof and person != own_sender(self.addressing):  # which needs no pairing
                detail += f" At pairing, this sender was proven by {sender.proof}."
            raise Refused(refusal.rule, self.addressing.redact(detail)) from None

    async def prove_robot(self, arrival: Arrival, head: Head, trigger: Trigger) -> Proof:
        """As `prove`, but the caller checks a secret, and whom the proven header names."""
        if arrival.folder == OLD:
            raise Refused("before-set-up", "It arrived before mailgate was set up.")
        if trigger.has_secret:
            return Proof("secret", head)
        fields = await asyncio.to_thread(Fields, arrival.raw)
        domains, found = _signers(head, trigger), signatures(fields)
        if not any(signature.domain in domains for signature in found):
            others = ", ".join(s.domain for s in found[:MAX_SIGNATURES] if s.domain) or "nobody"
            detail = f"It is signed by {others}, not by {_domain(head)}. If it is the robot's, "
            detail += "give the trigger a secret, or the robot's own domain as signer."
            raise Refused("dkim-domain" if found else "dkim-none", detail)
        return await self._signed(arrival, head, fields, domains, to_agent=False)

    async def default_signer(self, arrival: Arrival, head: Head) -> str | None:
        """Return the provider's default signing domain if it proves this mail, or else None.

        Any customer can sign as some such domain, so ask only about a mail with the pairing code.
        Raises Refused if the signature covers too little, or Temporary.
        """
        fields, refusals = await asyncio.to_thread(Fields, arrival.raw), []
        for signature in _by_default_signers(signatures(fields), head)[:MAX_SIGNATURES]:
            try:
                await self._signed(arrival, head, fields, {signature.domain})
                return signature.domain
            except Refused as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]
        return None

    async def _prove(self, arrival: Arrival, head: Head, sender: Sender) -> Proof:
        own = sender.address == own_sender(self.addressing)
        # The copies in INBOX and in Sent must count as one mail, though one may have a new id.
        whole = replace(head, message_id=head.original_id) if own and head.original_id else head
        if own and Fields(arrival.raw).all("x-mailgate-kind"):
            raise Refused("own", "mailgate wrote this mail.")
        recipients = [one.address for one in (*head.to, *head.cc)]
        if any(self._holds_secret(one, sender, arrival) for one in recipients):
            # Of the account's mail to itself, one copy may be signed and the other not.
            return Proof("secret", whole, not own and await self._is_signed(arrival, head, sender))
        fields = await asyncio.to_thread(Fields, arrival.raw)
        if own and arrival.folder == SENT:
            return self._sent_copy(whole, fields)
        if own and self.addressing.replies_only:  # the provider signs its notes to itself too
            raise Refused("sent-copy", _BY_REPLY)
        if sender.address in self.addressing.secrets:
            example = self.addressing.address("NAME--SECRET")
            detail = f"No address in To or Cc holds this sender's secret. Write to {example}."
            raise Refused("secret", detail)
        if self._inside_tenant(fields, head):
            return Proof("tenant", whole)
        proof = await self._signed(arrival, head, fields, _signers(head, sender))
        if own and proof.head.message_id != whole.message_id and self._in_our_thread(head):
            raise Refused("other-copy", "Its Message-ID is unsigned, so it might run twice.")
        return proof

    async def _is_signed(self, arrival: Arrival, head: Head, sender: Sender) -> bool | None:
        """Whether the mail would pass without a secret, if its recipients were signed too."""
        try:
            fields = await asyncio.to_thread(Fields, arrival.raw)
            if not self._inside_tenant(fields, head):
                await self._signed(arrival, head, fields, _signers(head, sender), to_agent=False)
        except Refused:
            return False
        except Temporary:
            return None
        return True

    def _holds_secret(self, address: str, sender: Sender, arrival: Arrival) -> bool:
        if (given := self.addressing.suffix(address)) in arrival.valid_secrets:
            return sender.address in self.addressing.retired.get(given, ())
        return self.addressing.carries_secret(address, sender.address)

    def _sent_copy(self, head: Head, fields: Fields) -> Proof:
        if fields.came_from_outside(self._settings.provider):
            raise Refused("sent-copy", "This mail is in Sent, but it came from outside.")
        if not self._in_our_thread(head):
            if self.addressing.replies_only:
                raise Refused("sent-copy", _BY_REPLY)
            raise Refused(
                "sent-copy",
                "An account that writes to itself starts a thread at a secret address: write to "
                f"{self.addressing.address('NAME--SECRET')}. `mailgate init` issues a secret if "
                "you have none.",
            )
        return Proof("sent-copy", head)

    def _in_our_thread(self, head: Head) -> bool:
        return self._knows((*head.references, *filter(None, [head.in_reply_to])))

    def _inside_tenant(self, fields: Fields, head: Head) -> bool:
        """True if Exchange marked the mail as internal. Only Exchange strips forged marks."""
        stamp = "x-ms-exchange-organization-auth"
        return (
            self._settings.provider == "microsoft365"
            and _domain(head) == self._settings.address.partition("@")[2]
            and [value.lower() for value in fields.all(f"{stamp}as")] == ["internal"]
            and "10" not in fields.all(f"{stamp}mechanism")  # a connector vouched, not a login
        )

    async def _signed(
        self, arrival: Arrival, head: Head, fields: Fields, domains: set[str], to_agent: bool = True
    ) -> Proof:
        """With `to_agent`, the signature must also cover a field that names an agent."""
        found = signatures(fields)
        claiming = [signature for signature in found if signature.domain in domains]
        if not claiming:
            raise _unsigned(found, head)
        failures: list[Refused | Temporary] = []
        for domain in sorted(domains) if self._settings.preset.verdict_ids else ():
            # The verdict does not say which signature held, so every one must be acceptable.
            if all(s.domain for s in found) and (ones := [s for s in found if s.domain == domain]):
                try:
                    proven = self._covered(head, fields, ones, to_agent)
                    await asyncio.to_thread(verdict.check, fields, self._settings.preset, domain)
                    return Proof("verdict", proven)
                except Refused as refusal:
                    failures.append(refusal)
        claiming.sort(key=lambda signature: -len(signature.covered & _ACTED_ON))
        body = None if arrival.size > MAX_SIZE else arrival.raw  # a mail that large never runs
        for signature in claiming[:MAX_SIGNATURES]:
            try:
                proven = self._covered(head, fields, [signature], to_agent)
                await self._verifier.verify(signature, fields, body, arrival.arrived_at)
                return Proof("dkim", proven)
            except (Refused, Temporary) as failure:
                failures.append(failure)
        raise next((f for f in failures if isinstance(f, Temporary)), failures[0])

    def _covered(self, head: Head, fields: Fields, signed: list[Signature], to_agent: bool) -> Head:
        """Return the head without its unsigned fields. Raises Refused if too little is signed."""
        for signature in signed:
            signature.check_form(fields)
        covered = frozenset.intersection(*(signature.covered for signature in signed))
        # A signature covers the lowest field of a name, and readers take the top one.
        if any(len(fields.all(name)) > 1 for name in (*_ACTED_ON, "from", "date", "subject")):
            raise Refused("header", "A field that may occur once is repeated.")
        # Anyone could replay a mail under a new unsigned Message-ID, so we derive our own.
        fixed = repr((head.sender and head.sender.address, head.date, signed[0].tag("bh")))
        stand_in = f"<{hashlib.sha256(fixed.encode()).hexdigest()[:32]}@unsigned.invalid>"
        proven = replace(
            head,
            to=head.to if "to" in covered else (),
            cc=head.cc if "cc" in covered else (),
            message_id=("message-id" in covered and head.message_id) or stand_in,
            original_id=None,
            in_reply_to=head.in_reply_to if "in-reply-to" in covered else None,
            references=head.references if "references" in covered else (),
            thread_index=head.thread_index if "thread-index" in covered else None,
        )
        if to_agent and not aliases_in(self.addressing, (*proven.to, *proven.cc)):
            raise Refused("dkim-recipient", self._unaddressed(head, signed[0].domain))
        return proven

    def _unaddressed(self, head: Head, domain: str) -> str:
        risk = "so any mail of this sender's could be redirected here"
        if aliases_in(self.addressing, head.to):
            fix = "Microsoft signs that way. Give this sender a secret address."
            return f"The signature of {domain} leaves out To, {risk}. {fix}"
        if aliases_in(self.addressing, head.cc):
            fix = "iCloud signs that way. Put the agent in To."
            return f"The agent is only in Cc, which {domain} did not sign, {risk}. {fix}"
        return f"Neither To nor Cc names an agent, {risk}. Put the agent in To, not in Bcc."


def _domain(head: Head) -> str:
    return head.sender.address.rpartition("@")[2] if head.sender else ""


def _signers(head: Head, sender: Sender | Trigger) -> set[str]:
    return {_domain(head), sender.signer or _domain(head)}


def _by_default_signers(found: list[Signature], head: Head) -> list[Signature]:
    """Return the signatures that Google or Microsoft made for a customer who has no own key."""
    google = re.escape(_domain(head).replace(".", "-")) + r"\.\d+\.gappssmtp\.com"
    pattern = re.compile(rf"{google}|[\w-]+\.onmicrosoft\.com")
    return [signature for signature in found if pattern.fullmatch(signature.domain)]


def _unsigned(found: list[Signature], head: Head) -> Refused:
    domain = _domain(head)
    fix = f"If you sent it, turn on DKIM for {domain} or give this sender a secret address"
    if not found:
        return Refused("dkim-none", f"The mail has no DKIM signature. {fix}.")
    if any("to" in signature.covered for signature in _by_default_signers(found, head)):
        fix += ", or pair again with `mailgate init`, which can pin the provider's default signer"
    others = ", ".join(s.domain or "an unreadable one" for s in found[:MAX_SIGNATURES])
    return Refused("dkim-domain", f"The mail is signed by {others}, not by {domain}. {fix}.")
