"""Reports changes to a folder's files, so that an idling client hears of other programs' work.

watchfiles reports late and can drop an event, so a report is only a hint to look at the folder.
Commands do not wait for one: `Folder.refresh` compares the directories' times.
"""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

import structlog

log = structlog.get_logger()
logging.getLogger("watchfiles").setLevel(logging.WARNING)  # it logs every change

STEP_MS = 100  # watchfiles wakes this often, and reports a change within two steps
RETRY_SECONDS = 60


class Watch:
    """A thread that calls `changed` with file names such as `new/KEY`, ours included."""

    def __init__(self, folder: Path, changed: Callable[[list[str]], None]) -> None:
        self._folder, self._changed = folder, changed
        self._closed = threading.Event()
        self._watching = False
        threading.Thread(target=self._run, name="maildir-watch").start()

    def close(self) -> None:
        """End the thread within one step, without waiting for it."""
        self._closed.set()

    def is_set(self) -> bool:
        """Tell watchfiles whether to stop. Its first call also shows that watching has begun."""
        if not self._watching:
            self._watching = True
            self._changed([])  # a change before this moment has no event
        return self._closed.is_set()

    def _run(self) -> None:
        import watchfiles

        while not self._closed.is_set():
            self._watching = False
            try:
                for changes in watchfiles.watch(
                    self._folder / "new",
                    self._folder / "cur",
                    watch_filter=lambda _, path: Path(path).parent.name in ("new", "cur"),
                    debounce=0,
                    step=STEP_MS,
                    stop_event=self,
                    rust_timeout=0,
                    force_polling=False,  # polling would list the folder again and again
                    recursive=False,
                ):
                    self._changed(["/".join(Path(path).parts[-2:]) for _, path in changes])
            except (OSError, RuntimeError) as error:  # for example, no inotify watch is left
                log.warning("other programs' changes show only at the next command", why=str(error))
                self._closed.wait(RETRY_SECONDS)
