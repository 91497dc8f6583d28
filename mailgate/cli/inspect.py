"""`mailgate inspect`: shows how mail files are read. Needs no settings and changes nothing."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mailgate.convert.results import Result
from mailgate.mail.filenames import safe_names
from mailgate.mail.model import Attachment, Mail, Unreadable
from mailgate.mail.parse.reactions import is_reaction
from mailgate.mail.parse.read import read_mail
from mailgate.mail.parse.saved import mails_in
from mailgate.mail.sanitize import json_escaped

_STANDARD_INPUT = Path("-")


def inspect(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help=".eml, mbox, .emlx or .msg; - is standard input."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a mail.")] = False,
) -> None:
    """Show how mail files are read: the sender's words, forwards and quoted history."""
    if not files and sys.stdin.isatty():
        raise typer.BadParameter("Name a mail file, or pipe one in.")
    failed = False
    for file in files or [_STANDARD_INPUT]:
        for mail in _mails(file):
            if isinstance(mail, str):
                print(json_escaped(f"{file}: {mail}"), file=sys.stderr)
                failed = True
                continue
            shown = (_as_json if as_json else _as_text)(file, mail, _converted(mail))
            typer.echo(json_escaped(shown).encode())
            if as_json:
                for problem in mail.problems:
                    print(json_escaped(f"{file}: {problem}"), file=sys.stderr)
    if failed:
        raise typer.Exit(1)


def _mails(file: Path) -> Iterator[Mail | str]:
    """Each mail in a file, or why it cannot be read."""
    try:
        with (
            nullcontext(sys.stdin.buffer) if file == _STANDARD_INPUT else file.open("rb") as stream
        ):
            for number, raw in enumerate(mails_in(stream), 1):
                try:
                    yield read_mail(raw)
                except Unreadable as error:
                    yield f"mail {number}: {error}" if number > 1 else str(error)
    except (OSError, Unreadable) as error:
        yield str(error.strerror if isinstance(error, OSError) else error)


def _converted(mail: Mail) -> Mapping[str, Result]:
    from mailgate.convert.preview import preview  # other commands start faster without it

    return preview(mail.attachments) if mail.attachments else {}


def _as_json(file: Path, mail: Mail, converted: Mapping[str, Result]) -> str:
    record: dict[str, object] = {
        "file": str(file),
        "subject": mail.head.subject,
        "text": mail.text,
        "forwarded": mail.forwarded,
        "quoted": mail.quoted,
        "automatic": mail.head.automatic is not None,
        "attachments": safe_names(each.name for each in mail.attachments),
    }
    if converted:
        record["converted"] = {name: asdict(result) for name, result in converted.items()}
    return json.dumps(record, ensure_ascii=False)


def _attachment(name: str, file: Attachment, result: Result) -> Iterator[str]:
    yield f"Attachment: {name} ({file.content_type}, {len(file.data)} bytes)"
    yield from (f"  readable: {copy}" for copy in result.copies)
    yield from (f"  not read: {problem}" for problem in result.problems)


def _as_text(file: Path, mail: Mail, converted: Mapping[str, Result]) -> str:
    head = mail.head
    own = [line.strip() for line in mail.text.split("\n") if line.strip() and line[0] != ">"]
    names = safe_names(each.name for each in mail.attachments)
    lines = [
        str(file),
        f"From: {head.sender.address if head.sender else '(not one clear address)'}",
        f"Subject: {head.subject}",
        *([f"Automatic: {head.automatic}"] if head.automatic else []),
        *(["Reaction: it starts nothing"] if is_reaction(mail, own) else []),
        *(
            line
            for name, attachment in zip(names, mail.attachments, strict=True)
            for line in _attachment(name, attachment, converted.get(name, Result()))
        ),
        *(f"Problem: {problem}" for problem in mail.problems),
    ]
    sections = {"Sender's words": mail.text, "Forwarded": mail.forwarded, "History": mail.quoted}
    for title, text in sections.items():
        if text:
            lines += ["", f"{title}:", *(f"    {line}".rstrip() for line in text.split("\n"))]
    return "\n".join(lines) + "\n"
