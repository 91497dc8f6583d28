"""Turns a `Reply` into finished bytes: 7-bit, CRLF, no line over 998 (RFC 5322 §2.1.1).

No text makes composing fail. Whatever is cut or left out, the mail itself says so. Time grows with
size, and the work holds the interpreter, so compose a large mail in another process.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from email import message_from_bytes
from email.message import EmailMessage
from math import ceil
from secrets import token_hex

from mailgate.mail.model import CUT_NOTE, Attachment, Reply
from mailgate.mail.render.header import POLICY, new_message
from mailgate.mail.render.layout import SIGNATURE, Layout
from mailgate.mail.render.parts import (
    PART_OVERHEAD,
    acceptable,
    attach,
    attached_size,
    embed,
    image_type,
    set_text,
)
from mailgate.mail.sanitize import clipped, one_line, sanitize

WHOLE = "whole-message.md"
SHORT = 10_000  # characters kept of a text that is too large to send
MAX_LISTED = 10  # files named in a note
MAX_REASON = 500

_APPROVAL_WARNING = "Do not approve what you have not read in full."


@dataclass(frozen=True)
class Composed:
    raw: bytes
    plain: str  # the text/plain part as a reader decodes it, with LF line ends


def compose(reply: Reply, *, max_size: int) -> Composed:
    """The mail, within `max_size` bytes if that leaves room for its header, links and footer."""
    message = new_message(reply)
    given = reply.content.attachments
    # An image that is too large to be shown beside the text is attached like any other file.
    images, _ = _fitting([file for file in given if image_type(file)], max_size // 3)
    ids = {file.name: f"{token_hex(8)}@mailgate.invalid" for file in images}
    layout = Layout(reply, max_size // 4, ids)
    shown = {ids[file.name]: file for file in images if file.name in layout.shown_images}
    whole = layout.whole.encode()
    # A text this large does not fit twice, so the plain part is cut and the whole is attached.
    limit = min(SHORT, max_size // 32 + 1) if len(whole) > max_size // 5 else None
    cut = layout.cut or (limit is not None and len(layout.whole) > limit)
    files = [Attachment(WHOLE, "", whole)] if cut else []
    files = [acceptable(file) for file in (*files, *given) if file not in shown.values()]

    # The note on files that are left out takes room too, so repeat until the rest fit.
    room = max_size
    while True:
        kept, left = _fitting(files, room)
        notes = [_too_large(left, max_size)] if left else []
        notes_if_cut = notes
        if cut:
            attached = bool(kept) and kept[0] is files[0]
            notes_if_cut = [_too_long(attached, reply.content.kind), *notes]
        plain = layout.plain(notes if limit is None else notes_if_cut, limit) or "\n"
        set_text(message, plain, layout.html(notes_if_cut if layout.cut else notes))
        if shown:
            embed(message, {content_id: acceptable(file) for content_id, file in shown.items()})
        without_files = message.as_bytes()
        if not kept:
            return Composed(without_files, plain)
        room = min(room, max_size - len(without_files) - PART_OVERHEAD)
        if sum(map(attached_size, kept)) <= room:
            attach(message, kept)
            return Composed(message.as_bytes(), plain)


def shorten(raw: bytes, reason: str, kept_at: str = "") -> Composed:
    """A short plain-text version, with the same header, of a mail that a server refused."""
    mail = message_from_bytes(raw, policy=POLICY)
    assert isinstance(mail, EmailMessage)
    names, text = [], ""
    for part in mail.walk():
        if name := part.get_filename():
            names.append(name)
        elif part.get_content_type() == "text/plain":
            data = part.get_payload(decode=True)
            assert isinstance(data, bytes)
            text = sanitize(data.decode(errors="replace"))
    footer = ""
    start = text.rfind(SIGNATURE, -SHORT)  # one further up is a line of the answer itself
    if start >= 0:
        text, footer = text[:start], text[start:]

    notes = [f"The mail server refused this mail in full: {one_line(reason, MAX_REASON)}"]
    notes.append(f"Left out: {_listed(['the formatted version', *names])}.")
    if kept_at:
        notes.append(f"The whole mail is on the gateway's machine: {one_line(kept_at)}")
    if len(text) > SHORT:
        notes.append(f"Only the first {SHORT:,} of {len(text):,} characters follow.")
        if mail["X-Mailgate-Kind"] == "approval":
            notes[-1] += f" {_APPROVAL_WARNING}"
        text = clipped(text, SHORT) + "\n"
    plain = "".join(f"[{note}]\n" for note in notes) + f"\n{text}{footer}"
    set_text(mail, plain)
    return Composed(mail.as_bytes(), plain)


def _fitting(files: list[Attachment], room: int) -> tuple[list[Attachment], list[Attachment]]:
    """The files that fit in so many bytes, taken in order, and the others."""
    kept, left = [], []
    for file in files:
        if (size := attached_size(file)) <= room:
            kept.append(file)
            room -= size
        else:
            left.append(file)
    return kept, left


def _too_long(attached: bool, kind: str) -> str:
    rest = f"The whole text is attached as {WHOLE}." if attached else "The rest could not be sent."
    note = f"{CUT_NOTE} {rest}"
    return f"{note} {_APPROVAL_WARNING}" if kind == "approval" else note


def _too_large(files: list[Attachment], max_size: int) -> str:
    names = _listed([f"{file.name} ({_size(len(file.data))})" for file in files])
    return f"Not attached, as a mail may take only {_size(max_size)} once encoded: {names}."


def _listed(names: Sequence[str]) -> str:
    more = len(names) - MAX_LISTED
    return ", ".join(names[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")


def _size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{ceil(size / 1000)} KB"
