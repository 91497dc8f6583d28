"""Splits a mail's text into the sender's words, forwarded mail and trailing history.

Every line lands in exactly one of the three, and with the sender's words when nothing shows that it
is someone else's. Mail that is not marked with `>` has no visible end, so it runs to the last line.
"""

import re
from collections.abc import Iterable
from itertools import groupby, takewhile
from typing import Literal, NamedTuple

from mailgate.mail import phrases
from mailgate.mail.quotes.markers import Cue, Lines, hints_at_mail, unglue

Purpose = Literal["new", "reply", "forward"]

MAX_EXCERPT = 5  # a closing quote of more lines, with nothing to introduce it, is history

_WIRE_DATE = re.compile(r"Date: .{0,30}\d:\d\d:\d\d [+-]\d{4}")
_FENCE = re.compile(r" {0,3}(```|~~~)[^`]*$")
_PROMPT = re.compile(r">>>(?: (?!>)|$)")
_SIGNATURE = re.compile(
    rf"(--|—|thanks[,.!]?|[-_=*]{{5,}}|{phrases.SIGN_OFF}([,.!].{{0,30}})?|{phrases.APPENDED})$"
    rf"|{phrases.DISCLAIMER}",
    re.I,
)


class Split(NamedTuple):
    text: str
    forwarded: str
    quoted: str


def split(body: str, purpose: Purpose, attached: bool = False) -> Split:
    """`purpose` is what the header says that the mail is; `attached`, that it encloses a mail."""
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
        # Within a quote, a cue belongs to the mail that is being quoted.
        inside = marked and (
            introductions or (index and lines.quoted[index - 1] and lines.bare[index - 1])
        )
        cue = None if inside or index in code else lines.cue(index, purpose == "forward")
        # A guess is not made in a new mail, nor if it would leave the sender with no words.
        if not cue or (cue.guessed and (purpose == "new" or unmarked == cue.end - index)):
            # A line that runs on from a forward's, in the middle of it, has only lost its mark.
            runs_on = index < last_marked and forwarded[-1:] == [index - 1]
            theirs = forwarding and (marked or (runs_on and lines.bare[index]))
            (forwarded if theirs else own).append(index)
            index += 1
            continue
        is_forward, end = cue.forward or purpose == "forward", cue.end
        if _marked(lines, index, cue, is_forward):
            forwarding = is_forward
            begun = len(own)  # a quote that was under way belongs to the forward too
            while forwarding and marked and begun and lines.quoted[own[begun - 1]]:
                begun -= 1
            forwarded.extend(own[begun:])
            del own[begun:]
            (forwarded if forwarding else own).extend(range(index, end))
            introductions.update(range(index, end))
        elif (
            cue.forward
            or (is_forward and (cue.firm or lines.quoted[index]))
            or (purpose == "new" and cue.complete and not _pointed_at(lines, index, cue))
        ):
            end = _end_of_forward(lines, index)
            forwarded.extend(range(index, end))
        elif cue.firm and (purpose == "reply" or (cue.titled and cue.fields)):
            end = len(lines)
            quoted.extend(range(index, end))
        else:
            own.extend(range(index, end))
        index = end
    if purpose == "forward" and not forwarded and not attached:
        # The mail must be somewhere, so the faintest sign of its start will do.
        hints = (i for i in own if lines.quoted[i] or hints_at_mail(lines.bare[i]))
        start = next(hints, len(own))
        own, forwarded = own[:start], own[start:]
    elif purpose != "forward":
        pasted = code | (_prompts(lines) - introductions)
        own, trailing = _cut_trailing(lines, own, introductions, pasted, purpose)
        quoted = trailing + quoted

    def shown(i: int) -> str:
        # An attribution is not the sender's, and must not pass for the first line of their words.
        mark = "> " if i in introductions and not lines.quoted[i] and lines.bare[i] else ""
        return mark + lines.given[i]

    # Apple Mail puts its attribution inside the quote. History opens alike from every client.
    opening = set(takewhile(lambda i: i in introductions or not lines.bare[i], quoted))
    return Split(
        join(map(shown, own)),
        join(lines.given[i] for i in forwarded),
        join(lines.given[i].lstrip("> ") if i in opening else lines.given[i] for i in quoted),
    )


