"""Telling what a sender typed for one mail from what comes with all of their mail.

A line was not typed for this mail if it is a mail client's stock line, a sign-off or the sender's
name, or a line that the sender's earlier mails also carry. Below the words that is a signature.
Above them it is a provider's banner, such as "CAUTION: external mail".
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple

from mailgate.mail import phrases

MAX_BANNER = 12  # lines
MAX_SIGNATURE = 40

_LONGEST = 400  # characters of a line that are looked at
_STOCK = re.compile(rf"{phrases.APPENDED}|\[(image|cid):.*\]|[-_=*~—]{{3,}}|—", re.I)
_DASHES = re.compile(r"[ \t]*--[ \t\r]*")
_GREETING = re.compile(r"(hi|hello|hey|dear)( [\w.-]+)?[,!.]?", re.I)
_SIGN_OFF = re.compile(  # each with what follows it, so a line needs a space at its end
    rf"(?:(?:all the |with |yours |and |& )?(?:{phrases.SIGN_OFF}|(?:many )?thanks(?: again)?"
    r"|thank you|thx|take care|以上|ありがとうございます"
    r"|(?:引き続き|どうぞ)?(?:よろしく|宜しく)?お願い(?:いた|致)?します)[\s,.!/、。]+)+",
    re.I,
)
_CLOSING = re.compile(rf"{phrases.SIGN_OFF}|,$", re.I)  # a sign-off that cannot open a message
_AFTER_NAME = re.compile(r"[|,·•/(]| [-–—] ")  # as in "NAME | COMPANY"
_POSTSCRIPT = re.compile(r"p\.? ?s\b|追伸")
_SIGNATURE_START = re.compile(
    rf"(--|—|thanks[,.!]?|[-_=*]{{5,}}|{phrases.SIGN_OFF}([,.!].{{0,30}})?|{phrases.APPENDED})$"
    rf"|{phrases.DISCLAIMER}",
    re.I,
)
_BOILERPLATE = re.compile(
    rf"{phrases.APPENDED}|\[?(caution|external)\W+this e-?mail originated from outside.{{0,200}}"
    r"|\[?you don't often get email from \S+ learn why this is important.{0,200}",
    re.I,
)


def starts_signature(line: str) -> bool:
    """Whether a signature or a disclaimer may start with this line. Too lenient for approvals."""
    return bool(_SIGNATURE_START.match(line[:_LONGEST]))


def is_boilerplate(line: str) -> bool:
    """Whether this is a client's "Sent from my phone" or a provider's external-mail warning."""
    return bool(_BOILERPLATE.fullmatch(line))


def is_stock(line: str) -> bool:
    """Whether a mail client adds this line: "Sent from my phone", a picture's name, a rule."""
    return bool(_STOCK.fullmatch(line.strip()[:_LONGEST]))


def is_delimiter(line: str) -> bool:
    """Whether this is the "-- " line above a signature (RFC 3676 §4.3)."""
    return bool(_DASHES.fullmatch(line))


def is_courtesy(text: str) -> bool:
    """Whether this is only a greeting or a sign-off."""
    return bool(_GREETING.fullmatch(text) or _SIGN_OFF.fullmatch(f"{text[:_LONGEST]} "))


def paragraphs(text: str) -> list[list[str]]:
    """The lines that are neither quoted nor a client's stock lines, signature included."""
    lines = (line.strip().strip("\ufeff\u200b") for line in text.splitlines())
    runs = groupby(lines, lambda line: line[:1] not in ("", ">") and line != "--")
    found = ([line for line in run if not is_stock(line)] for is_typed, run in runs if is_typed)
    return [paragraph for paragraph in found if paragraph]


def typed_lines(text: str) -> list[str]:
    return [line for paragraph in paragraphs(text) for line in paragraph]


def own_lines(text: str) -> list[str]:
    """The typed lines down to the signature's dashes (RFC 3676 §4.3)."""
    return typed_lines("\n".join(takewhile(lambda line: not is_delimiter(line), text.splitlines())))


class _Earlier(NamedTuple):
    """The typed lines of an earlier mail, in the form in which lines are compared."""

    lines: tuple[str, ...]
    starts: tuple[int, ...]  # of its paragraphs

    @classmethod
    def of(cls, text: str) -> "_Earlier":
        found = paragraphs(text)
        lines = tuple(_key(line) for paragraph in found for line in paragraph)
        return cls(lines, tuple(accumulate(map(len, found[:-1]), initial=0)))


