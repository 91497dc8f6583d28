"""Read-only file tools for an agent that would otherwise need a shell to read.

The arguments are the model's and are not trusted. Only what the turn's boundary allows can be
read. The calls block, so they belong in a thread. A search is for plain words: a regular
expression could hold the whole gateway for minutes.
"""

import base64
import io
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from mailgate.agents.boundary import Boundary

MAX_RESULT = 40_000  # characters
MAX_LINE = 8_000  # bytes; a longer line is shown in parts
MAX_FILE = 64 * 1024 * 1024
MAX_IMAGE = 20 * 1024 * 1024
MAX_FILES = 200_000  # looked at in one call
MAX_SEARCHED = 512 * 1024 * 1024

_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_SKIPPED = frozenset({".git", ".hg", ".venv", "node_modules", "__pycache__"})  # unless named


class ToolError(Exception):
    """The call cannot be served. The text is for the model."""


@dataclass(frozen=True)
class Image:
    url: str  # a data: URL


class _Read(BaseModel):
    """Read a text file, with line numbers, or look at an image."""

    path: str
    first_line: PositiveInt = 1


class _List(BaseModel):
    """List the files below a directory. `pattern` is a glob such as *.py."""

    path: str = "."
    pattern: str = "*"


class _Search(_List):
    """Find the lines that hold any of `texts` (plain text, any case) in the files below `path`."""

    texts: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1, max_length=20)


TOOLS: dict[str, type[_Read | _List]] = {
    "read_file": _Read,
    "list_files": _List,
    "search_files": _Search,
}


class Reader:
    """The tools for one turn."""

    def __init__(self, boundary: Boundary) -> None:
        self._boundary = boundary
        self._workdir = boundary.spec.workdir.resolve()

    def call(self, tool: str, arguments: Any) -> str | Image:
        """Serve a call to one of TOOLS. Raises ToolError."""
        try:
            asked = TOOLS[tool].model_validate(arguments)
            path = self._boundary.locate(asked.path)
            if isinstance(asked, _Read):
                return self._read(path, asked.first_line)
            files = self._files(path, asked.pattern)
            if isinstance(asked, _Search):
                return _bounded(self._search(files, asked.texts))
            return _bounded(map(self._name, files))
        except ValidationError as error:
            fault = error.errors()[0]
            raise ToolError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
        except (OSError, ValueError) as error:
            raise ToolError(getattr(error, "strerror", None) or str(error)) from None

    def _name(self, path: Path) -> str:
        name = str(path).removeprefix(f"{self._workdir}/")
        return os.fsencode(name).decode(errors="replace")

    def _read(self, path: Path, first_line: int) -> str | Image:
        if kind := _IMAGES.get(path.suffix.lower()):
            data = self._boundary.read(path, MAX_IMAGE)
            return Image(f"data:image/{kind};base64,{base64.b64encode(data).decode()}")
        lines = islice(self._lines(path), first_line - 1, None)
        return _bounded(f"{number}\t{line}" for number, line in lines)

    def _lines(self, path: Path) -> Iterator[tuple[int, str]]:
        file = io.BytesIO(self._boundary.read(path, MAX_FILE))
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), b""), 1):
            if b"\0" in line:
                raise ToolError("That is not a text file.")
            yield number, line.decode(errors="replace").rstrip("\r\n")

    def _files(self, top: Path, pattern: str) -> Iterator[Path]:
        if not stat.S_ISDIR(top.stat().st_mode):
            yield top
            return
        glob, seen, hides = pattern.replace("**/", "*"), 0, self._boundary.hides
        for directory, below, names in os.walk(top):
            here = Path(directory)
            below[:] = sorted(n for n in below if n not in _SKIPPED and not hides(here / n))
            if (seen := seen + len(names)) > MAX_FILES:
                raise ToolError(f"There are over {MAX_FILES} files. Name a smaller directory.")
            for path in (here / name for name in sorted(names)):
                spellings = (path.name, str(path.relative_to(top)))
                if any(fnmatchcase(name, glob) for name in spellings) and not hides(path):
                    yield path

    def _search(self, files: Iterable[Path], texts: list[str]) -> Iterator[str]:
        wanted, searched = [text.casefold() for text in texts], 0
        for path in files:
            with suppress(OSError, ToolError):
                for number, line in self._lines(path):
                    if (searched := searched + len(line) + 1) > MAX_SEARCHED:
                        yield "[Stopped here: too much to search. Name a smaller directory.]"
                        return
                    folded = line.casefold()
                    if any(text in folded for text in wanted):
                        yield f"{self._name(path)}:{number}:{line[:300]}"


def _bounded(lines: Iterable[str]) -> str:
    kept, size = [], 0
    for line in lines:
        if (size := size + len(line) + 1) > MAX_RESULT:
            kept.append("[There is more. Go on from here with first_line, or ask for less.]")
            break
        kept.append(line)
    return "\n".join(kept) or "[Nothing.]"
