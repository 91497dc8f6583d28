"""SORT (RFC 5256), and what THREAD shares with it: the base subject and the sent date."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from mailgate.transports.local.fetch import MailFile
from mailgate.transports.local.search import decoded_field
from mailgate.transports.local.structure import mailboxes
from mailgate.transports.local.wire import BadCommand

MAX_SUBJECT = 1000  # characters that are compared

# RFC 5256 §5, for text in capitals with single spaces.
_BLOB = r"\[[^\[\]]*\] ?"
_REPLY_PREFIX = re.compile(rf"(?:{_BLOB})*+(?:RE|FWD?) ?(?:{_BLOB})?:")
_LEADING_BLOB = re.compile(rf"{_BLOB}(?=[^ ])")


class Subject(NamedTuple):
    base: str  # without "Re:", "[list]" and the like, in the form that is compared
    is_reply: bool  # or a forward


def _casemap(text: str) -> str:
    """The form in which text is compared: i;unicode-casemap (RFC 5051)."""
    titled = (letter.title() if len(letter.title()) == 1 else letter for letter in text)
    return unicodedata.normalize("NFKD", "".join(titled))


def subject(mail: MailFile) -> Subject:
    """Extract the base subject (RFC 5256 §2.1)."""
    whole = decoded_field(mail.whole.value(b"subject") or b"")[:MAX_SUBJECT]
    text, is_reply = " ".join(_casemap(whole).split()), False
    while True:
        if text.endswith("(FWD)"):
            text, is_reply = text.removesuffix("(FWD)"), True
        elif prefix := _REPLY_PREFIX.match(text):
            text, is_reply = text[prefix.end() :], True
        elif blob := _LEADING_BLOB.match(text):
            text = text[blob.end() :]
        elif text.startswith("[FWD:") and text.endswith("]"):
            text, is_reply = text[len("[FWD:") : -1], True
        else:
            return Subject(text, is_reply)
        text = text.strip()


def sent_date(mail: MailFile) -> int:
    """The time in Date, or of the arrival if that cannot be read (RFC 5256 §2.2)."""
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz((mail.whole.value(b"date") or b"").decode("latin-1")):
            return mktime_tz(parts)
    return _arrival(mail)


def _arrival(mail: MailFile) -> int:
    return int(mail.received.timestamp())


def _first_local_part(field: bytes, mail: MailFile) -> str:
    first = next(mailboxes(mail.whole.value(field) or b""), None)
    return _casemap(first.local.decode(errors="replace")) if first and first.local else ""


_KEYS: dict[str, Callable[[MailFile], int | str]] = {
    "ARRIVAL": _arrival,
    "CC": partial(_first_local_part, b"cc"),
    "DATE": sent_date,
    "FROM": partial(_first_local_part, b"from"),
    "SIZE": lambda mail: mail.size,
    "SUBJECT": lambda mail: subject(mail).base,
    "TO": partial(_first_local_part, b"to"),
}

Values = dict[str, Any]  # what one mail has for each sort key


class Order:
    """The sort criteria of one command, such as `(SUBJECT REVERSE DATE)`. Raises BadCommand."""

    def __init__(self, criteria: str) -> None:
        self._reversed: dict[str, bool] = {}  # by key, the most significant first
        words = iter(criteria[1:-1].split(" ") if criteria.startswith("(") else [""])
        for word in words:
            key = next(words, "") if word == "REVERSE" else word
            if key not in _KEYS:
                raise BadCommand(f"SORT takes a list of {', '.join(_KEYS)}, each maybe REVERSE")
            self._reversed.setdefault(key, word == "REVERSE")

    def values(self, mail: MailFile) -> Values:
        return {key: _KEYS[key](mail) for key in self._reversed}

    def sort(self, mails: Sequence[tuple[int, Values]]) -> list[int]:
        """Return the mails' numbers in order. Equal mails stay as given, even under REVERSE."""
        rows = [values | {"number": number} for number, values in mails]
        for key, backwards in reversed(self._reversed.items()):
            rows.sort(key=itemgetter(key), reverse=backwards)
        return [row["number"] for row in rows]
