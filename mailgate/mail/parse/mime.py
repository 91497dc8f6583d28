"""Sorts a mail's MIME parts into its text, its attached mails and its files.

A broken part is reported in `problems` and does not affect the others. A mail past a limit raises
Unreadable.
"""

import mimetypes
import re
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass, field
from email import errors
from typing import NamedTuple

from mailgate.mail.filenames import safe_name
from mailgate.mail.model import MAX_SIZE, Attachment, ReactionMark, Unreadable
from mailgate.mail.parse import alternatives, outlook, saved, smime, uuencode
from mailgate.mail.parse.charsets import decode_body, decode_field
from mailgate.mail.parse.fields import Fields, first, read_fields, unstructured
from mailgate.mail.parse.head import open_mail
from mailgate.mail.parse.heavy import Budget, Unopened
from mailgate.mail.parse.parts import MAX_DEPTH, MAX_PARTS, TOO_DEEP, TOO_MANY, Part, parse

MAX_TEXT = 4 * 1024 * 1024  # bytes read as text in one mail; the rest is passed on as a file
MAX_ATTACHED = 3 * MAX_SIZE  # bytes of attached mails, counted again at each level of nesting

_ENCODINGS = re.compile(r"base64|quoted-printable|[78]-?bits?|binary|plain|(x-)?uue(ncode)?|")
_BAD_BASE64 = (errors.InvalidBase64CharactersDefect, errors.InvalidBase64LengthDefect)
_MAILS = ("message/rfc822", "message/global")
_MIME_HEADER = re.compile(rb"(?i)(content-[\w-]+|mime-version)[ \t]*:")
_GMAIL_REACTION = "text/vnd.google.email-reaction+json"
_OUTLOOK_REACTION = b".office.net/assets/reaction/"  # the address of Outlook's reaction pictures
_DATA_IMAGE = re.compile(rb"data:(image/\w{1,20});base64,([A-Za-z0-9+/=\r\n]++)")


class _Winmail(NamedTuple):
    """The text of a winmail.dat."""

    text: str
    header: list[str]
    is_attached: bool  # as a person's client would attach somebody else's


@dataclass
class _Message:
    """What is known so far of the outer mail, or of an attached one."""

    charset: str = ""  # of its first text that has a known one
    winmails: list[_Winmail] = field(default_factory=list)


