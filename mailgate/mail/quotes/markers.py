"""Finds quote markers: the lines with which a mail client introduces someone else's mail.

There are three kinds: an attribution ("On DATE, NAME wrote:"), a banner ("Forwarded message") and
a block of header fields. A line that a person might have typed is not a marker. Each check reads a
limited number of lines of limited length, so scanning a text takes linear time.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

from mailgate.mail import phrases

_LONGEST = 400  # characters of a line that are checked

_QUOTE_MARKS = re.compile(r"(?: ?>)[> ]*+")
_GROUPWISE = re.compile(r">>> .{0,200}\d:\d\d.{0,100} >>> *")
_DIRECTION = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_ADDRESS = re.compile(r"[\w.+-]@[\w-]+\.\w")
# Thai years are in the 2500s, and other scripts have their own digits and calendars.
_YEAR = re.compile(r"(?<!\d)(?:(?:19|20|25)\d\d|[^\D0-9]{4}|\d\d?[./-]\d\d?[./-]\d\d)(?!\d)")
_TIME = re.compile(r"\d:\d\d")
_RULE = re.compile(r"[-_=—–*─]{5,}")
_DASHED = re.compile(r"[-_=—]{2,}+ ?([^-_=—].{0,160}?) ?[-_=—]{2,}+")
_FIELD = re.compile(r"\*{0,2}([^\W\d_][^\d:：*,;<>/]{0,24}?)\*{0,2}\s?[:：](?!//)")
_GLUED_FIELD = re.compile(r"(?:Sent|Date|To|Subject): ")

_ON = rf"{phrases.ON} ?(?:[^\W\d]+[.,]{{0,2}} ){{0,3}}\d"
_OPENING = re.compile(_ON)
_ON_DAY = re.compile(  # "On Monday, NAME "; French and Spanish days have no capital
    rf"(?:{phrases.ON} [^\W\da-z]\w*+|(?:Le|El) \w++|(?:To|Yester)day(?: at [\d:]++)?), "
    r"(?:\S++ ){1,4}"
)
_ZONE = re.compile(r"\d:\d\d [+-]\d{4}(?: \(\w+\))?$")
_DATE_FIRST = re.compile(r"(?:[^\W\d][^\s\d]*+ ){0,3}\d")
_WROTE = re.compile(rf"{phrases.WROTE}(?: ?\(\w{{1,2}}\)|/\w+)?$", re.I)
_WROTE_FIRST = re.compile(rf"\b{phrases.WROTE_FIRST}\b", re.I)
_LAST_ADDRESS = re.compile(r"@[\w.-]+ ?[>\])]+$")
# A person's name or one word such as "opus.app", and the auxiliary of "a écrit" or "ha scritto".
_NAME = re.compile(
    r"(?:(?:[^\W\da-z][\w.'-]*+|\S+ via) ){1,5}(?:a |ha )?|\w[\w.-]*+ (?:a |ha )?|.{1,40}さんは"
)
# Attributions without a verb, each in the exact format of one client.
_WHO = r"(?:[^\s<]++ ){0,4}<[^\s<>@]++@[^\s<>]++>"
_VERBLESS = re.compile(
    rf"{phrases.QUOTING} (?:{_WHO}:|(?:[^\s(]++ ){{1,4}}\(\d{{4}}-[\d: -]{{11,}}\))"  # Horde, alot
    rf"|\* {_WHO} \[[^\]]*\d:\d\d[^\]]*\]:"  # Mutt
    r"|Excerpts from .{1,60}'s message of .{0,30}\d:\d\d.{0,12}:"  # Sup
    r"|(?:\w++\.? )?\d.{0,20}\d{4},? \d\d?:\d\d \w++ \S+@[\w.-]++:"  # Tuta
    r"|נכתב על ידי .{1,80}\d:\d\d:"  # Thunderbird in Hebrew
)
# Attributions in unknown languages have a date and time, and either an address or ", NAME VERB".
_BRACKETED = re.compile(r"< ?[^\s<>@]++@[^\s<>]++ ?[<>]")
_CLOCK = re.compile(r"\d[:.h]\d\d(?!\d)")
_TIME_THEN_NAME = re.compile(r"\d:\d\d(?: \S{1,12})?[,،](?: \S++){2,5}$")
_ENGLISH = re.compile(rf"(?<!\S){phrases.ENGLISH}(?![^\s:,])")
_PATCH = re.compile(r"From \w+ Mon Sep 17 00:00:00 2001")  # git's fixed date
_GLUED = re.compile(rf"(?<=[^\s-])(?:\s*+-{{2,}} ?|\s++|(?<=[.!?]))(?={_ON})")
_BANNER_WORDS = re.compile(
    f"({phrases.FORWARDED})|({phrases.ORIGINAL})|({phrases.MESSAGE})|{phrases.FILLER}", re.I
)
_FORWARDED_BY = re.compile(r"forwarded (by|message from) ", re.I)


class _Attribution(IntEnum):
    """How sure it is that a line is an attribution."""

    NO = 0
    POSSIBLE = 1  # only if a quote follows
    CERTAIN = 2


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
            line.startswith((">", " >")) and not _GROUPWISE.fullmatch(line) for line in lines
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
            if joined and not _wrapped(self.bare[start], self.bare[end - 1], line):
                break
            joined = f"{joined} {line}".strip()
            if strength := _attribution(joined):
                certain, addressed = strength is _Attribution.CERTAIN, _ADDRESS.search(joined)
                marker = QuoteMarker(end + 1, certain=certain, addressed=bool(addressed))
            elif not marker and _like_attribution(joined) and self._above_quote(end):
                alone = end > start and (_like_attribution(line) or _attribution(line))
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
                foreign = bool(_BRACKETED.search(values["from"]) and _timed(line))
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
        glue = _GLUED.search(line, max(len(line) - _LONGEST, 0))
        if (
            glue
            and not _OPENING.match(line.lstrip("- \t"))
            and _attribution(_DIRECTION.sub("", line[glue.end() :])) is _Attribution.CERTAIN
        ):
            return [line[: glue.start()], line[glue.start() :].lstrip()]
    return [line]


def may_be_marker(line: str) -> bool:
    """Whether a line could be part of a marker that is not recognised."""
    line = line[:_LONGEST]
    field = _FIELD.match(line)
    if (field and _field_kind(field[1]) == "from") or _RULE.match(line) or _DASHED.fullmatch(line):
        return True
    return line.endswith((":", "：")) and any(p.search(line) for p in (_YEAR, _TIME, _ADDRESS))


def _attribution(text: str) -> _Attribution:
    """Check a text against the attributions of the known languages and clients."""
    if _GROUPWISE.fullmatch(text):
        return _Attribution.CERTAIN
    if _VERBLESS.fullmatch(text):
        return _Attribution.POSSIBLE
    text = text.strip("-* \t")
    colon = text.endswith((":", "："))
    text = text.rstrip(":：").rstrip()
    wrote = _WROTE.search(text, max(len(text) - 30, 0))
    if not (colon or wrote or text.endswith(">")):
        return _Attribution.NO
    address, year, time = _ADDRESS.search(text), _YEAR.search(text), _TIME.search(text)
    opening = _OPENING.match(text)
    date_first = opening or (year and _DATE_FIRST.match(text))
    # A name has few words. More of them before the address or the verb make a sentence.
    name_first = address and len(text[: address.start()].split()) <= 6
    if wrote and (colon or year):
        author = re.split(r"\d", text[: wrote.start()])[-1].split()
        if name_first or (date_first and (address or sum(map(str.islower, author)) <= 3)):
            return _certain_if(year or (address and (time or opening)))
        if _NAME.fullmatch(text, 0, wrote.start()) or (year and time and _NAME.match(text)):
            return _certain_if(year)
        if _ON_DAY.fullmatch(text, 0, wrote.start()):
            return _Attribution.POSSIBLE
    elif colon and (verb := _WROTE_FIRST.search(text)):
        if date_first or name_first or _NAME.fullmatch(text, 0, verb.start()):
            return _certain_if(year)
    elif date_first and year and _LAST_ADDRESS.search(text):
        signs = [colon, bool(opening) or text[0].isdigit()]
        if any(signs):
            return _certain_if(time or all(signs))
    return _Attribution.NO


def _certain_if(evidence: object) -> _Attribution:
    return _Attribution.CERTAIN if evidence else _Attribution.POSSIBLE


def _like_attribution(text: str) -> bool:
    """Whether a text has the shape of an attribution in an unknown language.

    English text never counts, because all English attributions are known.
    """
    if not text.endswith((":", "：")) or not _YEAR.search(text) or _ENGLISH.search(text):
        return False
    if _BRACKETED.search(text):
        return bool(_CLOCK.search(text))
    # If the word for "On" is known, so is the one for "wrote", and that did not match.
    return bool(
        _DATE_FIRST.match(text) and _TIME_THEN_NAME.search(text) and not _OPENING.match(text)
    )


def _wrapped(opening: str, previous: str, line: str) -> bool:
    """Whether `line` continues the attribution that starts with the line `opening`."""
    if previous.endswith((":", "：", "!", "?")) or _OPENING.match(line):
        return False
    if (field := _FIELD.match(line)) and _field_kind(field[1]):
        return False
    at_address = previous.endswith(("<", ">")) or line.startswith("<")
    if not (_OPENING.match(opening) or _YEAR.search(opening) or _ADDRESS.search(opening)):
        return at_address and bool(_NAME.fullmatch(opening.rstrip(" <") + " "))
    if _OPENING.match(opening) and _ZONE.search(previous):  # Claws Mail breaks the line there
        return True
    if _WROTE.match(line.rstrip(":： ")) or line.startswith("<") or previous.endswith("<"):
        return True
    full = (
        len(previous) + len(line.split()[0]) >= 55
        and _attribution(line) is not _Attribution.CERTAIN
    )
    unfinished = at_address or bool(_WROTE_FIRST.search(previous))
    return full or (unfinished and not _attribution(line))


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
    if top not in ("from", "date", "subject", "to") and not _TIME.search(values[top]):
        return False  # such as the sender's "Task: ..." just above the fields
    if len(_GLUED_FIELD.findall(values["from"])) > 1 and addressed:
        return True
    date = values.get("date", "")
    timed = bool(_TIME.search(date))
    if any(map(str.isdigit, date)):
        enough = len(values) >= 3 or (addressed and (sent or timed or by_shape))
    else:
        enough = by_shape and len(values) > 1
    return enough and (addressed or "subject" in values or (sent and timed))


def _addressed(values: dict[str, str]) -> bool:
    return any(map(_ADDRESS.search, values.values()))


def _timed(text: str) -> bool:
    return bool(_YEAR.search(text) and _TIME.search(text))


def _field_kind(label: str) -> str | None:
    label = label.strip().replace("\u3000", "")
    return next((kind for kind, labels in phrases.FIELDS.items() if labels.fullmatch(label)), None)


def _continues(kind: str, value: str, line: str) -> bool:
    """Whether a line continues a field: more addresses, or a value below its label."""
    if not value.strip("* "):
        return kind != "subject"
    cut = value.endswith(tuple(",;<:>")) or line.startswith(("<", "[mailto:"))
    return kind != "subject" and cut and bool(_ADDRESS.search(line))
