"""Claude Code and Codex at `edit` in an owner's project, with one way to call the tools of both."""

import json

import pytest

from tests.rig.bench import bench_for
from tests.rig.gateway import repository, tool
from tests.rig.length import wide
from tests.rig.parts import program

# A plain run tries the rest on Claude Code alone, since both programs get one `Boundary`.
on_both = pytest.mark.parametrize("agent", ["claude", "codex"], indirect=True)
only_claude = pytest.mark.parametrize("agent", ["claude"], indirect=True)
only_codex = pytest.mark.parametrize("agent", ["codex"], indirect=True)


def write(path, content="", mode=0o644):
    """Make a file with its directories. A dict is written as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content) if isinstance(content, dict) else content)
    path.chmod(mode)
    return path


class Calls:
    """Directives for the scripted model, spelt for Claude Code or for Codex."""

    def __init__(self, backend):
        self.is_claude = backend == "claude"

    def sh(self, script):
        if self.is_claude:
            return tool("Bash", command=script)
        return tool("exec_command", cmd=script, yield_time_ms=30000)

    def outside(self, script):
        if self.is_claude:
            return tool("Bash", command=script, dangerouslyDisableSandbox=True)
        return tool("run_outside_sandbox", command=script, reason="It must.")

    def read(self, path):
        if self.is_claude:
            return tool("Read", file_path=str(path), limit=20)
        return tool("read_file", path=str(path))

    def gateways(self, name, **arguments):
        """A call to one of the gateway's own tools."""
        arguments = {key: str(value) for key, value in arguments.items()}
        return tool(f"mcp__mail__{name}" if self.is_claude else name, **arguments)


class Confined(Calls):
    def __init__(self, bench):
        super().__init__(bench.name)
        self.bench, self.root, self.user = bench, bench.root, bench.user
        self.project = bench.workdir = repository(self.user / "src/app", main_py="print(1)\n")
        self.at("edit")

    def at(self, access):
        self.bench.agent["access"] = access
        return self

    def run(self, *calls, **fields):
        """Run a turn, and return the result of each call."""
        self.outcome = self.bench.run(*calls, **fields)
        entries = self.bench.api.requests[-1].entries
        return [entry.text for entry in entries if entry.kind == "result"][-len(calls) :]

    def shell(self, script, **fields):
        return self.run(self.sh(f"exec 2>&1; {script}"), **fields)[0]

    def saw(self, text):
        return self.bench.model_saw(text)


@pytest.fixture(params=["claude", wide("codex")])
def agent(request, tmp_path, api):
    program("bwrap", "bubblewrap")
    with bench_for(request.param, tmp_path, api) as bench:
        yield Confined(bench)
