"""Where a thread's files are, under the gateway's home."""

from dataclasses import dataclass
from pathlib import Path

from mailgate.config.home import Home


@dataclass(frozen=True)
class ThreadPaths:
    home: Home
    token: str

    @property
    def top(self) -> Path:
        return self.home.threads / self.token

    @property
    def attachments(self) -> Path:
        return self.top / "attachments"

    @property
    def unsearched(self) -> Path:
        """Attachments that agents may not see until they have been searched for secrets."""
        return self.top / "unsearched"

    @property
    def converting(self) -> Path:
        """Unfinished copies of attachments."""
        return self.top / "converting"

    @property
    def refused(self) -> Path:
        """For mails of ours that a server took only in short."""
        return self.top / "refused"

    @property
    def desk(self) -> Path:
        """The working directory of an agent that has no other."""
        return self.top / "desk"

    @property
    def worktree(self) -> Path:
        return self.top / "worktree"
