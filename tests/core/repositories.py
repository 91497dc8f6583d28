"""A `world` with a project in git, whose agent `coder` runs the lines that begin with `$ `."""

import os
import re
import subprocess

from mailgate.agents.boundary import Boundary
from mailgate.agents.deny import DenyRules
from mailgate.agents.tools import Tools
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.work.directories import Workspace
from tests.core.world import Program
from tests.rig.gateway import git, repository

LINES = "".join(f"line {number}\n" for number in range(1, 21))


def prepare(world, directory, monkeypatch):
    """Returns the repository. The project `app` works in it, and `trees` in worktrees of it."""
    for name in os.environ.keys() - {"PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    (user := directory / "user").mkdir()
    (user / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.org\n")
    monkeypatch.setenv("HOME", str(user))
    send = Program.send

    async def run_lines(self, prompt, *more):
        await send(self, prompt, *more)
        for line in re.findall(r"^\$ (.*)", prompt, re.M):
            subprocess.run(line, shell=True, cwd=self._spec.workdir, check=True)

    monkeypatch.setattr(Program, "send", run_lines)
    app = repository(directory / "app", a_txt=LINES, b_txt="b\n", _gitignore=".env\n")
    projects = {"app": {"path": str(app)}, "trees": {"path": str(app), "worktree": True}}
    agents = world.settings["agents"] | {"coder": {"backend": "fake", "access": "edit"}}
    world.configure(projects=projects, agents=agents).start()
    return app


def workspace(world, thread=1):
    return Workspace.of(world.store, ConfigFile(world.home).current(), thread)


def files(directory):
    found = (path for path in directory.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(directory)): path.read_text() for path in found}


def call(world, tool, **arguments):
    """Use one of the gateway's tools as the last turn's agent."""
    spec = world.specs[-1]
    spec.scratch.mkdir(exist_ok=True)
    tools = Tools(Boundary(spec, DenyRules(lambda command: False)))
    return world.loop.run_until_complete(tools.call(tool, arguments))


def checkout_state(app):
    """All of the owner's checkout that a thread with a worktree, or a `/pr`, must leave alone."""
    refs = git(app, "for-each-ref", "refs/heads", "refs/tags").splitlines()
    own = [ref for ref in refs if "refs/heads/mailgate/" not in ref]
    return files(app), own, git(app, "status", "--short", "--branch", "--no-ahead-behind")
