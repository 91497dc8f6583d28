"""The header of a mail that we write: ASCII, folded, and threaded for every common client.

Nothing in a `Reply` is trusted to be well-formed. Fields are written here and not by the `email`
package, which turns long message ids into encoded words and so breaks threads.
"""

import re
import time
from base64 import b64decode, b64encode
from email.utils import formatdate, quote
from hashlib import sha256
from secrets import token_bytes

from mailgate.mail.model import Address, Reply
from mailgate.mail.sanitize import one_line

MAX_SUBJECT = 900  # characters
MAX_NAME = 200
MAX_REFERENCES = 20
MAX_INDEX = 22 + 5 * 100  # bytes of Thread-Index, which cannot be folded
WIDTH = 76  # RFC 2047 §2

# Fewer than we recognise on reading: these are removed, and "R: plots" may be a topic.
_REPLY = r"re|aw|sv|antw|odp|回复|回覆|答复|返信"
_PREFIXES = r"(?:(?:{})(?:\[\d+\])? ?[:：] *)*"
_RE = re.compile(_PREFIXES.format(_REPLY), re.IGNORECASE)
_RE_OR_FWD = re.compile(_PREFIXES.format(_REPLY + "|fwd?|wg"), re.IGNORECASE)
_ID = re.compile(r"<[!-;=?-~]{1,900}>")
_ATOMS = re.compile(r"[\w!#$%&'*+/=?^`{|}~.-]+", re.ASCII)


def header(reply: Reply) -> bytes:
    """Every field but those of MIME's content, each line ending in CRLF."""
    title = subject(reply, answering=bool(reply.in_reply_to))
    fields: dict[str, list[str]] = {
        "Date": [formatdate(localtime=True)],
        "From": _mailboxes(reply.sender),
        "Reply-To": _mailboxes(reply.reply_to) if reply.reply_to else [],
        "To": _mailboxes(*reply.to),
        "Cc": _mailboxes(*reply.cc),
        "Subject": _words(title) or [""],
        "Message-ID": _ids(reply.message_id),
        "In-Reply-To": _ids(reply.in_reply_to),
        "References": _references(reply),
        "Thread-Topic": _words(_RE_OR_FWD.sub("", title, count=1)),
        "Thread-Index": _thread_index(reply),
        "Auto-Submitted": ["auto-replied" if reply.in_reply_to else "auto-generated"],  # RFC 3834
        "X-Auto-Response-Suppress": ["OOF, AutoReply"],  # "All" would hide bounces too
        "X-Mailgate-Kind": [reply.content.kind],
        "X-Mailgate-Agent": _words(one_line(reply.agent or "", MAX_NAME)),
        "MIME-Version": ["1.0"],
    }
    return b"".join(field(name, words) for name, words in fields.items() if words)


def subject(reply: Reply, *, answering: bool) -> str:
    """The subject with one "Re:" at most. Gmail splits a thread at any other change."""
    given = one_line(reply.subject, MAX_SUBJECT)
    topic = _RE.sub("", given, count=1)
    return f"Re: {topic}".rstrip(" ") if answering else given


def field(name: str, words: list[str]) -> bytes:
    """One field, folded between its words (RFC 5322 §2.2.3)."""
    lines = [f"{name}: {words[0]}"]
    for word in words[1:]:
        if word and len(lines[-1]) + len(word) >= WIDTH:
            lines.append("")
        lines[-1] += f" {word}"
    return "\r\n".join([*lines, ""]).encode("ascii")


def addr_spec(address: str) -> str:
    """An address that cannot leave its angle brackets. Allowed senders are ASCII already."""
    local, _, domain = re.sub(r"[^ -~]", "?", address[:320]).rpartition("@")
    if not _ATOMS.fullmatch(local):
        local = '"' + quote(local.strip('"')) + '"'
    return local + "@" + re.sub(r"[^\w.:\[\]-]", "-", domain)


def _words(text: str) -> list[str]:
    """Unstructured text. What merely looks like an encoded word is encoded, to stay itself."""
    if text.isascii() and "=?" not in text:
        return text.split(" ") if text else []
    pieces = [b""]
    for character in map(str.encode, text):
        if len(pieces[-1] + character) > 36:  # fits beside the longest field name
            pieces.append(b"")
        pieces[-1] += character
    return [f"=?utf-8?b?{b64encode(piece).decode()}?=" for piece in pieces]


def _mailboxes(*people: Address) -> list[str]:
    words: list[str] = []
    for person in people:
        if words:
            words[-1] += ","
        name, address = one_line(person.name, MAX_NAME), addr_spec(person.address)
        if not name:
            words.append(address)
        elif name.isascii() and "=?" not in name:
            words += [name if name.isalnum() else f'"{quote(name)}"', f"<{address}>"]
        else:
            words += [*_words(name), f"<{address}>"]
    return words


def _ids(*ids: str | None) -> list[str]:
    """Those that can be written, once each. No client could match the others."""
    return list(dict.fromkeys(id_ for id_ in ids if id_ and _ID.fullmatch(id_)))


def _references(reply: Reply) -> list[str]:
    """RFC 5322 §3.6.4, with the marker where clients that keep only the newest ids keep it."""
    last = _ids(reply.marker, reply.in_reply_to)
    earlier = [id_ for id_ in _ids(*reply.references) if id_ not in last]
    return earlier[:1] + earlier[1:][len(last) + 1 - MAX_REFERENCES :] + last


def _thread_index(reply: Reply) -> list[str]:
    """Outlook's: 22 bytes for the thread and 5 for each reply (MS-OXOMSG §2.2.1.3)."""
    now = int((time.time() + 11_644_473_600) * 10**7)  # FILETIME
    if not reply.in_reply_to:
        guid = sha256(reply.message_id.encode(errors="replace")).digest()[:16]
        return [b64encode(now.to_bytes(8)[:6] + guid).decode()]
    try:
        index = b64decode(reply.thread_index or "")
    except ValueError:
        return []
    if len(index) < 22 or (len(index) - 22) % 5:
        return []  # one of our own making would start a second conversation
    elapsed = max(0, now - (int.from_bytes(index[:6]) << 16))
    step = elapsed >> 18 if elapsed < 1 << 49 else 1 << 31 | (elapsed >> 23) % (1 << 31)
    return [b64encode(index[:MAX_INDEX] + step.to_bytes(4) + token_bytes(1)).decode()]
