"""Extracts the visible text of an HTML file as blocks, each with its selector and source lines.

Style sheets and scripts are not run, so text that only they hide or add is misjudged. lxml stops
reading at an element that is nested 2,048 deep.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

from lxml import etree

from mailgate.mail.sanitize import clipped, sanitize

MAX_DEPTH = 200  # deeper elements get the selector of their ancestor
MAX_LABEL = 60

_INVISIBLE = {"script", "style", "title", "template", "noscript", "datalist"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "body", "button", "caption", "dd", "details"),
    *("dialog", "div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1"),
    *("h2", "h3", "h4", "h5", "h6", "header", "hr", "legend", "li", "main", "nav", "ol", "option"),
    *("p", "pre", "section", "summary", "table", "td", "textarea", "th", "tr", "ul"),
}
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_END_OF_PAGE = re.compile(r"</(body|html)>", re.IGNORECASE)  # browsers read on, and lxml does not


@dataclass(frozen=True)
class Block:
    text: str
    selector: str  # CSS
    label: str  # for people: the tag and its first words
    line: int
    end_line: int


@dataclass
class Node:
    """Any element, even one without text. Its offsets are in the page's text without spaces."""

    tag: str
    selector: str
    line: int
    end_line: int
    start: int
    end: int


@dataclass
class _Element:
    tag: str
    selector: str
    hidden: bool = False
    preformatted: bool = False
    children: Counter[str] = field(default_factory=Counter)


def blocks(html: str) -> list[Block]:
    return _read(html, _Reader()).blocks


def nodes(html: str) -> tuple[str, list[Node]]:
    """The visible text without its white space, and every element with its place in that."""
    reader = _NodeReader()
    _read(html, reader)
    return "".join(reader.words), reader.nodes


def _read(html: str, reader: "_Reader") -> "_Reader":
    source = _END_OF_PAGE.sub("", sanitize(html).removeprefix("\ufeff")).encode()
    root = etree.fromstring(source, etree.HTMLParser(encoding="utf-8", huge_tree=True))
    if root is None:
        return reader
    for event, node in etree.iterwalk(root, events=("start", "end", "comment")):
        if event == "start":
            reader.start(node)
            reader.add(node.text or "")
            continue
        if event == "end":
            reader.end()
        else:
            reader.line += (node.text or "").count("\n")
        reader.add(node.tail or "")
    reader.end_block()
    return reader


class _Reader:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.line = 1  # of the source
        self._open = [_Element("body", "body")]
        self._ids: set[str] = set()
        self._pieces: list[str] = []  # the text of the current block
        self._lines: list[int] = []  # the source lines on which its pieces start and end

    def start(self, node: etree._Element) -> None:
        tag, parent = node.tag, self._open[-1]
        if tag in _BLOCKS:
            self.end_block()
        if node.sourceline and node.sourceline < 65535:  # where lxml stops counting
            self.line = node.sourceline
        hidden = parent.hidden or tag in _INVISIBLE or "hidden" in node.attrib
        hidden |= bool(_HIDDEN.search(node.get("style", "")))
        selector = self._selector(tag, node.get("id", ""))
        self._open.append(_Element(tag, selector, hidden, parent.preformatted or tag == "pre"))
        if tag == "br" and not hidden:
            self._pieces.append("\n")
        elif tag in ("img", "input") and node.get("type") not in ("hidden", "password"):
            words = node.get("alt") or node.get("value") or node.get("placeholder")
            self.add(f" [{' '.join(words.split())}] " if words else "")

    def end(self) -> None:
        if self._open[-1].tag in _BLOCKS:
            self.end_block()
        self._open.pop()

    def add(self, text: str) -> None:
        element = self._open[-1]
        if not element.hidden:
            if words := text.strip():
                first = self.line + text.count("\n", 0, text.index(words))
                self._lines += [first, first + words.count("\n")]
            self._pieces.append(text if element.preformatted else re.sub(r"\s+", " ", text))
        self.line += text.count("\n")

    def end_block(self) -> None:
        if self._lines:
            text = sanitize("".join(self._pieces)).strip("\n").rstrip()
            if not self._open[-1].preformatted:
                text = "\n".join(" ".join(line.split()) for line in text.split("\n")).strip()
            owner = next(each for each in reversed(self._open) if each.tag in _BLOCKS)
            label = f"{owner.tag}: {clipped(' '.join(text.split()), MAX_LABEL)}"
            self.blocks.append(Block(text, owner.selector, label, self._lines[0], self._lines[-1]))
        self._pieces, self._lines = [], []

    def _selector(self, tag: str, id_: str) -> str:
        parent = self._open[-1]
        parent.children[tag] += 1
        if re.fullmatch(r"[A-Za-z][\w-]{0,99}", id_) and id_ not in self._ids:
            self._ids.add(id_)
            return f"#{id_}"
        if tag in ("html", "head", "body"):
            return "body"
        if len(self._open) > MAX_DEPTH:
            return parent.selector
        # A browser puts a tbody between a table and its rows.
        joint = " " if (parent.tag, tag) == ("table", "tr") else " > "
        name = re.sub(r"[^\w-]", r"\\\g<0>", tag[:100])
        return f"{parent.selector}{joint}{name}:nth-of-type({parent.children[tag]})"


class _NodeReader(_Reader):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.words: list[str] = []
        self._size = 0
        self._unclosed: list[Node] = []

    def start(self, node: etree._Element) -> None:
        start = self._size
        super().start(node)
        self.nodes.append(Node(node.tag, self._open[-1].selector, self.line, 0, start, 0))
        self._unclosed.append(self.nodes[-1])

    def end(self) -> None:
        super().end()
        node = self._unclosed.pop()
        node.end, node.end_line = self._size, self.line

    def add(self, text: str) -> None:
        super().add(text)
        if not self._open[-1].hidden:
            self.words.append("".join(text.split()))
            self._size += len(self.words[-1])
