"""What the gateway asks of the converting process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mailgate.convert.kinds import Kind, kind_of
from mailgate.convert.limits import MIB, Limits

_OVERLAP = 1024  # bytes, so that no secret is cut in two


@dataclass(frozen=True)
class Order:
    """One mail's attachments."""

    directory: Path
    names: Sequence[str]
    staging: Path  # for unfinished copies: on the same file system, and out of agents' sight
    redact: Callable[[str], str] | None = None  # takes out senders' secrets, if any has one
    limits: Limits = field(default_factory=Limits)

    def needed(self) -> list[str]:
        """The files that need a copy, or may hold a secret. Blocks, and raises OSError."""
        return [name for name in self.names if self._is_needed(self.directory / name)]

    def shows_secret(self, path: Path) -> bool:
        """Whether a file's bytes spell a secret, in ASCII or UTF-16."""
        if self.redact is None:
            return False
        with path.open("rb") as file:
            text = ""
            while chunk := file.read(MIB):
                text = text[-_OVERLAP:] + chunk.replace(b"\0", b"").decode("latin-1")
                if self.redact(text) != text:
                    return True
        return False

    def _is_needed(self, path: Path) -> bool:
        if not path.is_file():
            return False
        kind = kind_of(path)
        if kind is Kind.MAIL:  # it was opened as the mail was read, but its parts are encoded
            return self.redact is not None
        return kind not in (Kind.READABLE, Kind.SIGNATURE) or self.shows_secret(path)
