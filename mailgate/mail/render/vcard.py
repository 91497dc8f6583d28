"""Writes an agent's address-book card in vCard 3.0 (RFC 2426), which most clients import."""

import re

from mailgate.mail.sanitize import sanitize

WIDTH = 75  # bytes in a line (RFC 2425 §5.8.1)


def vcard(name: str, address: str, note: str) -> bytes:
    """One card. A search of the contacts for "mailgate" finds them all, and no person."""
    shown = _value(f"{name} (mailgate)")
    lines = ["BEGIN:VCARD", "VERSION:3.0", f"N:;{shown};;;", f"FN:{shown}", "CATEGORIES:mailgate"]
    lines.append(f"EMAIL;TYPE=INTERNET:{_value(address)}")
    if note:
        lines.append(f"NOTE:{_value(note)}")
    return b"".join(map(_folded, [*lines, "END:VCARD"]))


def _value(text: str) -> str:
    return re.sub(r"[\\,;]", r"\\\g<0>", sanitize(text)).replace("\n", r"\n")


def _folded(line: str) -> bytes:
    rows = [b""]
    for character in map(str.encode, line):
        if len(rows[-1] + character) > WIDTH:
            rows.append(b" ")
        rows[-1] += character
    return b"\r\n".join([*rows, b""])
