"""What the libraries leave out of .doc, .xls and .ppt files, which are OLE files of records.

Names of structures are those of Microsoft's MS-DOC, MS-XLS, MS-PPT and MS-ODRAW. A damaged file
raises whatever it happens to; the caller reports that, and keeps what the libraries have read.
"""

import io
import re
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import olefile

from mailgate.convert import numbers, office


class _Type(IntEnum):
    DOCUMENT = 0x03E8
    SLIDE_PERSIST = 0x03F3
    STRING = 0x0FBA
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

    def _drawing_group(self) -> bytes:
        """MsoDrawingGroup (0xEB), with the Continue records (0x3C) that follow it."""
        file, pieces = io.BytesIO(stream(self._data, "Workbook", "Book")), list[bytes]()
        while True:
            kind, size = struct.unpack("<HH", file.read(4))
            body = file.read(size)
            if kind == 0xEB or (pieces and kind == 0x3C):
                pieces.append(body)
            elif pieces or kind == 0x0A:  # the end of what all sheets share
                return b"".join(pieces)


def of_ppt(data: bytes) -> dict[str, list[str]]:
    """Comments, headers and footers. The file may also hold older versions of its slides."""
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
    return {office.COMMENTS: comments, office.MARGINS: list(dict.fromkeys(filter(None, margins)))}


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
