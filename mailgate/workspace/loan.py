"""Lends one file to an agent that may not see the directory around it. Blocks.

The agent works on a copy. Sandboxes cannot open a single file well, because editors save by
making a new file beside it.
"""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mailgate.agents.files import read_exactly
from mailgate.workspace.undo import MAX_MERGED, merge_text


@dataclass(frozen=True)
class Loan:
    original: Path
    desk: Path  # the agent's directory

    @property
    def copy(self) -> Path:
        return self.desk / self.original.name

    @property
    def _base(self) -> Path:
        """The content that the original and the copy last had in common."""
        return self.desk.with_name("lent")

    def lend(self) -> None:
        """Bring the copy up to date with the original. Raises OSError."""
        if self.original.exists():
            content = read_exactly(self.original, MAX_MERGED)
            base, copied = _read(self._base), _read(self.copy)
            being_edited = None not in (base, copied) and base != copied  # by another agent
            if not being_edited and (content, content) != (base, copied):
                self._update_copy(content)

    def take_back(self) -> str:
        """Merge the copy's changes into the original. Returns why that failed, if it did."""
        base, changed = _read(self._base), _read(self.copy)
        if base is None or changed == base:
            return ""
        if changed is None:
            self._base.unlink()
            return f"The agent removed its copy. {self.original} is as it was."
        if (current := _read(self.original)) is None:
            return f"Only the agent's copy has changed: {self.original} is no longer there."
        merged = changed if current == base else merge_text(current, base, changed)
        if merged is None:
            self._base.unlink()
            return f"{self.original} was not changed: you have edited the same lines meanwhile."
        try:
            _replace(self.original, merged)
            self._update_copy(merged)
        except OSError as error:
            return f"{self.original} could not be changed: {error.strerror}."
        return ""

    def others(self) -> str:
        """A note for the sender if the agent has made other files beside its copy; else empty."""
        if not self.desk.is_dir() or all(path == self.copy for path in self.desk.iterdir()):
            return ""
        return f"Only {self.original.name} reaches your directory. Other files are in {self.desk}."

    def _update_copy(self, content: bytes) -> None:
        """Give the agent this content, and record it as the base of the next merge."""
        self.desk.mkdir(parents=True, exist_ok=True)
        _replace(self.copy, content)
        _replace(self._base, content)


def _read(path: Path) -> bytes | None:
    try:
        return read_exactly(path, MAX_MERGED)
    except OSError:
        return None


def _replace(path: Path, content: bytes) -> None:
    """Write a file in one step, keeping its mode and following no link."""
    descriptor, new = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if path.is_file() and not path.is_symlink():
            shutil.copymode(path, new)
        os.replace(new, path)
    finally:
        Path(new).unlink(missing_ok=True)
