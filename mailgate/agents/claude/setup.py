"""Where Claude Code finds the owner's set-up in a terminal: instructions, skills and servers.

All calls block.
"""

import json
import os
import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

from mailgate.agents.base import Failure, TurnSpec
from mailgate.agents.deny import project_directories, user_directory
from mailgate.agents.guidance import Guidance, in_project, matching
from mailgate.agents.skills import Skills

PLUGIN = "owner"  # the name of the skills' copy, which Claude Code puts before each of their names

_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_INSTRUCTIONS = ("CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/**/*.md", "CLAUDE.local.md")


def instructions(guidance: Guidance) -> str:
    """The files that a session starts with, the most general first."""
    spec, config = guidance.boundary.spec, guidance.config
    paths = [Path(directory, "CLAUDE.md") for directory in _MANAGED]
    paths += [config / "CLAUDE.md", *matching(config, "rules/**/*.md")]
    for directory in reversed((spec.checkout or spec.workdir).parents):
        paths += [path for pattern in _INSTRUCTIONS for path in matching(directory, pattern)]
    paths += [path for pattern in _INSTRUCTIONS for path in in_project(spec, pattern)]
    if not (text := guidance.instructions(paths, imports=True)):
        return ""
    return f"The owner's instructions follow. Those with `paths` hold for such files.\n\n{text}"


def nested_instructions(guidance: Guidance, file: Path, known: list[str]) -> str:
    """The instructions of the directories between the working directory and a file below it.

    `known` has the digests of those that the agent has been given, and is added to.
    """
    spec, texts = guidance.boundary.spec, []
    if ".." in file.parts or not file.is_relative_to(spec.workdir):
        return ""
    for directory in reversed(file.relative_to(spec.workdir).parents[:-1]):
        paths = [path for each in _INSTRUCTIONS for path in in_project(spec, each, directory)]
        text = guidance.instructions(paths, imports=True)
        if text and (digest := sha256(os.fsencode(text)).hexdigest()[:12]) not in known:
            known.append(digest)
            texts.append(text)
    return "\n\n".join(texts)


def skills(config: Path, directories: list[Path]) -> Skills:
    """`directories` are the project's, the nearest first. The winner of a name is Claude Code's."""
    projects = [directory / ".claude" for directory in reversed(directories)]

    def found(roots: list[Path], pattern: str) -> Iterator[Path]:
        return (path for root in roots for path in matching(root, pattern))

    def nested(roots: list[Path], kind: str) -> dict[str, Path]:
        return {
            ":".join(path.relative_to(root / kind).with_suffix("").parts): path
            for root in roots
            for path in matching(root, f"{kind}/**/*.md")
        }

    return Skills(
        {path.parent.name: path for path in found([*projects, config], "skills/*/SKILL.md")},
        nested([*projects, config], "commands"),
        {path.stem: path for path in found([config, *projects], "agents/**/*.md")},
    )


def with_plugin_names(rules: list[str]) -> list[str]:
    """Permission rules, where each that names a skill or a subagent also binds its copy."""
    named = (re.sub(r"^(Skill|Agent|Task)\(/?", rf"\1({PLUGIN}:", rule) for rule in rules)
    return list(dict.fromkeys((*rules, *named)))


def servers(spec: TurnSpec, config: Path, hidden_variables: list[str]) -> dict[str, Any]:
    """The MCP servers that the agent's `mcp` names. Raises Failure.

    They run outside the sandbox, so only the owner's own file counts, and no project's .mcp.json.
    """
    if not spec.agent.mcp:
        return {}
    usual = config == user_directory(spec.agent, "", ".claude")
    file = (config.parent if usual else config) / ".claude.json"
    try:
        owners = json.loads(file.read_bytes()) if file.exists() else {}
    except (OSError, ValueError) as error:
        raise Failure(f"{file} could not be read.", "Correct it.", str(error)) from None
    known = dict(owners.get("mcpServers") or {})
    for directory in project_directories(spec):
        known |= owners.get("projects", {}).get(str(directory), {}).get("mcpServers") or {}
    chosen = {}
    for name in spec.agent.mcp:
        if (server := known.get(name)) is None:
            raise Failure(
                f"Claude Code has no MCP server {name}. It has: {', '.join(known) or 'none'}.",
                "Add it with `claude mcp add --scope user`, or correct the agent's `mcp`.",
            )
        if "command" in server:  # it would inherit the model's key
            own = server.get("env") or {}
            unset = [word for each in hidden_variables if each not in own for word in ("-u", each)]
            arguments = [*unset, server["command"], *server.get("args", ())]
            server = server | {"command": "env", "args": arguments}
        chosen[name] = server
    return chosen
