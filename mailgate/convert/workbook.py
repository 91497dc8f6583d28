"""What calamine leaves out of an .xlsx or .ods file. `legacy.Xls` does the same for .xls."""

import html
import io
import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import IO

from lxml import etree

from mailgate.convert import office
from mailgate.convert.office import Element, attribute, column_number, text_of

_FORMULA = rb'<c r="([A-Z]{1,3})(\d+)"[^>]*><f[^>]*>([^<]+)</f>(?:<v ?/>|<v>%b</v>)?</c>'
_LINK = re.compile(rb"<(?:\w+:)?hyperlink ([^>]*)>")
_COMPUTED_LINK = re.compile(rb'<c r="(\w+)"[^>]*><f[^>]*>([^<]*HYPERLINK\([^<]*)</f>')
_COMPUTED_OPEN_LINK = re.compile(rb':formula="of:([^"]*HYPERLINK\([^"]*)"')
_MARGIN = re.compile(rb"<(?:odd|even|first)(?:Header|Footer)\b[^>]*>([^<]+)")
_MARGIN_CODE = re.compile(r'&("[^"]*"|\d+|K[\w+-]{6}|.)')  # ECMA-376, part 1, 18.3.1.39
_SHAPES = ("custom-shape", "text-box", "rect", "ellipse", "caption")
_FIELDS = ("sheet-name", "page-number", "page-count", "date", "time", "title", "file-name")


class Lost(StrEnum):
    """What a workbook has and its copies lack. Each follows the file's name."""

    STRUCK = "has struck-out text, which its copies show as plain text"
    RAISED = "has raised text, so that 10³ reads as 103 in its copies"
    CHARTS = "has charts, which its copies leave out"
    TARGETS = "has HYPERLINK formulas, whose targets its copies leave out"
    RESULTS = "has formulas with no stored result, whose cells are empty in its copies"


_STYLES = {
    Lost.STRUCK: rb'<strike( val="(1|true)")? ?/>|:text-line-through-style="(?!none)',
    Lost.RAISED: rb'<vertAlign val="superscript"|:text-position="(super|[1-9])',
}


def margins(texts: Iterable[str]) -> list[str]:
    """Excel's headers and footers, without the codes for fonts and page numbers."""
    plain = (_MARGIN_CODE.sub(lambda code: "&" if code[1] == "&" else " ", each) for each in texts)
    lines = (" ".join(each.split()) for each in plain)
    return [each for each in dict.fromkeys(lines) if each.strip(" /(),") not in ("", "Page")]


