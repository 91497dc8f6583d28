"""Turns a mail's bytes into text as mail clients do. Never raises; bad bytes become U+FFFD.

Labels mean what the WHATWG Encoding Standard says, which is the vendor's superset: senders write
"Shift_JIS" and mean Windows' code page 932.
"""

import codecs
import re
from contextlib import suppress

import webencodings

# Labels that say nothing: software puts them on whatever it is given.
_UNDECLARED = ("", "us-ascii", "ascii")
_SUPERSETS = {"gbk": "gb18030", "iso2022_jp": "iso2022_jp_ext"}
# Python's registry also holds transforms, such as punycode, that are no charset.
_CHARSETS = ("cp", "iso", "utf", "hz", "euc", "mac")
_NOT_TEXT = re.compile("[\x00\ufeff\ud800-\udfff]")


def decode(data: bytes, label: str = "") -> str:
    """Text without NULs, byte order marks or lone surrogates."""
    codec = _codec(label.strip().lower())
    if codec is None and data.isascii() and b"\x1b$B" in data:  # announces itself (RFC 1468)
        codec = "iso2022_jp_ext"
    if codec is None:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    elif codec == "iso2022_jp_ext":
        text = data.decode(codec, "mailgate.cp932")
    else:
        text = webencodings.decode(data, webencodings.Encoding(codec, codecs.lookup(codec)))[0]
    return _NOT_TEXT.sub("", text)


def _codec(label: str) -> str | None:
    if label in _UNDECLARED or not label.isascii():
        return None
    known = webencodings.lookup(label)
    with suppress(LookupError, ValueError):
        if known and known.name not in ("replacement", "x-user-defined"):
            return _SUPERSETS.get(known.codec_info.name, str(known.codec_info.name))
        if (name := codecs.lookup(label).name).startswith(_CHARSETS):
            return name
    return None


def _vendor_character(error: UnicodeError) -> tuple[str, int]:
    """Read a JIS code that only Windows defines, such as ①, by way of its Shift_JIS position."""
    assert isinstance(error, UnicodeDecodeError)
    code = error.object[error.start : error.end]
    if len(code) != 2 or not all(0x21 <= byte <= 0x7E for byte in code):
        return "\ufffd", error.end
    lead, trail = divmod((code[0] - 0x21) * 94 + code[1] - 0x21, 188)
    pair = lead + (0x81 if lead < 0x1F else 0xC1), trail + (0x40 if trail < 0x3F else 0x41)
    return bytes(pair).decode("cp932", "replace")[0], error.end


codecs.register_error("mailgate.cp932", _vendor_character)
