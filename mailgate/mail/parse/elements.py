"""The visible text of an HTML file, block by block, with where each block stands.

Style sheets and scripts are not run, so what only they hide or add is not known here.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from html.parser import HTMLParser

from mailgate.mail.sanitize import clipped, legible

MAX_DEPTH = 200  # deeper elements count as part of their ancestor
MAX_LABEL = 60


def _tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


_VOID = _tags("area base br col embed hr img input link meta source track wbr")
_UNSEEN = _tags("script style title template noscript datalist")
_ENDS_P = _tags(
    "address article aside blockquote dd details div dl dt fieldset figcaption figure footer form"
    " h1 h2 h3 h4 h5 h6 header hr li main nav ol p pre section table ul"
)
_BLOCKS = _ENDS_P | _tags("body button caption dialog legend option summary td textarea th tr")
# End tags that may be left out (HTML §13.1.2.4): what a start tag ends, and where it stops looking.
_IMPLIED = {
    "body": (_tags("head"), _tags("html")),
    "li": (_tags("li"), _tags("ul ol menu")),
    "option": (_tags("option"), _tags("select")),
    "tr": (_tags("tr"), _tags("table")),
    **dict.fromkeys(("dd", "dt"), (_tags("dd dt"), _tags("dl"))),
    **dict.fromkeys(("td", "th"), (_tags("td th"), _tags("table"))),
    **dict.fromkeys(("tbody", "tfoot"), (_tags("thead tbody"), _tags("table"))),
}
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)


@dataclass(frozen=True)
class Block:
    text: str
    selector: str  # CSS
    label: str  # for people: the tag and its first words
    line: int
    end_line: int


@dataclass
class _Element:
    tag: str
    selector: str
    unseen: bool
    children: Counter[str] = field(default_factory=Counter)


def blocks(html: str) -> list[Block]:
    reader = _Reader()
    # "<![" opens a comment in HTML, but older Pythons raise on most of what may follow.
    reader.feed(legible(html).removeprefix("\ufeff").replace("<![", "<!-["))
    reader.close()
    reader.end_block()
    return reader.blocks


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Block] = []
        self._open = [_Element("", "", False)]
        self._ids: set[str] = set()
        self._pieces: list[str] = []
        self._lines: list[int] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _BLOCKS:
            self.end_block()
        if tag in _ENDS_P:
            self._close(_tags("p"), _tags("button table"))
        if tag in _IMPLIED:
            self._close(*_IMPLIED[tag])
        given = {name: value or "" for name, value in attrs}
        unseen = self._open[-1].unseen or tag in _UNSEEN or "hidden" in given
        unseen |= bool(_HIDDEN.search(given.get("style", "")))
        selector = self._selector(tag, given.get("id", ""))
        if tag not in _VOID and len(self._open) < MAX_DEPTH:
            self._open.append(_Element(tag, selector, unseen))
        elif tag in _UNSEEN:
            self._open.append(_Element(tag, "", True))
        if unseen or given.get("type") in ("hidden", "password"):
            return
        if tag == "br":
            self._pieces.append("\n")
        elif tag in ("img", "input"):
            words = given.get("alt") or given.get("value") or given.get("placeholder")
            self.handle_data(f" [{words}] " if words else "")

    def handle_endtag(self, tag: str) -> None:
        if tag in _BLOCKS:
            self.end_block()
        self._close(frozenset([tag]), frozenset())

    def handle_data(self, data: str) -> None:
        if self._open[-1].unseen:
            return
        if words := data.strip():
            first = self.getpos()[0] + data.count("\n", 0, data.index(words))
            self._lines += [first, first + words.count("\n")]
        self._pieces.append(data if self._in_pre() else re.sub(r"\s+", " ", data))

    def end_block(self) -> None:
        if self._lines:
            text = legible("".join(self._pieces)).strip("\n").rstrip()
            if not self._in_pre():
                text = "\n".join(" ".join(line.split()) for line in text.split("\n")).strip()
            owner = next((e for e in reversed(self._open) if e.tag in _BLOCKS), self._open[0])
            label = f"{owner.tag or 'body'}: {clipped(' '.join(text.split()), MAX_LABEL)}"
            lines = self._lines[0], self._lines[-1]
            self.blocks.append(Block(text, owner.selector or "body", label, *lines))
        self._pieces, self._lines = [], []

    def _in_pre(self) -> bool:
        return any(element.tag == "pre" for element in self._open)

    def _close(self, tags: frozenset[str], limits: frozenset[str]) -> None:
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth].tag in tags:
                del self._open[depth:]
                return
            if self._open[depth].tag in limits:
                return

    def _selector(self, tag: str, id_: str) -> str:
        parent = self._open[-1]
        parent.children[tag] += 1
        if re.fullmatch(r"[A-Za-z][\w-]{0,99}", id_) and id_ not in self._ids:
            self._ids.add(id_)
            return f"#{id_}"
        if tag in ("html", "head", "body"):
            return "" if tag != "body" else tag
        # A browser puts a tbody between a table and its rows.
        joint = " " if (parent.tag, tag) == ("table", "tr") else " > "
        name = re.sub(r"[^\w-]", r"\\\g<0>", tag[:100])
        return f"{parent.selector or 'body'}{joint}{name}:nth-of-type({parent.children[tag]})"
