"""What anydoc leaves out of a .doc file: comments, headers, text boxes, and what is hidden.

All text is in one sequence of characters, in which those follow the body (MS-DOC 2.3).
A damaged file raises whatever it happens to.
"""

import re
import struct
from collections.abc import Iterator
from enum import IntEnum
from itertools import accumulate, groupby, pairwise

from mailgate.convert import office
from mailgate.convert.legacy import stream

_PAGE = 512
_VANISH, _DELETED, _POSITION = 0x083C, 0x0800, 0x2A48  # sprmCFVanish, sprmCFRMarkDel, sprmCIss
_ON = (b"\x01", b"\x81")
_OPERAND_SIZES = (1, 1, 2, 4, 2, 2, None, 3)  # by a property's top three bits (2.2.5.1)
_FIELD_CODE = re.compile("\x13[^\x13-\x15]*[\x14\x15]")
_PARAGRAPH_END = re.compile("[\r\x07]")


class _Table(IntEnum):
    """Places in FibRgFcLcb97."""

    COMMENT_MARKS = 4
    COMMENT_TEXTS = 5
    PROPERTY_PAGES = 12
    PIECES = 33
    AUTHORS = 36


class _Mark(IntEnum):
    HIDDEN = 1
    DELETED = 2
    RAISED = 3


_OPENINGS: dict[int, str] = {_Mark.HIDDEN: office.HIDDEN, _Mark.DELETED: office.DELETED}


def sections(data: bytes) -> dict[str, list[str]]:
    document = _Document(data)
    lengths = struct.unpack_from("<8I", document.main, 0x4C)
    body, _, margins, _, comments, _, boxes, margin_boxes = pairwise(accumulate(lengths, initial=0))
    plain, marked = set(document.paragraphs(*body)), document.paragraphs(*body, marked=True)
    return {
        office.COMMENTS: list(document.comments(comments[0])),
        office.MARGINS: document.paragraphs(*margins) + document.paragraphs(*margin_boxes),
        office.TEXT_BOXES: document.paragraphs(*boxes),
        "Paragraphs above that have exponents, or hidden or deleted text": [
            each for each in marked if each not in plain
        ],
    }


class _Document:
    def __init__(self, data: bytes) -> None:
        self.main = stream(data, "WordDocument")
        self._tables = stream(data, "1Table" if self.main[0x0B] & 2 else "0Table")
        by_offset = bytearray(len(self.main))
        for start, end, mark in self._marked_runs():
            by_offset[start:end] = bytes([mark]) * len(by_offset[start:end])
        self._units, self._marks = bytearray(), bytearray()  # UTF-16, and a mark for each unit
        for start, end, width in self._pieces():
            piece = self.main[start:end]
            if width == 1:
                piece = piece.decode("cp1252", "replace").encode("utf-16-le")
            self._units += piece
            self._marks += by_offset[start:end:width]

    def paragraphs(self, start: int, end: int, *, marked: bool = False) -> list[str]:
        text = self._marked(start, end) if marked else self._text(start, end)
        return list(dict.fromkeys(filter(None, map(_plain, _PARAGRAPH_END.split(text)))))

    def comments(self, start: int) -> Iterator[str]:
        authors, names = [], self._table(_Table.AUTHORS)
        while names:
            end = 2 + 2 * int.from_bytes(names[:2], "little")
            authors.append(names[2:end].decode("utf-16-le", "replace"))
            names = names[end:]
        places, details = _plex(self._table(_Table.COMMENT_MARKS), 30)
        bounds, _ = _plex(self._table(_Table.COMMENT_TEXTS), 0)
        for place, detail, (first, last) in zip(places, details, pairwise(bounds), strict=False):
            before = _PARAGRAPH_END.split(self._text(max(place - 10_000, 0), place))[-1]
            after = _PARAGRAPH_END.split(self._text(place, place + 1000))[0]
            author = authors[int.from_bytes(detail[20:22], "little")]
            text = _plain(self._text(start + first, start + last))
            yield office.comment(author, office.excerpt(_plain(before + after)), text)

    def _text(self, start: int, end: int) -> str:
        return self._units[2 * start : 2 * end].decode("utf-16-le", "replace")

    def _marked(self, start: int, end: int) -> str:
        parts = []
        for mark, run in groupby(self._marks[start:end]):
            stop = start + len(list(run))
            text, start = self._text(start, stop), stop
            if opening := _OPENINGS.get(mark):
                text = "\r".join(office.marked(opening, p) for p in _PARAGRAPH_END.split(text))
            parts.append(office.raised(text) if mark == _Mark.RAISED else text)
        return "".join(parts)

    def _table(self, table: _Table) -> bytes:
        start, size = struct.unpack_from("<II", self.main, 0x9A + 8 * table)
        return self._tables[start : start + size]

    def _pieces(self) -> Iterator[tuple[int, int, int]]:
        """Where the text is stored, and with how many bytes a character (2.4.1)."""
        table = self._table(_Table.PIECES)
        while table[0] == 1:  # properties come first
            table = table[3 + int.from_bytes(table[1:3], "little") :]
        bounds, pieces = _plex(table[5:], 8)
        for (first, last), piece in zip(pairwise(bounds), pieces, strict=True):
            is_narrow, offset = divmod(int.from_bytes(piece[2:6], "little"), 1 << 30)
            start, width = (offset // 2, 1) if is_narrow else (offset, 2)
            yield start, start + (last - first) * width, width

    def _marked_runs(self) -> Iterator[tuple[int, int, _Mark]]:
        """By offsets in the file, from its ChpxFkp pages."""
        for entry in _plex(self._table(_Table.PROPERTY_PAGES), 4)[1]:
            start = _PAGE * (int.from_bytes(entry, "little") & 0x3FFFFF)
            page = self.main[start : start + _PAGE]
            bounds, places = _plex(page[: 4 + 5 * page[-1]], 1)
            for (first, last), (half,) in zip(pairwise(bounds), places, strict=True):
                found = dict(_properties(page[2 * half + 1 :][: page[2 * half]])) if half else {}
                if found.get(_DELETED) in _ON:
                    yield first, last, _Mark.DELETED
                elif found.get(_VANISH) in _ON:
                    yield first, last, _Mark.HIDDEN
                elif found.get(_POSITION) == b"\x01":
                    yield first, last, _Mark.RAISED


def _plex(data: bytes, size: int) -> tuple[tuple[int, ...], list[bytes]]:
    """A PLC: positions, then an entry of `size` bytes for each but the last (2.2.2)."""
    if not data:
        return (), []
    count = (len(data) - 4) // (4 + size)
    entries = data[4 * count + 4 :]
    positions = struct.unpack_from(f"<{count + 1}I", data)
    return positions, [entries[n * size : (n + 1) * size] for n in range(count)]


def _properties(data: bytes) -> Iterator[tuple[int, bytes]]:
    while len(data) > 2:
        code = int.from_bytes(data[:2], "little")
        end = 2 + (_OPERAND_SIZES[code >> 13] or 1 + data[2])
        yield code, data[2:end]
        data = data[end:]


def _plain(text: str) -> str:
    """On one line, without fields' codes and Word's control characters."""
    text = _FIELD_CODE.sub("", text).replace("\x1e", "-")  # a hyphen that does not break
    return " ".join(re.sub("[\0-\x08\x0e-\x1f]", "", text).split())
