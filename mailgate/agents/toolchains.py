"""The system and the toolchains: what commands must read to run, besides the project.

A directory on PATH opens its programs and the installation that they belong to. It opens neither
the home directory, nor a project's source, nor a toolchain's credentials. All calls block.
"""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from mailgate.agents.files import read_exactly, within
from mailgate.agents.git import Git, GitError
from mailgate.agents.repository import top_of

_LINUX = (
    *("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/sys", "/snap"),
    *("/nix", "/gnu", "/run/current-system", "/var/lib/dpkg", "/var/cache/fontconfig"),
)
_MACOS = (
    *("/usr", "/bin", "/sbin", "/dev", "/System", "/Library", "/Applications", "/nix"),
    *("/private/etc", "/private/var/db", "/private/var/select"),
)
SYSTEM = tuple(map(Path, _MACOS if sys.platform == "darwin" else _LINUX))
_SYSTEM_PREFIXES = tuple(f"{path}/" for path in SYSTEM)

# The parts of an installation prefix.
_PREFIX = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
# Further parts, by a file that only conda, a JDK or Go has in its prefix.
_EXTRAS = {
    "conda-meta": ("ssl",),
    "lib/modules": ("conf", "release"),
    "go.env": ("go.env", "src", "pkg/tool", "pkg/include"),
}
# By program: what it has downloaded, and its settings.
_DOWNLOADS = {
    "rustup": ("{RUSTUP_HOME}",),
    "cargo": ("{CARGO_HOME}/registry", "{CARGO_HOME}/git"),
    "uv": ("{XDG_DATA_HOME}/uv/python",),
    "volta": ("{HOME}/.volta/tools",),
    "go": ("{HOME}/go/pkg/mod",),
    "mvn": ("{HOME}/.m2/repository",),
}
_SETTINGS = {
    "cargo": ("{CARGO_HOME}/config.toml", "{CARGO_HOME}/config"),
    "uv": ("{XDG_CONFIG_HOME}/uv/uv.toml",),
    "python3": ("{XDG_CONFIG_HOME}/pip/pip.conf", "{HOME}/.pip/pip.conf"),
    "asdf": ("{HOME}/.tool-versions",),
    "mise": ("{XDG_CONFIG_HOME}/mise/config.toml",),
}
_USUAL = {
    "RUSTUP_HOME": ".rustup",
    "CARGO_HOME": ".cargo",
    "XDG_DATA_HOME": ".local/share",
    "XDG_CONFIG_HOME": ".config",
}
# A word for a secret, a table of variables, or a URL with a login.
_CREDENTIAL = re.compile(rb"token|passw|secret|auth|key|\benv\b|://[^/\s]*@", re.IGNORECASE)
_MAX_SETTINGS = 256 * 1024
_MAX_LINKS = 40
_MAX_PRIVATE = 200


def private_system_files() -> list[Path]:
    """The files in /etc that this user can read and others cannot.

    For root, that includes every service's keys.
    """
    found = []
    for directory, below, names in os.walk("/etc"):
        for name in (*below, *names):
            path = os.path.join(directory, name)
            with suppress(OSError):
                if not os.lstat(path).st_mode & stat.S_IROTH and os.access(path, os.R_OK):
                    found.append(Path(path))
                    if name in below:
                        below.remove(name)
    return found


def private_files(part: Path) -> list[Path]:
    """The files in a part of a toolchain that only their owner can read and nobody can run.

    Where there are very many, the cause is a strict umask, and the modes tell nothing.
    """
    files = (os.path.join(d, name) for d, _, names in os.walk(part) for name in names)
    found = list(islice(filter(_is_private, chain([str(part)], files)), _MAX_PRIVATE))
    return [] if len(found) == _MAX_PRIVATE else list(map(Path, found))


def _is_private(path: str | Path) -> bool:
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return False
    return stat.S_ISREG(mode) and not mode & (stat.S_IXUSR | stat.S_IRWXG | stat.S_IRWXO)


