"""Anchors: where in a file a comment belongs, in a form that can be found again after edits.

An anchor is a JSON object, made against the version that was mailed. Its `kind` is one of:

- `file`: the whole file.
- `text`: a `quote`, with `prefix`, `suffix`, and whether it was known to be `unique`. With
  `excerpt`, it was made from a diff's hunk and not from the whole file.
- `element`: the same in the visible text of HTML, with the `selector`, `label` and `text` of the
  element in which the quote ends. With a `tag`, it is of one element that was clicked in a
  browser, and which may have no text: see `elements.py`.
- `unplaced`: a `quote` that has no single place. The `reason` is `missing` (not in the file),
  `ambiguous`, or `removed` (on the old side of a diff).

Line numbers are never stored. A passage that is gone, reworded or ambiguous is `orphaned`.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from mailgate.mail.diff import GAP, START, files_in, path_of
from mailgate.mail.sanitize import clipped, sanitize
from mailgate.review.comments import Comment
from mailgate.review.elements import Elements
from mailgate.review.passages import CONTEXT, Normalized, Span, describe, find_again, find_quote

if TYPE_CHECKING:
    from mailgate.mail.parse.elements import Block

Anchor = dict[str, Any]

MAX_ELEMENT_TEXT = 500
HUNK_CONTEXT = 2 * CONTEXT

_FILE_HEAD = re.compile(
    r"^(?:diff .*\n(?:[a-z].*\n){0,6})?--- (?P<old>.+)\n\+\+\+ (?P<new>.+)\n(?=@@)", re.MULTILINE
)


def quotable(document: str, *, html: bool) -> str:
    """The text to mail for the reader to quote. For HTML, each visible block is a paragraph."""
    return _visible(document, html)[0]


def anchor(document: str, comment: Comment, *, html: bool, markdown: bool = False) -> Anchor:
    """The anchor for a comment on this version of a document."""
    if not comment.quote.strip():
        return {"kind": "file"}
    text, elements = _visible(document, html)
    spans = find_quote(text, comment, markdown=markdown)
    if len(spans) != 1:
        return _unplaced(comment.quote, "ambiguous" if spans else "missing")
    made = _text_anchor(text, spans[0], CONTEXT)
    if html and made["kind"] == "text":
        made |= _element(_Blocks(elements).within(spans[0])[-1])
    return made


def in_lines(document: str, first: int, last: int, selected: Comment, *, markdown: bool) -> Anchor:
    """The anchor for words selected within some lines, or else for those lines as a whole."""
    text = quotable(document, html=False)
    lines = text.split("\n")
    start = sum(map(len, lines[: first - 1])) + first - 1
    part = "\n".join(lines[first - 1 : last]).rstrip()
    if not part:
        return _unplaced(selected.quote, "missing")
    spans = find_quote(part, selected, markdown=markdown)
    begin, end = spans[0] if len(spans) == 1 else (0, len(part))
    return _text_anchor(text, (start + begin, start + end), CONTEXT)


def resolve(anchor: Anchor, document: str, *, html: bool) -> Anchor:
    """The anchor with its `state` in this version, plus `line` and `end_line` if it is attached."""
    return Version(document, html=html).resolve(anchor)


class Version:
    """One version of a document, which is parsed once for any number of anchors."""

    def __init__(self, document: str, *, html: bool) -> None:
        self._document, self._html = document, html

    @cached_property
    def _parsed(self) -> tuple[str, Normalized, "_Blocks"]:
        text, blocks = _visible(self._document, self._html)
        return text, Normalized(text), _Blocks(blocks)

    @cached_property
    def _elements(self) -> Elements:
        return Elements(self._document)

    def resolve(self, anchor: Anchor) -> Anchor:
        anchor = {key: value for key, value in anchor.items() if key not in ("line", "end_line")}
        if anchor["kind"] == "file":
            last = sanitize(self._document).removesuffix("\n").count("\n") + 1
            return anchor | {"state": "attached", "line": 1, "end_line": last}
        if anchor["kind"] == "unplaced":
            return anchor | {"state": "orphaned"}
        if "tag" in anchor:
            if not (node := self._elements.find(anchor)):
                return anchor | {"state": "orphaned"}
            place = {"selector": node.selector, "line": node.line, "end_line": node.end_line}
            return anchor | place | {"state": "attached"}
        text, normalized, blocks = self._parsed
        described = (anchor[key] for key in ("prefix", "quote", "suffix", "unique"))
        span = find_again(normalized, *described, excerpt=anchor.get("excerpt", False))
        if not span:
            return anchor | {"state": "orphaned"}
        if self._html:
            found = blocks.within(span)
            anchor |= _element(found[-1])
            first, last = found[0].line, found[-1].end_line
        else:
            first, last = (text.count("\n", 0, offset) + 1 for offset in span)
        return anchor | {"state": "attached", "line": first, "end_line": last}


def in_diff(diff: str, comment: Comment) -> tuple[str, Anchor] | None:
    """The path of the file commented on, and an anchor in its new side.

    `diff` is a patch, which was mailed with numbered lines, or an answer with unified diffs in it.
    None if the quote has no single place there. The path is as the diff gives it: check it before
    opening it.
    """
    if diff.startswith(START):
        # Without its bullet, an item in the list of changed files is that file's heading.
        unlisted = replace(comment, quote=re.sub(r"\A[-*•] (?=\S)", "", comment.quote))
        if place := _in_hunks(*_numbered(diff), unlisted):
            return place
    diff = quotable(diff, html=False)
    return _in_hunks(diff, _hunks(diff), comment)


def _in_hunks(diff: str, hunks: Iterable["_Hunk"], comment: Comment) -> tuple[str, Anchor] | None:
    spans = find_quote(diff, comment)
    if len(spans) != 1:
        return None
    start, end = spans[0]
    hunk = next((h for h in hunks if h.start < end <= h.end), None)
    if hunk is None:
        return None
    touched = [(at, line) for at, line in hunk.lines if at < end and at + len(line) > start]
    if not touched:
        return hunk.path, {"kind": "file"}
    # Of the passage, the comment is about the last run of added, removed or unchanged lines, as
    # far up as an empty line.
    while len(touched) > 1 and touched[-1][1].isspace():
        end = touched.pop()[0]
    sign = touched[-1][1][0]
    apart = (at + len(line) for at, line in touched if line[0] != sign or line.isspace())
    start = max([start, *apart])
    if sign == "-":
        removed = (line for at, line in touched if at + len(line) > start)
        return hunk.path, _unplaced("".join(removed).strip("\n"), "removed")
    kept = [(at + 1, line[1:]) for at, line in hunk.lines if line[0] != "-"]
    new = "".join(line for _, line in kept)
    first, last = (sum(len(line[: max(0, to - at)]) for at, line in kept) for to in (start, end))
    made = _text_anchor(new, (first, last), HUNK_CONTEXT)
    if made["kind"] == "text":
        made["unique"] = False  # the same passage may also stand outside the hunk
        made["excerpt"] = True
    return hunk.path, made


def _visible(document: str, html: bool) -> tuple[str, list["Block"]]:
    if not html:
        return sanitize(document).removeprefix("\ufeff"), []
    from mailgate.mail.parse.elements import blocks  # loads lxml

    elements = blocks(document)
    return "\n\n".join(block.text for block in elements), elements


class _Blocks:
    """The blocks of an HTML file, by their offsets in its visible text."""

    def __init__(self, blocks: list["Block"]) -> None:
        self._blocks = blocks
        self._starts = [0, *accumulate(len(block.text) + 2 for block in blocks)]

    def within(self, span: Span) -> list["Block"]:
        first = bisect_right(self._starts, span[0]) - 1
        return self._blocks[first : bisect_left(self._starts, span[1])]


def _element(block: "Block") -> Anchor:
    text = clipped(block.text, MAX_ELEMENT_TEXT)
    return {"kind": "element", "selector": block.selector, "label": block.label, "text": text}


def _text_anchor(text: str, span: Span, context: int) -> Anchor:
    described = describe(text, span, context)
    if described is None:
        return _unplaced(text[span[0] : span[1]], "ambiguous")
    prefix, quote, suffix, unique = described
    return {"kind": "text", "quote": quote, "prefix": prefix, "suffix": suffix, "unique": unique}


def _unplaced(quote: str, reason: str) -> Anchor:
    return {"kind": "unplaced", "quote": quote, "reason": reason}


@dataclass
class _Hunk:
    """One hunk of a diff. Its offsets include the header lines above it."""

    path: str
    start: int
    end: int
    lines: list[tuple[int, str]]  # each line's offset, and its text with sign and line end


def _hunks(diff: str) -> Iterator[_Hunk]:
    """The hunks in a text. Counts in "@@" lines are ignored, as models often get them wrong."""
    heads = list(_FILE_HEAD.finditer(diff))
    stops = [head.start() for head in heads[1:]] + [len(diff)]
    for head, stop in zip(heads, stops, strict=False):
        path = path_of(head["old"] if head["new"].startswith("/dev/null") else head["new"])
        hunk = _Hunk(path, head.start(), head.end(), [])
        for line in diff[head.end() : stop].split("\n"):
            if line.startswith("@@") and hunk.lines:
                yield hunk
                hunk = _Hunk(path, hunk.end, hunk.end, [])
            elif line[:1] in " +-":
                hunk.lines.append((hunk.end, f"{line or ' '}\n"))
            elif line[0] not in "@\\":
                break
            hunk.end = min(hunk.end + len(line) + 1, stop)
        yield hunk


def _numbered(patch: str) -> tuple[str, list[_Hunk]]:
    """A patch as mails show it, and the hunks in that text."""
    texts, hunks, size = [], [], 0
    for file in files_in(patch):
        texts.append(f"{file.heading()}\n")
        hunks.append(_Hunk(file.path, size, size + len(texts[-1]), []))
        size += len(texts[-1])
        for margin, text in () if file.generated else file.lines():
            if margin:
                hunks[-1].lines.append((size + len(margin), f"{text}\n"))
            elif text.startswith(GAP):
                hunks.append(_Hunk(file.path, size, size, []))
            texts.append(f"{margin}{text}\n")
            hunks[-1].end = size = size + len(texts[-1])
    return "".join(texts), hunks
