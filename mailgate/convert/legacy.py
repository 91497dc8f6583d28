"""What the libraries leave out of .doc, .xls and .ppt files, which are OLE files of records.

Names of structures are those of Microsoft's MS-DOC, MS-XLS, MS-PPT and MS-ODRAW. A damaged file
raises whatever it happens to; the caller reports that, and keeps what the libraries have read.
"""

import io
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple

import olefile

from mailgate.convert import numbers, office, workbook
from mailgate.convert.workbook import Lost

EMBEDDED = "has charts or other embedded objects, whose content its copy leaves out"

_NOTE, _CHART_SHEET = b"\x19\0", b"\x20\0"  # types of an object, and of a substream
_CALLS_HYPERLINK = re.compile(rb"[\x22\x42\x62][\x01\x02]\x67\x01")  # PtgFuncVar, function 0x167


class _Biff(IntEnum):
    FORMULA = 0x0006
    END = 0x000A
    HEADER = 0x0014
    FOOTER = 0x0015
    CONTINUE = 0x003C
    OBJECT = 0x005D
    DRAWING_GROUP = 0x00EB
    TEXT_OBJECT = 0x01B6
    BEGIN = 0x0809


class _Type(IntEnum):
    DOCUMENT = 0x03E8
    SLIDE_PERSIST = 0x03F3
    STRING = 0x0FBA
    EMBEDDED = 0x0FCC
    LINK = 0x0FD7
    HEADERS_FOOTERS = 0x0FD9
    SLIDE_LIST = 0x0FF0
    TAG_DATA = 0x138B
    PERSIST_DIRECTORY = 0x1772
    COMMENT = 0x2EE0
    PICTURE_ENTRY = 0xF007


class _Record(NamedTuple):
    type: int
    instance: int
    body: memoryview
    is_container: bool


def stream(data: bytes, *names: str) -> bytes:
    """The first of these that an OLE file has."""
    with olefile.OleFileIO(io.BytesIO(data)) as file:
        return bytes(file.openstream(next(filter(file.exists, names))).read())


class Xls:
    def __init__(self, data: bytes) -> None:
        import xlrd  # documents and slides do without it

        self._data = data
        self._book = xlrd.open_workbook(
            file_contents=data, formatting_info=True, on_demand=True, ragged_rows=True
        )

    def formatted(self, name: str) -> Iterator[numbers.Formatted]:
        book = self._book
        if name not in book.sheet_names():  # a chart
            return
        keys = (style.format_key for style in book.xf_list)
        formats = [numbers.Format(key, book.format_map[key].format_str or "") for key in keys]
        sheet = book.sheet_by_name(name)
        for row in range(sheet.nrows):
            for column in range(sheet.row_len(row)):
                if not (each := formats[sheet.cell_xf_index(row, column)]).is_general():
                    yield row, column, each

    def comments(self) -> list[str]:
        from xlrd import cellname

        return [
            office.comment(note.author, f"{sheet.name}!{cellname(*cell)}", note.text)
            for sheet in self._book.sheets()
            for cell, note in sorted(sheet.cell_note_map.items())
        ]

    def pictures(self) -> Iterator[tuple[str, bytes]]:
        """Each with its suffix. One of another kind, such as EMF, has none."""
        for entry in _within(memoryview(self._drawing_group()), _Type.PICTURE_ENTRY):
            if start := re.search(rb"(\x89PNG)|\xff\xd8\xff", entry.body[:128]):
                yield ".png" if start[1] else ".jpg", bytes(entry.body[start.start() :])
            elif picture := entry.body[36:]:
                yield "", bytes(picture)

    def notes(self) -> dict[str, list[str]]:
        """All that is beside the cells, but for comments and pictures."""
        from xlrd import cellname

        links = [
            f"{sheet.name}!{cellname(link.frowx, link.fcolx)}: "
            + "#".join(map(_decoded, filter(None, (link.url_or_path, link.textmark))))
            for sheet in self._book.sheets()
            for link in sheet.hyperlink_list
        ]
        boxes, margins, is_note = [], [], False
        for kind, (body, *more) in self._records():
            if kind == _Biff.OBJECT:
                is_note = body[4:6] == _NOTE
            elif kind == _Biff.TEXT_OBJECT and not is_note:
                length = int.from_bytes(body[10:12], "little")
                boxes.append(" ".join(_characters(more, length).split()))
            elif kind in (_Biff.HEADER, _Biff.FOOTER) and body:
                if self._book.biff_version < 80:  # before Excel 97, text is in a code page
                    margins.append(body[1:].decode(self._book.encoding, "replace"))
                else:
                    margins.append(_characters([body[2:]], int.from_bytes(body[:2], "little")))
        return {
            office.TEXT_BOXES: list(filter(None, boxes)),
            office.LINKS: links,
            office.MARGINS: workbook.margins(margins),
        }

    def lost(self) -> list[Lost]:
        has_chart, has_link, are_empty = False, False, set()
        for kind, (body, *_) in self._records():
            has_chart |= kind == _Biff.BEGIN and body[2:4] == _CHART_SHEET
            if kind == _Biff.FORMULA:
                has_link |= bool(_CALLS_HYPERLINK.search(body, 22))
                # Libraries store an empty text as each one's result.
                are_empty.add(body[6] == 3 and body[12:14] == b"\xff\xff")
        found = {
            Lost.STRUCK: any(font.struck_out for font in self._book.font_list),
            Lost.RAISED: any(font.escapement == 1 for font in self._book.font_list),
            Lost.CHARTS: has_chart,
            Lost.TARGETS: has_link,
            Lost.RESULTS: are_empty == {True},
        }
        return [each for each in found if found[each]]

    def _drawing_group(self) -> bytes:
        shared = takewhile(lambda record: record[0] != _Biff.END, self._records())
        return b"".join(b"".join(pieces) for kind, pieces in shared if kind == _Biff.DRAWING_GROUP)

    def _records(self) -> Iterator[tuple[int, list[bytes]]]:
        """Each one's type and its body, with those of the Continue records that follow it."""
        file = io.BytesIO(stream(self._data, "Workbook", "Book"))
        last, pieces = 0, [b""]
        while len(head := file.read(4)) == 4:
            kind, size = struct.unpack("<HH", head)
            if kind != _Biff.CONTINUE:
                yield last, pieces
                last, pieces = kind, []
            pieces.append(file.read(size))
        yield last, pieces


