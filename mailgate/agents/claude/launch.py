"""How Claude Code is started, so that an access level holds and the user's login still works.

Limits are not kept in a session, so every turn passes all of them. Below `full`, `--restricted`
shuts out the user's and the project's settings, hooks and MCP servers; that also drops the login,
the deny rules and CLAUDE.md, so this module passes them explicitly.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from shutil import which
from typing import Any

from mailgate.agents.base import TurnSpec
from mailgate.agents.boundary import Boundary
from mailgate.agents.claude.access import Access
from mailgate.agents.claude.tools import UNUSABLE
from mailgate.agents.files import MAX_GUIDANCE, private_temp
from mailgate.agents.git import literal
from mailgate.agents.probe import Version
from mailgate.agents.process import environment
from mailgate.config.secrets import files_named_in
from mailgate.config.settings import Agent

OLDEST = Version((2, 1, 248))  # earlier ones expand `@path` in a mail, whatever they are told

_READ_TOOLS = "Read,Glob,Grep,WebSearch,WebFetch"
_ASKING_TOOLS = "AskUserQuestion,EnterPlanMode,ExitPlanMode"
_EDIT_TOOLS = f"{_READ_TOOLS},Edit,Write,NotebookEdit,Bash,{_ASKING_TOOLS}"
_LOGIN_KEYS = (
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "env"),
    *("forceLoginMethod", "forceLoginOrgUUID", "model", "modelOverrides"),
)
_CLAUDE_VARIABLES = (
    *("ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*"),
    *("CLAUDE_CODE_SKIP_*_AUTH", "CLAUDE_CODE_CLIENT_*", "CLAUDE_CODE_API_KEY_HELPER_TTL_MS"),
    *("CLAUDE_CODE_TMPDIR", "CLAUDE_CODE_MAX_*", "CLAUDE_CODE_DISABLE_*", "DISABLE_*"),
    "API_TIMEOUT_MS",
)
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_*",),
    "CLAUDE_CODE_USE_VERTEX": ("GOOGLE_*", "GCLOUD_*", "CLOUDSDK_*", "CLOUD_ML_*", "VERTEX_*"),
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_*",),
}
_SECRETS = ("ANTHROPIC_*", "CLAUDE_CODE_OAUTH_*", "CLAUDE_CODE_CLIENT_*", "AWS_*", "AZURE_*")


def config_directory(agent: Agent) -> Path:
    moved = agent.env.get("CLAUDE_CONFIG_DIR") or os.environ.get("CLAUDE_CONFIG_DIR")
    return Path(moved or Path(agent.env.get("HOME") or Path.home(), ".claude")).resolve()


def login_settings(agent: Agent) -> dict[str, Any]:
    """The part of the user's settings that says how to reach a model."""
    try:
        settings = json.loads((config_directory(agent) / "settings.json").read_bytes())
    except (OSError, ValueError):  # Claude Code skips such a file too
        return {}
    return {key: settings[key] for key in _LOGIN_KEYS if key in settings}


def login_environment(agent: Agent, withheld: frozenset[str]) -> dict[str, str]:
    """The allow-listed variables. A cloud's credentials pass only when that cloud is in use."""
    chosen = {*os.environ, *agent.env, *login_settings(agent).get("env", {})}
    clouds = [name for cloud, names in _CLOUDS.items() if cloud in chosen for name in names]
    return environment((*_CLAUDE_VARIABLES, *clouds), withheld) | agent.env


@cache
def sandbox_problem() -> str | None:
    """Why commands cannot be sandboxed on this machine, if they cannot."""
    if sys.platform == "darwin":
        return None
    if missing := [name for name in ("bwrap", "socat") if not which(name)]:
        return f"{' and '.join(missing)} not found; install bubblewrap and socat"
    probe = ["bwrap", "--ro-bind", "/", "/", "--proc", "/proc", "--unshare-all", "true"]
    done = subprocess.run(probe, env=environment(), capture_output=True, text=True)
    return f"bubblewrap cannot start: {done.stderr.strip()}" if done.returncode else None


def access_of(spec: TurnSpec) -> Access:
    """A turn's limits. Blocks; raises Failure."""
    env = login_environment(spec.agent, spec.withheld)
    usual = filter(None, (env.get("CLAUDE_CODE_TMPDIR"), env.get("TMPDIR"), "/tmp"))
    shared = [Path(directory, f"claude-{os.getuid()}") for directory in usual]
    keys = files_named_in(login_settings(spec.agent).get("apiKeyHelper"))
    return Access(spec, config_directory(spec.agent), (*shared, private_temp(), *keys))


