"""Where the parts of a stored mail begin and end (RFC 2045, RFC 2046).

IMAP hands out parts byte for byte, which the `email` package cannot do. Any bytes with CRLF line
ends are accepted. Past a limit a part is left undivided, and its bytes can still be fetched.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice

MAX_DEPTH = 50
MAX_PARTS = 10_000
MAX_HEADER = 1024 * 1024  # fields beyond this are in the header's bytes, and are not looked up
STEP = 1024 * 1024  # the most that one call works on, so that other threads get their turn

_FIELD = re.compile(rb"([^:\r\n]*+)(:?)[^\n]*+\n?(?:[ \t][^\n]*+\n?)*+")
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"?|\[[^\[\]]*+\]|[<>@,;:=/]|[^\s"(<>@,;:=/]++', re.DOTALL)
_IN_COMMENT = re.compile(rb"\\.|[()]", re.DOTALL)

Parameters = list[tuple[bytes, bytes]]


def slices(raw: bytes, start: int, end: int) -> Iterator[bytes]:
    """Cut a range into pieces of about STEP bytes, at line ends if any, and never in a CRLF."""
    while start < end:
        stop = min(start + STEP, end)
        if stop < end:
            stop = raw.rfind(b"\n", start, stop + 1) + 1 or stop
        yield raw[start:stop]
        start = stop


def with_crlf(raw: bytes) -> bytes:
    """The same mail with CRLF line ends. Other programs write LF into a Maildir."""
    if all(piece.count(b"\n") == piece.count(b"\r\n") for piece in slices(raw, 0, len(raw))):
        return raw
    pieces = slices(raw, 0, len(raw))
    return b"".join([p.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for p in pieces])


def tokens(value: bytes) -> Iterator[tuple[bytes, bool]]:
    """The words, signs and comments of a field (RFC 5322 §3.2), and whether space came before."""
    at = 0
    while at < len(value):
        if value[at] == ord("("):
            depth, end = 0, len(value)
            for sign in _IN_COMMENT.finditer(value, at):
                depth += {b"(": 1, b")": -1}.get(sign[0], 0)
                if not depth:
                    end = sign.end()
                    break
        elif token := _TOKEN.match(value, at):
            end = token.end()
        else:
            at += 1
            continue
        yield value[at:end], value[at - 1 : at].isspace()
        at = end


def unquoted(token: bytes) -> bytes:
    """Return the text of a quoted string or a comment, and any other token as it is."""
    if token[:1] not in (b'"', b"("):
        return token
    inner = token[1:].removesuffix(b'"' if token[:1] == b'"' else b")")
    return re.sub(rb"\\(.)", rb"\1", inner)


def with_parameters(value: bytes) -> tuple[bytes, Parameters]:
    """Split `type; name=value`. Values stay encoded, and in the pieces of RFC 2231."""
    groups: list[list[bytes]] = [[]]
    for token, spaced in tokens(value):
        if token == b";":
            groups.append([])
        elif not token.startswith(b"("):
            groups[-1].append(b" " + token if spaced else token)
    pairs = (b"".join(group).partition(b"=") for group in groups[1:])
    parameters = [(name.strip(), unquoted(text.strip())) for name, equals, text in pairs if equals]
    return unquoted(b"".join(groups[0]).replace(b" ", b"")), parameters


class Part:
    """A header and a body, as offsets into the whole mail."""

    def __init__(self, raw: bytes, start: int, end: int, parent: "Part | None" = None) -> None:
        self.raw, self.start, self.end = raw, start, end
        if raw.startswith(b"\r\n", start, end):
            self.body = start + 2
        else:
            blank = raw.find(b"\r\n\r\n", start, end)
            self.body = end if blank < 0 else blank + 4
        self._depth: int = parent._depth + 1 if parent else 0
        self._counter: Iterator[int] = parent._counter if parent else count()
        self._in_digest = parent is not None and parent.type == b"multipart/digest"

    @cached_property
    def fields(self) -> list[tuple[bytes, bytes]]:
        """Each field's name in lower case, and all its bytes."""
        found = _FIELD.finditer(self.raw, self.start, min(self.body, self.start + MAX_HEADER))
        return [(field[1].rstrip().lower(), field[0]) for field in found if field[2]]

    def values(self, name: bytes) -> list[bytes]:
        """The unfolded values of the fields of this name."""
        whole = (field for known, field in self.fields if known == name)
        return [field.partition(b":")[2].replace(b"\r\n", b"").lstrip() for field in whole]

    def value(self, name: bytes) -> bytes | None:
        return next(iter(self.values(name)), None)

    @cached_property
    def _content_type(self) -> tuple[bytes, Parameters]:
        kind, parameters = with_parameters(self.value(b"content-type") or b"")
        if not re.fullmatch(rb"[^/]+/[^/]+", kind):  # RFC 2045 §5.2, RFC 2046 §5.1.5
            return b"message/rfc822" if self._in_digest else b"text/plain", []
        nests = kind.lower().startswith((b"multipart/", b"message/rfc822"))
        if nests and self._depth >= MAX_DEPTH:
            return b"application/octet-stream", []
        return kind.lower(), parameters

    @property
    def type(self) -> bytes:
        return self._content_type[0]

    @property
    def parameters(self) -> Parameters:
        return self._content_type[1]

    def parameter(self, name: bytes) -> bytes | None:
        return next((value for known, value in self.parameters if known.lower() == name), None)

    @property
    def encoding(self) -> bytes:
        return with_parameters(self.value(b"content-transfer-encoding") or b"")[0].lower()

    @property
    def is_multipart(self) -> bool:
        return self.type.startswith(b"multipart/")

    @property
    def lines(self) -> int:
        return sum(piece.count(b"\n") for piece in slices(self.raw, self.body, self.end))

    @cached_property
    def enclosed(self) -> "Part | None":
        """The mail that this part holds, if it is an attached mail."""
        return Part(self.raw, self.body, self.end, self) if self.type == b"message/rfc822" else None

    @cached_property
    def children(self) -> list["Part"]:
        if not self.is_multipart or not (boundary := self.parameter(b"boundary")):
            return []
        parts, start = [], None
        for before, after, closing in islice(self._delimiters(boundary), MAX_PARTS):
            if start is not None:
                parts.append(Part(self.raw, start, max(start, before), self))
            start = None if closing else after
            if closing or next(self._counter) >= MAX_PARTS:
                break
        return parts if start is None else [*parts, Part(self.raw, start, self.end, self)]

    def _delimiters(self, boundary: bytes) -> Iterator[tuple[int, int, bool]]:
        """Where each boundary line begins and ends, with the line end before it."""
        mark, at = b"\r\n--" + boundary, self.body - 2
        while (before := self.raw.find(mark, at, self.end)) >= 0:
            at = self.raw.find(b"\r\n", before + len(mark), self.end)
            at = self.end if at < 0 else at
            rest = self.raw[before + len(mark) : at].rstrip()
            if not rest or rest.startswith(b"--"):
                yield before, min(at + 2, self.end), bool(rest)
