"""Hearing from the kernel that a folder's files changed: inotify on Linux, kqueue on macOS.

`descriptor` becomes readable on a change, ours included. `touched` never blocks, and names the
files as far as the kernel does; None means that it lost count.
"""

import os
import select
import struct
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

if sys.platform == "linux":
    import ctypes

    _libc = ctypes.CDLL(None, use_errno=True)
    _MOVED_CREATED_DELETED = 0x40 | 0x80 | 0x100 | 0x200
    _EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name

    def _checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    class Watch:
        def __init__(self, folder: Path) -> None:
            self._parts = {}
            with ExitStack() as stack:
                self.descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
                stack.callback(os.close, self.descriptor)
                for part in ("new", "cur"):
                    path = bytes(folder / part)
                    number = _libc.inotify_add_watch(self.descriptor, path, _MOVED_CREATED_DELETED)
                    self._parts[_checked(number)] = part
                self.close = stack.pop_all().close

        def touched(self) -> set[str] | None:
            events = bytearray()
            with suppress(BlockingIOError):
                while True:
                    events += os.read(self.descriptor, 65536)
            files, at = set(), 0
            while at < len(events):
                number, _, _, length = _EVENT.unpack_from(events, at)
                if not length:  # the queue overflowed, or a directory is gone
                    return None
                at += _EVENT.size + length
                name = os.fsdecode(bytes(events[at - length : at]).rstrip(b"\0"))
                files.add(f"{self._parts[number]}/{name}")
            return files

else:

    class Watch:
        def __init__(self, folder: Path) -> None:
            with ExitStack() as stack:
                self._queue = select.kqueue()
                stack.callback(self._queue.close)
                self.descriptor = self._queue.fileno()
                for part in ("new", "cur"):
                    directory = os.open(folder / part, os.O_RDONLY)
                    stack.callback(os.close, directory)
                    how = select.KQ_EV_ADD | select.KQ_EV_CLEAR
                    event = select.kevent(
                        directory, select.KQ_FILTER_VNODE, how, select.KQ_NOTE_WRITE
                    )
                    self._queue.control([event], 0)
                self.close = stack.pop_all().close

        def touched(self) -> set[str] | None:
            self._queue.control(None, 2, 0)
            return set()  # the directories' times tell, and here they are exact enough
