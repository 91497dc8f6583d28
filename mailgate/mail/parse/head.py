"""Reads the header of a mail from anyone. The body is not looked at, so its size costs nothing."""

import re
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz

from mailgate.mail.model import Head, Unreadable
from mailgate.mail.parse.automatic import why_automatic
from mailgate.mail.parse.charsets import decode
from mailgate.mail.parse.fields import (
    MAX_HEADER,
    Fields,
    addresses,
    first,
    read_fields,
    sole_address,
    unstructured,
)

_SINGLE = (
    *("From", "To", "Cc", "Subject", "Date", "Message-ID"),
    *("Reply-To", "In-Reply-To", "References", "Content-Type"),
)
# What may precede the header of a saved mail: a byte order mark, blank lines, mbox's separator.
_LEAD = re.compile(rb"(\xef\xbb\xbf)?[\r\n]{0,99}(>?From (?![ \t]*:)[^\n]{0,998}\n)?")
_ID = re.compile(r"<([^<>]{1,900})>")


def read_head(raw: bytes) -> Head:
    """The fields that the gateway acts on. Raises only Unreadable."""
    raw = with_line_feeds(raw[: 2 * MAX_HEADER])
    return head_of(open_mail(raw, 0, len(raw))[0])


def with_line_feeds(raw: bytes) -> bytes:
    """Mend a file saved with CR alone as its line end. Any other CR is data."""
    return raw if raw.find(b"\n", 0, MAX_HEADER) >= 0 else raw.replace(b"\r", b"\n")


def open_mail(raw: bytes, start: int, end: int) -> tuple[Fields, int]:
    """The header of the mail in raw[start:end], and where its body starts."""
    lead = _LEAD.match(raw, start, end)
    fields, body = read_fields(raw, lead.end() if lead else start, end)
    if not any(name.lower() in fields for name in (*_SINGLE, "Received")):
        raise Unreadable("this is not a mail: it does not start with a mail header")
    return fields, body


def head_of(fields: Fields) -> Head:
    authors = fields.get("from", [])
    subject = unstructured(decode(first(fields, "subject")))

    def one_id(name: str) -> str | None:
        return next(iter(_ids(first(fields, name))), None)

    index = b"".join(first(fields, "thread-index").split())
    return Head(
        sender=sole_address(authors[0]) if len(authors) == 1 else None,
        to=tuple(address for value in fields.get("to", ()) for address in addresses(value)),
        cc=tuple(address for value in fields.get("cc", ()) for address in addresses(value)),
        subject=subject,
        date=_date(first(fields, "date")),
        message_id=one_id("message-id"),
        original_id=one_id("x-microsoft-original-message-id")
        or one_id("x-google-original-message-id"),
        in_reply_to=one_id("in-reply-to"),
        references=_ids(first(fields, "references")),
        thread_index=index.decode() if re.fullmatch(rb"[A-Za-z0-9+/]+=*", index) else None,
        automatic=why_automatic(fields, subject),
        repeated=tuple(name for name in _SINGLE if len(fields.get(name.lower(), ())) > 1),
    )


def _ids(value: bytes) -> tuple[str, ...]:
    """Message ids, also those that a sender folded, encoded or left without brackets."""
    text = decode(value)
    if "<" not in text:
        text = unstructured(text)
    found = _ID.findall(text) or [word for word in text.split() if "@" in word and len(word) < 900]
    return tuple(f"<{bare}>" for each in found if (bare := re.sub("[^!-;=?-~]", "", each)))


def _date(value: bytes) -> float | None:
    """A date by RFC 5322 §3.3, or by ISO 8601 as scripts write it. A missing zone is UTC."""
    text = decode(value[:200]).strip()
    try:
        if re.match(r"\d{4}-\d\d-\d\d", text):
            moment = datetime.fromisoformat(re.sub(r" *(\(.*\)|UTC|GMT)$", "", text.upper()))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        parts = parsedate_tz(text)
        return float(mktime_tz((*parts[:9], parts[9] or 0))) if parts else None
    except (ValueError, OverflowError, IndexError):
        return None
