"""Converts Outlook's formats to ordinary mail: winmail.dat (MS-OXTNEF) and .msg (MS-OXMSG).

Both hold a message as numbered MAPI properties (MS-OXPROPS). Call the converters through
`heavy.Budget`. Pictures that are embedded in an RTF body, and a meeting's times, are not read.
"""

import logging
import mimetypes
import re
import struct
from datetime import UTC, datetime, timedelta
from email.message import MIMEPart
from email.utils import format_datetime
from enum import IntEnum
from io import BytesIO
from typing import Any

from mailgate.mail.model import Attachment
from mailgate.mail.parse.charsets import decode
from mailgate.mail.parse.fields import read_fields
from mailgate.mail.parse.heavy import Unopened
from mailgate.mail.sanitize import one_line

TNEF_SIGNATURE = b"\x78\x9f\x3e\x22"

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # which old Office files have too
_PROPERTIES = "__properties_version1.0"
_EMBEDDED = "__substg1.0_3701000D"
_STREAM = re.compile(r"__substg1\.0_([0-9A-F]{4})(001E|001F|0102)")
_STRING_8, _UNICODE, _INTEGER, _TIME = "001E", "001F", 0x0003, 0x0040
# Bytes above the fixed-size properties: of a file's message, an embedded one, and anything else.
_TOP_HEADER, _EMBEDDED_HEADER, _OTHER_HEADER = 32, 24, 8
_CHARSETS = {  # of the code pages that Python does not know as "cpN"
    20127: "us-ascii",
    20866: "koi8-r",
    21866: "koi8-u",
    51932: "euc-jp",
    51949: "euc-kr",
    54936: "gb18030",
    **dict.fromkeys((50220, 50221, 50222), "iso-2022-jp"),
    **{28590 + part: f"iso-8859-{part}" for part in range(1, 16)},
}

logging.getLogger("tnefparse").disabled = True  # it logs a line for each missing property


class _Tag(IntEnum):
    SUBJECT = 0x0037
    SENT_AT = 0x0039
    TRANSPORT_HEADER = 0x007D
    RECIPIENT_TYPE = 0x0C15
    SENDER_NAME = 0x0C1A
    SENDER_ADDRESS = 0x0C1F
    BODY = 0x1000
    RTF = 0x1009
    HTML = 0x1013
    MESSAGE_ID = 0x1035
    REFERENCES = 0x1039
    IN_REPLY_TO = 0x1042
    NAME = 0x3001
    ADDRESS = 0x3003
    DATA = 0x3701
    SHORT_FILE_NAME = 0x3704
    FILE_NAME = 0x3707
    MEDIA_TYPE = 0x370E
    SMTP_ADDRESS = 0x39FE
    INTERNET_CODE_PAGE = 0x3FDE
    CODE_PAGE = 0x3FFD
    SENDER_SMTP_ADDRESS = 0x5D01


_Properties = dict[int, Any]


def is_msg(data: bytes) -> bool:
    return data.startswith(_OLE_SIGNATURE) and _PROPERTIES.encode("utf-16-le") in data


def from_msg(data: bytes) -> bytes:
    from olefile import OleFileIO

    with OleFileIO(BytesIO(data)) as file:
        return _stored_message(file, [], file.root, _TOP_HEADER)


def from_tnef(data: bytes) -> bytes:
    from tnefparse import TNEF

    tnef = TNEF(data, do_checksum=False)
    # The library stops in silence where the data ends. Each object states its length.
    last = tnef.objects[-1]
    start = len(TNEF_SIGNATURE) + 2 + sum(each.length for each in tnef.objects[:-1])
    if struct.unpack_from("<5xI", data, start)[0] > last.length:
        raise Unopened("it is cut short")
    return _encapsulated_message(tnef)


def _encapsulated_message(tnef: Any) -> bytes:
    def text(value: str | bytes | None) -> str:
        return decode(value, tnef.codepage or "") if isinstance(value, bytes) else value or ""

    properties: _Properties = {
        _Tag.SUBJECT: next((e.data for e in tnef.msgprops if e.name == tnef.ATTSUBJECT), ""),
        **{each.name: each.data for each in tnef.mapiprops if each.name in list(_Tag)},
        _Tag.BODY: text(tnef.body),
        _Tag.HTML: tnef.htmlbody,
        _Tag.RTF: tnef._rtfbody and tnef._rtfbody + b"\0",  # the library strips the last NUL
    }
    page = properties.get(_Tag.INTERNET_CODE_PAGE, 0)
    if tnef.htmlbody and page > 1258 and page not in (20127, 20866, 28591, 65001):
        properties[_Tag.HTML] = tnef.htmlbody.encode("cp1252", "replace")  # as it misread them
    files = []
    for each in tnef.attachments:
        name = {p.name: p for p in each.mapi_attrs}.get(_Tag.FILE_NAME)
        name = text(name.data if name else each._name).rstrip("\0")
        if hasattr(each, "embed"):
            files.append(Attachment("", "message/rfc822", _encapsulated_message(each.embed)))
        else:
            files.append(Attachment(name, "", each.data))
    return _mail(properties, [], files)


