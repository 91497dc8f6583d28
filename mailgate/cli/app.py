"""The commands, by name.

A command imports the heavy rooms inside its function, so that the others start quickly.
"""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from mailgate.cli import (
    agents,
    clients,
    doctor,
    init,
    inspect,
    live,
    preview,
    projects,
    review,
    schedules,
    send,
    serve,
    service,
    status,
    terminal,
)

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would print local variables, passwords among them
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Settings and state are in $MAILGATE_HOME, by default your user data directory.",
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mailgate {version('mailgate')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", "-V", callback=_version, help="Show the version.")
    ] = False,
) -> None:
    """Write to coding agents from any mail client."""


def _group(heading: str, **commands: Callable[..., None]) -> None:
    for name, command in commands.items():
        app.command(name, rich_help_panel=heading)(command)


_group(
    "Running",
    serve=serve.serve,
    send=send.send,
    status=status.status,
    threads=status.threads,
    log=status.log,
    inspect=inspect.inspect,
)
app.add_typer(schedules.schedules, name="schedules", rich_help_panel="Running")
_group(
    "Setting up",
    init=init.init,
    doctor=doctor.doctor,
    profile=clients.profile,
    thunderbird=clients.thunderbird,
)
app.add_typer(agents.agents, name="agents", rich_help_panel="Setting up")
app.add_typer(projects.projects, name="projects", rich_help_panel="Setting up")
app.add_typer(service.service, name="service", rich_help_panel="Setting up")
_group(
    "Terminal sessions",
    resume=terminal.resume,
    handoff=terminal.handoff,
    review=review.review,
    preview=preview.preview,
    next=live.next_batch,
    done=live.done,
    leave=live.leave,
    skill=live.skill,
    cursor=live.cursor,
)


def _bare_flags(base: type[Any]) -> type[Any]:
    """Typer's help shows `<bool>` after a flag, as if it took a value."""

    class Bare(base):  # type: ignore[misc]
        def get_params(self, ctx: Any) -> Any:
            for param in (params := super().get_params(ctx)):
                if getattr(param, "is_flag", False):
                    param.metavar = ""
            return params

    return Bare


_Group, _Command = _bare_flags(TyperGroup), _bare_flags(TyperCommand)
for _each in (app, agents.agents, projects.projects, service.service):
    _each.info.cls = _Group
    for _command in _each.registered_commands:
        _command.cls = _Command
