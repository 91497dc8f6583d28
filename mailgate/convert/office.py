"""What the libraries leave out of Office Open XML and OpenDocument files, which are zips of XML.

Elements are matched in any namespace, as those differ between versions of the formats.
"""

import copy
import html
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import IO, Any, TypeAlias

from lxml import etree

from mailgate.convert.limits import ENCRYPTED, CannotOpen

Element: TypeAlias = Any

MAX_EXCERPT = 80  # characters of the paragraph that a comment is on
COMMENTS, MARGINS, TEXT_BOXES = "Comments", "Headers and footers", "Text boxes"
HIDDEN, DELETED, END = "⟦hidden: ", "⟦deleted: ", "⟧"  # brackets that Markdown need not escape

_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
_CONTENT = "content.xml"  # of an OpenDocument file
_BODY = re.compile(r"content\.xml|word/(document|footnotes|endnotes)\.xml|ppt/slides/[^/]+\.xml")
_ASIDES = ("annotation", "note", "frame", "drawing", "pict", "del", "instrText")  # in a paragraph
_FORMULA = rb'<c r="([A-Z]{1,3})(\d+)"[^>]*><f[^>]*>([^<]+)</f>(?:<v ?/>|<v>%b</v>)?</c>'


def is_preview(name: str) -> bool:
    """Whether a picture is only LibreOffice's drawing of a table."""
    return name.startswith("TablePreview")


def comment(author: str | None, place: str, text: str) -> str:
    author = (author or "").strip()
    return f"{author or 'Someone'}{f', on {place}' if place else ''}: {' '.join(text.split())}"


def excerpt(paragraph: str) -> str:
    text = " ".join(paragraph.split())
    return f"“{text[:MAX_EXCERPT]}{'…' if len(text) > MAX_EXCERPT else ''}”"


def marked(opening: str, text: str) -> str:
    return f"{opening}{text}{END}" if text.strip() else text


def joined(text: str) -> str:
    """With one mark for neighbouring runs."""
    return re.sub(f"({HIDDEN}|{DELETED})[^{END}]*(?:{END}\\1[^{END}]*)+", _join, text)


def _join(runs: re.Match[str]) -> str:
    return runs[0].replace(END + runs[1], "")


def raised(text: str) -> str:
    """With ^ before a number, so that 10³ is not read as 103."""
    return f"^{text}" if re.match(r"[-+−]?\d", text) else text


def as_markdown(sections: Mapping[str, Sequence[str]]) -> str:
    return "".join(
        f"\n## {title}\n\n" + "".join(f"- {line}\n" for line in lines)
        for title, lines in sections.items()
        if lines
    )