def _stored_message(file: Any, path: list[str], storage: Any, header: int) -> bytes:
    properties = _stored_properties(file, path, storage, header)
    recipients, files = [], []
    for child in storage.kids:
        if not child.name.startswith(("__recip_", "__attach_")):
            continue
        inner = [*path, child.name]
        own = _stored_properties(file, inner, child, _OTHER_HEADER, properties)
        embedded = next((each for each in child.kids if each.name == _EMBEDDED), None)
        if child.name.startswith("__recip_"):
            recipients.append(own)
        elif embedded and file.exists([*inner, _EMBEDDED, _PROPERTIES]):
            raw = _stored_message(file, [*inner, _EMBEDDED], embedded, _EMBEDDED_HEADER)
            files.append(Attachment("", "message/rfc822", raw))
        else:
            name = own.get(_Tag.FILE_NAME) or own.get(_Tag.SHORT_FILE_NAME) or own.get(_Tag.NAME)
            kind, data = own.get(_Tag.MEDIA_TYPE, ""), own.get(_Tag.DATA, b"")
            files.append(Attachment(name or "", kind, data))
    return _mail(properties, recipients, files)


def _stored_properties(
    file: Any, path: list[str], storage: Any, header: int, message: _Properties | None = None
) -> _Properties:
    """Read one storage of a .msg. The strings of an attachment use its `message`'s code page."""
    properties: _Properties = {}
    fixed = file.openstream([*path, _PROPERTIES]).read()[header:]
    for kind, tag, value in struct.iter_unpack("<HH4xQ", fixed[: len(fixed) // 16 * 16]):
        if kind == _INTEGER:
            properties[tag] = value & 0xFFFFFFFF
        elif (kind, tag) == (_TIME, _Tag.SENT_AT):
            properties[tag] = datetime(1601, 1, 1) + timedelta(microseconds=value // 10)
    charset = _charset((message or properties).get(_Tag.CODE_PAGE))
    for child in storage.kids:
        if (stream := _STREAM.fullmatch(child.name)) and int(stream[1], 16) in list(_Tag):
            data = file.openstream([*path, child.name]).read()
            if len(data) < child.size:
                raise Unopened("it is cut short")
            label = {_STRING_8: charset, _UNICODE: "utf-16le"}.get(stream[2])
            properties[int(stream[1], 16)] = data if label is None else decode(data, label)
    return properties


def _charset(code_page: int | None) -> str:
    return _CHARSETS.get(code_page, f"cp{code_page}") if code_page else ""


def _mail(properties: _Properties, recipients: list[_Properties], files: list[Attachment]) -> bytes:
    body, html = MIMEPart(), properties.get(_Tag.HTML)
    body.set_content(_plain_text(properties), cte="base64")
    if html:
        charset = _charset(properties.get(_Tag.INTERNET_CODE_PAGE))
        html = decode(html, charset) if isinstance(html, bytes) else html
        body.add_alternative(html, "html", cte="base64")
    for file in files:
        kind = file.content_type.lower()
        if kind.startswith("multipart/"):  # a signed mail, which is stored whole
            kind = "message/rfc822"
        elif not re.fullmatch(r"[\w.+-]+/[\w.+-]+", kind, re.A):
            kind = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
        body.add_attachment(file.data, *kind.split("/"), filename=one_line(file.name) or None)
    return _header(properties, recipients) + body.as_bytes()


def _plain_text(properties: _Properties) -> str:
    if properties.get(_Tag.BODY) or properties.get(_Tag.HTML) or not properties.get(_Tag.RTF):
        return str(properties.get(_Tag.BODY) or "")
    from compressed_rtf import decompress
    from striprtf.striprtf import rtf_to_text

    rtf = decompress(properties[_Tag.RTF]).decode("latin-1").rstrip("\0")
    text: str = rtf_to_text(rtf, errors="replace")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins surrogates


def _header(properties: _Properties, recipients: list[_Properties]) -> bytes:
    """The header with which the message arrived, completed from its properties."""

    def addressed(kind: int) -> str:
        chosen = (each for each in recipients if each.get(_Tag.RECIPIENT_TYPE) == kind)
        return ", ".join(_mailbox(e, _Tag.NAME, _Tag.SMTP_ADDRESS, _Tag.ADDRESS) for e in chosen)

    sent_at = properties.get(_Tag.SENT_AT)
    known = {
        "from": _mailbox(
            properties, _Tag.SENDER_NAME, _Tag.SENDER_SMTP_ADDRESS, _Tag.SENDER_ADDRESS
        ),
        "to": addressed(1),
        "cc": addressed(2),
        "date": sent_at and format_datetime(sent_at.replace(tzinfo=UTC)),
        "message-id": properties.get(_Tag.MESSAGE_ID),
        "in-reply-to": properties.get(_Tag.IN_REPLY_TO),
        "references": properties.get(_Tag.REFERENCES),
    }
    fields = {name: [one_line(value).encode()] for name, value in known.items() if value}
    fields["subject"] = [one_line(properties.get(_Tag.SUBJECT, "")).encode()]
    fields |= read_fields(properties.get(_Tag.TRANSPORT_HEADER, "").encode(), 0)[0]
    return b"".join(
        b"%b: %b\n" % (name.title().encode(), value)
        for name, values in fields.items()
        for value in values
        if not name.startswith("content-")
    )


def _mailbox(properties: _Properties, name: _Tag, *addresses: _Tag) -> str:
    """Exchange also stores addresses of its own kind, which have no "@"."""
    address = next((a for tag in addresses if "@" in (a := properties.get(tag, ""))), "")
    shown = re.sub(r'["\\]', "", properties.get(name, ""))
    return " ".join(filter(None, (shown and f'"{shown}"', address and f"<{address}>")))
