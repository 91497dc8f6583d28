"""Text documents and presentations as Markdown, with their comments and pictures."""

import io
import re
import zipfile
from functools import partial
from pathlib import Path

import anydoc

from mailgate.convert import archives, office, sheets
from mailgate.convert.folder import Folder
from mailgate.convert.kinds import OLE
from mailgate.convert.limits import ENCRYPTED, UNKNOWN, CannotOpen
from mailgate.mail.filenames import last_component

# An encrypted .docx, .xlsx or .pptx is an OLE file with this stream (MS-OFFCRYPTO 2.3.4.4).
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")
_RTF_EXPONENT = re.compile(rb"\\super\b(?:\\[a-z]++-?\d*+|\s)*+(?=-?\d)")
_RTF_COMMENT = re.compile(rb"\{\\\*\\annotation\b")


def convert(source: Path, folder: Folder) -> None:
    data = source.read_bytes()
    kind = anydoc.format_from_bytes(data)
    if kind in ("xlsx", "ods"):
        sheets.convert(source, folder)
    elif kind:
        try:
            _to_markdown(data, kind, source.stem, folder)
        except anydoc.EncryptedError:
            raise CannotOpen(ENCRYPTED) from None
        except anydoc.ResourceLimitError:
            raise CannotOpen("is too large or too deeply nested") from None
    elif data.startswith(OLE):
        raise CannotOpen(ENCRYPTED if _ENCRYPTED_STREAM in data else UNKNOWN)
    else:
        archives.unzip(source, folder)


def _to_markdown(data: bytes, kind: anydoc.Format, stem: str, folder: Folder) -> None:
    sections: dict[str, list[str]] = {}
    if kind == "rtf":  # anydoc skips comments, but keeps footnotes
        data = _RTF_COMMENT.sub(rb"{\\footnote Comment: ", data)
        data = _RTF_EXPONENT.sub(rb"\g<0>^", data)
    elif kind in ("docx", "pptx", "odt", "odp"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            package = office.Package(archive)
            package.check_not_encrypted()
            sections = {"Comments": package.comments(), "Headers and footers": package.margins()}
            data = package.prepared()
    # "reject" is what keeps anydoc from sending a file to its maker's OCR service.
    text = anydoc.to_markdown_bytes(data, kind, ocr="reject")
    for asset in anydoc.to_document(data, kind).assets:
        name = last_component(asset.origin_part)
        if not (
            office.is_preview(name) or archives.take(folder, name, partial(io.BytesIO, asset.data))
        ):
            break
    sections["Pictures and other files inside"] = [path.name for path in folder.output.members]
    if kind in ("doc", "ppt"):
        text += f"\n{office.NO_COMMENTS}\n"
    folder.files_left += 1  # the text counts for more than any picture
    folder.add_text(f"{stem}.md", text + office.as_markdown(sections))
