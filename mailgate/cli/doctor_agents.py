"""The doctor's checks of agents and projects. A program is only asked its version and login."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence

from mailgate.agents.claude import launch
from mailgate.agents.process import environment
from mailgate.agents.registry import objections
from mailgate.cli.doctor import Caution, Report
from mailgate.config.base import ConfigError
from mailgate.config.settings import Agent, Project, Settings
from mailgate.mail.sanitize import one_line

DEADLINE = 30
OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`


def examine(report: Report, settings: Settings) -> None:
    report.check("access levels", _levels, settings)
    report.check("directories", _directories, settings)
    alike: dict[str, list[str]] = {}
    for name, agent in settings.agents.items():
        start = agent.backend, agent.command, agent.env, agent.access == "full"
        alike.setdefault(repr(start), []).append(name)
    for names in alike.values():
        agent = settings.agents[names[0]]
        subject = f"{agent.backend} (for {', '.join(names)})"
        report.check(subject, _program, agent, settings.secret_variables())
    if any(a.backend == "claude" and a.access == "edit" for a in settings.agents.values()):
        report.check("sandbox", _sandbox)
    worktrees = {name: each for name, each in settings.projects.items() if each.worktree}
    if worktrees and report.check("git", _git):
        for name, project in worktrees.items():
            if project.path.is_dir():
                report.check(f"projects.{name}", _repository, project)


def _levels(settings: Settings) -> str:
    if found := objections(settings):
        raise ConfigError("\n".join(found))
    return "the back ends can enforce them"


def _directories(settings: Settings) -> str:
    places = {f"agents.{name}.workdir": each.workdir for name, each in settings.agents.items()}
    places |= {f"projects.{name}.path": each.path for name, each in settings.projects.items()}
    if lacking := [key for key, path in places.items() if path and not path.is_dir()]:
        fix = "is not a directory; create it, or correct the path"
        raise ConfigError("\n".join(f"{key}: {places[key]} {fix}" for key in lacking))
    return "none is missing"


def _run(command: Sequence[str], env: dict[str, str]) -> subprocess.CompletedProcess[str]:
    try:
        with tempfile.TemporaryDirectory() as empty:  # no project's settings apply there
            return subprocess.run(
                command,
                env=env,
                cwd=empty,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=DEADLINE,
            )
    except subprocess.TimeoutExpired:
        cause = f"it did not end within {DEADLINE} seconds"
    except OSError as error:
        cause = error.strerror or str(error)
    raise ConfigError(f"{command[0]} cannot be run: {cause}. Try it in a terminal.")


def _version(command: Sequence[str], env: dict[str, str]) -> tuple[int, ...]:
    done = _run([*command, "--version"], env)
    if done.returncode or not (found := re.search(r"(\d+)\.(\d+)\.(\d+)", done.stdout)):
        said = one_line(done.stderr or done.stdout, 200)
        raise ConfigError(f"`{command[0]} --version` names no version ({said}). Install it anew.")
    return tuple(map(int, found.groups()))


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _program(agent: Agent, withheld: frozenset[str]) -> str:
    name, *arguments = agent.command or (agent.backend,)
    env = environment(withheld=withheld) | agent.env
    if "/" in (name := os.path.expanduser(name)) and not os.path.isabs(name):
        raise Caution(f"{name} is looked for in each turn's directory, so it was not checked")
    if not (path := shutil.which(name, path=env.get("PATH"))):
        raise ConfigError(
            f"the program {name} was not found. Install it, or set `command` to its full path."
        )
    if agent.backend == "claude":
        return _claude([path, *arguments], agent, withheld)
    if agent.backend == "codex":
        return f"{path} {_dotted(_version([path, *arguments], env))}; its login was not checked"
    return f"{path} is there; it was not run"


def _claude(command: list[str], agent: Agent, withheld: frozenset[str]) -> str:
    env = launch.login_environment(agent, withheld)
    found = f"{command[0]} {_dotted(version := _version(command, env))}"
    if version < launch.OLDEST:  # which might also take `auth status` for a prompt
        oldest = _dotted(launch.OLDEST)
        raise ConfigError(f"{found} is older than {oldest}. Run `claude update`.")
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(launch.login_settings(agent), file)
        file.flush()
        flags = ["--restricted"] * (agent.access != "full") + ["--settings", file.name]
        done = _run([*command, *flags, "auth", "status"], env)
    if done.returncode:
        said = f" ({one_line(done.stderr.strip(), 200)})" * bool(done.stderr.strip())
        raise ConfigError(f"{found} is not logged in{said}. Run `claude auth login`.")
    method = re.search(r'"authMethod":\s*"([\w.-]+)"', done.stdout)
    return f"{found} has a login{f' ({method[1]})' if method else ''}"


def _sandbox() -> str:
    if lack := launch.sandbox_lack():
        fix = " Allow it unprivileged user namespaces." * ("cannot start" in lack)
        raise ConfigError(f"{lack.rstrip('.')}.{fix} Until then, every command is asked by mail.")
    return "commands can be confined"


def _git() -> str:
    if not shutil.which("git"):
        raise ConfigError("not found, and worktrees need it. Install git.")
    if (version := _version(["git"], environment())) < OLDEST_GIT:
        needed = _dotted(OLDEST_GIT)
        raise ConfigError(f"{_dotted(version)} is too old for /merge. Install {needed} or later.")
    return _dotted(version)


def _repository(project: Project) -> str:
    done = _run(["git", "-C", str(project.path), "rev-parse", "--verify", "HEAD"], environment())
    if done.returncode:
        raise ConfigError(
            f"worktrees need a git repository with a commit at {project.path} "
            f"({one_line(done.stderr.strip(), 200)}). Make one, or set worktree = false."
        )
    return "a git repository"
