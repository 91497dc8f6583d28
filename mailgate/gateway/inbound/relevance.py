"""Which mail in an account at a provider concerns the gateway. The rest is its user's own.

Only the header decides, and anybody could have written it. So this proves nothing: it only keeps
the user's other mail out of the home, and removes what earlier releases stored of it.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches

import structlog

from mailgate.gateway.addresses import HELP, AddressBook
from mailgate.gateway.inbound.bounces import returned_ids
from mailgate.gateway.markers import OUR_ID, is_marker
from mailgate.gateway.settings import Config
from mailgate.mail.addressing import Addressing, canonical
from mailgate.mail.model import Address, Head, Unreadable
from mailgate.mail.parse.automatic import is_bounce
from mailgate.mail.parse.fields import MAX_HEADER, Fields, addresses
from mailgate.mail.parse.head import head_of, open_mail
from mailgate.store.arrivals import QueuedMail
from mailgate.store.database import StoreError
from mailgate.store.store import Store
from mailgate.transports.base import Wanted

log = structlog.get_logger()

# Where providers name a recipient who is in neither To nor Cc.
_BLIND = ("bcc", "delivered-to", "x-delivered-to", "x-original-to")
_LIKENESS = 0.75  # of two names of four letters, with two of them swapped
_REMOVED = "other-mail-removed"


@dataclass(frozen=True)
class Relevance:
    store: Store
    config: Config
    transport: str

    async def wanted(self, raw: bytes) -> Wanted:
        """How much of a mail to store. `raw` is its header, or after `UNSURE` all of it."""
        fields, head = await asyncio.to_thread(_read, raw)
        recipients = [each.address for each in (*head.to, *head.cc)]
        person = self._addressing.person(head.sender.address) if head.sender else None
        if any(self._is_for_agent(each, person) for each in recipients):
            return Wanted.WHOLE
        if self._is_for_trigger(head):
            return Wanted.WHOLE
        if is_bounce(fields):  # many name the returned mail only in their body
            return Wanted.WHOLE if returned_ids(raw) else Wanted.UNSURE
        if self._is_for_thread(head, person):
            return Wanted.WHOLE
        if self.slip_in(head):
            return Wanted.HEADER
        if not (person and self._is_blind_copy(fields, person)):
            return Wanted.NOTHING
        # With the account in To or Cc, it gets as far as its proof, which needs the body.
        names_account = any(self._addressing.alias(each) is not None for each in recipients)
        return Wanted.WHOLE if names_account else Wanted.HEADER

    def slip_in(self, head: Head) -> str | None:
        """What to say of an allowed sender's mail whose only tie to us is a near miss of a name.

        In a person's own account that may be a tag of theirs, so only its header is taken.
        """
        addressing = self._addressing
        person = head.sender and addressing.person(head.sender.address)
        if not (person and addressing.is_personal) or self.config.traits[self.transport].logs_in:
            return None
        recipients = [each.address for each in (*head.to, *head.cc)]
        if any(self._is_for_agent(each, person) for each in recipients):
            return None
        if self._is_for_thread(head, person):
            return None
        names = (*AddressBook.of(self.config.settings, self.store).names, HELP)
        for alias in filter(None, map(addressing.alias, recipients)):
            typed = alias.partition(".")[0]
            for near in get_close_matches(typed, names, 1, _LIKENESS):
                return f"{typed} is no agent. Did you mean {near}?"
        return None

    async def remove_other_mail(self) -> None:
        """Delete, once, the stored mail that would not be taken today. Raises StoreError."""
        store, done = self.store, f"{_REMOVED}:{self.transport}"
        if done in store.alerts:
            return
        mails = store.arrivals.never_admitted(self.transport)
        unwanted = [mail.id for mail in mails if not await self._is_worth_keeping(mail)]
        with store.transaction():
            files = [store.arrivals.remove(number) for number in unwanted]
        for name in files:
            store.spool.discard(name)
        store.arrivals.erase_removed()  # also of a start that failed after deleting
        store.alerts.put(done, 0)
        if unwanted:
            log.info("removed stored mail that was for no agent", count=len(unwanted))

    async def _is_worth_keeping(self, mail: QueuedMail) -> bool:
        if kept := self.store.arrivals.raw(mail.id):
            with suppress(FileNotFoundError):
                wanted = await self.wanted(await self.store.spool.read(kept))
                return wanted in (Wanted.WHOLE, Wanted.HEADER)
        # Only its sender and subject are left.
        if self._is_for_trigger(Head(sender=Address(mail.sender), subject=mail.subject)):
            return True
        person = self._addressing.person(mail.sender)
        return mail.rule == "bounce" or bool(person and not self._is_account(person))

    @property
    def _addressing(self) -> Addressing:
        return self.config.addressing[self.transport]

    def _is_account(self, address: str) -> bool:
        return canonical(address) == canonical(self._addressing.account)

    def _is_for_agent(self, address: str, person: str | None) -> bool:
        addressing = self._addressing
        if (alias := addressing.alias(address)) is None:
            return False
        # An allowed sender may have mistyped the name, or may give it in the text as `@NAME`.
        if person and (addressing.suffix(address) or not addressing.is_personal):
            return True
        secrets = (*addressing.secrets.values(), *self.config.trigger_secrets.values())
        if any(secret in address.lower() for secret in (*secrets, *addressing.retired)):
            return True
        name = alias.partition(".")[0]
        to = AddressBook.of(self.config.settings, self.store).resolve([name])
        return bool(to.agents) or to.help or name in self.config.settings.triggers

    def _is_for_trigger(self, head: Head) -> bool:
        """In an account of the agents' own, the log also shows why a subject did not fit."""
        return any(
            head.sender
            and trigger.sender == head.sender.address
            and (trigger.fits(head.subject) or not self._addressing.is_personal)
            for trigger in self.config.settings.triggers.values()
        )

    def _is_for_thread(self, head: Head, person: str | None) -> bool:
        """Whether we wrote it, it answers our mail, or an allowed sender goes on in a thread."""
        messages = self.store.messages
        if messages.wrote(head.original_id or head.message_id):
            return True
        ids = [*head.references, *filter(None, [head.in_reply_to])]
        if person and self._addressing.is_personal and not self._is_to_us(head, person, ids):
            return False
        # A friend's reply to a forwarded answer also names our mail, but not as its parent.
        named = ids if person else ids[-1:]
        if any(map(OUR_ID.fullmatch, named)):  # by its form, since a restored home lacks some
            return True
        return bool(person) and any(messages.find(each, self.transport) for each in ids)

    def _is_to_us(self, head: Head, person: str, ids: list[str]) -> bool:
        """Whether a reply is to the agents, where the account's address is also its owner's.

        People go on talking below an answer, and some clients copy each mail to its author.
        """
        if all(self._addressing.alias(each.address) is None for each in head.to):
            return False
        if self._is_account(person) or not ids:
            return True
        # In a reply to our mail, the marker is followed by our mail's parent and our mail's id.
        if OUR_ID.fullmatch(ids[-1]) or any(map(is_marker, head.references[-3:])):
            return True
        parent = self.store.messages.find(ids[-1], self.transport)
        return parent is not None and parent.author == person

    def _is_blind_copy(self, fields: Fields, person: str) -> bool:
        """Whether an allowed sender, who has no agent in To or Cc, may have put one in Bcc."""
        if not self._addressing.is_personal:
            return True
        values = (value for name in _BLIND for value in fields.get(name, ()))
        return any(self._is_for_agent(a.address, person) for a in addresses(b",".join(values)))


def _read(raw: bytes) -> tuple[Fields, Head]:
    """Read a header, or the start of one that is too large."""
    for part in (raw[: 2 * MAX_HEADER], raw[: MAX_HEADER // 2]):
        with suppress(Unreadable):
            fields = open_mail(part)[0]
            return fields, head_of(fields)
    return {}, Head()


async def tidy_up(store: Store, config: Config) -> None:
    """Remove the user's other mail from the home. After a failure, the next start tries again."""
    for transport, traits in config.traits.items():
        if not traits.logs_in:
            try:
                await Relevance(store, config, transport).remove_other_mail()
            except (StoreError, OSError) as error:
                log.warning("cannot remove stored mail that was for no agent", cause=str(error))
