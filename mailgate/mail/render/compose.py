"""A `Reply` as finished bytes: 7-bit, CRLF, no line over 998 (RFC 5322 §2.1.1).

No text makes composing fail. Whatever is cut or left out, the mail itself says so. A huge answer
or attachment takes time in proportion, so compose those off the event loop.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from email import message_from_bytes

from mailgate.mail.model import Attachment, Reply
from mailgate.mail.render.header import header
from mailgate.mail.render.layout import SIGNATURE, Layout
from mailgate.mail.render.parts import acceptable, file_part, file_size, multipart, text_part
from mailgate.mail.sanitize import clipped, legible, one_line

WHOLE = "whole-message.md"
SHORT = 10_000  # characters kept of a text that is too large to send
MAX_LISTED = 10  # files named in a note
MAX_REASON = 500

_UNSEEN = " Do not approve what you have not read in full."


@dataclass(frozen=True)
class Composed:
    raw: bytes
    plain: str  # the text/plain part as a reader decodes it, with LF line ends


def compose(reply: Reply, *, max_size: int) -> Composed:
    """The mail, within `max_size` bytes if that leaves room for its header, links and footer."""
    head = header(reply)
    layout = Layout(reply, max_size // 4)
    whole = layout.whole.encode()
    # Beyond this share there is no room for the text twice, and the attached copy serves all.
    limit = min(SHORT, max_size // 32 + 1) if len(whole) > max_size // 5 else None
    cut = layout.cut or (limit is not None and len(layout.whole) > limit)
    files = [Attachment(WHOLE, "", whole)] if cut else []
    files = [acceptable(file) for file in (*files, *reply.content.attachments)]

    room = max_size
    while True:
        kept, left = _fitting(files, room)
        notes = [_too_large(left, max_size)] if left else []
        unseen = []
        if cut:
            attached = bool(kept) and kept[0] is files[0]
            unseen = [_too_long(attached) + _UNSEEN * (reply.content.kind == "approval")]
        plain = layout.plain(notes if limit is None else unseen + notes, limit)
        html = layout.html(unseen + notes if layout.cut else notes)
        body = multipart("alternative", [text_part("plain", plain), text_part("html", html)])
        if not kept:
            return Composed(head + body, plain)
        room = min(room, max_size - len(head) - len(multipart("mixed", [body])))
        if sum(map(file_size, kept)) <= room:
            return Composed(head + multipart("mixed", [body, *map(file_part, kept)]), plain)


def shorten(raw: bytes, reason: str, kept_at: str = "") -> Composed:
    """A mail of ours that was refused for good, as short plain text with the same header."""
    mail = message_from_bytes(raw)
    names, text = [], ""
    for part in mail.walk():
        if name := part.get_filename():
            names.append(name)
        elif part.get_content_type() == "text/plain":
            data = part.get_payload(decode=True)
            assert isinstance(data, bytes)
            text = legible(data.decode(errors="replace"))
    text, signature, footer = text.rpartition(SIGNATURE) if SIGNATURE in text else (text, "", "")
    if len(footer) > SHORT:  # the answer's own "-- " line
        text, signature, footer = text + signature + footer, "", ""

    notes = [f"The mail server refused this mail in full: {one_line(reason, MAX_REASON)}"]
    notes.append(f"Left out: {_listed(['the formatted version', *names])}.")
    notes += [f"The whole mail is on the gateway's machine: {kept_at}"] * bool(kept_at)
    if len(text) > SHORT:
        notes.append(f"Only the first {SHORT:,} of {len(text):,} characters follow.")
        notes[-1] += _UNSEEN * (mail["X-Mailgate-Kind"] == "approval")
        text = clipped(text, SHORT) + "\n"
    plain = "".join(f"[{note}]\n" for note in notes) + f"\n{text}{signature}{footer}"
    head = raw[: raw.find(b"\r\n\r\n") + 2]
    head = re.sub(rb"(?im)^Content-.*\n(?:[ \t].*\n)*", b"", head)
    return Composed(head + text_part("plain", plain), plain)


def _fitting(files: list[Attachment], room: int) -> tuple[list[Attachment], list[Attachment]]:
    """Those that fit, taken in order, and the others."""
    kept, left = [], []
    for file in files:
        if (size := file_size(file)) <= room:
            kept.append(file)
            room -= size
        else:
            left.append(file)
    return kept, left


def _too_long(attached: bool) -> str:
    rest = f"The whole text is attached as {WHOLE}." if attached else "The rest could not be sent."
    return f"Cut here: this is too long to show in a mail. {rest}"


def _too_large(files: list[Attachment], max_size: int) -> str:
    names = _listed([f"{file.name} ({_size(len(file.data))})" for file in files])
    return f"Not attached, as a mail may take only {_size(max_size)} once encoded: {names}."


def _listed(names: Sequence[str]) -> str:
    more = len(names) - MAX_LISTED
    return ", ".join(names[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")


def _size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{-(-size // 1000)} KB"
