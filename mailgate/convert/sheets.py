"""A workbook as one CSV file a sheet, hidden ones too. A cell keeps its row and column.

Numbers are written as their formats show them. Where that rounds any, a second file has the values.
"""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, PasswordError

from mailgate.convert import archives, legacy, numbers, office
from mailgate.convert.folder import Folder, Full
from mailgate.convert.isolation import reason_for
from mailgate.convert.kinds import OLE
from mailgate.convert.limits import ENCRYPTED, CannotOpen
from mailgate.convert.workbook import Workbook

MAX_CELLS = 50_000_000  # of a sheet, with the empty ones between A1 and its last

Rows = list[list[Any]]
Texts = Callable[[str, Rows], Iterable[numbers.Shown]]  # of the numbers in the sheet of this name

_TOO_MANY = "is past the limit on formatted numbers: from row {} on, the workbook has bare values"
_NO_DIGIT = re.compile(r"\D")
_SIGN = re.compile("[-−(]")


def convert(source: Path, folder: Folder) -> None:
    data = source.read_bytes()
    if data.startswith(OLE):
        _convert_xls(data, folder)
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        package = Workbook(archive)
        package.check_not_encrypted()
        in_ods = cache(lambda: numbers.in_ods(archive.open("content.xml")))

        def texts(name: str, rows: Rows) -> Iterable[numbers.Shown]:
            if "content.xml" in archive.namelist():
                return in_ods().get(name, [])
            return numbers.shown(rows, numbers.in_xlsx(package, name))

        _add_sheets(data, folder, texts, package.formulas_without_value)
        _add_notes(folder, lambda: package)
        for part in package.pictures():
            if not archives.take(folder, part.rpartition("/")[2], partial(archive.open, part)):
                return


def _convert_xls(data: bytes, folder: Folder) -> None:
    book = cache(partial(legacy.Xls, data))
    _add_sheets(
        data, folder, lambda name, rows: numbers.shown(rows, book().formatted(name)), lambda _: {}
    )
    _add_notes(folder, book)
    with folder.without("pictures"):
        for number, (suffix, picture) in enumerate(book().pictures(), 1):
            if not archives.take(folder, f"image{number}{suffix}", partial(io.BytesIO, picture)):
                return


def _add_notes(folder: Folder, book: Callable[[], Workbook | legacy.Xls]) -> None:
    sections = {}
    with folder.without("comments"):
        sections[office.COMMENTS] = book().comments()
    with folder.without("text boxes, charts and links"):
        sections |= book().notes()
        for each in book().lost():
            folder.report(each.value)
    if notes := office.as_markdown(sections):
        folder.add_text("comments.md", notes.lstrip())


def _add_sheets(
    data: bytes,
    folder: Folder,
    texts: Texts,
    formulas: Callable[[str], Mapping[tuple[int, int], str]],
) -> None:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise CannotOpen(ENCRYPTED) from None
    room = numbers.MAX_FORMATTED
    for name in book.sheet_names:
        try:
            rows = _rows(book.get_sheet_by_name(name), formulas(name))
            values = shown = _as_csv(rows)
            is_rounded = False
            with folder.without("number formats"):
                if rows and room >= 0 and (found := list(islice(texts(name, rows), room + 1))):
                    is_rounded = _format(rows, found[:room])
                    shown, room = _as_csv(rows), room - len(found)
                    if room < 0:
                        folder.report_member(name, _TOO_MANY.format(found[-1][0] + 1))
            stem = name.replace("/", "_")
            folder.add_text(f"{stem}.csv", shown)
            if is_rounded:
                folder.add_text(f"{stem} (unrounded).csv", values)
        except Full:
            folder.report("is past the limit on the number of files, so sheets are missing")
            return
        except Exception as error:
            folder.report_member(name, reason_for(error))


def _rows(sheet: CalamineSheet, formulas: Mapping[tuple[int, int], str]) -> Rows:
    last = [sheet.end or (-1, -1), *formulas]
    height, width = (max(cell[axis] for cell in last) + 1 for axis in (0, 1))
    if height * width > MAX_CELLS:
        raise CannotOpen(f"has more than {MAX_CELLS:,} cells")
    rows: Rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (row, column), formula in formulas.items():
        _put(rows, row, column, numbers.at(rows, row, column) or formula)
    return rows


def _put(rows: Rows, row: int, column: int, value: object) -> None:
    rows += [[] for _ in range(row + 1 - len(rows))]
    rows[row] += [""] * (column + 1 - len(rows[row]))
    rows[row][column] = value


def _format(rows: Rows, texts: Iterable[numbers.Shown]) -> bool:
    """Put the texts in their numbers' places. True if one lacks digits of its number."""
    is_rounded = False
    for row, column, text in texts:
        if not (text := text.strip()):  # a number that its format hides is kept, as hidden rows are
            continue
        value = numbers.at(rows, row, column)
        if numbers.is_number(value):
            if value < 0 and not _SIGN.search(text):  # only its colour says so
                text = f"-{text}"
            is_rounded = is_rounded or _digits(text) != _digits(str(_plain(value)))
            rows[row][column] = text
        elif isinstance(value, str | None):  # in OpenDocument, PT36H00M00S or a formula's gap
            _put(rows, row, column, text)
    return is_rounded


def _digits(text: str) -> str:
    return _NO_DIGIT.sub("", text).strip("0")


def _as_csv(rows: Rows) -> str:
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(_plain, row) for row in rows)
    return file.getvalue()


def _plain(value: object) -> object:
    if isinstance(value, float):
        # As spreadsheets show it: 3, not 3.0, and 0.1 + 0.2 as 0.3.
        return int(value) if value.is_integer() and abs(value) < 1e20 else f"{value:.15g}"
    if isinstance(value, timedelta):  # 36:00:00, not "1 day, 12:00:00"
        hours, rest = divmod(abs(value), timedelta(hours=1))
        return f"{'-' if value < timedelta() else ''}{hours}{str(rest).removeprefix('0')}"
    return value.value if isinstance(value, CellError) else value
