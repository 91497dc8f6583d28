"""`mailgate agents`: the address book, kept in the config."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from mailgate.agents import registry
from mailgate.cli.common import fail, note
from mailgate.cli.editing import absolute
from mailgate.cli.entries import (
    Named,
    Unset,
    changing_table,
    existing_directory,
    key_of,
    print_rows,
    put_entry,
    refuse_if_used,
)
from mailgate.config.base import fold
from mailgate.config.defaults import DEFAULT_AGENTS, is_own_source, repository
from mailgate.config.file import load
from mailgate.config.home import Home
from mailgate.config.settings import Access, Agent, Settings
from mailgate.gateway.addresses import AddressBook
from mailgate.gateway.api.client import Client
from mailgate.mail.addressing import Addressing
from mailgate.transports.registry import addressing_of

agents = typer.Typer(help="List, add, change and remove agents. No restart is needed.")


@agents.callback(invoke_without_command=True)
def _agents(
    context: typer.Context,
    vcard: Annotated[bool, typer.Option("--vcard", help="Print them as vCards.")] = False,
    reader: Annotated[
        str | None,
        typer.Option("--for", metavar="ADDRESS", help="The sender whose address book it is."),
    ] = None,
) -> None:
    if context.invoked_subcommand is None:
        (_print_cards if vcard else _print_agents)(reader)
    elif vcard or reader:
        fail("--vcard and --for go with `mailgate agents` alone", 2)


@agents.command("list")
def _list_agents() -> None:
    """Show each agent's address. This is the default."""
    _print_agents(None)


def _book(settings: Settings, reader: str | None, *, secrets: bool) -> tuple[Addressing, str]:
    """A sender's addresses: by default the first sender's at the provider, if there is one."""
    books = list(addressing_of(settings, secrets=secrets).values())[::-1]
    found = [(b, person) for b in books if (person := b.person(reader or b.senders[0]))]
    if not found:
        known = ", ".join(sender for book in books for sender in book.senders)
        fail(f"--for: {reader} is not one of the senders: {known}", 2)
    return found[0]


def _print_cards(reader: str | None) -> None:
    settings = load(Home.find().config)
    book, person = _book(settings, reader, secrets=True)
    if book.account_only:
        fail('with aliases = "none", agents have no addresses. `mailgate agents` lists their names')
    sys.stdout.buffer.write(AddressBook(settings).cards(book, person))
    if person in book.secrets:
        note(f"These cards hold the secret of {person}. Share them with nobody.")


def _print_agents(reader: str | None) -> None:
    settings = (client := Client.open()).settings
    book, person = _book(settings, reader, secrets=False)
    senders = settings.mailbox.senders if settings.mailbox else ()
    secret = any(s.secret_env or s.secret_file for s in senders if s.address == person)
    rows = {
        name: (
            " ".join(filter(None, (agent.backend, agent.model))),
            _level(agent),
            str(agent.workdir or ""),
            agent.description,
        )
        for name, agent in settings.agents.items()
    }
    rows |= {name: ("group", "", "", ", ".join(all_)) for name, all_ in settings.groups.items()}
    rows = rows | {n: ("live session", "", "", "") for n in client.live_names() if n not in rows}
    shown = {
        n: book.address(n + "--SECRET" * secret) if book.has_address(n) else f"@{n}" for n in rows
    }
    print_rows([(shown[n], *row) for n, row in rows.items()], "agents")
    if found := registry.objections(settings):
        fail("\n".join([f"`mailgate serve` refuses {client.home.config}.", *found]))


def _level(agent: Agent) -> str:
    """The agent's access level, or nothing for a `read` that its back end does not enforce."""
    if agent.writes or agent.backend not in registry.BACKENDS:
        return agent.access
    return agent.access if registry.backend(agent.backend).capabilities.confines else ""


@agents.command("change", help="Change an agent. What you leave out stays as it is.")
@agents.command("add", help="Add an agent.")
def _put_agent(
    context: typer.Context,
    name: Named,
    backend: Annotated[
        str | None, typer.Option(metavar="|".join(registry.BACKENDS), help="Default: claude.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Default: the program's own.")] = None,
    access: Annotated[
        Access | None, typer.Option(case_sensitive=False, help="Default: read.")
    ] = None,
    workdir: Annotated[Path | None, typer.Option(help="Where no project is named.")] = None,
    effort: Annotated[str | None, typer.Option(help="Such as low or high.")] = None,
    role: Annotated[str | None, typer.Option(help="Standing instructions.")] = None,
    description: Annotated[str | None, typer.Option(help="For the address book.")] = None,
    timeout: Annotated[int | None, typer.Option(metavar="SECONDS", min=1, help="A turn.")] = None,
    command: Annotated[str | None, typer.Option(help="The program, with arguments.")] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="For the program. Repeatable.")
    ] = None,
    unset: Unset = None,
) -> None:
    if any("=" not in pair[1:] for pair in env or ()):
        fail("--env takes NAME=VALUE", 2)
    try:
        words = None if command is None else shlex.split(command)
    except ValueError as error:
        fail(f"--command: {error}", 2)
    if words and "/" in words[0]:  # a turn runs in another directory
        words[0] = str(absolute(words[0]))
    values = {
        "backend": fold(backend),
        "model": model,
        "access": access,
        "workdir": existing_directory(workdir),
        "effort": effort,
        "role": role,
        "description": description,
        "timeout": timeout,
        "command": words,
        "env": dict(pair.split("=", 1) for pair in env) if env else None,
    }
    put_entry("agents", name, values, unset, new=context.info_name == "add")


@agents.command("move")
def _move_agents(
    path: Annotated[
        Path | None, typer.Argument(help="Default: this repository, or else this directory.")
    ] = None,
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Move this one instead. Repeatable.")
    ] = None,
) -> None:
    """Have the default agents work in another directory."""
    if path is None:
        path = repository(Path.cwd()) or Path.cwd()
        if Path.home().resolve().is_relative_to(path):
            fail(f"agents would get all of {path}; name the project's directory", 2)
    place = str(existing_directory(path))
    with changing_table("agents") as data:
        entries = data["agents"]
        names = [key_of(data, "agents", name) for name in agent or ()]
        if not agent:
            names = [name for name in entries if fold(name) in DEFAULT_AGENTS]
            if is_own_source(Path(place)):
                names = [n for n in names if fold(entries[n].get("access", "read")) == "read"]
                note("This is mailgate's own source, so only agents that read are moved.")
        if not names:
            fail("there is no default agent to move; name yours with --agent NAME")
        for name in names:
            entries[name]["workdir"] = place
    print(f"Now working in {place}: {', '.join(map(fold, names))}")
    if others := [fold(name) for name in entries if name not in names]:
        print(f"Not moved: {', '.join(others)}")


@agents.command("remove")
def _remove_agent(name: Named) -> None:
    """Remove an agent, also from groups and from `may_ask`. Its threads stay."""
    said = [f"Removed the agent {fold(name)}."]
    with changing_table("agents") as data:
        del data["agents"][key_of(data, "agents", name)]
        refuse_if_used(data, name, lambda address: address.partition(".")[0])
        for other in data["agents"].values():
            if fold(name) in map(fold, other.get("may_ask", ())):
                other["may_ask"] = [one for one in other["may_ask"] if fold(one) != fold(name)]
        for group, members in list(data["groups"].items()):
            if isinstance(members, list):
                data["groups"][group] = [one for one in members if fold(one) != fold(name)]
                if not data["groups"][group]:
                    del data["groups"][group]
                    said.append(f"Removed the group {group}, which had no other member.")
    print("\n".join(said))
