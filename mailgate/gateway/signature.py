"""Telling what a sender typed for this mail from what comes with all of their mail.

One rule decides. A line is not typed for this mail if it is a mail client's stock line, the
sender's name, or a line that the sender's earlier mails also carry. Below the words that is a
signature, and above them a provider's banner, such as "CAUTION: external mail".
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mailgate.gateway import words

MAX_BANNER = 12  # lines


@dataclass(frozen=True)
class Habits:
    """What one sender's earlier mails show."""

    name: frozenset[str] = frozenset()  # the words of their name
    openings: tuple[tuple[str, ...], ...] = ()  # the first lines of each
    repeated: frozenset[str] = frozenset()  # the lines that stood below their opening words

    @classmethod
    def of(cls, name: str, earlier: Iterable[tuple[str, bool]]) -> "Habits":
        """`earlier` gives each mail's text, and whether it was a forward."""
        mails = [(_keys(words.typed_lines(text)), forward) for text, forward in earlier]
        # People put the same note above forward after forward, so those show no banner.
        openings = [tuple(lines[: MAX_BANNER + 1]) for lines, forward in mails if not forward]
        repeated: set[str] = set()
        for lines, _ in mails:
            others = [opening for opening in openings if opening != tuple(lines[: MAX_BANNER + 1])]
            # A mail's first line is its message, however often it is sent.
            repeated.update(lines[_banner_length(lines, others) + 1 :])
        parts = re.findall(r"\w+", _key(name))
        return cls(frozenset((*parts, "".join(parts))), tuple(openings), frozenset(repeated))

    def is_signature(self, line: str) -> bool:
        parts = re.findall(r"\w+", key := _key(line))
        is_name = bool(parts) and self.name.issuperset(parts) and "?" not in key
        return is_name or key in self.repeated

    def unexplained(self, lines: Sequence[str]) -> list[str]:
        """Those of these lines that were typed for this mail."""
        return [line for line in lines if not self.is_signature(line)]

    def without_banner(self, text: str) -> str:
        """The text with its banner marked as a quote, so that the first line is the sender's."""
        left = _banner_length(_keys(words.typed_lines(text)), self.openings)
        lines = text.split("\n")
        for number, line in enumerate(lines):
            if left and words.typed_lines(line):
                lines[number], left = f"> {line}", left - 1
        return "\n".join(lines)

    def is_only_signature(self, text: str) -> bool:
        return not self.unexplained(words.own_lines(text))


def _key(line: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", line).casefold().split())


def _keys(lines: Iterable[str]) -> list[str]:
    return [_key(line) for line in lines]


def _banner_length(lines: Sequence[str], openings: Iterable[Sequence[str]]) -> int:
    """How many of these lines also stood at the top of an earlier mail, above further words."""
    longest = 0
    for opening in openings:
        shared = 0
        for line, other in zip(lines, opening, strict=False):
            if line != other or words.is_instruction(line):
                break
            shared += 1
        if shared < len(opening):
            longest = max(longest, shared)
    return longest
