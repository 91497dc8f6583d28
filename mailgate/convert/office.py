"""What the libraries leave out of Office Open XML and OpenDocument files, which are zips of XML.

Elements are matched in any namespace, as those differ between versions of the formats.
"""

import copy
import io
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, TypeAlias

from lxml import etree

from mailgate.convert import symbols
from mailgate.convert.limits import ENCRYPTED, CannotOpen

Element: TypeAlias = Any

MAX_EXCERPT = 80  # characters of the paragraph that a comment is on
COMMENTS, MARGINS, TEXT_BOXES = "Comments", "Headers and footers", "Text boxes"
CHARTS, LINKS = "Charts", "Links"
HIDDEN, DELETED, END = "⟦hidden: ", "⟦deleted: ", "⟧"  # brackets that Markdown need not escape

_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
_CONTENT = "content.xml"  # of an OpenDocument file
_BODY = re.compile(r"content\.xml|word/(document|footnotes|endnotes)\.xml|ppt/slides/[^/]+\.xml")
_KEEP_SPACE = {"{http://www.w3.org/XML/1998/namespace}space": "preserve"}
_ASIDES = ("annotation", "note", "frame", "drawing", "pict", "del", "instrText")  # in a paragraph


def is_preview(name: str) -> bool:
    """Whether a picture is only LibreOffice's drawing of a table."""
    return name.startswith("TablePreview")


def comment(author: str | None, place: str, text: str) -> str:
    author = (author or "").strip()
    return f"{author or 'Someone'}{f', on {place}' if place else ''}: {' '.join(text.split())}"


def chart(kind: str, labels: Iterable[str], ranges: Iterable[str]) -> str:
    """`labels` are its title and those of its axes."""
    cells = ", ".join(filter(None, ranges))
    parts = [f"A {kind} chart", *(f"“{each}”" for each in labels if each), cells and f"of {cells}"]
    return ", ".join(filter(None, parts))


def open_chart(element: Element, ranges: Iterable[str]) -> str:
    kind = attribute(element, "class").rpartition(":")[2]
    return chart(kind, map(text_of, element.iter("{*}title", "{*}subtitle")), ranges)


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
        return list(dict.fromkeys(filter(None, map(text_of, found))))

    def charts(self) -> list[str]:
        """An OpenDocument file's, each on one line with its data."""
        found = []
        for each in self._open_charts().values():
            rows = (" | ".join(map(text_of, row)) for row in each.iter("{*}table-row"))
            found.append(f"{open_chart(each, [])}: {'; '.join(rows)}")
        return found

    def previews(self) -> set[str]:
        """The parts that are only drawings of those charts."""
        return {f"ObjectReplacements/{posixpath.dirname(part)}" for part in self._open_charts()}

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
                        _spell_out_in_word(root)
                        _mark_hidden_in_word(root, self._xml("word/styles.xml"))
                    elif part == _CONTENT:
                        _spell_out_in_odt(root)
                        _mark_hidden_in_odt(root, self._xml("styles.xml"))
                    data = etree.tostring(root)
                rewritten.writestr(part, data)
        return file.getvalue()

    def _open_charts(self) -> dict[str, Element]:
        """By their parts."""
        found = (
            (part, self._xml(part).find("{*}body/{*}chart/{*}chart"))
            for part in self._matching(r"[^/]+/content\.xml")
        )
        return {part: each for part, each in found if each is not None}

    def _in_word(self) -> Iterator[tuple[str, str, str]]:
        if not (comments := self._xml("word/comments.xml").findall("{*}comment")):
            return
        marks = self._xml("word/document.xml").iter("{*}commentReference")
        places = {attribute(mark, "id"): _excerpt(mark) for mark in marks}
        for each in comments:
            yield attribute(each, "author"), places.get(attribute(each, "id"), ""), text_of(each)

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
                    text = " ".join(
                        map(text_of, each.findall("{*}text") + each.findall("{*}txBody"))
                    )
                    yield authors.get(each.get("authorId"), ""), f"slide {number}", text

    def _annotations(self) -> Iterator[tuple[str, str, str]]:
        if _CONTENT not in self._parts or b":annotation" not in self._archive.read(_CONTENT):
            return
        for each in self._xml(_CONTENT).iter("{*}annotation"):
            parent = each.getparent()
            place = _excerpt(each) or attribute(parent, "name")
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


