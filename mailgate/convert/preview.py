"""Shows what a mail's attachments would become, and keeps nothing."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from mailgate.convert import labels
from mailgate.convert.order import Order
from mailgate.convert.results import Result
from mailgate.convert.walk import convert
from mailgate.mail.filenames import safe_names
from mailgate.mail.model import Attachment


def preview(files: Sequence[Attachment]) -> Mapping[str, Result]:
    """By the names that the files are saved under. Forks, and raises OSError."""
    named = dict(zip(safe_names(file.name for file in files), files, strict=True))
    with tempfile.TemporaryDirectory(prefix="mailgate-") as scratch:
        directory = Path(scratch, "mail")
        directory.mkdir()
        for name, file in named.items():
            (directory / name).write_bytes(file.data)
        labels.save(directory, named.items())
        return convert(Order(directory, list(named), Path(scratch, "staging")))
