"""Git as the gateway runs it, in directories that agents have written to.

Git runs programs that a repository names: hooks, filters, merge and diff drivers, and all of
those again in each nested repository. So every such setting is switched off, and whatever looks
at a working tree is plumbing that is given files one by one and never enters a nested repository.
All calls block.
"""

import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from mailgate.agents.files import is_placeholder, read_exactly
from mailgate.agents.process import environment

SECONDS = 120
MAX_OUTPUT = 20 * 1024 * 1024
MAX_CHANGED_FILES = 20_000
MAX_CHANGED_BYTES = 500 * 1024 * 1024

_SAFE_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.splitIndex": "false",
    "core.quotePath": "false",
    "log.showSignature": "false",
    "gpg.program": "false",
    "gpg.ssh.program": "false",
    "gpg.x509.program": "false",
    "commit.gpgSign": "false",
    "submodule.recurse": "false",
    "diff.submodule": "short",
    "gc.auto": "0",
}
_DRIVERS_OFF = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "merge": {"driver": "false"},
    "hook": {"enabled": "false"},
}
# These touch no working file and move no ref, so they run no driver and need no list of them.
_WITHOUT_DRIVERS = frozenset(
    ("config", "rev-parse", "show-ref", "for-each-ref", "rev-list", "merge-base", "commit-tree")
)
PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color")


class GitError(Exception):
    """Git failed or is missing. The text is fit for the sender."""


