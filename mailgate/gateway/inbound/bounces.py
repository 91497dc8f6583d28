"""A mail of ours that the provider took and the reader's server then refused (RFC 3464)."""

import re

from mailgate.gateway.outbound.reply import OUR_ID, Writer
from mailgate.gateway.settings import Site
from mailgate.mail.model import Verbatim
from mailgate.mail.sanitize import one_line
from mailgate.transports.base import Refused

SEARCHED = 128 * 1024  # the report, and the header of the returned mail, come first
MAX_RESENT = 4000  # characters

_FAILED = re.compile(r"^Action: *failed", re.I | re.M)
_CAUSE = re.compile(r"^(?:Diagnostic-Code|Status): *(.*(?:\n[ \t].*)*)", re.I | re.M)


def check(site: Site, writer: Writer, transport: str, raw: bytes) -> None:
    """Raises Refused for such a bounce, having sent the mail's words again, short and once.

    Nothing proves a bounce, but only a reader of the mail knows its id, and only readers get it.
    """
    store, text = site.store, raw[:SEARCHED].decode("latin-1")
    ids = OUR_ID.findall(text)[:50] if _FAILED.search(text) else []
    found = filter(None, (store.threads.find(each, transport) for each in ids))
    if (mail := max(found, key=lambda message: message.id, default=None)) is None:
        return
    cause = site.redact(one_line("; ".join(_CAUSE.findall(text)[:2]), 300))
    if mail.kind in ("answer", "approval", "failure") and mail.parent_id:
        with store.transaction():
            if not store.notes.get(f"bounced:{mail.id}"):
                store.notes.put(f"bounced:{mail.id}", cause or "no cause given")
                blocks = Verbatim("Why", cause), Verbatim("It began", mail.text[:MAX_RESENT])
                words = f"A mail from **{mail.author}** came back undelivered."
                writer.notice(store.threads.message(mail.parent_id), words, *blocks)
    raise Refused("bounce", f"our {mail.kind} in thread {mail.thread_id} came back: {cause}")
