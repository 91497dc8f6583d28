"""ENVELOPE and BODYSTRUCTURE (RFC 3501 §7.4.2), for any bytes at all.

Values go out as the mail has them, still encoded. Where the RFC leaves a choice we make Dovecot's,
since that is what clients are tested against.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from mailgate.transports.local.mime import Parameters, Part, tokens, unquoted, with_parameters
from mailgate.transports.local.wire import listed, string

NO_DOMAIN = b"MISSING_DOMAIN"
_NO_PARTS = Part(b"", 0, 0)  # the grammar has no multipart without a part

Words = list[tuple[bytes, bool]]


class Mailbox(NamedTuple):
    """An address, with its fields in ENVELOPE's order."""

    name: bytes | None = None
    route: bytes | None = None
    local: bytes | None = None
    domain: bytes | None = None


def envelope(mail: Part) -> bytes:
    def people(name: bytes) -> bytes | None:
        found = (mailbox for value in mail.values(name) for mailbox in mailboxes(value))
        each = [listed(map(string, mailbox)) for mailbox in found]
        return b"(%b)" % b"".join(each) if each else None

    def text(name: bytes) -> bytes:
        return string(mail.value(name))

    author, subject = people(b"from"), mail.value(b"subject")
    senders = (author, people(b"sender") or author, people(b"reply-to") or author)
    return listed(
        [
            text(b"date"),
            string(subject and b" ".join(subject.split())),
            *(found or b"NIL" for found in (*senders, *map(people, (b"to", b"cc", b"bcc")))),
            text(b"in-reply-to"),
            text(b"message-id"),
        ]
    )


def mailboxes(value: bytes) -> Iterator[Mailbox]:
    """Yield a field's addresses. A group gives its name, its members, then an empty entry."""
    words: Words = []
    in_group = in_angles = False
    for token, spaced in [*tokens(value), (b"", False)]:
        in_angles = token == b"<" or (in_angles and token not in (b">", b""))
        if token == b":" and not in_angles and not in_group:
            yield Mailbox(local=_phrase(words))
            words, in_group = [], True
        elif token in (b",", b";", b"") and not in_angles:
            if any(not word.startswith(b"(") for word, _ in words):
                yield _mailbox(words)
            words = []
            if in_group and token != b",":
                yield Mailbox()
                in_group = False
        else:
            words.append((token, spaced))


def _mailbox(words: Words) -> Mailbox:
    signs = [word for word, _ in words]
    route = None
    if b"<" in signs:
        opening = signs.index(b"<")
        closing = signs.index(b">", opening) if b">" in signs[opening:] else len(signs)
        name, address = _phrase(words[:opening]), _phrase(words[opening + 1 : closing])
        if address.startswith(b"@") and b":" in address:  # a source route (RFC 5322 §4.4)
            route, _, address = address.partition(b":")
            route = route.replace(b" ", b"")
    else:  # the old style, with the name in a comment
        name = next((unquoted(sign) for sign in reversed(signs) if sign.startswith(b"(")), b"")
        address = _phrase(words)
    local, at, domain = address.rpartition(b"@")
    if not at:
        local, domain = domain, b""
    # NIL would mark a group.
    local, domain = local.strip() or b"MISSING_MAILBOX", domain.strip() or NO_DOMAIN
    return Mailbox(name or None, route, local, domain)


def _phrase(words: Words) -> bytes:
    phrase = bytearray()
    for word, spaced in words:
        if not word.startswith(b"("):
            phrase += b" " + unquoted(word) if spaced else unquoted(word)
    return bytes(phrase).strip()


def body_structure(part: Part, extended: bool) -> bytes:
    kind, _, subtype = part.type.partition(b"/")
    parameters = _joined(part.parameters)
    if part.is_multipart:
        inner = b"".join(body_structure(child, extended) for child in part.children or [_NO_PARTS])
        items, extension = [inner, string(subtype)], _pairs(parameters)
    else:
        if kind == b"text" and part.parameter(b"charset") is None:
            parameters.append((b"charset", b"us-ascii"))
        items = [
            string(kind),
            string(subtype),
            _pairs(parameters),
            string(part.value(b"content-id")),
            string(part.value(b"content-description")),
            string(part.encoding or b"7bit"),
            b"%d" % (part.end - part.body),
        ]
        if part.enclosed:
            items += [envelope(part.enclosed), body_structure(part.enclosed, extended)]
        if part.enclosed or kind == b"text":
            items.append(b"%d" % part.lines)
        extension = string(part.value(b"content-md5"))
    if extended:
        how, details = with_parameters(part.value(b"content-disposition") or b"")
        languages = re.findall(
            rb"[\w-]+", with_parameters(part.value(b"content-language") or b"")[0]
        )
        items += [
            extension,
            listed([string(how), _pairs(_joined(details))]) if how else b"NIL",
            listed(map(string, languages)) if languages else b"NIL",
            string(part.value(b"content-location")),
        ]
    return listed(items)


def _pairs(parameters: Parameters) -> bytes:
    return listed(string(word) for pair in parameters for word in pair) if parameters else b"NIL"


def _joined(parameters: Parameters) -> Parameters:
    """Put continued parameters together, as the server should (RFC 2231 §6)."""
    whole: Parameters = []
    continued: dict[bytes, list[tuple[int, bool, bytes]]] = {}
    for name, value in parameters:
        if piece := re.fullmatch(rb"([^*]+)\*(?:([0-9]{1,6})(\*?))?", name):
            number, encoded = int(piece[2] or 0), piece[3] != b""
            continued.setdefault(piece[1], []).append((number, encoded, value))
        else:
            whole.append((name, value))
    for name, pieces in sorted(continued.items()):
        pieces.sort()
        if any(encoded for _, encoded, _ in pieces):
            values = (v if encoded else quote_from_bytes(v).encode() for _, encoded, v in pieces)
            whole.append((name + b"*", (b"" if pieces[0][1] else b"''") + b"".join(values)))
        else:
            whole.append((name, b"".join(value for _, _, value in pieces)))
    return whole
