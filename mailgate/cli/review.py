"""`mailgate review`: mail a file to the owner for comments."""

import asyncio
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import typer

from mailgate.cli.common import fail, note, wait_for
from mailgate.cli.live import free_name, own_name, own_wake
from mailgate.cli.serve import prepared_home, run_gateway
from mailgate.cli.terminal import away_transport, default_agent, place_of
from mailgate.config.file import load
from mailgate.store.store import Store
from mailgate.store.threads import new_thread

NEAR_MISS = 0.75  # the likeness of two names of four letters, with two of them swapped


def review(
    file: Annotated[Path, typer.Argument(help="A text, Markdown or HTML file.")],
    name: Annotated[
        str | None,
        typer.Option(
            "--as",
            "--agent",
            help="The agent or live session that gets the comments. "
            "Default: this session if it has a name, else the first agent that can edit.",
        ),
    ] = None,
) -> None:
    """Mail a file to you for inline comments. Serves in the foreground if no gateway runs."""
    from mailgate.gateway.work.comments import read_document

    path = file.resolve()
    try:
        data = read_document(str(path))[0]
    except OSError as error:
        fail(f"{file}: {error.strerror}" if error.strerror else str(error))
    if b"\0" in data and not data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        fail(f"{file} is not text")
    home = prepared_home()
    settings, store = load(home.config), Store(home.path)
    with store.transaction():
        earlier = store.reviews.of_file(str(path))
        name = (
            name or (earlier and earlier.agent) or own_name(store) or default_agent(settings.agents)
        )
        if not name:
            fail("say with --as who gets the comments", 2)
        name = name.strip().lower()
        project, workdir = place_of(settings, path.parent)
        if name not in settings.agents:
            if name not in store.listeners.all():
                known = [*settings.agents, *store.listeners.all()]
                if near := get_close_matches(free_name(settings, name), known, 1, NEAR_MISS):
                    fail(
                        f"there is no agent {name}. Did you mean {near[0]}? For a live session "
                        f"of that name, run `mailgate next --as {name}` first.",
                        2,
                    )
                store.listeners.put(name, own_wake())
                print(f"{name} is a new live session: `mailgate next --as {name}` takes its mail.")
        elif project and Path.home().resolve().is_relative_to(workdir):
            project = None  # a project that is the whole home would give the agent all of it
        thread = earlier and earlier.thread_id
        if not thread:
            begun = new_thread(away_transport(settings), project, str(workdir))
            thread = store.threads.save(begun).id
        store.reviews.ask(str(path), thread, name)
    store.bell.ring()
    print(f"Mailing {path.name} in thread {thread}. Your comments go to {name}.")
    if (
        (agent := settings.agents.get(name))
        and agent.backend != "command"
        and agent.access == "read"
    ):
        note(f"{name} has read access: it can answer your comments, but cannot revise the file.")
    if home.serving():
        asyncio.run(wait_for(store, lambda: not store.reviews.asked(), seconds=10))
    else:
        store.close()
        run_gateway(home)
