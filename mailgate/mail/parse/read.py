"""Reads a whole mail: its header, its files, and its text split by author.

Accepts any bytes, takes linear time and raises only Unreadable. A large mail takes seconds and
several times its size in memory, so read it in a child process.
"""

import re
from dataclasses import replace

from mailgate.mail import patches, phrases
from mailgate.mail.model import MAX_SIZE, Attachment, Emphasis, Head, Mail, Unreadable
from mailgate.mail.parse.charsets import decode_body, is_unlike_western
from mailgate.mail.parse.fields import MAX_TEXT_FIELD, Fields, first, sole_address
from mailgate.mail.parse.head import head_of, open_mail, with_line_feeds
from mailgate.mail.parse.mime import Contents
from mailgate.mail.quotes.split import Purpose, author_in_header, join, looks_forwarded, split

# Only the first prefix counts. Tags such as "[External]" may come before it.
_PREFIX = re.compile(
    rf"(?:\[[^\]:]*\]\s*)*\[?"
    rf"(?:({phrases.REPLY_PREFIX})|{phrases.FORWARD_PREFIX}|({phrases.SHORT_FORWARD_PREFIX}))"
    r"(?:\.|\[\d+\]|\(\d+\))?\s?[:：]",
    re.I,
)
_UNDECODED = re.compile(r"\ufffd|=\?[\w-]+\?[bq]\?", re.I)
_OF_PATCH = ("From", "Date", "Subject", "Content-Type", "Content-Transfer-Encoding")
_FINNISH = re.compile(r"Lähettäjä:|\bkirjoitti\b")


def read_mail(raw: bytes) -> Mail:
    if len(raw) > MAX_SIZE:
        raise Unreadable(f"the mail is larger than {MAX_SIZE >> 20} MiB")
    raw = with_line_feeds(raw)
    fields, start = open_mail(raw)
    contents = Contents()
    body, charset = contents.read_body(fields, raw[start:])
    body = join([body])
    head = head_of(fields, _subject_charset(fields, charset, contents.problems))
    if _UNDECODED.search(head.subject):
        contents.problems.append("Part of the subject could not be decoded.")

    if patches.is_patch(head.subject, body) and not contents.mails:
        mail = Mail(
            head, body, attachments=tuple(contents.files), problems=tuple(contents.problems)
        )
        return _patch(mail, fields, raw[start:])

    attached = bool(contents.mails)
    declared = _declared(head.subject, body, attached)
    if "x-forwarded-message-id" in fields:
        declared = Purpose.FORWARD
    threaded = bool(head.in_reply_to or head.references)
    purpose = declared or (Purpose.REPLY if threaded else Purpose.NEW)
    text, inline, quoted = split(body, purpose, attached)
    may_be_reply = not (declared or inline or attached) and _is_passed_on(quoted, head)
    if may_be_reply:
        inline, quoted = quoted, ""
    unlabelled = bool(inline or (attached and not threaded))
    return Mail(
        head=head,
        body=body,
        text=text,
        forwarded="\n\n".join(filter(None, [inline, *contents.mails])),
        quoted=quoted,
        is_forward=declared is Purpose.FORWARD if declared else unlabelled,
        may_be_reply=may_be_reply,
        attachments=tuple(contents.files),
        problems=tuple(dict.fromkeys(contents.problems)),
        reaction_marks=frozenset(contents.reaction_marks),
        emphasis=_emphasis(contents.html) if threaded and contents.html else (),
    )


def _patch(mail: Mail, fields: Fields, body: bytes) -> Mail:
    """A patch quotes nothing, whatever its lines look like. `git am` needs it as a file."""
    header = (b"%b: %b\n" % (n.encode(), v) for n in _OF_PATCH if (v := first(fields, n.lower())))
    data = b"".join([*header, b"\n", body]).replace(b"\r\n", b"\n")
    file = Attachment(patches.file_name(mail.head.subject), "text/x-patch", data)
    mail = replace(mail, attachments=(file, *mail.attachments))
    # Git names the author in the first line, if that is not the sender.
    author = sole_address(mail.body.partition("\n")[0].encode().removeprefix(b"From: "))
    sender = mail.head.sender and mail.head.sender.address
    if mail.body.startswith("From: ") and (author and author.address) != sender:
        return replace(mail, forwarded=mail.body)
    return replace(mail, text=mail.body)


def _is_passed_on(quoted: str, head: Head) -> bool:
    """Whether a history is built like a forward: a header, whose author is not written to."""
    author = author_in_header(quoted)
    if author is None:
        return False
    if not (found := re.findall(r"[\w.+=-]+@[\w.-]*\w", author.lower())):
        return not head.in_reply_to
    return not any(each.address in found for each in (*head.to, *head.cc))


def _subject_charset(fields: Fields, of_text: str, problems: list[str]) -> str:
    """Return the charset of a subject's raw bytes: that of the text if they fit, or a guess."""
    subject = first(fields, "subject")[:MAX_TEXT_FIELD]
    decoded = decode_body(subject, of_text)
    if decoded.doubt and of_text:
        decoded = decode_body(subject)
    if not decoded.doubt:
        return decoded.charset
    problems.append("The subject's charset is uncertain: letters may be wrong.")
    return decoded.charset if is_unlike_western(subject) else ""


def _emphasis(html: str) -> tuple[Emphasis, ...]:
    from mailgate.mail.parse.emphasis import emphasis_in  # loads lxml

    return emphasis_in(html)


def _declared(subject: str, body: str, attached: bool) -> Purpose | None:
    """Return the purpose that a subject prefix such as "Re:" or "Fwd:" declares."""
    prefix = _PREFIX.match(subject[:200])
    if not prefix:
        return Purpose.FORWARD if subject.lower().endswith("(fwd)") else None
    short = (prefix[2] or "").lower()
    # "VS:" is a forward in Danish and Norwegian, but a reply in Finnish.
    if prefix[1] or (short == "vs" and _FINNISH.search(body)):
        return Purpose.REPLY
    return Purpose.FORWARD if not short or attached or looks_forwarded(body) else None


def without_prefixes(subject: str) -> str:
    """A subject without its "Re:" and "Fwd:". A short prefix stays, as it may be a word."""
    while (found := _PREFIX.match(subject)) and not found[2]:
        subject = subject[found.end() :].lstrip()
    return subject
