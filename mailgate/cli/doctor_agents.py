"""The doctor's checks of agents and projects. A program is only asked its version and login."""

import os
import shutil
from collections.abc import Callable

from mailgate.agents import probe
from mailgate.agents.process import environment
from mailgate.agents.registry import BACKENDS, backend, objections
from mailgate.cli.doctor import Caution, Report
from mailgate.config.base import ConfigError
from mailgate.config.settings import Agent, Project, Settings

OLDEST_GIT = probe.Version((2, 38))  # for `merge-tree --write-tree`


def examine(report: Report, settings: Settings) -> None:
    report.check("access levels", _levels, settings)
    report.check("directories", _directories, settings)
    alike: dict[str, list[str]] = {}  # agents that start their program alike are checked once
    machine_checks: dict[str, Callable[[], str]] = {}
    for name, agent in settings.agents.items():
        if agent.backend in BACKENDS:
            start = agent.backend, agent.command, agent.env, agent.access == "full"
            alike.setdefault(repr(start), []).append(name)
            machine_checks.update(backend(agent.backend).machine_checks(agent))
    for names in alike.values():
        agent = settings.agents[names[0]]
        subject = f"{agent.backend} (for {', '.join(names)})"
        report.check(subject, _program, agent, settings.secret_variables())
    for subject, check in machine_checks.items():
        report.check(subject, check)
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


def _program(agent: Agent, withheld: frozenset[str]) -> str:
    name, *arguments = agent.command or (agent.backend,)
    env = environment(withheld=withheld) | agent.env
    if "/" in (name := os.path.expanduser(name)) and not os.path.isabs(name):
        raise Caution(f"{name} is looked for in each turn's directory, so it was not checked")
    if not (path := shutil.which(name, path=env.get("PATH"))):
        raise ConfigError(
            f"the program {name} was not found. Install it, or set `command` to its full path."
        )
    if check := backend(agent.backend).check_program:
        return check([path, *arguments], agent, withheld)
    return f"{path} is there; it was not run"


def _git() -> str:
    if not shutil.which("git"):
        raise ConfigError("not found, and worktrees need it. Install git.")
    if (version := probe.version(["git"], environment())) < OLDEST_GIT:
        raise ConfigError(f"{version} is too old for /merge. Install {OLDEST_GIT} or later.")
    return str(version)


def _repository(project: Project) -> str:
    command = ["git", "-C", str(project.path), "rev-parse", "--verify", "HEAD"]
    done = probe.run(command, environment())
    if done.returncode:
        raise ConfigError(
            f"worktrees need a git repository with a commit at {project.path} "
            f"({probe.excerpt(done.stderr)}). Make one, or set worktree = false."
        )
    return "a git repository"