def _characters(pieces: Iterable[bytes], length: int) -> str:
    """Each piece begins with a flag that says whether its characters take two bytes."""
    units = b""
    for piece in filter(None, pieces):
        units += piece[1:] if piece[0] & 1 else piece[1:].decode("latin-1").encode("utf-16-le")
    return units[: 2 * length].decode("utf-16-le", "replace")


def _decoded(target: str | bytes) -> str:
    return target if isinstance(target, str) else target.decode("cp1252", "replace")


def of_ppt(data: bytes, report: Callable[[str], None]) -> dict[str, list[str]]:
    """Comments, links, headers and footers. The file may also hold older versions of its slides."""
    whole = memoryview(stream(data, "PowerPoint Document"))
    offsets: dict[int, int] = {}
    for record in _records(whole):
        if record.type == _Type.PERSIST_DIRECTORY:
            words = (word for (word,) in struct.iter_unpack("<I", record.body))
            for word in words:  # the first id and a count, then an offset for each
                offsets |= {(word & 0xFFFFF) + n: next(words) for n in range(word >> 20)}
    current = {key: next(_records(whole[offset:])) for key, offset in offsets.items()}
    document = next(each for each in current.values() if each.type == _Type.DOCUMENT)
    slides = [
        current[int.from_bytes(entry.body[:4], "little")]
        for listed in _within(document.body, _Type.SLIDE_LIST)
        if listed.instance == 0  # the others list masters and notes
        for entry in _within(listed.body, _Type.SLIDE_PERSIST)
    ]
    comments = [
        office.comment(strings.get(0, ""), f"slide {number}", strings.get(1, ""))
        for number, slide in enumerate(slides, 1)
        for strings in map(_strings, _within(slide.body, _Type.COMMENT))
    ]
    margins = (
        text
        for each in (document, *slides)
        for record in _within(each.body, _Type.HEADERS_FOOTERS)
        for text in _strings(record).values()
    )
    links = (_strings(each).get(1) for each in _within(document.body, _Type.LINK))
    if any(_within(document.body, _Type.EMBEDDED)):
        report(EMBEDDED)
    return {
        office.COMMENTS: comments,
        office.LINKS: list(dict.fromkeys(filter(None, links))),
        office.MARGINS: list(dict.fromkeys(filter(None, margins))),
    }


def _records(data: memoryview) -> Iterator[_Record]:
    while len(data) >= 8:
        head, kind, size = struct.unpack_from("<HHI", data)
        is_container = head & 0xF == 0xF or kind == _Type.TAG_DATA
        yield _Record(kind, head >> 4, data[8 : 8 + size], is_container)
        data = data[8 + size :]


def _within(data: memoryview, kind: _Type) -> Iterator[_Record]:
    """The records of a type, at any depth."""
    for record in _records(data):
        if record.type == kind:
            yield record
        elif record.is_container:
            yield from _within(record.body, kind)


def _strings(record: _Record) -> dict[int, str]:
    found = _within(record.body, _Type.STRING)
    return {each.instance: str(each.body, "utf-16-le", "replace").strip() for each in found}
