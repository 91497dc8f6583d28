"""A file as an HTML page. Markdown and plain text get `data-lines`, each block's source lines."""

import re
from functools import cache
from html import escape
from importlib.resources import files
from itertools import groupby

from pygments.formatters import HtmlFormatter

from mailgate.review.anchors import quotable
from mailgate.review.report import is_html, is_markdown
from mailgate.web.markdown import Markdown

LONG = 100_000  # characters of Markdown, from which only the blocks in view are laid out

_PROLOGUE = re.compile(r"\ufeff?(?:\s++|<!--.*?-->|<\?[^>]*+>)*+(?:<!doctype[^>]*+>)?", re.I | re.S)


@cache
def static(name: str) -> str:
    return files("mailgate.web").joinpath("static", name).read_text("utf-8")


def render(name: str, document: str, markdown: Markdown) -> str:
    """Blocks."""
    if is_html(name):
        return document
    text = quotable(document, html=False)
    body = markdown.render(text) if is_markdown(name) else _plain(text)
    kind = "long" if is_markdown(name) and len(text) > LONG else ""
    return (
        '<!doctype html><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{escape(name)}</title><style>{_style()}</style><body class="{kind}">{body}'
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
