"""Recognises the mails of `git send-email` and `git format-patch` by their subjects."""

import re
from typing import NamedTuple

MAX_PARTS = 200  # of a series; the mails of a longer one are taken one by one

_TAG = re.compile(r"(?:\[[^\[\]]{0,40}\] ?)??\[([^\[\]]{0,60}\b(?:PATCH|RFC)[^\[\]]{0,60})\] *")
_NUMBER = re.compile(r"(?<!\d)(\d{1,4})/(\d{1,4})\b")
_DIFF = re.compile(r"^diff --git ", re.M)


class Part(NamedTuple):
    """What a subject such as "[PATCH v2 1/3] Fix it" says."""

    series: str  # "PATCH v2"
    number: int  # 0 for the cover letter
    total: int


def is_tagged(subject: str) -> bool:
    """Whether a subject is that of a patch or a cover letter. That of a reply to one is not."""
    return bool(_TAG.match(subject))


def is_patch(subject: str, body: str) -> bool:
    return is_tagged(subject) and bool(_DIFF.search(body))


def part_of(subject: str) -> Part | None:
    tag = _TAG.match(subject)
    if not (tag and (numbers := _NUMBER.search(tag[1]))):
        return None
    part = Part(_NUMBER.sub("", tag[1]).strip(), int(numbers[1]), int(numbers[2]))
    return part if part.number <= part.total <= MAX_PARTS and part.total else None


def file_name(subject: str) -> str:
    """The name that `git format-patch` would give a patch."""
    part = part_of(subject)
    words = re.sub(r"\W+", "-", _TAG.sub("", subject, count=1))[:52].strip("-")
    return f"{part.number if part else 1:04}-{words}.patch"
