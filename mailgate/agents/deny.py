"""The owner's deny rules, in one form for both agent programs.

Each back end's `rules` module reads its program's settings into these. The gateway's own tools
check them, and the sandbox hides the files that they match. Unreadable settings raise Failure.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mailgate.agents.base import Failure, TurnSpec
from mailgate.agents.files import hidden_in, read_exactly, within
from mailgate.agents.repository import top_of
from mailgate.config.settings import Agent

MAX_SETTINGS = 4 * 1024 * 1024

_TOKEN = re.compile(r"/\*\*(?=/|$)|\\.|\[[!^]?\]?[^\]/]*\]|.", re.DOTALL)
_WILDCARDS = {"/**": "(?:/.*)?", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class _Pattern:
    glob: str
    regex: re.Pattern[str]
    spared: list[Path]
    exceptions: list[re.Pattern[str]]

    def covers(self, path: Path) -> bool:
        if not (matched := self.regex.match(str(path))) or within(path, self.spared):
            return False
        return not any(exception.fullmatch(matched[0]) for exception in self.exceptions)


class Globs:
    """Absolute patterns in gitignore's syntax. Each also covers all below what it matches."""

    def __init__(self) -> None:
        self._patterns: list[_Pattern] = []

    def add(
        self, globs: Iterable[str], exempt: Sequence[Path] = (), unless: Iterable[str] = ()
    ) -> None:
        """Add patterns. One that covers a whole `exempt` directory does not apply within it.

        `unless` has their exceptions. As in git, those open nothing in a matched directory.
        """
        exceptions = [_compile(each) for glob in unless for each in (glob, os.path.realpath(glob))]
        for glob in globs:
            for spelling in {glob, os.path.realpath(glob)}:  # it may lead through a link
                pattern = _compile(spelling)
                spared = [place for place in exempt if pattern.match(str(place))]
                self._patterns.append(_Pattern(spelling, pattern, spared, exceptions))

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def match(self, path: Path) -> bool:
        return any(pattern.covers(path) for pattern in self._patterns)

    def find(self, directories: Iterable[Path]) -> set[Path]:
        """The existing matches: those named outright, and those in `directories`. Blocks."""
        starts = {Path(re.sub(r"[^/]*[*?\[\\].*", "", each.glob)) for each in self._patterns}
        found = {path for path in starts if self.match(path) and os.path.exists(path)}
        for top in directories:
            for directory, below, names in os.walk(top):
                here = Path(directory)
                if within(here, starts) or hidden_in(here, starts):
                    found.update(filter(self.match, (here / n for n in (*below, *names))))
                    below[:] = [name for name in below if here / name not in found]
                else:
                    below.clear()
        return {Path(os.path.realpath(path)) for path in found}


@dataclass
class DenyRules:
    """What one turn may not do. `forbids` tests a shell command, and may block."""

    forbids: Callable[[str], bool]
    no_read: Globs = field(default_factory=Globs)
    no_write: Globs = field(default_factory=Globs)
    sources: list[Path] = field(default_factory=list)  # the files that can state these rules

    def denies(self, path: Path) -> bool:
        return self.no_read.match(path)


def is_glob(path: str) -> bool:
    return bool(set(path) & set("*?[]"))


def as_glob(path: Path) -> str:
    """A path as a sandbox takes it. Neither has an escape for brackets, so `?` stands in."""
    return re.sub(r"[\[\]*]", "?", str(path))


def user_directory(agent: Agent, variable: str, name: str) -> Path:
    """Where a program keeps the owner's settings: at `variable`, or at `name` in the home."""
    env = os.environ | agent.env
    return Path(env.get(variable) or Path(env.get("HOME", "~"), name)).expanduser().resolve()


def _compile(glob: str) -> re.Pattern[str]:
    parts = []
    for token in _TOKEN.findall(glob.rstrip("/")):
        if token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif token.startswith("[") and len(token) > 2:
            parts.append(_character_class(token[1:-1]))
        else:
            parts.append(re.escape(token[-1]))
    return re.compile("".join(parts) + "(?:/|$)", re.IGNORECASE | re.DOTALL)


def _character_class(members: str) -> str:
    negation = "^" if members[0] in "!^" else ""
    listed = re.escape(members[len(negation) :]).replace(r"\-", "-")
    try:
        return re.compile(f"[{negation}{listed}]").pattern
    except re.error:  # such as [z-a]; denying too much is the safe way to misread it
        return "[^/]"


def project_directories(spec: TurnSpec) -> Iterator[Path]:
    """Where a project's settings lie. A worktree lacks those that the owner has not committed."""
    for directory in filter(None, (spec.workdir, spec.checkout)):
        yield directory
        if (top := top_of(directory)) and top != directory:
            yield top


def in_worktree(glob: str, spec: TurnSpec) -> str:
    """A glob for files of the owner's checkout, moved to their copies in the thread's worktree."""
    if spec.checkout:
        checkout, worktree = top_of(spec.checkout), top_of(spec.workdir)
        if checkout and worktree and Path(real := os.path.realpath(glob)).is_relative_to(checkout):
            return str(worktree / Path(real).relative_to(checkout))
    return glob


def read_settings(path: Path) -> str:
    """The text of a file that may hold deny rules; empty if there is none. Raises Failure."""
    try:
        return read_exactly(Path(os.path.realpath(path)), MAX_SETTINGS).decode("utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except (OSError, UnicodeError) as error:
        raise unreadable(path, str(error)) from None


def unreadable(path: Path, detail: str) -> Failure:
    """The failure for a faulty settings file. A turn must not run without its rules."""
    cause = f"The deny rules in {path} could not be read, so nothing was run."
    return Failure(cause, "Correct or remove that file.", detail)
