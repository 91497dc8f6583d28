"""Splits an mbox into its mails, which are then opened like any that an archive holds."""

import io
from functools import partial
from pathlib import Path

from mailgate.convert.archives import take
from mailgate.convert.folder import Folder
from mailgate.mail.parse.saved import mails_in


def convert(source: Path, folder: Folder) -> None:
    with source.open("rb") as stream:
        for number, data in enumerate(mails_in(stream), 1):
            if not take(folder, f"{number}.eml", partial(io.BytesIO, data)):
                return
