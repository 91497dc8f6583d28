"""Takes a mail's MIME tree (RFC 2045, 2046) apart into its text, attached mails and files.

Parts are ranges of the raw bytes, and large ones are decoded in slices, so that a big file is not
copied at every level and does not stall other threads. A broken part costs only itself.
"""

import binascii
import mimetypes
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BytesIO

from mailgate.mail.filenames import safe_name
from mailgate.mail.model import MAX_SIZE, Attachment, ReactionMark, Unreadable
from mailgate.mail.parse.charsets import decode
from mailgate.mail.parse.fields import (
    Fields,
    first,
    from_base64,
    keyword,
    parameter,
    read_fields,
    unstructured,
)
from mailgate.mail.parse.head import open_mail
from mailgate.mail.parse.htmltext import html_to_text

MAX_DEPTH = 40
MAX_PARTS = 2000
MAX_TEXT = 4 * 1024 * 1024  # bytes read as text in one mail; the rest is passed on as a file

_SLICE = 128 * 1024
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64))
_UNENCODED = ("", "7bit", "8bit", "binary", "7-bit", "8-bit", "7bits", "8bits", "plain")
_SEALED = {
    "multipart/encrypted": "is encrypted",
    "application/pkcs7-mime": "is encrypted or sealed with S/MIME",
    "application/x-pkcs7-mime": "is encrypted or sealed with S/MIME",
    "application/ms-tnef": "is in Outlook's own format (winmail.dat)",
}
_GMAIL_REACTION = "text/vnd.google.email-reaction+json"
_OUTLOOK_REACTION = b".office.net/assets/reaction/"  # where its pictures are
_QUOTED_TARGET = re.compile(r"<(https?://[^\s<>]++)>")
_INDENTED_QUOTE = re.compile(r"^>[> ]*?(?<=>) (?: {2}|\t)[ \t]*+[^\s>]", re.M)
_MAX_TARGETS = 50  # that are looked for in the plain text
_DATA_IMAGE = re.compile(rb"data:(image/\w{1,20});base64,([A-Za-z0-9+/=\r\n]++)")


@dataclass(frozen=True)
class _Part:
    raw: bytes
    fields: Fields
    start: int
    end: int
    depth: int
    default_type: str = "text/plain"
    enclosed: bool = False  # lies inside an attached mail

    @property
    def type(self) -> str:
        declared = keyword(first(self.fields, "content-type"))
        return declared if re.fullmatch(r"[\w.+-]+/[\w.+-]+", declared, re.A) else self.default_type

    @property
    def name(self) -> str:
        given = parameter(first(self.fields, "content-disposition"), "filename")
        return unstructured(decode(given or parameter(first(self.fields, "content-type"), "name")))

    @property
    def encoding(self) -> str:
        return keyword(first(self.fields, "content-transfer-encoding"))

    def option(self, name: str) -> str:
        return keyword(parameter(first(self.fields, "content-type"), name))


