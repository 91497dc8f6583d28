"""Where Claude Code keeps a session's long tool results, of which the model gets only the start.

Its file tools let a session read its own results and no other's. Sandboxed commands need to be
shown them. So does a fork, whose history names results of the sessions that it came from.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_RESULT = re.compile(rb"/([0-9a-f-]{36})/tool-results/([\w.-]*\w)")


class _Mention(NamedTuple):
    message: str  # the id of the message that names the result
    owner: str  # the session that made it
    name: str


def own(config: Path, session: str) -> str:
    """A glob, since Claude Code names the parent directory and makes both only when needed."""
    return f"{config}/projects/*/{session}/tool-results"


def inherited(config: Path, session: str, *, fork: bool) -> tuple[list[Path], list[Path]]:
    """The directories of results from before a fork, and the files there that came after it.

    `session` is the one that is resumed or forked. Blocks.
    """
    mentions = _mentions(config, session)
    directories, later = [], []
    for owner in {each.owner for each in mentions}:
        if owner == session and not fork:
            continue
        # Any text can name a path. Only a fork has the very message, with the same id.
        shared = mentions if owner == session else mentions & _mentions(config, owner)
        if names := {each.name for each in shared if each.owner == owner}:
            for directory in config.glob(f"projects/*/{owner}/tool-results"):
                directories.append(directory)
                later += [path for path in directory.iterdir() if path.name not in names]
    return sorted(directories), later


def _mentions(config: Path, session: str) -> set[_Mention]:
    mentions = set()
    for transcript in config.glob(f"projects/*/{session}.jsonl"):
        with suppress(OSError, ValueError), transcript.open("rb") as lines:
            for line in lines:
                if b"/tool-results/" in line and (message := json.loads(line).get("uuid")):
                    for owner, name in _RESULT.findall(line):
                        mentions.add(_Mention(message, owner.decode(), name.decode()))
    return mentions
