"""Tells a line break that a sender added to quoted code from one that a client's wrapping added.

A client breaks a line only where the next word does not fit. Any other break is an edit.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise

from mailgate.mail.quotes.indentation import Line

MIN_WIDTH = 50  # columns; assumed unless the quote's prose is wrapped to fewer
SLACK = 8  # columns; some clients let a line be longer than those that they wrap

_WORD = re.compile(r"(\S+)(\s*)")


class Wrapping:
    """The lines of a quote, and the width to which a client may have wrapped them."""

    def __init__(
        self, lines: Sequence[Line], removed: Mapping[int, int], *, wraps_prose: bool
    ) -> None:
        """`removed` gives, by row, how many characters of the mail `lines` lack."""
        self._lines, self._removed = lines, removed
        self._unspaced = ["".join(line.text.split()) for line in lines]
        filled = [row for row, text in enumerate(self._unspaced) if text]
        self._below = dict(pairwise([*filled, len(lines)]))
        self._above = {below: row for row, below in self._below.items()}
        # A single word cannot be wrapped, and taking out a target may have joined two lines.
        wrappable = (lines[row] for row in filled if " " in lines[row].text and row not in removed)
        longest = max((len(line.indent + line.text) for line in wrappable), default=0)
        self._width = max(longest - SLACK, 0 if wraps_prose else MIN_WIDTH)

    def explains(self, code: Iterable[tuple[Line, int | None]]) -> bool:
        """Whether wrapping explains each break within these held lines.

        Each comes with the row of its first letter in the quote, or None if it has no letter.
        """
        following = len(self._lines)
        for line, lettered in code:
            text = "".join(line.text.split())
            starts = [following]
            if lettered is not None:  # marks before the first letter may be on the line above
                starts += [self._above.get(lettered, lettered), lettered]
            readings = (self._read(text, start) for start in starts)
            length, rows = max(readings, key=lambda reading: reading[0])
            if not rows:
                continue
            following = self._below[rows[-1]]
            if length < len(text) or len(rows) > 1:
                broken = rows if length < len(text) else rows[:-1]
                if not self._is_wrapped(line, broken):
                    return False
        return True

    def _read(self, text: str, row: int) -> tuple[int, list[int]]:
        """Return how much of `text` the quote has from this row on, and in which rows."""
        length, rows = 0, []
        while row < len(self._lines) and text.startswith(self._unspaced[row], length):
            length += len(self._unspaced[row])
            rows.append(row)
            row = self._below[row]
        return length, rows

    def _is_wrapped(self, held: Line, broken: list[int]) -> bool:
        """Whether each of these rows, which hold the start of a held line, is full."""
        words = _WORD.findall(held.text)
        ends = accumulate(len(word) for word, _ in words)
        spaces = {end: space for end, (_, space) in zip(ends, words, strict=True)}
        end = 0
        for row in broken:
            end += len(self._unspaced[row])
            # Wrapping a wrapped line again leaves its last word on a line of its own.
            is_leftover = row != broken[0] and " " not in self._lines[row].text
            if not is_leftover and self._next_word_fits(row, spaces.get(end, "")):
                return False
        return True

    def _next_word_fits(self, row: int, space: str) -> bool:
        line, below = self._lines[row], self._below[row]
        if below == len(self._lines):
            return False
        joined = (line.indent + line.text + space + self._lines[below].text.split()[0]).expandtabs()
        columns = sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in joined)
        removed = sum(self._removed.get(each, 0) for each in range(row, below + 1))
        return columns + removed <= self._width
