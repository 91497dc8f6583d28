"""Finds the mails in a reply's quoted history that the agent has not seen, or that were edited.

A text is "held" if the thread already has it. A quoted mail is left out only if it matches a held
text or a rendering of one. In doubt it is kept: a repeat is better than a missed edit.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain
from typing import NamedTuple

from mailgate.mail.model import RENDERED_FENCE
from mailgate.mail.quotes.markers import Lines
from mailgate.mail.quotes.matching import MailText, Source
from mailgate.mail.quotes.split import join
from mailgate.mail.signature import is_boilerplate

MAX_PASSES = 50  # limits the search to this many readings of the texts; the rest is kept
_OVERHEAD = 100  # what starting a comparison costs, in characters

# Markdown that disappears in rendering. The groups capture the parts that stay visible.
_UNSHOWN = re.compile(
    r"<(https?://[^\s<>]*+|[\w.+-]++@[\w.-]++)>"  # an autolink's brackets
    r"|(\]\([^\s()]++)(?= \"[^\"\n]*+\"(\))) \"([^\"\n]*+)\"\)"  # the quotes of a link's title
    r"|\[(https?://[^\s\[\]]*+)\](?=\()"  # the brackets of a link that shows its target
    r"|!\[[^\[\]]*+\]|: (?=<mailto:)"  # an image's text, a button's colon
    r"|(?<=```|~~~)[\w+#-]++$|(?<!`)<br ?/?>(?=[^|\n]{0,999}+\|)",  # a language, a cell's break
)
RENDERED = re.compile(r"^({}{{3,}}){}\n(.*?)(?:^\1$|\Z)".format(*RENDERED_FENCE), re.M | re.S)
_ITEM = re.compile(r"^([> \t]*+)(\d{1,9})[.)](?=\s)")
_HEADING = re.compile(r"^(?:#{1,3} .*+|.*+(?=\n\|[-:| ]++$))", re.M)
_FILE = re.compile(r"(?:<[^<>@/]{1,200}\.\w{1,8}> ?)++")  # how Apple Mail quotes attachments


class Section(NamedTuple):
    """One mail of a history."""

    given: list[str]
    text: list[str]  # without the lines that clients add
    has_fields: bool
    introduced: bool = True  # by an attribution, a banner or header fields
    marker_length: int = 0  # how many lines those take


def unheld(quoted: str, held: Iterable[str]) -> str:
    """Return the quoted mails that match none of the `held` texts.

    If the quote starts with an unquoted marker, it is the client's full history, and a cut counts
    as an edit. Any other quote surrounded inline answers, where trimming is normal.
    """
    mails = [each for each in sections(quoted) if any(line.strip() for line in each.given)]
    if not mails:
        return ""
    whole = mails[0].introduced and not mails[0].given[0].lstrip().startswith(">")
    texts = list(held)
    known = [each for text in texts for each in sections(text)]
    # The usual quote is an exact copy, which needs no further comparison.
    exact = {_filled(each.text) for each in known}
    missing = [mail for mail in mails if not _is_exact_copy(mail, exact)]
    if missing:
        shown = (each for text in texts for each in renderings(text) if each != text)
        rendered = [section for each in shown for section in sections(each)]
        missing = list(_unmatched(missing, rendered + known, whole=whole))
    return join(line for mail in missing for line in mail.given)


def fingerprint(body: str) -> str:
    """Hash a body so that wrapping and encoding do not matter. Stored, so it must not change."""
    letters = "".join(unicodedata.normalize("NFKC", body).split()).replace(">", "")
    return sha256(letters.encode(errors="replace")).hexdigest()


def _filled(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(line.rstrip() for line in lines if line.strip())


def _is_exact_copy(mail: Section, held: set[tuple[str, ...]]) -> bool:
    """Whether a mail is a held one, apart from blank lines and one level of quoting."""
    lines = _filled(mail.text)
    if all(line.startswith(">") for line in lines):
        lines = _filled(line[1:].removeprefix(" ") for line in lines)
    if not lines:
        return not mail.has_fields  # fields without text may be the sender's own example
    return lines in held


def _unmatched(mails: list[Section], held: list[Section], *, whole: bool) -> Iterator[Section]:
    """Yield the mails that match no held one, allowing for wrapping and markup."""
    texts = dict.fromkeys((tuple(each.text), each.introduced) for each in held)
    known = [MailText(text, Source.HELD_QUOTE if inner else Source.HELD) for text, inner in texts]
    by_letters = {text.letters: [text] for text in known}
    quotes = [MailText(mail.text, Source.QUOTE) for mail in mails]
    size = sum(len(line) for mail in mails for line in mail.given)
    budget = MAX_PASSES * (size + sum(text.size for text in known))
    for mail, quote in zip(mails, quotes, strict=True):
        if quote.is_blank():
            if mail.has_fields:
                yield mail
            continue
        found = False
        for text in chain(by_letters.get(quote.letters, ()), reversed(known)):
            if found or budget < 0:
                break
            budget -= text.size + _OVERHEAD
            found = quote.is_unedited(text, whole=whole)
        if not found:
            yield mail


def renderings(markdown: str) -> Iterable[str]:
    """Return the ways in which clients show a Markdown text, as far as their letters differ.

    Some clients drop the numbers of a list, and some put headings in capitals.
    """
    shown = [
        _UNSHOWN.sub(lambda found: "".join(filter(None, found.groups())), line)
        for line in RENDERED.sub(r"\n\2", markdown).split("\n")
    ]
    numbered = "\n".join(_renumbered(shown))
    unnumbered = "\n".join(_ITEM.sub(r"\1", line) for line in shown)
    capitals = _HEADING.sub(lambda heading: heading[0].upper(), numbered)
    return dict.fromkeys((capitals, unnumbered, numbered))


def _renumbered(lines: list[str]) -> Iterator[str]:
    """Number list items as Markdown renders them: "1. 1. 1." becomes "1. 2. 3."."""
    last: dict[str, tuple[str, int]] = {}  # for each indentation, the number written and shown
    for line in lines:
        if item := _ITEM.match(line):
            written, shown = last.get(item[1], ("", 0))
            last[item[1]] = item[2], shown + 1 if item[2] == written else int(item[2])
            yield f"{item[1]}{last[item[1]][1]}.{line[item.end() :]}"
        else:
            last = {} if line[:1].strip() else last
            yield line


def sections(text: str) -> Iterator[Section]:
    """Split a text at its quote markers. The first section is what stands above them all."""
    lines = Lines(text.splitlines())
    section, index = Section([], [], has_fields=False, introduced=False), 0
    while index < len(lines):
        marker = lines.marker_at(index)
        if marker and (marker.certain or any(lines.quoted[marker.end : marker.end + 2])):
            yield section
            opening = list(lines.given[index : marker.end])
            section = Section(opening, [], marker.fields, marker_length=len(opening))
            index = marker.end
            continue
        section.given.append(lines.given[index])
        placeholder = lines.quoted[index] and _FILE.fullmatch(lines.bare[index])
        if not (placeholder or is_boilerplate(lines.bare[index])):
            section.text.append(lines.given[index])
        index += 1
    yield section
