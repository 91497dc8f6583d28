"""A saved mail that was found in an archive: its text, and its own attachments."""

import base64
import email
import io
from contextlib import suppress
from functools import partial
from pathlib import Path

from mailgate.convert.archives import take
from mailgate.convert.folder import Folder
from mailgate.convert.limits import CannotOpen
from mailgate.mail.filenames import last_component
from mailgate.mail.model import Unreadable
from mailgate.mail.parse.read import read_mail

# The file is read as the only part of a mail, so that it is opened just as an attached one is.
_WRAPPER = b"From: a@b.invalid\nContent-Transfer-Encoding: base64\nContent-Type: %b\n\n"


def convert(source: Path, folder: Folder) -> None:
    data = source.read_bytes()
    kind = b"application/pkcs7-mime" if source.suffix.lower() == ".p7m" else b"message/rfc822"
    try:
        mail = read_mail(_WRAPPER % kind + base64.encodebytes(data))
    except Unreadable as error:
        raise CannotOpen(f"could not be read as a mail: {error}") from None
    if text := "\n\n".join(filter(None, (mail.text, mail.forwarded, mail.quoted))):
        folder.add_text(f"{source.stem}.txt", text + "\n")
    with suppress(RecursionError):  # a part that is not read, such as the HTML, may have a secret
        for part in email.message_from_bytes(data).walk():
            if isinstance(body := part.get_payload(decode=True), bytes):
                folder.redact(body.decode("latin-1"))
    for problem in mail.problems:
        folder.report(f"was not read whole: {folder.redact(problem).rstrip('.')}")
    for file in mail.attachments:
        content = partial(io.BytesIO, file.data)
        if file.data != data and not take(folder, last_component(file.name), content):
            return
