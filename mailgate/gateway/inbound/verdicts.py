"""Reading a reply to a request. A yes approves only if nothing else was typed for that mail."""

import re
from collections.abc import Collection, Sequence
from html import unescape

from mailgate.gateway.inbound import words
from mailgate.gateway.inbound.words import Words
from mailgate.mail.quotes.history import renderings
from mailgate.mail.quotes.markers import Lines
from mailgate.mail.signature import MAX_BANNER
from mailgate.store.intents import Verdict

MAX_QUOTED = 300  # lines of a quote that are searched for words typed into it
MAX_UNCLEAR = 40  # lines

_APPROVING = (Verdict.YES, Verdict.ALWAYS)


def read(
    own: Words, history: str, held: Sequence[str], shown: Collection[str]
) -> tuple[Verdict | None, tuple[str, ...]]:
    """A reply's verdict, and the lines that keep it from approving.

    `held` has the texts that the reply may quote. `shown` has the lines that the sender has been
    shown when the request was put again. That makes them known, except right beside the yes, where
    a condition would be repeated too.
    """
    verdict, unclear = _parts(own, history, held)
    if verdict in _APPROVING and unclear and shown:
        beside = {
            line
            for paragraph in words.paragraphs(own.text)
            if any(map(words.verdict, paragraph))
            for line in paragraph
        }
        unclear = [line for line in unclear if line in beside or line not in shown]
    return verdict, tuple(unclear[:MAX_UNCLEAR])


def _parts(own: Words, history: str, held: Sequence[str]) -> tuple[Verdict | None, list[str]]:
    lines = words.typed_lines(own.text)
    if verdict := words.verdict(own.first):
        if verdict not in _APPROVING:
            return verdict, []
        return verdict, own.habits.unexplained([*lines[1:], *_typed_in_quote(own, history, held)])
    if lines and not re.search(r"\w", lines[0]):  # an emoji is neither a yes nor a no
        return None, lines
    for number, line in enumerate(lines):  # above it may be a banner that is not known yet
        if (verdict := words.verdict(line)) in _APPROVING:
            return verdict, [*lines[:number], *own.habits.unexplained(lines[number + 1 :])]
    return None, []


def _typed_in_quote(own: Words, history: str, held: Sequence[str]) -> list[str]:
    """The quoted lines of a reply that no mail above it has."""
    quotes = [line for line in own.written.split("\n") if words.is_quoted(line)]
    if not (quotes or history):
        return []
    banners = (line for mail in own.habits.openings for line in mail.lines[:MAX_BANNER])
    earlier = "\n".join((*held, *(each for text in held for each in renderings(text)), *banners))
    known = _letters(earlier) + _letters(_without_links(earlier + "\n" + unescape(earlier)))
    lines, index, found = Lines([*quotes, *history.split("\n")][:MAX_QUOTED]), 0, []
    while index < len(lines):
        if marker := lines.marker_at(index):
            index = max(marker.end, index + 1)
            continue
        line = lines.bare[index]
        if words.typed_lines(line) and _letters(_without_links(line)) not in known:
            found.append(line)
        index += 1
    return found


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).casefold()


def _without_links(text: str) -> str:
    """Clients rewrite and drop the targets of links, and label images."""
    return re.sub(r"(?:https?|mailto|cid):\S+|\[[Ii]mage\b", "", text)
