"""Runs `mailgate serve` again and again, with faults put in from outside.

It imports mailgate once and forks for each life, which makes a thousand restarts affordable. For
each plan on standard input, a line of JSON, it prints the life's process id and later its status.

A life notes each step in the file `steps`: the moment before and the moment after each commit,
sync, rename, spawn, signal and send. At the step named `die_at` it kills itself.
"""

import gc
import importlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from mailgate.cli.main import main
from mailgate.store.database import Database
from mailgate.transports.local.index import Index
from mailgate.transports.local.office import PostOffice
from mailgate.transports.mailbox.account import Account

WRITE = re.compile(r"\s*(?:(?:INSERT|REPLACE)[A-Z ]* INTO|UPDATE|DELETE FROM|CREATE TABLE) (\w+)")
KILL = os.kill


class Steps:
    def __init__(self, die_at):
        self._die_at, self._seen, self._lock = die_at, Counter(), threading.Lock()
        self._file = os.open("steps", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        self._written = set()

    def _take(self, name):
        with self._lock:
            self._seen[name] += 1
            step = f"{name} #{self._seen[name]}"
            with suppress(OSError):  # under a limit on the size of files
                os.write(self._file, f"{step}\n".encode())
            if step == self._die_at:
                KILL(os.getpid(), signal.SIGKILL)

    @contextmanager
    def around(self, name):
        self._take(f"before {name}")
        yield
        self._take(f"after {name}")

    def watch(self):
        for owner, method, name in (
            (os, "fsync", "sync"),
            (os, "rename", "rename"),
            (os, "kill", "signal"),
            (subprocess.Popen, "__init__", "spawn"),
            (Index, "add", "commit to the index"),
        ):
            setattr(owner, method, self.around(name)(getattr(owner, method)))
        for transport in (PostOffice, Account):
            transport.send = self._sending(transport.send)
        run = Database.run
        Database.run = lambda db, sql, *values: self._run(run, db, sql, values)

    def _sending(self, send):
        async def sending(transport, outgoing):
            with self.around("send"):
                await send(transport, outgoing)

        return sending

    def _run(self, run, db, sql, values):
        """A commit is named after the tables that it writes."""
        if sql.startswith("BEGIN"):
            self._written.clear()
        self._written.update(WRITE.findall(sql)[:1])
        if not self._written or (db._connection.in_transaction and sql != "COMMIT"):
            return run(db, sql, *values)
        tables, self._written = sorted(self._written), set()
        with self.around(f"commit to {', '.join(tables)}"):
            return run(db, sql, *values)


def resolve(host, *arguments, real=socket.getaddrinfo, **options):
    """Host names fail while the file `no-dns` exists."""
    if host == "localhost" and Path("no-dns").exists():
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
    return real(host, *arguments, **options)


def live(plan):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for name, value in plan["constants"].items():
        module, _, constant = name.rpartition(".")
        module = importlib.import_module(f"mailgate.{module}")
        assert hasattr(module, constant), name
        setattr(module, constant, value)
    socket.getaddrinfo = resolve
    Steps(plan["die_at"]).watch()
    sys.argv[1:] = ["serve"]
    try:
        main()
    except SystemExit as end:
        os._exit(end.code or 0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    for heavy in ("mailgate.gateway.daemon", "mailgate.agents.claude.backend", "markdown_it"):
        importlib.import_module(heavy)
    gc.freeze()  # or each life's first collection copies all the memory that it shares
    for line in sys.stdin:
        if not (pid := os.fork()):
            live(json.loads(line))
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
