"""Starts Python programs by forking a process that has already imported mailgate.

Importing takes most of a short command's time. A fork gets its own arguments, environment,
directory and standard streams, and can be signalled and killed like any process. It differs from
a fresh interpreter in three ways: its modules are loaded, /proc shows the warm process's command
line and environment, and its parent is the warm process. Tests to which that matters are marked
`fresh`. The other side is warm_server.py.
"""

import inspect
import json
import os
import select
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

PYTHON = [sys.executable, "-P"]
_ENVIRONMENT = {"LANG": "C.UTF-8", "HOME": "/nonexistent"}
_READ_AT_START = ("PYTHON", "LD_", "LC_", "TZ", "COVERAGE")  # prefixes of variables
_OPTIONS = {"stdin", "stdout", "stderr", "text", "bufsize", "cwd"}


class Warm:
    """One warm process, started when first needed. It ends when its socket closes."""

    def __init__(self):
        self._server = None
        self._requests = None

    def close(self):
        if self._server:
            self._requests.close()
            self._server.wait(30)

    def popen(self, command, env, **options):
        """Like `Popen`, which it falls back to for whatever a fork cannot imitate."""
        if (
            sys.platform != "linux"  # macOS's system libraries do not survive a fork
            or command[:2] != PYTHON
            or options.keys() - _OPTIONS
            or env.get("LANG") != _ENVIRONMENT["LANG"]
            or any(name.startswith(_READ_AT_START) for name in env)
        ):
            return subprocess.Popen(command, env=env, **options)
        if not self._server:
            self._start()
        return _Fork(self._requests, command, env=env, **options)

    def _start(self):
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._server = subprocess.Popen(
                [*PYTHON, Path(__file__).with_name("warm_server.py")],
                env=_ENVIRONMENT,
                cwd="/",
                stdin=theirs,
            )


class _Fork(subprocess.Popen):
    """Only starting and waiting differ. A pipe brings the process id, and later the status."""

    def __init__(self, requests, command, **options):
        self._requests = requests
        super().__init__(command, **options)

    def _execute_child(self, *arguments):
        given = inspect.signature(super()._execute_child).bind(*arguments).arguments
        ends = (given["p2cread"], given["c2pwrite"], given["errwrite"])
        streams = [usual if end == -1 else end for usual, end in enumerate(ends)]
        plan = {
            "arguments": given["args"][len(PYTHON) :],
            "env": given["env"],
            "cwd": os.path.abspath(given["cwd"] or "."),
        }
        ours, theirs = os.pipe()
        self._reports = os.fdopen(ours, "rb", buffering=0)
        request = json.dumps(plan, default=os.fspath).encode()
        socket.send_fds(self._requests, [request], [*streams, theirs])
        os.close(theirs)
        pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        self._close_pipe_fds(*(given[name] for name in pipes))
        self.pid = self._report()

    def _report(self):
        line = self._reports.readline()
        assert line, "the warm process has ended"
        return int(line)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._reports], [], [], timeout and max(timeout, 0))[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = self._report()
            self._reports.close()
        return self.returncode
