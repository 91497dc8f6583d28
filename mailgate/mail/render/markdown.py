"""Parses Markdown as models write it, into tokens that keep every word.

It is CommonMark with GitHub's tables and strike-through, except where those would drop or garble
what was plainly meant.
"""

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from unicodedata import east_asian_width

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit, getLine, table
from markdown_it.rules_inline import StateInline, emphasis, strikethrough
from markdown_it.token import Token

MAX_NESTING = 24  # a list takes two levels

_CODE_SPAN = r"\\.|(?<!`)(`{1,8})(?!`).+?(?<!`)\1(?!`)"  # escapes match too, to be skipped
_CODE = re.compile(_CODE_SPAN)
_BREAK = re.compile(rf"{_CODE_SPAN}|(<br ?/?>)", re.IGNORECASE)
_DUNDER = re.compile(r"__\w{1,80}__", re.ASCII)
_TASK = re.compile(r"\[[ xX]\] ")
# These two match a run of marks with one character on either side.
_NO_MARK = re.compile(r"[^\W_]\*[\w(]|/\*\S|/\*\*/|\(\*\)", re.ASCII)  # a*b, src/*.py, count(*)
_NO_OPENER = re.compile(r"(?:[^\W_]|[)\]])\*+.|.\*[./,)]|[/.=#]_+.", re.ASCII)  # 2**8, *.py, /_a


def parse(source: str) -> list[Token]:
    """The tokens of a text with LF line ends. `meta` marks "task" items and "sublist" lists."""
    tokens = _PARSER.parse(source, {"masked": _replace_pipes_in_code(source, " ")})
    if any(token.level >= MAX_NESTING - 1 for token in tokens):  # the parser skips what is deeper
        return [Token("code_block", "code", 0, content=source)]
    _keep_numbers(tokens)
    _find_tasks(tokens)
    _find_sublists(tokens, source.split("\n"))
    return tokens


def is_wide(character: str) -> bool:
    """True for double-width characters: Chinese, Japanese, Korean and emoji."""
    return east_asian_width(character) in ("W", "F")


def _replace_pipes_in_code(text: str, instead: str) -> str:
    return _CODE.sub(lambda code: re.sub(r"(?<!\\)\|", lambda _: instead, code[0]), text)


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The parser's table rule, except that a pipe in code does not separate cells.

    A table that still has too many cells in a row is shown as typed, as the rule would drop them.
    """
    first, source, indent = len(state.tokens), state.src, state.blkIndent
    if silent:  # the parser asks if a table interrupts a paragraph; let it, in a list item too
        state.blkIndent = min(indent, state.sCount[start])
    if not (found := table(state, start, end, silent)):
        state.src = state.env["masked"]  # as long as the source, so that positions hold
        found = table(state, start, end, silent)
    state.src, state.blkIndent = source, indent
    if found and not silent and not _fill_cells(state, state.tokens[first:]):
        del state.tokens[first:]
        typed = state.getLines(start, state.line, state.blkIndent, True)
        state.push("code_block", "code", 0).content = typed
    return found


def _fill_cells(state: StateBlock, tokens: list[Token]) -> bool:
    """Set each cell's text from the source. False if a row has more cells than columns."""
    columns = sum(token.type == "th_open" for token in tokens)
    cells: list[str] = []
    for token in tokens:
        if token.type == "tr_open" and token.map:
            row = getLine(state, token.map[0])
            if len(cells := _cells(row)) > columns:
                cells = _cells(_replace_pipes_in_code(row, "\\|"))
            if any(cells[columns:]):
                return False
            cells.reverse()
        elif token.type == "inline":
            cell = cells.pop() if cells else ""
            broken = _BREAK.sub(lambda found: "\n" if found[2] else found[0], cell)
            token.content = broken.strip() or cell  # a lone <br> is meant as text
    return True


def _cells(row: str) -> list[str]:
    cells = escapedSplit(row.strip())
    if not cells[0]:  # the row begins with a pipe
        cells = cells[1:]
    if cells and not cells[-1]:
        cells = cells[:-1]
    return [cell.strip() for cell in cells]


def _marks(rule: Callable[[StateInline, bool], bool], state: StateInline, silent: bool) -> bool:
    """Apply the parser's rule to a run of *, _ or ~, and correct what it may open or close."""
    start, first = state.pos, len(state.delimiters)
    if not silent and (name := _DUNDER.match(state.src, start, state.posMax)):
        state.push("text", "", 0).content = name[0]
        state.pos = name.end()
        return True
    if not rule(state, silent):
        return False
    before, after = state.src[start - 1 : start] or " ", state.src[state.pos : state.pos + 1] or " "
    run = before + state.src[start : state.pos] + after
    for mark in state.delimiters[first:]:
        if run[1] != "_" and (is_wide(before) or is_wide(after)):
            # CommonMark wants a space outside **「this」**, and these scripts have none.
            mark.open, mark.close = not after.isspace(), not before.isspace()
        elif _NO_MARK.fullmatch(run):
            mark.open = mark.close = False
        elif _NO_OPENER.fullmatch(run):
            mark.open = False
    return True


def _keep_numbers(tokens: list[Token]) -> None:
    """Keep the numbers of a list that skips some. Items that repeat a number are counted up."""
    last: dict[int, int] = {}  # by level
    for token in tokens:
        if token.type == "ordered_list_open":
            last.pop(token.level + 1, None)
        elif token.type == "list_item_open" and token.info:
            number = int(token.info)
            if number - last.get(token.level, number) not in (0, 1):
                token.attrs["value"] = number
            last[token.level] = number


def _find_tasks(tokens: list[Token]) -> None:
    """An item's leading [ ] or [x] becomes a token of the type "box"."""
    for item, line in zip(tokens, tokens[2:], strict=False):
        if _is_bullet(item) and line.children and _TASK.match(line.content):
            item.meta["task"] = True
            text = line.children[0]
            line.children.insert(0, Token("box", "", 0, content=text.content[:3]))
            text.content = text.content[3:]


def _is_bullet(token: Token) -> bool:
    return token.type == "list_item_open" and not token.info


def _find_sublists(tokens: list[Token], lines: list[str]) -> None:
    """Mark bullets indented by two spaces below a numbered item. CommonMark nests only at three."""
    for above, token in pairwise(tokens):
        if (above.type, token.type) == ("ordered_list_close", "bullet_list_open") and token.map:
            token.meta["sublist"] = not token.level and lines[token.map[0]].startswith(" ")


def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": MAX_NESTING})
    # Link definitions stay text: parsed, a list of sources that nothing cites would vanish.
    parser.enable(["table", "strikethrough"]).disable("reference")
    parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})
    parser.inline.ruler.at("emphasis", partial(_marks, emphasis.tokenize))
    parser.inline.ruler.at("strikethrough", partial(_marks, strikethrough.tokenize))
    parser.parse("ready", {"masked": "ready"})  # build the rule tables before threads can race
    return parser


_PARSER = _parser()
