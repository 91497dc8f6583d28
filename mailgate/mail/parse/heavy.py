"""Keeps heavy parsing out of a long-lived process, and within limits of time and memory.

chardet's models take 30 MiB and cannot be unloaded. The readers of Outlook's formats and of S/MIME
believe the counts in their input, so a few damaged bytes can keep them busy for hours.
"""

import signal
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")

MAX_SECONDS = 10  # of processor time, for all the containers in one mail
MAX_MEMORY = 512 * 1024 * 1024  # bytes, for each
_INTERVAL = 0.05  # seconds between looks at both

allowed = ContextVar("allowed", default=True)  # a long-lived process turns this off


class ChildNeeded(Exception):
    """The input needs heavy parsing, and `allowed` is off."""


class Unopened(Exception):
    """A container cannot be opened. The message says why, as in "it is encrypted"."""


class _Exceeded(BaseException):
    """Is no Exception, so that it passes through a library that catches all of those."""


def require() -> None:
    if not allowed.get():
        raise ChildNeeded


class Budget:
    """The time that is left for one mail. It is enforced only in a process's main thread."""

    def __init__(self) -> None:
        self._seconds: float = MAX_SECONDS

    def run(self, opener: Callable[[bytes], Result], data: bytes) -> Result:
        """Raises ChildNeeded or Unopened."""
        require()
        try:
            if threading.current_thread() is not threading.main_thread():
                return opener(data)
            return self._watched(opener, data)
        except _Exceeded as limit:
            raise Unopened(f"it needs more than {limit}") from None
        except (Unopened, ImportError):
            raise
        except Exception as error:  # the libraries raise whatever the damage leads to
            raise Unopened("it is damaged") from error

    def _watched(self, opener: Callable[[bytes], Result], data: bytes) -> Result:
        import psutil

        process, began = psutil.Process(), time.process_time()
        most = process.memory_info().rss + MAX_MEMORY

        def check(*_: object) -> None:
            if time.process_time() - began > self._seconds:
                raise _Exceeded(f"{MAX_SECONDS} seconds")
            if process.memory_info().rss > most:
                raise _Exceeded(f"{MAX_MEMORY >> 20} MiB of memory")

        check()
        handler = signal.signal(signal.SIGVTALRM, check)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _INTERVAL, _INTERVAL)
            return opener(data)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, handler)
            self._seconds -= time.process_time() - began
