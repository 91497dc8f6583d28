"""Writes the header of an outgoing mail: ASCII only, and threaded for every common client.

Nothing in a `Reply` is trusted to be well-formed. Each value is cut, put on one line and encoded
here, so no text can add a field or an address.
"""

import re
import time
from base64 import b64decode, b64encode
from email import headerregistry
from email.header import Header
from email.message import EmailMessage
from email.policy import EmailPolicy
from email.utils import formataddr, formatdate
from hashlib import sha256
from secrets import token_bytes

from mailgate.mail.model import Address, Reply
from mailgate.mail.sanitize import one_line

MAX_SUBJECT = 900  # characters; so it fits on one line (RFC 5322 §2.1.1)
MAX_NAME = 200
MAX_REFERENCES = 20
MAX_INDEX = 22 + 5 * 100  # bytes of Thread-Index, which cannot be folded
WIDTH = 76  # of encoded lines (RFC 2045 §6.7, RFC 2047 §2)

# These prefixes are removed, so they are fewer than on reading: "R: plots" may be a topic.
_REPLY = r"re|aw|sv|antw|odp|回复|回覆|答复|返信"
_PREFIXES = r"(?:(?:{})(?:\[\d+\])? ?[:：] *)*"
_RE = re.compile(_PREFIXES.format(_REPLY), re.IGNORECASE)
_RE_OR_FWD = re.compile(_PREFIXES.format(_REPLY + "|fwd?|wg"), re.IGNORECASE)
_ID = re.compile(r"<[!-;=?-~]{1,900}>")


class _AsGiven(EmailPolicy):
    """Keeps field values as they are given, without parsing and refolding them.

    The default policy turns a long message id into encoded words, which breaks threads. It also
    decodes text that looks like an encoded word, and so lets a subject bring in a line break.
    """

    def header_store_parse(self, name: str, value: str) -> tuple[str, str]:
        return name, value

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value


POLICY = _AsGiven(linesep="\r\n", max_line_length=WIDTH, refold_source="none")


def new_message(reply: Reply) -> EmailMessage:
    """A message with the reply's header and no content yet."""
    title = subject(reply, answering=bool(reply.in_reply_to))
    fields = {
        "Date": formatdate(localtime=True),
        "From": _mailboxes(reply.sender),
        "Reply-To": _mailboxes(reply.reply_to) if reply.reply_to else "",
        "To": _mailboxes(*reply.to),
        "Cc": _mailboxes(*reply.cc),
        "Subject": _encoded(title),
        "Message-ID": "".join(_valid_ids(reply.message_id)),
        "In-Reply-To": "".join(_valid_ids(reply.in_reply_to)),
        "References": "\n ".join(_references(reply)),
        "Thread-Topic": _encoded(_RE_OR_FWD.sub("", title, count=1)),
        "Thread-Index": b64encode(_thread_index(reply)).decode(),
        "Auto-Submitted": "auto-replied" if reply.in_reply_to else "auto-generated",  # RFC 3834
        "X-Auto-Response-Suppress": "OOF, AutoReply",  # "All" would hide bounces too
        "X-Mailgate-Kind": reply.content.kind,
        "X-Mailgate-Agent": _encoded(one_line(reply.agent or "", MAX_NAME)),
    }
    message = EmailMessage(POLICY)
    for name, value in fields.items():
        if value or name == "Subject":
            message[name] = value
    return message


def subject(reply: Reply, *, answering: bool) -> str:
    """The subject with one "Re:" at most. Gmail splits a thread at any other change."""
    given = one_line(reply.subject, MAX_SUBJECT)
    topic = _RE.sub("", given, count=1)
    return f"Re: {topic}".rstrip(" ") if answering else given


def addr_spec(address: str) -> str:
    """The address, quoted or altered so that it reads as exactly one. A valid one is unchanged."""
    local, _, domain = re.sub(r"[^ -~]", "?", address[:320]).rpartition("@")
    domain = re.sub(r"[^\w.:\[\]-]", "-", domain)
    return headerregistry.Address(username=local.strip('"'), domain=domain).addr_spec


def needs_encoding(text: str) -> bool:
    """True for text beyond ASCII, and for text that a reader would take for an encoded word."""
    return not text.isascii() or "=?" in text


def _encoded(text: str) -> str:
    if not needs_encoding(text):
        return text
    return Header(text, "utf-8", WIDTH, header_name="X-Mailgate-Agent").encode()  # longest name


def _mailboxes(*people: Address) -> str:
    mailboxes = []
    for person in people:
        name, address = one_line(person.name, MAX_NAME), addr_spec(person.address)
        if needs_encoding(name):
            mailboxes.append(f"{_encoded(name)}\n <{address}>")
        else:
            mailboxes.append(formataddr((name, address)))
    return ",\n ".join(mailboxes)


def _valid_ids(*ids: str | None) -> list[str]:
    """The well-formed message ids among these, once each. No client could match the others."""
    return list(dict.fromkeys(id_ for id_ in ids if id_ and _ID.fullmatch(id_)))


def _references(reply: Reply) -> list[str]:
    """The thread's first id and its newest ones (RFC 5322 §3.6.4).

    Our marker goes next to last, so that clients which keep only the newest ids keep it too.
    """
    last = _valid_ids(reply.marker, reply.in_reply_to)
    ids = [id_ for id_ in _valid_ids(*reply.references) if id_ not in last] + last
    if len(ids) > MAX_REFERENCES:
        return [ids[0], *ids[1 - MAX_REFERENCES :]]
    return ids


def _thread_index(reply: Reply) -> bytes:
    """Outlook's thread id: 22 bytes for the thread and 5 for each reply (MS-OXOMSG §2.2.1.3).

    Empty if the mail answered has no valid one, as a new one would start a second conversation.
    """
    now = int((time.time() + 11_644_473_600) * 10**7)  # FILETIME
    if not reply.in_reply_to:
        return now.to_bytes(8)[:6] + sha256(reply.message_id.encode(errors="replace")).digest()[:16]
    try:
        index = b64decode(reply.thread_index or "")
    except ValueError:
        return b""
    if len(index) < 22 or (len(index) - 22) % 5:
        return b""
    elapsed = max(0, now - (int.from_bytes(index[:6]) << 16))
    step = elapsed >> 18 if elapsed < 1 << 49 else 1 << 31 | (elapsed >> 23) % (1 << 31)
    return index[:MAX_INDEX] + step.to_bytes(4) + token_bytes(1)
