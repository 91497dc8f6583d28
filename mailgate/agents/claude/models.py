"""Asking Claude Code which models it offers. That makes no model call."""

import json
import secrets
from pathlib import Path
from tempfile import TemporaryDirectory

from mailgate.agents.base import Model
from mailgate.agents.claude import errors
from mailgate.agents.claude.launch import STREAMING, login_environment, login_settings
from mailgate.agents.files import private_temp
from mailgate.agents.process import spawn
from mailgate.config.settings import Agent

EFFORTS = ("low", "medium", "high", "xhigh", "max")


def objection(agent: Agent) -> str | None:
    """Claude Code itself would only warn, where nobody looks."""
    if agent.effort and agent.effort not in EFFORTS:
        return f'there is no effort "{agent.effort}"; use one of {", ".join(EFFORTS)}'
    return None


async def models(agent: Agent, withheld: frozenset[str]) -> list[Model]:
    with TemporaryDirectory(dir=private_temp()) as directory:
        (settings := Path(directory, "settings.json")).write_text(json.dumps(login_settings(agent)))
        command = [*(agent.command or ("claude",)), *STREAMING, "--restricted"]
        command += ["--strict-mcp-config", "--settings", str(settings)]
        env, tag = login_environment(agent, withheld), secrets.token_hex(16)
        async with spawn(command, cwd=Path(directory), env=env, process_tag=tag) as child:
            request = {"subtype": "initialize"}
            child.write({"type": "control_request", "request_id": "1", "request": request})
            async for message in child.messages():
                match message:
                    case {"response": {"response": {"models": list(listed)}}}:
                        return [
                            Model(
                                each["value"],
                                tuple(each.get("supportedEffortLevels") or ()),
                                each.get("resolvedModel", ""),
                                is_default=each["value"] == "default",
                            )
                            for each in listed
                        ]
            raise errors.died(child.stderr, await child.status())
