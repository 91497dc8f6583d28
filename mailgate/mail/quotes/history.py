"""Compares a mail's trailing history with what its thread already holds, mail by mail.

A mail of the history is held if its wording is that of a held text, or of a rendering of one. Any
doubt counts against it: the agent then reads a mail twice, and no correction is lost.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain
from typing import NamedTuple

from mailgate.mail import phrases
from mailgate.mail.quotes.markers import Lines
from mailgate.mail.quotes.matching import Source, Wording
from mailgate.mail.quotes.split import join

MAX_PASSES = 50  # over the texts, when searching; what is not found by then counts as not held

# What rendering does not show. The groups are what it does.
_UNSHOWN = re.compile(
    r"<(https?://[^\s<>]*+|[\w.+-]++@[\w.-]++)>"  # an autolink's brackets
    r"|(\]\([^\s()]++)(?= \"[^\"\n]*+\"(\))) \"([^\"\n]*+)\"\)"  # the quotes of a link's title
    r"|\[(https?://[^\s\[\]]*+)\](?=\()"  # the brackets of a link that shows its target
    r"|!\[[^\[\]]*+\]|: (?=<mailto:)"  # an image's text, a button's colon
    r"|(?<=```|~~~)[\w+#-]++$|(?<!`)<br ?/?>(?=[^|\n]{0,999}+\|)",  # a language, a cell's break
)
_ITEM = re.compile(r"^([> \t]*+)(\d{1,9})[.)](?=\s)")
_HEADING = re.compile(r"^(?:#{1,3} .*+|.*+(?=\n\|[-:| ]++$))", re.M)
_FILE = re.compile(r"(?:<[^<>@/]{1,200}\.\w{1,8}> ?)++")  # how Apple Mail quotes attachments
_BOILERPLATE = re.compile(
    rf"{phrases.APPENDED}|\[?(caution|external)\W+this e-?mail originated from outside.{{0,200}}"
    r"|\[?you don't often get email from \S+ learn why this is important.{0,200}",
    re.I,
)


class _Section(NamedTuple):
    """One mail of a history."""

    given: list[str]
    text: list[str]  # without the lines that clients add
    has_fields: bool
    introduced: bool = True  # by an attribution, a banner or header fields


def unheld(quoted: str, held: Iterable[str]) -> str:
    """The mails of the history that the thread lacks, or in which something was changed.

    History opens with an unmarked attribution or header, and there a cut is a change. Any other
    quote stood around inline answers, where it is usual to trim.
    """
    if not quoted.strip():
        return ""
    sections = (each for text in held for form in _forms(text) for each in _sections(form))
    texts = dict.fromkeys((tuple(each.text), each.introduced) for each in sections)
    known = [Wording(text, Source.HELD_QUOTE if inner else Source.HELD) for text, inner in texts]
    by_letters = {text.letters: [text] for text in known}
    budget = MAX_PASSES * (len(quoted) + sum(text.size for text in known))
    needed: list[str] = []
    mails = [each for each in _sections(quoted) if any(line.strip() for line in each.given)]
    whole = bool(mails) and mails[0].introduced and not mails[0].given[0].lstrip().startswith(">")
    for section in mails:
        wording = Wording(section.text, Source.QUOTE)
        blank = wording.is_blank()
        # Fields with no text below them may be the sender's own example.
        found = blank and not section.has_fields
        for text in () if blank else chain(by_letters.get(wording.letters, ()), reversed(known)):
            if found or budget < 0:
                break
            budget -= text.size + 100
            found = wording.is_unedited(text, whole=whole)
        if not found:
            needed += section.given
    return join(needed)


def fingerprint(body: str) -> str:
    """A hash of a body that rewrapping and re-encoding do not change."""
    letters = "".join(unicodedata.normalize("NFKC", body).split()).replace(">", "")
    return sha256(letters.encode(errors="replace")).hexdigest()


def _forms(markdown: str) -> Iterable[str]:
    """A text, and its renderings as far as their letters differ.

    Some clients drop the numbers of a list, and some put headings in capitals.
    """
    shown = [
        _UNSHOWN.sub(lambda found: "".join(filter(None, found.groups())), line)
        for line in markdown.split("\n")
    ]
    numbered = "\n".join(_renumbered(shown))
    unnumbered = "\n".join(_ITEM.sub(r"\1", line) for line in shown)
    capitals = _HEADING.sub(lambda heading: heading[0].upper(), numbered)
    return dict.fromkeys((capitals, unnumbered, numbered, markdown))


def _renumbered(lines: list[str]) -> Iterator[str]:
    """Items that repeat a number count on."""
    last: dict[str, tuple[str, int]] = {}  # for each indentation, the number written and shown
    for line in lines:
        if item := _ITEM.match(line):
            written, shown = last.get(item[1], ("", 0))
            last[item[1]] = item[2], shown + 1 if item[2] == written else int(item[2])
            yield f"{item[1]}{last[item[1]][1]}.{line[item.end() :]}"
        else:
            last = {} if line[:1].strip() else last
            yield line


def _sections(text: str) -> Iterator[_Section]:
    lines = Lines(text.splitlines())
    section, index = _Section([], [], has_fields=False, introduced=False), 0
    while index < len(lines):
        cue = lines.cue(index)
        if cue and (cue.firm or any(lines.quoted[cue.end : cue.end + 2])):
            yield section
            section = _Section(list(lines.given[index : cue.end]), [], cue.fields)
            index = cue.end
            continue
        section.given.append(lines.given[index])
        placeholder = lines.quoted[index] and _FILE.fullmatch(lines.bare[index])
        if not (placeholder or _BOILERPLATE.fullmatch(lines.bare[index])):
            section.text.append(lines.given[index])
        index += 1
    yield section
