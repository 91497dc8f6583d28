"""The back ends by name. Each is imported on first use, since some bring large libraries."""

from importlib import import_module
from pathlib import Path

from mailgate.agents.base import Backend
from mailgate.config.base import ConfigError
from mailgate.config.settings import Agent, Settings

# Each value is the name of a module that defines `BACKEND`, or else a Backend, such as a test's.
BACKENDS: dict[str, str | Backend] = {
    "claude": "mailgate.agents.claude.backend",
    "codex": "mailgate.agents.codex.backend",
    "acp": "mailgate.agents.acp.backend",
    "command": "mailgate.agents.command",
}


def backend(name: str) -> Backend:
    """The back end of this name. Raises ConfigError if there is none."""
    if name not in BACKENDS:
        raise ConfigError(f'there is no back end "{name}"; use one of {", ".join(BACKENDS)}')
    entry = BACKENDS[name]
    return import_module(entry).BACKEND if isinstance(entry, str) else entry


def objections(settings: Settings) -> list[str]:
    """Why agents cannot run as they are configured: a line for each, starting with its key."""
    found = []
    for name, agent in settings.agents.items():
        try:
            if objection := (
                backend(agent.backend).objection(agent) or _unenforced(agent) or _unused(agent)
            ):
                found.append(f"agents.{name}: {objection}")
        except ConfigError as error:
            found.append(f"agents.{name}.backend: {error}")
    for name, trigger in settings.triggers.items():
        chosen = settings.agents[trigger.agent_name].backend
        if chosen in BACKENDS and not backend(chosen).capabilities.confines:
            found.append(
                f'triggers.{name}: backend "{chosen}" runs its program unconfined, so it must not '
                "be given a robot's mail: choose another agent"
            )
    return found


def _unenforced(agent: Agent) -> str | None:
    has_level = "access" in agent.model_fields_set and agent.access != "full"
    if not has_level or backend(agent.backend).capabilities.confines:
        return None
    return (
        f'backend "{agent.backend}" runs its program unconfined and cannot enforce a level: '
        'remove access, or set it to "full" if the program writes in its directory'
    )


def _unused(agent: Agent) -> str | None:
    chosen = backend(agent.backend)
    if agent.effort and not chosen.models:
        return f'backend "{agent.backend}" has no levels of effort: remove effort'
    if agent.mcp and not chosen.capabilities.has_servers:
        return f'backend "{agent.backend}" cannot be given MCP servers: remove mcp'
    return None


def clean_up(name: str, workdir: Path) -> None:
    """Remove what a killed turn has left. Every back end tries if the name is unknown. Blocks."""
    for each in [name] if name in BACKENDS else BACKENDS:
        if clean := backend(each).clean_up:
            clean(workdir)


def terminal_command(name: str, agent: Agent | None, session: str) -> list[str] | None:
    """The command that opens one of this back end's sessions in a terminal, if it has one."""
    if name not in BACKENDS or not (arguments := backend(name).resume_arguments):
        return None
    program = agent.command if agent and agent.command else (name,)
    return [*program, *arguments(agent, session)]
