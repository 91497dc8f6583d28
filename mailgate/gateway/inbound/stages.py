"""A mail at each stage of admission. Each stage knows all that the one before it did."""

from dataclasses import dataclass

from mailgate.gateway.addresses import AddressBook, Addressees
from mailgate.gateway.inbound.reading import Reading
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Config
from mailgate.mail.addressing import Addressing
from mailgate.mail.model import Head
from mailgate.store.arrivals import QueuedMail
from mailgate.store.messages import Message
from mailgate.store.store import Store
from mailgate.store.threads import Thread
from mailgate.transports.base import Proof, Traits


@dataclass(frozen=True)
class Unproven:
    """Only the header has been read, and anybody could have written it."""

    store: Store
    config: Config
    queued: QueuedMail
    raw: bytes
    head: Head

    @property
    def addressing(self) -> Addressing:
        return self.config.addressing[self.queued.transport]

    @property
    def traits(self) -> Traits:
        return self.config.traits[self.queued.transport]

    @property
    def book(self) -> AddressBook:
        return AddressBook.of(self.config.settings, self.store)

    @property
    def writer(self) -> Writer:
        return Writer(self.store, self.config)


@dataclass(frozen=True)
class Proven(Unproven):
    """An allowed sender wrote it, and it has been read. `head` has only what the proof covers."""

    proof: Proof
    person: str
    reading: Reading
    identity: str  # what its copies share
    parent: Message | None  # the mail that it answers
    to: Addressees


@dataclass(frozen=True)
class Placed(Proven):
    """It has its thread and its intent."""

    thread: Thread
    message: Message
