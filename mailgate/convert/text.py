"""Text in any charset, as UTF-8."""

import io
import re
from itertools import islice
from pathlib import Path

import chardet

from mailgate.convert import labels
from mailgate.convert.folder import Folder
from mailgate.convert.limits import ENCRYPTED, UNKNOWN, CannotOpen
from mailgate.mail.parse.charsets import decode, decode_body

MAX_SAMPLE = 100_000  # bytes that tell text from other data
MAX_LINES = 1000  # that a charset is detected from

_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")
_HOLE = re.compile(rb"\0{16,}")  # as a crash or `copytruncate` leaves it in a log


def convert(source: Path, folder: Folder) -> None:
    if source.suffix.lower() in (".gpg", ".pgp", ".age"):
        raise CannotOpen(ENCRYPTED)
    data = source.read_bytes()
    if (filled := _HOLE.sub(b"", data)) and b"\0" not in filled:
        data = _HOLE.sub(lambda hole: b"[%d NUL bytes]" % len(hole[0]), data)
    charset, is_certain = _charset(data, labels.of(source))
    text = decode(data, charset)
    folder.add_text(source.name, text)
    if text.count("\ufffd") > data.count("\ufffd".encode()):
        folder.report("has characters that fit no charset, which its copy shows as �")
    elif not is_certain:
        folder.report(
            f"is in an uncertain charset, and was read as {charset}: letters may be wrong"
        )


def _charset(data: bytes, label: str) -> tuple[str, bool]:
    """The charset, and whether it is certain."""
    found = chardet.detect(data[:MAX_SAMPLE], compat_names=False)["encoding"]
    if found is None and not label:
        raise CannotOpen(UNKNOWN)
    if found and (found.startswith(("utf-16", "utf-32")) or data.startswith(_BYTE_ORDER_MARKS)):
        return found, True
    if data.isascii() or label.lower().startswith(("utf-16", "utf-32")):
        return label, True  # `decode` knows ISO-2022-JP without one
    # A log in UTF-8 may have a few broken characters. Other charsets are mostly broken as UTF-8.
    as_utf8 = data.decode(errors="replace")
    beyond_ascii = len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    if 4 * as_utf8.count("\ufffd") <= beyond_ascii:
        return "utf-8", True
    # Only what is not ASCII tells, and a log can have megabytes before the first of it.
    lines = (line for line in io.BytesIO(data) if not line.isascii())
    _, charset, doubt = decode_body(b"".join(islice(lines, MAX_LINES)), label)
    return charset, not doubt
