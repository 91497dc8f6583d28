"""A workbook's numbers as their author saw them: 00501, 15% or $1,234.50.

calamine gives only values. An OpenDocument file stores each cell's text too. Excel's store a
format, which anydoc can apply. As anydoc skips hidden rows and sheets and refuses large ones, it
is given small workbooks that hold nothing but the numbers.
"""

import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from typing import IO, Any, NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

import anydoc
from lxml import etree

from mailgate.convert.office import Element, column_number
from mailgate.convert.workbook import Workbook

MAX_FORMATTED = 500_000  # numbers of one workbook; each takes ten times as long as reading it
BATCH = 10_000  # numbers in one call of anydoc

_MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_RELATED = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


class Format(NamedTuple):
    number: int
    code: str  # empty for one of Excel's own, which its number stands for

    def is_general(self) -> bool:
        return self.code.lower() == "general" or not (self.number or self.code)


Formatted = tuple[int, int, Format]  # a cell's row and column, from 0
Shown = tuple[int, int, str]


def shown(rows: Sequence[Sequence[Any]], cells: Iterable[Formatted]) -> Iterator[Shown]:
    """The text of those among Excel's cells that hold a number."""
    numbers = (
        (row, column, each) for row, column, each in cells if is_number(at(rows, row, column))
    )
    while batch := list(islice(numbers, BATCH)):
        pairs = [(rows[row][column], each) for row, column, each in batch]
        distinct = list(dict.fromkeys(pairs))
        texts = dict(zip(distinct, _apply(distinct), strict=True))
        for (row, column, _), pair in zip(batch, pairs, strict=True):
            yield row, column, texts[pair]


def at(rows: Sequence[Sequence[Any]], row: int, column: int) -> Any:
    return rows[row][column] if row < len(rows) and column < len(rows[row]) else None


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def in_xlsx(package: Workbook, sheet: str) -> Iterator[Formatted]:
    """The cells that have a format. It streams, since a tree of a large sheet is too costly."""
    formats = {str(style): Format(*each) for style, each in enumerate(package.number_formats())}
    formats = {style: each for style, each in formats.items() if not each.is_general()}
    found: list[Formatted] = []
    row = column = -1

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column
        # A row or a cell without an address follows the one before it.
        if tag == "c" or tag.endswith(":c"):
            letters = attributes.get("r", "").rstrip("0123456789")
            column = column_number(letters) if letters else column + 1
            if each := formats.get(attributes.get("s", "0")):
                found.append((row, column, each))
        elif tag == "row" or tag.endswith(":row"):
            row, column = int(attributes.get("r", row + 2)) - 1, -1

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with package.open_sheet(sheet) as file:
        while formats and (chunk := file.read(1 << 16)):
            parser.Parse(chunk)
            yield from found
            found.clear()


def in_ods(content: IO[bytes]) -> dict[str, list[Shown]]:
    """By sheet, the cells whose text says more than their value. It stops past the limit."""
    found: dict[str, list[Shown]] = {}
    cells: list[Shown] = []
    row, count, tags = 0, 0, (f"{_TABLE}table", f"{_TABLE}table-row")
    for _, element in etree.iterparse(content, tag=tags, resolve_entities=False, huge_tree=True):
        if element.tag == tags[0]:
            cells, row = [], 0
            continue
        found.setdefault(next(element.iterancestors(tags[0])).get(f"{_TABLE}name"), cells)
        height, column = int(element.get(f"{_TABLE}number-rows-repeated", 1)), 0
        for cell in element:
            width = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
            if text := _text_in_ods(cell):
                for place in product(range(row, row + height), range(column, column + width)):
                    cells.append((*place, text))
                    if (count := count + 1) > MAX_FORMATTED:
                        return found
            column += width
        row += height
        element.clear()
    return found


def _text_in_ods(cell: Element) -> str:
    """That of a formatted number, of a duration, or of a formula that was never computed."""
    if value := cell.get(f"{_OFFICE}value") or cell.get(f"{_OFFICE}time-value"):
        text = "".join(each for p in cell.iterchildren("{*}p") for each in p.itertext())
        return "" if text == value else text
    is_computed = cell.get(f"{_OFFICE}value-type") or len(cell)
    return "" if is_computed else str(cell.get(f"{_TABLE}formula", "")).removeprefix("of:")


def _apply(numbers: Sequence[tuple[float, Format]]) -> Iterator[str]:
    (table,) = (block.table for block in anydoc.to_document(_workbook(numbers), "xlsx").blocks)
    assert table
    for (slot,) in table.grid[1:-1]:
        blocks = slot.cell.blocks if slot.cell else []
        yield "".join(each.text or "" for block in blocks for each in block.content or [])


def _workbook(numbers: Sequence[tuple[float, Format]]) -> bytes:
    """One column. It has a plain 0 at each end, since anydoc trims cells that show nothing."""
    numbers = [(0, Format(0, "")), *numbers, (0, Format(0, ""))]
    styles = {each: style for style, each in enumerate(dict.fromkeys(f for _, f in numbers))}
    rows = "".join(f'<row><c s="{styles[f]}"><v>{value}</v></c></row>' for value, f in numbers)
    codes = "".join(
        f'<numFmt numFmtId="{number}" formatCode={quoteattr(code)}/>'
        for number, code in styles
        if code
    )
    uses = "".join(f'<xf numFmtId="{number}"/>' for number, _ in styles)
    parts = {
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATED}">'
        '<sheets><sheet name="A" r:id="a"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": "<Relationships "
        'xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
        f'<Relationship Id="a" Type="{_RELATED}/worksheet" Target="a.xml"/></Relationships>',
        "xl/a.xml": f"<worksheet {_MAIN}><sheetData>{rows}</sheetData></worksheet>",
        "xl/styles.xml": f"<styleSheet {_MAIN}><numFmts>{codes}</numFmts>"
        f"<cellXfs>{uses}</cellXfs></styleSheet>",
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return file.getvalue()
