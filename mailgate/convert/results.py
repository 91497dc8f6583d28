"""What became of a mail's attachments. It is kept in a file beside them, written last."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

FILE_NAME = ".copies.json"  # no attachment's name begins with a dot


@dataclass
class Result:
    """Of one attachment. Paths are relative to its directory."""

    copies: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # a sentence for each thing that is left out


def exist(directory: Path) -> bool:
    return (directory / FILE_NAME).exists()


def load(directory: Path) -> dict[str, Result]:
    """By the attachments' names. Empty if none has been converted."""
    try:
        stored = json.loads((directory / FILE_NAME).read_bytes())
        return {name: Result(**each) for name, each in stored.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def save(directory: Path, results: Mapping[str, Result], scratch: Path) -> None:
    """`scratch` is a directory on the same file system."""
    stored = {name: asdict(result) for name, result in results.items()}
    (scratch / FILE_NAME).write_text(json.dumps(stored, ensure_ascii=False, indent=1), "utf-8")
    (scratch / FILE_NAME).replace(directory / FILE_NAME)
