"""What a turn changed in its directory, by comparing the files before and after. Blocks."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePath

from mailgate.agents.files import hidden_in
from mailgate.agents.git import PLAIN_DIFF, Git, GitError


@dataclass(frozen=True)
class Changes:
    summary: str = ""  # a line for each file, then the totals
    patch: bytes = b""  # for `git apply`, from the top of the repository
    trouble: str = ""  # why some or all of it is missing


class Before:
    """A directory as it was when a turn began, the user's uncommitted work included."""

    def __init__(self, workdir: Path, hidden: tuple[Path, ...], scratch: Path) -> None:
        self._trouble = ""
        try:
            git = Git.around(workdir)
            if git is None or _ignored(git, workdir):
                git = Git.temporary(workdir, scratch)
            # One index for both looks, so that nothing the agent tells git can hide a change.
            self._git = git = git.leaving_no_trace(scratch).with_own_index(scratch)
            self._paths = git.pathspec(workdir, hidden_in(workdir, hidden))
            self._tree = git.record(self._paths, git.untracked(self._paths))
            self._nested = git.nested(self._paths)
            # The listing also has directories that merely hold nothing but ignored files.
            listed = git.untracked(self._paths, "--ignored", "--directory")
            names = b"".join(os.fsencode(f"./{name}") + b"\0" for name in listed)
            ignored = git.run("check-ignore", "-z", "--stdin", stdin=names, fine=(0, 1))
            self._ignored = {os.fsdecode(name[2:]) for name in ignored.split(b"\0") if name}
            (scratch / "began").touch()
            self._began = (scratch / "began").stat().st_ctime_ns  # by the file system's clock
        except (GitError, OSError) as error:
            self._trouble = f"Changes could not be listed: {error}"

    def changes(self) -> Changes:
        if self._trouble:
            return Changes(trouble=self._trouble)
        git = self._git
        try:
            # What was ignored, such as `.env`, stays out of the mail if `.gitignore` has changed.
            found = {name: self._ignored_as(name) for name in git.untracked(self._paths)}
            now = git.record(self._paths, [name for name in found if not found[name]])
            trees = ("-r", "-M", *PLAIN_DIFF, self._tree, now)
            summary = git.text("diff-tree", "--stat=72", *trees).replace("\n ", "\n")
            nested = [name for name in git.nested(self._paths) if self._touched(git.top / name)]
            nested += [name for name in self._nested if not (git.top / name).exists()]
        except (GitError, OSError) as error:
            return Changes(trouble=f"Changes could not be listed: {error}")
        left_out = {
            "No longer ignored, and not in the diff": sorted(set(filter(None, found.values()))),
            "Changed within a repository of its own, and not in the diff": nested,
        }
        trouble = " ".join(f"{why}: {', '.join(n[:20])}" for why, n in left_out.items() if n)
        try:
            patch = git.run("diff-tree", "--patch", "--binary", *trees) if summary else b""
        except GitError as error:
            return Changes(summary, trouble=f"There is no patch: {error}")
        return Changes(summary, patch, trouble)

    def _ignored_as(self, name: str) -> str | None:
        candidates = (name, *(f"{parent}/" for parent in PurePath(name).parents))
        return next((each for each in candidates if each in self._ignored), None)

    def _touched(self, directory: Path) -> bool:
        for place, directories, files in os.walk(directory):
            directories[:] = [name for name in directories if name != ".git"]
            if any(
                os.lstat(f"{place}/{name}").st_ctime_ns >= self._began for name in (".", *files)
            ):
                return True
        return False


def _ignored(git: Git, path: Path) -> bool:
    """Whether a surrounding repository, such as one of dot-files, disowns this directory."""
    return path != git.top and bool(git.run("check-ignore", "--", str(path), fine=(0, 1)))