class Package:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._parts = archive, dict.fromkeys(archive.namelist())

    def check_not_encrypted(self) -> None:
        if self._xml("META-INF/manifest.xml").find(".//{*}encryption-data") is not None:
            raise CannotOpen(ENCRYPTED)

    def comments(self) -> list[str]:
        """Each with its author, and with what it is on."""
        found = (*self._in_word(), *self._in_excel(), *self._in_slides(), *self._annotations())
        return [comment(*each) for each in found]

    def margins(self) -> list[str]:
        """The text of the pages' headers and footers."""
        found = [self._xml(part) for part in self._matching(r"word/(header|footer)\d*\.xml")]
        found += self._xml("styles.xml").iter("{*}header", "{*}footer")
        return list(dict.fromkeys(filter(None, map(_text, found))))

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

    def text_boxes(self) -> list[str]:
        """A workbook's."""
        drawings = map(self._xml, self._matching(r"xl/drawings/[^/]+\.xml"))
        return list(filter(None, (_text(box) for root in drawings for box in root.iter("{*}sp"))))

    def prepared(self) -> bytes:
        """The file for anydoc, which would run comments, exponents and hidden text together."""
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as rewritten:
            for part in self._parts:
                data = self._archive.read(part)
                if _BODY.fullmatch(part):
                    root = etree.fromstring(data, _PARSER)
                    etree.strip_elements(root, "{*}annotation", with_tail=False)
                    _mark_exponents(root)
                    if part.startswith("word/"):
                        _mark_hidden_in_word(root, self._xml("word/styles.xml"))
                    elif part == _CONTENT:
                        _mark_hidden_in_odt(root, self._xml("styles.xml"))
                    data = etree.tostring(root)
                rewritten.writestr(part, data)
        return file.getvalue()

    def _in_word(self) -> Iterator[tuple[str, str, str]]:
        if not (comments := self._xml("word/comments.xml").findall("{*}comment")):
            return
        marks = self._xml("word/document.xml").iter("{*}commentReference")
        places = {_attribute(mark, "id"): _excerpt(mark) for mark in marks}
        for each in comments:
            yield _attribute(each, "author"), places.get(_attribute(each, "id"), ""), _text(each)

    def _in_excel(self) -> Iterator[tuple[str, str, str]]:
        # A threaded comment is also stored as a plain one, with its replies.
        for sheet, part in self._sheets.items():
            for root in self._related(part, "comments"):
                authors = {str(n): each.text for n, each in enumerate(root.iter("{*}author"))}
                for each in root.iter("{*}comment"):
                    author = authors.get(each.get("authorId"), "")
                    text = "".join(t.text or "" for t in each.iter("{*}t"))
                    yield author, f"{sheet}!{each.get('ref')}", text

    def _in_slides(self) -> Iterator[tuple[str, str, str]]:
        lists = map(self._xml, self._matching(r"ppt/(commentAuthors|authors)\.xml"))
        authors = {each.get("id"): each.get("name") for root in lists for each in root}
        for number, (_, part) in enumerate(self._listed("ppt/presentation.xml", "sldId"), 1):
            for root in self._related(part, "comments"):
                for each in root.iter("{*}cm", "{*}reply"):
                    text = " ".join(map(_text, each.findall("{*}text") + each.findall("{*}txBody")))
                    yield authors.get(each.get("authorId"), ""), f"slide {number}", text

    def _annotations(self) -> Iterator[tuple[str, str, str]]:
        if _CONTENT not in self._parts or b":annotation" not in self._archive.read(_CONTENT):
            return
        for each in self._xml(_CONTENT).iter("{*}annotation"):
            parent = each.getparent()
            place = _excerpt(each) or _attribute(parent, "name")
            if etree.QName(parent).localname == "table-cell":
                place = _address(parent)
            author = each.findtext("{*}creator")
            yield author, place, " ".join(_words(p) for p in each.iter("{*}p"))

    @cached_property
    def _sheets(self) -> dict[str, str]:
        """The part of each sheet, by its name."""
        return {each.get("name"): part for each, part in self._listed("xl/workbook.xml", "sheet")}

    def _listed(self, part: str, tag: str) -> Iterator[tuple[Element, str]]:
        """The elements of a part that lead to other parts, with those."""
        targets = {each.get("Id"): target for each, target in self._relationships(part)}
        for each in self._xml(part).iter(f"{{*}}{tag}"):
            for key, value in each.attrib.items():
                if key.endswith("}id") and value in targets:
                    yield each, targets[value]

    def _related(self, part: str, kind: str) -> Iterator[Element]:
        for each, target in self._relationships(part):
            if each.get("Type", "").endswith(f"/{kind}") and target.endswith(".xml"):
                yield self._xml(target)

    def _relationships(self, part: str) -> Iterator[tuple[Element, str]]:
        directory, name = posixpath.split(part)
        for each in self._xml(f"{directory}/_rels/{name}.rels").iter("{*}Relationship"):
            target = posixpath.normpath(posixpath.join(directory, each.get("Target", "")))
            yield each, target.lstrip("/")

    def _matching(self, pattern: str) -> list[str]:
        return [part for part in self._parts if re.fullmatch(pattern, part)]

    def _xml(self, part: str) -> Element:
        """A part's root, which is empty if there is no such part."""
        data = self._archive.read(part) if part in self._parts else b"<missing/>"
        return etree.fromstring(data, _PARSER)


