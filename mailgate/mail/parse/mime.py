"""Sorts a mail's MIME parts into its text, its attached mails and its files.

A broken part is reported in `problems` and does not affect the others. A mail past a limit raises
Unreadable.
"""

import mimetypes
import re
from base64 import b64decode
from dataclasses import dataclass, field
from email import errors

from mailgate.mail.filenames import safe_name
from mailgate.mail.model import MAX_SIZE, Attachment, ReactionMark, Unreadable
from mailgate.mail.parse.charsets import decode
from mailgate.mail.parse.fields import first, unstructured
from mailgate.mail.parse.head import open_mail
from mailgate.mail.parse.parts import MAX_DEPTH, MAX_PARTS, TOO_DEEP, TOO_MANY, Part, parse

MAX_TEXT = 4 * 1024 * 1024  # bytes read as text in one mail; the rest is passed on as a file
MAX_ATTACHED = 3 * MAX_SIZE  # bytes of attached mails, counted again at each level of nesting

_ENCODINGS = re.compile(r"base64|quoted-printable|[78]-?bits?|binary|plain|(x-)?uue(ncode)?|")
_BAD_BASE64 = (errors.InvalidBase64CharactersDefect, errors.InvalidBase64LengthDefect)
_SEALED = {
    "multipart/encrypted": "is encrypted",
    "application/pkcs7-mime": "is encrypted or sealed with S/MIME",
    "application/x-pkcs7-mime": "is encrypted or sealed with S/MIME",
    "application/ms-tnef": "is in Outlook's own format (winmail.dat)",
}
_GMAIL_REACTION = "text/vnd.google.email-reaction+json"
_OUTLOOK_REACTION = b".office.net/assets/reaction/"  # the address of Outlook's reaction pictures
_QUOTED_TARGET = re.compile(r"<(https?://[^\s<>]++)>")
_INDENTED_QUOTE = re.compile(r"^>[> ]*?(?<=>) (?: {2}|\t)[ \t]*+[^\s>]", re.M)
_MAX_TARGETS = 50  # link targets that are looked for in the plain text
_DATA_IMAGE = re.compile(rb"data:(image/\w{1,20});base64,([A-Za-z0-9+/=\r\n]++)")


@dataclass
class Contents:
    """Collects everything in one mail but its own text, which `read` returns."""

    mails: list[str] = field(default_factory=list)  # attached mails, as text
    files: list[Attachment] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    reaction_marks: set[ReactionMark] = field(default_factory=set)
    html: str = ""  # the mail's own first HTML part
    _parts: int = 0
    _open_mails: int = 0  # attached mails around the part that is being read
    _attached_bytes: int = 0
    _room: int = MAX_TEXT

    def read(self, part: Part, depth: int = 0) -> str:
        """Return the text of a part, and collect the rest of it."""
        self._count_part()
        if depth > MAX_DEPTH:
            raise Unreadable(TOO_DEEP)
        kind, disposition = part.media_type, part.keyword("content-disposition")
        if kind in _SEALED:
            self.problems.append(f"A part of the mail {_SEALED[kind]} and could not be read.")
        if kind.startswith("multipart/"):
            return self._multipart(part, depth)
        if kind in ("message/rfc822", "message/global"):
            self._attached_mail(part, depth)
            return ""
        attached = disposition == "attachment"
        if kind == _GMAIL_REACTION and not (attached or self._open_mails):
            self.reaction_marks.add(ReactionMark.GMAIL_PART)
            return ""
        if disposition == "reaction" and not self._open_mails:
            self.reaction_marks.add(ReactionMark.STANDARD_PART)
        if kind in ("text/plain", "text/html") and not (attached or (part.name and depth)):
            return self._body(part)
        self._keep(part.name, kind, self._take_data(part))
        return ""

    def _count_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise Unreadable(TOO_MANY)

    def _keep(self, name: str, kind: str, data: bytes) -> None:
        extension = mimetypes.guess_extension(kind) or ""
        self.files.append(Attachment(name or f"part-{len(self.files) + 1}{extension}", kind, data))

    def _multipart(self, part: Part, depth: int) -> str:
        if not part.children:
            self.problems.append("The mail's parts could not be told apart and were read as text.")
            return self._body(part)
        if part.has_defect(errors.CloseBoundaryNotFoundDefect):
            self.problems.append("The mail's last part has no end mark and may be cut short.")
        texts = [(child.media_type, self.read(child, depth + 1)) for child in part.children]
        texts = [(kind, text) for kind, text in texts if text.strip()]
        if part.media_type == "multipart/alternative" and texts:
            rich = texts[-1][1]
            plain = next((text for kind, text in texts if kind == "text/plain"), rich)
            return rich if _shows_more(rich, plain) else plain
        return "\n".join(text.rstrip("\n") + "\n" for _, text in texts)

    def _attached_mail(self, part: Part, depth: int) -> None:
        raw = self._take_data(part)
        self._attached_bytes += len(raw)
        if self._attached_bytes > MAX_ATTACHED:
            raise Unreadable("the mail's attached mails are nested too deep for their size")
        try:
            fields, start = open_mail(raw)
        except Unreadable:
            self.problems.append("An attached mail could not be read and was kept as a file.")
            self._keep(part.name, part.media_type, raw)
            return
        if part.name and not self._open_mails:  # the agent may need the file, header included
            self._keep(part.name, part.media_type, raw)
        header = [
            f"{name}: {unstructured(first(fields, name.lower()))}"
            for name in ("From", "Date", "Subject", "To", "Cc")
            if name.lower() in fields
        ]
        place = len(self.mails)  # ahead of the mails that are attached to this one
        self._open_mails += 1
        text = self.read(parse(fields, raw[start:]), depth + 1)
        self._open_mails -= 1
        self.mails.insert(place, "\n".join([*header, "", text]).rstrip())

    def _body(self, part: Part) -> str:
        data, html = self._take_data(part), part.media_type == "text/html"
        if html:
            data = _DATA_IMAGE.sub(self._data_image, data)
            if _OUTLOOK_REACTION in data and not self._open_mails:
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
            what = f"The file {safe_name(part.name)}" if part.name else "A part of the mail"
            self.problems.append(f"{what} is not properly encoded and may be damaged.")
        return data


def _shows_more(rich: str, plain: str) -> bool:
    """Whether the HTML part shows something that the client left out of the plain-text part.

    That can be quoting, struck text, an exponent, or a quote's indentation or link targets.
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
