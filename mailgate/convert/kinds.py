"""Tells what a file is by its content, since names and declared types are often wrong."""

import codecs
import mimetypes
import re
from enum import Enum, auto
from pathlib import Path

from mailgate.convert.limits import MIB
from mailgate.mail.parse.outlook import TNEF_SIGNATURE, is_msg
from mailgate.mail.parse.saved import MBOX_SEPARATOR


class Kind(Enum):
    READABLE = auto()  # as it is, by every back end
    SIGNATURE = auto()  # of a signed mail; it says nothing to a reader
    MAIL = auto()
    MBOX = auto()
    ZIP = auto()  # an archive, or a document in Office Open XML or OpenDocument
    TAR = auto()
    COMPRESSED = auto()
    DOCUMENT = auto()  # RTF, or Office's binary formats
    PDF = auto()
    PICTURE = auto()
    RECORDING = auto()
    ARMOURED = auto()  # encrypted, and written in ASCII
    OTHER = auto()  # perhaps text in another charset


OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
TAR = rb"(?s:.{257})ustar(\x00|  \x00)"

_SIGNATURES = {
    Kind.TAR: TAR,
    Kind.ZIP: rb"PK(\x03\x04|\x05\x06|\x07\x08)",
    Kind.COMPRESSED: rb"\x1f\x8b|BZh[1-9]1AY&SY|\xfd7zXZ\x00",
    Kind.DOCUMENT: rb"\{\\rtf|" + OLE,
    Kind.PDF: rb"(\xef\xbb\xbf)?\s*%PDF-\d",
    Kind.PICTURE: rb"II[*+]\x00|MM\x00[*+]|BM(?s:.{4})\x00{4}|(?s:.{4})ftyp(he[iv]|m[is]f1|avi)",
    Kind.MAIL: re.escape(TNEF_SIGNATURE),
    Kind.ARMOURED: rb"-----BEGIN (PGP MESSAGE|AGE ENCRYPTED FILE)-----",
}
# Models take these, but agents' tools go by a picture's suffix.
_WEB_PICTURES = {
    rb"\x89PNG\r\n": (".png",),
    rb"\xff\xd8\xff": (".jpg", ".jpeg"),
    rb"GIF8[79]a": (".gif",),
    rb"RIFF(?s:.{4})WEBP": (".webp",),
}


def kind_of(path: Path) -> Kind:
    """Blocks, and raises OSError."""
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(1024)
    if suffix in (".eml", ".emlx", ".p7m") or (start.startswith(OLE) and is_msg(path.read_bytes())):
        return Kind.MAIL
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start):
            return kind
    for signature, suffixes in _WEB_PICTURES.items():
        if re.match(signature, start):
            return Kind.READABLE if suffix in suffixes else Kind.PICTURE
    if suffix == ".pdf" and b"%PDF-" in start:  # viewers skip what is before the header
        return Kind.PDF
    # A patch from `git format-patch` has the form of an mbox, and is best read as it is.
    if MBOX_SEPARATOR.match(start) and suffix not in (".patch", ".diff"):
        return Kind.MBOX
    if suffix == ".p7s":
        return Kind.SIGNATURE
    if _is_utf8(path):
        return Kind.READABLE
    media_type = mimetypes.guess_type(f"file{suffix}")[0] or ""
    is_recording = media_type.startswith(("audio/", "video/")) and b"\0" in start
    return Kind.RECORDING if is_recording else Kind.OTHER


def _is_utf8(path: Path) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        try:
            while chunk := file.read(MIB):
                # UTF-16 and ISO-2022-JP can be valid UTF-8 too.
                if b"\0" in chunk or b"\x1b$B" in chunk:
                    return False
                decoder.decode(chunk)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return False
    return True
