"""`mailgate status`, `threads` and `log`: what is going on, and what became of each mail."""

from datetime import datetime
from typing import Annotated

import typer

from mailgate.gateway.api.client import Client
from mailgate.mail.sanitize import one_line, sanitize

MOST_LINES = 20  # under one heading


def status() -> None:
    """Show what is running, waiting, unsent and refused, and what has been spent."""
    from mailgate.gateway.api import overview

    client = Client.open()
    process = client.home.serving()
    print(f"Gateway: running as process {process}" if process else "Gateway: not running")
    print(f"Home: {client.home.path}")
    for heading, lines in overview.sections(client):
        if lines or heading in ("Running", "Waiting", "Unsent"):
            print(f"{heading}: {len(lines) or 'none'}")
        for line in lines[:MOST_LINES]:
            print(f"  {one_line(line, 400)}")
        if len(lines) > MOST_LINES:
            print(f"  and {len(lines) - MOST_LINES} more")
    print(overview.spending(client))


def threads(
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many threads.")] = 30,
) -> None:
    """List the last threads, with their branches and states."""
    from mailgate.gateway.api.threads import listed

    row = None
    for row in listed(Client.open(), count):
        when = f"{datetime.fromtimestamp(row.last_mail):%Y-%m-%d %H:%M}"
        print(f"{row.number:>4}  {when}  {one_line(row.subject, 100) or '(no subject)'}")
        print(
            f"      {one_line(' · '.join(filter(None, (row.project, row.branch, row.state))), 400)}"
        )
    if row is None:
        print("No thread yet.")


def log(
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many mails.")] = 50,
    refused: Annotated[bool, typer.Option("--refused", help="Only refused mail.")] = False,
    copies: Annotated[
        bool, typer.Option("--all", help="Also mailgate's own mails, and second copies of yours.")
    ] = False,
    recheck: Annotated[
        int | None,
        typer.Option(metavar="MAIL", help="Have a refused mail judged again, after a fix."),
    ] = None,
    thread: Annotated[
        int | None, typer.Option(min=1, max=2**62, help="Show this thread's tool calls instead.")
    ] = None,
) -> None:
    """Show what became of each mail, and the rule that refused it if one did."""
    from mailgate.gateway.api import overview

    client = Client.open()
    if recheck is not None:
        overview.recheck(client, recheck)
        print(f"Mail {recheck} will be judged again, by the same rules.")
        return
    if thread is not None:
        for heading, calls in overview.tool_calls(client, thread):
            print(f"== {heading}\n\n{sanitize(calls) or 'No tool calls.'}\n")
        return
    mails = list(overview.log(client, count, only_refused=refused, copies=copies))
    for heading, lines in mails:
        print(heading)
        for line in lines:
            print(f"    {one_line(line, 600)}")
    if not mails:
        print("No such mail yet.")
