"""A back end on its own, with no gateway: directories as a gateway lays them out, and turns."""

import asyncio
import json
import os
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

from mailgate.agents.base import Progress, TurnSpec
from mailgate.agents.driver import run_turn
from mailgate.config.settings import Agent
from tests.rig.acp import acp_command, acp_env
from tests.rig.codex import configure_codex
from tests.rig.parts import claude, clean_environment, codex

SECRET = "the-mail-password"


def tool(name, **arguments):
    """The line that makes the scripted model call a tool."""
    return f"!!tool {name} {json.dumps(arguments)}"


def working_in(directory):
    """The processes whose working directory is there or below."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(f"{directory}/"):
                found.append(process)
    return found


class Bench:
    def __init__(self, name, root, api):
        self.name, self.root, self.api = name, root, api
        self.home = root / "gateway"
        self.workdir = self.home / "threads/1/work"
        self.attachments = self.home / "threads/1/attachments"
        self.workdir.mkdir(parents=True)
        self.attachments.mkdir()
        self.password = self.home / "password"
        self.password.write_text(SECRET)
        self.environment = clean_environment(root, api.url) | {"MAIL_PASSWORD": SECRET}
        self.environment |= configure_codex(self.environment, api.url)
        self.user = Path(self.environment["HOME"])
        # With its directory under TMPDIR, Codex would do without the helpers that it makes there.
        self.environment["TMPDIR"] = str(self.user / "tmp")
        self.progress = Progress()
        if name == "acp":
            env = acp_env(self.environment)
            self.agent = {"command": acp_command(), "env": env, "access": "full"}
        else:
            self.agent = {"command": [{"claude": claude(), "codex": codex()}.get(name, "cat")]}

    def turn(self, *lines, **fields):
        """The next turn of the session so far."""
        last = self.progress
        self.progress = Progress(totals=last.totals, bookmarks=last.bookmarks)
        usual = {
            "agent": Agent(backend=self.name, **self.agent),
            "prompt": "\n".join(("A mail from me@example.com:", *lines)),
            "instructions": "You answer by mail.",
            "workdir": self.workdir,
            "attachments": self.attachments,
            "scratch": Path(tempfile.mkdtemp(dir=self.home)),
            "process_tag": uuid.uuid4().hex,
            "progress": self.progress,
            "session": last.session,
            "hidden": (self.home, self.user / ".ssh"),
            "withheld": frozenset({"MAIL_PASSWORD"}),
        }
        return TurnSpec(**usual | fields)

    def run(self, *lines, **fields):
        return asyncio.run(run_turn(self.turn(*lines, **fields)))

    def shell(self, script):
        """Give the agent full access, and return the line that makes it run a script."""
        if self.name == "command":
            self.agent["command"] = ["sh", "-c", script]
            return ""
        self.agent["access"] = "full"
        if self.name == "codex":
            return tool("exec_command", cmd=script)
        return tool("Bash", command=script)

    def outside(self, script):
        """The line that makes an `edit` agent ask to run a script outside its sandbox."""
        if self.name == "codex":
            return tool("run_outside_sandbox", command=script, reason="It must.")
        return tool("Bash", command=script, dangerouslyDisableSandbox=True)

    def subscribe(self):
        """Log Claude Code in with a subscription, since only those have usage limits."""
        os.environ["CLAUDE_CODE_OAUTH_TOKEN"] = os.environ.pop("ANTHROPIC_API_KEY")

    def model_saw(self, text):
        return any(text in json.dumps(request.body) for request in self.api.requests)


@contextmanager
def bench_for(name, root, api):
    """A bench, with our own environment wholly replaced by its clean one."""
    bench = Bench(name, root, api)
    with mock.patch.dict(os.environ, bench.environment, clear=True):
        yield bench
