"""Writing that survives a crash or a power cut."""

import os
import tempfile
from pathlib import Path


def write_private(path: Path, text: str) -> None:
    """Replace a file whole or not at all, readable by its owner alone."""
    path = path.resolve()
    descriptor, new = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    try:
        with open(descriptor, "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(descriptor)
        os.replace(new, path)
    except OSError as error:
        os.unlink(new)
        raise OSError(error.errno, error.strerror, str(path)) from None
    sync(path.parent)


def sync(*directories: Path) -> None:
    for directory in directories:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def version_of(path: Path) -> object:
    """A value that differs after any change to the file. Take it before reading."""
    try:
        stat = path.stat()
    except OSError:
        return "missing"
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
