"""Checks whether a quote keeps the indentation and spacing of the text that it quotes.

Clients move whole blocks, expand tabs, and gain or lose one leading space when they undo
space-stuffing (RFC 3676 §4.4). Only an edit moves one line of a block relative to another.
Rendering re-indents lists, so only their nesting is compared.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

TAB_SIZES = (4, 8, 2)

FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)([^`~]*+)")
_QUOTE_MARKS = re.compile(r"[>\s]*> ?")
_ITEM = re.compile(r"([-*+•]|\d{1,9}[.)])\s")
_CHANGED_LINE = re.compile(r"[-+]( *)")  # of a diff, where the indentation follows the sign


class Line(NamedTuple):
    """A line without its quote marks."""

    indent: str
    text: str

    @classmethod
    def of(cls, given: str) -> "Line":
        marks = _QUOTE_MARKS.match(given)
        rest = given[marks.end() :] if marks else given
        return cls(rest[: len(rest) - len(rest.lstrip())], rest.strip())

    def depth(self, tab_size: int = TAB_SIZES[0]) -> int:
        return len(self.indent.expandtabs(tab_size))


class Block(NamedTuple):
    """Lines whose indentation is compared with each other: a paragraph, a list or fenced code."""

    rows: list[int]
    fence: Line | None = None  # the one that opens it, if it is fenced code
    is_list: bool = False


def blocks(lines: Sequence[Line], *, rendered: bool) -> Iterator[Block]:
    """Split a Markdown text into fenced code, lists and paragraphs.

    A `rendered` text has lost its fences, so that any of it may be code. It is one block.
    """
    if rendered:
        yield Block(list(range(len(lines))))
        return
    block = Block([])
    for row, line in enumerate(lines):
        fence = FENCE.fullmatch(line.text)
        if block.fence:
            opened = FENCE.fullmatch(block.fence.text)
            if fence and opened and fence[1].startswith(opened[1]) and not fence[2]:
                yield block
                block = Block([])
            elif line.text:
                block.rows.append(row)
        elif fence or (block.rows and not (line.text or block.is_list)):
            yield block
            block = Block([], line if fence else None)
        elif line.text:
            is_list = bool(_ITEM.match(line.text) or (block.is_list and line.indent))
            if is_list != block.is_list:
                yield block
                block = Block([], is_list=is_list)
            block.rows.append(row)
    yield block


def is_kept(block: Block, held: Sequence[Line], quoted: Mapping[int, Line], margin: Line) -> bool:
    """Whether a block of `held` has the same layout in the quote.

    `quoted` maps a row of `held` to its line in the quote, including any wrapped continuation.
    `margin` is the quote's least indented line.
    """
    pairs = [(held[row], quoted[row]) for row in block.rows if row in quoted]
    if block.is_list:
        return _same_nesting(pairs)
    if not all(_same_spacing(*pair, is_code=bool(block.fence)) for pair in pairs):
        return False
    anchors: list[list[tuple[Line, Line]]] = [[]]
    if block.fence and not block.fence.indent:
        # Outside a list, code starts where its fence does, or where the whole quote was moved to.
        anchors = [[(block.fence, block.fence)], [(block.fence, margin)]]
    return any(_moved_together(pairs + anchor, size) for anchor in anchors for size in TAB_SIZES)


def _moved_together(pairs: list[tuple[Line, Line]], tab_size: int) -> bool:
    indented = {new.depth(tab_size) - old.depth(tab_size) for old, new in pairs if old.indent}
    flush = {new.depth(tab_size) for old, new in pairs if not old.indent}
    if len(indented) > 1 or len(flush) > 1:
        return False
    return all(abs(one - other) <= 1 for one in indented for other in flush)


def _same_nesting(pairs: list[tuple[Line, Line]]) -> bool:
    """Whether list items kept their levels. A client that replaces bullets may flatten them."""
    items = [
        (old, new)
        for old, new in pairs
        if (item := _ITEM.match(old.text)) and new.text.startswith(item[0])
    ]
    return all(
        _step(old, next_old) == _step(new, next_new)
        for (old, new), (next_old, next_new) in pairwise(items)
    )


def _step(item: Line, following: Line) -> int:
    """1 for further in, -1 for further out, 0 for the same level."""
    step = following.depth() - item.depth()
    aligns_numbers = step == -1 and following.text.startswith("10")  # " 9." above "10."
    if step == 0 or aligns_numbers:
        return 0
    return 1 if step > 0 else -1


def _same_spacing(old: Line, new: Line, *, is_code: bool) -> bool:
    """Whether no space was added or taken out. A line may be wrapped with or without one."""
    old_sign, new_sign = _CHANGED_LINE.match(old.text), _CHANGED_LINE.match(new.text)
    if old_sign and new_sign and "\t" not in old.text and old_sign[1] != new_sign[1]:
        return False
    # Rejoining wrapped lines puts spaces into scripts that have none.
    if not (is_code or old.text.isascii()):
        return True
    if "".join(old.text.split()) != "".join(new.text.split()):
        return True  # the markup differs, and the spaces around it may too
    wraps = _ends("".join(line.split()) for line in new.text.split("\n"))
    return _ends(old.text.split()) - wraps == _ends(new.text.split()) - wraps


def _ends(pieces: Iterable[str]) -> set[int]:
    return set(accumulate(map(len, pieces)))