@dataclass(frozen=True)
class Git:
    """One working tree. Its repository is fixed here, so that a planted `.git` cannot move it."""

    top: Path
    directory: Path
    env: dict[str, str] = field(default_factory=dict)

    @classmethod
    def around(cls, path: Path) -> Self | None:
        """The working tree that holds a directory, if there is one."""
        try:
            found = _run(["rev-parse", "--absolute-git-dir", "--show-toplevel"], path, {})
        except GitError:
            return None
        directory, top = map(Path, os.fsdecode(found).splitlines())
        return cls(top, directory) if path.is_relative_to(top) else None

    @classmethod
    def temporary(cls, path: Path, scratch: Path, algorithm: str = "sha1") -> Self:
        """A repository under `scratch` for a directory that has none."""
        env = {"GIT_DEFAULT_HASH": algorithm, "GIT_DEFAULT_REF_FORMAT": "files"}
        _run(["init", "--quiet", "--bare", "--template=", "repository"], scratch, env)
        return cls(path, scratch / "repository")

    def common_directory(self) -> Path:
        """What its worktrees share (gitrepository-layout(5)). Quicker than asking git."""
        try:
            named = read_exactly(self.directory.resolve() / "commondir", 4096)
        except FileNotFoundError:
            named = b""
        except OSError as error:
            raise GitError(str(error)) from None
        return (self.directory / os.fsdecode(named).rstrip("\r\n")).resolve()

    def with_env(self, **env: str | Path) -> Self:
        return replace(self, env=self.env | {name: str(value) for name, value in env.items()})

    def leaving_no_trace(self, scratch: Path) -> Self:
        """A copy that writes new objects under `scratch` and not into the repository."""
        (objects := scratch / "objects").mkdir(exist_ok=True)
        known = self.top / self.text("rev-parse", "--git-path", "objects")
        (objects / "info").mkdir(exist_ok=True)
        (objects / "info" / "alternates").write_bytes(os.fsencode(known))
        return self.with_env(GIT_OBJECT_DIRECTORY=objects)

    def run(self, *arguments: str, stdin: bytes = b"", fine: Sequence[int] = (0,)) -> bytes:
        env = {"GIT_DIR": str(self.directory), "GIT_WORK_TREE": str(self.top), **self.env}
        settings = dict(_SAFE_SETTINGS)
        if arguments[0] not in _WITHOUT_DRIVERS:
            settings |= self._drivers_off(env)
        return _run(arguments, self.top, env | settings_environment(settings.items()), stdin, fine)

    def _drivers_off(self, env: dict[str, str]) -> dict[str, str]:
        """Settings that disable each filter, merge driver and hook that the config names."""
        settings = {}
        for key in _run(["config", "-z", "--name-only", "--list"], self.top, env).split(b"\0"):
            section, _, rest = os.fsdecode(key).partition(".")
            if driver := rest.rpartition(".")[0]:
                for name, value in _DRIVERS_OFF.get(section, {}).items():
                    settings[f"{section}.{driver}.{name}"] = value
        return settings

    def text(self, *arguments: str, fine: Sequence[int] = (0,)) -> str:
        return self.run(*arguments, fine=fine).decode(errors="replace").strip()

    def names(self, *arguments: str, fine: Sequence[int] = (0,)) -> list[str]:
        """The output of a command that was given `-z`."""
        return [os.fsdecode(name) for name in self.run(*arguments, fine=fine).split(b"\0") if name]

    def commit(self, revision: str) -> str:
        """The id of a commit, never of a file or tree that the revision might also name."""
        return self.text("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def tree(self, commit: str) -> str:
        return self.text("rev-parse", "--verify", "--end-of-options", f"{commit}^{{tree}}")

    def commit_tree(self, tree: str, message: str, *parents: str) -> str:
        """Make a commit as the owner, or as mailgate if git knows no address of theirs."""
        git = self
        if not git.text("config", "user.email", fine=(0, 1)):
            name, address = "mailgate", "mailgate@localhost"
            git = git.with_env(GIT_AUTHOR_NAME=name, GIT_COMMITTER_NAME=name, EMAIL=address)
        arguments = [word for parent in parents for word in ("-p", parent)]
        made = git.run("commit-tree", tree, *arguments, stdin=f"{message}\n".encode())
        return made.decode().strip()

    def merged(self, one: str, other: str) -> tuple[str, list[str]]:
        """The tree that merging two commits gives, and the files that conflict in it."""
        options = ("--write-tree", "-z", "--name-only", "--no-messages")
        tree, *conflicts = self.names("merge-tree", *options, one, other, fine=(0, 1))
        return tree, conflicts

    def needs_filter(self, old: str, new: str) -> bool:
        """Whether two trees differ in a file that has a filter, such as LFS. We run none."""
        changed = self.run("diff-tree", "-r", "-z", "--name-only", old, new)
        rows = self.run("check-attr", "-z", "--stdin", "filter", stdin=changed)
        return bool(set(rows.split(b"\0")[2::3]) - {b"unspecified", b"unset"})

    def pathspec(self, only: Path, hidden: Iterable[Path] = ()) -> list[str]:
        """Arguments that limit a command to one place, less the hidden ones."""
        spec = [f":(literal){only.relative_to(self.top)}"]
        inside = (path for path in hidden if path.is_relative_to(self.top))
        return ["--", *spec, *(f":(literal,exclude){p.relative_to(self.top)}" for p in inside)]

    def nested(self, pathspec: Sequence[str] = ()) -> list[str]:
        """Submodules and other repositories within this one, whose files no snapshot holds."""
        entries = self.names("ls-files", "-z", "--stage", *pathspec)
        links = [entry.partition("\t")[2] + "/" for entry in entries if entry.startswith("160000")]
        return links + [name for name in self.untracked(pathspec) if name.endswith("/")]

    def untracked(self, pathspec: Sequence[str] = (), *options: str) -> list[str]:
        return self.names("ls-files", "-z", "--others", "--exclude-standard", *options, *pathspec)

    def with_own_index(self, scratch: Path) -> Self:
        """A copy with its own index, in which no file is assume-unchanged or skip-worktree."""
        index = Path(tempfile.mkdtemp(dir=scratch), "index")
        if (self.directory / "index").exists():
            shutil.copy2(self.directory / "index", index)  # its file times save hashing
        git = self.with_env(GIT_INDEX_FILE=index)
        marked = [entry[2:] for entry in git.names("ls-files", "-z", "-v") if entry[0] in "Ssh"]
        present = [name for name in marked if os.path.lexists(self.top / name)]
        git.update_index(present, "--no-assume-unchanged")
        git.update_index(present, "--no-skip-worktree")
        return git

    def differences(self, old: str, new: str) -> dict[str, tuple[str, str]]:
        """By name, each file in which two trees differ, as its mode and id in both."""
        words = self.names("diff-tree", "-r", "-z", "--raw", "--no-renames", old, new)
        raw = zip(words[1::2], (word.lstrip(":").split() for word in words[::2]), strict=True)
        return {name: (f"{w[0]} {w[2]}", f"{w[1]} {w[3]}") for name, w in raw}

    def edited(self, tree: str, files: Mapping[str, str]) -> str:
        """The id of a copy of `tree` with these files replaced, each given as in `differences`."""
        listed = "".join(f"{state}\t{name}\0" for name, state in files.items())
        with tempfile.TemporaryDirectory() as scratch:
            git = self.with_env(GIT_INDEX_FILE=Path(scratch, "index"))
            git.run("read-tree", tree)
            git.run("update-index", "-z", "--index-info", stdin=os.fsencode(listed))
            return git.text("write-tree")

    def snapshot(self, pathspec: Sequence[str] = (), *, new_files: bool = True) -> str:
        """The id of a tree with the files as they are now. The real index is left alone."""
        with tempfile.TemporaryDirectory() as scratch:
            git = self.with_own_index(Path(scratch))
            return git.record(pathspec, git.untracked(pathspec) if new_files else [])

    def record(self, pathspec: Sequence[str], new: Sequence[str]) -> str:
        """Bring our own index up to date, add these files to it, and give its tree."""
        known = self.names("ls-files", "-z", "--modified", *pathspec)
        # Only an empty file can be a placeholder. A `Path` for each of thousands of files would
        # keep the interpreter's lock from the event loop for long.
        sizes = {name: self._size_of(name) for name in (*known, *new)}
        added = [name for name in new if sizes[name] or not is_placeholder(self.top / name)]
        if len(known) + len(added) > MAX_CHANGED_FILES:
            raise GitError(f"over {MAX_CHANGED_FILES:,} files are neither committed nor ignored")
        gone = {name for name in known if not self._reachable(name)}
        files = [n for n in (*known, *added) if n not in gone and sizes[n] is not None]
        if sum(sizes[name] or 0 for name in files) > MAX_CHANGED_BYTES:
            raise GitError(f"over {MAX_CHANGED_BYTES >> 20} MiB are neither committed nor ignored")
        self.update_index(gone, "--force-remove")
        self.update_index(files, "--add", "--remove", "--replace")
        return self.text("write-tree")

    def _size_of(self, name: str) -> int | None:
        """None for a directory, and 0 for whatever else is not a regular file."""
        try:
            found = os.lstat(f"{self.top}/{name}")
        except OSError:
            return 0
        if stat.S_ISDIR(found.st_mode):
            return None
        return found.st_size if stat.S_ISREG(found.st_mode) else 0

    def _reachable(self, name: str) -> bool:
        path = self.top / name
        return os.path.lexists(path) and os.path.realpath(path.parent) == str(path.parent)

    def update_index(self, names: Iterable[str], *options: str) -> None:
        if listed := b"".join(os.fsencode(name) + b"\0" for name in names):
            self.run("update-index", *options, "-z", "--stdin", stdin=listed)


def literal(name: str) -> str:
    """A gitignore pattern that matches only this."""
    return re.sub(r"([\\*?\[\]])", r"\\\1", name)


def all_settings(directory: Path) -> list[tuple[str, str, str]]:
    """The scope, key and value of each setting in a directory, in order, with what is included."""
    words = os.fsdecode(_run(["config", "-z", "--show-scope", "--list"], directory, {})).split("\0")
    settings = []
    for scope, entry in zip(words[:-1:2], words[1::2], strict=True):
        key, has_value, value = entry.partition("\n")
        settings.append((scope, key, value if has_value else "true"))
    return settings


def programs_directory() -> Path:
    """Where git keeps its own programs."""
    return Path(os.fsdecode(_run(["--exec-path"], Path("/"), {})).rstrip("\n"))


def global_settings(directory: Path) -> list[tuple[str, str]]:
    """The user's own settings that apply in a directory."""
    return [(key, value) for scope, key, value in all_settings(directory) if scope == "global"]


def settings_environment(settings: Collection[tuple[str, str]]) -> dict[str, str]:
    """The variables that give git these settings."""
    env = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (name, value) in enumerate(settings):
        env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def _run(
    arguments: Sequence[str],
    cwd: Path,
    env: dict[str, str],
    stdin: bytes = b"",
    fine: Sequence[int] = (0,),
) -> bytes:
    # No transport is allowed, since a partial clone would fetch through a configured program.
    env = environment() | {"GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"} | env
    with tempfile.TemporaryFile() as output:
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=cwd,
                env=env,
                input=stdin,
                stdout=output,
                stderr=subprocess.PIPE,
                timeout=SECONDS,
            )
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise GitError(f"git could not run: {error}") from None
        if done.returncode not in fine:
            raise GitError(done.stderr.decode(errors="replace").strip()[-500:])
        if os.fstat(output.fileno()).st_size > MAX_OUTPUT:
            raise GitError(f"git printed over {MAX_OUTPUT >> 20} MiB")
        output.seek(0)
        return output.read()
