"""The back ends by name. Each is imported on first use, since some bring large libraries."""

from importlib import import_module
from pathlib import Path
from typing import cast

from mailgate.agents.base import Backend
from mailgate.config.settings import Agent, Settings

_MODULES = {
    "claude": "mailgate.agents.claude.backend",
    "codex": "mailgate.agents.codex.backend",
    "acp": "mailgate.agents.acp.backend",
    "command": "mailgate.agents.command",
}


def backend(name: str) -> Backend:
    return cast(Backend, import_module(_MODULES[name]))


def budgeted(agent: Agent) -> bool:
    return backend(agent.backend).capabilities.budgeted


def objections(settings: Settings) -> list[str]:
    """What the back ends cannot enforce of these agents, each with its key."""
    return [
        f"agents.{name}: {objection}"
        for name, agent in settings.agents.items()
        if (objection := backend(agent.backend).objection(agent))
    ]


def clean_up(name: str, workdir: Path) -> None:
    """Remove what a killed turn of this back end has left in its directory. Blocks."""
    import_module("mailgate.agents.claude.placeholders").clear(workdir)


def terminal_command(name: str, agent: Agent | None, session: str) -> list[str] | None:
    """The command that opens one of this back end's sessions in a terminal, if it has one."""
    option = {"claude": "--resume", "codex": "resume"}.get(name)
    return [*((agent and agent.command) or (name,)), option, session] if option else None
