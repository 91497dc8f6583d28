"""What mailgate knows of a thread's branch, in a file that agents cannot reach. Blocks."""

import json
import re
import threading
import unicodedata
from collections.abc import Container
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

from mailgate.config.disk import write_private

PREFIX = "mailgate/"
MAX_NAME = 48  # characters after the prefix
FILE_NAME = "branch.json"

_updating = threading.Lock()


@dataclass(frozen=True)
class BranchRecord:
    name: str = ""  # of its branch, once that is made
    target: str = ""  # the branch that it starts from, and where its work lands
    remote: str = ""  # that has the target
    upstream: str = ""  # the target's name there
    start: str = ""  # the commit that it started from
    own_worktree: bool = False  # it has one even if its project has no `worktree = true`
    discarded: bool = False
    title: str = ""  # for the commit and the pull request, as an agent gave it
    offered: tuple[str, ...] = ()  # the commits that `/pr` has tried to push, oldest first
    remote_name: str = ""  # the branch that it tried to push them to
    pushed: str = ""  # the last of them that the remote has taken
    pull_request: str = ""  # its address
    pull_request_title: str = ""  # the last that mailgate gave it
    pull_request_base: str = ""  # likewise

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(**fields | {"offered": tuple(fields.get("offered", ()))})

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def read(cls, thread_directory: Path) -> Self:
        try:
            return cls.from_json((thread_directory / FILE_NAME).read_text())
        except FileNotFoundError:
            return cls()

    def write(self, thread_directory: Path) -> None:
        thread_directory.mkdir(parents=True, exist_ok=True)
        write_private(thread_directory / FILE_NAME, self.to_json())

    @classmethod
    def update(cls, thread_directory: Path, **fields: Any) -> None:
        with _updating:
            replace(cls.read(thread_directory), **fields).write(thread_directory)


def branch_name(title: str) -> str:
    """A branch's name from a title's first words, in any script."""
    text = unicodedata.normalize("NFKC", re.sub("['’]", "", title)).lower()
    words = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split()
    name = "-".join(words)
    if len(name) > MAX_NAME:
        name = name[: MAX_NAME + 1].rpartition("-")[0] or name[:MAX_NAME]
    return PREFIX + (name or "work")


def free_name(wanted: str, taken: Container[str]) -> str:
    """The wanted name, with a number if it is taken."""
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    return next(name for name in names if name not in taken)
