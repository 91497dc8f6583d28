"""Decides what an agent may read and write, for its program, sandbox and the gateway's tools.

Below `full` that is an allow-list of places, less what is hidden within them. The owner's deny
rules hold at every level. Commands need the system and the toolchains besides: see `sandbox`.
"""

import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path

from mailgate.agents import git_config
from mailgate.agents.base import TurnSpec
from mailgate.agents.deny import DenyRules
from mailgate.agents.files import credential_stores, find_named, read_exactly, within

_PACKAGE = Path(__file__).resolve().parents[1]
_START_UP = ("scripts", "pyproject.toml", "constraints.txt")  # install and start a checkout
SETTINGS_DIRECTORIES = (".claude", ".codex")
DEPENDENCIES = (".venv", "venv", "node_modules")


class Boundary:
    """One turn's bounds. `private` is where the agent's program keeps its login and sessions."""

    def __init__(self, spec: TurnSpec, rules: DenyRules, private: Iterable[Path] = ()) -> None:
        self.spec, self.rules = spec, rules
        writable = _resolved((spec.workdir, *spec.writable) if spec.agent.writes else ())
        self.writable = [path for path in writable if not rules.denies(path)]
        own = (spec.workdir, spec.attachments, *spec.copies)
        self.places = _resolved((*own, *spec.writable, *spec.readable))
        # The owner may open a credential store, such as ~/.npmrc, by naming exactly that.
        opened = set(_resolved(spec.readable)) & set(credential_stores() if spec.readable else ())
        self.hidden = _resolved((*(path for path in spec.hidden if path not in opened), *private))
        # The places may hold other projects, each with its own repository and settings.
        searched = self.places if spec.agent.access != "full" else []
        names = (".git", *SETTINGS_DIRECTORIES)
        nested = [path for place in searched for path in find_named(place, names, self.hidden)]
        self._nested_settings = [path for path in nested if path.name != ".git"]
        # Git's settings files that hold a credential, with the content that git may see.
        found = git_config.with_credentials(searched, (p for p in nested if p.name == ".git"))
        self.masked = {file: found[file] for file in found if not rules.denies(file)}
        self.hidden += self.masked
        # Keyed by inode, since on macOS `.SSH` is another name for `.ssh`.
        self._readable = {_inode(path): True for path in self.places}
        self._readable |= {_inode(path): False for path in self.hidden}
        self._readable.pop(None, None)

    def allows(self, path: Path) -> bool:
        """Whether a resolved path may be read. The nearest listed place above it decides."""
        if self.rules.denies(path) or path in self.masked:  # git may have replaced its inode
            return False
        if self.spec.agent.access == "full":
            return True
        listed = (self._readable.get(_inode(above)) for above in (path, *path.parents))
        return next((readable for readable in listed if readable is not None), False)

    def hides(self, path: Path) -> bool:
        """Whether an entry of an allowed directory is hidden. Quicker than `allows`."""
        hidden = path in self.masked or not self._readable.get(_inode(path), True)
        return hidden or self.rules.denies(path)

    def locate(self, name: str | Path) -> Path:
        """Resolve a name that the agent gave. Raises PermissionError if it is out of bounds."""
        named = self.spec.workdir / name
        path = Path(os.path.realpath(named))
        if self.rules.denies(Path(os.path.normpath(named))) or self.rules.denies(path):
            raise PermissionError(f"{name} is denied by the owner's settings")
        if not self.allows(path):
            raise PermissionError(f"{name} is outside your directories")
        return path

    def read(self, name: str | Path, limit: int) -> bytes:
        """Read a file on the agent's behalf. Raises OSError, also for one out of bounds."""
        return read_exactly(self.locate(name), limit)

    def read_only(self) -> list[Path]:
        """What must not change within the writable places: deny rules, and the gateway's code."""
        code = _own_code()
        kept = [*code, *self.spec.protected, *filter(os.path.exists, self.rules.sources)]
        kept += [place / name for place, name in product(self.writable, SETTINGS_DIRECTORIES)]
        kept += self._nested_settings
        inside = [path for path in _resolved(kept) if within(path, self.writable)]
        return _resolved((*inside, *(place for place in self.writable if within(place, code))))

    def describe(self) -> str:
        """The bounds in words, for the agent."""
        spec = self.spec
        places = ["your directory", "the thread's attachments", "your skills"]
        places += map(str, (*spec.writable, *spec.readable))
        text = f"You can read only {', '.join(places)}."
        if spec.agent.writes:
            text += " Commands also see the system and the toolchains; all else looks absent."
        return (
            f"{text} If you need more, tell the sender that adding the path to the project's "
            "`readable` in mailgate's config opens it."
        )


def _own_code() -> list[Path]:
    """The code that the gateway runs. An agent that changed it could lift every limit."""
    paths = [_PACKAGE, Path(sys.executable), Path(site.getusersitepackages())]
    paths += [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
    if sys.prefix != sys.base_prefix:
        paths.append(Path(sys.prefix))
    if (_PACKAGE.parent / "pyproject.toml").exists():
        paths += [_PACKAGE.parent / name for name in _START_UP]
    return [path for path in _resolved(paths) if path.exists()]


def _resolved(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(Path(os.path.realpath(path)) for path in paths))


def _inode(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return None
