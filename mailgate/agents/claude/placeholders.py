"""The empty files that Claude Code's sandbox mounts over, to keep real ones from being made.

While a command runs they lie in the owner's directories, where `git add -A` would take them, and
a killed Claude Code leaves them there. So git is told to overlook them for the length of a turn,
and they are removed after it. Codex's sandbox uses empty directories, which only need removing.

A denied file looks empty or absent in a sandbox, so git is told to overlook those too.
"""

import asyncio
import json
import os
import re
import threading
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from hashlib import sha256
from pathlib import Path

from mailgate.agents.base import Failure
from mailgate.agents.deny import Globs
from mailgate.agents.files import is_placeholder, open_exactly, private_temp, read_exactly
from mailgate.agents.git import MAX_OUTPUT, Git, GitError, literal
from mailgate.agents.repository import Repository, repository_of, top_of

_IN_CLAUDE = (
    *("agents", "commands", "hooks", "launch.json", "loop.md", "output-styles", "routines"),
    *("scheduled_tasks.json", "settings.json", "settings.local.json", "skills", "workflows"),
    ".cc-writes",
)
_NAMES = (
    *(".bash_profile", ".bashrc", ".gitconfig", ".gitmodules", ".idea", ".mcp.json", ".profile"),
    *(".ripgreprc", ".vscode", ".zprofile", ".zshrc", ".claude"),
    *(f".claude/{name}" for name in _IN_CLAUDE),
)
_CLAUDE_MADE = (".claude/.cc-writes", ".claude")
_DIRECTORIES = (*_CLAUDE_MADE, ".agents", ".aws", ".codex", ".git")
_GIT_MARKED = ("info", "objects/info", "objects/info/commit-graphs", "lfs", "lfs/tmp")
_GIT_DIRECTORIES = (
    *(f"{name}/.claude-sandbox-noreplace" for name in _GIT_MARKED),
    *("NOTES_MERGE_WORKTREE", "glab-cli", "remotes", "objects/info/commit-graphs"),
    *("lfs/tmp", "lfs/objects", "lfs", "worktrees"),
)
_SKIPPED = "mailgate-skipped"  # in the git directory: the files that we marked skip-worktree

# Turns share directories and repositories. Removing a placeholder lifts the mount on it in every
# sandbox, so only the last turn to leave a place clears it.
_turns_in: Counter[Path] = Counter()
_lock = threading.Lock()


def patterns(directory: Path) -> list[str]:
    """Gitignore patterns for the placeholders that a directory will get, and for no real file."""
    parts = directory.relative_to(top_of(directory) or directory).parts
    here = "".join(f"/{literal(part)}" for part in parts)
    # A pattern for `.claude` itself would cover real files that are made in it.
    names = [name for name in _NAMES if name != ".claude"]
    return [f"{here}/{name}" for name in names if _is_vacant(directory / name)]


@asynccontextmanager
async def managed(
    directories: Sequence[Path], denied: Globs, *, exclude: bool
) -> AsyncIterator[None]:
    """Keep `denied` files from git during a turn, and clear these directories after it.

    With `exclude`, git overlooks the placeholders too. The working directory comes first; a turn
    without a sandbox has no directories. Raises Failure.
    """
    if not directories:
        yield
        return
    entered: list[tuple[Path, Repository | None]] = []

    def enter() -> None:
        _record_of(directories[0]).write_text(json.dumps(list(map(str, directories))))
        for directory in directories:
            repository = repository_of(directory)
            with _lock:
                _turns_in.update(_places(directory, repository))
                entered.append((directory, repository))
                if repository:
                    lines = _safe_patterns(directory, repository) if exclude else []
                    if denied:
                        lines += _set_aside(repository.git, denied)
                    if lines:
                        _set_excludes(directory, repository, lines)

    def leave() -> None:
        with _lock:
            for directory, repository in entered:
                _turns_in.subtract(_places(directory, repository))
                _clear(directory, repository)
        _record_of(directories[0]).unlink(missing_ok=True)

    # Cancelling does not stop a thread, so wait for `enter` to finish before `leave` starts.
    entering = asyncio.ensure_future(asyncio.to_thread(enter))
    try:
        await asyncio.shield(entering)
        yield
    finally:
        await asyncio.wait([entering])
        await asyncio.shield(asyncio.to_thread(leave))


def clear(workdir: Path) -> None:
    """Remove what a cut-off turn has left in its directories and their repositories. Blocks."""
    directories = [workdir]
    with suppress(OSError, ValueError):
        directories += map(Path, json.loads((record := _record_of(workdir)).read_text()))
        record.unlink()
    for directory in dict.fromkeys(directories):
        repository = repository_of(directory)
        with _lock:
            _clear(directory, repository)


