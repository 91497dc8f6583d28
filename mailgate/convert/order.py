"""What the gateway asks of the converting process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mailgate.convert.limits import Limits


@dataclass(frozen=True)
class Order:
    """One mail's attachments."""

    directory: Path
    names: Sequence[str]
    staging: Path  # for unfinished copies: on the same file system, and out of agents' sight
    redact: Callable[[str], str] = str
    limits: Limits = field(default_factory=Limits)