@dataclass
class Contents:
    """What one mail holds. `read` fills it and returns the mail's own text."""

    mails: list[str] = field(default_factory=list)  # attached mails, as text
    files: list[Attachment] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    reaction_marks: set[ReactionMark] = field(default_factory=set)
    _parts: int = 0
    _decoded: int = 0  # bytes of attached mails that had to be copied
    _room: int = MAX_TEXT

    def read(self, raw: bytes, fields: Fields, body: int) -> str:
        return self._text(_Part(raw, fields, body, len(raw), 0))

    def _text(self, part: _Part) -> str:
        self._count()
        if part.depth > MAX_DEPTH:
            raise Unreadable(f"the mail's parts are nested more than {MAX_DEPTH} deep")
        kind = part.type
        if kind in _SEALED:
            self.problems.append(f"A part of the mail {_SEALED[kind]} and could not be read.")
        if kind.startswith("multipart/"):
            return self._multipart(part)
        if kind in ("message/rfc822", "message/global"):
            self._attached_mail(part)
            return ""
        disposition = keyword(first(part.fields, "content-disposition"))
        attached = disposition == "attachment"
        if kind == _GMAIL_REACTION and not (attached or part.enclosed):
            self.reaction_marks.add(ReactionMark.GMAIL_PART)
            return ""
        if disposition == "reaction" and not part.enclosed:
            self.reaction_marks.add(ReactionMark.STANDARD_PART)
        if kind in ("text/plain", "text/html") and not (attached or (part.name and part.depth)):
            return self._body(part)
        self._keep(part.name, kind, self._data(part))
        return ""

    def _count(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise Unreadable(f"the mail has more than {MAX_PARTS} parts")

    def _keep(self, name: str, kind: str, data: bytes) -> None:
        extension = mimetypes.guess_extension(kind) or ""
        self.files.append(Attachment(name or f"part-{len(self.files) + 1}{extension}", kind, data))

    def _multipart(self, part: _Part) -> str:
        default = "message/rfc822" if part.type == "multipart/digest" else "text/plain"
        texts: list[tuple[str, str]] = []
        for start, end in self._ranges(part):
            try:
                fields, body = read_fields(part.raw, start, end)
            except Unreadable as error:
                self.problems.append(f"A part was kept as a file, because {error}.")
                self._keep("", "text/plain", part.raw[start:end])
                texts.append(("", ""))
                continue
            child = _Part(part.raw, fields, body, end, part.depth + 1, default, part.enclosed)
            texts.append((child.type, self._text(child)))
        if not texts:
            self.problems.append("The mail's parts could not be told apart and were read as text.")
            return self._body(part)
        texts = [(kind, text) for kind, text in texts if text.strip()]
        if part.type == "multipart/alternative" and texts:
            plain = next((text for kind, text in texts if kind == "text/plain"), texts[-1][1])
            rich = texts[-1][1]
            return rich if _shows_more(rich, plain) else plain
        return "\n".join(text.rstrip("\n") + "\n" for _, text in texts)

    def _ranges(self, part: _Part) -> Iterator[tuple[int, int]]:
        boundary = parameter(first(part.fields, "content-type"), "boundary").strip()
        if not boundary:
            return
        delimiter = re.compile(rb"\n--" + re.escape(boundary[:998]) + rb"(--)?[ \t\r]*+(?=\n|\Z)")
        start = None
        for line in delimiter.finditer(part.raw, part.start - 1, part.end):
            if start is not None:
                yield start, max(start, line.start() - (part.raw[line.start() - 1] == 0x0D))
            if line[1]:
                return
            start = min(line.end() + 1, part.end)
        if start is not None and start < part.end:
            self.problems.append("The mail's last part has no end mark and may be cut short.")
            yield start, part.end

    def _attached_mail(self, part: _Part) -> None:
        raw, start, end = part.raw, part.start, part.end
        if part.encoding not in _UNENCODED:  # RFC 2046 §5.2.1 forbids it, yet it is done
            raw = self._data(part)
            start, end = 0, len(raw)
            self._decoded += len(raw)
            if self._decoded > MAX_SIZE:
                raise Unreadable("the mail's encoded attached mails are nested too deep")
        try:
            fields, body = open_mail(raw, start, end)
        except Unreadable:
            self.problems.append("An attached mail could not be read and was kept as a file.")
            self._keep(part.name, part.type, raw[start:end])
            return
        if part.name and not part.enclosed:  # it may be a sample to work on, header and all
            self._keep(part.name, part.type, raw[start:end])
        place = len(self.mails)
        lines = [
            f"{name}: {unstructured(decode(first(fields, name.lower())))}"
            for name in ("From", "Date", "Subject", "To", "Cc")
            if name.lower() in fields
        ]
        text = self._text(_Part(raw, fields, body, end, part.depth + 1, enclosed=True))
        self.mails.insert(place, "\n".join([*lines, "", text]).rstrip())

    def _body(self, part: _Part) -> str:
        data, html = self._data(part), part.type == "text/html"
        if html:
            data = _DATA_IMAGE.sub(self._data_image, data)
            if _OUTLOOK_REACTION in data and not part.enclosed:
                self.reaction_marks.add(ReactionMark.OUTLOOK_PICTURE)
        if len(data) > self._room:
            self._keep("", "text/html" if html else "text/plain", data)
            self.problems.append(
                f"The mail has more than {MAX_TEXT >> 20} MiB of text; "
                f"the whole is in the file {self.files[-1].name}."
            )
            data = data[: data.rfind(b"\n", 0, self._room) + 1 or self._room]
        self._room -= len(data)
        label = part.option("charset")
        if html and not label and (meta := re.search(rb"(?i)charset=\W?([\w-]+)", data[:2048])):
            label = meta[1].decode()
        text = decode(data, label).replace("\r\n", "\n").replace("\r", "\n")
        if "\ufffd" in text and "\ufffd".encode() not in data:
            self.problems.append(
                "Some characters do not fit the mail's charset and are shown as �."
            )
        if html:
            return html_to_text(text)
        if part.option("format") == "flowed":
            text = _unflow(text, delete_space=part.option("delsp") == "yes")
        return text.replace("\xa0", " ")  # clients keep indentation with no-break spaces

    def _data_image(self, image: re.Match[bytes]) -> bytes:
        self._count()
        self._keep("", image[1].decode(), from_base64(image[2]))
        return b"data:"

    def _data(self, part: _Part) -> bytes:
        if part.encoding == "quoted-printable":
            return b"".join(binascii.a2b_qp(piece) for piece in _slices(part))
        sound = part.encoding in _UNENCODED
        if part.encoding == "base64":
            data, sound = _base64(part)
        else:
            data = part.raw[part.start : part.end]
        if not sound:
            what = f"The file {safe_name(part.name)}" if part.name else "A part of the mail"
            self.problems.append(f"{what} is not properly encoded and may be damaged.")
        return data


def _shows_more(rich: str, plain: str) -> bool:
    """Whether the HTML has meaning that the client left out of the plain text.

    That is what is quoted, struck out or an exponent, and a quote's indentation and link targets.
    """
    if "\n>" in rich and "\n>" not in f"\n{plain}":
        return True
    if any(rich.count(mark) > plain.count(mark) for mark in ("~~", "^")):
        return True
    if _INDENTED_QUOTE.search(rich) and not _INDENTED_QUOTE.search(plain):
        return True
    quote = "\n".join(line for line in rich.split("\n") if line.startswith(">"))
    targets = _QUOTED_TARGET.findall(quote)[:_MAX_TARGETS]
    unwrapped = "".join(plain.replace(">", "").split()) if targets else ""
    return any(target not in unwrapped for target in targets)


def _slices(part: _Part) -> Iterator[bytes]:
    """A part's bytes, cut at line ends."""
    start = part.start
    while start < part.end:
        end = part.raw.find(b"\n", start + _SLICE, part.end) + 1 or part.end
        yield part.raw[start:end]
        start = end


def _base64(part: _Part) -> tuple[bytes, bool]:
    """As much as can be decoded, and whether that was all of it."""
    data, rest, sound = BytesIO(), b"", True
    for start in range(part.start, part.end, _SLICE):
        piece = part.raw[start : min(start + _SLICE, part.end)]
        sound = sound and not piece.translate(None, _BASE64 + b" \t\r\n")
        # Some senders pad every line, and each padded run stands alone.
        *runs, rest = re.split(b"=+", rest + piece.translate(None, _NOT_BASE64))
        for run in runs:
            sound = sound and len(run) % 4 != 1
            data.write(from_base64(run))
        whole = len(rest) - len(rest) % 4
        data.write(binascii.a2b_base64(rest[:whole]))
        rest = rest[whole:]
    data.write(from_base64(rest))
    return data.getvalue(), sound and len(rest) != 1


def _unflow(text: str, delete_space: bool) -> str:
    """Join the lines that format=flowed (RFC 3676) broke."""
    paragraphs: list[tuple[int, list[str]]] = []
    flowing = False
    for line in text.split("\n"):
        content = line.lstrip(">")
        depth = len(line) - len(content)
        content = content.removeprefix(" ")
        if not flowing or depth != paragraphs[-1][0] or content == "-- ":
            paragraphs.append((depth, []))
        flowing = content.endswith(" ") and content != "-- " and not content.isspace()
        paragraphs[-1][1].append(content[:-1] if flowing and delete_space else content)
    return "\n".join(
        f"{'>' * depth} {''.join(pieces)}".rstrip() if depth else "".join(pieces)
        for depth, pieces in paragraphs
    )
