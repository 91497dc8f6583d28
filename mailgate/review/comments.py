"""Splits a reply into comments: each run of the sender's words, with the quoted passage above it.

The input is `Mail.text`. Of the unquoted lines, only the attribution above the first quote and a
signature are left out. Words typed inside a quoted line cannot be told from the quote.
"""

import re
from dataclasses import dataclass
from itertools import groupby

from mailgate.mail import signature
from mailgate.mail.quotes.markers import Lines

MAX_PASSAGE = 12  # lines; code can run on for pages without an empty one
MAX_AROUND = 20_000  # characters of `before` and `after`
MAX_SIGNATURE = 10  # lines; more than that below "--" is taken to be a comment
MAX_ATTRIBUTION = 3  # lines

_QUOTE = re.compile(r" {0,3}>[>\s]*")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})[\w+#.-]*\s*")
_ELLIPSIS = re.compile(r"[\[(<]?(\.\.\.|…)[\])>]?|[\[<]snip[\]>]")  # stands for trimmed text
_OPENS_PASSAGE = re.compile(r"([-*•]|\d+[.)]|#+|@@) \S|\||.* \| ")


@dataclass(frozen=True)
class Comment:
    quote: str  # empty for a comment on the whole file
    text: str
    before: str = ""  # the quoted text on either side, which tells identical passages apart
    after: str = ""


def comments(text: str) -> list[Comment]:
    """The comments in a reply, in order. Several under one passage are joined into one."""
    quoted: list[str] = []
    size = 0
    passage = (0, 0)  # offsets in the quoted lines, once joined
    found: dict[tuple[int, int], list[str]] = {}
    runs = _runs(text)
    for index, (is_quote, lines) in enumerate(runs):
        if is_quote:
            first, last = _last_passage(lines)
            if last:
                passage = size + _length(lines[:first]), size + _length(lines[:last]) - 1
            quoted += lines
            size += _length(lines)
            continue
        if index == len(runs) - 1:
            lines = _without_signature(lines)
        elif index == 0:  # clients put a signature above the quote too, but never between two
            lines = _without_signature(_without_attribution(lines))
        if words := "\n".join(lines).strip():
            found.setdefault(passage, []).append(words)
    whole = "\n".join(quoted)
    return [
        Comment(
            whole[start:end],
            "\n\n".join(words),
            whole[max(0, start - MAX_AROUND) : start],
            whole[end : end + MAX_AROUND] if end else "",
        )
        for (start, end), words in found.items()
    ]


def _runs(text: str) -> list[tuple[bool, list[str]]]:
    """The alternating runs of quoted (True) and unquoted lines, without their quote marks."""
    lines = text.replace("\r\n", "\n").split("\n")
    code = _code_lines(lines)
    marked = []
    for number, line in enumerate(lines):
        prefix = None if number in code else _QUOTE.match(line)
        if prefix:
            line = line[prefix.end() :].rstrip()
            line = "" if _FENCE.fullmatch(line) or _ELLIPSIS.fullmatch(line) else line
        marked.append((bool(prefix), line))
    runs = groupby(marked, key=lambda pair: pair[0])
    return [(is_quote, [line for _, line in run]) for is_quote, run in runs]


def _code_lines(lines: list[str]) -> set[int]:
    """The numbers of the lines in the sender's code fences, where ">" and "--" are just code."""
    fences = [number for number, line in enumerate(lines) if _FENCE.fullmatch(line)]
    pairs = zip(fences[::2], fences[1::2], strict=False)
    return {number for start, end in pairs for number in range(start, end + 1)}


def _length(lines: list[str]) -> int:
    return sum(map(len, lines)) + len(lines)


def _last_passage(lines: list[str]) -> tuple[int, int]:
    """The last paragraph, list item or table row, as a range of lines."""
    last = len(_trimmed(lines))
    first = max(0, last - 1)
    while first > max(0, last - MAX_PASSAGE) and lines[first - 1]:
        if _OPENS_PASSAGE.match(lines[first]):
            break
        first -= 1
    return first, last


def _trimmed(lines: list[str]) -> list[str]:
    """The lines without the blank ones at their end."""
    end = len(lines)
    while end and not lines[end - 1].strip():
        end -= 1
    return lines[:end]


def _without_attribution(lines: list[str]) -> list[str]:
    """The lines above a quote, without the "On DATE, NAME wrote:" at their end."""
    lines = _trimmed(lines)
    above_quote = Lines([*lines, "> quote"])  # some attributions count only above a quote
    for start in range(max(0, len(lines) - MAX_ATTRIBUTION), len(lines)):
        if (marker := above_quote.marker_at(start)) and marker.end == len(lines):
            return lines[:start]
    return lines


def _without_signature(lines: list[str]) -> list[str]:
    """The lines without a signature below "--", or a last line such as "Sent from my phone"."""
    lines = _trimmed(lines)
    code = _code_lines(lines)
    for number in range(max(0, len(lines) - MAX_SIGNATURE - 1), len(lines)):
        line = lines[number]
        if number in code or line.startswith("["):  # a picture's name: it may be the comment
            continue
        if signature.is_delimiter(line) or (number == len(lines) - 1 and signature.is_stock(line)):
            return lines[:number]
    return lines