def _record_of(workdir: Path) -> Path:
    """The file that lists a running turn's directories, in case the gateway is killed."""
    return private_temp() / f"placeholders-{sha256(os.fsencode(workdir)).hexdigest()[:16]}"


def _places(directory: Path, repository: Repository | None) -> list[Path]:
    if repository is None:
        return [directory]
    return [directory, repository.common, repository.git.directory / "index"]


def _set_aside(git: Git, denied: Globs) -> list[str]:
    """Mark the tracked denied files skip-worktree, and return patterns for the untracked ones."""
    try:
        entries = (entry.split(" ", 1) for entry in git.names("ls-files", "-z", "-t"))
        tracked = [name for tag, name in entries if tag == "H" and denied.match(git.top / name)]
        if tracked:
            names = os.fsencode("\0".join(tracked)) + b"\0"
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            with open(open_exactly(git.directory / _SKIPPED, flags), "ab") as record:
                record.write(names)
            git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=names)
        others = git.names("ls-files", "-z", "--others", "--exclude-per-directory=.gitignore")
    except (GitError, OSError) as error:
        cause = f"The denied files in {git.top} could not be kept out of commits."
        raise Failure(cause, "Check that `git status` works there.", str(error)) from None
    return [f"/{literal(name)}" for name in others if denied.match(git.top / name)]


def _unskip(git: Git) -> None:
    """Take back our skip-worktree marks. If git fails, the record stays for the next turn."""
    with suppress(GitError, OSError):
        marked = set(read_exactly(git.directory / _SKIPPED, MAX_OUTPUT).split(b"\0"))
        tracked = set(git.run("ls-files", "-z").split(b"\0"))
        names = b"".join(name + b"\0" for name in marked & tracked if name)
        git.run("update-index", "--no-skip-worktree", "-z", "--stdin", stdin=names)
        (git.directory / _SKIPPED).unlink()


def _is_vacant(path: Path) -> bool:
    return not os.path.lexists(path) or is_placeholder(path) or path.name == ".cc-writes"


def _safe_patterns(directory: Path, repository: Repository) -> list[str]:
    """The patterns that match no real file in any worktree, since all share one exclude file."""
    here = directory.relative_to(repository.git.top)
    safe = set(patterns(directory))
    with suppress(GitError):
        for line in repository.git.names("worktree", "list", "--porcelain", "-z"):
            if line.startswith("worktree "):
                other = Path(line.removeprefix("worktree "))
                if (other / ".git").exists():
                    safe &= set(patterns(other / here))
    return sorted(safe)


def _set_excludes(directory: Path, repository: Repository, lines: list[str]) -> None:
    """Replace the directory's block in the repository's exclude file, and change no other byte."""
    path = repository.common / "info" / "exclude"
    title = os.fsencode(f"mailgate: placeholders in {str(directory)!r}")
    start, end = b"\n# Start of " + title + b"\n", b"# End of " + title + b"\n"
    with suppress(OSError):
        if lines:
            path.parent.mkdir(exist_ok=True)
        flags = os.O_RDWR | os.O_CREAT if lines else os.O_RDWR
        with open(open_exactly(path, flags), "r+b") as file:
            before = file.read()
            after = re.sub(re.escape(start) + b"(?s:.*?)" + re.escape(end), b"", before)
            if lines:
                after += start + os.fsencode("\n".join(lines)) + b"\n" + end
            if after != before:
                file.seek(0)
                file.write(after)
                file.truncate()
        if before and not after:
            path.unlink()


def _clear(directory: Path, repository: Repository | None) -> None:
    if not _turns_in[directory]:
        files = [directory / name for name in _NAMES]
        _remove(filter(is_placeholder, files), (directory / name for name in _DIRECTORIES))
        if repository:
            _set_excludes(directory, repository, [])
    if repository and not _turns_in[repository.git.directory / "index"]:
        _unskip(repository.git)
    if repository and not _turns_in[repository.common]:
        common = repository.common
        _remove((), (top / n for top in (repository.git.top, common.parent) for n in _CLAUDE_MADE))
        for git in (common, *common.glob("worktrees/*")):
            files = [git / "config.worktree", git / "objects/info/alternates"]
            if is_placeholder(lock := git / "config.lock"):  # git's own lock is not read-only
                files.append(lock)
            _remove(files, (git / name for name in _GIT_DIRECTORIES))


def _remove(files: Iterable[Path], directories: Iterable[Path]) -> None:
    """Remove those that are empty. One that a link leads to is not ours."""
    for path in filter(os.path.lexists, files):
        with suppress(OSError):
            if path.resolve() == path and path.stat().st_size == 0:
                path.unlink()
    for path in filter(os.path.lexists, directories):
        with suppress(OSError):
            if path.resolve() == path:
                path.rmdir()
