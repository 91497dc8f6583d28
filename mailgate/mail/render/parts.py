"""MIME parts as 7-bit bytes with CRLF, and files named so that providers accept them.

A part is its own header fields, an empty line and its body. Files always go in base64: any other
encoding lets line ends change on the way, and a patch would no longer apply.
"""

import mimetypes
import re
from binascii import b2a_base64, b2a_qp
from functools import cache
from pathlib import PurePosixPath
from secrets import token_hex
from urllib.parse import quote

from mailgate.mail.filenames import last_component
from mailgate.mail.model import Attachment
from mailgate.mail.render.header import field
from mailgate.mail.sanitize import one_line, slices

MAX_FILE_NAME = 200  # bytes; file systems stop at 255

# Gmail refuses the whole mail for one of these, and Outlook hides the file.
_BLOCKED = re.compile(
    r"\.(ad[ep]|apk|app|appx(bundle)?|aspx?|bas|bat|cab|cer|chm|cmd|com|cpl|crt|csh|der|diagcab"
    r"|diagcfg|diagpkg|dll|dmg|ex[e_]?|gadget|hlp|hta|img|in[fs]|is[op]|jar|jnlp|jse?|ksh|lib|lnk"
    r"|md[abe]|mjs|ms[chiptu]|msix(bundle)?|nsh|pif|pl|ps[12]|ps[dm]1|py[cowz]?|reg|sc[frt]|sh[bs]"
    r"|sys|tmp|url|vb[eps]?|vhdx?|vxd|ws[cfh]?|xll)\Z",
    re.IGNORECASE,
)
_TYPE = re.compile(r"[a-z]{1,20}/[a-z0-9.+_-]{1,100}")
_TEXT_TYPES = {".diff": "text/x-diff", ".patch": "text/x-diff", ".md": "text/markdown"}


def text_part(subtype: str, text: str) -> bytes:
    """Quoted-printable, unless base64 is clearly shorter, as it is for Japanese."""
    data = text.encode()
    # Each slice ends in a soft line break, which decodes to nothing (RFC 2045 §6.7).
    body = b"=\r\n".join(b2a_qp(part).replace(b"\n", b"\r\n") for part in slices(data))
    encoding = "quoted-printable"
    if len(body) > _base64_size(len(data)) + 200:
        encoding, body = "base64", _base64(data.replace(b"\n", b"\r\n"))
    head = f"Content-Type: text/{subtype}; charset=utf-8\r\nContent-Transfer-Encoding: {encoding}"
    return f"{head}\r\n\r\n".encode() + body


def multipart(subtype: str, parts: list[bytes]) -> bytes:
    boundary = f"=_{token_hex(8)}"  # "=_" occurs in neither of our encodings
    pieces = [f'Content-Type: multipart/{subtype}; boundary="{boundary}"\r\n'.encode()]
    for part in parts:
        pieces += [f"\r\n--{boundary}\r\n".encode(), part]
    return b"".join([*pieces, f"\r\n--{boundary}--\r\n".encode()])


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


def file_part(file: Attachment) -> bytes:
    """The part for an `acceptable` file."""
    return _file_head(file) + _base64(file.data)


def file_size(file: Attachment) -> int:
    """What `file_part` and its boundary add to a mail."""
    return len(_file_head(file)) + _base64_size(len(file.data)) + 24


def _file_head(file: Attachment) -> bytes:
    if file.name.isascii() and '"' not in file.name and "=?" not in file.name:
        name = f'filename="{file.name}"'
    else:
        name = f"filename*=utf-8''{quote(file.name, safe='')}"  # RFC 2231 §4
    return (
        field("Content-Type", [file.content_type])
        + field("Content-Disposition", ["attachment;", name])
        + b"Content-Transfer-Encoding: base64\r\n\r\n"
    )


@cache
def _types() -> dict[str, str]:
    """By suffix, from Python's own table. The system's take source code, such as .ts, for media."""
    return mimetypes.MimeTypes().types_map[True] | _TEXT_TYPES


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _base64(data: bytes) -> bytes:
    return b"".join(
        b"".join(b2a_base64(part[i : i + 57]) for i in range(0, len(part), 57)).replace(
            b"\n", b"\r\n"
        )
        for part in slices(data)
    )


def _base64_size(size: int) -> int:
    return -(-size // 3) * 4 + -(-size // 57) * 2
