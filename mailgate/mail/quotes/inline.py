"""Finds the words that a sender has typed into a quote without `>` marks, as Outlook users do.

The quote is read along the mail that it answers, letter by letter. What that mail lacks was typed.
The result counts only if all the rest is that mail, unedited. Otherwise the quote stays material.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import accumulate, groupby
from typing import NamedTuple

from mailgate.mail.model import CUT_NOTE
from mailgate.mail.quotes.history import renderings, sections, unheld
from mailgate.mail.quotes.matching import MIN_RESUME, MailText, Source
from mailgate.mail.quotes.split import join
from mailgate.mail.quotes.targets import with_whole_targets
from mailgate.mail.signature import is_boilerplate, is_delimiter, is_stock, starts_signature

MAX_QUOTE = 300_000  # characters
MAX_SEARCHES = 2000  # for the place of a passage that does not continue the one above it

# Where typing may start within a line: after a sentence, or at a tag such as "[Ann]".
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.?!:\]]\s)(?!\s|<\w+:)|(?<=[。？！])|(?<=\s)(?=\[\w)")
_WORD_END = re.compile(r"\s++(?!<\w+:)")


class _Author(Enum):
    HELD = auto()
    SENDER = auto()
    UNKNOWN = auto()  # a provider's banner or disclaimer, or what follows a cut in our HTML


class _Piece(NamedTuple):
    row: int
    text: str
    author: _Author


class _NoMatch(Exception):
    """The quote is not the held text with words added."""


class Answers(NamedTuple):
    text: str  # the typed words, each run below the quoted lines that it answers
    quoted: str  # what is left of the history


def is_unmarked(quoted: str) -> bool:
    """Whether a history opens with a mail that has no `>` marks. Looks only at its start."""
    lines = [line for line in quoted[:2000].split("\n") if line.strip()][:4]
    return bool(lines) and not any(line.startswith(">") for line in lines)


def inline_answers(quoted: str, held: str) -> Answers | None:
    """`quoted` is a reply's history, and `held` the text of the mail that it answers."""
    if not is_unmarked(quoted) or len(quoted) > MAX_QUOTE:
        return None
    first, *older = [each for each in sections(quoted) if any(map(str.strip, each.given))]
    lines = with_whole_targets(join(first.given[first.marker_length :])).split("\n")
    readings = []
    for rendering in dict.fromkeys((*renderings(held), held)):
        with suppress(_NoMatch):
            readings.append(_Reader(next(sections(rendering)).text).read(lines))
    # In a wrong rendering, some of the held text looks typed.
    pieces = min(readings, key=lambda each: len("".join(_marked(each, _Author.SENDER))), default=[])
    typed = [number for number, each in enumerate(pieces) if each.author is _Author.SENDER]
    if not typed or unheld("\n".join(_marked(pieces, _Author.HELD)), [held]):
        return None
    unknown = [each.text for each in pieces if each.author is _Author.UNKNOWN]
    rest = (line for each in older for line in each.given)
    return Answers(join(_interleaved(pieces[: typed[-1] + 1])), join([*unknown, *rest]))


