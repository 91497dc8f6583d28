"""Reads a whole mail: its header, its files, and its text split by author.

Accepts any bytes, takes linear time and raises only Unreadable. A large mail takes seconds and
several times its size in memory, so read it in a child process.
"""

import re

from mailgate.mail import phrases
from mailgate.mail.model import MAX_SIZE, Emphasis, Mail, Unreadable
from mailgate.mail.parse.head import head_of, open_mail, with_line_feeds
from mailgate.mail.parse.mime import Contents
from mailgate.mail.parse.parts import parse
from mailgate.mail.quotes.split import Purpose, join, looks_forwarded, split

# Only the first prefix counts. Tags such as "[External]" may come before it.
_PREFIX = re.compile(
    rf"(?:\[[^\]:]*\]\s*)*\[?"
    rf"(?:({phrases.REPLY_PREFIX})|{phrases.FORWARD_PREFIX}|({phrases.SHORT_FORWARD_PREFIX}))"
    r"(?:\.|\[\d+\]|\(\d+\))?\s?[:：]",
    re.I,
)
_FINNISH = re.compile(r"Lähettäjä:|\bkirjoitti\b")


def read_mail(raw: bytes) -> Mail:
    if len(raw) > MAX_SIZE:
        raise Unreadable(f"the mail is larger than {MAX_SIZE >> 20} MiB")
    raw = with_line_feeds(raw)
    fields, start = open_mail(raw)
    head = head_of(fields)
    contents = Contents()
    body = join([contents.read(parse(fields, raw[start:]))])

    attached = bool(contents.mails)
    declared = _declared(head.subject, body, attached)
    if "x-forwarded-message-id" in fields:
        declared = Purpose.FORWARD
    threaded = bool(head.in_reply_to or head.references)
    purpose = declared or (Purpose.REPLY if threaded else Purpose.NEW)
    text, inline, quoted = split(body, purpose, attached)
    unlabelled = bool(inline or (attached and not threaded))
    return Mail(
        head=head,
        body=body,
        text=text,
        forwarded="\n\n".join(filter(None, [inline, *contents.mails])),
        quoted=quoted,
        is_forward=declared is Purpose.FORWARD if declared else unlabelled,
        attachments=tuple(contents.files),
        problems=tuple(dict.fromkeys(contents.problems)),
        reaction_marks=frozenset(contents.reaction_marks),
        emphasis=_emphasis(contents.html) if threaded and contents.html else (),
    )


def _emphasis(html: str) -> tuple[Emphasis, ...]:
    from mailgate.mail.parse.emphasis import emphasis_in  # loads lxml

    return emphasis_in(html)


def _declared(subject: str, body: str, attached: bool) -> Purpose | None:
    """Return the purpose that a subject prefix such as "Re:" or "Fwd:" declares."""
    prefix = _PREFIX.match(subject[:200])
    if not prefix:
        return Purpose.FORWARD if subject.lower().endswith("(fwd)") else None
    short = (prefix[2] or "").lower()
    # "VS:" is a forward in Danish and Norwegian, but a reply in Finnish.
    if prefix[1] or (short == "vs" and _FINNISH.search(body)):
        return Purpose.REPLY
    return Purpose.FORWARD if not short or attached or looks_forwarded(body) else None


def without_prefixes(subject: str) -> str:
    """A subject without its "Re:" and "Fwd:". A short prefix stays, as it may be a word."""
    while (found := _PREFIX.match(subject)) and not found[2]:
        subject = subject[found.end() :].lstrip()
    return subject
