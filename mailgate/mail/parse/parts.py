"""Parses a mail's body into a tree of MIME parts (RFC 2045, 2046) with the `email` package.

The package has no limits of its own. They are applied here while it parses, and raise Unreadable.
"""

from contextlib import suppress
from email.errors import MessageDefect
from email.feedparser import BytesFeedParser
from email.message import Message
from functools import cached_property
from itertools import count
from typing import Any, cast

from mailgate.mail.model import Unreadable
from mailgate.mail.parse.charsets import decode_field
from mailgate.mail.parse.fields import Fields, decode_words, first, keyword

MAX_DEPTH = 40
MAX_PARTS = 2000
MAX_LINES = 4_000_000  # the parser needs about 70 bytes for each
MAX_FIELD = 4096  # bytes that are read of a MIME field; its parameters take quadratic time

TOO_DEEP = f"the mail's parts are nested more than {MAX_DEPTH} deep"
TOO_MANY = f"the mail has more than {MAX_PARTS} parts"

_FEED_SIZE = 256 * 1024  # bytes; the parser splits all that it is fed into lines at once
_MIME_FIELDS = ("content-type", "content-disposition", "content-transfer-encoding")


class Part(Message):
    """One MIME part. Its fields are stored as Latin-1 text, so that their bytes are preserved."""

    _depth = 0

    @cached_property
    def media_type(self) -> str:
        kind = self.keyword("content-type")
        main, _, sub = kind.partition("/")
        return kind if main and sub and kind.isprintable() else self.get_default_type()

    @cached_property
    def name(self) -> str:
        """The file name as the sender gave it, or ""."""
        return self.name_in("")

    def name_in(self, charset: str) -> str:
        """The name, given the charset of the mail's text."""
        name = self._parameter("filename", "content-disposition", charset)
        return decode_words(name or self._parameter("name", charset=charset))

    @property
    def children(self) -> list["Part"]:
        return cast(list[Part], self.get_payload()) if self.is_multipart() else []

    def keyword(self, field: str) -> str:
        return keyword(self.get(field, "").encode("latin-1"))

    def option(self, name: str) -> str:
        """Return a parameter of Content-Type, such as the charset, in lower case."""
        return keyword(self._parameter(name).encode())

    def has_defect(self, *kinds: type[MessageDefect]) -> bool:
        return any(isinstance(defect, kinds) for defect in self.defects)

    def take_data(self) -> bytes:
        """Return the decoded content. Works only once, because it frees the encoded copy."""
        data = cast(bytes, self.get_payload(decode=True) or b"")
        self.set_payload("")
        return data

    def _parameter(self, name: str, field: str = "content-type", charset: str = "") -> str:
        """Return a decoded parameter. Its RFC 2231 form is listed last, and so is preferred."""
        with suppress(TypeError):  # raised if there are both `name*` and `name*0`
            value: Any = dict(self.get_params([], field)).get(name, "")
            label, _, text = value if isinstance(value, tuple) else ("", "", value)
            return decode_field(text.encode("latin-1"), label or "", charset)
        return ""

    # The parser calls the methods below.

    def set_raw(self, name: str, value: str) -> None:
        """Store only the first of each MIME field, unfolded."""
        if name.lower() in _MIME_FIELDS and name not in self:
            data = b"".join(value[:MAX_FIELD].encode("ascii", "surrogateescape").splitlines())
            super().set_raw(name, data.strip().decode("latin-1"))

    def get_content_type(self) -> str:
        """Have an attached mail treated as a plain file, so that its exact bytes are kept."""
        attached_mail = self.media_type.startswith("message/")
        return "application/octet-stream" if attached_mail else self.media_type

    def get_boundary(self, failobj: Any = None) -> Any:
        return self._parameter("boundary").strip() or failobj

    def attach(self, payload: Any) -> None:
        payload._depth = self._depth + 1
        if payload._depth > MAX_DEPTH:
            raise Unreadable(TOO_DEEP)
        super().attach(payload)


def parse(fields: Fields, body: bytes) -> Part:
    """Parse the body of the mail that has these header fields."""
    if max(body.count(b"\n"), body.count(b"\r")) > MAX_LINES:
        raise Unreadable(f"the mail has more than {MAX_LINES:,} lines")
    numbers = count()

    def new_part() -> Part:
        if next(numbers) > MAX_PARTS:
            raise Unreadable(TOO_MANY)
        return Part()

    parser = BytesFeedParser(new_part)
    for name in _MIME_FIELDS:
        parser.feed(b"%b: %b\n" % (name.encode(), first(fields, name).replace(b"\r", b" ")))
    parser.feed(b"\n")
    for start in range(0, len(body), _FEED_SIZE):
        parser.feed(body[start : start + _FEED_SIZE])
    return parser.close()