def _mark_exponents(root: Element) -> None:
    lifted = [
        *(
            e.getparent()
            for e in root.iter("{*}vertAlign")
            if _attribute(e, "val") == "superscript"
        ),
        *(e for e in root.iter("{*}rPr") if re.match("[1-9]", e.get("baseline", ""))),
    ]
    texts = [text for properties in lifted for text in properties.getparent().findall("{*}t")]
    styles = {
        _attribute(each.getparent(), "name")
        for each in root.iter("{*}text-properties")
        if re.match("super|[1-9]", _attribute(each, "text-position"))
    }
    texts += [span for span in root.iter("{*}span") if _attribute(span, "style-name") in styles]
    for each in texts:
        each.text = raised(each.text or "")


def _mark_hidden_in_word(root: Element, styles: Element) -> None:
    """A run is hidden by its own properties, or else by its style or its paragraph's."""
    if all(each.find(".//{*}vanish") is None for each in (root, styles)):
        return
    named = {_attribute(each, "styleId"): each for each in styles.iter("{*}style")}

    def says(element: Element, *seen: Element) -> bool | None:
        if (flag := element.find("{*}rPr/{*}vanish")) is not None:
            return _attribute(flag, "val") not in ("0", "false", "off")
        paths = ("{*}rPr/{*}rStyle", "../{*}pPr/{*}pStyle", "{*}basedOn")
        bases = (named.get(_attribute(e, "val")) for path in paths for e in element.iterfind(path))
        answers = (says(b, element, *seen) for b in bases if b is not None and b not in seen)
        return next((each for each in answers if each is not None), None)

    for run in filter(says, root.iter("{*}r")):
        for each in run.iterfind("{*}t"):
            each.text = marked(HIDDEN, each.text or "")


def _mark_hidden_in_odt(root: Element, styles: Element) -> None:
    """Text is hidden by the style of its span or paragraph, or by one that this inherits from."""
    named = {_attribute(e, "name"): e for each in (styles, root) for e in each.iter("{*}style")}

    def hides(name: str, *seen: str) -> bool:
        if not name or name in seen or (style := named.get(name)) is None:
            return False
        own = "".join(_attribute(e, "display") for e in style.iterfind("{*}text-properties"))
        return own == "none" if own else hides(_attribute(style, "parent-style-name"), name, *seen)

    hiding = set(filter(hides, named))
    for each in root.iter("{*}span", "{*}p", "{*}h") if hiding else ():
        if _attribute(each, "style-name") in hiding and _words(each):
            each.text = HIDDEN + (each.text or "")
            if len(each):
                each[-1].tail = (each[-1].tail or "") + END
            else:
                each.text += END


def _attribute(element: Element, name: str) -> str:
    return next((value for key, value in element.items() if key.endswith(f"}}{name}")), "")


def _words(element: Element) -> str:
    return " ".join("".join(element.itertext()).split())


def _text(element: Element) -> str:
    """On one line, with a space between paragraphs."""
    return " ".join(filter(None, map(_words, element.findall(".//{*}p") or [element])))


def _excerpt(mark: Element) -> str:
    """The start of the paragraph around a comment's mark, in quotes."""
    for paragraph in mark.iterancestors("{*}p", "{*}h"):
        own = copy.deepcopy(paragraph)
        etree.strip_elements(own, *(f"{{*}}{tag}" for tag in _ASIDES), with_tail=False)
        return excerpt("".join(own.itertext()))
    return ""


def _address(cell: Element) -> str:
    """An OpenDocument cell's address, such as Stock!B2. One element can stand for many."""
    row, table = cell.getparent(), next(cell.iterancestors("{*}table"))
    number = 1
    for earlier in table.iter("{*}table-row"):
        if earlier is row:
            break
        number += int(_attribute(earlier, "number-rows-repeated") or 1)
    before = cell.itersiblings(preceding=True)
    column = 1 + sum(int(_attribute(each, "number-columns-repeated") or 1) for each in before)
    letters = ""
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{_attribute(table, 'name')}!{letters}{number}"


@cache
def column_number(letters: str) -> int:
    """From 0."""
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1
