"""Finds the mails in a file as people save them: .eml, mbox, Apple's .emlx and Outlook's .msg.

The format is known by the content, not by the file's name.
"""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import BinaryIO

from mailgate.mail.model import MAX_SIZE, Unreadable
from mailgate.mail.parse import outlook
from mailgate.mail.parse.head import with_line_feeds
from mailgate.mail.parse.heavy import Budget, Unopened

_FIELD = rb"[!-9;-~]+[ \t]*:"
_IS_FIELD = re.compile(_FIELD)
MBOX_SEPARATOR = re.compile(rb"From \S+ .*\d:\d\d|From \r?$")  # of mbox (RFC 4155)
_ESCAPED = re.compile(rb"^>(>*From )")
_EMLX = re.compile(rb"(\d{1,9}) *\r?\n")  # the mail's length; Apple's own data follows the mail
_JUNK = re.compile(rb"(?:(?!%b)[^\n]{0,998}\n){1,5}(?=%b)" % (_FIELD, _FIELD))


def mails_in(stream: BinaryIO) -> Iterator[bytes]:
    """Yield each mail, cut off just past MAX_SIZE. Raises Unreadable."""
    lines = iter(partial(stream.readline, MAX_SIZE + 1), b"")
    first = next(lines, b"")
    if MBOX_SEPARATOR.match(first.removeprefix(BOM_UTF8)):
        if (mended := with_line_feeds(first)) != first:  # so `first` is more than one line
            pieces = chain([mended], (each.replace(b"\r", b"\n") for each in lines))
            lines = islice(_lines_of(pieces), 1, None)
        yield from _mbox(lines)
        return
    data = first + stream.read(MAX_SIZE + 1 - len(first))
    if len(data) > MAX_SIZE:
        yield data
    elif outlook.is_msg(data) or data.startswith(outlook.TNEF_SIGNATURE):
        try:
            yield Budget().run(
                outlook.from_msg if outlook.is_msg(data) else outlook.from_tnef, data
            )
        except Unopened as cause:
            raise Unreadable(f"this file of Outlook's cannot be opened: {cause}") from None
    else:
        yield unwrapped(data)


def unwrapped(data: bytes) -> bytes:
    """Return a saved mail without what an editor or a client has put around it."""
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = with_line_feeds(data.removeprefix(BOM_UTF8))
    if length := _EMLX.match(data):
        end = data.rfind(b"<?xml", length.end() + int(length[1]))
        return data[length.end() : end if end > 0 else None]
    return data[junk.end() :] if (junk := _JUNK.match(data)) else data


def _lines_of(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """A piece may end in the middle of a line."""
    rest = b""
    for piece in pieces:
        *whole, rest = (rest[:MAX_SIZE] + piece).splitlines(keepends=True)
        yield from whole
    yield rest


def _mbox(lines: Iterator[bytes]) -> Iterator[bytes]:
    """A separator counts only above a header field, since not every writer escapes the text."""
    mail, pending = bytearray(), b""
    for line in chain(lines, [b""]):
        if MBOX_SEPARATOR.match(pending) and _IS_FIELD.match(line):
            yield bytes(mail)
            mail.clear()
        elif len(mail) <= MAX_SIZE:
            mail += _ESCAPED.sub(rb"\1", pending) if pending.startswith(b">") else pending
        pending = line
    yield bytes(mail)
