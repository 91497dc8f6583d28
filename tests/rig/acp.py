"""The real ACP agent that scripts/install-acp-agent.sh installs: the Claude adapter."""

import os
from pathlib import Path

from tests.rig.parts import claude, missing

# Read on import: tests go on to replace the environment.
_CACHE = Path(
    os.environ.get("MAILGATE_TEST_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mailgate-tests")
)


def acp_command():
    here = _CACHE / "acp"
    if not (here / "installed").exists():
        missing("no ACP agent is installed; run scripts/install-acp-agent.sh")
    return [str(here / "node"), str(here / "node_modules/.bin/claude-agent-acp")]


def acp_env(environment):
    """An agent's `env`, which makes the adapter drive our own claude and stay offline."""
    switches = ("CLAUDE_CODE_", "DISABLE_")
    kept = {name: value for name, value in environment.items() if name.startswith(switches)}
    compiled = str(_CACHE / "acp/compiled")  # saves Node a part of each start
    return kept | {"CLAUDE_CODE_EXECUTABLE": claude(), "NODE_COMPILE_CACHE": compiled}
