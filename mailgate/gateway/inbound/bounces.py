"""A mail of ours that the provider took and the reader's server then refused (RFC 3464).

Nothing proves a bounce, but only a reader of the mail knows its id, and only readers are told.
"""

import re

from mailgate.gateway.inbound.stages import Unproven
from mailgate.gateway.markers import OUR_ID, is_marker
from mailgate.gateway.outbound.notices import is_due
from mailgate.mail.model import Verbatim
from mailgate.mail.sanitize import one_line
from mailgate.store.messages import Message, MessageKind

SEARCHED = 128 * 1024  # bytes; the report, and the header of the returned mail, come first
MAX_RESENT = 4000  # characters

_FAILED = re.compile(r"^Action: *failed", re.I | re.M)
_CAUSE = re.compile(r"^(?:Diagnostic-Code|Status): *(.*(?:\n[ \t].*)*)", re.I | re.M)
_GAP = re.compile(r"\n\r?\n")
_MESSAGE_ID = re.compile(r"^Message-ID:", re.I | re.M)
_ANCESTORS = re.compile(r"^(?:In-Reply-To|References):(.*(?:\n[ \t].*)*)", re.I | re.M)
_WORTH_RESENDING = (MessageKind.ANSWER, MessageKind.APPROVAL, MessageKind.FAILURE)


def reason(mail: Unproven) -> str | None:
    ours, cause = _returned(mail)
    return f"our {ours.kind} in thread {ours.thread_id} came back: {cause}" if ours else None


def send_again(mail: Unproven, reason: str) -> None:
    """Send the start of the returned mail's words, once."""
    ours, cause = _returned(mail)
    if ours is None or ours.kind not in _WORTH_RESENDING:
        return
    parent = mail.store.messages.parent_of(ours)
    if parent and is_due(mail.store, f"bounced:{ours.id}", every=None):
        blocks = Verbatim("Why", cause), Verbatim("It began", ours.text[:MAX_RESENT])
        mail.writer.notice(parent, f"A mail from **{ours.author}** came back undelivered.", *blocks)


def returned_ids(raw: bytes) -> list[str]:
    """The ids of ours that may name the mail which a bounce returns.

    The user's own reply to an answer, or forward of one, names it too, but as its ancestor.
    """
    header, *parts = _GAP.split(raw[:SEARCHED].decode("latin-1"))
    texts = [_ANCESTORS.sub(lambda field: _last_id(field[1]), header)]
    for part in parts:
        texts.append(_ANCESTORS.sub(lambda field: _own_marker(field[1]), part))
        if _MESSAGE_ID.search(part):  # the returned header; its body may hold other mail
            break
    return OUR_ID.findall(" ".join(texts))[:50]


def _last_id(value: str) -> str:
    """A bounce is a reply to the mail that it returns."""
    return " ".join(value.split()[-1:])


def _own_marker(value: str) -> str:
    """A mail's own marker stands just before its parent, and outlasts a replaced Message-ID."""
    return " ".join(filter(is_marker, value.split()[-2:]))


def _returned(mail: Unproven) -> tuple[Message | None, str]:
    """The mail of ours that this one returns, and the server's words."""
    text = mail.raw[:SEARCHED].decode("latin-1") if mail.head.automatic else ""
    ids = returned_ids(mail.raw) if _FAILED.search(text) else []
    found = filter(None, (mail.store.messages.find(each, mail.queued.transport) for each in ids))
    cause = mail.config.redact(one_line("; ".join(_CAUSE.findall(text)[:2]), 300))
    return max(found, key=lambda message: message.id, default=None), cause