class _Reader:
    """Follows a quote along one rendering of the held text."""

    def __init__(self, held: list[str]) -> None:
        text = MailText(held, Source.HELD)
        self._letters = text.letters
        self._line_ends = list(accumulate(map(len, text.letters_by_line)))
        self._lines = {
            (end, line.strip()) for end, line in zip(self._line_ends, held, strict=False)
        }
        self._short_lines = {each for each in text.letters_by_line if 0 < len(each) < MIN_RESUME}
        self._has_footer = any(map(is_delimiter, held))
        self._pieces: list[_Piece] = []
        self._last = (0, 0)  # the last piece that matched: its index, and where it starts
        self._position = 0
        self._cut: list[str] = []  # letters of the held text that the quote leaves out
        self._searches = 0

    def read(self, lines: list[str]) -> list[_Piece]:
        for row, line in enumerate(lines):
            if line.startswith(CUT_NOTE[:30]):  # the rest may be wrapped
                self._pieces.append(_Piece(row, "\n".join(lines[row:]), _Author.UNKNOWN))
                break
            if is_boilerplate(line.strip()) or self._continues(row, line):
                continue
            for sentence in filter(None, _SENTENCE_END.split(line)):
                if not (self._continues(row, sentence) or self._resumes(row, sentence)):
                    self._add_typed(row, sentence)
        if not self._position:
            raise _NoMatch
        self._set_aside_disclaimer()
        if self._repeats_cut_text():
            raise _NoMatch
        return self._pieces

    def _repeats_cut_text(self) -> bool:
        """Whether a typed piece may be a changed sentence, or a short line after a cut."""
        cut = " ".join([*self._cut, self._letters[self._position :]])
        typed = {_letters(each.text) for each in self._pieces if each.author is _Author.SENDER}
        ends = (end for each in typed for end in (each[:MIN_RESUME], each[-MIN_RESUME:]))
        return any(end in cut for end in ends if len(end) == MIN_RESUME or end in self._short_lines)

    def _continues(self, row: int, text: str) -> bool:
        """Take a text if it comes next. One without letters may go with the piece above it."""
        if not (letters := _letters(text)):
            marks = text.strip()
            is_held = marks and (is_stock(marks) or (self._position, marks) in self._lines)
            author = _Author.HELD if is_held or not self._pieces else self._pieces[-1].author
            self._pieces.append(_Piece(row, text, author))
            return True
        if not self._letters.startswith(letters, self._position):
            return False
        self._last = len(self._pieces), self._position
        self._pieces.append(_Piece(row, text, _Author.HELD))
        self._position += len(letters)
        return True

    def _resumes(self, row: int, text: str) -> bool:
        """Take a text if it comes after a cut, or if a typed "No" was taken for its "Now"."""
        self._searches += 1
        if self._searches > MAX_SEARCHES:
            raise _NoMatch
        letters, (index, start) = _letters(text), self._last
        is_longer = 0 < self._position - start < len(letters)
        if is_longer and self._letters.startswith(letters, start):
            if self._position in self._line_ends:
                return False
            self._pieces[index] = self._pieces[index]._replace(author=_Author.SENDER)
            self._position = start
            return self._continues(row, text)
        found = self._letters.find(letters, self._position) if len(letters) >= MIN_RESUME else -1
        if found < 0:
            return False
        self._cut.append(self._letters[self._position : found])
        self._position = found
        return self._continues(row, text)

    def _add_typed(self, row: int, text: str) -> None:
        """Take a text as typed, except for a start that completes the held text's line."""
        following = bisect_right(self._line_ends, self._position)
        for end in self._line_ends[following : following + 1]:
            rest = self._letters[self._position : end]
            if _letters(text).startswith(rest):
                gaps = [gap.end() for gap in _WORD_END.finditer(text)]
                after = bisect_right(gaps, len(rest) - 1, key=lambda at: len(_letters(text[:at])))
                if gaps[after:] and _letters(text[: gaps[after]]) == rest:
                    self._continues(row, text[: gaps[after]])
                    text = text[gaps[after] :]
        author = _Author.SENDER if self._position else _Author.UNKNOWN
        self._pieces.append(_Piece(row, text, author))

    def _set_aside_disclaimer(self) -> None:
        """Mail servers append to a mail, and so to the quote. People answer above our footer."""
        is_added = self._has_footer and self._position == len(self._letters)
        for index in range(self._last[0] + 1, len(self._pieces)):
            piece = self._pieces[index]
            if piece.author is _Author.SENDER:
                is_added = is_added or starts_signature(piece.text.strip())
                if is_added:
                    self._pieces[index] = piece._replace(author=_Author.UNKNOWN)


def _letters(text: str) -> str:
    return MailText([text], Source.QUOTE).letters


def _marked(pieces: list[_Piece], author: _Author) -> Iterator[str]:
    """The lines of one author, with `>` on those of the held text."""
    own = (each for each in pieces if each.author is author)
    for _, row in groupby(own, lambda each: each.row):
        line = "".join(each.text for each in row)
        yield (f"> {line}" if author is _Author.HELD else line).rstrip()


def _interleaved(pieces: list[_Piece]) -> Iterator[str]:
    for author, run in groupby(pieces, lambda each: each.author):
        if author is not _Author.UNKNOWN:
            yield from _marked(list(run), author)
