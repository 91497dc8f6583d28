"""Splits a mail's header into fields, and reads their text and addresses. All input is untrusted.

The split and the addresses are security rules, so they do not use `email`. Its parser stops at a
malformed line, which hides a second From below it, and guesses at an ambiguous address.
Every stranger's header is read on the event loop, so the work for each field is limited.
"""

import re
from collections.abc import Iterator
from email.errors import HeaderParseError
from email.header import decode_header
from itertools import islice

from mailgate.mail.model import Address, Unreadable
from mailgate.mail.parse.charsets import decode_field
from mailgate.mail.sanitize import one_line

MAX_HEADER = 512 * 1024
MAX_FIELDS = 5000
MAX_TEXT_FIELD = 8 * 1024  # characters that are read of a subject or a name
MAX_ADDRESS_LIST = 32 * 1024  # bytes
MAX_ADDRESS_TOKENS = 2000  # enough for 500 recipients with names
MAX_FROM = 2048  # bytes

Fields = dict[str, list[bytes]]  # unfolded values, topmost first, by name in lower case

_FIELD_NAME = re.compile(rb"\n([!-9;-~]+)[ \t]*:")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_END_OF_FIELD = re.compile(rb"\n(?![ \t])")
_ENCODED_WORDS = re.compile(r"(?:=\?[\w.:*-]+\?[bq]\?[ ->@-~]*\?=(?:\s+(?==\?))?)+", re.I | re.A)
_TOKEN = re.compile(
    r'(?P<atom>=\?[\w*.:-]+\?\w\?[^?\s<>@"]*+\?=|[^\s"()<>,;:]+)'
    r'|"(?P<quoted>(?:[^"\\]|\\.)*)"|<(?P<angle>[^<>]*+)>|(?P<separator>[,;:])|(?P<stray>".*|\S)',
    re.S,
)
_COMMENT_MARK = re.compile(r"\\.|[()]")
_ADDRESS = re.compile(r"(?!.*=\?)[\w!#$%&'*+/=?^`{|}~.-]{1,128}@[\w-]+(\.[\w-]+)*", re.A)


def read_fields(raw: bytes, start: int) -> tuple[Fields, int]:
    """Return the fields of the header at `start`, and the offset of the body. Raises Unreadable.

    A line that is no field continues the field above it. Below the last field, it starts the body.
    """
    header = _BLANK_LINE.split(raw[start : start + MAX_HEADER + 1], maxsplit=1)[0]
    if not _FIELD_NAME.match(b"\n" + header):
        return {}, start
    if len(header) > MAX_HEADER:
        raise Unreadable(f"a header is larger than {MAX_HEADER // 1024} KiB")
    _, *pieces = _FIELD_NAME.split(b"\n" + header, maxsplit=MAX_FIELDS + 1)
    if len(pieces) > 2 * MAX_FIELDS:
        raise Unreadable(f"a header has more than {MAX_FIELDS} fields")
    pieces[-1], *stray = _END_OF_FIELD.split(pieces[-1], maxsplit=1)
    fields: Fields = {}
    for name, value in zip(pieces[::2], pieces[1::2], strict=True):
        for fold in (b"\r\n", b"\n ", b"\n\t"):
            value = value.replace(fold, b"\n")
        fields.setdefault(name.decode().lower(), []).append(value.replace(b"\n", b" ").strip())
    end = start + len(header)
    if stray:
        return fields, end - len(stray[0])
    blank = _BLANK_LINE.match(raw, end)
    return fields, blank.end() if blank else end


def first(fields: Fields, name: str) -> bytes:
    return fields.get(name, [b""])[0]


def keyword(value: bytes) -> str:
    """Return the first token of a field, in lower case, without parameters and comments."""
    return re.split(r"[\s;(,]", decode_field(value[:200]).strip('" '), maxsplit=1)[0].lower()


def unstructured(value: bytes, charset: str = "") -> str:
    """Return a text field as one line, with its encoded words (RFC 2047) decoded.

    `charset` is that of the mail's text, which clients also use for bytes that they do not encode.
    """
    return decode_words(decode_field(value, likely=charset))


def decode_words(text: str) -> str:
    return one_line(_ENCODED_WORDS.sub(_decode_adjacent_words, text[:MAX_TEXT_FIELD]))


def _decode_adjacent_words(words: re.Match[str]) -> str:
    try:
        pieces = decode_header(words[0])
    except HeaderParseError:
        return words[0]
    # A language may follow the charset, as in "utf-8*en" (RFC 2231 §5).
    return "".join(decode_field(data, (label or "").partition("*")[0]) for data, label in pieces)


def addresses(value: bytes) -> Iterator[Address]:
    """Yield the addresses of a list such as To, read leniently. Groups are flattened."""
    if len(value) > MAX_ADDRESS_LIST:
        value = value[:MAX_ADDRESS_LIST].rpartition(b",")[0]
    tokens = islice(_tokens(decode_field(value)), MAX_ADDRESS_TOKENS)
    pending: list[tuple[str, str]] = []
    for kind, text in [*tokens, ("separator", ",")]:
        if kind == "angle":
            if "@" in text:
                yield Address(one_line(text).rpartition(":")[2].lower(), _name(pending))
            pending = []
        elif kind == "separator":
            bare = [word for sort, word in pending if sort == "atom" and "@" in word[1:-1]]
            name = _name([token for token in pending if token[0] == "comment"])
            yield from (Address(one_line(word).lower(), name) for word in bare)
            pending = []
        else:
            pending.append((kind, text))


def sole_address(value: bytes) -> Address | None:
    """Return the one address of a From field, or None if two parsers could disagree about it."""
    if len(value) > MAX_FROM:
        return None
    tokens = list(_tokens(decode_field(value)))
    solid = [token for token in tokens if token[0] != "comment"]
    if not solid or b"\r" in value or b"\0" in value:
        return None
    *phrase, (last, address) = solid
    address = address.strip(" \t")
    if last != "angle" and (phrase or last != "atom"):
        return None
    for kind, text in phrase:
        other = kind == "atom" and "@" in text and text.strip("'").lower() != address.lower()
        if other or kind in ("angle", "stray") or (kind, text) == ("separator", ";"):
            return None
    if not _ADDRESS.fullmatch(address) or address.encode() not in value:
        return None
    return Address(address.lower(), _name(phrase or [t for t in tokens if t[0] == "comment"]))


def _name(tokens: list[tuple[str, str]]) -> str:
    return decode_words(" ".join(text for _, text in tokens).replace(" ,", ","))


def _tokens(text: str) -> Iterator[tuple[str, str]]:
    """Yield each token (RFC 5322 §3.2) with its kind. An unclosed quote or comment is "stray"."""
    position = 0
    while token := _TOKEN.search(text, position):
        kind, position = token.lastgroup or "", token.end()
        if token[0] != "(":
            yield kind, re.sub(r"\\(.)", r"\1", token[kind]) if kind == "quoted" else token[kind]
            continue
        depth = 1
        for mark in _COMMENT_MARK.finditer(text, position):
            depth += {"(": 1, ")": -1}.get(mark[0], 0)
            if not depth:
                yield "comment", text[position : mark.start()]
                position = mark.end()
                break
        else:
            yield "stray", text[position:]
            return
