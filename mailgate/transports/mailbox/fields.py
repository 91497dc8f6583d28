"""Reads a mail's header for the proofs: strictly, keeping its bytes, and trusting none.

A proof is worth nothing if the gateway's parser finds other fields, or another body, than the
proof did. So a header that parsers could read in two ways is refused.
"""

import re

from mailgate.mail.parse.fields import MAX_HEADER
from mailgate.transports.base import Refused

MAX_FIELDS = 1000

OLD = "\\Old"  # `Arrival.folder` for a mail from before set-up that was moved into a watched one

# What follows "with" in the Received field of a server that the user logged in to (RFC 3848).
_SUBMITTED = {"esmtpa", "esmtpsa", "utf8smtpa", "utf8smtpsa", "http", "httprest", "mapi", "cipher"}


def split(raw: bytes) -> tuple[bytes, int]:
    """Return the header with its blank line, and the offset of the body."""
    gap = re.search(rb"\n\r?\n", raw[: MAX_HEADER + 1])
    end = gap.end() if gap else min(len(raw), MAX_HEADER + 1)
    return raw[:end], end


class Fields:
    """A header's fields in order. Raises Refused if it is too large or malformed."""

    def __init__(self, raw: bytes) -> None:
        header, self.body_start = split(raw)
        header = header.replace(b"\r\n", b"\n").rstrip(b"\n")
        lines = re.split(rb"\n(?![ \t])", header)
        if self.body_start > MAX_HEADER or len(lines) > MAX_FIELDS:
            raise Refused("header", f"The header is over {MAX_FIELDS} fields or too large.")
        if b"\r" in header or not all(re.match(rb"[!-9;-~]+:", line) for line in lines):
            raise Refused(
                "header", "A line of the header is malformed, so no proof can cover it. Resend it."
            )
        # Name and value, the value folded as it was and ending in CRLF.
        self.pairs = [
            (name, value.replace(b"\n", b"\r\n") + b"\r\n")
            for name, _, value in (line.partition(b":") for line in lines)
        ]

    def all(self, name: str) -> list[str]:
        """The unfolded values of the fields with this lower-case name, from the top."""
        found = (value for key, value in self.pairs if key.lower() == name.encode())
        return [b" ".join(value.split()).decode("latin-1") for value in found]

    def came_from_outside(self, provider: str) -> bool:
        """True if the mail has fields that a receiving server adds, as forged mail in Sent has."""
        marks = ["authentication-results", "received-spf"]
        marks += [] if provider == "gmail" else ["delivered-to"]  # Gmail's Sent has it too
        hops = [set(re.findall(r"\bwith (?=(\S+))", hop.lower())) for hop in self.all("received")]
        submitted = all(hop and {word.rstrip(";") for word in hop} <= _SUBMITTED for hop in hops)
        return not submitted or any(map(self.all, marks))
