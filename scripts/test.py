"""Runs the tests, installing what they need first. Arguments go to pytest."""

import os
import subprocess
import sys

from environment import PYTHON, ROOT, prepare

prepare("test")
os.chdir(ROOT)
pytest = [str(PYTHON), "-m", "pytest"]
# Compile the tests once, or every worker would. The real run reports any error.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
subprocess.run([*pytest, "--collect-only", *sys.argv[1:]], capture_output=True)
workers = min((os.cpu_count() or 1) * 3, 8)  # much of a test's time is spent waiting on sockets
options = ["-q", f"-n{workers}", "--dist=worksteal"]
os.execv(PYTHON, [*pytest, *options, *sys.argv[1:]])
