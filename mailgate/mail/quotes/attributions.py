"""Recognises an attribution, such as "On DATE, NAME wrote:", by its words or by its shape.

A sentence that a person might have typed is not one. The caller limits the length of each text.
"""

import re
from enum import IntEnum

from mailgate.mail import phrases

GROUPWISE = re.compile(r">>> .{0,200}\d:\d\d.{0,100} >>> *")
ADDRESS = re.compile(r"[\w.+-]@[\w-]+\.\w")
# Thai years are in the 2500s, and other scripts have their own digits and calendars.
YEAR = re.compile(r"(?<!\d)(?:(?:19|20|25)\d\d|[^\D0-9]{4}|\d\d?[./-]\d\d?[./-]\d\d)(?!\d)")
TIME = re.compile(r"\d:\d\d")

_ON = rf"{phrases.ON} ?(?:[^\W\d]+[.,]{{0,2}} ){{0,3}}\d"
OPENING = re.compile(_ON)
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
BRACKETED = re.compile(r"< ?[^\s<>@]++@[^\s<>]++ ?[<>]")
_CLOCK = re.compile(r"\d[:.h]\d\d(?!\d)")
_TIME_THEN_NAME = re.compile(r"\d:\d\d(?: \S{1,12})?[,،](?: \S++){2,5}$")
_ENGLISH = re.compile(rf"(?<!\S){phrases.ENGLISH}(?![^\s:,])")
GLUED = re.compile(rf"(?<=[^\s-])(?:\s*+-{{2,}} ?|\s++|(?<=[.!?]))(?={_ON})")  # to typed words


class Attribution(IntEnum):
    """How sure it is that a line is an attribution."""

    NO = 0
    POSSIBLE = 1  # only if a quote follows
    CERTAIN = 2


def attribution_in(text: str) -> Attribution:
    """Check a text against the attributions of the known languages and clients."""
    if GROUPWISE.fullmatch(text):
        return Attribution.CERTAIN
    if _VERBLESS.fullmatch(text):
        return Attribution.POSSIBLE
    text = text.strip("-* \t")
    colon = text.endswith((":", "："))
    text = text.rstrip(":：").rstrip()
    wrote = _WROTE.search(text, max(len(text) - 30, 0))
    if not (colon or wrote or text.endswith(">")):
        return Attribution.NO
    address, year, time = ADDRESS.search(text), YEAR.search(text), TIME.search(text)
    opening = OPENING.match(text)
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
            return Attribution.POSSIBLE
    elif colon and (verb := _WROTE_FIRST.search(text)):
        if date_first or name_first or _NAME.fullmatch(text, 0, verb.start()):
            return _certain_if(year)
    elif date_first and year and _LAST_ADDRESS.search(text):
        signs = [colon, bool(opening) or text[0].isdigit()]
        if any(signs):
            return _certain_if(time or all(signs))
    return Attribution.NO


def _certain_if(evidence: object) -> Attribution:
    return Attribution.CERTAIN if evidence else Attribution.POSSIBLE


def is_like_attribution(text: str) -> bool:
    """Whether a text has the shape of an attribution in an unknown language.

    English text never counts, because all English attributions are known.
    """
    if not text.endswith((":", "：")) or not YEAR.search(text) or _ENGLISH.search(text):
        return False
    if BRACKETED.search(text):
        return bool(_CLOCK.search(text))
    # If the word for "On" is known, so is the one for "wrote", and that did not match.
    return bool(
        _DATE_FIRST.match(text) and _TIME_THEN_NAME.search(text) and not OPENING.match(text)
    )


def is_wrapped(opening: str, previous: str, line: str) -> bool:
    """Whether `line` continues the attribution that starts with the line `opening`."""
    if previous.endswith((":", "：", "!", "?")) or OPENING.match(line):
        return False
    at_address = previous.endswith(("<", ">")) or line.startswith("<")
    if not (OPENING.match(opening) or YEAR.search(opening) or ADDRESS.search(opening)):
        return at_address and bool(_NAME.fullmatch(opening.rstrip(" <") + " "))
    if OPENING.match(opening) and _ZONE.search(previous):  # Claws Mail breaks the line there
        return True
    if _WROTE.match(line.rstrip(":： ")) or line.startswith("<") or previous.endswith("<"):
        return True
    full = (
        len(previous) + len(line.split()[0]) >= 55
        and attribution_in(line) is not Attribution.CERTAIN
    )
    unfinished = at_address or bool(_WROTE_FIRST.search(previous))
    return full or (unfinished and not attribution_in(line))
