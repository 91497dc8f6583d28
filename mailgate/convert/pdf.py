"""A PDF's text, page by page. A page without text, such as a scan, becomes a picture."""

from pathlib import Path

import pypdfium2

from mailgate.convert.folder import Folder
from mailgate.convert.limits import ENCRYPTED, CannotOpen

MAX_SCANS = 50  # pages
SCAN_SIDE = 2000  # pixels

_LOCKED = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)


def convert(source: Path, folder: Folder) -> None:
    try:
        document = pypdfium2.PdfDocument(source)
    except pypdfium2.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise CannotOpen(ENCRYPTED) from None
        raise
    pages, scans = [], 0
    for number, page in enumerate(document, 1):
        # PDFium marks a hyphen at a line's end with U+FFFE.
        text = page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "-\n")
        if not text.strip():
            scans += 1
            text = "[No text.]"
            if scans <= MAX_SCANS:
                text = f"[No text. See {_add_picture(folder, page, number).name}.]"
        pages.append(f"--- Page {number} ---\n{text.replace(chr(0), '').strip()}\n")
        page.close()
    folder.add_text(f"{source.stem}.txt", "\n".join(pages))
    folder.output.copies.insert(0, folder.output.copies.pop())  # the text is listed first
    if scans > MAX_SCANS:
        folder.report(f"has {scans} pages without text, of which only {MAX_SCANS} became pictures")


def _add_picture(folder: Folder, page: pypdfium2.PdfPage, number: int) -> Path:
    from mailgate.convert import pictures  # loads Pillow

    picture = page.render(scale=SCAN_SIDE / max(page.get_size())).to_pil()
    return pictures.add(folder, f"page-{number}", picture)
