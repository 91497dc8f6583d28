"""Markdown as models write it, parsed into tokens that hold every word of it.

It is CommonMark with GitHub's tables and strike-through, except where those would drop or garble
what was plainly meant. Importing this loads the parser, which an idle gateway does not need.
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

_CODE_SPAN = r"\\.|(?<!`)(`{1,8})(?!`).+?(?<!`)\1(?!`)"  # or an escape, which opens none
_CODE = re.compile(_CODE_SPAN)
_BREAK = re.compile(rf"{_CODE_SPAN}|(<br ?/?>)", re.IGNORECASE)
_DUNDER = re.compile(r"__\w{1,80}__", re.ASCII)
_TASK = re.compile(r"\[[ xX]\] ")
# These two match a run of marks with one character on either side.
_NO_MARK = re.compile(r"[^\W_]\*[\w(]|/\*\S|/\*\*/|\(\*\)", re.ASCII)  # a*b, src/*.py, count(*)
_NO_OPENER = re.compile(r"(?:[^\W_]|[)\]])\*+.|.\*[./,)]|[/.=#]_+.", re.ASCII)  # 2**8, *.py, /_a


def parse(source: str) -> list[Token]:
    """`source` has LF line ends. `meta` marks an item as a "task", and a list as a "sublist"."""
    tokens = _PARSER.parse(source, {"masked": _CODE.sub(partial(_pipes, " "), source)})
    if any(token.level >= MAX_NESTING - 1 for token in tokens):  # the parser skips what is deeper
        return [Token("code_block", "code", 0, content=source)]
    _keep_numbers(tokens)
    _find_tasks(tokens)
    _find_sublists(tokens, source.split("\n"))
    return tokens


def is_wide(character: str) -> bool:
    """Chinese, Japanese and Korean characters are, and emoji."""
    return east_asian_width(character) in ("W", "F")


def _pipes(instead: str, code: re.Match[str]) -> str:
    return re.sub(r"(?<!\\)\|", lambda _: instead, code[0])


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A pipe in code parts no cells. A table with cells to spare even so is shown as typed."""
    first, source, indent = len(state.tokens), state.src, state.blkIndent
    if silent:  # asked whether a paragraph ends here: that of a list's item does too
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
    """False if a row has more cells than the table has columns."""
    columns = sum(token.type == "th_open" for token in tokens)
    cells: list[str] = []
    for token in tokens:
        if token.type == "tr_open" and token.map:
            row = getLine(state, token.map[0])
            if len(cells := _cells(row)) > columns:
                cells = _cells(_CODE.sub(partial(_pipes, "\\|"), row))
            if any(cells[columns:]):
                return False
            cells.reverse()
        elif token.type == "inline":
            cell = cells.pop() if cells else ""
            broken = _BREAK.sub(lambda found: "\n" if found[2] else found[0], cell)
            token.content = broken.strip() or cell  # a <br> by itself is being talked about
    return True


def _cells(row: str) -> list[str]:
    cells = escapedSplit(row.strip())
    return [cell.strip() for cell in cells[not cells[0] : len(cells) - (not cells[-1])]]


def _marks(rule: Callable[[StateInline, bool], bool], state: StateInline, silent: bool) -> bool:
    """The parser's rule for a run of *, _ or ~, with our view of what the run opens and closes."""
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
    """Answers to points 2 and 5 are not points 2 and 3. Items that repeat a number count on."""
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
    """Bullets two spaces in are meant to be under the number above, though CommonMark wants 3."""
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
    parser.parse("ready", {"masked": "ready"})  # builds its rule tables before two threads race to
    return parser


_PARSER = _parser()
