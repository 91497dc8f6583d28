"""Runs one conversion in a process of its own, so that a hang or a crash costs only that file.

It forks, so the caller must have no threads. The libraries are imported after the fork.
"""

import errno
import math
import multiprocessing
import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeVar, cast

import psutil

from mailgate.convert.limits import DAMAGED, MIB, CannotOpen

Value = TypeVar("Value")

WATCH_SECONDS = 0.02


def isolated(work: Callable[[], Value], seconds: float, memory: int) -> Value:
    """Raises CannotOpen, whatever goes wrong."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_serve, args=(work, sender, seconds))
    with receiver:
        with sender:
            worker.start()
        try:
            _watch(receiver, psutil.Process(worker.pid), seconds, memory)
            outcome = receiver.recv()
        except (EOFError, OSError):
            raise CannotOpen(DAMAGED) from None
        finally:
            worker.kill()
            worker.join()
    if isinstance(outcome, CannotOpen):
        raise outcome
    return cast(Value, outcome)


def _watch(receiver: Connection, worker: psutil.Process, seconds: float, memory: int) -> None:
    """Wait for the outcome. Memory is watched from here, since macOS enforces no limit on it."""
    deadline = time.monotonic() + seconds
    while not receiver.poll(WATCH_SECONDS):
        if time.monotonic() > deadline:
            raise CannotOpen("is past the limit on time")
        with suppress(psutil.Error):
            if worker.memory_info().rss > memory:
                raise CannotOpen(f"needs more than {memory // MIB} MiB of memory")


def _serve(work: Callable[[], object], sender: Connection, seconds: float) -> None:
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.alarm(math.ceil(seconds) + 5)  # in case the watcher is killed
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    silence = os.open(os.devnull, os.O_WRONLY)  # libraries print what they find in a file
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    try:
        outcome = work()
    except BaseException as error:  # a panic in Rust is no Exception
        outcome = CannotOpen(reason_for(error))
    sender.send(outcome)


def reason_for(error: BaseException) -> str:
    if isinstance(error, CannotOpen):
        return str(error)
    if isinstance(error, ImportError):
        return f"needs the Python module {error.name}, which cannot be loaded"
    if isinstance(error, MemoryError):
        return "needs more memory than there is"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "could not be converted, because the disk is full"
    return DAMAGED
