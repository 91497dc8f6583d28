"""The syntax of header fields: lines, encoded words, parameters and addresses.

All input is untrusted, and every scan is linear. The standard library's parser is not used because
it guesses where a sender's identity is at stake, and raises on fields that real clients write.
"""

import binascii
import re
from collections.abc import Iterator
from itertools import groupby
from urllib.parse import unquote_to_bytes

from mailgate.mail.model import Address, Unreadable
from mailgate.mail.parse.charsets import decode
from mailgate.mail.sanitize import one_line

MAX_HEADER = 512 * 1024

Fields = dict[str, list[bytes]]  # unfolded values, topmost first, by name in lower case

_FIELD = re.compile(rb"([!-9;-~]+)[ \t]*:")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_WORD = re.compile(r"=\?([\w.:-]+)(?:\*[\w-]+)?\?([bq])\?([ ->@-~]*+)\?=", re.I | re.A)
_PARAMETER = re.compile(rb'[;\s]([\w*-]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"?|([^;]*+))')
_TOKEN = re.compile(
    r'(?P<atom>=\?[\w*.:-]+\?\w\?[^?\s<>@"]*+\?=|[^\s"()<>,;:]+)'
    r'|"(?P<quoted>(?:[^"\\]|\\.)*+)"|<(?P<angle>[^<>]*+)>|(?P<separator>[,;:])|(?P<stray>".*|\S)',
    re.S,
)
_COMMENT_MARK = re.compile(r"\\.|[()]")
_ADDRESS = re.compile(r"(?!.*=\?)[\w!#$%&'*+/=?^`{|}~.-]{1,128}@[\w-]+(\.[\w-]+)*", re.A)


def read_fields(raw: bytes, start: int, end: int) -> tuple[Fields, int]:
    """The header that opens raw[start:end], and where its body starts."""
    if raw.startswith((b"\n", b"\r\n"), start, end):
        return {}, raw.index(b"\n", start) + 1
    if not _FIELD.match(raw, start, min(end, start + MAX_HEADER)):
        return {}, start
    blank = _BLANK_LINE.search(raw, start, min(end, start + MAX_HEADER))
    if not blank and end - start > MAX_HEADER:
        raise Unreadable(f"a header is larger than {MAX_HEADER // 1024} KiB")
    found: list[tuple[bytes, list[bytes]]] = []
    stray: list[bytes] = []  # a badly folded field if another follows, else the body's first lines
    position = body = start
    for line in raw[start : blank.start() if blank else end].split(b"\n"):
        position += len(line) + 1
        line = line.removesuffix(b"\r")
        if field := _FIELD.match(line):
            if stray:
                found[-1][1].extend(stray)
                stray = []
            found.append((field[1], [line[field.end() :]]))
        elif line.startswith((b" ", b"\t")) and not stray:
            found[-1][1].append(line)
        else:
            stray.append(b" " + line)
            continue
        body = position
    fields: Fields = {}
    for name, lines in found:
        fields.setdefault(name.decode().lower(), []).append(b"".join(lines).strip())
    return fields, blank.end() if blank and not stray else min(body, end)


def first(fields: Fields, name: str) -> bytes:
    return fields.get(name, [b""])[0]


def keyword(value: bytes) -> str:
    """The token that opens a field, in lower case, without parameters and comments."""
    return re.split(r"[\s;(,]", decode(value[:200]).strip('" '), maxsplit=1)[0].lower()


def unstructured(text: str) -> str:
    """One line of text, with encoded words (RFC 2047) decoded."""
    pieces: list[tuple[str, bytes]] = []
    position = 0
    for word in _WORD.finditer(text):
        between = text[position : word.start()]
        if between.strip() or not pieces:
            pieces.append(("", between.encode()))
        data = word[3].encode()
        data = from_base64(data) if word[2] in "bB" else binascii.a2b_qp(data, header=True)
        pieces.append((word[1].lower(), data))
        position = word.end()
    pieces.append(("", text[position:].encode()))
    # Neighbours are decoded together, because some clients cut a character in two.
    runs = groupby(pieces, key=lambda piece: piece[0])
    return one_line("".join(decode(b"".join(p[1] for p in run), label) for label, run in runs))


def from_base64(data: bytes) -> bytes:
    """Decode a short string, whatever its padding."""
    data = re.sub(rb"[^A-Za-z0-9+/]", b"", data)
    return binascii.a2b_base64(data[: len(data) - (len(data) % 4 == 1)] + b"==")


def parameter(value: bytes, name: str) -> bytes:
    """A parameter of Content-Type or Content-Disposition. An RFC 2231 value comes as UTF-8."""
    plain, sections, label = b"", {}, ""
    for match in _PARAMETER.finditer(value):
        key, star, section = match[1].decode().lower().partition("*")
        if key != name:
            continue
        # A backslash before anything else is a Windows path's, not an escape.
        text = match[3].strip() if match[2] is None else re.sub(rb'\\(["\\])', rb"\1", match[2])
        number = section.rstrip("*") or "0"
        if not star:
            plain = plain or text
        elif number.isdigit() and len(number) < 5:
            if match[1].endswith(b"*"):
                if int(number) == 0 and text.count(b"'") >= 2:
                    charset, _, text = text.split(b"'", 2)
                    label = decode(charset)
                text = unquote_to_bytes(text)
            sections[int(number)] = text
    return decode(b"".join(sections[n] for n in sorted(sections)), label).encode() or plain


def addresses(value: bytes) -> Iterator[Address]:
    """Every address in a list, read leniently. Groups are flattened."""
    pending: list[tuple[str, str]] = []
    for kind, text in [*_tokens(decode(value)), ("separator", ",")]:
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
    """The one address of a From field; None if two readers could disagree about it."""
    tokens = list(_tokens(decode(value)))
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
    return unstructured(" ".join(text for _, text in tokens).replace(" ,", ","))


def _tokens(text: str) -> Iterator[tuple[str, str]]:
    """The lexical tokens of RFC 5322 §3.2. An unclosed quote or comment is one stray token."""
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
