"""What converting may cost, and the error for a file that cannot be converted."""

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Limits:
    file_seconds: float = 60
    file_memory: int = 1024 * MIB
    file_outputs: int = 1000  # files out of one archive or document
    attachment_outputs: int = 3000  # with all that is nested in it
    attachment_size: int = 250 * MIB  # of those outputs
    nesting: int = 4
    mail_seconds: float = 300
    mail_size: int = 1024 * MIB


class CannotOpen(Exception):
    """The text completes a sentence that begins with the file's name. It is ours, never a
    library's, whose messages can quote the file."""


ENCRYPTED = "is encrypted"
DAMAGED = "is damaged, or in a form that mailgate cannot read"
UNKNOWN = "is of a kind that mailgate cannot read"