@dataclass
class Contents:
    """Collects everything in one mail but its own text, which `read_body` returns."""

    mails: list[str] = field(default_factory=list)  # attached mails, as text
    files: list[Attachment] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    reaction_marks: set[ReactionMark] = field(default_factory=set)
    html: str = ""  # the mail's own first HTML part
    _message: _Message = field(default_factory=_Message)
    _budget: Budget = field(default_factory=Budget)
    _parts: int = 0
    _open_mails: int = 0  # attached mails around the part that is being read
    _attached_bytes: int = 0
    _room: int = MAX_TEXT

    def read_body(self, fields: Fields, body: bytes, depth: int = 0) -> tuple[str, str]:
        """Return the text of a mail and its charset, and collect the rest of it."""
        outer, own = self._message, _Message()
        self._message = own
        text = self._read(parse(fields, body), depth, is_body=True)
        self._message = outer
        for winmail in own.winmails:
            # Outlook names its own winmail.dat in this field, and repeats the text beside it.
            if first(fields, "x-ms-tnef-correlator") or not (winmail.is_attached or text.strip()):
                text = alternatives.choose(text, winmail.text) if text.strip() else winmail.text
            elif alternatives.lacking(winmail.text, text):
                self.mails.append("\n".join([*winmail.header, "", winmail.text]).strip())
        return text, own.charset

    def _read(self, part: Part, depth: int, is_body: bool = False) -> str:
        """Return the text of a part. `is_body` says that it is all of a mail's body."""
        self._count_part()
        if depth > MAX_DEPTH:
            raise Unreadable(TOO_DEEP)
        kind, disposition = part.media_type, part.keyword("content-disposition")
        if kind == "multipart/encrypted":
            self.problems.append("A part of the mail is encrypted and could not be read.")
        if kind.startswith("multipart/"):
            return self._multipart(part, depth)
        attached = disposition == "attachment"
        if kind == _GMAIL_REACTION and not (attached or self._open_mails):
            self.reaction_marks.add(ReactionMark.GMAIL_PART)
            return ""
        if disposition == "reaction" and not self._open_mails:
            self.reaction_marks.add(ReactionMark.STANDARD_PART)
        if kind in ("text/plain", "text/html") and not (attached or (part.name and depth)):
            return self._body(part)
        name, data = part.name_in(self._message.charset), self._take_data(part)
        if kind in smime.MEDIA_TYPES or name.lower().endswith(".p7m"):
            return self._signed(Attachment(name, kind, data), depth, is_body)
        file = Attachment(name, kind, data)
        if data.startswith(outlook.TNEF_SIGNATURE) or kind.endswith("ms-tnef"):
            self._winmail(file, depth, attached)
        elif outlook.is_msg(data):
            self._keep(name, "application/vnd.ms-outlook", data)
            if raw := self._opened(outlook.from_msg, file):
                self._attached_mail(Attachment("", _MAILS[0], raw), depth)
        elif kind in _MAILS or name.lower().endswith((".eml", ".emlx")):
            self._attached_mail(
                Attachment(name, kind if kind in _MAILS else _MAILS[0], data), depth
            )
        else:
            self._keep(name, kind, data, part.option("charset"))
        return ""

    def _opened(self, opener: Callable[[bytes], bytes], file: Attachment) -> bytes | None:
        """Return what a container holds, or report why not."""
        self._count_attached(file.data)
        try:
            return self._budget.run(opener, file.data)
        except Unopened as cause:
            self.problems.append(f"{_called(file.name)} could not be opened: {cause}.")
            return None

    def _signed(self, file: Attachment, depth: int, is_body: bool) -> str:
        content = self._opened(smime.signed_content, file)
        if content is None:
            self._keep(file.name, file.content_type, file.data)
        elif is_body and file.name.lower() in ("", "smime.p7m") and _is_text(content):
            fields, start = read_fields(content, 0)
            if not any(name.startswith("content-") for name in fields):  # it was signed as it is
                fields, start = {}, 0
            return self._read(parse(fields, content[start:]), depth + 1, is_body=True)
        elif _MIME_HEADER.match(content):
            self._attached_mail(Attachment("", _MAILS[0], content), depth)
        else:  # a signed document, such as invoice.pdf.p7m
            self._keep(file.name, file.content_type, file.data)
            self._keep_by_name(re.sub(r"(?i)\.p7m$", "", file.name), content)
        return ""

    def _winmail(self, file: Attachment, depth: int, is_attached: bool) -> None:
        if (raw := self._opened(outlook.from_tnef, file)) is None:
            self._keep(file.name, file.content_type, file.data)
            return
        fields, start = open_mail(raw)
        text, charset = self.read_body(fields, raw[start:], depth + 1)
        if text.strip():
            self._message.winmails.append(_Winmail(text, _shown(fields, charset), is_attached))

    def _count_attached(self, data: bytes) -> None:
        self._attached_bytes += len(data)
        if self._attached_bytes > MAX_ATTACHED:
            raise Unreadable("the mail's attached mails are nested too deep for their size")

    def _count_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise Unreadable(TOO_MANY)

    def _keep(self, name: str, kind: str, data: bytes, charset: str = "") -> None:
        extension = mimetypes.guess_extension(kind) or ""
        name = name or f"part-{len(self.files) + 1}{extension}"
        self.files.append(Attachment(name, kind, data, charset))

    def _keep_by_name(self, name: str, data: bytes) -> None:
        self._count_part()
        kind, compression = mimetypes.guess_type(safe_name(name))
        self._keep(name, kind if kind and not compression else "application/octet-stream", data)

    def _multipart(self, part: Part, depth: int) -> str:
        if not part.children:
            self.problems.append("The mail's parts could not be told apart and were read as text.")
            return self._body(part)
        if part.has_defect(errors.CloseBoundaryNotFoundDefect):
            self.problems.append("The mail's last part has no end mark and may be cut short.")
        texts = [(child.media_type, self._read(child, depth + 1)) for child in part.children]
        texts = [(kind, text) for kind, text in texts if text.strip()]
        if part.media_type == "multipart/alternative" and texts:
            rich = texts[-1][1]
            plain = next((text for kind, text in texts if kind == "text/plain"), rich)
            return plain if plain is rich else alternatives.choose(plain, rich)
        return "\n".join(text.rstrip("\n") + "\n" for _, text in texts)

    def _attached_mail(self, file: Attachment, depth: int) -> None:
        self._count_attached(file.data)
        raw = saved.unwrapped(file.data)
        try:
            fields, start = open_mail(raw)
        except Unreadable:
            self.problems.append("An attached mail could not be read and was kept as a file.")
            self._keep(file.name, file.content_type, file.data)
            return
        if file.name and not self._open_mails:  # the agent may need the file, header included
            self._keep(file.name, file.content_type, file.data)
        place = len(self.mails)  # ahead of the mails that are attached to this one
        self._open_mails += 1
        text, charset = self.read_body(fields, raw[start:], depth + 1)
        self._open_mails -= 1
        self.mails.insert(place, "\n".join([*_shown(fields, charset), "", text]).strip())

    def _body(self, part: Part) -> str:
        data, html = self._take_data(part), part.media_type == "text/html"
        if html:
            data = _DATA_IMAGE.sub(self._data_image, data)
            if _OUTLOOK_REACTION in data and not self._open_mails:
                self.reaction_marks.add(ReactionMark.OUTLOOK_PICTURE)
        else:
            data = uuencode.without_files(
                data, lambda name, file: self._keep_by_name(decode_field(name), file)
            )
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
        text, charset, doubt = decode_body(data, label)
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        self._message.charset = self._message.charset or charset
        if doubt:
            self.problems.append(doubt)
        if html:
            from mailgate.mail.parse.htmltext import html_to_text  # loads lxml

            if not (self.html or self._open_mails):
                self.html = text
            return html_to_text(text)
        if part.option("format") == "flowed":
            text = _unflow(text, delete_space=part.option("delsp") == "yes")
        return text.replace("\xa0", " ")  # clients keep indentation with no-break spaces

    def _data_image(self, image: re.Match[bytes]) -> bytes:
        """Keep an image that is embedded as a data: URL, and return an empty URL in its place."""
        self._count_part()
        try:
            self._keep("", image[1].decode(), b64decode(image[2] + b"=="))
        except ValueError:
            self.problems.append("An embedded image is not properly encoded and was left out.")
        return b"data:"

    def _take_data(self, part: Part) -> bytes:
        data = part.take_data()
        known = _ENCODINGS.fullmatch(part.keyword("content-transfer-encoding"))
        if not known or part.has_defect(*_BAD_BASE64):
            self.problems.append(
                f"{_called(part.name)} is not properly encoded and may be damaged."
            )
        return data


def _is_text(content: bytes) -> bool:
    """Whether signed content is a mail's body, and not a document such as a PDF."""
    is_document = content.startswith(b"%PDF") or b"\0" in content
    return bool(_MIME_HEADER.match(content)) or not is_document


def _called(name: str) -> str:
    return f"The file {safe_name(name)}" if name else "A part of the mail"


def _shown(fields: Fields, charset: str) -> list[str]:
    """The lines of an attached mail's header that a client would show."""
    names = ("From", "Date", "Subject", "To", "Cc")
    values = ((name, unstructured(first(fields, name.lower()), charset)) for name in names)
    return [f"{name}: {value}" for name, value in values if value]


def _unflow(text: str, delete_space: bool) -> str:
    """Rejoin the lines that were wrapped as format=flowed (RFC 3676)."""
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
