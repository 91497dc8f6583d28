"""Makes any string safe to show: it encodes as UTF-8 and cannot control a terminal."""

import re
from collections import defaultdict

MAX_LINE = 200_000  # characters

_CONTROL = "[\0-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]"
_UNSHOWABLE = re.compile(f"{_CONTROL}+")  # in runs, or a flood of them takes 100 times its size
_SYMBOLS = defaultdict(lambda: 0xFFFD, {code: 0x2400 + code for code in range(0x20)})
_DIRECTION = re.compile("[\u202a-\u202e\u2066-\u2069]")
_UNSAFE_IN_JSON = re.compile(f"{_CONTROL}|{_DIRECTION.pattern}|[\r\f\u2028\u2029]")
_IN_PROSE = set("\xa0\u200c\u200d\u202f\u3000\ufe0f")
# Printable to Python, yet drawn as nothing (Unicode's Default_Ignorable_Code_Point, and U+2800).
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def sanitize(text: str) -> str:
    """The text with LF line ends, and each control character replaced by a symbol such as ␛."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _UNSHOWABLE.sub(lambda run: run[0].translate(_SYMBOLS), text)


def revealed(text: str, *, prose: bool = False) -> str:
    """The text with each invisible character written out, as ⟨U+202E⟩. Space, tab and LF stay.

    In `prose`, so do the characters that ordinary writing and emoji need.
    """
    suspects = set(text) - set("\t\n") - (_IN_PROSE if prose else set())
    invisible = (c for c in suspects if not c.isprintable() or _BLANK.match(c))
    return text.translate({ord(c): f"⟨U+{ord(c):04X}⟩" for c in invisible})


def json_escaped(text: str) -> str:
    """JSON text with its control and direction characters escaped. It parses to the same value."""
    return _UNSAFE_IN_JSON.sub(lambda c: f"\\u{ord(c[0]):04x}", text)


def one_line(text: str, limit: int = MAX_LINE) -> str:
    """The text as one line of at most `limit` characters, for a header field or a label."""
    line = _DIRECTION.sub("", sanitize(text[: limit + 1]))
    return clipped(re.sub("[\t\n\f\u2028\u2029]+", " ", line), limit).strip(" ")


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
