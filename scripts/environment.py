"""Makes the checkout's virtual environment, with nothing but Python. Used by the other scripts."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def prepare(*extras):
    """Install the project with these extras at the pinned versions, unless that is done."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"mailgate needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(wanted + os.fsencode(ROOT)).hexdigest()
    stamps = [VENV / f"installed-{name}" for name in ("base", *extras)]
    if PYTHON.exists() and all(stamp.exists() and stamp.read_text() == digest for stamp in stamps):
        return
    print(f"Installing into {VENV}. This happens once.", file=sys.stderr)
    if not (PYTHON.exists() and (VENV / "bin" / "pip").exists()):
        made = _run(sys.executable, "-m", "venv", "--clear", VENV)
        if made.returncode:
            _fail("venv", made.stdout)
    install("-e", f".[{','.join(extras)}]" if extras else ".")
    for stamp in stamps:
        stamp.write_text(digest)


def install(*targets):
    """Install with pip, or exit with pip's own account of the failure."""
    pip = [PYTHON, "-m", "pip", "install", "--disable-pip-version-check"]
    done = _run(*pip, "-c", "constraints.txt", *targets)
    if not done.returncode:
        return
    # pip calls any pin that it cannot install a conflict. Asked for that pin alone, it gives the
    # cause, such as the Python version that the package needs.
    for pin in re.findall(r"The user requested \(constraint\) (\S+)", done.stdout):
        alone = _run(*pip, "--dry-run", "--no-deps", pin)
        if alone.returncode:
            _fail(f"pip, asked for {pin} as in constraints.txt,", alone.stdout)
    _fail("pip", done.stdout)


def _run(*command):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    return subprocess.run(command, cwd=ROOT, **output)


def _fail(program, output):
    python = _run(PYTHON if PYTHON.exists() else sys.executable, "--version").stdout.strip()
    sys.exit(f"{output}\nSetting up {VENV} with {python} failed: {program} gave the reason above.")


if __name__ == "__main__":
    prepare(*sys.argv[1:])
