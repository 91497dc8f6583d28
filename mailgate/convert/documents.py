"""Text documents and presentations as Markdown, with their comments and pictures."""

import io
import re
import zipfile
from functools import partial
from pathlib import Path

import anydoc

from mailgate.convert import archives, legacy, office, rtf, sheets, symbols, word97
from mailgate.convert.folder import Folder
from mailgate.convert.limits import ENCRYPTED, UNKNOWN, CannotOpen
from mailgate.mail.filenames import last_component

# An encrypted .docx, .xlsx or .pptx is an OLE file with this stream (MS-OFFCRYPTO 2.3.4.4).
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")
_MANIFESTS = {"mimetype", "meta-inf/manifest.xml", "meta-inf/container.xml"}  # ODF's and EPUB's
_NOT_IN_PPT = "[Exponents are not read from this old format: 10³ reads as 103.]"
_FORM_FIELD = re.compile(b"FORM(CHECKBOX|DROPDOWN)")
_FORM = "has tick boxes or menus, and its copy does not show what is chosen"


def convert(source: Path, folder: Folder) -> None:
    data = source.read_bytes()
    kind = anydoc.format_from_bytes(data)
    if data.startswith(b"PK") and not (kind and _is_package(source)):
        archives.unzip(source, folder)
    elif kind in ("xlsx", "ods"):
        sheets.convert(source, folder)
    elif kind:
        try:
            _to_markdown(data, kind, source.stem, folder)
        except anydoc.EncryptedError:
            raise CannotOpen(ENCRYPTED) from None
        except anydoc.ResourceLimitError:
            raise CannotOpen("is too large or too deeply nested") from None
    else:
        raise CannotOpen(ENCRYPTED if _ENCRYPTED_STREAM in data else UNKNOWN)


def _is_package(source: Path) -> bool:
    """Whether a zip declares itself a document. anydoc also takes one with a document's part."""
    with zipfile.ZipFile(source) as archive:
        names = {name.lower() for name in archive.namelist()}
    return {"[content_types].xml", "_rels/.rels"} <= names or bool(names & _MANIFESTS)


def _to_markdown(data: bytes, kind: anydoc.Format, stem: str, folder: Folder) -> None:
    sections: dict[str, list[str]] = {}
    previews: set[str] = set()
    if kind in ("rtf", "doc") and _FORM_FIELD.search(data.replace(b"\0", b"")):
        folder.report(_FORM)
    if kind == "rtf":
        data = rtf.prepared(data)
    elif kind in ("docx", "pptx", "odt", "odp"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            package = office.Package(archive)
            package.check_not_encrypted()
            sections = {office.COMMENTS: package.comments(), office.MARGINS: package.margins()}
            with folder.without("charts"):
                sections[office.CHARTS], previews = package.charts(), package.previews()
            data = package.prepared()
    # "reject" is what keeps anydoc from sending a file to its maker's OCR service.
    text = anydoc.to_markdown_bytes(data, kind, ocr="reject")
    for asset in anydoc.to_document(data, kind).assets:
        name = last_component(asset.origin_part)
        if office.is_preview(name) or asset.origin_part in previews:
            continue
        if not archives.take(folder, name, partial(io.BytesIO, asset.data)):
            break
    if kind in ("doc", "ppt"):
        with folder.without("comments, headers and footers"):
            sections = (
                word97.sections(data) if kind == "doc" else legacy.of_ppt(data, folder.report)
            )
        if not sections:
            text += "\n[Comments, headers and footers could not be read.]\n"
    sections["Pictures and other files inside"] = [path.name for path in folder.output.members]
    if kind == "ppt":
        text += f"\n{_NOT_IN_PPT}\n"
    folder.files_left += 1  # the text counts for more than any picture
    folder.add_text(
        f"{stem}.md", symbols.marked(office.joined(text) + office.as_markdown(sections))
    )
