"""The home directory: where everything is, and the lock that keeps it to one gateway."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from mailgate.config.base import ConfigError


class HomeInUse(ConfigError):
    """Another gateway has the lock."""


@dataclass(frozen=True)
class Home:
    """Settings and state of one gateway."""

    path: Path

    @classmethod
    def find(cls) -> Self:
        """`$MAILGATE_HOME`, else the platform's user data directory."""
        path = os.environ.get("MAILGATE_HOME") or platformdirs.user_data_dir("mailgate")
        return cls(Path(path).expanduser().resolve())

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def password(self) -> Path:
        """The built-in post office's generated password."""
        return self.path / "password"

    @property
    def maildir(self) -> Path:
        return self.path / "maildir"

    @property
    def threads(self) -> Path:
        """One directory for each thread that has files: attachments, a worktree."""
        return self.path / "threads"

    @property
    def scratch(self) -> Path:
        """One directory for each running turn, and for each process that waits for one."""
        return self.path / "scratch"

    def scratch_of(self, thread: int, agent: str) -> Path:
        return self.scratch / f"{thread}-{agent}"

    @property
    def snapshots(self) -> Path:
        """The files as they were around each writing turn, for `/undo`."""
        return self.path / "snapshots"

    @property
    def merges(self) -> Path:
        """The journal of each `/merge` that is under way."""
        return self.path / "merges"

    @property
    def git_settings(self) -> Path:
        """The git settings that changed during turns, which the gateway's own git ignores."""
        return self.path / "git-settings"

    @property
    def reserve(self) -> Path:
        """Room for answers that are ready when the disk is full."""
        return self.path / "reserve"

    def create(self) -> None:
        """Make the directory if need be, for its owner alone."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.path.chmod(0o700)
        except OSError as error:
            raise ConfigError(
                f"Cannot use {self.path} as mailgate's home: {error.strerror}. "
                "Set MAILGATE_HOME to a directory of your own."
            ) from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only gateway here. The kernel drops the lock if we die."""
        with (self.path / "lock").open("a+b", buffering=0) as file:
            for _ in range(5):  # `serving` holds the lock for an instant
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.02)
            else:
                raise HomeInUse(
                    f"A gateway (process {self.serving()}) already runs on {self.path}. "
                    "Stop it first, or give this one another MAILGATE_HOME."
                )
            try:
                file.truncate(0)
                file.write(str(os.getpid()).encode())
            except OSError as error:
                raise ConfigError(
                    f"Cannot write in {self.path}: {error.strerror}. Is its disk full?"
                ) from None
            yield

    def serving(self) -> str | None:
        """The process id of the gateway that runs here, if one does."""
        try:
            with (self.path / "lock").open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return file.read() or "unknown"
        except FileNotFoundError:
            pass
        return None
