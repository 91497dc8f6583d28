"""Checks whether a quote is an unedited copy of a held text, however it was wrapped or rendered.

A text is compared in two steps. Its letters and digits locate the quote in the held text. Then the
gaps between the letters, which hold the marks (punctuation and operators), must be equal. Markup is
exempt, because rendering adds and removes it. `indentation`, `wrapping` and `targets` do the rest.

To tell markup from other marks, it is converted to full-width characters. The text itself has none
of those after NFKC normalisation.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cached_property
from html import unescape
from itertools import accumulate

from mailgate.mail.quotes import indentation
from mailgate.mail.quotes.indentation import FENCE, Line
from mailgate.mail.quotes.targets import Target, possible_targets, shown_targets, without_targets
from mailgate.mail.quotes.wrapping import Wrapping

MIN_RESUME = 12  # letters that the line after a cut needs; a shorter one could match by chance
MIN_TRIM = 200  # letters; a shorter cut is a correction, unless of whole lines at either end

_MARKS = r"""\s"#-/:->@\[-`{-~•\uff01-\uff5e"""
_GAP, _LETTER = re.compile(f"[{_MARKS}]+"), re.compile(f"[^{_MARKS}]")
_AS_MARKUP = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
_WITHOUT_MARKUP = dict.fromkeys([*_AS_MARKUP.values(), ord("\n")])
_WITH_MARKUP = {wide: code for code, wide in _AS_MARKUP.items()} | {ord("\n"): None}
_PLAIN = dict.fromkeys([0xAD, *range(0x200B, 0x2010), *range(0x2500, 0x2580)]) | {
    ord(fancy): plain
    for plain, fancies in {"'": "‘’‚", '"': "“”„", "-": "‐‒–—―", "•": "·◦▪‣"}.items()
    for fancy in fancies
}

_ENTITY = re.compile(r"&#?\w{2,8};")
_QUOTE_MARKS = re.compile(r"(?:[\s>]*>)?")
_RULE = re.compile(r"(?=.*[-_=*])[-_=*|:+\s]{3,}+|--")
# Thunderbird, Lynx and Outlook have further bullets for nested lists.
_BULLET = re.compile(r"\s*+[-*•](?!\S)|\s{4,}+[o+#](?!\S)|\s*+[o§](?=\s\s)")
_BOLD = re.compile(r"(?<![\w*])(\*\*?)([^\s*][^*]*+)(?<=\S)\1(?!\w)")
_LINE_MARKUP = re.compile(r"\s*+(?:#{1,6}|\+)(?=\s)")
_INLINE_MARKUP = re.compile(r"\\(?=[^\w\s]|_|$)|[|\[\]]|~~|(?<= )#++$")
_EMPHASIS = re.compile(r"(?<![^\s])[*_]++(?!\S)|(?<=[^\W_])_++(?=[^\W_])|([*_]++)")
_TIMES = re.compile(r"[^*]*[A-Za-z0-9)]\*\*?[A-Za-z0-9(][^*]*+")
_BACKTICKS = re.compile("(`+)")


class Source(Enum):
    """Where a text comes from, which decides what in it is markup."""

    QUOTE = auto()  # the history of a new mail
    HELD = auto()  # what a mail of the thread says itself, in Markdown or plain text
    HELD_QUOTE = auto()  # what a mail of the thread quotes


