"""Which git repository belongs to an agent's directory. All calls block.

An agent can write a `.git` that leads to another project's repository. So a repository that lies
elsewhere counts only if it points back to this working tree.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mailgate.agents.files import within
from mailgate.agents.git import Git, GitError


@dataclass(frozen=True)
class Repository:
    git: Git
    common: Path  # the git directory that all its worktrees share

    def borrowed(self) -> Iterator[Path]:
        """The other places that git takes objects from, by a link or as alternates."""
        stores = [self.common / "objects"]
        for store in stores:
            links = [store] if store.is_symlink() else []
            for directory, below, names in os.walk(store):
                entries = (os.path.join(directory, name) for name in (*below, *names))
                links += map(Path, filter(os.path.islink, entries))
            if (alternates := store / "info" / "alternates").is_file():
                for line in os.fsdecode(alternates.read_bytes()).splitlines():
                    links.append(Path("/") if line.startswith('"') else store / line)  # quoted
            for target in (Path(os.path.realpath(link)) for link in links):
                if target not in stores:
                    yield target
                    stores.append(target)


def top_of(directory: Path) -> Path | None:
    """The top of the working tree around a directory.

    A repository of dot-files in the home directory is not that of every project below it.
    """
    for path in (directory, *directory.parents):
        if path != directory and Path.home().resolve().is_relative_to(path):
            break
        if os.path.lexists(path / ".git"):
            return path
    return None


def repository_of(directory: Path, allowed: Iterable[Path] = ()) -> Repository | None:
    """The directory's own repository, or one that lies in an `allowed` place."""
    if not (top := top_of(directory)) or not (git := Git.around(directory)) or git.top != top:
        return None
    with suppress(GitError, OSError):
        common = git.common_directory()
        if common == top / ".git" or within(common, allowed) or _points_back(git, common):
            return Repository(git, common)
    return None


def _points_back(git: Git, common: Path) -> bool:
    if git.directory.parent == common / "worktrees":
        named = os.fsdecode((git.directory / "gitdir").read_bytes()).strip()
        return (git.directory / named).resolve() == git.top / ".git"
    submodule = git.text("config", "--local", "core.worktree", fine=(0, 1))
    return git.directory == common and (common / submodule).resolve() == git.top
