"""`mailgate resume` and `mailgate handoff`: from a mail thread into the terminal, and back."""

import asyncio
import os
import signal
import subprocess
from pathlib import Path
from typing import Annotated

import typer

from mailgate.cli.common import fail, note
from mailgate.gateway.api.client import Client

_HANDOFF = (
    "This session goes on by mail now. Say briefly where the work stands and what is still open. "
    "Change nothing yet."
)


def resume(
    thread: Annotated[
        str, typer.Argument(help="Its number, or words of its subject. Default: the last used.")
    ] = "",
    agent: Annotated[str | None, typer.Option(help="Whose session. Default: the last.")] = None,
) -> None:
    """Open a thread's session in the terminal. Its mail waits until you leave."""
    from mailgate.gateway.api import handovers

    client = Client.open()
    number = handovers.find_thread(client, thread)
    handovers.resumable(client, number, agent)  # fail before anything is held
    with handovers.holding(client, number):
        if handovers.is_working(client, number):
            if not client.home.serving():
                fail("a turn of this thread was cut off; `mailgate serve` clears up after it")
            note("Waiting for the thread's running turn to end.")
            asyncio.run(client.wait_for(lambda: not handovers.is_working(client, number)))
        session = handovers.resumable(client, number, agent)
        if not Path(session.workdir).is_dir():
            fail(f"the thread's directory {session.workdir} is gone")
        note(
            f"Opening {session.agent}'s session in {session.workdir}, "
            "with the terminal's own permissions."
        )
        secret = client.settings.secret_variables()
        env = {name: value for name, value in os.environ.items() if name not in secret}
        command = [os.path.expanduser(word) for word in session.command]
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the agent
        status = subprocess.run(command, cwd=session.workdir, env={**env, **session.env}).returncode
    raise typer.Exit(status)


def handoff(
    text: Annotated[
        str | None, typer.Argument(help="What to do next. Default: mail a summary.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(help="Who goes on. Default: the first that can edit.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(envvar="CLAUDE_CODE_SESSION_ID", help="The session to fork.")
    ] = None,
) -> None:
    """Fork this Claude Code session into a mail thread. Run it there: `! mailgate handoff`."""
    from mailgate.gateway.api import handovers

    client = Client.open()
    if not session:
        fail("run this inside a Claude Code session, or name one with --session", 2)
    begun = handovers.hand_off(client, session, agent, text or _HANDOFF)
    when = "" if client.home.serving() else " once `mailgate serve` runs"
    who = f"{begun.agent} ({client.settings.agents[begun.agent].access} access to {begun.workdir})"
    print(f"{who} will mail you{when}, in thread {begun.thread}.")