class MailText:
    """One mail's text, either as the thread holds it or as a client quotes it."""

    def __init__(self, lines: Iterable[str], source: Source) -> None:
        self._source = source
        self._given = "\n".join(lines)
        self._text, self._targets = without_targets(self._given)
        self._plain = list(map(_plain, self._text.split("\n")))
        quoted = source is Source.QUOTE
        self.lines = tuple(map(_mark_quoted, self._plain) if quoted else _mark_held(self._plain))
        self.size = sum(map(len, self.lines)) + len(self.lines)
        self.letters_by_line = [_GAP.sub("", line) for line in self.lines]
        self._letters = list(filter(None, self.letters_by_line))
        self.letters = "".join(self._letters)

    @cached_property
    def _layout(self) -> list[Line]:
        return list(map(Line.of, self._plain))

    @cached_property
    def _line_ends(self) -> list[int]:
        """The offset after each line and its line break."""
        return list(accumulate(len(line) + 1 for line in self._text.split("\n")))

    @cached_property
    def _removed(self) -> Counter[int]:
        """How many characters each row has lost, such as link targets and box drawing."""
        pairs = zip(self._text.split("\n"), self._plain, strict=True)
        lost = Counter({row: len(given) - len(plain) for row, (given, plain) in enumerate(pairs)})
        for target in self._targets:
            lost[bisect_right(self._line_ends, target.offset)] += target.length
        return Counter({row: count for row, count in lost.items() if count > 0})

    @cached_property
    def _addresses(self) -> set[str]:
        return {each.address for each in self._targets if each.address}

    @cached_property
    def _possible_targets(self) -> set[str]:
        return self._addresses | possible_targets(self._given)

    @cached_property
    def _links(self) -> dict[int, set[str]]:
        """The addresses that are linked or shown, by the number of letters before their end."""
        links = defaultdict(set)
        for place, address in self._placed([*self._targets, *shown_targets(self._text)]):
            links[place].add(address)
        return links

    def _placed(self, targets: Iterable[Target]) -> Iterator[tuple[int, str]]:
        """Yield each target's address, with the number of letters before it."""
        letter_ends = list(accumulate(map(len, self.letters_by_line)))
        end, place = len(self._text), len(self.letters)
        # Count back from each line's end, because the bullet at its start may be a letter.
        for target in sorted((each for each in targets if each.address), reverse=True):
            row = bisect_right(self._line_ends, target.offset)
            if self._line_ends[row] <= end:
                end, place = self._line_ends[row], letter_ends[row]
            place -= len(_GAP.sub("", _plain(self._text[target.offset : end])))
            end = target.offset
            yield place, target.address

    @cached_property
    def _letters_above_signature(self) -> int:
        """Count the letters above the signature, which clients leave out (RFC 3676 §4.3)."""
        rows = (row for row, line in enumerate(self._layout) if line.text == "--")
        return sum(map(len, self.letters_by_line[: max(rows, default=len(self.lines))]))

    @cached_property
    def _gaps(self) -> list[str]:
        """The marks and line ends before each letter, and after the last."""
        gaps: list[str] = []
        pending = [""]
        for line in self.lines:
            first, *rest = _LETTER.split("".join(line.split()))
            pending.append(first)
            if rest:
                gaps += ["\n".join(pending), *rest[:-1]]
                pending = [rest[-1]]
        return [*gaps, "\n".join([*pending, ""])]

    def is_blank(self) -> bool:
        return not any(map(_bare, self.lines))

    def is_unedited(self, held: "MailText", *, whole: bool) -> bool:
        """Whether this is the held text, unchanged. Unless `whole`, passages may be missing."""
        if not self._addresses <= held._possible_targets:
            return False
        if not self.letters:  # such as the "}" that is left below an inline answer
            return {*map(_bare, self.lines)} <= {"", *map(_bare, held.lines)}
        if whole and not held.letters.startswith(self.letters):
            return False
        if whole and len(self.letters) < held._letters_above_signature:
            return False
        places = self._places(held.letters)
        checks = self._same_marks, self._same_layout, self._same_links
        return bool(places) and all(check(held, places) for check in checks)

    def _same_links(self, held: "MailText", places: list[int]) -> bool:
        """Whether no target stands where the held text has a different one."""
        starts = list(accumulate(map(len, self._letters[:-1]), initial=0))
        for place, address in self._placed(self._targets):
            line = max(bisect_left(starts, place) - 1, 0)
            there = held._links.get(places[line] + place - starts[line])
            if there and address not in there:
                return False
        return True

    def _same_layout(self, held: "MailText", places: list[int]) -> bool:
        """Whether indentation, spacing and the line breaks of code are unchanged."""
        rows = [row for row, letters in enumerate(self.letters_by_line) if letters]
        lettered = [self._layout[row] for row in rows]
        quoted: dict[int, Line] = {}
        starts: dict[int, int] = {}  # for a held row, the quote's row that has its first letter
        joined: set[int] = set()  # rows that start in the middle of a quoted line
        broken: set[int] = set()  # rows in which a further quoted line starts
        place = 0
        for row, letters in enumerate(held.letters_by_line):
            first, last = bisect_left(places, place), bisect_left(places, place + len(letters))
            # A ">" at the start of a line of code cannot be told from the quote's own marks.
            ambiguous = held._source is Source.HELD and held._plain[row].lstrip().startswith(">")
            if first < last and places[first] == place:
                starts[row] = rows[first]
                if not ambiguous:
                    text = "\n".join(line.text for line in lettered[first:last])
                    quoted[row] = Line(lettered[first].indent, text)
            elif letters and first and place < places[first - 1] + len(self._letters[first - 1]):
                joined.add(row)
            if first < last and places[last - 1] > place:
                broken.add(row)
            place += len(letters)
        margin = min(lettered, key=Line.depth)
        rendered = held._source is not Source.HELD
        code: list[int] = []
        for block in indentation.blocks(held._layout, rendered=rendered):
            if not indentation.is_kept(block, held._layout, quoted, margin):
                return False
            if not block.is_list:
                code += (row for row in block.rows if block.fence or held._layout[row].indent)
        if joined.intersection(code):  # clients join the lines of prose, but not those of code
            return False
        if rendered:  # it has lost its fences, so any line may be code
            code = list(range(len(held.lines)))
        wrapping = Wrapping(self._layout, self._removed, wraps_prose=bool(broken.difference(code)))
        shown = (row for row in code if row in starts or not held.letters_by_line[row])
        return wrapping.explains((held._layout[row], starts.get(row)) for row in shown)

    def _same_marks(self, held: "MailText", places: list[int]) -> bool:
        """Whether punctuation and operators are unchanged, and any cut is a mere trim."""
        ours, theirs = iter(self._gaps), held._gaps
        end = 0
        for start, letters in zip([*places, len(held.letters)], [*self._letters, " "], strict=True):
            if start > end:
                if end and start < len(held.letters) and start - end < MIN_TRIM:
                    return False
                before = theirs[end] if end else "\n"
                after = theirs[start] if start < len(held.letters) else "\n"
                if not _agree_at_cut(next(ours), before, after, start - end):
                    return False
            first = start + 1 if start > end else start  # the gap at a cut was checked above
            same = theirs[first : start + len(letters)]
            if not all(a == b or _agree(b, a, a) for a, b in zip(same, ours, strict=False)):
                return False
            end = start + len(letters)
        return True

    def _places(self, text: str) -> list[int]:
        """Return the offset of each of our lines in `text`, or [] unless all occur in order."""
        places = []
        position = text.find(self.letters[:MIN_RESUME])
        for line in self._letters:
            if position >= 0 and not text.startswith(line, position):
                position = text.find(line, position) if len(line) >= MIN_RESUME else -1
            if position < 0:
                return []
            places.append(position)
            position += len(line)
        return places


