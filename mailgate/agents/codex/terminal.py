"""Opening a Codex session in the owner's terminal."""

import tomllib
from typing import Any

from mailgate.agents.codex.access import inline
from mailgate.agents.codex.setup import home_of
from mailgate.config.settings import Agent


def resume_arguments(agent: Agent | None, session: str) -> list[str]:
    """Name the owner's permissions, or Codex would restore those of the last turn by mail.

    That turn's profile is in no config file, so the session would not even open.
    """
    agent = agent or Agent(backend="codex")
    own: dict[str, Any]
    try:
        own = tomllib.loads((home_of(agent) / "config.toml").read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):  # Codex itself reports a faulty file
        own = {}
    chosen = {"approval_policy": own.get("approval_policy", "on-request")}
    if "default_permissions" in own:
        chosen["default_permissions"] = own["default_permissions"]
    else:
        usual = "workspace-write" if agent.writes else "read-only"
        chosen["sandbox_mode"] = own.get("sandbox_mode", usual)
    options = (word for key in chosen for word in ("-c", f"{key}={inline(chosen[key])}"))
    return ["resume", *options, session]
