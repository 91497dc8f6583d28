"""The comments in a reply: each run of the sender's words, with the quoted passage above it.

The input is `Mail.text`. Of the sender's own lines, only the attribution above the first quote
and a signature are left out. Words typed inside a quote cannot be told from it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

MAX_PASSAGE = 12  # lines; code can run on for pages without an empty one
MAX_AROUND = 20_000  # characters of `before` and `after`
MAX_SIGNATURE = 10  # lines

_QUOTE = re.compile(r" {0,3}>[>\s]*")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})[\w+#.-]*\s*")
_GAP = re.compile(r"[\[(<]?(\.\.\.|…)[\])>]?|[\[<]snip[\]>]|")  # stands for trimmed text
_OPENS_PASSAGE = re.compile(r"([-*•]|\d+[.)]|#+|@@) \S|\|")
_DATE = re.compile(r"(?=.*\d[:.]\d\d)(?=.*(\d{4}|\d/\d+/\d))")
_NAMES_AUTHOR = re.compile(r"@[\w.-]+>|wrote:|schrieb|écrit|escribió|書き|メール")
_PHONE = re.compile(r"Sent from my \w+( \w+)?|Get Outlook for \w+( ?<\S+>)?|\w+から送信")


@dataclass(frozen=True)
class Comment:
    quote: str  # empty for a comment on the whole file
    text: str
    before: str = ""  # the quoted text on either side, which tells identical passages apart
    after: str = ""


def comments(text: str) -> list[Comment]:
    quoted: list[str] = []
    size = 0
    passage = (0, 0)  # offsets in the quoted lines, once joined
    found: dict[tuple[int, int], list[str]] = {}
    runs = [(is_quote, [line for _, line in run]) for is_quote, run in _runs(text)]
    for index, (is_quote, lines) in enumerate(runs):
        if is_quote:
            first, last = _passage(lines)
            if last:
                passage = size + _length(lines[:first]), size + _length(lines[:last]) - 1
            quoted += lines
            size += _length(lines)
        elif words := _words(lines, first=index == 0, last=index == len(runs) - 1):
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


def _runs(text: str) -> Iterator[tuple[bool, Iterator[tuple[bool, str]]]]:
    """Runs of quoted lines without their prefixes, and of the sender's own."""
    lines = text.replace("\r\n", "\n").split("\n")
    code = _code(lines)
    marked = []
    for number, line in enumerate(lines):
        prefix = None if number in code else _QUOTE.match(line)
        if prefix:
            line = line[prefix.end() :].rstrip()
            line = "" if _FENCE.fullmatch(line) or _GAP.fullmatch(line) else line
        marked.append((bool(prefix), line))
    return groupby(marked, key=lambda pair: pair[0])


def _code(lines: list[str]) -> set[int]:
    """The lines in the sender's own fences, where ">" is a prompt and "--" a comment."""
    fences = [number for number, line in enumerate(lines) if _FENCE.fullmatch(line)]
    pairs = zip(fences[::2], fences[1::2], strict=False)
    return {number for start, end in pairs for number in range(start, end)}


def _length(lines: list[str]) -> int:
    return sum(map(len, lines)) + len(lines)


def _passage(lines: list[str]) -> tuple[int, int]:
    """The last paragraph, list item or table row, as a range of lines."""
    last = len(lines)
    while last and not lines[last - 1]:
        last -= 1
    first = max(0, last - 1)
    while first > max(0, last - MAX_PASSAGE) and lines[first - 1]:
        if _OPENS_PASSAGE.match(lines[first]):
            break
        first -= 1
    return first, last


def _words(lines: list[str], *, first: bool, last: bool) -> str:
    if not (first or last):  # nobody signs between two quotes
        return "\n".join(lines).strip()
    lines = "\n".join(lines).rstrip().split("\n")
    if not last:
        lines = "\n".join(lines[: len(lines) - _attribution(lines)]).rstrip().split("\n")
    code = _code(lines)
    for number in range(max(0, len(lines) - MAX_SIGNATURE - 1), len(lines)):
        phone = number == len(lines) - 1 and _PHONE.fullmatch(lines[number])
        if phone or (lines[number].rstrip() == "--" and number not in code):
            del lines[number:]
            break
    return "\n".join(lines).strip()


def _attribution(lines: list[str]) -> int:
    """How many of the last lines say "On DATE, NAME wrote:", in any language."""
    if not lines[-1].endswith((":", "：")):
        return 0
    for count in (1, 2):
        line = " ".join(lines[-count:])[-400:]
        if _DATE.match(line) and (_NAMES_AUTHOR.search(line) or line.count(",") > 1):
            return count
    return int(bool(re.fullmatch(r"\S+( <\S+>)? wrote:", lines[-1][:400])))
