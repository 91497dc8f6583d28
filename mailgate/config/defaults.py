"""The config that a first start writes."""

from pathlib import Path
from typing import Any

import tomli_w

from mailgate.config.local import Local

_AGENTS: dict[str, dict[str, Any]] = {
    "opus": {"model": "opus", "description": "Hard questions"},
    "sonnet": {"model": "sonnet", "description": "Everyday questions"},
    "haiku": {"model": "haiku", "description": "Quick questions"},
    "reviewer": {
        "model": "opus",
        "description": "Reviews code and changes",
        "role": "Review as a maintainer would: faults first, each with its file and line.",
    },
    "translator": {
        "model": "sonnet",
        "description": "Translates what you send",
        "role": "Translate the mail into the language asked for; by default into English, "
        "and English into Japanese. Keep the formatting, and answer with the translation alone.",
    },
    "coder": {
        "model": "opus",
        "access": "edit",
        "description": "Changes code and runs tests in a sandbox",
        "timeout": 1800,
    },
}


def repository(start: Path) -> Path | None:
    """The git repository around a directory, unless that is the user's home or the root."""
    for path in (start, *start.parents):
        if (path / ".git").exists():
            return None if Path.home().resolve().is_relative_to(path) else path
    return None


def first_config(started_in: Path, *, local: bool = True) -> str:
    """The default agents, working in the repository that the user is in, if any."""
    workdir = repository(started_in.resolve())
    where = {"workdir": str(workdir)} if workdir else {}
    tables: dict[str, Any] = {"max_turns": 4}
    if local:
        tables["local"] = Local().model_dump(exclude_none=True)
    tables["agents"] = {name: {"access": "read", **a, **where} for name, a in _AGENTS.items()}
    if workdir and (workdir / "mailgate" / "config" / "defaults.py").exists():
        # Only the running gateway's code is read-only to it. A gateway that was installed from
        # this checkout runs a copy, and would take in the agent's changes with its next upgrade.
        del tables["agents"]["coder"]["workdir"]
    tables["groups"] = {"all": ["opus", "sonnet", "haiku"]}
    heading = "# mailgate's settings. Changes to agents, projects and groups need no restart.\n\n"
    return heading + tomli_w.dumps(tables)
