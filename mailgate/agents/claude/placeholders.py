"""The empty files that Claude Code's sandbox mounts over, to keep real ones from being made.

While a command runs they lie in the owner's directories, where `git add -A` would take them, and
a killed Claude Code leaves them there. So git is told to overlook them for the length of a turn,
and they are removed after it. Codex's sandbox uses empty directories, which only need removing.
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

from mailgate.agents.files import is_placeholder, open_exactly, private_temp
from mailgate.agents.git import GitError, literal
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
_DIRECTORIES = (".claude/.cc-writes", ".claude", ".agents", ".aws", ".codex", ".git")
_GIT_MARKED = ("info", "objects/info", "objects/info/commit-graphs", "lfs", "lfs/tmp")
_GIT_DIRECTORIES = (
    *("NOTES_MERGE_WORKTREE", "glab-cli", "remotes", "objects/info/commit-graphs"),
    *("lfs/tmp", "lfs/objects", "lfs", "worktrees"),
)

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
async def managed(directories: Sequence[Path], *, exclude: bool) -> AsyncIterator[None]:
    """Clear these directories after a turn. With `exclude`, hide the placeholders until then.

    The first is the working directory. A turn without a sandbox has none.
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
                if repository and exclude:
                    _set_excludes(directory, repository, _safe_patterns(directory, repository))

    def leave() -> None:
        with _lock:
            for directory, repository in entered:
                _turns_in.subtract(_places(directory, repository))
                _clear(directory, repository)
        _record_of(directories[0]).unlink(missing_ok=True)

    # Shielded, since a cancellation cannot stop a thread: it would only overtake it.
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
    return [directory, repository.common] if repository else [directory]


def _is_vacant(path: Path) -> bool:
    return not os.path.lexists(path) or is_placeholder(path) or path.name == ".cc-writes"


def _safe_patterns(directory: Path, repository: Repository) -> list[str]:
    """All worktrees share one exclude file, so a pattern must not fit a real file in any."""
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
    if repository and not _turns_in[repository.common]:
        _remove((), (repository.git.top / name for name in (".claude/.cc-writes", ".claude")))
        common = repository.common
        files = [common / "config.worktree", common / "objects/info/alternates"]
        if is_placeholder(lock := common / "config.lock"):  # git's own lock is not read-only
            files.append(lock)
        process_tags = [f"{name}/.claude-sandbox-noreplace" for name in _GIT_MARKED]
        _remove(files, (common / name for name in (*process_tags, *_GIT_DIRECTORIES)))


def _remove(files: Iterable[Path], directories: Iterable[Path]) -> None:
    """Remove those that are empty. One that a link leads to is not ours."""
    for path in files:
        with suppress(OSError):
            if path.resolve() == path and path.stat().st_size == 0:
                path.unlink()
    for path in directories:
        with suppress(OSError):
            if path.resolve() == path:
                path.rmdir()
