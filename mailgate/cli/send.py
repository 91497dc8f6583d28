"""`mailgate send`: a mail from the shell, put straight into the store."""

import asyncio
import sys
import time
from typing import Annotated

import typer

from mailgate.cli.common import fail, note
from mailgate.config.home import Home
from mailgate.gateway.api import mail
from mailgate.gateway.api.client import Client
from mailgate.mail.sanitize import sanitize

MAX_TEXT = 8 * 1024 * 1024  # characters; the longest of them still fit in a mail
STARTING_SECONDS = 5  # for a gateway that was launched a moment ago


def send(
    agent: Annotated[str, typer.Argument(help="An agent or group; NAME.PROJECT for a project.")],
    text: Annotated[str | None, typer.Argument(help="The mail. Default: standard input.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the answer and print it.")] = False,
    subject: Annotated[str | None, typer.Option(help="Default: the first line.")] = None,
    thread: Annotated[
        int | None, typer.Option(help="Reply to the last mail of the thread with this number.")
    ] = None,
) -> None:
    """Mail an agent from the shell. The thread can be continued from a mail client."""
    home = Home.find()
    if text is None:
        if sys.stdin.isatty():
            note("Type the mail, and end it with Ctrl-D.")
        text = sys.stdin.buffer.read(MAX_TEXT * 4 + 4).decode("utf-8-sig", errors="replace")
    if len(text) > MAX_TEXT:
        fail(f"the text is over the limit of {MAX_TEXT >> 20} MiB; name a file in it instead")
    if not (text.strip() or subject):
        fail("the mail is empty", 2)
    if wait:
        _await_gateway(home)
    client = Client.open()
    number = mail.send(client, agent, text, subject, thread)
    if wait:
        sys.exit(_print_answers(client, number))
    later = "" if home.serving() else " No gateway is running: `mailgate serve` will answer it."
    note(f"Stored as mail {number}.{later}")


def _await_gateway(home: Home) -> None:
    deadline = time.monotonic() + STARTING_SECONDS
    while not home.serving():
        if time.monotonic() > deadline:
            fail("no gateway is running, so nothing was sent. Start one with `mailgate serve`.")
        time.sleep(0.05)


def _print_answers(client: Client, number: int) -> int:
    """Print each reply as it comes, until every agent has had its say. Gives the exit status."""
    from rich.console import Console

    output, failures = sys.stdout, []  # Rich replaces `sys.stdout` while it shows its spinner

    def show(body: str, is_failure: bool) -> None:
        text, dashes, footer = sanitize(body).rpartition("\n-- \n")
        failures.append(is_failure)
        if is_failure:
            note(text or footer)
        else:
            print((text if dashes else footer).strip("\n"), file=output)
        if dashes:
            note(footer.strip())

    with Console(stderr=True).status("Waiting for the answer"):
        asyncio.run(mail.follow(client, number, show))
    return int(any(failures))