class Toolchains:
    """Finds the toolchains of an environment.

    Nothing in a `writable` place is followed but a venv's interpreter: an agent could have put a
    link to anything there.
    """

    def __init__(self, env: Mapping[str, str], writable: Iterable[Path]) -> None:
        self._home = Path(env.get("HOME") or Path.home())
        self._writable = list(writable)
        self._variables = {n: env.get(n) or self._home / usual for n, usual in _USUAL.items()}
        self._variables["HOME"] = self._home
        entries = map(Path, dict.fromkeys(env.get("PATH", "").split(os.pathsep)))
        self._path = [p for p in entries if p.is_absolute() and not self._is_writable(p)]
        self._installations: dict[Path, list[Path]] = {}

    def on_path(self) -> Iterator[Path]:
        """The programs on PATH, with their installations and settings. Some may not exist."""
        searched = set()
        for directory in self._path:
            yield from self._installation(directory)
            with suppress(OSError), os.scandir(directory) as entries:
                in_system = within(real := directory.resolve(), SYSTEM)
                if in_system and real in searched and within(directory, SYSTEM):
                    continue  # such as /bin, where that is a link to /usr/bin
                searched.add(real)
                for entry in entries:
                    if not in_system or (entry.is_symlink() and _leaves_system(entry.path)):
                        yield from self._program(Path(entry.path))
        yield from filter(_holds_no_credential, self._of_programs(_SETTINGS))

    def downloads(self) -> Iterator[Path]:
        """Where the programs on PATH keep what they have downloaded."""
        return self._of_programs(_DOWNLOADS)

    def hooks(self, directory: Path) -> Iterator[Path]:
        """A directory of git hooks, and the programs that it links to."""
        if not self._is_writable(directory) and not self._home.is_relative_to(directory):
            yield directory
            for hook in directory.glob("*"):
                yield from self._program(hook)

    def _program(self, path: Path) -> Iterator[Path]:
        """A program with its installation, under each name that leads to it."""
        if os.path.isfile(path) and os.access(path, os.X_OK):
            for step in _link_chain(path):
                if not str(step).startswith(_SYSTEM_PREFIXES):
                    yield from self._installation(step.parent) or [step]

    def interpreter(self, venv: Path) -> Iterator[Path]:
        """The Python that a virtual environment was made from, which need not be on PATH."""
        python = venv / "bin" / "python"
        for step in _link_chain(python):
            if not self._is_writable(step.parent) and _is_python(step.parent.parent):
                yield from self._installation(step.parent)

    def _of_programs(self, table: Mapping[str, tuple[str, ...]]) -> Iterator[Path]:
        search = os.pathsep.join(map(str, self._path))
        for program, places in table.items():
            if shutil.which(program, path=search):
                yield from (Path(place.format_map(self._variables)) for place in places)

    def _is_writable(self, path: Path) -> bool:
        return within(path, self._writable) or within(Path(os.path.realpath(path)), self._writable)

    def _installation(self, directory: Path) -> list[Path]:
        """What belongs to the programs in a directory. Empty if it is not just for programs."""
        if directory not in self._installations:
            self._installations[directory] = self._examine(directory)
        return self._installations[directory]

    def _examine(self, directory: Path) -> list[Path]:
        prefix = directory.parent
        real, home = Path(os.path.realpath(prefix)), self._home.resolve()
        target = Path(os.path.realpath(directory))
        if target.name not in ("bin", "sbin", "shims") or home.is_relative_to(target):
            return []
        if home.is_relative_to(real) or within(real, SYSTEM):
            return [directory]
        if real == home / ".local":  # its `share` holds the owner's data
            return [directory, prefix / "lib"]
        if directory.name == "shims":  # of a version manager, such as pyenv, rbenv, asdf or mise
            is_manager = (prefix / "versions").is_dir() or (prefix / "installs").is_dir()
            return [prefix] if is_manager else [directory]
        parts = [prefix / name for name in _PREFIX if (prefix / name).exists()]
        if (prefix / "Cellar").is_dir():  # Homebrew, which is a git repository too
            return [*parts, prefix / "Cellar", prefix / "opt"]
        if _is_source(real):
            return []
        if not ((prefix / "lib").is_dir() or (prefix / "libexec").is_dir()):
            return [directory]
        for sign, names in _EXTRAS.items():
            if (prefix / sign).exists():
                parts += [prefix / name for name in names]
        if (prefix / "pyvenv.cfg").exists() and not _is_python(prefix):
            parts += self.interpreter(prefix)
        return parts


def _link_chain(path: Path) -> Iterator[Path]:
    """A path, and each that its link leads through, also by the real name of its directory."""
    for _ in range(_MAX_LINKS):
        yield path
        real = Path(os.path.realpath(path.parent), path.name)
        if real != path:
            yield real
        try:
            path = Path(os.path.normpath(real.parent / os.readlink(real)))
        except OSError:
            return


def _leaves_system(link: str) -> bool:
    return not os.path.realpath(link).startswith(_SYSTEM_PREFIXES)


def _is_python(prefix: Path) -> bool:
    return any(prefix.glob("lib/*/os.py"))


def _is_source(prefix: Path) -> bool:
    """Whether `bin` and `lib` are a project's. What nvm or a venv installs there is untracked."""
    if not (top := top_of(prefix)):
        return False
    if top == prefix or not (git := Git.around(prefix)):
        return True
    try:
        return bool(git.run("ls-files", *git.pathspec(prefix)))
    except GitError:
        return True


def _holds_no_credential(path: Path) -> bool:
    try:
        return not _CREDENTIAL.search(read_exactly(path.resolve(), _MAX_SETTINGS))
    except OSError:
        return False
