"""Text in any charset, as UTF-8."""

import re
from pathlib import Path

import chardet

from mailgate.convert.folder import Folder
from mailgate.convert.limits import ENCRYPTED, UNKNOWN, CannotOpen
from mailgate.mail.parse.charsets import decode

MAX_SAMPLE = 100_000  # bytes that a charset is detected from

_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")


def convert(source: Path, folder: Folder) -> None:
    if source.suffix.lower() in (".gpg", ".pgp", ".age"):
        raise CannotOpen(ENCRYPTED)
    data = source.read_bytes()
    text = decode(data, _charset(data))
    folder.add_text(source.name, text)
    if text.count("\ufffd") > data.count("\ufffd".encode()):
        folder.report("has characters that fit no charset, which its copy shows as �")


def _charset(data: bytes) -> str:
    start = chardet.detect(data[:MAX_SAMPLE], compat_names=False)["encoding"]
    if start is None:
        raise CannotOpen(UNKNOWN)
    if start.startswith(("utf-16", "utf-32")) or data.startswith(_BYTE_ORDER_MARKS):
        return start
    if data.isascii():
        return ""  # `decode` knows ISO-2022-JP
    # A log in UTF-8 may have a few broken characters. Other charsets are mostly broken as UTF-8.
    as_utf8 = data.decode(errors="replace")
    beyond_ascii = len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    if 4 * as_utf8.count("\ufffd") <= beyond_ascii:
        return "utf-8"
    # Only what is not ASCII tells, and a log can have megabytes before the first of it.
    first = re.search(rb"[\x80-\xff]", data)
    offset = max(first.start() - 1000, 0) if first else 0
    sample = data[offset : offset + MAX_SAMPLE]
    found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False)
    if found["encoding"] is None:
        raise CannotOpen(UNKNOWN)
    return found["encoding"]
