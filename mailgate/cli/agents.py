"""`mailgate agents` and `mailgate projects`: the address book, kept in the config."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError

from mailgate.agents import registry
from mailgate.cli import dialogue, registries
from mailgate.cli.common import fail, note
from mailgate.cli.editing import absolute, changing
from mailgate.config.base import ConfigError, Name, fold
from mailgate.config.defaults import DEFAULT_AGENTS, is_own_source, repository
from mailgate.config.file import load, parse, read_text
from mailgate.config.home import Home
from mailgate.config.settings import RESERVED, Access, Agent, Project, Settings
from mailgate.gateway.addresses import AddressBook
from mailgate.gateway.api.client import Client
from mailgate.mail.addressing import Addressing
from mailgate.mail.sanitize import one_line
from mailgate.transports.registry import addressing_of

agents = typer.Typer(help="List, add, change and remove agents. No restart is needed.")
projects = typer.Typer(help="List, add, change and remove projects. No restart is needed.")


def _known(context: typer.Context) -> list[str]:
    """The names that the shell offers."""
    with suppress(ConfigError):
        if context.parent and context.info_name != "add":
            return list(getattr(load(Home.find().config), str(context.parent.info_name)))
    return []


Data = dict[str, Any]
Named = Annotated[
    str, typer.Argument(metavar="NAME", help="Its name in addresses.", autocompletion=_known)
]
Unset = Annotated[
    list[str] | None, typer.Option(metavar="KEY", help="Back to its default. Repeatable.")
]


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
    _print_rows([(shown[n], *row) for n, row in rows.items()], "agents")
    if found := registry.objections(settings):
        fail("\n".join([f"`mailgate serve` refuses {client.home.config}.", *found]))


def _level(agent: Agent) -> str:
    """The agent's access level, or nothing for a `read` that its back end does not enforce."""
    if agent.writes or agent.backend not in registry.BACKENDS:
        return agent.access
    return agent.access if registry.backend(agent.backend).capabilities.confines else ""


def _print_rows(rows: list[tuple[str, ...]], table: str) -> None:
    cells = [[one_line(cell, 300) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(c.ljust(w) for c, w in zip(row, widths, strict=True) if w).rstrip())
    if not rows:
        note(f"There are no {table}. `mailgate {table} add` makes one.")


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
        "workdir": _directory(workdir),
        "effort": effort,
        "role": role,
        "description": description,
        "timeout": timeout,
        "command": words,
        "env": dict(pair.split("=", 1) for pair in env) if env else None,
    }
    _put("agents", name, values, unset, new=context.info_name == "add")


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
    place = str(_directory(path))
    with _tables("agents") as data:
        entries = data["agents"]
        names = [_existing(data, "agents", name) for name in agent or ()]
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
    with _tables("agents") as data:
        del data["agents"][_existing(data, "agents", name)]
        _refuse_if_used(data, name, lambda address: address.partition(".")[0])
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


@projects.callback(invoke_without_command=True)
def _projects(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        _list_projects()


@projects.command("list")
def _list_projects() -> None:
    """Show each project. This is the default."""
    rows: list[tuple[str, ...]] = [
        (name, str(each.path), "worktrees" * each.worktree, ", ".join(each.network))
        for name, each in load(Home.find().config).projects.items()
    ]
    _print_rows(rows, "projects")


@projects.command("change", help="Change a project. What you leave out stays as it is.")
@projects.command("add", help="Add a project. AGENT.NAME@ is then that agent, working there.")
def _put_project(
    context: typer.Context,
    name: Named,
    path: Annotated[
        Path | None, typer.Argument(help="Its directory. For a new one, by default the current.")
    ] = None,
    worktree: Annotated[
        bool | None, typer.Option("--worktree/--no-worktree", help="A git branch for each thread.")
    ] = None,
    setup: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Run in each new worktree.")
    ] = None,
    writable: Annotated[
        list[Path] | None, typer.Option(help="Further paths to write to. Repeat it for each.")
    ] = None,
    readable: Annotated[
        list[Path] | None, typer.Option(help="Further paths to read. Repeat it for each.")
    ] = None,
    network: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Hosts to reach. Repeat it for each.")
    ] = None,
    unset: Unset = None,
) -> None:
    new = context.info_name == "add"
    if new and path is None and Path.home().resolve().is_relative_to(path := Path.cwd()):
        fail(f"agents would get all of {path}; name the project's directory", 2)
    values = {
        "path": _directory(path),
        "worktree": worktree,
        "setup": setup,
        "writable": [absolute(each) for each in writable] if writable else None,
        "readable": [absolute(each) for each in readable] if readable else None,
        "network": network or None,
    }
    _put("projects", name, values, unset, new=new)
    if new and path and not network:
        _offer_registries(fold(name), Path(absolute(path) or path))


