"""A workbook as one CSV file a sheet, hidden ones too. A cell keeps its row and column."""

import csv
import io
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, PasswordError

from mailgate.convert import archives, office
from mailgate.convert.folder import Folder, Full
from mailgate.convert.isolation import reason_for
from mailgate.convert.kinds import OLE
from mailgate.convert.limits import ENCRYPTED, CannotOpen

MAX_CELLS = 50_000_000  # of a sheet, with the empty ones between A1 and its last


def convert(source: Path, folder: Folder) -> None:
    data = source.read_bytes()
    if data.startswith(OLE):
        _add_sheets(data, folder, None)
        folder.add_text("comments.md", "[Comments and pictures are not read from .xls files.]\n")
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        package = office.Package(archive)
        package.check_not_encrypted()
        _add_sheets(data, folder, package)
        sections = {"Comments": package.comments(), "Text boxes": package.text_boxes()}
        if comments := office.as_markdown(sections):
            folder.add_text("comments.md", comments.lstrip())
        for part in package.pictures():
            if not archives.take(folder, part.rpartition("/")[2], partial(archive.open, part)):
                return


def _add_sheets(data: bytes, folder: Folder, package: office.Package | None) -> None:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise CannotOpen(ENCRYPTED) from None
    for name in book.sheet_names:
        try:
            formulas = package.formulas_without_value(name) if package else {}
            text = _as_csv(book.get_sheet_by_name(name), formulas)
            folder.add_text(f"{name.replace('/', '_')}.csv", text)
        except Full:
            folder.report("is past the limit on the number of files, so sheets are missing")
            return
        except Exception as error:
            folder.report_member(name, reason_for(error))


def _as_csv(sheet: CalamineSheet, formulas: Mapping[tuple[int, int], str]) -> str:
    last = [sheet.end or (-1, -1), *formulas]
    height, width = (max(cell[axis] for cell in last) + 1 for axis in (0, 1))
    if height * width > MAX_CELLS:
        raise CannotOpen(f"has more than {MAX_CELLS:,} cells")
    rows: list[Any] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (row, column), formula in formulas.items():
        rows += [[] for _ in range(row + 1 - len(rows))]
        rows[row] += [""] * (column + 1 - len(rows[row]))
        rows[row][column] = rows[row][column] or formula
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(_shown, row) for row in rows)
    return file.getvalue()


def _shown(value: object) -> object:
    if isinstance(value, float):
        # As spreadsheets show it: 3, not 3.0, and 0.1 + 0.2 as 0.3.
        return int(value) if value.is_integer() and abs(value) < 1e20 else f"{value:.15g}"
    return value.value if isinstance(value, CellError) else value
