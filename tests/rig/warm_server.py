"""The warm process of warm.py: imports mailgate, then forks for each request on standard input.

A request is a plan in JSON and four descriptors: the fork's standard streams, and a pipe for its
process id and its exit status. When the requests end, forks that still run are killed.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import site
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress

import typer.main

import mailgate

# What mailgate and its libraries import only when they need it.
LAZY = ("importlib.metadata", "msal", "requests", "rich.console", "typer.rich_utils", "watchfiles")


def load():
    for module in pkgutil.walk_packages(mailgate.__path__, "mailgate."):
        if module.name != "mailgate.__main__":
            importlib.import_module(module.name)
    for name in LAZY:
        importlib.import_module(name)
    # What each fork would otherwise build at its first use: the commands and the config's schema.
    typer.main.get_command = functools.cache(typer.main.get_command)
    typer.main.get_command(mailgate.cli.app.app)
    mailgate.config.settings.Settings.model_rebuild()
    gc.collect()
    gc.freeze()  # or each fork's first collection copies all the memory that it shares


def serve():
    """Returns in each fork, with its plan and its streams."""
    requests, forks = socket.socket(fileno=os.dup(0)), {}
    ended, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        for ready in select.select([requests, ended], [], [])[0]:
            if ready is ended:
                ended.recv(4096)
                while forks and (found := os.waitpid(-1, os.WNOHANG))[0]:
                    report(reports := forks.pop(found[0]), os.waitstatus_to_exitcode(found[1]))
                    os.close(reports)
                continue
            request, descriptors, _, _ = socket.recv_fds(requests, 1 << 20, 4)
            if not request:
                for pid in forks:
                    os.kill(pid, signal.SIGKILL)
                os._exit(0)
            *streams, reports = descriptors
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for each in (requests, ended, wakeup):
                    each.close()
                return json.loads(request), streams
            forks[pid] = reports
            report(reports, pid)
            for stream in streams:
                os.close(stream)


def report(pipe, number):
    with suppress(BrokenPipeError):  # the test has lost interest
        os.write(pipe, b"%d\n" % number)


def become(plan, streams):
    """Set up what a new interpreter would have found."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.closerange(3, 1024)
    sys.stdin = sys.__stdin__ = text_stream(0, "r", "surrogateescape")
    sys.stdout = sys.__stdout__ = text_stream(1, "w", "surrogateescape")
    sys.stderr = sys.__stderr__ = text_stream(2, "w", "backslashreplace")
    sys.stderr.reconfigure(line_buffering=True)
    os.chdir(plan["cwd"])
    os.environ.clear()
    os.environ.update(plan["env"])
    site.USER_BASE = site.USER_SITE = tempfile.tempdir = None  # remembered from the environment
    signal.signal(signal.SIGINT, signal.default_int_handler)


def text_stream(number, mode, errors):
    return open(number, mode, encoding="utf-8", errors=errors, newline="\n", closefd=False)


def run(arguments):
    """Run a module, a command or a script as `python` does, and return the exit status."""
    sys.argv = arguments
    try:
        if arguments[0] == "-m":
            runpy.run_module(arguments.pop(1), run_name="__main__", alter_sys=True)
        elif arguments[0] == "-c":
            exec(arguments.pop(1), {"__name__": "__main__"})
        else:
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def leave(status):
    """End as Python does, but without taking the modules apart, which is slow."""
    threading._shutdown()
    atexit._run_exitfuncs()
    gc.collect()
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        status = 120
    os._exit(status)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # after Ctrl-C, the fixtures still need statuses
    load()
    plan, streams = serve()
    become(plan, streams)
    leave(run(plan["arguments"]))
