"""How processes that share the store wake each other, with or without a gateway among them.

A listener keeps a named pipe in one directory, and whoever changed something rings them all.
A ring carries no content. Pipes, unlike Unix sockets, work under a path of any length.
"""

import asyncio
import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class Bell:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._own = f"{os.getpid()}-{os.urandom(4).hex()}"
        directory.mkdir(mode=0o700, exist_ok=True)

    def ring(self) -> None:
        """Wake every other listener."""
        for name in os.listdir(self._directory):
            if name != self._own and not name.startswith("."):
                _ring(self._directory / name)

    @contextmanager
    def listening(self, wake: Callable[[], None]) -> Iterator[None]:
        """Have the running loop call `wake` at each ring."""
        # Under another name until it is open, or a ringer would take it for a dead one.
        new, path = self._directory / f".{self._own}", self._directory / self._own
        os.mkfifo(new, 0o600)
        pipe = os.open(new, os.O_RDWR | os.O_NONBLOCK)
        new.rename(path)

        def rung() -> None:
            with suppress(BlockingIOError):
                os.read(pipe, 4096)
            wake()

        loop = asyncio.get_running_loop()
        loop.add_reader(pipe, rung)
        try:
            yield
        finally:
            loop.remove_reader(pipe)
            path.unlink(missing_ok=True)
            os.close(pipe)


def _ring(path: Path) -> None:
    try:
        with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
            pipe.write(b".")
    except OSError as error:
        if error.errno == errno.ENXIO:  # its listener was killed
            path.unlink(missing_ok=True)
