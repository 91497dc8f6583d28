"""What sandboxed commands see, whichever program's sandbox it is.

That is the turn's boundary, the system, the toolchains and the project's repository. The owner's
git settings and caches are not among them, so commands get stand-ins. All calls block.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from mailgate.agents.boundary import Boundary
from mailgate.agents.files import hidden_in, read_exactly, within
from mailgate.agents.git import GitError, global_settings
from mailgate.agents.repository import repository_of
from mailgate.agents.toolchains import SYSTEM, Toolchains, private_system_files

MAX_UNTRACKED = 500  # entries to hide in the rest of a repository; each costs every command a mount

_DEPENDENCIES = (".venv", "venv", "node_modules")
_SHELL_PROFILES = (".profile", ".bashrc", ".bash_profile", ".zshenv", ".zprofile", ".zshrc")
# How to make and show commits. The rest can hold credentials, or needs files that are not there.
_GIT_SETTINGS = re.compile(
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|safe\.directory"
    r"|core\.(autocrlf|eol|safecrlf|whitespace|quotepath)|filter\.lfs\..*"
    r"|(diff|merge|pull|rebase|status|log)\.[^.]*"
)
_MAX_GIT_FILE = 256 * 1024
# Root may write to a read-only directory. So its shell starts again without that capability.
_WITHOUT_OVERRIDE = """drop="setpriv --bounding-set=-dac_override --inh-caps=-dac_override"
if [ -w {sealed} ] && [ -n "${{BASH_EXECUTION_STRING-}}" ] && $drop test ! -w {sealed} 2>/dev/null
then exec $drop "$BASH" -c "$BASH_EXECUTION_STRING"; fi
unset drop"""


class Sandbox:
    """One turn's view of the machine.

    `temp` is the turn's own directory, which commands can read. `more` is what the agent's
    program needs them to read, also if that is within a hidden place.
    """

    def __init__(
        self, boundary: Boundary, env: Mapping[str, str], temp: Path, more: Iterable[Path] = ()
    ) -> None:
        self._boundary, self._env, self._temp = boundary, env, temp
        self._home = Path(env.get("HOME") or Path.home())
        self._workdir = boundary.turn.workdir.resolve()
        repository, untracked = self._repository()
        extra = [path for path in (*self._toolchains(), *repository) if self._may_open(path)]
        system = [path for path in SYSTEM if path.exists()]
        own = [path for path in (*boundary.places, temp, *more) if path.exists()]
        own = [path for path in own if not boundary.rules.denies(path)]
        # A shell profile may export keys.
        profiles = [self._home.resolve() / name for name in _SHELL_PROFILES]
        secret = {*boundary.hidden, *private_system_files(), *untracked, *profiles}
        secret = {path for path in secret if path.exists() and not path.is_symlink()}
        # Each lies directly in one of the other kind. The nearest above a file decides.
        self.readable, self.hidden = _alternating({*system, *extra, *own} - secret, secret)

    def environment(self, cache: Path, ignored: Iterable[str] = ()) -> dict[str, str]:
        """Variables for the stand-ins. `cache` is writable; `ignored` has patterns for git."""
        env = {"GIT_CONFIG_GLOBAL": str(self._copy_git_settings(ignored))}
        writable = self._boundary.writable
        usual = Path(os.path.realpath(self._env.get("XDG_CACHE_HOME") or self._home / ".cache"))
        if not within(usual, writable):
            env["XDG_CACHE_HOME"] = str(cache)
            cache.mkdir(parents=True, exist_ok=True)
            for place in self._boundary.places:
                if place.parent == usual:  # one that the owner has opened, such as ~/.cache/uv
                    with suppress(FileExistsError):
                        (cache / place.name).symlink_to(place)
        if not within((self._home / ".npm").resolve(), writable):
            env["npm_config_cache"] = str(cache / "npm")
            env["npm_config_update_notifier"] = "false"  # a new cache would check in every turn
        return env

    def seal(self) -> str:
        """Shell lines that make a write outside the allowed places fail.

        On Linux, empty directories in memory stand in for all that is not readable. A write there
        would succeed, and be gone after the command.
        """
        if sys.platform != "linux":
            return ""
        around = {above for path in (*self.readable, self._home / "x") for above in path.parents}
        around |= set(Path("/").iterdir()) - {Path("/dev"), Path("/proc")}
        real = (*self.readable, *self._boundary.writable)
        empty = [p for p in around if p.is_dir() and p.resolve() == p and not within(p, real)]
        # Outside the sandbox this would lock the real directories, so it first proves where it is.
        shown, unseen = self._temp / "shown", self._boundary.turn.scratch / "unseen"
        shown.touch()
        unseen.touch()
        inside = f"[ -e {shlex.quote(str(shown))} ] && [ ! -e {shlex.quote(str(unseen))} ]"
        names = shlex.join(map(str, sorted(empty)))
        lines = [f"if {inside}; then", f"command -p chmod a-w {names} 2>/dev/null || :"]
        if os.getuid() == 0:
            lines.append(_WITHOUT_OVERRIDE.format(sealed=shlex.quote(str(self._temp.parent))))
        return "\n".join((*lines, "fi", ""))

    def _toolchains(self) -> Iterator[Path]:
        toolchains = Toolchains(self._env, self._boundary.writable)
        found = set(toolchains.on_path())
        # A worktree's `setup` may have linked to the dependencies in the owner's checkout.
        checkout = self._boundary.turn.checkout
        if checkout:
            found |= {checkout / n for n in _DEPENDENCIES if not (checkout / n).is_symlink()}
        for pattern in ("pyvenv.cfg", "*/pyvenv.cfg", "*/*/pyvenv.cfg"):
            for process_tag in self._workdir.glob(pattern):
                found.update(toolchains.interpreter(process_tag.parent))
        for path in found:
            yield from (path, Path(os.path.realpath(path)))

    def _may_open(self, path: Path) -> bool:
        real, boundary = Path(os.path.realpath(path)), self._boundary
        if not real.exists() or boundary.rules.denies(real):
            return False
        if real != path and hidden_in(real, boundary.hidden):  # they are hidden by one name only
            return False
        is_own_worktree = boundary.turn.checkout and self._workdir.is_relative_to(real)
        return bool(is_own_worktree) or not within(real, boundary.hidden)

    def _repository(self) -> tuple[list[Path], list[Path]]:
        """What git needs beyond the working directory, and what to hide within that.

        Where the project is a part of a repository, git would take the other parts for deleted.
        So their tracked files are shown, which the history holds anyway, and no untracked ones.
        """
        if not (repository := repository_of(self._workdir, self._boundary.places)):
            return [], []
        git = repository.git
        if git.top == self._workdir or self._boundary.turn.checkout:
            return [git.top, repository.common], []
        if within(self._workdir, hidden_in(git.top, self._boundary.hidden)):
            return [], []  # a directory of the gateway's, whose home lies in some repository
        try:
            names = git.names("ls-files", "-z", "--others", "--directory")
        except GitError:
            return [], []
        untracked = [
            path
            for path in (git.top / name for name in names)
            if path.name not in (*_DEPENDENCIES, "__pycache__")
            if not within(path, self._boundary.places)
        ]
        return (
            ([], [])
            if len(untracked) > MAX_UNTRACKED
            else ([git.top, repository.common], untracked)
        )

    def _copy_git_settings(self, ignored: Iterable[str]) -> Path:
        owners: list[tuple[str, str]] = []
        with suppress(GitError):
            owners = global_settings(self._workdir)
        settings = [(key, value) for key, value in owners if _GIT_SETTINGS.fullmatch(key)]
        usual = Path(self._env.get("XDG_CONFIG_HOME") or self._home / ".config", "git")
        for key, name in (("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")):
            content = os.fsencode("\n".join(ignored)) + b"\n" if name == "ignore" else b""
            with suppress(OSError):
                source = os.path.realpath(os.path.expanduser(dict(owners).get(key, usual / name)))
                content += read_exactly(Path(source), _MAX_GIT_FILE)
            (self._temp / f"git-{name}").write_bytes(content)
            settings.append((key, str(self._temp / f"git-{name}")))
        copy = self._temp / "git-config"
        copy.write_bytes(os.fsencode("".join(_git_setting(*each) for each in settings)))
        return copy


def _git_setting(key: str, value: str) -> str:
    section, _, name = key.rpartition(".")
    quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{section}]\n\t{name} = "{quoted}"\n'


def _alternating(readable: set[Path], hidden: set[Path]) -> tuple[list[Path], list[Path]]:
    """Both sets, less each path that repeats what holds above it. The root counts as hidden."""
    shown: list[Path] = []
    covered: list[Path] = []
    for path in sorted(readable | hidden):
        nearest = next((p for p in path.parents if p in readable or p in hidden), None)
        if path in readable and nearest not in readable:
            shown.append(path)
        elif path in hidden and nearest in readable:
            covered.append(path)
    return shown, covered
