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
        "may_ask": ["reviewer"],
    },
}

DEFAULT_AGENTS = tuple(_AGENTS)


def is_own_source(directory: Path) -> bool:
    """Whether this is mailgate's own source, which agents that edit are kept out of by default.

    A gateway installed from there would run their changes after its next upgrade.
    """
    return (directory / "mailgate" / "config" / "defaults.py").exists()


def repository(start: Path) -> Path | None:
    """The git repository around a directory, unless that is the user's home or the root."""
    for path in (start, *start.parents):
        if (path / ".git").exists():
            return None if Path.home().resolve().is_relative_to(path) else path
    return None


def first_config(started_in: Path, *, local: bool = True) -> str:
    """The text of a config with the default agents, working in the user's repository if any."""
    workdir = repository(started_in.resolve())
    where = {"workdir": str(workdir)} if workdir else {}
    tables: dict[str, Any] = {"max_turns": 4}
    if local:
        tables["local"] = Local().model_dump(exclude_none=True)
    tables["agents"] = {name: {"access": "read", **a, **where} for name, a in _AGENTS.items()}
    if workdir and is_own_source(workdir):
        del tables["agents"]["coder"]["workdir"]
    tables["groups"] = {"all": ["opus", "sonnet", "haiku"]}
    heading = "# mailgate's settings. Changes to agents, projects and groups need no restart.\n\n"
    return heading + tomli_w.dumps(tables)
