"""Rewrites RTF so that anydoc shows comments, headers, exponents and what is hidden or deleted."""

import re

from mailgate.convert import office

_EXPONENT = re.compile(rb"\\super\b(?:\\[a-z]++-?\d*+|\s)*+(?=-?\d)")
_TOKEN = re.compile(rb"\\([a-z]+)(-?\d*) ?|\\'..|\\.|[{}]|[^\\{}]+", re.S)
_COMMENT = re.compile(rb"\{\\\*\\annotation\b")
_MARGIN = re.compile(rb"\{\\(header|footer)[lrf]?\b")
_OPENINGS = {b"deleted": office.DELETED, b"v": office.HIDDEN}


def prepared(data: bytes) -> bytes:
    # anydoc skips comments and margins, but keeps footnotes.
    data = _COMMENT.sub(rb"{\\footnote Comment: ", data)
    data = _MARGIN.sub(rb"{\\footnote Page \1: ", data)
    return _marked(_EXPONENT.sub(rb"\g<0>^", data))


def _marked(data: bytes) -> bytes:
    """A word such as `\\v` holds until `\\v0`, `\\plain` or the end of its group."""
    if not re.search(rb"\\(v|deleted)1?\b", data):
        return data
    pieces, groups, current = [], [set[bytes]()], ""  # `groups` has the words that hold in each
    for token in _TOKEN.finditer(data):
        piece, word = token[0], token[1]
        if piece == b"{":
            groups.append(groups[-1])
        elif piece == b"}":
            groups = groups[:-1] or [set()]
        elif word == b"plain":
            groups[-1] = set()
        elif word in _OPENINGS:
            groups[-1] = groups[-1] - {word} if token[2] == b"0" else groups[-1] | {word}
        wanted = next((mark for each, mark in _OPENINGS.items() if each in groups[-1]), "")
        is_text = word == b"u" if word else piece.strip() not in (b"{", b"}", b"", b"\\*")
        if current and (wanted != current or word in (b"par", b"cell") or piece in (b"{", b"}")):
            pieces.append(_escaped(office.END))
            current = ""
        if is_text and wanted != current:
            pieces.append(_escaped(current := wanted))
        pieces.append(piece)
    return b"".join(pieces)


def _escaped(text: str) -> bytes:
    return b"{\\uc0 %b}" % b"".join(b"\\u%d " % ord(each) for each in text)
