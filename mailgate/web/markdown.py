"""Markdown as HTML, in which each block has `data-lines`: its first and last line in the source.

A long file takes half a second to parse. So it is cut into pieces that parse the same alone as in
the whole, and after a save only the pieces that have changed are parsed again.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from zlib import crc32

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

# An unindented word or heading after an empty line ends any block, except a fence or raw HTML.
_BREAK = re.compile(r"\n\n(?=#|[^\W\d_])")
_FIRST_TAG = re.compile(r"\A\s*<[A-Za-z][\w-]*")
_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}
_NUMBER = "\0"  # on both sides of a line number; the parser lets none through from the source


@dataclass(frozen=True)
class _Piece:
    parts: list[str]  # HTML and, at the odd places, line numbers within the piece
    links: dict[str, Any]  # the link definitions in it
    is_closed: bool  # no block goes on into the next piece


class Markdown:
    """Renders one version of a file after another. Blocks."""

    def __init__(self) -> None:
        self._parser = MarkdownIt("commonmark", {"highlight": _highlighted})
        self._parser.enable(["table", "strikethrough"])
        self._pieces: dict[tuple[str, str], _Piece] = {}
        self._earlier = self._pieces

    def render(self, text: str) -> str:
        self._earlier, self._pieces = self._pieces, {}
        sources = list(self._sources(text))
        defined: dict[str, Any] = {}
        for source in reversed(sources):  # a definition holds everywhere, and the first one wins
            defined |= self._piece(source).links
        links, html, line = json.dumps(defined), [], 0
        for source in sources:
            parts = self._piece(source, links if "]" in source else "{}").parts.copy()
            parts[1::2] = [str(int(number) + line) for number in parts[1::2]]
            html += parts
            line += source.count("\n")
        return "".join(html)

    def _sources(self, text: str) -> Iterator[str]:
        # A cut depends only on the words after it, so that an edit moves no other cut.
        breaks = (found.end() for found in _BREAK.finditer(text))
        cuts = [
            at for at in breaks if text[at] == "#" or crc32(text[at : at + 40].encode()) % 8 == 0
        ]
        cuts = [0, *cuts, len(text)]
        first, count = 0, 1
        while first < len(cuts) - 1:
            last = min(first + count, len(cuts) - 1)
            source = text[cuts[first] : cuts[last]]
            if cuts[last] == len(text) or self._piece(source).is_closed:
                yield source
                first, count = last, 1
            else:
                count *= 2

    def _piece(self, source: str, links: str = "{}") -> _Piece:
        key = source, links
        piece = self._pieces.get(key) or self._earlier.get(key) or self._parse(source, links)
        self._pieces[key] = piece
        return piece

    def _parse(self, source: str, links: str) -> _Piece:
        env = {"references": json.loads(links)}
        # A word after the piece becomes a paragraph of its own only if every block has ended.
        tokens = self._parser.parse(f"{source}x", env) if source.endswith("\n\n") else []
        if is_closed := bool(tokens) and tokens[-1].type == "paragraph_close":
            del tokens[-3:]
        else:
            tokens = self._parser.parse(source, env)
        _annotate(tokens)
        html = self._parser.renderer.render(tokens, self._parser.options, env)
        for link in env["references"].values():
            link.pop("map", None)  # its lines, which would make every edit a change of the links
        return _Piece(html.split(_NUMBER), env["references"], is_closed)


def _annotate(tokens: list[Token]) -> None:
    """Add each block's lines, the ids that links to headings use, and the boxes of task lists."""
    for at, token in enumerate(tokens):
        if token.map and token.type != "inline":
            lines = f"{_NUMBER}{token.map[0] + 1}{_NUMBER} {_NUMBER}{token.map[1]}{_NUMBER}"
            token.attrSet("data-lines", lines)
            if token.type == "html_block":
                token.content = _FIRST_TAG.sub(rf'\g<0> data-lines="{lines}"', token.content)
        elif words := [
            each for each in token.children or () if each.type in ("text", "code_inline")
        ]:
            if tokens[at - 1].type == "heading_open":
                title = "".join(each.content for each in words).lower()
                tokens[at - 1].attrSet("id", re.sub(r"[^\w -]", "", title).replace(" ", "-"))
            elif tokens[at - 2].type == "list_item_open" and token.content[:4] in _BOXES:
                box = token.content[:4]
                words[0].content = words[0].content.replace(box, _BOXES[box], 1)


def _highlighted(code: str, language: str, attributes: str) -> str:
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return ""
    return highlight(code, lexer, HtmlFormatter(nowrap=True))
