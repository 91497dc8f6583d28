"""The owner's deny rules, in the form in which the gateway itself applies them.

Each back end reads its own program's settings into these. The program enforces the rules on its
own tools; the gateway's tools run outside it and have to ask here.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mailgate.agents.base import Failure, TurnSpec
from mailgate.agents.files import read_exactly, within
from mailgate.agents.repository import top_of

MAX_SETTINGS = 4 * 1024 * 1024

_TOKEN = re.compile(r"/\*\*(?=/|$)|\\.|\[[!^]?\]?[^\]/]*\]|.", re.DOTALL)
_WILDCARDS = {"/**": "(?:/.*)?", "*": "[^/]*", "?": "[^/]"}


class DenyRules:
    """Files that may not be read, and commands that may not run.

    `globs` are absolute, in gitignore's syntax, and cover all below what they match. A glob that
    covers a whole directory of `exempt` does not count within it. `forbids` may block.
    """

    def __init__(
        self, globs: Iterable[str], forbids: Callable[[str], bool], exempt: Iterable[Path] = ()
    ) -> None:
        self.forbids = forbids
        # A rule may name its files through a link.
        self.globs = list(
            dict.fromkeys(g for glob in globs for g in (glob, os.path.realpath(glob)))
        )
        self._patterns = [
            (pattern, [place for place in exempt if pattern.match(str(place))])
            for pattern in map(_compile, self.globs)
        ]

    def denies(self, path: Path) -> bool:
        return any(
            pattern.match(str(path)) and not within(path, exempt)
            for pattern, exempt in self._patterns
        )


def _compile(glob: str) -> re.Pattern[str]:
    parts = []
    for token in _TOKEN.findall(glob.rstrip("/")):
        if token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif token.startswith("[") and len(token) > 2:
            parts.append(_character_class(token[1:-1]))
        else:
            parts.append(re.escape(token[-1]))
    return re.compile("".join(parts) + "(?:/|$)", re.IGNORECASE | re.DOTALL)


def _character_class(members: str) -> str:
    negation = "^" if members[0] in "!^" else ""
    listed = re.escape(members[len(negation) :]).replace(r"\-", "-")
    try:
        return re.compile(f"[{negation}{listed}]").pattern
    except re.error:  # such as [z-a]; denying too much is the safe way to misread it
        return "[^/]"


def project_directories(turn: TurnSpec) -> Iterator[Path]:
    """Where a project's settings lie. A worktree lacks those that the owner has not committed."""
    for directory in filter(None, (turn.workdir, turn.checkout)):
        yield directory
        if (top := top_of(directory)) and top != directory:
            yield top


def in_worktree(glob: str, turn: TurnSpec) -> str:
    """A glob for files of the owner's checkout, moved to their copies in the thread's worktree."""
    if turn.checkout:
        checkout, worktree = top_of(turn.checkout), top_of(turn.workdir)
        if checkout and worktree and Path(real := os.path.realpath(glob)).is_relative_to(checkout):
            return str(worktree / Path(real).relative_to(checkout))
    return glob


def read_settings(path: Path) -> str:
    """The text of a file that may hold deny rules; empty if there is none. Raises Failure."""
    try:
        return read_exactly(Path(os.path.realpath(path)), MAX_SETTINGS).decode("utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except (OSError, UnicodeError) as error:
        raise unreadable(path, str(error)) from None


def unreadable(path: Path, detail: str) -> Failure:
    """Running without the rules could give the agent what the owner has denied it."""
    cause = f"The deny rules in {path} could not be read, so nothing was run."
    return Failure(cause, "Correct or remove that file.", detail)
