"""Renders code and diffs as coloured HTML. Without its tags, the result is the text given.

Text and background colours are set together, so a client that knows no dark mode shows a light
panel. `STYLES` recolours it for those that do.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from html import escape
from itertools import groupby

# Some lexers take quadratic time or worse, so larger code goes without colour.
MAX_LEXED = 12_000
MAX_LEXED_LINE = 400

MONOSPACE = "ui-monospace,Menlo,Consolas,monospace"

_FILE_HEADER = re.compile(
    r"(diff|index|new|old|deleted|rename|copy|similarity) |(---|\+\+\+) (\"?[ab]|/dev)/"
)
_NUMBERED = re.compile(r"\A\d+")
_COUNTS = re.compile(r"( \+[\d,]+)?( −[\d,]+)?\Z")
_SIGNS = {"+": "add", "-": "del", "@": "hunk"}
_PANEL = "margin:0 0 14px;border-radius:6px;overflow-wrap:anywhere;tab-size:4"
_PRE = "margin:0;font:inherit;white-space:pre-wrap"
_EMPTY = "<span></span>"
_WORDS = re.compile(r"\S++(?: \S+)*")

# Class name: text and background in the light, then in the dark.
_COLOURS = {
    "panel": ("#1f2328", "#f6f8fa", "#e6edf3", "#22272e"),
    "add": ("#0f5323", "#dafbe1", "#aff5b4", "#173b25"),
    "del": ("#82071e", "#ffebe9", "#ffdcd7", "#4d1d23"),
    "hunk": ("#0550ae", "#ddf4ff", "#a5d6ff", "#1b2f4b"),
    "c": ("#59636e", "", "#9aa4af", ""),
    "k": ("#cf222e", "", "#ff7b72", ""),
    "s": ("#0a6640", "", "#7ee787", ""),
    "n": ("#0550ae", "", "#79c0ff", ""),
    "f": ("#6639ba", "", "#d2a8ff", ""),
}
GREEN, RED = "#2c9a4b", "#e5534b"  # these can be read on white and on black
PALETTE = frozenset((GREEN, RED)).union(*_COLOURS.values())
_TOKENS = {
    "c": ("Comment", "Generic.Prompt"),
    "k": ("Keyword", "Operator.Word", "Generic.Error"),
    "s": ("Literal.String",),
    "n": ("Literal.Number", "Name.Builtin", "Name.Constant", "Name.Tag", "Generic.Heading"),
    "f": ("Name.Function", "Name.Class", "Name.Decorator", "Name.Attribute"),
}


def _css(colour: str, background: str, priority: str = "") -> str:
    css = f"color:{colour}{priority}"
    return f"{css};background:{background}{priority}" if background else css


def _dark(priority: str) -> str:
    return "".join(
        f".mg-{name}{{{_css(colour, background or 'transparent', priority)}}}"
        for name, (_, _, colour, background) in _COLOURS.items()
    )


# The dark rules are given twice. Thunderbird ignores the media query; its dark theme removes the
# inline colours, so the first set applies. It keeps only rules that name a background.
STYLES = f"{_dark('')}\n@media (prefers-color-scheme:dark){{{_dark('!important')}}}"

escaped = partial(escape, quote=False)


def panel(text: str, language: str, *, colour: bool) -> str:
    """A block of code as HTML. Long lines wrap, so that nothing hides past the edge of a phone."""
    language = language.lower()
    if language in ("diff", "patch", "udiff") or text.startswith("diff --git "):
        inner = "".join(_pre(escaped(run), name) for name, run in _runs(_diff(text)))
    elif colour and language and _lexable(text):
        inner = _pre(_spans(_runs(_code(text, language))))
    else:
        inner = _pre(escaped(text))
    style = f"{_PANEL};padding:10px 0;font:13px/1.5 {MONOSPACE}"
    return f'<div dir="ltr" {_coloured("panel", style)}>{inner}</div>'


def diff_panel(text: str, *, lean: bool) -> str:
    """Numbered diff lines as HTML. Unless `lean`, a long line wraps beside the numbers."""
    given = text.removesuffix("\n").split("\n")
    digits = max((found.end() for line in given if (found := _NUMBERED.match(line))), default=0)
    lines = [(_kind_of(line, digits), line) for line in given]
    margin = 0 if lean else digits + 2
    runs = []
    for name, run in groupby(lines, key=lambda line: line[0]):
        texts = [line for _, line in run]
        if lean:
            runs.append(_pre(escaped("\n".join(texts)), name))
        else:
            rows = "".join(f'<pre style="{_PRE}">{_dimmed(line)}</pre>' for line in texts)
            runs.append(f"<div {_coloured(name, f'padding:0 6px 0 {margin + 1}ch')}>{rows}</div>")
    style = f"{_PANEL};padding:6px 0;text-indent:-{margin}ch;font:12px/1.5 {MONOSPACE}"
    return f'<div dir="ltr" {_coloured("panel", style)}>{"".join(runs)}</div>\n'


def _kind_of(line: str, digits: int) -> str:
    """A numbered line's colour class. Its sign follows the widest number and a space."""
    if not _NUMBERED.match(line):
        return "hunk"
    return _SIGNS.get(line[digits + 1 : digits + 2], "")