def passes_mail_on(body: str) -> bool:
    """Whether the first mail in a text is set out as forwards are, not as a reply's quote."""
    lines = _lines(body)
    code = _code(lines)
    for index in range(len(lines)):
        if index not in code and (cue := lines.cue(index)):
            marked = _marked(lines, index, cue, is_forward=False)
            if marked or cue.firm or cue.forward:
                return cue.forward or cue.fields or not marked
    return False


def join(lines: Iterable[str]) -> str:
    """The lines without the blank ones around them. The first keeps its indentation."""
    text = "\n".join(lines).rstrip()
    return text[text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1 :]


def _lines(body: str) -> Lines:
    return Lines([piece for line in body.split("\n") for piece in unglue(line)])


def _code(lines: Lines) -> set[int]:
    """The lines inside code fences, which are never taken for quotes."""
    fences = [index for index, line in enumerate(lines.given) if _FENCE.match(line)]
    if len(fences) % 2:  # one is left open, and would pair with a fence in the mail below
        return set()
    return {i for n in range(0, len(fences), 2) for i in range(fences[n], fences[n + 1] + 1)}


def _prompts(lines: Lines) -> set[int]:
    """The lines pasted from Python's prompt. A quote three deep has shallower lines beside it."""
    runs = (list(run) for _, run in groupby(range(len(lines)), lines.quoted.__getitem__))
    return {i for run in runs if all(_PROMPT.match(lines.given[i]) for i in run) for i in run}


def _marked(lines: Lines, start: int, cue: Cue, is_forward: bool) -> bool:
    """Whether the mail that a cue introduces is marked with `>`, so that its end can be seen."""
    following = lines.next_filled(cue.end)
    if following < len(lines) and lines.quoted[following]:
        # Below unmarked fields, a quote is the first thing that the other mail says.
        return lines.quoted[cue.end - 1] or not cue.fields
    return lines.quoted[start] and not is_forward


def _pointed_at(lines: Lines, start: int, cue: Cue) -> bool:
    """Whether a whole header is a pasted sample, and not Outlook's forward under a new subject.

    A sample opens the mail or follows a colon. Its Date is as on the wire (RFC 5322 §3.3), or last.
    """
    above = next((lines.bare[i] for i in range(start - 1, -1, -1) if lines.bare[i]), "")
    fields = lines.bare[start : cue.end]
    raw = fields[-1].startswith("Date:") or any(map(_WIRE_DATE.match, fields))
    return raw and (not above or above.endswith((":", "：")))


def _end_of_forward(lines: Lines, start: int) -> int:
    """Only Mutt closes a forward. Its mark is the last one: the forwarded mail may hold others."""
    if lines.given[start].startswith("----- Forwarded message from "):
        for index in range(len(lines) - 1, start, -1):
            if lines.given[index].rstrip() == "----- End forwarded message -----":
                return index + 1
    return len(lines)


def _cut_trailing(
    lines: Lines, own: list[int], introductions: set[int], code: set[int], purpose: Purpose
) -> tuple[list[int], list[int]]:
    """Take out the last quote, if no words of the sender's answer it or point to it."""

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
        start = opening  # what stands apart above the attribution, the sender put there
    quote = own[start:end]
    below = next((lines.bare[i] for i in own[end:] if lines.bare[i]), "")
    # An uncut thread between two pieces of the sender's is no passage that the second one answers.
    whole = not interleaved and any(i not in introductions and lines.cue(i) for i in quote)
    if not quote or (below and not (above and (whole or _SIGNATURE.match(below[:400])))):
        return own, []
    if introductions.isdisjoint(quote):
        if above.endswith((":", "：")):
            history = hints_at_mail(above)
        else:
            history = interleaved or sum(bool(lines.bare[i]) for i in quote) > MAX_EXCERPT
        if purpose == "new" or not history:
            return own, []
    return own[:start] + own[end:], quote
