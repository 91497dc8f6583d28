"""The contract between the gateway and a way of receiving and sending mail."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from mailgate.config.settings import Settings
from mailgate.config.triggers import Trigger
from mailgate.mail.addressing import Addressing
from mailgate.mail.model import Head

MAX_AGE = 72 * 3600  # no mail runs unasked that waited longer, on its way or for the gateway
SENT = "\\Sent"  # `Arrival.folder` for the folder of sent mail, whatever its name
JUNK = "\\Junk"  # and for the folder of spam


class Temporary(Exception):
    """It failed, and may work later."""


class Permanent(Exception):
    """The server will never take these bytes."""


class Refused(Exception):
    """A named rule keeps a mail out. `detail` says why and, where there is one, the fix."""

    def __init__(self, rule: str, detail: str) -> None:
        super().__init__(f"{rule}: {detail}")
        self.rule = rule
        self.detail = detail


class Wanted(Enum):
    """How much of a mail in a provider's folder the gateway takes."""

    NOTHING = auto()
    HEADER = auto()  # enough for the log to say why it did not run
    WHOLE = auto()
    UNSURE = auto()  # a bounce: ask again with its body, and take it only if then `WHOLE`


@dataclass(frozen=True)
class Arrival:
    """A mail as a transport received it."""

    transport: str
    raw: bytes  # only the header when `size` is over the limit, or no more is wanted
    size: int
    arrived_at: float  # at the provider, which may be long before we saw it
    recipients: tuple[str, ...] = ()  # the SMTP envelope, where we ran the server
    folder: str = ""  # where at the provider it was found
    more: bool = False  # further mail of a backlog follows at once
    # Retired secrets that still prove this mail, since it came before they leaked.
    valid_secrets: frozenset[str] = field(default=frozenset(), repr=False)


@dataclass(frozen=True)
class Proof:
    """The sender is who From says. `head` holds only the fields that the proof covers."""

    method: str
    head: Head
    # Beside a secret: whether the sender's provider vouches for the words. None if DNS is down.
    signed: bool | None = False


@dataclass(frozen=True)
class Outgoing:
    """Finished bytes. Sending is at least once, so the same ones may come again."""

    message_id: str
    recipients: tuple[str, ...]
    raw: bytes
    seen: bool = False  # deliver as already read, where the transport can


@dataclass(frozen=True)
class SentMail:
    """A mail that the account at a provider has sent, as its Sent folder holds it."""

    head: Head
    stored_at: float  # by the provider's clock
    kind: str  # from X-Mailgate-Kind, which some providers drop


@dataclass(frozen=True)
class Traits:
    """What a transport can do. The gateway asks this, and never tests a transport's name."""

    max_size: int  # of a mail that it can send, in bytes on the wire
    logs_in: bool  # senders log in to it, and their envelope names the recipients
    withdraws: bool  # it can deliver a mail as read, and take it back
    working_after: float  # seconds of work before a sign of life is worth sending
    turns_per_hour: int | None = None  # for one sender
    shares_sent: bool = False  # its Sent folder shows what any gateway on this account has sent


class Intake(Protocol):
    """What a transport may ask of the gateway."""

    async def take(self, arrival: Arrival, cursor: tuple[str, str] | None = None) -> None:
        """Store a mail durably, with a cursor's name and new value. Raises Temporary."""

    async def wants(self, raw: bytes) -> Wanted:
        """Say from a mail's header how much of it to download and hand over."""

    def caught_up(self) -> None:
        """Note that a backlog has ended with a mail that was not handed over."""

    def cursor(self, name: str) -> str | None:
        """Return the stored value of a cursor."""

    def move_cursor(self, name: str, value: str) -> None:
        """Store a cursor without a mail. Raises Temporary."""

    def copied_at(self) -> float:
        """Say when the home was last found to be a copy, such as a backup; 0 if it never was."""

    def refusal(self, recipients: tuple[str, ...]) -> str | None:
        """Say why the built-in post office cannot take the last of these recipients."""

    def knows(self, ids: tuple[str, ...]) -> bool:
        """Say whether one of these message ids is a marker or a Message-ID that we issued."""

    def report(self, transport: str, trouble: str | None) -> None:
        """Record for `mailgate status` what is wrong with a transport, or that nothing is."""


class Transport(Protocol):
    """One way in and out. An answer leaves the way its mail came."""

    name: str  # that of its table in the config

    @property
    def addressing(self) -> Addressing: ...

    @property
    def traits(self) -> Traits: ...

    def follow(self, settings: Settings) -> list[str]:
        """Take up the senders and secrets as they are now, and say which cannot be read."""

    def read_sent(
        self, cursor: str | None, since: float
    ) -> AsyncIterator[tuple[list[SentMail], str]]:
        """Read Sent past a cursor, or else since a time, in batches that each give a new cursor."""

    async def start(self, intake: Intake) -> None:
        """Begin receiving. Raises ConfigError for what only the user can mend."""

    async def stop(self) -> None:
        """Close every connection."""

    async def prove(self, arrival: Arrival, head: Head) -> Proof:
        """Establish that an allowed sender wrote this. Raises Refused or Temporary."""

    async def prove_robot(self, arrival: Arrival, head: Head, trigger: Trigger) -> Proof:
        """As `prove`, for a trigger's robot. If it has a secret, the caller has checked that."""

    async def send(self, outgoing: Outgoing) -> None:
        """Hand a mail over durably. Raises Temporary or Permanent."""

    async def file_sent(self, raw: bytes) -> None:
        """Put a mail that the owner wrote in a shell into their Sent, where the transport can."""

    async def withdraw(self, message_id: str) -> None:
        """Remove a mail of ours from the reader's inbox, where the transport can."""
