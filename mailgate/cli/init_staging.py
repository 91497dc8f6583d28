"""The private directory in which `init` keeps new secrets until it saves them.

It is removed however `init` ends. After `kill -9` or a power cut, the next `init` removes it.
"""

import fcntl
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

PREFIX = ".init-"
_ENDINGS = (signal.SIGHUP, signal.SIGTERM, signal.SIGQUIT)
_SECONDS_TO_UNWIND = 3


@contextmanager
def staging_in(home: Path) -> Iterator[Path]:
    for left in home.glob(f"{PREFIX}*"):
        with suppress(OSError), _locked(left):  # that of another running `init` stays
            shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=home) as name, _locked(Path(name)):
        for number in _ENDINGS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, partial(_unwind, name))
        yield Path(name)


def _unwind(directory: str, number: int, _frame: object) -> None:
    """Exit by an exception, so that clean-up runs. A closed terminal may signal twice."""
    for each in _ENDINGS:
        signal.signal(each, signal.SIG_IGN)

    def give_up(*_: object) -> None:
        shutil.rmtree(directory, ignore_errors=True)
        os._exit(128 + number)

    # Python drops the exception if the signal happens to interrupt a finalizer.
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_SECONDS_TO_UNWIND)
    sys.exit(128 + number)


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
