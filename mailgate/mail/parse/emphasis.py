"""Finds the emphasis in an HTML body: bold, italics, underlining, colour and highlighting.

Colour counts only on inline elements, where a person's selection puts it. Greys, links and the
colours of mailgate's own code blocks do not count.
"""

import re
from collections.abc import Mapping
from itertools import groupby

from lxml import etree

from mailgate.mail.model import Emphasis
from mailgate.mail.render.highlight import PALETTE

MAX_HTML = 500_000  # characters that are looked at; the quoted mail comes first
MAX_TAGS = 20_000
MAX_LINES = 10_000
MAX_FOUND = 2000
MAX_LINE = 300  # characters by which a line is known and shown

_INLINE = {"span", "font", "a", "b", "strong", "i", "em", "u", "mark", "code", "tt", "s", "del"}
_BY_TAG = {
    **dict.fromkeys(("b", "strong", "th", "h1", "h2", "h3", "h4", "h5", "h6"), "bold"),
    "i": "italic",
    "em": "italic",
    "u": "underlined",
    "mark": "highlighted",
}
_BY_CSS = {
    "bold": re.compile(r"font-weight:(bold|[7-9]00)"),  # our own titles have 600
    "italic": re.compile(r"font-style:italic"),
    "underlined": re.compile(r"text-decoration(-line)?:underline"),
}
_COLOUR = re.compile(r"(?:^|;)(color|background(?:-color)?):([^;!]+)")
_NEUTRAL = re.compile(r"black|white|silver|.*gr[ae]y|window.*|transparent|none|in\w+|unset|var\(.*")
_NOT_CHOSEN = {*PALETTE, "#500050"}  # the last is how Gmail tints quoted text
_MIN_TINT = 16  # of 255, between the strongest and the weakest of red, green and blue

_Run = tuple[str, frozenset[str]]  # text, and its styles
_LINK = "link"


def emphasis_in(html: str) -> tuple[Emphasis, ...]:
    found: list[Emphasis] = []
    for runs in _lines(html):
        line = _text(runs)[:MAX_LINE]
        for style in sorted({style for _, styles in runs for style in styles} - {_LINK}):
            found += (Emphasis(style, phrase, line) for phrase in _phrases(runs, style))
    return tuple(found[:MAX_FOUND])


def plain_lines(html: str) -> list[str]:
    """The lines as `Emphasis.line` has them."""
    return [_text(runs)[:MAX_LINE] for runs in _lines(html)]


def _lines(html: str) -> list[list[_Run]]:
    parser = etree.HTMLParser(target=_Collector(), encoding="utf-8", huge_tree=True)
    start = "<".join(html[:MAX_HTML].split("<", MAX_TAGS + 1)[: MAX_TAGS + 1])
    parser.feed(start.encode(errors="replace") or b" ")  # lxml refuses an empty document
    lines: list[list[_Run]] = parser.close()
    return lines[:MAX_LINES]


def _phrases(runs: list[_Run], style: str) -> list[str]:
    groups = groupby(runs, key=lambda run: style in run[1])
    return [text for has_style, group in groups if has_style and (text := _text(list(group)))]


def _text(runs: list[_Run]) -> str:
    return " ".join("".join(text for text, _ in runs).split())


class _Collector:
    """A parser target: lxml calls `start`, `data`, `end` and `close`."""

    def __init__(self) -> None:
        self._lines: list[list[_Run]] = [[]]
        self._open: list[tuple[frozenset[str], bool]] = [(frozenset(), False)]  # and if in <pre>

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        styles, is_code = self._open[-1]
        styles |= _styles(tag, attributes)
        if _LINK in styles:
            styles -= {"coloured", "underlined"}
        self._open.append((styles, is_code or tag == "pre"))
        self._break(tag)

    def data(self, text: str) -> None:
        styles, is_code = self._open[-1]
        first, *rest = text.split("\n") if is_code else [text]
        self._lines[-1].append((first, styles))
        self._lines += ([(line, styles)] for line in rest)

    def end(self, tag: str) -> None:
        self._open.pop()
        self._break(tag)

    def close(self) -> list[list[_Run]]:
        return self._lines

    def _break(self, tag: str) -> None:
        if tag not in _INLINE and self._lines[-1]:
            self._lines.append([])


def _styles(tag: str, attributes: Mapping[str, str]) -> set[str]:
    css = "".join(attributes.get("style", "").lower().split())
    styles = {style for style, pattern in _BY_CSS.items() if pattern.search(css)}
    if tag in _BY_TAG and "font-weight:normal" not in css:
        styles.add(_BY_TAG[tag])
    if tag == "a":
        styles.add(_LINK)
    colours = [*_COLOUR.findall(css), ("color", attributes.get("color", "black").lower())]
    for name, colour in colours if tag in _INLINE else ():
        if _is_chosen(colour):
            styles.add("coloured" if name == "color" else "highlighted")
    return styles


def _is_chosen(colour: str) -> bool:
    if numbers := re.match(r"rgba?\((\d{1,3}),(\d{1,3}),(\d{1,3})", colour):
        parts = [int(number) for number in numbers.groups()]
    elif re.fullmatch(r"#[0-9a-f]{6}", colour):
        parts = list(bytes.fromhex(colour[1:]))
    elif re.fullmatch(r"#[0-9a-f]{3}", colour):
        parts = [int(digit * 2, 16) for digit in colour[1:]]
    else:
        return colour.isalpha() and not _NEUTRAL.fullmatch(colour)
    is_tinted = max(parts) - min(parts) >= _MIN_TINT
    return is_tinted and "#{:02x}{:02x}{:02x}".format(*parts) not in _NOT_CHOSEN
