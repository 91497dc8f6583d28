"""`mailgate schedules`: listing them, and running one now."""

from typing import Annotated

import typer

from mailgate.gateway.api.client import Client
from mailgate.mail.sanitize import one_line

schedules = typer.Typer(help="List the schedules, or run one now.")


@schedules.callback(invoke_without_command=True)
def _list(context: typer.Context) -> None:
    from mailgate.gateway.api.schedules import listed

    if context.invoked_subcommand:
        return
    found = listed(Client.open())
    for name, lines in found.items():
        print(name, *(f"    {one_line(line, 200)}" for line in lines), sep="\n")
    if not found:
        print("There are no schedules.")


@schedules.command()
def run(name: Annotated[str, typer.Argument(help="The schedule.")]) -> None:
    """Run a schedule now, even if it is paused. Its answer comes by mail."""
    from mailgate.gateway.api.schedules import run_now

    run_now(client := Client.open(), name)
    print(f"{name} runs {'now' if client.home.serving() else 'when the gateway starts'}.")
