"""Splits a mail's text into the sender's words, forwarded mail and trailing history.

Every line goes to exactly one of the three. It counts as the sender's unless something shows that
it is someone else's. A mail that is not quoted with `>` has no visible end, so it runs to the last
line.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from itertools import groupby, takewhile
from typing import NamedTuple

from mailgate.mail.quotes.markers import Lines, QuoteMarker, may_be_marker, split_off_marker
from mailgate.mail.signature import starts_signature

MAX_EXCERPT = 5  # lines; a longer quote at the end is history even without a marker

_WIRE_DATE = re.compile(r"Date: .{0,30}\d:\d\d:\d\d [+-]\d{4}")
_FENCE = re.compile(r" {0,3}(```|~~~)[^`]*$")
_PROMPT = re.compile(r">>>(?: (?!>)|$)")


class Purpose(Enum):
    """What a mail is, according to its header."""

    NEW = auto()
    REPLY = auto()
    FORWARD = auto()


class Split(NamedTuple):
    text: str
    forwarded: str
    quoted: str


def split(body: str, purpose: Purpose, attached: bool = False) -> Split:
    """Split a body. `attached` says that the mail has another mail attached."""
    lines = _lines(body)
    own: list[int] = []
    forwarded: list[int] = []
    quoted: list[int] = []
    introductions: set[int] = set()
    code = _code(lines)
    forwarding = False  # within a forward that is marked with ">"
    last_marked = max((i for i, marked in enumerate(lines.quoted) if marked), default=0)
    unmarked = sum(bool(line) for i, line in enumerate(lines.bare) if not lines.quoted[i])
    index = 0
    while index < len(lines):
        marked = lines.quoted[index] and index not in code
        # Within a quote, a marker belongs to the mail that is being quoted.
        inside = marked and (
            introductions or (index and lines.quoted[index - 1] and lines.bare[index - 1])
        )
        marker = (
            None if inside or index in code else lines.marker_at(index, purpose is Purpose.FORWARD)
        )
        # Ignore a guessed marker in a new mail, or if it is the only unquoted text.
        if not marker or (
            marker.guessed and (purpose is Purpose.NEW or unmarked == marker.end - index)
        ):
            # An unquoted line in the middle of a quoted forward lost its ">" in wrapping.
            runs_on = index < last_marked and forwarded[-1:] == [index - 1]
            theirs = forwarding and (marked or (runs_on and lines.bare[index]))
            (forwarded if theirs else own).append(index)
            index += 1
            continue
        is_forward, end = marker.forward or purpose is Purpose.FORWARD, marker.end
        if _marked(lines, index, marker, is_forward):
            forwarding = is_forward
            begun = len(own)  # quoted lines directly above the marker belong to the forward too
            while forwarding and marked and begun and lines.quoted[own[begun - 1]]:
                begun -= 1
            forwarded.extend(own[begun:])
            del own[begun:]
            (forwarded if forwarding else own).extend(range(index, end))
            introductions.update(range(index, end))
        elif (
            marker.forward
            or (is_forward and (marker.certain or lines.quoted[index]))
            or (purpose is Purpose.NEW and marker.complete and not _is_sample(lines, index, marker))
        ):
            end = _end_of_forward(lines, index)
            forwarded.extend(range(index, end))
        elif marker.certain and (
            purpose is Purpose.REPLY or (marker.titled and (marker.fields or marker.addressed))
        ):
            end = len(lines)
            quoted.extend(range(index, end))
        else:
            own.extend(range(index, end))
        index = end
    if purpose is Purpose.FORWARD and not forwarded and not attached:
        # The forwarded mail must be in the body, so accept any sign of where it starts.
        hints = (i for i in own if lines.quoted[i] or may_be_marker(lines.bare[i]))
        start = next(hints, len(own))
        own, forwarded = own[:start], own[start:]
    elif purpose is not Purpose.FORWARD:
        pasted = code | (_prompts(lines) - introductions)
        own, trailing = _cut_trailing(lines, own, introductions, pasted, purpose)
        quoted = trailing + quoted

    def shown(i: int) -> str:
        # Quote an attribution, so that it is not read as the sender's first line.
        mark = "> " if i in introductions and not lines.quoted[i] and lines.bare[i] else ""
        return mark + lines.given[i]

    # Apple Mail quotes its attribution. Unquote it, so that all clients' history starts alike.
    opening = set(takewhile(lambda i: i in introductions or not lines.bare[i], quoted))
    return Split(
        join(map(shown, own)),
        join(lines.given[i] for i in forwarded),
        join(lines.given[i].lstrip("> ") if i in opening else lines.given[i] for i in quoted),
    )


def looks_forwarded(body: str) -> bool:
    """Whether the first mail in a text is laid out as a forward, and not as a reply's quote."""
    lines = _lines(body)
    code = _code(lines)
    for index in range(len(lines)):
        if index not in code and (marker := lines.marker_at(index)):
            marked = _marked(lines, index, marker, is_forward=False)
            if marked or marker.certain or marker.forward:
                return marker.forward or marker.fields or not marked
    return False


