"""`mailgate inspect`: shows how mail files are read. Needs no settings and changes nothing."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from mailgate.mail.model import MAX_SIZE, Mail, Unreadable
from mailgate.mail.parse.reactions import is_reaction
from mailgate.mail.parse.read import read_mail
from mailgate.mail.sanitize import json_escaped


def inspect(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Mail files (.eml).")],
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
) -> None:
    """Show how mail files are read: the sender's words, forwards and quoted history."""
    failed = False
    for file in files:
        try:
            with file.open("rb") as stream:
                mail = read_mail(stream.read(MAX_SIZE + 1))
        except (OSError, Unreadable) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            print(json_escaped(f"{file}: {cause}"), file=sys.stderr)
            failed = True
            continue
        typer.echo(json_escaped(_as_json(file, mail) if as_json else _as_text(file, mail)).encode())
        if as_json:
            for problem in mail.problems:
                print(json_escaped(f"{file}: {problem}"), file=sys.stderr)
    if failed:
        raise typer.Exit(1)


def _as_json(file: Path, mail: Mail) -> str:
    record = {
        "file": str(file),
        "subject": mail.head.subject,
        "text": mail.text,
        "forwarded": mail.forwarded,
        "quoted": mail.quoted,
        "automatic": mail.head.automatic is not None,
        "attachments": [attachment.name for attachment in mail.attachments],
    }
    return json.dumps(record, ensure_ascii=False)


def _as_text(file: Path, mail: Mail) -> str:
    head = mail.head
    own = [line.strip() for line in mail.text.split("\n") if line.strip() and line[0] != ">"]
    lines = [
        str(file),
        f"From: {head.sender.address if head.sender else '(not one clear address)'}",
        f"Subject: {head.subject}",
        *([f"Automatic: {head.automatic}"] if head.automatic else []),
        *(["Reaction: it starts nothing"] if is_reaction(mail, own) else []),
        *(
            f"Attachment: {a.name} ({a.content_type}, {len(a.data)} bytes)"
            for a in mail.attachments
        ),
        *(f"Problem: {problem}" for problem in mail.problems),
    ]
    sections = {"Sender's words": mail.text, "Forwarded": mail.forwarded, "History": mail.quoted}
    for title, text in sections.items():
        if text:
            lines += ["", f"{title}:", *(f"    {line}".rstrip() for line in text.split("\n"))]
    return "\n".join(lines) + "\n"
