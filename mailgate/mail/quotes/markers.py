"""Finds quote markers: the lines with which a mail client introduces someone else's mail.

There are three kinds: an attribution ("On DATE, NAME wrote:"), a banner ("Forwarded message") and
a block of header fields. A line that a person might have typed is not a marker. Each check reads a
limited number of lines of limited length, so scanning a text takes linear time.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from mailgate.mail import phrases
from mailgate.mail.quotes.attributions import (
    ADDRESS,
    BRACKETED,
    GLUED,
    GROUPWISE,
    OPENING,
    TIME,
    YEAR,
    Attribution,
    attribution_in,
    is_like_attribution,
    is_wrapped,
)

_LONGEST = 400  # characters of a line that are checked

_QUOTE_MARKS = re.compile(r"(?: ?>)[> ]*+")
_DIRECTION = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_RULE = re.compile(r"[-_=—–*─]{5,}")
_DASHED = re.compile(r"[-_=—]{2,}+ ?([^-_=—].{0,160}?) ?[-_=—]{2,}+")
_FIELD = re.compile(r"\*{0,2}([^\W\d_][^\d:：*,;<>/]{0,24}?)\*{0,2}\s?[:：](?!//)")
_GLUED_FIELD = re.compile(r"(?:Sent|Date|To|Subject): ")
_PATCH = re.compile(r"From \w+ Mon Sep 17 00:00:00 2001")  # git's fixed date
_BANNER_WORDS = re.compile(
    f"({phrases.FORWARDED})|({phrases.ORIGINAL})|({phrases.MESSAGE})|{phrases.FILLER}", re.I
)
_FORWARDED_BY = re.compile(r"forwarded (by|message from) ", re.I)


class _Banner(Enum):
    """What a banner calls the mail below it."""

    FORWARDED = auto()
    ORIGINAL = auto()


@dataclass(frozen=True)
class QuoteMarker:
    """The lines that introduce another mail. `end` is the index of the line after them."""

    end: int
    fields: bool = False  # it ends with header fields
    titled: bool = True  # it starts with an attribution, a banner or a rule
    forward: bool = False  # it says that the mail is forwarded
    certain: bool = True  # it marks a mail even if nothing after it is quoted
    complete: bool = False  # its fields give sender, date, recipient and subject, and an address
    author: str = ""  # the value of its From field
    addressed: bool = False  # it is an attribution with the author's address
    guessed: bool = False  # it has the shape of an attribution, but no known words


class Lines:
    """A text's lines: as `given`, whether each is `quoted`, and `bare` of `>` and outer spaces."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.given = lines
        self.quoted = [
            line.startswith((">", " >")) and not GROUPWISE.fullmatch(line) for line in lines
        ]
        self.bare = [
            _DIRECTION.sub("", _QUOTE_MARKS.sub("", line, count=1) if quoted else line).strip()
            for line, quoted in zip(lines, self.quoted, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.given)

    def next_nonblank(self, start: int) -> int:
        """Return the index of the first line with text from `start` on, or the number of lines."""
        return next((i for i in range(start, len(self)) if self.bare[i]), len(self))

    def marker_at(self, start: int, expected: bool = False) -> QuoteMarker | None:
        """Return the marker that starts at this line.

        If one is `expected`, as in a forward, header fields count even with unknown labels.
        """
        line = self.bare[start][:_LONGEST]
        if not line:
            return None
        if block := self._fields(start, by_shape=expected):
            return replace(block, titled=False)
        dashed = _DASHED.match(line.lstrip("* "))
        says = _banner(dashed[1] if dashed else line.strip("*"), bool(dashed))
        if says or _RULE.fullmatch(line) or _DASHED.fullmatch(line):
            forward = says is _Banner.FORWARDED
            if block := self._fields(self.next_nonblank(start + 1), by_shape=True):
                return replace(block, forward=forward)
            if says is _Banner.ORIGINAL and (attribution := self._attribution(start + 1)):
                return QuoteMarker(attribution.end)  # Proton Mail writes both
            if says and (dashed or forward):
                return QuoteMarker(start + 1, forward=forward, certain=bool(dashed))
        marker = self._attribution(start)
        if marker and not marker.guessed:
            return self._fields(self.next_nonblank(marker.end)) or marker
        return marker

    def _attribution(self, start: int) -> QuoteMarker | None:
        """Return the attribution that starts here. Clients wrap one over up to three lines."""
        joined, marker = "", None
        for end in range(start, min(start + 3, len(self))):
            line = self.bare[end]
            if not line or len(line) > _LONGEST or (self.quoted[end] and not self.quoted[start]):
                break
            if joined and not is_wrapped(self.bare[start], self.bare[end - 1], line):
                break
            if joined and (field := _FIELD.match(line)) and _field_kind(field[1]):
                break
            joined = f"{joined} {line}".strip()
            if strength := attribution_in(joined):
                certain, addressed = strength is Attribution.CERTAIN, ADDRESS.search(joined)
                marker = QuoteMarker(end + 1, certain=certain, addressed=bool(addressed))
            elif not marker and is_like_attribution(joined) and self._above_quote(end):
                alone = end > start and (is_like_attribution(line) or attribution_in(line))
                marker = None if alone else QuoteMarker(end + 1, certain=False, guessed=True)
        return marker

    def _above_quote(self, index: int) -> bool:
        """Whether a deeper quote starts within three lines."""
        below = next((i for i in range(index + 1, len(self))[:3] if self.bare[i]), index)
        upper, lower = (_QUOTE_MARKS.match(self.given[i]) for i in (index, below))
        return bool(lower and lower[0].count(">") > (upper[0].count(">") if upper else 0))

    def _fields(self, start: int, by_shape: bool = False) -> QuoteMarker | None:
        """Return the block of header fields that starts here. `by_shape` allows unknown labels."""
        values: dict[str, str] = {}
        end, kind, gap, broken, sent, foreign = 0, "", 0, False, False, False
        for index in range(start, min(start + 30, len(self))):
            line = self.bare[index][:_LONGEST]
            field = _FIELD.match(line)
            known = field and _field_kind(field[1])
            if field and not known and list(values) == ["from"] and not gap:
                # Outlook puts the date second, whatever its language calls it.
                foreign = bool(BRACKETED.search(values["from"]) and _timed(line))
                known = "date" if foreign else None
            if known == "sent":
                known, sent = "date", True
            if field and (known or ((by_shape or (foreign and len(values) < 4)) and not gap)):
                if (known or field[1]) in values and known != "other":
                    break
                kind = known or field[1]
                values[kind] = line[field.end() :]
            elif not values:
                return None
            elif line and not gap and _continues(kind, values[kind], line):
                values[kind] += line
            elif gap > 1 or "from" not in values or {"date", "subject"} <= values.keys():
                break
            else:
                # A line that is no field may have been typed, so the marker ends above it.
                gap, broken = gap + 1, broken or bool(line)
                continue
            end, gap = end if broken else index + 1, 0
        if foreign and not by_shape and len(values) < 4:
            return None
        # A pasted patch starts with header fields too, but has no recipient.
        patch = values.get("subject", "").lstrip().startswith("[PATCH") and "to" not in values
        if (patch or (start and _PATCH.fullmatch(self.bare[start - 1]))) and not by_shape:
            return None
        if not _is_header(values, by_shape, sent):
            return None
        complete = foreign or {"from", "date", "to", "subject"} <= values.keys()
        author = values.get("from", next(iter(values.values())))
        return QuoteMarker(
            end, fields=True, complete=complete and _addressed(values), author=author
        )


def split_off_marker(line: str) -> list[str]:
    """Split a line in two if the client put a marker directly after the sender's words."""
    if line.startswith((">", " >")):
        return [line]
    if "---" in line:
        for dashes in re.finditer(r"(?<!-)-{3,}+ ?([^-]{2,60}?) ?-{3,}", line):
            if line[: dashes.start()].strip("* \t") and _banner(dashes[1], dashed=True):
                after = line[dashes.end() :].strip()
                if not after or _FIELD.match(after):
                    return [line[: dashes.start()], line[dashes.start() :]]
    if line[-20:].rstrip().endswith(":"):
        glue = GLUED.search(line, max(len(line) - _LONGEST, 0))
        if (
            glue
            and not OPENING.match(line.lstrip("- \t"))
            and attribution_in(_DIRECTION.sub("", line[glue.end() :])) is Attribution.CERTAIN
        ):
            return [line[: glue.start()], line[glue.start() :].lstrip()]
    return [line]


def may_be_marker(line: str) -> bool:
    """Whether a line could be part of a marker that is not recognised."""
    line = line[:_LONGEST]
    field = _FIELD.match(line)
    if (field and _field_kind(field[1]) == "from") or _RULE.match(line) or _DASHED.fullmatch(line):
        return True
    return line.endswith((":", "：")) and any(p.search(line) for p in (YEAR, TIME, ADDRESS))


def _banner(text: str, dashed: bool) -> _Banner | None:
    """Read a banner such as "Original Message". `dashed` says that it stood between dashes."""
    if dashed and _FORWARDED_BY.match(text):
        return _Banner.FORWARDED
    if len(text) > 60 or not (dashed or text.endswith((":", "："))):
        return None
    text = text.replace("İ", "i")
    words = list(_BANNER_WORDS.finditer(text))
    if any(map(str.isalnum, _BANNER_WORDS.sub("", text))) or not any(word[3] for word in words):
        return None
    if any(word[2] for word in words):
        return _Banner.ORIGINAL
    return _Banner.FORWARDED if len(words) > 1 else None


def _is_header(values: dict[str, str], by_shape: bool, sent: bool) -> bool:
    """Whether these fields are a mail header, and not, say, the From, To and Date of a journey.

    `sent` says that the date's label was "Sent", which only mail has.
    """
    addressed = _addressed(values)
    if "from" not in values:
        return by_shape and len(values) >= 3 and addressed and any(map(_timed, values.values()))
    top = next(iter(values))
    if top not in ("from", "date", "subject", "to") and not TIME.search(values[top]):
        return False  # such as the sender's "Task: ..." just above the fields
    if len(_GLUED_FIELD.findall(values["from"])) > 1 and addressed:
        return True
    date = values.get("date", "")
    timed = bool(TIME.search(date))
    if any(map(str.isdigit, date)):
        enough = len(values) >= 3 or (addressed and (sent or timed or by_shape))
    else:
        enough = by_shape and len(values) > 1
    return enough and (addressed or "subject" in values or (sent and timed))


def _addressed(values: dict[str, str]) -> bool:
    return any(map(ADDRESS.search, values.values()))


def _timed(text: str) -> bool:
    return bool(YEAR.search(text) and TIME.search(text))


def _field_kind(label: str) -> str | None:
    label = label.strip().replace("\u3000", "")
    return next((kind for kind, labels in phrases.FIELDS.items() if labels.fullmatch(label)), None)


def _continues(kind: str, value: str, line: str) -> bool:
    """Whether a line continues a field: more addresses, or a value below its label."""
    if not value.strip("* "):
        return kind != "subject"
    cut = value.endswith(tuple(",;<:>")) or line.startswith(("<", "[mailto:"))
    return kind != "subject" and cut and bool(ADDRESS.search(line))