def _agree(quoted: str, allowed: str, required: str) -> bool:
    """Whether the marks of a quote's gap are all among `allowed`, and include `required`."""
    spare, shown = iter(allowed.translate(_WITH_MARKUP)), iter(quoted.translate(_WITH_MARKUP))
    return all(
        any(mark == each or (mark == "•" and each in "-*+#") for each in spare)
        for mark in quoted.translate(_WITHOUT_MARKUP)
    ) and all(mark in shown for mark in required.translate(_WITHOUT_MARKUP))


def _agree_at_cut(quoted: str, before: str, after: str, length: int) -> bool:
    """Whether the text on both sides of a cut of `length` letters kept its marks."""
    if "\n" in before and "\n" in after:
        return _agree(quoted, before + after, before.partition("\n")[0] + after.rpartition("\n")[2])
    return length >= MIN_TRIM and _agree(quoted, before + after, "")


def _markup(marks: str) -> str:
    return marks.translate(_AS_MARKUP)


def _bare(line: str) -> str:
    return "".join(line.translate(_WITHOUT_MARKUP).split())


def _plain(line: str) -> str:
    """Replace HTML entities, curly quotes and the like with plain characters."""
    line = _ENTITY.sub(lambda entity: unescape(entity[0]), line)
    return line if line.isascii() else unicodedata.normalize("NFKC", line).translate(_PLAIN)


def _unquoted(line: str) -> tuple[str, str]:
    """Split off a line's leading `>` as markup. Wrapping can move a `>` of the text there."""
    rest = _QUOTE_MARKS.sub("", line, count=1)
    return _markup(line[: len(line) - len(rest)]), rest


def _mark_quoted(line: str) -> str:
    """Convert what a client may have added to a quoted line to markup. Bullets become "•"."""
    marks, line = _unquoted(line)
    if _RULE.fullmatch(line.strip()) or ((fence := FENCE.fullmatch(line)) and not fence[2]):
        return marks + _markup(line)
    if bullet := _BULLET.match(line):
        marks += _markup(bullet[0].strip(" \to§•")) + "•"
        line = line[bullet.end() :]
    return marks + _BOLD.sub(lambda bold: _markup(bold[1]) + bold[2] + _markup(bold[1]), line)


def _mark_held(lines: Iterable[str]) -> Iterator[str]:
    """Convert the Markdown syntax of held lines to markup. Code is left as it is."""
    opened = ""
    for given in lines:
        marks, line = _unquoted(given)
        if not opened and _RULE.fullmatch(line.strip()):
            yield ""
            continue
        if not opened and (start := _BULLET.match(line) or _LINE_MARKUP.match(line)):
            marks += _markup(start[0].strip(" \to§•") or "-")
            line = line[start.end() :]
        fence = FENCE.fullmatch(line)
        if fence and (not opened or (fence[1].startswith(opened) and not fence[2].strip())):
            opened = "" if opened else fence[1]
            yield marks + _markup(fence[1]) + fence[2]
        else:
            yield marks + (line if opened else _mark_inline(line))


def _mark_inline(line: str) -> str:
    """Convert inline Markdown to markup, allowing for Thunderbird's |code| and /italics/."""
    emphatic = not _TIMES.fullmatch(line)
    pieces = _BACKTICKS.split(line)
    for index, piece in enumerate(pieces):
        if index % 2:
            pieces[index] = _markup(piece + "|")
        elif index % 4 and len(pieces) % 4 == 1:
            pieces[index] = piece.replace("\\|", _markup("\\") + "|")  # as tables need it
        else:
            piece = _INLINE_MARKUP.sub(lambda markup: _markup(markup[0]), piece)
            pieces[index] = _EMPHASIS.sub(_emphasis, f"`{piece}`")[1:-1] if emphatic else piece
    return "".join(pieces)


def _emphasis(run: re.Match[str]) -> str:
    return _markup(f"{run[1]}/*_/") if run[1] else run[0]
