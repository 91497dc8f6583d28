"""A program in a pseudo-terminal, as a person would have it open."""

import fcntl
import os
import pty
import re
import struct
import sys
import termios
import threading
from contextlib import suppress

import psutil

from tests.rig.gateway import Gateway, until
from tests.rig.warm import PYTHON

_CONTROL = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[^[\]])")
# Programs wait for the answers to these: where the cursor is, and what the terminal can do.
_QUERIES = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}
_LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
_LOGIN_MAILGATE = "import os; os.login_tty(0); import mailgate.__main__"  # which a fork can run


class Terminal:
    def __init__(self, command, env, cwd):
        self._keys, screen = pty.openpty()
        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        program, command = [*PYTHON, "-m", "mailgate"], list(map(str, command))
        if command[: len(program)] == program:
            command = [*PYTHON, "-c", _LOGIN_MAILGATE, *command[len(program) :]]
        else:
            command = [sys.executable, "-c", _LOGIN, *command]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), screen)
        self.process = Gateway.popen(
            command, env=env | {"TERM": "xterm-256color"}, cwd=cwd, **streams
        )
        os.close(screen)
        self._output = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.shown[-3000:])  # pytest shows it if the test fails
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                for each in (self.process, *psutil.Process(self.process.pid).children(True)):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
        self.process.wait()
        self._reader.join(5)
        os.close(self._keys)

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._keys, 65536):
                self._output += data
                for query, answer in _QUERIES.items():
                    os.write(self._keys, answer * data.count(query))

    @property
    def shown(self):
        """All that was ever drawn, without white space: programs move the cursor instead."""
        return "".join(_CONTROL.sub("", self._output.decode(errors="replace")).split())

    def expect(self, words, count=1):
        until(lambda: self.shown.count("".join(words.split())) >= count, repr(words))

    def press(self, keys):
        os.write(self._keys, keys.encode())

    def type(self, line):
        """Paste a line into a full-screen program, and press Enter once it shows."""
        self.press(f"\x1b[200~{line}\x1b[201~")
        self.expect(line)
        self.press("\r")