def _dimmed(line: str) -> str:
    return _NUMBERED.sub(r'<span style="opacity:.6">\g<0></span>', escaped(line))


def with_counts(line: str) -> str:
    """A line as HTML, with the counts of added and removed lines at its end in colour."""
    found = _COUNTS.search(line)
    assert found
    html = escaped(line[: found.start()]).replace("/", "/<wbr>")  # a path wraps at its slashes
    for count, colour in zip(found.groups(), (GREEN, RED), strict=True):
        if count:
            html += f' <span style="color:{colour};white-space:nowrap">{count.strip()}</span>'
    return html


def _coloured(name: str, style: str = "") -> str:
    """The attributes for an element of this colour class, if any, with a further style."""
    if not name:
        return f'style="{style}"'
    css = f"{_css(*_COLOURS[name][:2])};{style}".removesuffix(";")
    return f'class="mg-{name}" style="{css}"'


def _pre(html: str, name: str = "") -> str:
    style = f"{_PRE};padding:0 12px"
    if html.startswith("\n"):  # HTML drops a line end that directly follows <pre>
        html = _EMPTY + html
    return f"<pre {_coloured(name, style)}>{html}</pre>"


def _runs(pieces: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Join neighbouring pieces of text that have the same colour class."""
    for name, run in groupby(pieces, key=lambda piece: piece[0]):
        yield name, "".join(piece[1] for piece in run)


def _spans(runs: Iterator[tuple[str, str]]) -> str:
    """Coloured spans, with white space placed so that it survives quoting in Thunderbird.

    Its conversion to plain text drops white space inside a span, and between text and a span.
    """
    html = "".join(
        _WORDS.sub(rf"<span {_coloured(name)}>\g<0></span>", escaped(run)) if name else escaped(run)
        for name, run in runs
    )
    return re.sub(r"(?<=[^\s>])(?= ++<span)", _EMPTY, html)


def _diff(text: str) -> Iterator[tuple[str, str]]:
    for line in text.splitlines(keepends=True):
        if _FILE_HEADER.match(line):
            yield "c", line
        else:
            yield _SIGNS.get(line[0], ""), line


def _lexable(text: str) -> bool:
    return len(text) <= MAX_LEXED and max(map(len, text.split("\n"))) <= MAX_LEXED_LINE


def _code(text: str, language: str) -> list[tuple[str, str]]:
    from pygments.lexers import get_lexer_by_name

    pieces = []
    if language in _languages():
        lexer = get_lexer_by_name(language, stripnl=False)
        pieces = [(_class(str(token)), value) for token, value in lexer.get_tokens(text)]
        if pieces and not text.endswith("\n"):
            pieces[-1] = pieces[-1][0], pieces[-1][1].removesuffix("\n")
    is_exact = "".join(value for _, value in pieces) == text  # a few lexers alter the text
    return pieces if is_exact else [("", text)]


@cache
def _languages() -> frozenset[str]:
    """The languages that Pygments knows. Asking for any other starts a slow plug-in search."""
    from pygments.lexers import get_all_lexers

    return frozenset(alias for lexer in get_all_lexers(plugins=False) for alias in lexer[1])


@cache
def _class(token: str) -> str:
    kind = token.removeprefix("Token.")
    return next((name for name, kinds in _TOKENS.items() if kind.startswith(kinds)), "")
