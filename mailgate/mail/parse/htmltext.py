"""Converts an HTML body to the plain text that a mail client would have sent with it.

Quotes get `>`, indentation is kept, and link targets follow their text. Formatting that changes
the meaning is spelled out: ~~struck~~, 2^10, x_1. The text is written straight from lxml's parser
events. Converters that build a tree first take many times the time and memory on a large mail.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, repeat

from lxml import etree

MAX_INDENT = 20  # levels of quotes or lists that are shown; deeper ones look the same
MAX_NESTING = 4096  # open elements; lxml searches all of them for each stray end tag

_CHUNK = re.compile(rb".{1,4096}[^<]*", re.S)  # ends before a tag
_UNESCAPED_ADDRESS = re.compile(r"<(?=[\w.+-]++@|mailto:|https?://)")  # some clients write these
# In a browser `</blockquote>` also ends each `div` left open in it. lxml does that for a `section`.
_DIV = re.compile(r"<(/?)div(?=[\s/>])", re.I)
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = _PARAGRAPHS | {
    *("blockquote", "pre", "ul", "ol", "li", "dl", "dt", "dd", "table", "tr", "hr"),
    *("section", "article", "header", "footer", "address", "center", "figure", "details"),
}
_SCRIPTS = {"sup": "^", "sub": "_"}
# Raised text is first written as ^\0(text). These patterns then simplify "1^(st)" and "2^(10)".
_ORNAMENT = re.compile(r"(?<=\d)\^\0\((st|nd|rd|th|er|re|e|ème|[oaºª])\)|[\^_]\0\(([®™©]?|TM)\)")
_ONE_TERM = re.compile(r"\0\(([-+−]?\w++)\)(?!\w)")


def html_to_text(html: str) -> str:
    writer = _Writer()
    parser = etree.HTMLParser(target=writer, encoding="utf-8", huge_tree=True)
    html = _UNESCAPED_ADDRESS.sub("&lt;", html) or " "  # lxml refuses an empty document
    html = _DIV.sub(r"<\1section", html)
    for chunk in _CHUNK.finditer(html.encode(errors="replace")):
        if len(writer.open) > MAX_NESTING:
            parser.close()  # ends all elements; the rest is read as a new document
        parser.feed(chunk[0])
    parser.close()
    return "\n".join(writer.lines)


@dataclass(slots=True)
class _Style:
    """How the text inside an element is written. Its children inherit this."""

    quotes: int = 0
    indent: int = 0
    bullets: Iterator[str] | None = None  # those of the innermost list
    preformatted: bool = False
    struck: bool = False
    hidden: bool = False


@dataclass(slots=True)
class _Element:
    style: _Style
    suffix: str = ""  # is written when the element ends
    spaced: bool = False  # has blank lines around it


class _Writer:
    """A parser target: lxml calls `start`, `data`, `end` and `close`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.open = [_Element(_Style())]
        self._line: list[str] = []
        self._bullet = ""
        self._striking = False  # the current line has an unclosed "~~"
        self._link = ""
        self._link_text: list[str] = []

    @property
    def _style(self) -> _Style:
        return self.open[-1].style

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        css = "".join(attributes.get("style", "").lower().split())
        if tag in _BLOCKS or tag == "br":
            self._end_line(even_if_empty=tag == "br")
        element = _Element(_style_of(tag, attributes, css, self._style))
        # Outlook makes a paragraph of every line, and removes the margins.
        tight = "Mso" in attributes.get("class", "") or re.search("margin(-top)?:0", css)
        if tag in _PARAGRAPHS and not tight:
            element.spaced = True
            self._blank_line()
        aligned = re.search("vertical-align:(sup|sub)", css) if tag == "span" else None
        if sign := _SCRIPTS.get(aligned[1] if aligned else tag):
            self._write(f"{sign}\0(")
            element.suffix = ")"
        elif tag == "hr" or (tag == "section" and "border:none;border-top:solid" in css):
            self._line.append("_" * 32)
            self._end_line()
        elif tag == "li":
            if _is_number(value := attributes.get("value", "")):
                self._style.bullets = _numbers(value)
            self._bullet = next(self._style.bullets) if self._style.bullets else "- "
        elif tag in ("td", "th") and self._line:
            self.data(" " if self._line[-1].rstrip().endswith(":") else " | ")
        elif tag == "a":
            self._link, self._link_text = "".join(attributes.get("href", "").split()), []
        elif tag == "img" and (name := attributes.get("alt", "").strip()):
            self.data(f"[image: {name}]")
        elif tag == "img" and attributes.get("src", "").startswith(("cid:", "data:")):
            self.data("[image]")
        self.open.append(element)

    def data(self, text: str) -> None:
        if self._style.hidden:
            return
        if self._style.preformatted:
            *whole_lines, text = text.split("\n")
            for line in whole_lines:
                self._write(line)
                self._end_line(even_if_empty=True)
        else:
            text = re.sub(r"[ \t\n\r\f]+", " ", text)
            if not self._line or self._line[-1].endswith(" "):
                text = text.lstrip(" ")
        if text:
            self._write(text)
            self._link_text.append(text)

    def end(self, tag: str) -> None:
        if self.open[-1].suffix:
            self._write(self.open[-1].suffix)
        if tag in _BLOCKS:
            self._end_line()
        if self.open[-1].spaced:
            self._blank_line()
        if tag == "a":
            target, text = self._link.partition("://")[2].rstrip("/"), "".join(self._link_text)
            if target and text.strip() and target not in text:
                self._line.append(f" <{self._link}>")
            self._link, self._link_text = "", []
        self.open.pop()
        if not self._style.struck:
            self._end_strike()

    def close(self) -> None:
        self._end_line()

    def _write(self, text: str) -> None:
        if self._style.struck and not self._striking and (words := text.lstrip()):
            self._striking = True
            text = f"{text.removesuffix(words)}~~{words}"
        self._line.append(text)

    def _end_strike(self) -> None:
        if self._striking:
            self._striking, words = False, self._line[-1].rstrip()
            self._line[-1] = f"{words}~~{self._line[-1].removeprefix(words)}"

    def _end_line(self, even_if_empty: bool = False) -> None:
        self._end_strike()
        if self._line or even_if_empty:
            quotes = ">" * min(self._style.quotes, MAX_INDENT)
            indent = "  " * min(self._style.indent, MAX_INDENT)
            text = indent + self._bullet + "".join(self._line).replace("\xa0", " ")
            if "\0" in text:
                text = _ONE_TERM.sub(r"\1", _ORNAMENT.sub(r"\1\2", text)).replace("\0", "")
            self.lines.append((f"{quotes} {text}" if quotes else text).rstrip())
            self._line, self._bullet = [], ""

    def _blank_line(self) -> None:
        if self.lines and self.lines[-1].strip(">") and not self._bullet:
            self._end_line(even_if_empty=True)


def _style_of(tag: str, attributes: Mapping[str, str], css: str, style: _Style) -> _Style:
    """Return an element's style, given its parent's."""
    if tag in ("style", "script", "title"):
        return replace(style, hidden=True)
    if tag == "pre" or re.search("white-space:(pre|break-spaces)", css):
        style = replace(style, preformatted=True)
    if tag in ("s", "strike", "del") or "line-through" in css:
        style = replace(style, struck=True)
    if tag in ("ul", "ol"):
        bullets = _numbers(attributes.get("start", "")) if tag == "ol" else repeat("- ")
        indent = style.indent + 1 if style.bullets else style.indent
        return replace(style, bullets=bullets, indent=indent)
    if tag == "blockquote":
        # Gmail's indent button makes a blockquote without the bar, which is no quote.
        if "border:none" in css and "border-left" not in css and "type" not in attributes:
            return replace(style, indent=style.indent + 1)
        return replace(style, quotes=style.quotes + 1)
    return style


def _is_number(value: str) -> bool:
    return value.isdecimal() and len(value) < 9


def _numbers(start: str) -> Iterator[str]:
    return (f"{number}. " for number in count(int(start) if _is_number(start) else 1))
