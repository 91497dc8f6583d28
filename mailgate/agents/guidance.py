"""The owner's instruction files and skills, read by the gateway on a confined agent's behalf.

A confined program cannot be left to load them: with them come hooks and settings that act outside
its sandbox. A project's files may be an agent's or a stranger's work, so a link or an import in
them leads only to what the agent could read anyway, or to the project's own Markdown.
All calls block.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from mailgate.agents.base import TurnSpec
from mailgate.agents.boundary import Boundary
from mailgate.agents.deny import project_directories
from mailgate.agents.files import read_exactly, within

MAX_GUIDANCE = 256 * 1024  # bytes of one file
MAX_SEARCHED = 20_000  # entries below a directory of rules, commands or subagents
MAX_IMPORT_DEPTH = 5  # as in Claude Code

_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT = re.compile(r"(?<!\S)@(\S*[^\s.,;:)])")


class Guidance:
    """`config` is the program's own directory, such as ~/.claude."""

    def __init__(self, boundary: Boundary, config: Path) -> None:
        self.boundary, self.config = boundary, config
        spec = boundary.spec
        self._projects = [path.resolve() for path in (*project_directories(spec), *spec.writable)]
        self._home = spec.agent.env.get("HOME") or str(Path.home())
        self.notes: list[str] = []  # for the sender

    def locate(self, path: Path, importer: Path | None = None) -> Path:
        """The real path of a file that may be passed on to the agent. Raises OSError."""
        real, boundary = Path(os.path.realpath(path, strict=True)), self.boundary
        if boundary.rules.denies(path) or boundary.rules.denies(real):
            raise PermissionError(f"{path} is denied by the owner's settings")
        if boundary.allows(real):
            return real
        if any(map(self._is_in_project, (*_links_in(path), *filter(None, [importer])))):
            allowed = self._is_in_project(real) and real.suffix == ".md"
            allowed = allowed and not within(real, boundary.hidden)
        elif real.is_relative_to(self.config):  # the login and the sessions are there too
            allowed = real.suffix == ".md" or real.is_relative_to(self.config / "skills")
        else:
            allowed = not within(real, boundary.hidden)
        if not allowed:
            raise PermissionError(f"{path} leads outside the agent's directories")
        return real

    def text(self, path: Path, importer: Path | None = None) -> str:
        """Raises OSError."""
        data = read_exactly(self.locate(path, importer), MAX_GUIDANCE)
        return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")

    def instructions(self, paths: Iterable[Path], *, imports: bool) -> str:
        """Those of these files that exist, each once and under a heading."""
        depth = MAX_IMPORT_DEPTH if imports else 0
        seen: set[Path] = set()
        return "\n\n".join(part for path in paths for part in self._load(path, None, depth, seen))

    def _load(
        self, path: Path, importer: Path | None, depth: int, seen: set[Path]
    ) -> Iterator[str]:
        if not os.path.isfile(path) or (real := path.resolve()) in seen:
            return
        try:
            text = self.text(path, importer)
        except OSError as error:
            self.notes.append(f"Not given to the agent: {error}")
            return
        seen.add(real)
        if text.strip():
            yield f"# Instructions from {path}\n\n{text.strip()}"
        for name in _IMPORT.findall(_CODE.sub("", text)) if depth else ():
            named = real.parent / re.sub("^~(?=/)", lambda _: self._home, name)
            # Whatever a project's file has led to counts as the project's too.
            source = real if self._is_in_project(real) else importer
            yield from self._load(named, source, depth - 1, seen)

    def _is_in_project(self, path: Path) -> bool:
        return within(path, self._projects) and not path.is_relative_to(self.config)


def in_project(spec: TurnSpec, pattern: str, below: Path = Path()) -> list[Path]:
    """The project's files that match. A worktree lacks those that the owner has not committed."""
    found: dict[Path, Path] = {}
    for directory in filter(None, (spec.checkout, spec.workdir)):
        found |= {
            path.relative_to(directory): path for path in matching(directory / below, pattern)
        }
    return list(found.values())


def matching(directory: Path, pattern: str) -> list[Path]:
    """The files that match. An empty one is a sandbox's placeholder, or says nothing."""
    found = []
    top, any_depth, name = pattern.partition("/**/")
    with suppress(OSError):
        if any_depth:  # `glob` would pass over a linked directory
            below = islice(walk(directory / top), MAX_SEARCHED)
            paths: Iterable[Path] = (path for path in below if path.match(name))
        else:
            paths = directory.glob(pattern)
        for path in paths:
            if os.path.isfile(path) and path.stat().st_size:
                found.append(path)
    return sorted(found)


def walk(top: Path, enters: Callable[[Path], bool] = lambda path: True) -> Iterator[Path]:
    """Every entry below a directory, also through links, but not round a loop of them."""
    for parent, directories, files in os.walk(top, followlinks=True):
        here = Path(parent)
        yield from (here / name for name in sorted((*files, *directories)))
        above = {path.resolve() for path in (here, *here.parents)}
        paths = (here / name for name in sorted(directories))
        directories[:] = [p.name for p in paths if p.resolve() not in above and enters(p)]


def _links_in(path: Path) -> Iterator[Path]:
    """Where each symbolic link lies that is followed to reach a path which exists."""
    for part in (path, *path.parents):
        if part.is_symlink():
            directory = part.parent.resolve()
            yield directory / part.name
            yield from _links_in(directory / part.readlink())
