"""Runs the tests, installing what they need first. Arguments go to pytest."""

import os
import sys

from environment import PYTHON, ROOT, prepare

prepare("test")
os.chdir(ROOT)
workers = min((os.cpu_count() or 1) * 3, 8)  # much of a test's time is spent waiting on sockets
options = ["-q", f"-n{workers}", "--dist=worksteal"]
os.execv(PYTHON, [str(PYTHON), "-m", "pytest", *options, *sys.argv[1:]])
