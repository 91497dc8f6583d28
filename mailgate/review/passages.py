"""Finds a passage in a text, however either was wrapped or indented.

Texts are compared without their white space, which also serves scripts that wrap anywhere, such
as Japanese. There is no fuzzy matching: an ambiguous passage counts as not found.
"""

import re
from bisect import bisect_right
from itertools import accumulate

from mailgate.review.comments import Comment

Span = tuple[int, int]

CONTEXT = 32  # characters kept on each side; here and below, white space does not count
MAX_CONTEXT = 8192  # duplicates whose surroundings agree for longer cannot be told apart
MAX_MATCHES = 2000
SIGNIFICANT = 12  # this many characters do not agree by chance
DISTINCT = 40  # a passage this long is recognised without its surroundings

_SPACE = r"\s\u200b\ufeff"
# What comparisons ignore. Rewrapping a Markdown quotation moves its ">" marks.
_IN_FILES = re.compile(rf"^[>{_SPACE}]+|[{_SPACE}]+")
# Quoting adds ">", and turning HTML into text adds escapes and code marks.
_IN_QUOTES = re.compile(rf"[>\\`{_SPACE}]+")
# Rendering Markdown changes all marks, the numbers of lists, and how links and images are shown.
_IN_MARKDOWN = re.compile(
    r"^[> \t]*+(?:\d{1,9}[.)](?!\S)|(?:`{3,}|~{3,})[\w+#-]*+$)"
    r"|(?:https?|mailto|cid):[!-(*-;=?-~]*+|\[[Ii]mage\b|<br ?/?>|&#?\w{2,8};|[\W_]",
    re.MULTILINE,
)


class Normalized:
    """A text without the ignored characters. Spans are offsets in `text` unless named original."""

    def __init__(self, original: str, ignored: re.Pattern[str] = _IN_FILES) -> None:
        self._ignored = ignored
        self._lines = original.split("\n")
        stripped = [ignored.sub("", line) for line in self._lines]
        self._starts = [0, *accumulate(map(len, stripped))]
        self._original_starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        self.text = "".join(stripped)

    def find(self, passage: str) -> list[Span]:
        """The occurrences of a passage. Stops after one more than `MAX_MATCHES`."""
        spans: list[Span] = []
        start = -1
        while passage and len(spans) <= MAX_MATCHES:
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


def words_of(markdown: str) -> str:
    """The letters and digits of a Markdown text, which are the same once it is rendered."""
    return _IN_MARKDOWN.sub("", markdown)


def find_quote(document: str, comment: Comment, *, markdown: bool = False) -> list[Span]:
    """The places of a comment's quote: none, the best one, or two that fit equally well.

    The quote of a `markdown` document may be of its source or of its rendered form.
    """
    if markdown and (spans := _find(document, comment, _IN_MARKDOWN)):
        return [_with_markup(document, span) for span in spans]
    return [_with_marks(document, span) for span in _find(document, comment, _IN_QUOTES)]


def _find(document: str, comment: Comment, ignored: re.Pattern[str]) -> list[Span]:
    text = Normalized(document, ignored)
    lines = [ignored.sub("", line) for line in comment.quote.split("\n")]
    before, after = (ignored.sub("", side) for side in (comment.before, comment.after))
    for skipped in range(len(lines)):  # our own title may have run into the first paragraph
        passage = "".join(lines[skipped:])
        spans = text.find(passage)
        if skipped and len(passage) < DISTINCT:
            spans = list(filter(text.whole_lines, spans))
        if spans:
            best = _best(text, spans, before + "".join(lines[:skipped]), after)
            return [text.original(span) for span in best]
    return []


