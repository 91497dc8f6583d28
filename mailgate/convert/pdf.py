"""A PDF's text, page by page. A page with a picture or without text also becomes a picture."""

import ctypes
import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import pypdfium2
from pypdfium2 import raw

from mailgate.convert import archives
from mailgate.convert.folder import Folder
from mailgate.convert.limits import ENCRYPTED, CannotOpen

MAX_SCANS = 50  # pages
SCAN_SIDE = 2000  # pixels
MAX_STAMP = 300  # characters; a scan with more has had its text recognised

SCAN, FIGURE = 0.5, 0.05  # the share of a page that a picture covers; a logo has less
DRAWING, BACKGROUND = 0.02, 0.6  # the share that a chart's bars cover, and a page's frame

_LOCKED = (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)


def convert(source: Path, folder: Folder) -> None:
    try:
        document = pypdfium2.PdfDocument(source)
    except pypdfium2.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise CannotOpen(ENCRYPTED) from None
        raise
    document.init_forms()  # this build of PDFium has no JavaScript
    pages, scans = [], 0
    for number, page in enumerate(document, 1):
        # PDFium marks a hyphen at a line's end with U+FFFE.
        text = page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "-\n")
        text = text.strip()
        notes, has_choice = _annotations(page, document)
        if not text or (len(text) <= MAX_STAMP and _largest_picture(page) > SCAN):
            scans += 1
            note = "Mostly a picture." if text else "No text."
            if scans <= MAX_SCANS:
                note += f" See {_add_picture(folder, page, number).name}."
            text += f"\n[{note}]"
        elif what := "buttons" if has_choice else _figure(page):
            scans += 1
            shown = scans <= MAX_SCANS and _add_picture(folder, page, number).name
            text += f"\n[This page has {what}.{f' See {shown}.' if shown else ''}]"
        text = "\n".join([text, *notes])
        pages.append(f"--- Page {number} ---\n{text.replace(chr(0), '').strip()}\n")
        page.close()
    folder.add_text(f"{source.stem}.txt", "\n".join(pages))
    folder.output.copies.insert(0, folder.output.copies.pop())  # the text is listed first
    if scans > MAX_SCANS:
        folder.report(f"has {scans} pages with pictures, of which only {MAX_SCANS} are shown")
    for each in map(document.get_attachment, range(document.count_attachments())):
        if not archives.take(folder, each.get_name(), partial(_content, each)):
            break


def _content(attachment: pypdfium2.PdfAttachment) -> io.BytesIO:
    return io.BytesIO(attachment.get_data())


def _figure(page: pypdfium2.PdfPage) -> str:
    """What a page shows that its text lacks. A chart is mostly drawn as many shapes."""
    if _largest_picture(page) > FIGURE:
        return "a picture"
    shapes = (each for each in _shares(page, raw.FPDF_PAGEOBJ_PATH) if each < BACKGROUND)
    return "a drawing" if any(total > DRAWING for total in accumulate(shapes)) else ""


def _largest_picture(page: pypdfium2.PdfPage) -> float:
    return max(_shares(page, raw.FPDF_PAGEOBJ_IMAGE), default=0)


def _shares(page: pypdfium2.PdfPage, kind: int) -> Iterator[float]:
    """The share of the page that each object of a kind covers."""
    width, height = page.get_size()
    for x1, y1, x2, y2 in (each.get_bounds() for each in page.get_objects([kind])):
        yield (x2 - x1) * (y2 - y1) / max(width * height, 1)


def _target(document: Any, link: Any) -> str:
    """Empty for a link within the document."""
    action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(link))
    size = raw.FPDFAction_GetURIPath(document, action, None, 0)
    buffer = ctypes.create_string_buffer(size)
    raw.FPDFAction_GetURIPath(document, action, buffer, size)
    return " ".join(buffer.value.decode(errors="replace").split())


def _annotations(page: pypdfium2.PdfPage, document: Any) -> tuple[list[str], bool]:
    """Comments, links and filled-in form fields, which are no part of a page's text.

    Also whether a radio button is chosen. Its value is often a number that only the page explains.
    """
    notes, has_choice, form = [], False, document.formenv
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        each = raw.FPDFPage_GetAnnot(page, index)
        kind, entry = raw.FPDFAnnot_GetSubtype(each), partial(raw.FPDFAnnot_GetStringValue, each)
        if kind == raw.FPDF_ANNOT_WIDGET:
            field = raw.FPDFAnnot_GetFormFieldType(form, each) if form else -1
            name, value = _string(entry, b"T"), _string(entry, b"V")
            if field >= 0:  # a field with several widgets keeps these in their parent
                name = _string(raw.FPDFAnnot_GetFormFieldName, form, each)
                value = _value(form, each, field)
            if value:
                notes.append(f"[Field {name}: {value}]")
                has_choice = has_choice or field == raw.FPDF_FORMFIELD_RADIOBUTTON
        elif kind == raw.FPDF_ANNOT_LINK:
            if (target := _target(document, each)) and (note := f"[Link: {target}]") not in notes:
                notes.append(note)
        # A pop-up repeats its comment.
        elif kind != raw.FPDF_ANNOT_POPUP and (comment := _string(entry, b"Contents")):
            notes.append(f"[Comment by {_string(entry, b'T') or 'someone'}: {comment}]")
        raw.FPDFPage_CloseAnnot(each)
    return notes, has_choice


def _value(form: Any, widget: Any, field: int) -> str:
    if field == raw.FPDF_FORMFIELD_RADIOBUTTON and not raw.FPDFAnnot_IsChecked(form, widget):
        return ""
    if field == raw.FPDF_FORMFIELD_LISTBOX:  # PDFium's value is only the first of its choices
        options = range(raw.FPDFAnnot_GetOptionCount(form, widget))
        chosen = (n for n in options if raw.FPDFAnnot_IsOptionSelected(form, widget, n))
        return ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, widget, n) for n in chosen)
    return _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)


def _string(get: Callable[..., int], *arguments: Any) -> str:
    size = get(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    get(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", "replace").split())


def _add_picture(folder: Folder, page: pypdfium2.PdfPage, number: int) -> Path:
    from mailgate.convert import pictures  # loads Pillow

    picture = page.render(scale=SCAN_SIDE / max(page.get_size())).to_pil()
    return pictures.add(folder, f"page-{number}", picture)