class Workbook(office.Package):
    def notes(self) -> dict[str, list[str]]:
        """All that is beside the cells, but for comments and pictures."""
        return self._of_ods() if "content.xml" in self._parts else self._of_xlsx()

    def lost(self) -> list[Lost]:
        parts = self._matching(r"xl/(styles|sharedStrings)\.xml|content\.xml")
        styles = b"".join(self._archive.read(part).partition(b"<office:body>")[0] for part in parts)
        return [each for each, pattern in _STYLES.items() if re.search(pattern, styles)]

    def pictures(self) -> list[str]:
        """A workbook's."""
        return self._matching(r"(xl/media|Pictures)/[^/]+")

    def formulas_without_value(self, sheet: str) -> dict[tuple[int, int], str]:
        """By row and column, from 0. Libraries write formulas and leave them to be computed."""
        part = self._sheets.get(sheet, "")
        data = self._archive.read(part) if part in self._parts else b""
        if b"</f>" not in data:
            return {}
        # XlsxWriter stores 0 for each, and asks for the workbook to be computed on loading.
        is_stale = b'fullCalcOnLoad="1"' in self._archive.read("xl/workbook.xml")
        pattern = _FORMULA % (b"0?" if is_stale else b"")
        # A pattern, because a tree of a large sheet takes ten times the time and memory.
        return {
            (int(row) - 1, column_number(letters.decode())): f"={html.unescape(formula.decode())}"
            for letters, row, formula in re.findall(pattern, data)
        }

    def number_formats(self) -> list[tuple[int, str]]:
        """The id and the code of the format in each of a workbook's cell styles."""
        root = self._xml("xl/styles.xml")
        own = root.iterfind("{*}numFmts/{*}numFmt")
        codes = {each.get("numFmtId"): each.get("formatCode", "") for each in own}
        used = (each.get("numFmtId", "0") for each in root.iterfind("{*}cellXfs/{*}xf"))
        return [(int(number), codes.get(number, "")) for number in used]

    def open_sheet(self, sheet: str) -> IO[bytes]:
        return self._archive.open(self._sheets[sheet])

    def _of_xlsx(self) -> dict[str, list[str]]:
        links, texts = list[str](), list[str]()
        for sheet, part in self._sheets.items():
            data = self._archive.read(part) if part in self._parts else b""
            if b"HYPERLINK(" in data:
                for cell, formula in _COMPUTED_LINK.findall(data):
                    links.append(f"{sheet}!{cell.decode()}: ={html.unescape(formula.decode())}")
            rest = data[data.rfind(b"sheetData") + 1 :]  # links and margins follow the cells
            targets = {each.get("Id"): each.get("Target") for each, _ in self._relationships(part)}
            for tag in _LINK.findall(rest):
                link = dict(re.findall(r'(\w+)="([^"]*)"', tag.decode()))
                places = (targets.get(link.get("id")), html.unescape(link.get("location", "")))
                links.append(f"{sheet}!{link.get('ref')}: {'#'.join(filter(None, places))}")
            texts += (html.unescape(each.decode()) for each in _MARGIN.findall(rest))
        drawings = map(self._xml, self._matching(r"xl/drawings/[^/]+\.xml"))
        boxes = (text_of(box) for root in drawings for box in root.iter("{*}sp"))
        charts = map(self._xml, self._matching(r"xl/charts/chart[^/]*\.xml"))
        return {
            office.TEXT_BOXES: list(filter(None, boxes)),
            office.CHARTS: list(map(_chart, charts)),
            office.LINKS: links,
            office.MARGINS: margins(texts),
        }

    def _of_ods(self) -> dict[str, list[str]]:
        data, boxes = self._archive.read("content.xml"), []
        links = [html.unescape(each.decode()) for each in _COMPUTED_OPEN_LINK.findall(data)]
        for each in _elements(data, "a", *_SHAPES):
            if etree.QName(each).localname == "a":
                links.append(f"{office.excerpt(text_of(each))}: {attribute(each, 'href')}")
            elif text := text_of(each):
                boxes.append(text)
        styles = self._xml("styles.xml")
        etree.strip_elements(styles, *(f"{{*}}{tag}" for tag in _FIELDS), with_tail=False)
        texts = (text_of(each).replace("&", "&&") for each in styles.iter("{*}header", "{*}footer"))
        return {
            office.TEXT_BOXES: boxes,
            office.CHARTS: [
                office.open_chart(each, _ranges(each)) for each in self._open_charts().values()
            ],
            office.LINKS: links,
            office.MARGINS: margins(texts),
        }


def _elements(data: bytes, *names: str) -> Iterator[Element]:
    """Those with these names. It streams, since a tree of a large sheet is too costly."""
    if not any(f":{name}{end}".encode() in data for name in names for end in " >"):
        return
    tags = [f"{{*}}{name}" for name in (*names, "table-row")]
    for _, each in etree.iterparse(
        io.BytesIO(data), tag=tags, resolve_entities=False, huge_tree=True
    ):
        if each.tag.endswith("}table-row"):
            each.clear()
        else:
            yield each


def _chart(root: Element) -> str:
    names = (etree.QName(each).localname for each in root.iterfind(".//{*}plotArea/*"))
    kinds = (name.removesuffix("Chart") for name in names if name.endswith("Chart"))
    ranges = dict.fromkeys(each.text for each in root.iter("{*}f"))
    return office.chart(" and ".join(kinds), map(text_of, root.iter("{*}title")), ranges)


def _ranges(chart: Element) -> Iterator[str]:
    for each in chart.iter("{*}categories", "{*}series"):
        yield attribute(each, "cell-range-address") or attribute(each, "values-cell-range-address")