def _best(text: Normalized, spans: list[Span], before: str, after: str) -> list[Span]:
    """The occurrence whose surroundings best match the quoted ones; two if there is a tie."""
    if not 1 < len(spans) <= MAX_MATCHES:
        return spans[:2]
    ranked = []
    for span in spans:
        left, right = text.before(span, len(before)), text.after(span, len(after))
        agreed = _common_length(left[::-1], before[::-1]) + _common_length(right, after)
        ranked.append((agreed, agreed == len(left) + len(right), span))
    (most, is_exact, best), (next_most, _, second) = sorted(ranked, reverse=True)[:2]
    lead_needed = 1 if is_exact else SIGNIFICANT
    return [best] if most - next_most >= lead_needed else [best, second]


def _common_length(one: str, other: str) -> int:
    """The length of the common prefix, by binary search."""
    return bisect_right(range(1, len(one) + 1), False, key=lambda n: one[:n] != other[:n])


def _with_marks(document: str, span: Span) -> Span:
    """The span, widened over the marks at its ends that the comparison ignored."""
    start, end = span
    while start and document[start - 1] in "\\`":
        start -= 1
    while end < len(document) and document[end] in ">\\`":
        end += 1
    return start, end


def _with_markup(document: str, span: Span) -> Span:
    """The span, widened to the start and the end of its lines where only markup is in the way."""
    start, end = span
    head = document[document.rfind("\n", 0, start) + 1 : start]
    tail = document[end:].partition("\n")[0]
    if not _IN_MARKDOWN.sub("", head):
        start -= len(head.lstrip("> \t"))
    if not _IN_MARKDOWN.sub("", tail):
        end += len(tail.rstrip())
    return start, end


def describe(
    document: str, original: Span, context: int = CONTEXT
) -> tuple[str, str, str, bool] | None:
    """Prefix, quote, suffix, and whether the quote is unique. None if no context identifies it.

    Prefix and suffix are each long enough to tell the passage from every duplicate. Otherwise,
    after the passage was deleted, a duplicate next to it could be taken for it.
    """
    text = Normalized(document)
    span = text.offset(original[0]), text.offset(original[1])
    others = [other for other in text.find(text.text[span[0] : span[1]]) if other != span]
    sizes = []
    for side in (text.before, text.after):
        size = context
        while size <= MAX_CONTEXT and side(span, size) in (side(other, size) for other in others):
            size *= 2
        sizes.append(size)
    if max(sizes) > MAX_CONTEXT or len(others) >= MAX_MATCHES or span[0] == span[1]:
        return None
    start, end = original
    first, last = text.original(
        (max(0, span[0] - sizes[0]), min(len(text.text), span[1] + sizes[1]))
    )
    return document[first:start], document[start:end], document[end:last], not others


def find_again(
    text: Normalized, prefix: str, quote: str, suffix: str, unique: bool, *, excerpt: bool
) -> Span | None:
    """Where a passage from `describe` is now. None if it is gone or ambiguous.

    `excerpt` says that only a part of the document was described.
    """
    was = Normalized(prefix + quote + suffix)  # together: ">" is ignored only at a line's start
    old = was.offset(len(prefix)), was.offset(len(prefix + quote))
    before, passage, after = was.text[: old[0]], was.text[old[0] : old[1]], was.text[old[1] :]
    spans = text.find(passage)
    if len(spans) > MAX_MATCHES:
        return None

    def sides(span: Span, size: int) -> int:
        """How many of the two sides are unchanged. An empty one was the edge of what was seen."""
        edge = 0 if excerpt and (before or after) else 1  # beyond an excerpt, the file goes on
        left, right = before[-size:], after[:size]
        same_left = text.before(span, len(left) or edge) == left
        same_right = text.after(span, len(right) or edge) == right
        return [same_left, same_right].count(True)

    found = [span for span in spans if sides(span, MAX_CONTEXT) == 2]
    if unique and not found:
        if len(spans) != 1:
            found = [span for span in spans if sides(span, CONTEXT)]
        elif (
            len(passage) >= DISTINCT
            or sides(spans[0], SIGNIFICANT)
            or (was.whole_lines(old) and text.whole_lines(spans[0]))
        ):
            found = spans
    return text.original(found[0]) if len(found) == 1 else None
