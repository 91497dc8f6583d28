"""SEARCH (RFC 3501 §6.4.4): substrings of the decoded text, in any letter case and script."""

import binascii
import operator
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date
from email.headerregistry import HeaderRegistry
from email.utils import parsedate_to_datetime

import webencodings
from pymap.parsing.specials import SearchKey, SequenceSet

from mailgate.transports.local.fetch import MailFile
from mailgate.transports.local.folder import SYSTEM_FLAGS
from mailgate.transports.local.mime import Part, slices
from mailgate.transports.local.structure import NO_DOMAIN, mailboxes
from mailgate.transports.local.wire import BadCommand

Test = Callable[[MailFile], bool]
Chosen = Callable[[SequenceSet], list[int]]  # the UIDs in a set

MAX_NESTING = 200  # of OR and brackets
MAX_ENCODED_FIELD = 16 * 1024  # the rest of a longer one is searched as it is

_FLAGS = {name[1:].upper(): name for name in SYSTEM_FLAGS.values()}
_DATES = {"BEFORE": operator.lt, "ON": operator.eq, "SINCE": operator.ge}
_ADDRESS_FIELDS = (b"from", b"to", b"cc", b"bcc")
_HEADERS = HeaderRegistry(use_default_map=False)  # reads every field as plain text


def criteria(keys: Iterable[SearchKey], chosen: Chosen, depth: int = 0) -> Test:
    """Return a test for all these keys, cheapest first. Raises BadCommand."""
    if depth > MAX_NESTING:
        raise BadCommand(f"[LIMIT] A search can be nested {MAX_NESTING} deep")
    tests = [
        (_test(key, chosen, depth), key.inverse)
        for key in sorted(keys, key=lambda key: key.requirement.value)
    ]
    return lambda mail: all(test(mail) != inverse for test, inverse in tests)


def _test(key: SearchKey, chosen: Chosen, depth: int) -> Test:
    name = key.value_str
    match name:
        case "ALL" | "OLD" | "NEW" | "RECENT":
            return lambda _: name in ("ALL", "OLD")
        case "KEYSET":
            return criteria(key.filter_key_set, chosen, depth + 1)
        case "OR":
            left, right = (criteria([side], chosen, depth + 1) for side in key.filter_key_or)
            return lambda mail: left(mail) or right(mail)
        case "SEQSET":
            uids = set(chosen(key.filter_sequence_set))
            return lambda mail: mail.uid in uids
        case "LARGER":
            return lambda mail: mail.size > key.filter_int
        case "SMALLER":
            return lambda mail: mail.size < key.filter_int
        case "BEFORE" | "ON" | "SINCE":
            return lambda mail: _DATES[name](mail.received.date(), key.filter_datetime.date())
        case "SENTBEFORE" | "SENTON" | "SENTSINCE":
            return lambda mail: _DATES[name[4:]](_sent(mail), key.filter_datetime.date())
        case "FROM" | "TO" | "CC" | "BCC" | "SUBJECT" | "HEADER":
            field, words = key.filter_header if name == "HEADER" else (name, key.filter_str)
            wanted, words = field.lower().encode(), _fold(words)
            return lambda mail: any(words in text for text in _spellings(mail.whole, wanted))
        case "BODY" | "TEXT":
            words = _fold(key.filter_str)
            return lambda mail: _contains(mail.whole, words, with_header=name == "TEXT")
    state = name.removeprefix("UN")
    if state != "KEYWORD" and state not in _FLAGS:
        raise BadCommand(f"{name} is not offered")
    flag = (_FLAGS.get(state) or str(key.filter_flag)).lower()
    return lambda mail: (flag in map(str.lower, mail.flags)) == (state == name)


def _fold(text: str) -> str:
    """The form in which text is compared. A line break counts as a space, like any run of them."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _sent(mail: MailFile) -> date:
    try:
        return parsedate_to_datetime((mail.whole.value(b"date") or b"").decode()).date()
    except (ValueError, OverflowError):
        return mail.received.date()


def _spellings(mail: Part, field: bytes) -> Iterator[str]:
    """Yield a field's values, and the addresses in them without their comments and spaces."""
    for value in mail.values(field):
        yield _header(value)
        if field in _ADDRESS_FIELDS:
            for mailbox in mailboxes(value):
                if mailbox.local and mailbox.domain not in (None, NO_DOMAIN):
                    yield _header(b"%b@%b" % (mailbox.local, mailbox.domain))


def _header(value: bytes) -> str:
    return _fold(decoded_field(value))


def decoded_field(value: bytes) -> str:
    text = value.decode(errors="replace")
    if "=?" in text:  # RFC 2047
        with suppress(ValueError):
            text = str(_HEADERS("field", text[:MAX_ENCODED_FIELD])) + text[MAX_ENCODED_FIELD:]
    return text


def _contains(part: Part, words: str, with_header: bool) -> bool:
    if with_header and any(
        words in _header(field.replace(b"\r\n", b"")) for _, field in part.fields
    ):
        return True
    if inner := [part.enclosed] if part.enclosed else part.children:
        # The headers of attached mails and files are in the body of the mail as a whole.
        return any(_contains(child, words, with_header=True) for child in inner)
    if not part.type.startswith((b"text/", b"message/", b"multipart/")):
        return not words
    charset = webencodings.lookup((part.parameter(b"charset") or b"").decode("latin-1"))
    text = ""
    for piece in webencodings.iter_decode(_decoded(part), charset or webencodings.UTF8)[0]:
        text = text[-2 * len(words) - 80 :] + piece
        if words in _fold(text):
            return True
    return not words


def _decoded(part: Part) -> Iterator[bytes]:
    encoding, rest = part.encoding, b""
    for piece in slices(part.raw, part.body, part.end):
        if encoding == b"base64":
            piece = rest + piece.translate(None, b" \t\r\n")
            whole = len(piece) - len(piece) % 4
            rest = piece[whole:]
            with suppress(binascii.Error):
                yield binascii.a2b_base64(piece[:whole])
        else:
            yield binascii.a2b_qp(piece) if encoding == b"quoted-printable" else piece
