"""Takes uuencoded files out of a plain text, as `uuencode FILE NAME | mail` sends them."""

import re
from binascii import a2b_base64, a2b_uu
from collections.abc import Callable

# A code fence is matched only to be passed over.
_BLOCK = re.compile(
    rb"^```(?s:.*?)^```"
    rb"|^begin [0-7]{3,4} (?P<name>[^\r\n]{1,255})\r?\n(?P<uu>(?:[ -`]{0,90}+\r?\n)*+)end *\r?$"
    rb"|^begin-base64 [0-7]{3,4} (?P<name64>[^\r\n]{1,255})\r?\n"
    rb"(?P<base64>(?:[A-Za-z0-9+/]++={0,2}\r?\n)*+)====\r?$",
    re.M,
)
_START = re.compile(rb"^begin(-base64)? [0-7]{3}", re.M)


def without_files(text: bytes, keep: Callable[[bytes, bytes], None]) -> bytes:
    """Call `keep` with each file's name and data. A damaged block stays in the text."""

    def take(block: re.Match[bytes]) -> bytes:
        try:
            if block["name"]:
                keep(block["name"], b"".join(map(_line, block["uu"].splitlines())))
            elif block["name64"]:
                keep(block["name64"], a2b_base64(block["base64"]))
            else:
                return block[0]
        except ValueError:
            return block[0]
        return b""

    return _BLOCK.sub(take, text) if _START.search(text) else text


def _line(line: bytes) -> bytes:
    """The first character gives the length. Some encoders add a checksum after the data."""
    if not line:
        return b""
    size = (line[0] - 32) & 63
    return a2b_uu(line[: 1 + (4 * size + 2) // 3])