def launch(access: Access, temp: Path) -> tuple[list[str], dict[str, str]]:
    """The command line, without the session's arguments, and the environment. Blocks.

    `progress.session` must be set, since the sandbox lets a session read its own tool results.
    """
    spec, agent = access.spec, access.spec.agent
    env = login_environment(agent, spec.withheld)
    # A background task would keep the process, and so the turn, alive after its answer.
    env["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"
    # Without this, a deferred call blocks the session for good once the level lacks its tool.
    env["CLAUDE_CODE_DROP_UNAVAILABLE_DEFERRED_TOOL"] = "1"
    settings: dict[str, Any] = {"crossSessionInbound": "refuse"}
    settings["permissions"] = {"deny": access.deny(), "ask": access.rules.ask}
    instructions = spec.instructions
    command = [*(agent.command or ("claude",)), "-p", "--verbose"]
    command += ["--input-format", "stream-json", "--output-format", "stream-json"]
    command += ["--permission-prompt-tool", "stdio"]
    command += ["--permission-mode", _mode(spec)]
    command += ["--mcp-config", '{"mcpServers":{"mail":{"type":"sdk","name":"mail"}}}']
    command += ["--allowedTools", "mcp__mail"]
    if agent.access == "full":
        command += ["--disallowedTools", ",".join((_ASKING_TOOLS, *UNUSABLE))]
    else:
        command += ["--restricted", "--strict-mcp-config"]
        command += ["--tools", _EDIT_TOOLS if agent.writes else _READ_TOOLS]
        settings |= login_settings(agent)
        settings["autoMemoryEnabled"] = False  # it would carry one thread's words into another
        settings["useAutoModeDuringPlan"] = False
        transcripts = f"/{literal(str(config_directory(agent)))}/projects/**/*.jsonl"
        command += ["--disallowedTools", f"Read({transcripts})"]
        # The usual temporary directory holds the output of every other session's commands.
        # And an approval names a directory, so no earlier `cd` may carry over.
        own = dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), str(temp))
        own["CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR"] = "1"
        if agent.writes and not sandbox_problem():
            settings["sandbox"], script = access.sandbox(env, temp)
            settings["sandbox"]["credentials"] = _credentials(env, settings.get("env", {}))
            own["CLAUDE_ENV_FILE"] = str(spec.scratch / "before-command.sh")
            Path(own["CLAUDE_ENV_FILE"]).write_bytes(os.fsencode(script))
        settings["env"] = settings.get("env", {}) | own
        env |= own
        instructions += f"\n\n{access.boundary.describe()}{_guidance(access.boundary)}"
    for path in access.directories:
        command += ["--add-dir", str(path)]
    if access.rules.with_exceptions:  # in the settings, the sandbox would ignore the exceptions
        command += ["--disallowedTools", *access.rules.with_exceptions]
    if agent.model:
        command += [f"--model={agent.model}"]
    if spec.budget:
        command += ["--max-budget-usd", str(spec.budget)]
    # These go in files, since they may hold the login and other users can see a command line.
    (spec.scratch / "settings.json").write_text(json.dumps(settings))
    (spec.scratch / "instructions.md").write_bytes(instructions.encode())
    command += ["--settings", str(spec.scratch / "settings.json")]
    command += ["--append-system-prompt-file", str(spec.scratch / "instructions.md")]
    command += ["--system-prompt-snapshot", "off"]
    return command, env


def _mode(spec: TurnSpec) -> str:
    """The permission mode to start in. A request made in plan mode is resumed in plan mode."""
    planning = spec.decision and spec.progress.bookmarks.get("mode") == "plan"
    if planning and spec.agent.access == "edit":  # no other level has the tool that ends it
        return "plan"
    return "acceptEdits" if spec.agent.writes else "default"


def _credentials(env: dict[str, str], users_env: dict[str, str]) -> dict[str, Any]:
    """The variables that sandboxed commands do not get."""
    secret = {name for name in env if any(fnmatchcase(name, s) for s in _SECRETS)}
    return {"envVars": [{"name": name, "mode": "deny"} for name in sorted({*secret, *users_env})]}


def _guidance(boundary: Boundary) -> str:
    """The project's CLAUDE.md, with the files that it imports."""
    waiting = [Path("CLAUDE.md"), Path(".claude/CLAUDE.md"), Path("CLAUDE.local.md")]
    parts = []
    for path in waiting:
        with suppress(OSError, ValueError):
            text = boundary.read(path, MAX_GUIDANCE).decode("utf-8-sig", errors="replace")
            parts.append(f"\n\n# The project's instructions, from {path}\n\n{text}")
            for name in re.findall(r"(?<!\S)@(\S+)", text):
                imported = Path(os.path.normpath(path.parent / name))
                if imported not in waiting and len(waiting) < 50:
                    waiting.append(imported)
    return "".join(parts)
