"""`mailgate review`: mail a file to the owner for comments."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mailgate.cli.common import note
from mailgate.cli.serve import prepared_home, run_gateway
from mailgate.gateway.api.client import Client

if TYPE_CHECKING:
    from mailgate.gateway.api.handovers import Begun

File = Annotated[Path, typer.Argument(help="A text, Markdown or HTML file.")]
As = Annotated[
    str | None,
    typer.Option(
        "--as",
        "--agent",
        help="The agent or live session that gets the comments. "
        "Default: this session if it has a name, else the first agent that can edit.",
    ),
]


def review(file: File, name: As = None) -> None:
    """Mail a file to you for inline comments. Serves in the foreground if no gateway runs."""
    from mailgate.gateway.api import handovers

    handovers.check_reviewable(file)
    client, path = Client(prepared_home()), file.resolve()
    begun = handovers.ask_for_review(client, path, name)
    print(f"Mailing {path.name} in thread {begun.thread}. Your comments go to {begun.agent}.")
    explain_recipient(client, begun)
    if client.home.serving():
        asyncio.run(client.wait_for(lambda: handovers.reviews_mailed(client), seconds=10))
    else:
        client.close()
        run_gateway(client.home)


def explain_recipient(client: Client, begun: "Begun") -> None:
    """Point out a session that is new, or an agent that cannot change the file."""
    from mailgate.agents.registry import backend

    name = begun.agent
    if begun.is_new_session:
        print(f"{name} is a new live session: `mailgate next --as {name}` takes its mail.")
    agent = client.settings.agents.get(name)
    if agent and not agent.writes and backend(agent.backend).capabilities.confines:
        note(f"{name} has read access: it can answer your comments, but cannot revise the file.")
