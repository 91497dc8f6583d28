"""Pairing: the owner mails a one-time code, and we learn their address and what proves it.

The code shows that the mail is from the person at the terminal. Only a mail to `help` alone
counts, since that address runs no agent whichever gateway reads the mail, now or later.
"""

import re
from dataclasses import dataclass

from mailgate.config.leaks import random_word
from mailgate.config.mailbox import Mailbox, Sender
from mailgate.mail.addressing import canonical
from mailgate.mail.model import MAX_SIZE, Head, Unreadable
from mailgate.mail.parse.automatic import GUESSES
from mailgate.mail.parse.read import read_mail
from mailgate.transports.base import Arrival, Refused
from mailgate.transports.mailbox.addresses import addressing
from mailgate.transports.mailbox.proofs import Prover

ALIAS = "help"
SEARCHED = 200  # characters of subject and of text, so that one mail holds few guesses


@dataclass(frozen=True)
class Paired:
    address: str
    proof: str  # "secret" if nothing else passed
    signer: str | None = None
    why: str = ""  # the reason that nothing else passed


class Pairing:
    """One pairing code, and the check of mail for it. With `owner`, nobody else can pair."""

    def __init__(self, settings: Mailbox, owner: str | None) -> None:
        self._settings, self._owner = settings, owner
        self._addresses = addressing(settings, secrets=False)
        self.address = self._addresses.address(ALIAS)
        self.code = f"{random_word(4)}-{random_word(4)}"

    async def judge(self, arrival: Arrival) -> Paired | None:
        """Return the result of pairing, or None if the mail has nothing to do with it.

        Raises Refused for a wrong code or an unacceptable mail, and Temporary for DNS trouble.
        """
        if not (head := self._holding_code(arrival)):
            return None
        if head.sender is None or head.repeated:
            raise Refused("header", "it has no single clear sender, or repeats a header field")
        if head.automatic and head.automatic not in GUESSES:
            raise Refused("automatic", f"it looks automatic ({head.automatic})")
        address = head.sender.address
        if self._owner and canonical(address) != canonical(self._owner):
            raise Refused("stranger", f"it is from {address}, not from {self._owner}")
        aliases = [self._addresses.alias(one.address) for one in (*head.to, *head.cc)]
        if aliases != [self._addresses.alias(self.address)]:
            raise Refused("not-addressed", f"it must go to {self.address} alone")
        known = (s for s in self._settings.senders if canonical(s.address) == canonical(address))
        signer = next((sender.signer for sender in known), None)
        try:
            proof = await self._prover(address, signer).prove(arrival, head)
            return Paired(address, proof.method, signer)
        except Refused as refusal:
            why = refusal.detail
        try:
            if signer := await self._prover(address, None).default_signer(arrival, head):
                proof = await self._prover(address, signer).prove(arrival, head)
                return Paired(address, proof.method, signer)
        except Refused as refusal:  # there is a default signer, but it signs too little
            why = refusal.detail
        return Paired(address, "secret", why=why.partition(". ")[0].rstrip("."))

    def _holding_code(self, arrival: Arrival) -> Head | None:
        try:
            mail = read_mail(arrival.raw) if arrival.size <= MAX_SIZE else None
        except Unreadable:
            return None
        if not mail:
            return None
        head = mail.head
        words = f"{head.subject[:SEARCHED]} {mail.text[:SEARCHED]}".lower()
        if self.code.replace("-", "") in re.sub(r"\W", "", words):
            return head
        aliases = [self._addresses.alias(one.address) for one in head.to]
        if self._addresses.alias(self.address) in aliases or re.fullmatch(
            r"\w{4}-\w{4}", head.subject.strip()
        ):
            raise Refused("secret", f"its code is wrong: the subject must be {self.code}")
        return None

    def _prover(self, address: str, signer: str | None) -> Prover:
        sender = Sender.model_construct(address=address, signer=signer)
        return Prover(self._settings.model_copy(update={"senders": (sender,)}))
