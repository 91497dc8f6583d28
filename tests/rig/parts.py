"""Finding the real programs that tests drive, and the clean environment that they run in."""

import os
import shutil
import socket
import sys
from functools import cache
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
API_KEY = "sk-made-up-for-tests"


def missing(reason):
    """Skip for want of a real part, except in CI, where that is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name, package):
    """The path of a system program from that Debian package."""
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    return path or missing(f"{name} is not installed (Debian package {package})")


def _bundled(module, inside):
    spec = find_spec(module)
    if spec is None:
        missing(f"{module} is not installed; run scripts/test.py")
    return str(Path(spec.origin).parent / inside)


def claude():
    return _bundled("claude_agent_sdk", "_bundled/claude")


def codex():
    return _bundled("codex_cli_bin", "bin/codex")


def uv():
    path = Path(sys.executable).with_name("uv")
    return str(path) if path.exists() else missing("uv is not installed; run scripts/test.py")


@cache
def _own_ports():
    """A block below the ephemeral range, claimed for this process by holding its first port."""
    for first in range(10000, 30000, 250):
        claim = socket.socket()
        try:
            claim.bind(("127.0.0.1", first))
        except OSError:
            claim.close()
        else:
            return claim, cycle(range(first + 1, first + 250))
    raise RuntimeError("no free block of ports")


def free_port():
    for port in islice(_own_ports()[1], 250):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                return port
    raise RuntimeError("no free port")


def clean_environment(scratch, model_url):
    """An environment that owes nothing to the developer's: no login, no settings, no network."""
    user = Path(scratch) / "user"
    for directory in (user, user / ".claude", user / "tmp", user / "run"):
        directory.mkdir(parents=True, exist_ok=True)
    tools = Path(scratch) / "bin"
    if not tools.exists():
        # Only these are on PATH besides the shell's basics, so that `claude` is always ours.
        tools.mkdir()
        (tools / "claude").symlink_to(claude())
        (tools / "codex").symlink_to(codex())
    return {
        "PATH": f"{tools}:/usr/bin:/bin",
        "HOME": str(user),
        "LANG": "C.UTF-8",
        "XDG_RUNTIME_DIR": str(user / "run"),
        "CLAUDE_CONFIG_DIR": str(user / ".claude"),
        "CLAUDE_CODE_TMPDIR": str(user / "tmp"),
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": API_KEY,
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
