"""What FETCH answers about one mail (RFC 3501 §6.4.5). A file is read only if that is needed."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from email.utils import format_datetime
from functools import partial

from pymap.parsing.specials import FetchAttribute

from mailgate.transports.local.folder import Entry, Folder
from mailgate.transports.local.mime import Part, with_crlf
from mailgate.transports.local.structure import body_structure, envelope
from mailgate.transports.local.wire import BadCommand, listed

_FIELD_LIST = re.compile(rb"HEADER\.FIELDS(?:\.NOT)? *\(([^)]*)\)", re.IGNORECASE)
_FIELD_NAME = re.compile(rb'"[!#-[\]-~]+"|(?<!\S)[!#-z|~]+(?!\S)')  # quoted or not


class MailFile:
    """A mail in a folder, for a reader thread. Raises FileNotFoundError if it was renamed."""

    def __init__(self, folder: Folder, entry: Entry, number: int, last: "MailFile | None") -> None:
        self.uid, self.number = entry.uid, number
        self._folder, self._entry = folder, entry
        self._whole: Part | None = last._whole if last and last.uid == entry.uid else None

    @property
    def flags(self) -> list[str]:
        return self._folder.flags(self._entry)

    @property
    def received(self) -> datetime:
        modified = (self._folder.path / self._entry.file).stat().st_mtime
        return datetime.fromtimestamp(modified, UTC).astimezone()

    @property
    def size(self) -> int:
        return self._entry.size or self.whole.end

    @property
    def whole(self) -> Part:
        if self._whole is None:
            raw = with_crlf((self._folder.path / self._entry.file).read_bytes())
            self._whole = Part(raw, 0, len(raw))
        return self._whole

    @property
    def bytes_read(self) -> int:
        return self._whole.end if self._whole else 0


Items = dict[bytes, Callable[[MailFile], bytes | memoryview]]  # a memoryview goes out as a literal


def _internal_date(mail: MailFile) -> bytes:
    _, day, month, year, time, zone = format_datetime(mail.received).split()
    return f'"{day}-{month}-{year} {time} {zone}"'.encode()


_SIMPLE: Items = {
    b"UID": lambda mail: b"%d" % mail.uid,
    b"FLAGS": lambda mail: listed(flag.encode() for flag in mail.flags),
    b"INTERNALDATE": _internal_date,
    b"RFC822.SIZE": lambda mail: b"%d" % mail.size,
    b"ENVELOPE": lambda mail: envelope(mail.whole),
    b"BODY": lambda mail: body_structure(mail.whole, extended=False),
    b"BODYSTRUCTURE": lambda mail: body_structure(mail.whole, extended=True),
}


def items(attributes: Sequence[FetchAttribute], command: bytes) -> Items:
    """How to answer each attribute, by its name in the response. Raises BadCommand."""
    # pymap forgets the order of field names, and clients expect them back as they sent them.
    field_lists = iter(_FIELD_LIST.findall(command))
    found: Items = {}
    # UID goes first, for clients that must know where a body belongs before it arrives.
    for attribute in sorted(attributes, key=lambda attribute: attribute.value != b"UID"):
        name, section = attribute.value, attribute.section
        if section is None and name in _SIMPLE:
            found[name] = _SIMPLE[name]
            continue
        if section is None or name.startswith(b"BINARY"):
            raise BadCommand(f"{name.decode()} is not offered")
        fields = _FIELD_NAME.findall(next(field_lists, b"").upper()) if section.headers else []
        if name.startswith(b"BODY"):
            path = [b"%d" % n for n in section.parts] + [section.specifier or b""]
            place = b".".join(filter(None, path)) + (b" " + listed(fields) if fields else b"")
            name = b"BODY[%b]" % place
            name += b"<%d>" % attribute.partial.start if attribute.partial else b""
        found[name] = partial(_content, attribute, {f.strip(b'"').lower() for f in fields})
    return found


def response(mail: MailFile, wanted: Items, with_flags: bool) -> list[bytes | memoryview]:
    if with_flags:
        wanted = {name: _SIMPLE[name] for name in (b"UID", b"FLAGS")} | wanted
    pieces: list[bytes | memoryview] = [b"* %d FETCH (" % mail.number]
    for n, (name, answer) in enumerate(wanted.items()):
        value = answer(mail)
        length = b"{%d}\r\n" % len(value) if isinstance(value, memoryview) else b""
        pieces += [b"%b%b %b" % (b" " if n else b"", name, length), value]
    return [*pieces, b")\r\n"]


def _content(attribute: FetchAttribute, fields: set[bytes], mail: MailFile) -> memoryview:
    assert attribute.section
    data = _section(mail.whole, attribute.section.parts, attribute.section.specifier, fields)
    if window := attribute.partial:
        return data[window.start :][: window.length]
    return data


def _section(mail: Part, path: Sequence[int], what: bytes | None, fields: set[bytes]) -> memoryview:
    """A section's bytes. One that does not exist is empty."""
    raw, nothing = memoryview(mail.raw), memoryview(b"")
    part = mail
    message: Part | None = mail  # the mail that `part` is or holds
    for number in path:
        within = message or part
        # A mail that is no multipart has its own body as part 1.
        choices = within.children if within.is_multipart else [within] if message else []
        if number > len(choices):
            return nothing
        part = choices[number - 1]
        message = part.enclosed
    if what is None:
        return raw[part.body : part.end] if path else raw
    if what == b"MIME":
        return raw[part.start : part.body]
    if message is None:
        return nothing
    if what == b"TEXT":
        return raw[message.body : message.end]
    if what == b"HEADER":
        return raw[message.start : message.body]
    keep = what == b"HEADER.FIELDS"
    chosen = (field for name, field in message.fields if (name in fields) == keep)
    return memoryview(b"".join(chosen) + b"\r\n")
