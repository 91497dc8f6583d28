"""What sandboxed commands see, whichever program's sandbox it is.

That is the turn's boundary, the system, the toolchains and the project's repository. The owner's
git settings and caches are not among them, so commands get substitutes. All calls block.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import product
from pathlib import Path

from mailgate.agents import git_config
from mailgate.agents.boundary import DEPENDENCIES, SETTINGS_DIRECTORIES, Boundary
from mailgate.agents.files import hidden_in, read_exactly, within
from mailgate.agents.git import GitError, global_settings
from mailgate.agents.repository import repository_of
from mailgate.agents.toolchains import SYSTEM, Toolchains, private_files, private_system_files

MAX_UNTRACKED = 500  # entries to hide in the rest of a repository; each costs every command a mount

_SHELL_PROFILES = (".profile", ".bashrc", ".bash_profile", ".zshenv", ".zprofile", ".zshrc")
# The git settings that commands get. Others can hold credentials, or name hidden files.
_GIT_SETTINGS = re.compile(
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|safe\.directory"
    r"|core\.(autocrlf|eol|safecrlf|whitespace|quotepath|hookspath)|filter\.lfs\..*"
    r"|(diff|merge|pull|rebase|status|log)\.[^.]*"
)
_MAX_GIT_FILE = 256 * 1024
# Root may write to a read-only directory. So its shell starts again without that capability.
_DROP = "setpriv --bounding-set=-dac_override --inh-caps=-dac_override"
_WITHOUT_OVERRIDE = """again=${{BASH_EXECUTION_STRING-${{ZSH_EXECUTION_STRING-}}}}
if [ -w {locked} ] && [ -n "$again" ] && {drop} test ! -w {locked} 2>/dev/null
then exec {drop} "${{BASH-$ZSH_ARGZERO}}" -c "$again"; fi
unset again"""


class Sandbox:
    """One turn's view of the machine.

    `temp` is the turn's own directory, which commands can read. `more` lists other paths that
    they must read, even within a hidden place.
    """

    def __init__(
        self, boundary: Boundary, env: Mapping[str, str], temp: Path, more: Iterable[Path] = ()
    ) -> None:
        self._boundary, self._env, self._temp = boundary, env, temp
        self._home = Path(env.get("HOME") or Path.home())
        self._workdir = boundary.spec.workdir.resolve()
        self._git_settings: list[tuple[str, str]] = []
        with suppress(GitError):
            self._git_settings = global_settings(self._workdir)
        repository, untracked = self._repository()
        toolchains = Toolchains(env, boundary.writable)
        about = (boundary.spec.process_tag, tuple(env.items()), tuple(boundary.writable))
        on_path, private = _survey(*about)
        programs = self._openable((*on_path, *self._programs(toolchains)))
        opened = programs | self._openable((*self._dependencies(toolchains), *repository))
        own = [path for path in (*boundary.places, temp, *more) if path.exists()]
        opened.update(path for path in own if not boundary.rules.denies(path))

        secret = {*boundary.hidden, *private, *untracked}
        secret.update(self._home.resolve() / name for name in _SHELL_PROFILES)  # they export keys
        secret.update(boundary.rules.no_read.find(opened))
        for part in programs:
            if not within(part, (*SYSTEM, *boundary.places)):
                secret.update(private_files(part))
        secret = {path for path in secret if path.exists() and not path.is_symlink()}
        opened.update(path for path in SYSTEM if path.exists())
        # The two lists nest. For any file, the nearest listed path above it decides.
        self.readable, self.hidden = _alternating(opened - secret, secret)

        # A sandbox can protect only what exists. `placeholders` removes these if they stay empty.
        for place, name in product(boundary.writable, SETTINGS_DIRECTORIES):
            with suppress(OSError):
                (place / name).mkdir()
        kept = {*boundary.read_only(), *boundary.rules.no_write.find(boundary.writable)}
        self.read_only = sorted(p for p in kept if within(p, boundary.writable) and p.exists())

    def environment(self, cache: Path, ignored: Iterable[str] = ()) -> dict[str, str]:
        """Variables that move caches into `cache`, and make git ignore the `ignored` patterns."""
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

    def before_command(self) -> str:
        """The shell lines that each command starts with."""
        git = git_config.use_copies(self._boundary.masked, self._env, self._temp)
        return git + self._refuse_stray_writes()

    def _refuse_stray_writes(self) -> str:
        """Shell lines that make a write outside the allowed places fail.

        On Linux, empty directories in memory stand in for all that is not readable. A write there
        would succeed, and be gone after the command.
        """
        if sys.platform != "linux":
            return ""
        around = {above for path in (*self.readable, self._home) for above in path.parents}
        around |= {self._home} | set(Path("/").iterdir()) - {Path("/dev"), Path("/proc")}
        real = (*self.readable, *self._boundary.writable)
        empty = [p for p in around if not within(p, real) and p.is_dir() and p.resolve() == p]
        # Outside the sandbox this would lock the real directories, so it first proves where it is.
        shown, unseen = self._temp / "shown", self._boundary.spec.scratch / "unseen"
        shown.touch()
        unseen.touch()
        inside = f"[ -e {shlex.quote(str(shown))} ] && [ ! -e {shlex.quote(str(unseen))} ]"
        names = shlex.join(map(str, sorted(empty)))
        lines = [f"if {inside}; then", f"command -p chmod a-w {names} 2>/dev/null || :"]
        if os.getuid() == 0:
            locked = shlex.quote(str(self._temp.parent))
            lines.append(_WITHOUT_OVERRIDE.format(locked=locked, drop=_DROP))
        return "\n".join((*lines, "fi", ""))

    def _programs(self, toolchains: Toolchains) -> Iterator[Path]:
        for pattern in ("pyvenv.cfg", "*/pyvenv.cfg", "*/*/pyvenv.cfg"):
            for config in self._workdir.glob(pattern):
                yield from toolchains.interpreter(config.parent)
        hooks = os.path.expanduser(dict(self._git_settings).get("core.hookspath", ""))
        if os.path.isabs(hooks):
            yield from toolchains.hooks(Path(hooks))

    def _dependencies(self, toolchains: Toolchains) -> Iterator[Path]:
        yield from toolchains.downloads()
        # A worktree's `setup` may have linked to the dependencies in the owner's checkout.
        if checkout := self._boundary.spec.checkout:
            yield from (checkout / n for n in DEPENDENCIES if not (checkout / n).is_symlink())

    def _openable(self, paths: Iterable[Path]) -> set[Path]:
        """The paths that may be opened, each also by its real name."""
        spellings = {name for path in paths for name in (path, Path(os.path.realpath(path)))}
        return set(filter(self._may_open, spellings))

    def _may_open(self, path: Path) -> bool:
        real, boundary = Path(os.path.realpath(path)), self._boundary
        if not real.exists() or boundary.rules.denies(real):
            return False
        if real != path and hidden_in(real, boundary.hidden):
            return False  # the link would show what is hidden only under its real name
        is_own_worktree = boundary.spec.checkout and self._workdir.is_relative_to(real)
        return bool(is_own_worktree) or not within(real, boundary.hidden)

    def _repository(self) -> tuple[list[Path], list[Path]]:
        """What git needs beyond the working directory, and what to hide within that.

        Where the project is a part of a repository, git would take the other parts for deleted.
        So their tracked files are shown, which the history holds anyway, and no untracked ones.
        """
        if not (repository := repository_of(self._workdir, self._boundary.places)):
            return [], []
        git = repository.git
        if git.top == self._workdir or self._boundary.spec.checkout:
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
            if path.name not in (*DEPENDENCIES, "__pycache__")
            if not within(path, self._boundary.places)
        ]
        if len(untracked) > MAX_UNTRACKED:
            return [], []
        return [git.top, repository.common], untracked

    def _copy_git_settings(self, ignored: Iterable[str]) -> Path:
        owners = self._git_settings
        settings = [(key, value) for key, value in owners if _GIT_SETTINGS.fullmatch(key)]
        usual = Path(self._env.get("XDG_CONFIG_HOME") or self._home / ".config", "git")
        for key, name in (("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")):
            content = b""
            if name == "ignore":
                content = os.fsencode("\n".join(ignored)) + b"\n"
            with suppress(OSError):
                source = os.path.realpath(os.path.expanduser(dict(owners).get(key, usual / name)))
                content += read_exactly(Path(source), _MAX_GIT_FILE)
            (self._temp / f"git-{name}").write_bytes(content)
            settings.append((key, str(self._temp / f"git-{name}")))
        copy = self._temp / "git-config"
        copy.write_bytes(os.fsencode("".join(_git_setting(*each) for each in settings)))
        return copy


@lru_cache(maxsize=8)
def _survey(
    process_tag: str, env: tuple[tuple[str, str], ...], writable: tuple[Path, ...]
) -> tuple[list[Path], list[Path]]:
    """The programs on PATH, and the system's private files.

    Finding them is slow, so a turn takes them from its spare process, which had the same tag.
    """
    return list(Toolchains(dict(env), writable).on_path()), private_system_files()


def _git_setting(key: str, value: str) -> str:
    section, _, name = key.rpartition(".")
    quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{section}]\n\t{name} = "{quoted}"\n'


def _alternating(readable: set[Path], hidden: set[Path]) -> tuple[list[Path], list[Path]]:
    """Drop each path whose nearest listed parent is of its own kind. The root counts as hidden."""
    shown: list[Path] = []
    covered: list[Path] = []
    for path in sorted(readable | hidden):
        nearest = next((p for p in path.parents if p in readable or p in hidden), None)
        if path in readable and nearest not in readable:
            shown.append(path)
        elif path in hidden and nearest in readable:
            covered.append(path)
    return shown, covered
