"""Turns an HTML body into the plain text that a mail client would have sent beside it.

Quotes get `>`, indentation survives, link targets follow their text, and formatting that changes
the meaning is spelled out: ~~struck~~, 2^10, x_1. There is no tree and no recursion, so any nesting
is read in linear time; `html.parser` is quadratic on unclosed tags.
"""

import re
from collections import Counter
from html import unescape

MAX_INDENT = 20  # levels of quotes or lists that are shown; deeper ones look the same

_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<[!?][^<>]*+>"
    r"|<(style|script|title)(?=[\s>])[^<>]*+>.*?(?:</\1\s*>|(?=<body)|\Z)"
    r"|<(?P<close>/?)(?P<tag>[a-z][a-z0-9-]*+(?::[a-z0-9]++)?)(?=[\s/>])"
    r"""(?P<attributes>(?:[^<>"']++|"[^"]*+"|'[^']*+')*+|[^<>]*+)>""",
    re.I | re.S,
)
_ATTRIBUTE = re.compile(r"""(?<![\w-])([\w-]++)\s*+=\s*+(?:"([^"]*)"|'([^']*)'|(\S*))""")
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = _PARAGRAPHS | {
    *("div", "blockquote", "pre", "ul", "ol", "li", "dl", "dt", "dd", "table", "tr", "hr"),
    *("section", "article", "header", "footer", "address", "center", "figure", "details"),
}
_VOID = {"br", "hr", "img", "meta", "link", "base", "input", "col", "wbr"}
_RULE = "_" * 32
_SCRIPTS = {"sup": "^", "sub": "_"}
# A raised or lowered text is written as ^\0(text), and loses what it can do without.
_ORNAMENT = re.compile(r"(?<=\d)\^\0\((st|nd|rd|th|er|re|e|ème|[oaºª])\)|[\^_]\0\(([®™©]?|TM)\)")
_ONE_TERM = re.compile(r"\0\(([-+−]?\w++)\)(?!\w)")


def html_to_text(html: str) -> str:
    page, position = _Page(), 0
    for markup in _MARKUP.finditer(html):
        page.write(html[position : markup.start()])
        position = markup.end()
        if markup["close"]:
            page.close(markup["tag"].lower())
        elif markup["tag"]:
            found = _ATTRIBUTE.findall(markup["attributes"])
            page.open(markup["tag"].lower(), {n.lower(): "".join(value) for n, *value in found})
    page.write(html[position:])
    page.end_line()
    return "\n".join(page.lines)


def _unescape(text: str) -> str:
    # Python refuses to convert a number of thousands of digits.
    return unescape(re.sub(r"&#\d{9,}", "\ufffd", text)) if "&" in text else text


def _number(value: str, default: int) -> int:
    return int(value) if value.isdecimal() and len(value) < 9 else default


