"""`mailgate preview`: review a file in the browser."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from mailgate.cli.common import note
from mailgate.cli.review import As, File, explain_recipient
from mailgate.cli.serve import prepared_home, run_gateway, stop_on_signals
from mailgate.gateway.api.client import Client


def preview(
    file: File,
    name: As = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the last one, or any free one.")
    ] = None,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the address.")] = False,
) -> None:
    """Show a file in the browser, for comments by pointing. Serves until Ctrl-C."""
    from mailgate.agents.terminals import Kind, detect
    from mailgate.gateway.api import handovers, previews
    from mailgate.web.address import Address
    from mailgate.web.server import serving

    handovers.check_reviewable(file)
    with redirect_stdout(sys.stderr):  # the address is the first line of the output
        client, path = Client(prepared_home()), file.resolve()
    begun = previews.begin(client, path, name)
    address = Address(client.home.path, path)

    def announce() -> None:
        # What a session's command prints goes to its model, which must not get the token.
        opener, in_session = address.opener(), detect(os.environ)[0] is not Kind.OTHER
        print(opener.as_uri() if in_session else address.url)
        print(f"Showing {path.name}, thread {begun.thread}. Your comments go to {begun.agent}.")
        explain_recipient(client, begun)
        if in_session:
            print("For an http address, the user can run this command in a terminal of their own.")
        if not no_open:
            _open(opener)

    if (listener := address.claim(port)) is None:
        announce()
        note("Another `mailgate preview` is serving it already.")
        return

    @asynccontextmanager
    async def page() -> AsyncIterator[None]:
        async with serving(client, path, address, listener):
            announce()
            yield

    if client.home.serving():
        asyncio.run(_until_stopped(page()))
    else:
        run_gateway(client.home, page())


async def _until_stopped(page: AbstractAsyncContextManager[None]) -> None:
    stop = stop_on_signals()
    sys.setswitchinterval(
        0.0003
    )  # as in a gateway: the page is served while a thread finds anchors
    async with page:
        await stop.wait()


def _open(page: Path) -> None:
    import webbrowser

    def launch() -> None:
        if not webbrowser.open(page.as_uri()):
            note("No browser could be opened. Open the address above yourself.")

    thread = threading.Thread(target=launch, daemon=True)  # some browsers do not return
    thread.start()
    thread.join(0.3)