def author_in_header(history: str) -> str | None:
    """Return the From of the header fields with which a history opens, if it does."""
    lines = Lines(history.split("\n", 40)[:40])
    marker = lines.marker_at(0)
    return marker.author if marker and marker.fields else None


def join(lines: Iterable[str]) -> str:
    """Join lines, dropping blank ones at both ends. The first line keeps its indentation."""
    text = "\n".join(lines).rstrip()
    return text[text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1 :]


def _lines(body: str) -> Lines:
    return Lines([piece for line in body.split("\n") for piece in split_off_marker(line)])


def _code(lines: Lines) -> set[int]:
    """Return the indexes of fenced code, which is never taken for a quote."""
    fences = [index for index, line in enumerate(lines.given) if _FENCE.match(line)]
    if len(fences) % 2:  # one is left open, and would pair with a fence in the mail below
        return set()
    return {i for n in range(0, len(fences), 2) for i in range(fences[n], fences[n + 1] + 1)}


def _prompts(lines: Lines) -> set[int]:
    """Return the indexes of Python's `>>>` prompts. A real quote has lines with fewer `>` too."""
    runs = (list(run) for _, run in groupby(range(len(lines)), lines.quoted.__getitem__))
    return {i for run in runs if all(_PROMPT.match(lines.given[i]) for i in run) for i in run}


def _marked(lines: Lines, start: int, marker: QuoteMarker, is_forward: bool) -> bool:
    """Whether the mail that a marker introduces is marked with `>`, so that its end can be seen."""
    following = lines.next_nonblank(marker.end)
    if following < len(lines) and lines.quoted[following]:
        # A quote below unquoted header fields is inside the other mail, which is unquoted.
        return lines.quoted[marker.end - 1] or not marker.fields
    return lines.quoted[start] and not is_forward


def _is_sample(lines: Lines, start: int, marker: QuoteMarker) -> bool:
    """Whether a whole header is a pasted sample, and not Outlook's forward under a new subject.

    A sample starts the mail or follows a colon. Its Date comes last or is in RFC 5322's format.
    """
    above = next((lines.bare[i] for i in range(start - 1, -1, -1) if lines.bare[i]), "")
    fields = lines.bare[start : marker.end]
    raw = fields[-1].startswith("Date:") or any(map(_WIRE_DATE.match, fields))
    return raw and (not above or above.endswith((":", "：")))


def _end_of_forward(lines: Lines, start: int) -> int:
    """Return where a forward ends. Only Mutt marks that; use its last mark, as forwards nest."""
    if lines.given[start].startswith("----- Forwarded message from "):
        for index in range(len(lines) - 1, start, -1):
            if lines.given[index].rstrip() == "----- End forwarded message -----":
                return index + 1
    return len(lines)


def _cut_trailing(
    lines: Lines, own: list[int], introductions: set[int], code: set[int], purpose: Purpose
) -> tuple[list[int], list[int]]:
    """Split `own` into the lines to keep and the last quote, unless the sender refers to it."""

    def typed(i: int) -> bool:
        return bool(lines.bare[i]) and (i in code or not (lines.quoted[i] or i in introductions))

    end = len(own)
    while end and (typed(own[end - 1]) or not lines.given[own[end - 1]].strip()):
        end -= 1
    start = end
    while start and not typed(own[start - 1]):
        start -= 1
    above = lines.bare[own[start - 1]] if start else ""
    interleaved = any(lines.quoted[i] and i not in code for i in own[:start])
    opening = next((n for n in range(start, end) if own[n] in introductions), start)
    pasted = any(lines.bare[i] for i in own[start:opening])
    if pasted and not interleaved and not lines.quoted[own[opening - 1]]:
        start = opening  # a separate quote above the attribution was pasted by the sender
    quote = own[start:end]
    below = next((lines.bare[i] for i in own[end:] if lines.bare[i]), "")
    # A quote with markers inside is a whole thread, so the text below it is no inline answer.
    whole = not interleaved and any(i not in introductions and lines.marker_at(i) for i in quote)
    if not quote or (below and not (above and (whole or starts_signature(below)))):
        return own, []
    if introductions.isdisjoint(quote):
        if above.endswith((":", "：")):
            history = may_be_marker(above)
        else:
            history = interleaved or sum(bool(lines.bare[i]) for i in quote) > MAX_EXCERPT
        if purpose is Purpose.NEW or not history:
            return own, []
    return own[:start] + own[end:], quote
