"""Extracts the link targets of a quote, so that they can be compared separately from its words.

Clients drop targets, show them twice, wrap them, make links of words such as `setup.py`, and put
the address of a link scanner in front. Any other new target counts as an edit, and so does one in
the place of another.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

_WRAP = r"(?: ?\n[> ]*+)"
_SCHEME = r"(?:https?://|mailto:|cid:|tel:)"
_PATH = r"[!-'*-;=?-Z^-~]"
# Thunderbird's plain-text editor leaves a space where it has wrapped a target.
_BREAK = rf"(?:{_WRAP}| (?=[^\s<>]*[%=/@]))"
_ADDED_TARGET = re.compile(rf" ?<{_WRAP}?{_SCHEME}[^\s<>]*+(?:(?:{_BREAK}[^\s<>]++){{1,8}}>|>?)")
_TARGET = re.compile(
    rf"\[{_SCHEME}{_PATH}*+\]|\( ?{_SCHEME}{_PATH}*+(?:{_WRAP}{_PATH}*+){{0,8}} *+\)"
    rf"|\[[Ii]mage(?::[^\[\]\n]*+(?:\n[^\[\]\n]*+)?)?\]|!(?=\[)"
)
# A scanner carries the true address in a field of its query, or between double underscores.
_SCANNED = re.compile(r"=(https?(?:%3A|:)[^&]*)|/__(https?:.*?)(?:__;|$)", re.I)
_WORD = re.compile(r"[^\s<>()\[\]`\"'|*]+")


class Target(NamedTuple):
    """A link target or an image that was taken out of a text."""

    offset: int  # in the text that is left
    length: int
    address: str  # "" unless it is a web or mail address


def without_targets(text: str) -> tuple[str, list[Target]]:
    """Return the text without link targets and images, and those in their order."""
    targets: list[Target] = []
    for pattern in (_ADDED_TARGET, _TARGET):
        earlier, targets, removed = deque(targets), [], 0
        for found in pattern.finditer(text):
            while earlier and earlier[0].offset < found.end():
                each = earlier.popleft()
                targets.append(each._replace(offset=min(each.offset, found.start()) - removed))
            targets.append(Target(found.start() - removed, len(found[0]), _linked(found[0])))
            removed += len(found[0])
        targets += (each._replace(offset=each.offset - removed) for each in earlier)
        text = pattern.sub("", text)
    return text, targets


def with_whole_targets(text: str) -> str:
    """Return the text with each wrapped link target on one line."""
    return _ADDED_TARGET.sub(lambda found: re.sub(_WRAP, "", found[0]), text)


def possible_targets(text: str) -> set[str]:
    """Return every word of a text that a client could turn into a link."""
    words = _WORD.findall(text)
    parts = (part for word in words for part in (word, *re.split("[/:=,]", word)))
    return {_address(part) for part in parts if "." in part or "://" in part}


def shown_targets(text: str) -> Iterator[Target]:
    """Yield the words that are addresses, each at its end, where a client puts its target."""
    for word in _WORD.finditer(text):
        if any(sign in word[0] for sign in ("://", "www.", "@")):
            yield from (Target(word.end(), 0, each) for each in possible_targets(word[0]))


def _linked(removed: str) -> str:
    target = re.sub(_BREAK, "", removed).strip(" <>()[]")
    # A mailto: link with fields is one of our buttons, which differ from reader to reader.
    is_link = target.startswith("http") or (target.startswith("mailto:") and "?" not in target)
    return _address(target) if is_link else ""


def _address(target: str) -> str:
    """Normalise a target: unwrap a link scanner, drop the scheme, and cut at any bracket."""
    if scanned := _SCANNED.search(target):
        target = scanned[1] or scanned[2]
    word = _WORD.search(unquote(target))
    address = re.sub(f"^.*?{_SCHEME}", "", word[0]) if word else ""
    return address.rstrip("/.,;:!?")
