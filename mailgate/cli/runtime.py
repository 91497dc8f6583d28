"""Settings of the interpreter and the C library for a process that serves mail for months."""

import ctypes
import gc
import sys

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # mallopt(3)


def tune() -> None:
    """Call this before any thread starts."""
    # The loop gives up the GIL at each system call. At the usual 5 ms to get it back from a thread
    # that reads a mail, one command would take a tenth of a second.
    sys.setswitchinterval(0.0003)
    # A finished turn is a reference cycle that holds its mails. By default it is collected only
    # hundreds of turns later.
    gc.set_threshold(700, 2, 2)
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # Left alone, glibc raises this limit to the size of the largest mail so far, and then keeps
        # such mails' memory for good, in a heap for each thread.
        mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
        mallopt(_M_ARENA_MAX, 1)