def _spell_out_in_word(root: Element) -> None:
    """Symbols, and what is ticked or chosen in a form. anydoc drops them."""
    for each in list(root.iter("{*}sym")):
        each.text = symbols.spelled(attribute(each, "font"), attribute(each, "char"))
        each.tag = each.tag.removesuffix("sym") + "t"
    for field in list(root.iterfind(".//{*}r/{*}fldChar/{*}ffData")):
        run, text = field.getparent().getparent(), ""
        if (box := field.find("{*}checkBox")) is not None:
            flags = box.findall("{*}checked") + box.findall("{*}default")
            text = _tick_box(bool(flags) and _is_on(flags[0]))
        elif (menu := field.find("{*}ddList")) is not None:
            entries = [attribute(each, "val") for each in menu.iter("{*}listEntry")]
            results = menu.findall("{*}result") + menu.findall("{*}default")
            chosen = attribute(results[0], "val") if results else "0"
            text = "".join(each for number, each in enumerate(entries) if str(number) == chosen)
        if text:
            run.addprevious(added := etree.Element(run.tag))
            etree.SubElement(added, run.tag.removesuffix("r") + "t", _KEEP_SPACE).text = text


def _spell_out_in_odt(root: Element) -> None:
    for field in root.iter("{*}fieldmark"):
        if attribute(field, "type").endswith("FORMCHECKBOX"):
            values = {attribute(each, "name"): attribute(each, "value") for each in field}
            field.tail = _tick_box(values.get("Checkbox_Checked") == "true") + (field.tail or "")


def _tick_box(is_ticked: bool) -> str:
    return "☒ " if is_ticked else "☐ "


def _is_on(flag: Element) -> bool:
    return attribute(flag, "val") not in ("0", "false", "off")


def _mark_exponents(root: Element) -> None:
    lifted = [
        *(e.getparent() for e in root.iter("{*}vertAlign") if attribute(e, "val") == "superscript"),
        *(e for e in root.iter("{*}rPr") if re.match("[1-9]", e.get("baseline", ""))),
    ]
    texts = [text for properties in lifted for text in properties.getparent().findall("{*}t")]
    styles = {
        attribute(each.getparent(), "name")
        for each in root.iter("{*}text-properties")
        if re.match("super|[1-9]", attribute(each, "text-position"))
    }
    texts += [span for span in root.iter("{*}span") if attribute(span, "style-name") in styles]
    for each in texts:
        each.text = raised(each.text or "")


def _mark_hidden_in_word(root: Element, styles: Element) -> None:
    """A run is hidden by its own properties, or else by its style or its paragraph's."""
    if all(each.find(".//{*}vanish") is None for each in (root, styles)):
        return
    named = {attribute(each, "styleId"): each for each in styles.iter("{*}style")}

    def says(element: Element, *seen: Element) -> bool | None:
        if (flag := element.find("{*}rPr/{*}vanish")) is not None:
            return _is_on(flag)
        paths = ("{*}rPr/{*}rStyle", "../{*}pPr/{*}pStyle", "{*}basedOn")
        bases = (named.get(attribute(e, "val")) for path in paths for e in element.iterfind(path))
        answers = (says(b, element, *seen) for b in bases if b is not None and b not in seen)
        return next((each for each in answers if each is not None), None)

    for run in filter(says, root.iter("{*}r")):
        for each in run.iterfind("{*}t"):
            each.text = marked(HIDDEN, each.text or "")


def _mark_hidden_in_odt(root: Element, styles: Element) -> None:
    """Text is hidden by the style of its span or paragraph, or by one that this inherits from."""
    named = {attribute(e, "name"): e for each in (styles, root) for e in each.iter("{*}style")}

    def hides(name: str, *seen: str) -> bool:
        if not name or name in seen or (style := named.get(name)) is None:
            return False
        own = "".join(attribute(e, "display") for e in style.iterfind("{*}text-properties"))
        return own == "none" if own else hides(attribute(style, "parent-style-name"), name, *seen)

    hiding = set(filter(hides, named))
    for each in root.iter("{*}span", "{*}p", "{*}h") if hiding else ():
        if attribute(each, "style-name") in hiding and _words(each):
            each.text = HIDDEN + (each.text or "")
            if len(each):
                each[-1].tail = (each[-1].tail or "") + END
            else:
                each.text += END


def attribute(element: Element, name: str) -> str:
    return next((value for key, value in element.items() if key.endswith(f"}}{name}")), "")


def _words(element: Element) -> str:
    return " ".join("".join(element.itertext()).split())


def text_of(element: Element) -> str:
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
        number += int(attribute(earlier, "number-rows-repeated") or 1)
    before = cell.itersiblings(preceding=True)
    column = 1 + sum(int(attribute(each, "number-columns-repeated") or 1) for each in before)
    letters = ""
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{attribute(table, 'name')}!{letters}{number}"


@cache
def column_number(letters: str) -> int:
    """From 0."""
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1
