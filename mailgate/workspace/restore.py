"""Writes a snapshot's entries back to the disk. Blocks, and raises OSError.

Each file is replaced in one step, so doing it all again after a crash is safe. No symbolic link is
followed, since an agent may have put one where a directory was.
"""

import errno
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from mailgate.workspace.archive import Archive
from mailgate.workspace.snapshot import Entry

_UNFINISHED = ".mailgate-restoring"


def restore(archive: Archive, steps: Mapping[Path, Entry | None]) -> None:
    """Make each path what its entry says, and remove those that have none."""
    for path in sorted(steps, reverse=True):  # what a directory holds, before the directory
        _clear(path, steps[path])
    wanted = [(path, entry) for path in sorted(steps) if (entry := steps[path])]
    for path, entry in wanted:
        if not is_direct(path):
            raise OSError(errno.ELOOP, "A symbolic link is in the way", str(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.is_directory:
            path.mkdir(exist_ok=True)
            path.chmod(stat.S_IMODE(entry.mode) | stat.S_IRWXU)
        else:
            _write(archive, path, entry)
    for path, entry in reversed(wanted):  # last, because a directory may be read-only
        if entry.is_directory:
            path.chmod(stat.S_IMODE(entry.mode))


def is_direct(path: Path) -> bool:
    """Whether no directory above this path is a symbolic link."""
    return os.path.realpath(path.parent) == str(path.parent)


def _clear(path: Path, wanted: Entry | None) -> None:
    """Remove what is there, unless it can be replaced in place or is a non-empty directory."""
    if not (is_direct(path) and os.path.lexists(path)):
        return
    is_directory = stat.S_ISDIR(path.lstat().st_mode)
    if wanted and wanted.is_directory == is_directory:
        return
    if not is_directory:
        path.unlink()
    elif not any(path.iterdir()):
        path.rmdir()


def _write(archive: Archive, path: Path, entry: Entry) -> None:
    new = path.with_name(_UNFINISHED)
    new.unlink(missing_ok=True)
    content = map(archive.get, entry.chunks or ())
    try:
        if stat.S_ISLNK(entry.mode):
            new.symlink_to(os.fsdecode(b"".join(content)))
        else:
            with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.writelines(content)
                os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))
                file.flush()
                os.fsync(file.fileno())
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)
