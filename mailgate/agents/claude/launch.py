"""How Claude Code is started, so that an access level holds and the user's login still works.

Limits are not kept in a session, so every turn passes all of them. Below `full`, `--restricted`
shuts out the user's and the project's settings, hooks and MCP servers; that also drops the login,
the deny rules, instructions and skills, so this module passes them explicitly.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from hashlib import sha256
from pathlib import Path
from shutil import which
from typing import Any

from mailgate.agents.base import TurnSpec
from mailgate.agents.claude import setup
from mailgate.agents.claude.access import Access
from mailgate.agents.claude.rules import Rules
from mailgate.agents.claude.tools import UNUSABLE
from mailgate.agents.deny import project_directories, user_directory
from mailgate.agents.files import private_temp, setup_of, temp_of
from mailgate.agents.git import literal
from mailgate.agents.guidance import Guidance
from mailgate.agents.probe import Version
from mailgate.agents.process import SSH_AGENT, environment
from mailgate.agents.skills import Skills
from mailgate.config.secrets import files_named_in
from mailgate.config.settings import Agent

OLDEST = Version((2, 1, 257))  # earlier ones lack `--system-prompt-snapshot`

STREAMING = ("-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json")

_TASK_TOOLS = "TaskCreate,TaskUpdate,TaskList,TaskGet"
_WEB_TOOLS = "WebSearch,WebFetch"
_READ_TOOLS = f"Read,Glob,Grep,Skill,Agent,{_TASK_TOOLS}"
_ASKING_TOOLS = "AskUserQuestion,EnterPlanMode,ExitPlanMode"
_EDIT_TOOLS = f"{_READ_TOOLS},Edit,Write,NotebookEdit,Bash,{_ASKING_TOOLS}"
_LOGIN_KEYS = (
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "env"),
    *("forceLoginMethod", "forceLoginOrgUUID", "model", "modelOverrides", "effortLevel"),
)
_CLAUDE_VARIABLES = (
    *("ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*"),
    *("CLAUDE_CODE_SKIP_*_AUTH", "CLAUDE_CODE_CLIENT_*", "CLAUDE_CODE_API_KEY_HELPER_TTL_MS"),
    *("CLAUDE_CODE_TMPDIR", "CLAUDE_CODE_MAX_*", "CLAUDE_CODE_DISABLE_*", "DISABLE_*"),
    "API_TIMEOUT_MS",
)
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_*",),
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": ("AWS_*",),
    "CLAUDE_CODE_USE_MANTLE": ("AWS_*",),
    "CLAUDE_CODE_USE_VERTEX": ("GOOGLE_*", "GCLOUD_*", "CLOUDSDK_*", "CLOUD_ML_*", "VERTEX_*"),
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_*",),
}
_SECRETS = (
    *("ANTHROPIC_*", "CLAUDE_CODE_OAUTH_*", "CLAUDE_CODE_CLIENT_*", "AWS_*", "AZURE_*"),
    SSH_AGENT,
)


def config_directory(agent: Agent) -> Path:
    return user_directory(agent, "CLAUDE_CONFIG_DIR", ".claude")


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
    if spec.agent.access != "full":
        setup_of(spec.scratch).mkdir(exist_ok=True)
        spec = replace(spec, copies=(setup_of(spec.scratch),))
    return Access(spec, config_directory(spec.agent), (*shared, private_temp(), *keys))


@dataclass(frozen=True)
class Launch:
    command: list[str]  # without the session's arguments
    env: dict[str, str]
    digest: str  # of these and of all the files that the program reads only as it starts
    rules: Rules
    guidance: Guidance
    instructions: str  # the owner's, which subagents need too
    expansion: str  # of the skills that the mails name, to follow the prompt


def launch(access: Access) -> Launch:
    """Write the files that Claude Code starts with. Blocks; raises Failure.

    `progress.session` must be set, since the sandbox lets a session read its own tool results.
    """
    spec, agent = access.spec, access.spec.agent
    env = login_environment(agent, spec.withheld)
    if agent.writes:  # for approved commands and `full`; the sandbox takes it out again
        env = environment([SSH_AGENT], spec.withheld) | env
    # A background task would keep the process, and so the turn, alive after its answer.
    env["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"
    # Without this, a deferred call blocks the session for good once the level lacks its tool.
    env["CLAUDE_CODE_DROP_UNAVAILABLE_DEFERRED_TOOL"] = "1"
    settings: dict[str, Any] = {"crossSessionInbound": "refuse"}
    settings["permissions"] = {
        "deny": setup.with_plugin_names(access.deny()),
        "ask": setup.with_plugin_names(access.rules.ask),
    }
    guidance = Guidance(access.boundary, config_directory(agent))
    skills = skills_of(agent, list(project_directories(spec)))
    servers: dict[str, Any] = {}
    instructions, owners, copied, plugin = spec.instructions, "", "", None
    command = [*(agent.command or ("claude",)), *STREAMING]
    command += ["--permission-prompt-tool", "stdio"]
    command += ["--permission-mode", _mode(spec)]
    command += ["--allowedTools", "mcp__mail"]
    if agent.access == "full":
        command += ["--disallowedTools", ",".join((_ASKING_TOOLS, *UNUSABLE))]
    else:
        command += ["--restricted", "--strict-mcp-config"]
        tools = _EDIT_TOOLS if agent.writes else _READ_TOOLS
        command += ["--tools", tools if spec.untrusted else f"{tools},{_WEB_TOOLS}"]
        settings |= login_settings(agent)
        settings["autoMemoryEnabled"] = False  # it would carry one thread's words into another
        settings["useAutoModeDuringPlan"] = False
        # A skill's hooks would run outside the sandbox, and its shell lines bypass the gate.
        settings |= dict.fromkeys(("disableAllHooks", "disableSkillShellExecution"), True)
        settings["disableBundledSkills"] = True  # they configure a terminal, or need one
        plugin = setup_of(spec.scratch) / setup.PLUGIN
        copied = skills.copy(guidance, plugin)
        command += ["--plugin-dir", str(plugin)]
        secret = _secret_variables(env, settings.get("env", {}))
        servers = setup.servers(spec, guidance.config, secret)
        transcripts = f"/{literal(str(config_directory(agent)))}/projects/**/*.jsonl"
        command += ["--disallowedTools", f"Read({transcripts})"]
        # The usual temporary directory holds the output of every other session's commands.
        # And an approval names a directory, so no earlier `cd` may carry over.
        (temp := temp_of(spec.scratch)).mkdir(mode=0o700, exist_ok=True)
        own = dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), str(temp))
        own["CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR"] = "1"
        own["CLAUDE_CODE_ENABLE_APPEND_SUBAGENT_PROMPT"] = "1"
        if agent.writes and not sandbox_problem():
            settings["sandbox"], script = access.sandbox(env, temp)
            unseen = sorted({*secret, *settings.get("env", {})})
            denied = [{"name": name, "mode": "deny"} for name in unseen]
            settings["sandbox"]["credentials"] = {"envVars": denied}
            own["CLAUDE_ENV_FILE"] = str(spec.scratch / "before-command.sh")
            Path(own["CLAUDE_ENV_FILE"]).write_bytes(os.fsencode(script))
        settings["env"] = settings.get("env", {}) | own
        env |= own
        owners = setup.instructions(guidance)
        instructions += f"\n\n{access.boundary.describe()}\n\n{owners}"
    for path in access.directories:
        command += ["--add-dir", str(path)]
    if access.rules.with_exceptions:  # in the settings, the sandbox would ignore the exceptions
        command += ["--disallowedTools", *access.rules.with_exceptions]
    if agent.model:
        command += [f"--model={agent.model}"]
    if agent.effort:
        command += [f"--effort={agent.effort}"]
    if spec.budget:
        command += ["--max-budget-usd", str(spec.budget)]
    # These go in files, since they may hold a login and other users can see a command line.
    servers["mail"] = {"type": "sdk", "name": "mail"}
    files = {
        "--mcp-config": ("servers.json", json.dumps({"mcpServers": servers})),
        "--settings": ("settings.json", json.dumps(settings)),
        "--append-system-prompt-file": ("instructions.md", instructions.strip()),
    }
    for option, (name, text) in files.items():
        (spec.scratch / name).write_bytes(text.encode(errors="replace"))
        command += [option, str(spec.scratch / name)]
    command += ["--system-prompt-snapshot", "off"]
    digest = sha256(ascii((command, env, files, copied)).encode()).hexdigest()
    expansion = "".join(skills.expand(guidance, *each, plugin) for each in spec.skills)
    return Launch(command, env, digest, access.rules, guidance, owners, expansion)


def skills_of(agent: Agent, directories: list[Path]) -> Skills:
    return setup.skills(config_directory(agent), directories)


def _mode(spec: TurnSpec) -> str:
    """The permission mode to start in. A request made in plan mode is resumed in plan mode."""
    planning = spec.decision and spec.progress.bookmarks.get("mode") == "plan"
    if planning and spec.agent.access == "edit":  # no other level has the tool that ends it
        return "plan"
    return "acceptEdits" if spec.agent.writes else "default"


def _secret_variables(*environments: dict[str, str]) -> list[str]:
    names = {name for env in environments for name in env}
    return sorted(name for name in names if any(fnmatchcase(name, each) for each in _SECRETS))
