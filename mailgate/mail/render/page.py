"""Renders untrusted Markdown as HTML for mail clients, within a size limit.

Styles are inline. Raw HTML is text, nothing remote is loaded, and a link shows where it leads.
Running text has no colour of its own and tints are translucent, so both suit light and dark.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from html import escape
from itertools import pairwise
from urllib.parse import unquote

from markdown_it.token import Token

from mailgate.mail.filenames import last_component
from mailgate.mail.render.highlight import MAX_LEXED, MONOSPACE, diff_panel, escaped, panel
from mailgate.mail.render.markdown import is_wide, parse
from mailgate.mail.sanitize import sanitize

RULE = "1px solid #d0d7de;border-color:rgba(128,128,128,.35)"
MUTED = "font-size:13px;opacity:.75"

_TINT = "background:rgba(128,128,128,.14)"
_CELL = f"padding:5px 9px;border:{RULE};vertical-align:top;"
_HEADING = "margin:16px 0 8px;line-height:1.3;font-size:"
_STYLES = {
    # With a top margin of 0, a quote of two paragraphs would be read back as one.
    "p": "margin:12px 0",
    "h1": _HEADING + "21px",
    "h2": _HEADING + "18px",
    **dict.fromkeys(("h3", "h4", "h5", "h6"), _HEADING + "16px"),
    **dict.fromkeys(("ul", "ol"), "margin:12px 0;padding:0 0 0 26px"),
    "blockquote": f"margin:12px 0;padding:0 0 0 12px;border-left:{RULE};border-left-width:3px",
    "table": "border-collapse:collapse;font-size:14px",
    "th": f"{_CELL}{_TINT};text-align:left;",
    "td": _CELL,
}
_CODE = f"font:.88em {MONOSPACE};padding:1px 4px;border-radius:4px;{_TINT}"
# On white, since a chart with a transparent background is unreadable in the dark.
_IMAGE = "display:block;max-width:100%;height:auto;border-radius:6px;background:#ffffff"
_BOX = f"font:13px {MONOSPACE};margin-inline-start:-26px"  # where the bullet would be
# No user name before the host: https://trusted.example@other.example would hide the latter.
_TARGET = re.compile(r"https?://[\w.:\[\]-]+(?:[/?#].*)?|mailto:.+", re.IGNORECASE | re.ASCII)
_IN_URL = r"[!#-&*-;=?-Z_a-z~]"
_PAIR = rf"\({_IN_URL}*+\)"  # as in /wiki/Python_(genus)
_BARE_URL = re.compile(rf"(https?://(?:{_IN_URL}|{_PAIR})*(?:[\w/=#-]|{_PAIR}))", re.ASCII)
_LONG_WORD = re.compile(r"[!-~]{32}")
_COLUMN = 8  # em; text is squeezed no narrower, and two such columns fit a phone


class Page:
    """Builds HTML. Once something does not fit, `cut` is set and the rest is ignored."""

    def __init__(self, room: int, images: Mapping[str, str], *, lean: bool) -> None:
        """`room` is in bytes. A `lean` page omits the most repeated styles, to hold more text.

        `images` has the Content-ID of each attached image that may be shown, by its file name.
        """
        self.cut = False
        self.shown_images: set[str] = set()
        self._images = images
        self._lean = lean
        self._room = room
        self._to_lex = 0 if lean else 3 * MAX_LEXED
        self._html: list[str] = []
        self._closers: list[str] = []

    def take(self) -> str:
        """The HTML added since the last call."""
        html = "".join(self._html + self._closers[::-1])
        self._html, self._closers = [], []
        return html

    def add(self, html: str) -> None:
        """Append this HTML if all of it fits."""
        self._room -= len(html.encode())
        self.cut |= self._room < 0
        if not self.cut:
            self._html.append(html)

    def open(self, start: str, end: str) -> None:
        self._room -= len(end)
        self.add(start)
        if not self.cut:
            self._closers.append(end)

    def close(self) -> None:
        if not self.cut:
            self._html.append(self._closers.pop())

    def code(self, text: str, language: str) -> None:
        """Append as much of a code block as fits."""
        self._to_lex -= min(len(text), max(0, self._room)) if language else 0
        self._panel(text, lambda shown: panel(shown, language, colour=self._to_lex > 0))

    def numbered_diff(self, text: str) -> None:
        self._panel(text, lambda shown: diff_panel(shown, lean=self._lean))

    def _panel(self, text: str, render: Callable[[str], str]) -> None:
        shown = text[: max(0, self._room)]
        while shown and not self.cut:
            html = render(shown)
            size = len(html.encode())
            if size <= self._room:
                self.add(html)
                break
            shown = shown[: len(shown) * self._room // size * 19 // 20]
        self.cut |= shown != text

    def markdown(self, text: str, *, reflow: bool = False) -> None:
        """Append as much of a Markdown text as fits. What could never fit is not parsed."""
        source = text[: max(0, self._room)]
        tokens = parse(source)
        _shape_columns(tokens)
        if reflow:
            _join_lines(tokens)
        self._tokens(tokens)
        self.cut |= source != text

    def _tokens(self, tokens: Sequence[Token]) -> None:
        targets: list[str] = []  # of the links that we are in
        for index, token in enumerate(tokens):
            if self.cut:
                return
            match token.type:
                case "inline":
                    self._tokens(token.children or [])
                case "text" | "text_special":
                    self._text(token.content, link=not targets)
                case "box":  # as typed, so that a quotation of it matches the stored answer
                    self.add(f'<span style="{_BOX}">{token.content}</span>')
                case "code_inline":
                    self.open("<code>" if self._lean else f'<code style="{_CODE}">', "</code>")
                    self._text(token.content, link=False)
                    self.close()
                case "fence" | "code_block":
                    self._fence(token.content, token.info.strip())
                case "softbreak" | "hardbreak":
                    self.add("<br>\n")
                case "hr":
                    self.add(f'<hr style="margin:18px 0;border:0;border-top:{RULE}">\n')
                case "image":
                    self._image(token, link=not targets)
                case "link_open":
                    targets.append(str(token.attrs["href"]))
                    self._open_link(targets[-1], _title(token), tokens[index + 1 : index + 3])
                case "link_close":
                    targets.pop()
                    self.close()
                case _ if token.hidden:  # the paragraphs of a tight list
                    pass
                case _ if token.nesting > 0:
                    self.open(*_element(token, self._lean))
                case _:
                    self.close()

    def _image(self, token: Token, *, link: bool) -> None:
        """Show an attached image. Any other is only named, as loading it could leak data."""
        source = str(token.attrs["src"])
        name = "" if _TARGET.fullmatch(source) else last_component(unquote(source))
        if name in self._images:
            alt = escape(sanitize(token.content))
            self.add(f'<img src="cid:{self._images[name]}" alt="{alt}" style="{_IMAGE}">')
            if not self.cut:
                self.shown_images.add(name)
            source = sanitize(unquote(source))
        else:
            self._text(f"[Image: {token.content}]" if token.content else "[Image]", False)
        self.add(_target_note(source, link=link) + _title(token))

    def _fence(self, text: str, info: str) -> None:
        language = re.split("[ :]", info)[0]
        if not re.fullmatch(r"[\w+#-]{0,20}", info, re.ASCII):  # such as a file's name
            self.add(f'<div style="{MUTED}">{escaped(info)}</div>')
        self.code(text, language)

    def _open_link(self, target: str, title: str, inside: Sequence[Token]) -> None:
        """Open a link. Its target is shown after it, unless its text already is the target."""
        is_text = inside[-1].type == "link_close" and inside[0].type == "text"
        after = title
        if not (is_text and inside[0].content == target.removeprefix("mailto:")):
            after = _target_note(target, link=False) + title
        if _TARGET.fullmatch(target):
            self.open(f'<a dir="auto" href="{escape(target)}">', f"</a>{after}")
        else:
            self.open("", after)

    def _text(self, text: str, link: bool) -> None:
        text = sanitize(text)  # decoding an autolink can make any character
        for index, piece in enumerate(_BARE_URL.split(text) if link else [text]):
            if index % 2:  # `split` puts the URLs at the odd places
                self.add(_link(piece))
            else:  # in short pieces, so that a long paragraph is cut and not left out whole
                for start in range(0, len(piece), 200):
                    self.add(escaped(piece[start : start + 200]))


def _shape_columns(tokens: Sequence[Token]) -> None:
    """Give table columns a minimum width, and let very long words break.

    Otherwise a narrow window gives prose one word a line, and a long path all the room.
    """
    heads: list[Token] = []
    column = 0
    for cell, content in pairwise(tokens):
        if cell.type == "table_open":
            heads, column = [], 0
        elif cell.type in ("th_open", "td_open"):
            if cell.type == "th_open":
                heads.append(cell)
            head = heads[column % len(heads)]
            width = sum(2 if is_wide(c) else 1 for c in content.content[: 2 * _COLUMN]) // 2
            head.meta["width"] = max(head.meta.get("width", 0), min(width, _COLUMN))
            cell.meta["breaks"] = bool(_LONG_WORD.search(content.content))
            column += 1


def _join_lines(tokens: Sequence[Token]) -> None:
    """Make the line ends within paragraphs plain white space."""
    for opening, inline in pairwise(tokens):
        for token in inline.children or () if opening.type == "paragraph_open" else ():
            if token.type == "softbreak":
                token.type, token.content = "text", "\n"


def _element(token: Token, lean: bool) -> tuple[str, str]:
    """The start tag and the end tag for an opening token."""
    tag = token.tag
    style = "" if lean and tag in ("p", "td") else _STYLES.get(tag, "")
    style += f"min-width:{token.meta['width']}em;" if token.meta.get("width") else ""
    style += "overflow-wrap:anywhere;" if token.meta.get("breaks") else ""
    style += ";margin:-12px 26px 12px" if token.meta.get("sublist") else ""
    style += "list-style:none" if token.meta.get("task") else ""
    style += str(token.attrs.get("style", ""))  # a column's alignment
    if tag in ("ul", "ol") and token.level:
        style += ";margin:0"
    attributes = f' style="{style}"' if style else ""
    if lean and tag == "table":
        attributes += ' border="1" cellpadding="6"'
    for number in token.attrs.keys() & {"start", "value"}:
        attributes += f' {number}="{token.attrs[number]}"'
    if token.block and not token.level:
        attributes += ' dir="auto"'
    start = f"<{tag}{attributes}>"
    end = f"</{tag}>\n" if token.block else f"</{tag}>"
    if tag == "table":  # a wide one scrolls by itself, and does not shrink the whole mail
        return f'<div style="margin:12px 0;overflow-x:auto">{start}', f"{end}</div>"
    return start, end


def _link(url: str) -> str:
    return f'<a href="{escape(url)}">{escaped(url)}</a>' if _TARGET.fullmatch(url) else escaped(url)


def _title(token: Token) -> str:
    title = sanitize(str(token.attrs.get("title", "")))
    return f' <span style="{MUTED}">{escaped(title)}</span>' if title else ""


def _target_note(target: str, *, link: bool) -> str:
    """A link's target as a note. It is shown whole, as its path and query can leak data."""
    text = _link(target) if link else escaped(target)
    return f' <span dir="ltr" style="{MUTED}">({text})</span>' if target else ""
