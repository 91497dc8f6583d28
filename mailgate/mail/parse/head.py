"""Reads the header of a mail from anyone. The body is not looked at, so its size costs nothing."""

import re
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz

from mailgate.mail.model import Head, Unreadable
from mailgate.mail.parse.automatic import why_automatic
from mailgate.mail.parse.charsets import decode_field
from mailgate.mail.parse.fields import (
    MAX_HEADER,
    Fields,
    addresses,
    first,
    read_fields,
    sole_address,
    unstructured,
)

MAX_REFERENCES = 32 * 1024  # bytes, or about 500 ids

# Fields that may occur only once (RFC 5322 §3.6).
_SINGLE = (
    *("From", "To", "Cc", "Subject", "Date", "Message-ID"),
    *("Reply-To", "In-Reply-To", "References", "Content-Type"),
)
# What may precede the header of a saved mail: a byte order mark, blank lines, mbox's separator.
_LEAD = re.compile(rb"(\xef\xbb\xbf)?[\r\n]{0,99}(>?From (?![ \t]*:)[^\n]{0,998}\n)?")
_ID = re.compile(r"<([^<>]{1,900})>")
_NOT_IN_ID = re.compile("[^!-;=?-~]")


def read_head(raw: bytes) -> Head:
    """Read the fields that the gateway acts on. Raises only Unreadable."""
    return head_of(open_mail(with_line_feeds(raw[: 2 * MAX_HEADER]))[0])


def with_line_feeds(raw: bytes) -> bytes:
    """Convert a file whose lines end in CR alone. In any other file, a lone CR is data."""
    return raw if raw.find(b"\n", 0, MAX_HEADER) >= 0 else raw.replace(b"\r", b"\n")


def open_mail(raw: bytes) -> tuple[Fields, int]:
    """Return a mail's header fields and the offset of its body. Raises Unreadable."""
    lead = _LEAD.match(raw)
    fields, body = read_fields(raw, lead.end() if lead else 0)
    if not any(name.lower() in fields for name in (*_SINGLE, "Received")):
        raise Unreadable("this is not a mail: it does not start with a mail header")
    return fields, body


def head_of(fields: Fields, charset: str = "") -> Head:
    """`charset` is that of any raw bytes in the subject, which only the body can show."""
    authors = fields.get("from", [])
    subject = unstructured(first(fields, "subject"), charset)

    def one_id(name: str) -> str | None:
        return next(iter(_ids(first(fields, name)[:2000])), None)

    index = first(fields, "thread-index").translate(None, b" \t")
    return Head(
        sender=sole_address(authors[0]) if len(authors) == 1 else None,
        to=tuple(addresses(b",".join(fields.get("to", ())))),
        cc=tuple(addresses(b",".join(fields.get("cc", ())))),
        subject=subject,
        date=_date(first(fields, "date")),
        message_id=one_id("message-id"),
        original_id=one_id("x-microsoft-original-message-id")
        or one_id("x-google-original-message-id"),
        in_reply_to=one_id("in-reply-to"),
        references=_references(first(fields, "references")),
        thread_index=index.decode() if re.fullmatch(rb"[A-Za-z0-9+/]+=*", index) else None,
        automatic=why_automatic(fields, subject),
        repeated=tuple(name for name in _SINGLE if len(fields.get(name.lower(), ())) > 1),
    )


def _references(value: bytes) -> tuple[str, ...]:
    """Read References. A very long one loses its middle, as clients trim it (RFC 5537 §3.4.4)."""
    if len(value) > MAX_REFERENCES:
        value = value[:1000] + value[-MAX_REFERENCES:].partition(b">")[2]
    return _ids(value)


def _ids(value: bytes) -> tuple[str, ...]:
    """Find message ids, including ones that are folded, encoded or without brackets."""
    text = decode_field(value) if b"<" in value else unstructured(value)
    found = _ID.findall(text) or [word for word in text.split() if "@" in word and len(word) < 900]
    return tuple(f"<{bare}>" for each in found if (bare := _NOT_IN_ID.sub("", each)))


def _date(value: bytes) -> float | None:
    """Parse an RFC 5322 date, or the ISO 8601 that scripts write. A missing zone means UTC."""
    text = decode_field(value[:200]).strip()
    try:
        if re.match(r"\d{4}-\d\d-\d\d", text):
            moment = datetime.fromisoformat(re.sub(r" *(\(.*\)|UTC|GMT)$", "", text.upper()))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        parts = parsedate_tz(text)
        return float(mktime_tz((*parts[:9], parts[9] or 0))) if parts else None
    except (ValueError, OverflowError, IndexError):
        return None
