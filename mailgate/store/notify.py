"""Telling workers and other processes that the store has changed.

In this process, a worker waits for the topics that concern it. Another process keeps a named pipe
in one directory, and is woken by any change. A notification carries no content, and needs no
running gateway. Pipes, unlike Unix sockets, work under a path of any length.
"""

import asyncio
import errno
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path


class Topic(Enum):
    ARRIVALS = auto()  # mail waits to be judged
    JOBS = auto()  # a job may be able to start
    LIVE = auto()  # a live session or a review has news
    SCHEDULES = auto()  # one has changed
    OUTBOX = auto()  # mail waits to leave
    SENT = auto()  # mail has left


class Notifier:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._own_pipe = f"{os.getpid()}-{os.urandom(4).hex()}"
        self._events: dict[Topic, list[asyncio.Event]] = defaultdict(list)
        directory.mkdir(mode=0o700, exist_ok=True)

    def subscribe(self, *topics: Topic) -> asyncio.Event:
        """An event that is set at each notification of these topics."""
        event = asyncio.Event()
        for topic in topics:
            self._events[topic].append(event)
        return event

    @contextmanager
    def subscribed(self, *topics: Topic) -> Iterator[asyncio.Event]:
        """As `subscribe`, for a while."""
        event = self.subscribe(*topics)
        try:
            yield event
        finally:
            for topic in topics:
                self._events[topic].remove(event)

    def notify(self, *topics: Topic) -> None:
        """Wake this process's subscribers."""
        for topic in topics:
            for event in self._events[topic]:
                event.set()

    def broadcast(self) -> None:
        """Wake every other process that listens."""
        for name in os.listdir(self._directory):
            if name != self._own_pipe and not name.startswith("."):
                _write_to(self._directory / name)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Have another process's broadcast wake all subscribers. Needs a running event loop."""
        # It has another name until it is open, or a broadcast would remove it as a dead one.
        new, path = self._directory / f".{self._own_pipe}", self._directory / self._own_pipe
        os.mkfifo(new, 0o600)
        pipe = os.open(new, os.O_RDWR | os.O_NONBLOCK)
        new.rename(path)

        def wake() -> None:
            with suppress(BlockingIOError):
                os.read(pipe, 4096)
            self.notify(*Topic)

        loop = asyncio.get_running_loop()
        loop.add_reader(pipe, wake)
        try:
            yield
        finally:
            loop.remove_reader(pipe)
            path.unlink(missing_ok=True)
            os.close(pipe)


def _write_to(path: Path) -> None:
    try:
        with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
            pipe.write(b".")
    except OSError as error:
        if error.errno == errno.ENXIO:  # nobody reads it, so its process was killed
            path.unlink(missing_ok=True)
