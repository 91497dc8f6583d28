"""What `mailgate doctor` checks of Claude Code: its version, its login and its sandbox."""

import json
import re
import tempfile
from collections.abc import Callable

from mailgate.agents import probe
from mailgate.agents.claude import launch
from mailgate.config.base import ConfigError
from mailgate.config.settings import Agent


def check_program(command: list[str], agent: Agent, withheld: frozenset[str]) -> str:
    env = launch.login_environment(agent, withheld)
    version = probe.version(command, env)
    found = f"{command[0]} {version}"
    if version < launch.OLDEST:  # such a version might take `auth status` for a prompt
        raise ConfigError(f"{found} is older than {launch.OLDEST}. Run `claude update`.")
    flags = [] if agent.access == "full" else ["--restricted"]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(launch.login_settings(agent), file)
        file.flush()
        done = probe.run([*command, *flags, "--settings", file.name, "auth", "status"], env)
    if done.returncode:
        said = f" ({probe.excerpt(done.stderr)})" if done.stderr.strip() else ""
        raise ConfigError(f"{found} is not logged in{said}. Run `claude auth login`.")
    method = re.search(r'"authMethod":\s*"([\w.-]+)"', done.stdout)
    return f"{found} has a login ({method[1]})" if method else f"{found} has a login"


def machine_checks(agent: Agent) -> dict[str, Callable[[], str]]:
    return {"sandbox": _check_sandbox} if agent.access == "edit" else {}


def _check_sandbox() -> str:
    if problem := launch.sandbox_problem():
        fix = " Allow it unprivileged user namespaces." if "cannot start" in problem else ""
        meanwhile = "Until then, every command is asked by mail."
        raise ConfigError(f"{problem.rstrip('.')}.{fix} {meanwhile}")
    return "commands can be confined"
