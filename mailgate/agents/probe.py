"""Asks a program about itself, for `mailgate doctor`. Calls block, and raise ConfigError."""

import re
import subprocess
import tempfile
from collections.abc import Sequence

from mailgate.config.base import ConfigError

SECONDS = 30


class Version(tuple[int, ...]):
    def __str__(self) -> str:
        return ".".join(map(str, self))


def run(command: Sequence[str], env: dict[str, str]) -> subprocess.CompletedProcess[str]:
    """Run a command in an empty directory, so that no project's settings apply."""
    try:
        with tempfile.TemporaryDirectory() as empty:
            return subprocess.run(
                command,
                env=env,
                cwd=empty,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=SECONDS,
            )
    except subprocess.TimeoutExpired:
        cause = f"it did not end within {SECONDS} seconds"
    except OSError as error:
        cause = error.strerror or str(error)
    raise ConfigError(f"{command[0]} cannot be run: {cause}. Try it in a terminal.")


def version(command: Sequence[str], env: dict[str, str]) -> Version:
    done = run([*command, "--version"], env)
    if done.returncode or not (found := re.search(r"(\d+)\.(\d+)\.(\d+)", done.stdout)):
        said = excerpt(done.stderr or done.stdout)
        raise ConfigError(f"`{command[0]} --version` names no version ({said}). Install it anew.")
    return Version(map(int, found.groups()))


def excerpt(output: str) -> str:
    """The start of a program's output, on one line."""
    return " ".join(output.split())[:200]
