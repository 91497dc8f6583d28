"""A file as an HTML page. Markdown and plain text get `data-lines`, each block's source lines."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from html import escape
from importlib.resources import files
from itertools import groupby
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from mailgate.review.anchors import quotable
from mailgate.review.report import is_html, is_markdown

_PROLOGUE = re.compile(r"\ufeff?(?:\s++|<!--.*?-->|<\?[^>]*+>)*+(?:<!doctype[^>]*+>)?", re.I | re.S)
_FIRST_TAG = re.compile(r"\A\s*<[A-Za-z][\w-]*")


@cache
def static(name: str) -> str:
    return files("mailgate.web").joinpath("static", name).read_text("utf-8")


def render(name: str, document: str) -> str:
    """Blocks."""
    if is_html(name):
        return document
    text = quotable(document, html=False)
    body = _markdown(text) if is_markdown(name) else _plain(text)
    return (
        '<!doctype html><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(name)}</title><style>{_style()}</style><body>{body}"
    )


def with_head(page: str, markup: str) -> str:
    """The page with markup ahead of all of its own, and after the doctype that sets its mode."""
    end = prologue.end() if (prologue := _PROLOGUE.match(page)) else 0
    return page[:end].removeprefix("\ufeff") + markup + page[end:]


@cache
def _style() -> str:
    light, dark = (
        HtmlFormatter(style=style, nobackground=True).get_style_defs("pre")  # type: ignore[no-untyped-call]
        for style in ("default", "github-dark")
    )
    return (
        f"{static('document.css')}@media (prefers-color-scheme: light) {{{light}}}"
        f"@media (prefers-color-scheme: dark) {{{dark}}}"
    )


def _plain(text: str) -> str:
    blocks, line = [], 1
    for _, run in groupby(text.split("\n"), key=lambda each: not each.strip()):
        lines = list(run)
        shown = escape("\n".join(lines))
        blocks.append(f'<div data-lines="{line} {line + len(lines) - 1}">{shown}\n</div>')
        line += len(lines)
    return f'<div class="plain">{"".join(blocks)}</div>'


def _markdown(text: str) -> str:
    parser = MarkdownIt("commonmark", {"highlight": _highlighted})
    parser.enable(["table", "strikethrough"])
    env: dict[str, Any] = {}
    tokens: Sequence[Token] = parser.parse(text, env)
    for token in tokens:
        if token.map and token.type != "inline":
            lines = f"{token.map[0] + 1} {token.map[1]}"
            token.attrSet("data-lines", lines)
            if token.type == "html_block":
                token.content = _FIRST_TAG.sub(rf'\g<0> data-lines="{lines}"', token.content)
    return str(parser.renderer.render(tokens, parser.options, env))


@lru_cache(maxsize=4096)  # most blocks are the same after a save
def _highlighted(code: str, language: str, attributes: str) -> str:
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return ""
    return highlight(code, lexer, HtmlFormatter(nowrap=True))
