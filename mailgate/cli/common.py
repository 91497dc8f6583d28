"""What the commands share: speaking to the person, and failing clearly."""

import sys
from typing import NoReturn

from mailgate.mail.sanitize import sanitize


def note(text: str) -> None:
    """Say something to the person, apart from the command's output."""
    print(sanitize(text), file=sys.stderr)


def fail(text: str, status: int = 1) -> NoReturn:
    note(f"mailgate: {text}")
    sys.exit(status)
