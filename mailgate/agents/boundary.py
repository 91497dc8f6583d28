"""What an agent may read: the one answer for its program, its sandbox and the gateway's tools.

Below `full` that is an allow-list of places, less what is hidden within them. The owner's deny
rules hold at every level. Commands need the system and the toolchains besides: see `sandbox`.
"""

import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mailgate.agents.base import TurnSpec
from mailgate.agents.deny import DenyRules
from mailgate.agents.files import credential_stores, read_exactly, within

_PACKAGE = Path(__file__).resolve().parents[1]
_START_UP = ("scripts", "pyproject.toml", "constraints.txt")  # a checkout installs and starts by


class Boundary:
    """One turn's bounds. `private` is where the agent's program keeps its login and sessions."""

    def __init__(self, turn: TurnSpec, rules: DenyRules, private: Iterable[Path] = ()) -> None:
        self.turn, self.rules = turn, rules
        self.writable = _resolved((turn.workdir, *turn.writable) if turn.agent.writes else ())
        self.places = _resolved((turn.workdir, turn.attachments, *turn.writable, *turn.readable))
        # The owner may open a credential store, such as ~/.npmrc, by naming exactly that.
        opened = set(_resolved(turn.readable)) & set(credential_stores())
        self.hidden = _resolved((*(path for path in turn.hidden if path not in opened), *private))
        # By identity, not by name: macOS finds `.SSH` too.
        self._verdicts = {_identity(path): True for path in self.places}
        self._verdicts |= {_identity(path): False for path in self.hidden}
        self._verdicts.pop(None, None)

    def allows(self, path: Path) -> bool:
        """Whether a resolved path may be read. The nearest listed place above it decides."""
        if self.rules.denies(path):
            return False
        if self.turn.agent.access == "full":
            return True
        verdicts = (self._verdicts.get(_identity(above)) for above in (path, *path.parents))
        return next((verdict for verdict in verdicts if verdict is not None), False)

    def hides(self, path: Path) -> bool:
        """Whether an entry of an allowed directory is kept back. Quicker than `allows`."""
        return self.rules.denies(path) or not self._verdicts.get(_identity(path), True)

    def locate(self, name: str | Path) -> Path:
        """Resolve a name that the agent gave. Raises PermissionError if it is out of bounds."""
        named = self.turn.workdir / name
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
        """The parts of the writable places that hold the running gateway's own code."""
        code = _own_code()
        inside = [path for path in code if within(path, self.writable)]
        return _resolved((*inside, *(place for place in self.writable if within(place, code))))

    def describe(self) -> str:
        """The bounds in words, for the agent."""
        turn = self.turn
        places = ["your directory", "the thread's attachments"]
        places += map(str, (*turn.writable, *turn.readable))
        text = f"You can read only {', '.join(places)}."
        if turn.agent.writes:
            text += " Commands also see the system and the toolchains; all else looks absent."
        return (
            f"{text} If you need more, tell the sender that adding the path to the project's "
            "`readable` in mailgate's config opens it."
        )


def _own_code() -> list[Path]:
    """What the gateway runs now or at its next start, and so could use to lift every limit."""
    paths = [_PACKAGE, Path(sys.executable), Path(site.getusersitepackages())]
    paths += [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
    if sys.prefix != sys.base_prefix:
        paths.append(Path(sys.prefix))
    if (_PACKAGE.parent / "pyproject.toml").exists():
        paths += [_PACKAGE.parent / name for name in _START_UP]
    return [path for path in _resolved(paths) if path.exists()]


def _resolved(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(Path(os.path.realpath(path)) for path in paths))


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return None
