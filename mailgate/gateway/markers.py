"""The ids by which a reply finds one of our mails, whatever became of its Message-ID.

Each mail of ours has a random token. It stands in References as a marker, in reply links, and for
some senders in the address that they reply to.
"""

import re

# A Message-ID of ours, or a marker.
OUR_ID = re.compile(
    r"<[0-9a-f]{24}\.mailgate@[\w.-]{1,255}>|<[0-9a-f]{20}@thread\.mailgate\.invalid>"
)
# Some clients turn the spaces in a link's text into plus signs.
REQUEST_LINE = re.compile(r"\[request[\s+]([0-9a-f]{20})\]")


def marker(token: str) -> str:
    return f"<{token}@thread.mailgate.invalid>"


def is_marker(header_id: str) -> bool:
    return header_id == marker(header_id[1:].partition("@")[0])


def request_line(token: str) -> str:
    """Binds a reply link to its mail, since some clients drop a link's In-Reply-To."""
    return f"[request {token}]"
