"""Data classes for a parsed mail and for a reply that is yet to be composed."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal

MAX_SIZE = 50 * 1024 * 1024  # a 25 MB file grows to 34 MB in base64

RENDERED_FENCE = ("~", "markdown")  # the mark and the language of a `Rendered` block in plain text
CUT_NOTE = "Cut here: this is too long to show in a mail."  # may be in the HTML part alone

Kind = Literal["answer", "working", "approval", "failure", "notice"]


class Unreadable(Exception):
    """The input is not a mail, or exceeds a limit. The message says which."""


class ReactionMark(Enum):
    """A sign that a mail may be an emoji reaction."""

    STANDARD_PART = auto()  # Content-Disposition: reaction (RFC 9078)
    GMAIL_PART = auto()
    OUTLOOK_PICTURE = auto()


@dataclass(frozen=True)
class Address:
    """One mailbox. `address` is in lower case."""

    address: str
    name: str = ""


@dataclass(frozen=True)
class Attachment:
    """A file in a mail. On reading, `name` is the sender's and is not safe as a path."""

    name: str
    content_type: str
    data: bytes
    charset: str = field(default="", compare=False)  # as declared


@dataclass(frozen=True)
class Emphasis:
    """A passage that stands out in a mail's HTML."""

    style: str  # in a word, such as "bold"
    phrase: str
    line: str  # the start of the line that holds it


@dataclass(frozen=True)
class Head:
    """The header fields that the gateway acts on. Message ids keep their angle brackets."""

    sender: Address | None = None  # None unless there is one From with one well-formed address
    to: tuple[Address, ...] = ()
    cc: tuple[Address, ...] = ()
    subject: str = ""
    date: float | None = None
    message_id: str | None = None
    original_id: str | None = None  # the id before a provider replaced it
    in_reply_to: str | None = None
    references: tuple[str, ...] = ()
    thread_index: str | None = None  # Outlook's, in base64
    automatic: str | None = None  # why this looks machine-made (RFC 3834), in a few words
    repeated: tuple[str, ...] = ()  # fields that occur more than once but must not (RFC 5322 §3.6)


@dataclass(frozen=True)
class Mail:
    """A mail, split by who wrote what. Text has LF line ends and quotes start with `>`."""

    head: Head
    body: str = ""  # the whole text, unsplit
    text: str = ""  # the sender's words, with the quoted lines that they answer
    forwarded: str = ""  # inline forwards and attached mails
    quoted: str = ""  # trailing history
    is_forward: bool = False  # the mail as a whole is a forward, not a reply with a mail in it
    may_be_reply: bool = False  # only its structure says "forward", so a thread can overrule that
    attachments: tuple[Attachment, ...] = ()
    problems: tuple[str, ...] = ()  # one sentence for each part that could not be read
    reaction_marks: frozenset[ReactionMark] = frozenset()
    emphasis: tuple[Emphasis, ...] = ()  # only of a reply


@dataclass(frozen=True)
class Verbatim:
    """Text shown exactly as it is, never read as Markdown: a command, a diff, a file."""

    title: str
    text: str
    language: str = ""


@dataclass(frozen=True)
class Rendered:
    """Markdown that is not the gateway's, rendered in a frame: a plan, a question, a file."""

    title: str
    text: str
    reflow: bool = False  # the text is hard-wrapped, so a line end within a paragraph is a space


@dataclass(frozen=True)
class Listed:
    """Short lines of plain text, shown as a list."""

    title: str
    text: str


@dataclass(frozen=True)
class Diff:
    """One file's changes, in the numbered lines of `mail/diff.py`."""

    title: str
    text: str


Block = Verbatim | Rendered | Listed | Diff


@dataclass(frozen=True)
class Link:
    """A ready-made reply, as a `mailto:` link (RFC 6068)."""

    label: str
    body: str
    primary: bool = False  # its button stands out

    @property
    def is_command(self) -> bool:
        return self.label.startswith("/")


def commands(*names: str) -> tuple[Link, ...]:
    """Links that offer these commands."""
    return tuple(Link(name, name) for name in names)


@dataclass(frozen=True)
class Content:
    """The content of an outgoing mail, which is the same for all its recipients.

    It is shown in this order: body, blocks, links, details, footer.
    """

    kind: Kind
    body: str  # Markdown
    blocks: tuple[Block, ...] = ()
    links: tuple[Link, ...] = ()
    footer: tuple[str, ...] = ()  # plain lines
    attachments: tuple[Attachment, ...] = ()
    details: tuple[Block, ...] = ()

    def with_report(self, *blocks: Block) -> "Content":
        """Add blocks above the links, except that nothing may part a request from its buttons."""
        if self.kind == "approval":
            return replace(self, details=(*self.details, *blocks))
        return replace(self, blocks=(*self.blocks, *blocks))


@dataclass(frozen=True)
class Reply:
    """One recipient's copy of an outgoing mail."""

    content: Content
    sender: Address
    to: tuple[Address, ...]
    subject: str  # of the mail answered; "Re:" is added when there is an `in_reply_to`
    message_id: str
    marker: str  # our unguessable id, kept near the end of References
    reply_to: Address | None = None
    cc: tuple[Address, ...] = ()
    in_reply_to: str | None = None
    references: tuple[str, ...] = ()  # of the mail answered
    thread_index: str | None = None  # of the mail answered
    agent: str | None = None