class _Page:
    """The text so far, and the elements that are open."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.line: list[str] = []
        self.bullet = ""
        self.striking = False  # the line has an open "~~"
        self.stack: list[tuple[str, tuple[str, ...]]] = []  # each tag with its effects
        self.tags: Counter[str] = Counter()
        self.effects: Counter[str] = Counter()
        self.numbers: list[int | None] = []  # for each open list, the next item's
        self.target = ""
        self.label: list[str] = []

    def write(self, source: str) -> None:
        text = _unescape(source)
        if self.effects["pre"]:
            *whole, text = text.split("\n")
            for line in whole:
                self.add(line)
                self.end_line(even_empty=True)
        else:
            text = re.sub(r"[ \t\n\r\f]+", " ", text)
            if not self.line or self.line[-1].endswith(" "):
                text = text.lstrip(" ")
        if text:
            self.add(text)
            if self.target:
                self.label.append(text)

    def add(self, text: str) -> None:
        if self.effects["struck"] and not self.striking and text.strip():
            self.striking, words = True, text.lstrip()
            text = f"{text[: -len(words)]}~~{words}"
        self.line.append(text)

    def end_strike(self) -> None:
        if self.striking:
            self.striking, words = False, self.line[-1].rstrip()
            self.line[-1] = f"{words}~~{self.line[-1][len(words) :]}"

    def end_line(self, even_empty: bool = False) -> None:
        self.end_strike()
        if self.line or even_empty:
            quotes = ">" * min(self.effects["quote"], MAX_INDENT)
            levels = min(self.effects["indent"] + max(len(self.numbers) - 1, 0), MAX_INDENT)
            text = "  " * levels + self.bullet + "".join(self.line).replace("\xa0", " ")
            if "\0" in text:
                text = _ONE_TERM.sub(r"\1", _ORNAMENT.sub(r"\1\2", text)).replace("\0", "")
            self.lines.append((f"{quotes} {text}" if quotes else text).rstrip())
            self.line, self.bullet = [], ""

    def gap(self) -> None:
        self.end_line()
        if self.lines and self.lines[-1].strip(">") and not self.bullet:
            self.end_line(even_empty=True)

    def open(self, tag: str, attributes: dict[str, str]) -> None:
        style = "".join(attributes.get("style", "").lower().split())
        effects: list[str] = []
        if tag in _BLOCKS or tag == "br":
            self.end_line(even_empty=tag == "br")
        if tag == "pre" or re.search("white-space:(pre|break-spaces)", style):
            effects.append("pre")
        if tag in ("s", "strike", "del") or "line-through" in style:
            effects.append("struck")
        aligned = re.search("vertical-align:(sup|sub)", style) if tag == "span" else None
        if script := _SCRIPTS.get(aligned[1] if aligned else tag):
            self.add(f"{script}\0(")
            effects.append("script")
        # Outlook makes a paragraph of every line, and takes the margins away.
        tight = "Mso" in attributes.get("class", "") or re.search("margin(-top)?:0", style)
        if tag in _PARAGRAPHS and not tight:
            self.gap()
            effects.append("gap")
        if tag == "blockquote":
            # Gmail's button for indenting makes a blockquote without the bar.
            plain = "border:none" in style and "border-left" not in style
            effects.append("indent" if plain and "type" not in attributes else "quote")
        elif tag == "hr" or (tag == "div" and "border:none;border-top:solid" in style):
            self.line.append(_RULE)
            self.end_line()
        elif tag in ("ul", "ol"):
            self.numbers.append(_number(attributes.get("start", ""), 1) if tag == "ol" else None)
        elif tag == "li":
            self.bullet = "- "
            if self.numbers and (item := self.numbers[-1]) is not None:
                item = _number(attributes.get("value", ""), item)
                self.bullet, self.numbers[-1] = f"{item}. ", item + 1
        elif tag in ("td", "th") and self.line:
            self.write(" " if self.line[-1].rstrip().endswith(":") else " | ")
        elif tag == "a":
            self.target, self.label = _unescape(attributes.get("href", "")).strip(), []
        elif tag == "img":
            if name := attributes.get("alt", "").strip():
                self.write(f"[image: {name}]")
            elif attributes.get("src", "").startswith(("cid:", "data:")):
                self.write("[image]")
        if tag not in _VOID:
            self.stack.append((tag, tuple(effects)))
            self.tags[tag] += 1
            self.effects.update(effects)

    def close(self, tag: str) -> None:
        """Close the innermost such element, and whatever was left open inside it."""
        while self.tags[tag]:
            name, effects = self.stack.pop()
            if "script" in effects:
                self.add(")")
            if name in _BLOCKS:
                self.end_line()
            if "gap" in effects:
                self.gap()
            if name in ("ul", "ol"):
                self.numbers.pop()
            elif name == "a":
                self.end_link()
            self.tags[name] -= 1
            for effect in effects:
                self.effects[effect] -= 1
            if not self.effects["struck"]:
                self.end_strike()
            if name == tag:
                return

    def end_link(self) -> None:
        target, label = "".join(self.target.split()), "".join(self.label).strip()
        self.target, self.label = "", []
        shown = target.partition("://")[2].rstrip("/")
        if shown and label and shown not in label:
            self.line.append(f" <{target}>")
