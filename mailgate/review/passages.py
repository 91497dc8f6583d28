"""Finding a passage in a text, however either was wrapped or indented.

Texts are compared without their white space, which also serves scripts that wrap anywhere, such
as Japanese. Nothing is matched by likeness: in doubt, a passage is not found.
"""

import re
from bisect import bisect_right
from itertools import accumulate

from mailgate.review.comments import Comment

Span = tuple[int, int]

CONTEXT = 32  # characters kept on each side; here and below, white space does not count
MAX_CONTEXT = 8192  # twins that are alike for longer cannot be told apart
MAX_TWINS = 2000
TELLING = 12  # so many characters do not agree by chance
DISTINCT = 40  # a passage this long is itself wherever it turns up

_SPACE = r"\s\u200b\ufeff"
# A rewrapped Markdown quotation moves its marks.
_IN_FILES = re.compile(rf"^[>{_SPACE}]+|[{_SPACE}]+")
# Quoting adds ">", and turning HTML into text adds escapes and code marks.
_IN_QUOTES = re.compile(rf"[>\\`{_SPACE}]+")


class _Squeezed:
    """A text without what is to be ignored. Spans are in `text` unless called original."""

    def __init__(self, original: str, ignored: re.Pattern[str] = _IN_FILES) -> None:
        self._ignored = ignored
        self._lines = original.split("\n")
        squeezed = [ignored.sub("", line) for line in self._lines]
        self._starts = [0, *accumulate(map(len, squeezed))]
        self._original_starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        self.text = "".join(squeezed)

    def find(self, passage: str) -> list[Span]:
        """Every place; one more than `MAX_TWINS` at most."""
        spans: list[Span] = []
        start = -1
        while passage and len(spans) <= MAX_TWINS:
            if (start := self.text.find(passage, start + 1)) < 0:
                break
            spans.append((start, start + len(passage)))
        return spans

    def before(self, span: Span, size: int) -> str:
        return self.text[max(0, span[0] - size) : span[0]]

    def after(self, span: Span, size: int) -> str:
        return self.text[span[1] : span[1] + size]

    def whole_lines(self, span: Span) -> bool:
        return all(self._starts[bisect_right(self._starts, at) - 1] == at for at in span)

    def original(self, span: Span) -> Span:
        return self._original(span[0]), self._original(span[1] - 1) + 1

    def offset(self, original: int) -> int:
        line = bisect_right(self._original_starts, original) - 1
        head = self._lines[line][: original - self._original_starts[line]]
        return self._starts[line] + len(self._ignored.sub("", head))

    def _original(self, offset: int) -> int:
        line = bisect_right(self._starts, offset) - 1
        column = offset - self._starts[line]
        for gap in self._ignored.finditer(self._lines[line]):
            if gap.start() > column:
                break
            column += len(gap[0])
        return self._original_starts[line] + column


def quoted(document: str, comment: Comment) -> list[Span]:
    """Where the comment's quote stands: nowhere, in one place, or in two that fit equally."""
    text = _Squeezed(document, _IN_QUOTES)
    lines = [_IN_QUOTES.sub("", line) for line in comment.quote.split("\n")]
    before, after = (_IN_QUOTES.sub("", side) for side in (comment.before, comment.after))
    for skipped in range(len(lines)):  # our own title may have run into the first paragraph
        passage = "".join(lines[skipped:])
        spans = text.find(passage)
        if skipped and len(passage) < DISTINCT:
            spans = list(filter(text.whole_lines, spans))
        if spans:
            best = _best(text, spans, before + "".join(lines[:skipped]), after)
            return [_with_marks(document, text.original(span)) for span in best]
    return []


def _best(text: _Squeezed, spans: list[Span], before: str, after: str) -> list[Span]:
    """The place whose surroundings were quoted too."""
    if not 1 < len(spans) <= MAX_TWINS:
        return spans[:2]
    ranked = []
    for span in spans:
        left, right = text.before(span, len(before)), text.after(span, len(after))
        agreed = _alike(left[::-1], before[::-1]) + _alike(right, after)
        ranked.append((agreed, agreed == len(left) + len(right), span))
    (most, wholly, best), (next_most, _, second) = sorted(ranked, reverse=True)[:2]
    return [best] if most - next_most >= (1 if wholly else TELLING) else [best, second]


def _alike(one: str, other: str) -> int:
    """For how many characters they start alike."""
    return bisect_right(range(1, len(one) + 1), False, key=lambda n: one[:n] != other[:n])


def _with_marks(document: str, span: Span) -> Span:
    start, end = span
    while start and document[start - 1] in "\\`":
        start -= 1
    while end < len(document) and document[end] in ">\\`":
        end += 1
    return start, end


def describe(
    document: str, original: Span, context: int = CONTEXT
) -> tuple[str, str, str, bool] | None:
    """Prefix, quote, suffix, and whether the quote is unique; None if it has a perfect twin.

    Each side alone tells the passage from every twin. Otherwise deleting it could slide a twin
    into its surroundings.
    """
    text = _Squeezed(document)
    span = text.offset(original[0]), text.offset(original[1])
    twins = [twin for twin in text.find(text.text[span[0] : span[1]]) if twin != span]
    sizes = []
    for side in (text.before, text.after):
        size = context
        while size <= MAX_CONTEXT and side(span, size) in (side(twin, size) for twin in twins):
            size *= 2
        sizes.append(size)
    if max(sizes) > MAX_CONTEXT or len(twins) >= MAX_TWINS or span[0] == span[1]:
        return None
    start, end = original
    first, last = text.original(
        (max(0, span[0] - sizes[0]), min(len(text.text), span[1] + sizes[1]))
    )
    return document[first:start], document[start:end], document[end:last], not twins


def find_again(document: str, prefix: str, quote: str, suffix: str, unique: bool) -> Span | None:
    """Where a described passage is now, if that is beyond doubt."""
    text = _Squeezed(document)
    was = _Squeezed(prefix + quote + suffix)  # as one, since a line's start matters
    old = was.offset(len(prefix)), was.offset(len(prefix + quote))
    before, passage, after = was.text[: old[0]], was.text[old[0] : old[1]], was.text[old[1] :]
    spans = text.find(passage)
    if len(spans) > MAX_TWINS:
        return None

    def sides(span: Span, size: int) -> int:
        """How many sides are as they were. An empty one was the edge of the file."""
        left, right = before[-size:], after[:size]
        return (text.before(span, len(left) or 1) == left) + (
            text.after(span, len(right) or 1) == right
        )

    found = [span for span in spans if sides(span, MAX_CONTEXT) == 2]
    if unique and not found:
        if len(spans) != 1:
            found = [span for span in spans if sides(span, CONTEXT)]
        elif (
            len(passage) >= DISTINCT
            or sides(spans[0], TELLING)
            or (was.whole_lines(old) and text.whole_lines(spans[0]))
        ):
            found = spans
    return text.original(found[0]) if len(found) == 1 else None
