"""Decodes a mail's bytes as mail clients do. Invalid bytes become U+FFFD.

Charset labels are read by the WHATWG Encoding Standard, which maps each to its vendor's superset:
senders write "Shift_JIS" and mean Windows' code page 932.
"""

import codecs
import re
from contextlib import suppress
from typing import NamedTuple

import webencodings

from mailgate.mail.parse import heavy

MIN_CONFIDENCE = 0.25  # chardet gives a few words far less, and a sentence more

_UNDECLARED = ("", "us-ascii", "ascii")  # programs put these labels on any text
_JIS = "iso2022_jp_ext"
_SUPERSETS = {"gbk": "gb18030", "iso2022_jp": _JIS}
# Python's registry also holds transforms, such as punycode. Only these prefixes are charsets.
_CHARSETS = ("cp", "iso", "utf", "hz", "euc", "mac")
_NOT_TEXT = re.compile("[\x00\ufeff\ud800-\udfff]")
# Western words have few accents, so a run of these is another script in the wrong charset.
_UNLIKE_WESTERN = re.compile(rb"[\x80-\x9f\xa1-\xff]{4,}")
_ASCII = bytes(range(128))


class Decoded(NamedTuple):
    text: str
    charset: str  # empty if the text is ASCII and declares none
    doubt: str = ""  # a sentence, if the text may be garbled


def decode(data: bytes, label: str = "") -> str:
    """Decode a file. Without a usable label, the charset is detected. Raises ChildNeeded."""
    return _decode(data, _codec(label) or _evident_codec(data) or _detected_codec(data)[0])


def decode_body(data: bytes, label: str = "") -> Decoded:
    """Decode a mail's text, whose label may be missing or wrong. Raises ChildNeeded."""
    declared, evident, doubt = _codec(label), _evident_codec(data), ""
    # Many programs put "ISO-8859-1" on any text.
    if declared == "cp1252" and (evident or is_unlike_western(data)):
        codec = evident
    else:
        codec = declared or evident
    if codec is None:
        codec, confidence = _detected_codec(data)
        if confidence < MIN_CONFIDENCE:
            codec = declared or codec
            doubt = (
                f"The mail's charset is uncertain. It was read as {codec}: letters may be wrong."
            )
    text = _decode(data, codec)
    if "\ufffd" in text and "\ufffd".encode() not in data:
        doubt = "Some characters do not fit the mail's charset and are shown as �."
    return Decoded(text, codec if declared or not text.isascii() else "", doubt)


def decode_field(data: bytes, label: str = "", likely: str = "") -> str:
    """Decode header text. Undeclared, it is in the `likely` charset if it fits, or Windows-1252."""
    if codec := _codec(label) or _evident_codec(data):
        return _decode(data, codec)
    text = _decode(data, _codec(likely) or "cp1252")
    return _decode(data, "cp1252") if "\ufffd" in text else text


def is_unlike_western(data: bytes) -> bool:
    runs = (run for run in _UNLIKE_WESTERN.findall(data) if len(set(run)) > 2)  # not "••••"
    return 2 * sum(map(len, runs)) > len(data.translate(None, _ASCII))


def _decode(data: bytes, codec: str) -> str:
    """Decode, and remove NULs, byte order marks and lone surrogates."""
    errors = "mailgate.cp932" if codec == _JIS else "replace"
    encoding = webencodings.Encoding(codec, codecs.lookup(codec))
    return _NOT_TEXT.sub("", webencodings.decode(data, encoding, errors)[0])


def _codec(label: str) -> str | None:
    label = label.strip().lower()
    if label in _UNDECLARED or not label.isascii():
        return None
    known = webencodings.lookup(label)
    with suppress(LookupError, ValueError):
        if known and known.name not in ("replacement", "x-user-defined"):
            return _SUPERSETS.get(known.codec_info.name, str(known.codec_info.name))
        if (name := codecs.lookup(label).name).startswith(_CHARSETS):
            return name
    return None


def _evident_codec(data: bytes) -> str | None:
    """Recognise ISO-2022-JP by its escapes (RFC 1468), and UTF-8 by being valid."""
    if data.isascii() and b"\x1b$B" in data:
        return _JIS
    try:
        data.decode()
    except UnicodeDecodeError:
        return None
    return "utf-8"


def _detected_codec(data: bytes) -> tuple[str, float]:
    heavy.require()
    import chardet

    found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False)
    return _codec(found["encoding"] or "") or "cp1252", found["confidence"]


def _vendor_character(error: UnicodeError) -> tuple[str, int]:
    """Decode a JIS character that only Windows defines, such as ①, by converting to Shift_JIS."""
    assert isinstance(error, UnicodeDecodeError)
    code = error.object[error.start : error.end]
    if len(code) != 2 or not all(0x21 <= byte <= 0x7E for byte in code):
        return "\ufffd", error.end
    lead, trail = divmod((code[0] - 0x21) * 94 + code[1] - 0x21, 188)
    pair = lead + (0x81 if lead < 0x1F else 0xC1), trail + (0x40 if trail < 0x3F else 0x41)
    return bytes(pair).decode("cp932", "replace")[0], error.end


codecs.register_error("mailgate.cp932", _vendor_character)