@dataclass(frozen=True)
class Habits:
    """What one sender's earlier mails show.

    One earlier mail is enough where it set the lines apart from its message by an empty line.
    Otherwise it takes two, since people also repeat a condition.
    """

    name: frozenset[str] = frozenset()  # the words of their name
    openings: tuple[_Earlier, ...] = ()
    signature: frozenset[str] = frozenset()

    @classmethod
    def of(cls, name: str, earlier: Iterable[tuple[str, bool]]) -> "Habits":
        """`earlier` gives each mail's text, and whether it was a forward."""
        mails = [(_Earlier.of(text), is_forward) for text, is_forward in earlier]
        # People put the same note above forward after forward, so those show no banner.
        openings = tuple(mail for mail, is_forward in mails if not is_forward)
        evidence: Counter[str] = Counter()
        for mail, _ in mails:
            first = _banner_length(mail.lines, [other for other in openings if other is not mail])
            if mail.lines[first:] and _GREETING.fullmatch(mail.lines[first]):
                first += 1
            # The line at `first` is the mail's message, however often it is sent.
            apart = next((start for start in mail.starts if start > first), len(mail.lines))
            evidence.update({*mail.lines[first + 1 :][-MAX_SIGNATURE:]})
            evidence.update({*mail.lines[apart:][-MAX_SIGNATURE:]})
        parts = re.findall(r"\w+", _key(name))
        signature = frozenset(line for line, count in evidence.items() if count > 1)
        return cls(frozenset((*parts, "".join(parts))), openings, signature)

    def banner_length(self, lines: Sequence[str], is_own: Callable[[str], bool]) -> int:
        """How many of the first lines are a banner. It ends above a line that `is_own`."""
        length = _banner_length([_key(line) for line in lines[:MAX_BANNER]], self.openings)
        return next((number for number in range(length) if is_own(lines[number])), length)

    def unexplained(self, lines: Iterable[str]) -> list[str]:
        """Those of these lines that were typed for this mail."""
        return [line for line in lines if not self._is_signature(line)]

    def is_only_signature(self, lines: Sequence[str]) -> bool:
        """Whether these lines have no message, even if their signature is not yet known.

        A signature opens with the sender's name or a sign-off, and a message stands above that.
        Below it, only a postscript is a message, or what follows the end of a known signature.
        """
        keys = [_key(line) for line in lines]
        typed = [row for row, line in enumerate(lines) if not self._is_signature(line)]
        if not typed:
            return True
        known = [row for row, key in enumerate(keys) if key in self.signature]
        known = [row for row in known if not self._is_signing(keys[row])]
        if (known and known[-1] < typed[-1]) or any(_POSTSCRIPT.match(keys[row]) for row in typed):
            return False
        return any(map(self._opens_signature, keys[: typed[0] + 1]))

    def _opens_signature(self, key: str) -> bool:
        """Whether a line is the sender's name or a sign-off. A mere "Thanks!" may open a note."""
        if self._is_signing(key):
            return bool(_CLOSING.search(key) or not _SIGN_OFF.fullmatch(f"{key[:_LONGEST]} "))
        name = re.findall(r"\w+", _AFTER_NAME.split(key, maxsplit=1)[0])
        return len(name) > 1 and self.name.issuperset(name) and "?" not in key

    def _is_signature(self, line: str) -> bool:
        key = _key(line)
        return key in self.signature or self._is_signing(key)

    def _is_signing(self, key: str) -> bool:
        """Whether a line is a sign-off, the sender's name, or both."""
        signed_off = _SIGN_OFF.match(f"{key[:_LONGEST]} ")
        rest = re.findall(r"\w+", key[signed_off.end() :] if signed_off else key)
        return bool(signed_off or rest) and self.name.issuperset(rest) and "?" not in key


def _key(line: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", line).casefold().split())


def _banner_length(lines: Sequence[str], others: Sequence[_Earlier]) -> int:
    """How many of these lines also stood at the top of other mails, above further words."""
    shared, apart = [], 0
    for other in others:
        length, most = 0, min(len(lines), len(other.lines), MAX_BANNER)
        while length < most and lines[length] == other.lines[length]:
            length += 1
        if 0 < length < len(other.lines):
            shared.append(length)
            apart = max(apart, *(start for start in other.starts if start <= length))
    needed = min(2, len(others))  # a banner is on every mail, so the only one is enough too
    return max(apart, sorted(shared)[-needed] if shared and len(shared) >= needed else 0)
