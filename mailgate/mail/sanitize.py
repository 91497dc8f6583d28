"""Any string made fit to show: it encodes as UTF-8 and cannot steer a terminal.

Work is done in slices, so that no single call holds the interpreter for long on a huge text.
"""

import re
from collections.abc import Iterator
from typing import AnyStr

SLICE = 57 * 4096  # whole lines of base64

_UNSHOWABLE = re.compile("[\0-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_DIRECTION = re.compile("[\u202a-\u202e\u2066-\u2069]")
_STEERING = re.compile(f"{_UNSHOWABLE.pattern}|{_DIRECTION.pattern}|[\r\f\u2028\u2029]")
# Printable to Python, yet drawn as nothing (Unicode's Default_Ignorable_Code_Point, and U+2800).
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def slices(whole: AnyStr) -> Iterator[AnyStr]:
    return (whole[start : start + SLICE] for start in range(0, len(whole), SLICE))


def legible(text: str) -> str:
    """With LF line ends, and a control character as its picture, such as ␛."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return "".join(_UNSHOWABLE.sub(_picture, part) for part in slices(text))


def revealed(text: str) -> str:
    """With every character that cannot be seen, except space, tab and LF, as ⟨U+202E⟩."""
    return "".join(part.translate(_names(part)) for part in slices(text))


def json_escaped(text: str) -> str:
    """With what a terminal would obey or reorder as an escape, which JSON reads back as it was."""
    return "".join(_STEERING.sub(lambda c: f"\\u{ord(c[0]):04x}", part) for part in slices(text))


def one_line(text: str, limit: int = SLICE) -> str:
    """For a header field or a label: a single line of at most `limit` characters."""
    line = _DIRECTION.sub("", legible(text[: limit + 1]))
    return clipped(re.sub("[\t\n\f\u2028\u2029]+", " ", line), limit).strip(" ")


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _picture(match: re.Match[str]) -> str:
    return chr(0x2400 + ord(match[0])) if match[0] < " " else "\ufffd"


def _names(text: str) -> dict[int, str]:
    return {
        ord(c): f"⟨U+{ord(c):04X}⟩"
        for c in set(text) - {"\t", "\n"}
        if not c.isprintable() or _BLANK.match(c)
    }
