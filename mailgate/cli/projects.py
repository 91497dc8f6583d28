"""`mailgate projects`: the directories that an address can name, kept in the config."""

from pathlib import Path
from typing import Annotated

import typer

from mailgate.cli import dialogue, registries
from mailgate.cli.common import fail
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
from mailgate.config.file import load
from mailgate.config.home import Home

projects = typer.Typer(help="List, add, change and remove projects. No restart is needed.")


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
    print_rows(rows, "projects")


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
        "path": existing_directory(path),
        "worktree": worktree,
        "setup": setup,
        "writable": [absolute(each) for each in writable] if writable else None,
        "readable": [absolute(each) for each in readable] if readable else None,
        "network": network or None,
    }
    put_entry("projects", name, values, unset, new=new)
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
        put_entry("projects", name, {"network": hosts}, None, new=False)
    else:
        flags = " ".join(f"--network {host}" for host in hosts)
        print(f"To allow them later: mailgate projects change {name} {flags}")


@projects.command("remove")
def _remove_project(name: Named) -> None:
    """Remove a project from the config. Its files stay."""
    with changing_table("projects") as data:
        del data["projects"][key_of(data, "projects", name)]
        refuse_if_used(data, name, lambda address: address.partition(".")[2])
    print(f"Removed the project {fold(name)}.")
