"""Chooses between the plain text and the HTML of one mail (RFC 2046 §5.1.4). Both are text here.

The plain text is exact about code and spacing, so it is read unless the sender saw more.
"""

import re

from mailgate.mail.quotes.targets import without_targets

MAX_PLACEHOLDER = 300  # letters

_COMPARED = 20_000  # characters from the start of a text
_MAX_TARGETS = 50  # link targets that are looked for in the plain text
_QUOTED_TARGET = re.compile(r"<(https?://[^\s<>]++)>")
_INDENTED_QUOTE = re.compile(r"^>[> ]*?(?<=>) (?: {2}|\t)[ \t]*+[^\s>]", re.M)
_WORD = re.compile(r"[^\W_]+")


def choose(plain: str, rich: str) -> str:
    return rich if _shows_more(rich, plain) or _is_placeholder(plain, rich) else plain


def lacking(text: str, other: str) -> int:
    """Count the letters in those lines of `text` that are mostly missing from `other`."""
    words = _WORD.findall(without_targets(other[: 4 * _COMPARED])[0].casefold())
    known, joined = set(words), "".join(words)

    def is_known(word: str) -> bool:
        # Wrapping cuts long words, and scripts that have no spaces.
        return word in known or ((len(word) > 7 or not word.isascii()) and word in joined)

    count = 0
    for line in without_targets(text[:_COMPARED])[0].casefold().split("\n"):
        own = [word for word in _WORD.findall(line) if not word.isdigit()]  # lists are renumbered
        size = sum(map(len, own))
        if 2 * sum(len(word) for word in own if is_known(word)) < size:
            count += size
    return count


def _is_placeholder(plain: str, rich: str) -> bool:
    """Whether the plain text stands in for the HTML, or is only its start."""
    if not (hidden := lacking(rich, plain)):
        return False
    if instead := lacking(plain, rich):
        return instead <= max(hidden, MAX_PLACEHOLDER)
    return 2 * hidden > lacking(rich, "")


def _shows_more(rich: str, plain: str) -> bool:
    """Whether the HTML part shows something that the client left out of the plain-text part.

    That can be quoting, struck text, an exponent, or a quote's indentation or link targets.
    """
    if "\n>" in rich and "\n>" not in f"\n{plain}":
        return True
    if any(rich.count(mark) > plain.count(mark) for mark in ("~~", "^")):
        return True
    if _INDENTED_QUOTE.search(rich) and not _INDENTED_QUOTE.search(plain):
        return True
    quote = "\n".join(line for line in rich.split("\n") if line.startswith(">"))
    targets = _QUOTED_TARGET.findall(quote)[:_MAX_TARGETS]
    rest = "".join(plain.replace(">", "").split()) if targets else ""
    for target in targets:  # in their order, since two links may have swapped places
        if target not in rest:
            return True
        rest = rest[rest.index(target) :]
    return False
