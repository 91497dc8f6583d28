"""The charsets that a mail declared for its attachments, kept in a file beside them."""

import json
from collections.abc import Iterable
from pathlib import Path

from mailgate.mail.model import Attachment

FILE_NAME = ".charsets.json"

_NO_HELP = ("", "us-ascii", "utf-8")  # text that really is one of these needs no copy


def save(directory: Path, files: Iterable[tuple[str, Attachment]]) -> None:
    """`files` has the name that each is saved under."""
    labels = {name: file.charset for name, file in files if file.charset.lower() not in _NO_HELP}
    if labels:
        (directory / FILE_NAME).write_text(json.dumps(labels))


def of(file: Path) -> str:
    try:
        return str(json.loads(file.with_name(FILE_NAME).read_bytes())[file.name])
    except (OSError, ValueError, LookupError):
        return ""