def _offer_registries(name: str, project: Path) -> None:
    """Any allowed host can be sent the project's data, so none is added without a yes."""
    if not (found := registries.used_in(project)):
        return
    hosts = [host for registry in found for host in registry.hosts]
    dialogue.say(
        f"It uses {', '.join(registry.name for registry in found)}. To install packages, sandboxed "
        f"commands need to reach {', '.join(hosts)}. They could then also send data there."
    )
    if dialogue.agrees("Allow these hosts?", default=False):
        _put("projects", name, {"network": hosts}, None, new=False)
    else:
        flags = " ".join(f"--network {host}" for host in hosts)
        print(f"To allow them later: mailgate projects change {name} {flags}")


@projects.command("remove")
def _remove_project(name: Named) -> None:
    """Remove a project from the config. Its files stay."""
    with _tables("projects") as data:
        del data["projects"][_existing(data, "projects", name)]
        _refuse_if_used(data, name, lambda address: address.partition(".")[2])
    print(f"Removed the project {fold(name)}.")


def _refuse_if_used(data: Data, name: str, part_of: Callable[[str], str]) -> None:
    """Fail if a schedule or trigger has this name as that part of its `agent`."""
    for table in ("schedules", "triggers"):
        with suppress(AttributeError):  # the config's own check says what is wrong with it
            for key, entry in data.get(table, {}).items():
                if part_of(fold(entry.get("agent", ""))) == fold(name):
                    fail(f"[{table}.{key}] uses {fold(name)}. Change that in the config first.")


def _directory(path: Path | None) -> str | None:
    if (found := absolute(path)) and not os.path.isdir(found):
        fail(f"{found} is not a directory", 2)
    return found


@contextmanager
def _tables(table: str) -> Iterator[Data]:
    """The config's data, in which this table and the groups are sure to be there."""
    home = Home.find()
    with changing(home) as data:
        added = [key for key in (table, "groups") if key not in data]
        data |= {key: {} for key in added}
        tables = (data[table], data["groups"])
        if not all(isinstance(each, dict) for each in tables) or not all(
            isinstance(each, dict) for each in data[table].values()
        ):
            parse(read_text(home.config), home.config)  # which says what is wrong
        yield data
        for key in added:
            if not data[key]:
                del data[key]


def _existing(data: Data, table: str, name: str) -> str:
    """The key as the file spells it."""
    if not (keys := [key for key in data[table] if fold(key) == fold(name)]):
        fail(f"there is no {table[:-1]} {name}. Known: {', '.join(data[table]) or 'none'}.")
    return str(name if name in keys else keys[0])


def _vacant(data: Data, table: str, name: str) -> str:
    try:
        name = TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        fail(f"{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}", 2)
    if name in map(fold, data[table]):
        fail(f"the {table[:-1]} {name} exists; `mailgate {table} change {name}` changes it")
    if table == "agents":
        others = {
            "mailgate itself": RESERVED,
            "a group": tuple(map(fold, data["groups"])),
            "a live session; `mailgate leave` frees it": Client(Home.find()).live_names(),
        }
        for holder, names in others.items():
            if name in names:
                fail(f"the name {name} is taken by {holder}")
    return name


def _put(table: str, name: str, values: Data, unset: list[str] | None, *, new: bool) -> None:
    values = {key: value for key, value in values.items() if value is not None}
    keys = (Agent if table == "agents" else Project).model_fields
    if any(fold(key) not in keys for key in unset or ()):
        fail(f"--unset takes one of {', '.join(keys)}", 2)
    if not (new or values or unset):
        fail(f"say what to change; `mailgate {table} change --help` lists the options", 2)
    with _tables(table) as data:
        entry = data[table].setdefault((_vacant if new else _existing)(data, table, name), {})
        for key in unset or ():
            entry.pop(fold(key), None)
        if "env" in values and isinstance(entry.get("env"), dict):
            values["env"] = entry["env"] | values["env"]
        entry |= values
    print(f"{'Added' if new else 'Changed'} the {table[:-1]} {fold(name)}.")
