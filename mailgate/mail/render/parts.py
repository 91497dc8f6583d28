"""Adds text and files to a message, with file names and types that providers accept.

Files always go in base64: any other encoding lets line ends change on the way, and a patch would
no longer apply.
"""

import mimetypes
import re
from binascii import b2a_qp
from collections.abc import Iterable, Mapping
from email.message import EmailMessage
from functools import cache
from math import ceil
from pathlib import PurePosixPath
from secrets import token_hex

from mailgate.mail.filenames import last_component
from mailgate.mail.model import Attachment
from mailgate.mail.render.header import needs_encoding
from mailgate.mail.sanitize import one_line

MAX_FILE_NAME = 200  # bytes; file systems stop at 255
PART_OVERHEAD = 200  # bytes, at most, of a part's boundary and field names

# Gmail refuses the whole mail for one of these, and Outlook hides the file.
_BLOCKED = re.compile(
    r"\.(ad[ep]|apk|app|appx(bundle)?|aspx?|bas|bat|cab|cer|chm|cmd|com|cpl|crt|csh|der|diagcab"
    r"|diagcfg|diagpkg|dll|dmg|ex[e_]?|gadget|hlp|hta|img|in[fs]|is[op]|jar|jnlp|jse?|ksh|lib|lnk"
    r"|md[abe]|mjs|ms[chiptu]|msix(bundle)?|nsh|pif|pl|ps[12]|ps[dm]1|py[cowz]?|reg|sc[frt]|sh[bs]"
    r"|sys|tmp|url|vb[eps]?|vhdx?|vxd|ws[cfh]?|xll)\Z",
    re.IGNORECASE,
)
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S
)
_TYPE = re.compile(r"[a-z]{1,20}/[a-z0-9.+_-]{1,100}")
_TEXT_TYPES = {".diff": "text/x-diff", ".patch": "text/x-diff", ".md": "text/markdown"}


def set_text(message: EmailMessage, plain: str, html: str | None = None) -> None:
    """Replace the message's content by this text, with its HTML version if there is one."""
    message.clear_content()
    message.set_content(plain, cte=_encoding_for(plain))
    if html is not None:
        message.make_alternative(_boundary())
        message.add_alternative(html, subtype="html", cte=_encoding_for(html))


def image_type(file: Attachment) -> str | None:
    """The subtype, by its content, of an image that mail clients can show. SVG is not one."""
    found = _IMAGE.match(file.data)
    return found.lastgroup if found else None


def embed(message: EmailMessage, images: Mapping[str, Attachment]) -> None:
    """Add images from `acceptable`, by their Content-ID, to the message's HTML (RFC 2387)."""
    html = message.get_body(("html",))
    assert html
    html.make_related(_boundary())
    html.set_param("type", "text/html")
    for content_id, file in images.items():
        kind, cid, name = image_type(file), f"<{content_id}>", _name(file)
        html.add_related(file.data, "image", kind, cid=cid, filename=name, disposition="inline")


def attach(message: EmailMessage, files: Iterable[Attachment]) -> None:
    """Add files from `acceptable` below the message's text."""
    message.make_mixed(_boundary())
    for file in files:
        maintype, _, subtype = file.content_type.partition("/")
        message.add_attachment(file.data, maintype, subtype, filename=_name(file))


def _name(file: Attachment) -> str | tuple[str, str, str]:
    is_plain = not needs_encoding(file.name) and '"' not in file.name
    return file.name if is_plain else ("utf-8", "", file.name)  # RFC 2231 §4


def attached_size(file: Attachment) -> int:
    """The most bytes that `attach` adds to a mail for this file."""
    header = PART_OVERHEAD + len(file.content_type) + 3 * len(file.name.encode())
    return header + _base64_size(len(file.data))


def acceptable(file: Attachment) -> Attachment:
    """The same bytes under a safe name, with a type that is valid for a base64 part."""
    name = one_line(last_component(file.name[-1000:])).rstrip(". ") or "attachment"
    if len(name.encode()) > MAX_FILE_NAME:
        name = name.encode()[: MAX_FILE_NAME - 51].decode(errors="ignore") + "…" + name[-12:]
    kind = file.content_type.partition(";")[0].strip().lower()
    if _BLOCKED.search(name):
        name, kind = f"{name}.txt", ""
    is_text = _is_text(file.data)
    if not _TYPE.fullmatch(kind):
        unknown = "text/plain" if is_text else "application/octet-stream"
        kind = _types().get(PurePosixPath(name).suffix.lower(), unknown)
    if kind.startswith(("message/", "multipart/")):  # these forbid base64 (RFC 2045 §6.4)
        kind = "application/octet-stream"
    if is_text and kind.startswith("text/"):
        kind += "; charset=utf-8"
    return Attachment(name, kind, file.data)


@cache
def _types() -> dict[str, str]:
    """Python's own content types by suffix. The system's table calls some code media, as .ts."""
    return mimetypes.MimeTypes().types_map[True] | _TEXT_TYPES


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _encoding_for(text: str) -> str:
    """Quoted-printable, unless base64 is clearly shorter, as it is for Japanese."""
    data = text.encode()
    quoted = b2a_qp(data)
    quoted_size = len(quoted) + quoted.count(b"\n")  # with CRLF line ends
    return "base64" if quoted_size > _base64_size(len(data)) + 200 else "quoted-printable"


def _base64_size(size: int) -> int:
    return 4 * ceil(size / 3) + 2 * ceil(size / 57)  # 57 bytes to a line


def _boundary() -> str:
    """A boundary that needs no search of the text: "=_" occurs in neither of our encodings."""
    return f"=_{token_hex(8)}"
