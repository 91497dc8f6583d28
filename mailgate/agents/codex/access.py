"""Access levels in Codex's terms.

Codex keeps the user's own directory, for the login and the model provider. Below `full`, whatever
else in it or in the project could widen the level is switched off for the turn. A permission
profile bounds commands and patches; `sandbox_mode` would let them read every file. The owner's
deny entries go into that profile at every level.
"""

import json
import os
import shutil
import tomllib
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path
from typing import Any

import psutil

from mailgate.agents.base import Failure, TurnSpec
from mailgate.agents.boundary import Boundary
from mailgate.agents.claude.rules import Rules as ClaudeRules
from mailgate.agents.codex.rules import Rules
from mailgate.agents.deny import DenyRules, as_glob, is_glob
from mailgate.agents.files import hidden_in, setup_of, within
from mailgate.agents.process import TAG_VARIABLE, environment, turn_environment
from mailgate.agents.sandbox import Sandbox
from mailgate.config.settings import Agent

Json = dict[str, Any]

_LOGIN = (
    *("CODEX_HOME", "CODEX_SQLITE_HOME", "CODEX_CA_CERTIFICATE", "CODEX_API_KEY"),
    *("CODEX_ACCESS_TOKEN", "OPENAI_*", "DBUS_SESSION_BUS_ADDRESS"),  # the last for a keyring
)
# Codex keeps these read-only at the top of each writable place, unless the profile names them.
_PROTECTED = {".git", ".agents", ".aws", ".codex"}
# Each acts outside the sandbox, or carries something from one thread to another.
_FEATURES_OFF = (
    *("apps", "plugins", "remote_plugin", "hooks", "memories", "goals", "tool_suggest"),
    *("multi_agent", "multi_agent_v2", "browser_use", "computer_use", "image_generation"),
    *("skill_search", "skill_mcp_dependency_install", "shell_snapshot", "shell_snapshot_v2"),
    *("request_permissions_tool", "exec_permission_approvals", "use_legacy_landlock"),
)

_ASK_FOR_TOOLS = {"granular": {"mcp_elicitations": True, "rules": False, "sandbox_approval": False}}


def login_environment(agent: Agent, withheld: frozenset[str]) -> dict[str, str]:
    return environment(_LOGIN, withheld) | agent.env


class Access:
    """How to start Codex for one turn. Blocks; raises Failure."""

    def __init__(self, spec: TurnSpec) -> None:
        if spec.agent.access != "full":
            setup_of(spec.scratch).mkdir(exist_ok=True)
            spec = replace(spec, copies=(setup_of(spec.scratch),))
        self._spec = spec
        self._level = spec.agent.access
        login = login_environment(spec.agent, spec.withheld)
        self._rules = Rules(spec)
        self.home = self._rules.home
        settings: Json = {}
        with suppress(OSError, ValueError):  # Codex itself says what is wrong with the file
            settings = tomllib.loads((self.home / "config.toml").read_text("utf-8"))
        keys = [
            name
            for provider in settings.get("model_providers", {}).values()
            for name in (provider.get("env_key"), *provider.get("env_http_headers", {}).values())
            if name
        ]
        self.env = turn_environment(spec, (*_LOGIN, *keys))
        self.keyless = {  # for commands
            name: value
            for name, value in self.env.items()
            if not any(fnmatchcase(name, pattern) for pattern in (*_LOGIN, *keys))
        }
        moved = (login.get("CODEX_SQLITE_HOME"), *map(settings.get, ("sqlite_home", "log_dir")))
        own = [self.home / os.path.expanduser(path) for path in moved if path]
        self._rules.env = self.env
        self._rules.check()
        self.asks = self._rules.asks
        self.boundary = Boundary(spec, self._deny_rules(), (self.home, *own))
        self.denied_hosts: list[str] = []  # by the owner; known once `thread` has been called
        self._temporary = spec.scratch / "tmp"
        # Profiles of one name are merged, so ours has a name that no file would have.
        self.profile = f"mailgate-{sha256(os.fsencode(spec.scratch)).hexdigest()[:8]}"
        if self._level == "full" and not self._denied():
            self.profile = ":danger-full-access"

    def _deny_rules(self) -> DenyRules:
        """Codex's own rules, and below `full` those for files in Claude Code's settings."""
        rules = DenyRules(self._rules.forbids)
        self._rules.add_file_rules(rules)
        if self._level != "full":
            claude = ClaudeRules(self._spec)
            claude.add_file_rules(rules)
            # As in Claude Code's sandbox, these leave open the directories of the turn itself.
            own = (self._spec.workdir, self._spec.attachments, *self._spec.writable)
            rules.no_read.add(claude.deny_read, exempt=own)
            rules.no_write.add(claude.deny_write, exempt=own)
        return rules

    def command(self) -> list[str]:
        off = () if self._level == "full" else _FEATURES_OFF
        flags = [word for name in off for word in ("-c", f"features.{name}=false")]
        return [*(self._spec.agent.command or ["codex"]), "app-server", *flags]

    def thread(self, settings: Json, skills: list[Json], pid: int) -> Json:
        """The parameters that open a thread, given the user's settings and skills in force.

        `pid` is the running Codex. The thread's `cwd` need not be the working directory, so each
        turn names that. Blocks.
        """
        config: Json = {
            # `$name` in a mail would put a skill's file into the prompt.
            "skills": {"config": [{"path": skill["path"], "enabled": False} for skill in skills]},
            "tools": {
                "experimental_request_user_input": {"enabled": False},
                "update_plan": {"enabled": True},
            },
        }
        if self._level != "full":
            config |= self._confined(settings, pid)
        elif self._denied():
            config["permissions"] = {self.profile: self._all_but_denied()}
        cwd = self._spec.workdir
        if self._rules.needs_project_files():
            cwd = self._rules_project()
            config.setdefault("projects", {})[str(cwd)] = {"trust_level": "trusted"}
        return {
            "cwd": str(cwd),
            "model": self._spec.agent.model,
            "permissions": self.profile,
            "approvalPolicy": _ASK_FOR_TOOLS
            if self._level != "full" and self._spec.agent.mcp
            else "never",
            "approvalsReviewer": "user",
            "config": config,
        }

    def outside(self, script: str) -> list[str]:
        """The command line of an approved script, which only the owner's deny entries bound."""
        shell = ["bash", "-c", f"exec 2>&1\n{script}"]
        if not self._denied():
            return shell
        profile = f"permissions.{self.profile}={inline(self._all_but_denied())}"
        options = ["-c", profile, "-P", self.profile, "-C", str(self._spec.workdir)]
        return [*(self._spec.agent.command or ["codex"]), "sandbox", *options, "--", *shell]

    def _rules_project(self) -> Path:
        """A directory with only the project's command rules, for Codex to trust in its place.

        Codex reads them as a thread opens. Trusting the project would load its other settings too.
        """
        project = self._spec.scratch.resolve() / "project"
        (rules := project / ".codex" / "rules").mkdir(parents=True, exist_ok=True)
        for number, file in enumerate(self._rules.project_files):
            shutil.copyfile(file, rules / f"{number}.rules")
        return project

    def _all_but_denied(self) -> Json:
        files = {":root": "write"}
        for top in (Path("/"), self._spec.workdir):
            files |= {str(top / name): "write" for name in ("", *sorted(_PROTECTED))}
        return {"filesystem": files | self._denied(), "network": {"enabled": True}}

    def _denied(self) -> dict[str, str]:
        """The owner's deny entries, less absent files, for which Codex would make placeholders."""
        globs = self._rules.globs
        return {glob: "deny" for glob in globs if is_glob(glob) or os.path.exists(glob)}

    def _confined(self, settings: Json, pid: int) -> Json:
        spec, edit = self._spec, self._level == "edit"
        workdir = spec.workdir.resolve()
        projects = {*map(str, (workdir, *workdir.parents)), *(settings.get("projects") or ())}
        proxy = self._proxy(settings)
        network = {"enabled": proxy["enabled"], "domains": dict.fromkeys(spec.network, "allow")}
        # At `read`, deny everything: apply_patch cannot be switched off, and reveals whether a file
        # holds a line. /etc and /usr are named because Codex adds them to every profile.
        files = dict.fromkeys((":root", "/etc", "/usr"), "deny")
        variables = {"TMPDIR": str(self._temporary)}
        if edit:
            self._temporary.mkdir(exist_ok=True)
            view = Sandbox(self.boundary, self.env, self._temporary, _installation(pid))
            files = self._files(view)
            variables |= view.environment(self._temporary / "cache")
            variables["SHLVL"] = "1"  # an outermost bash on a socket reads ~/.bashrc, not BASH_ENV
            variables["BASH_ENV"] = str(self._temporary / ".zshenv")
            variables["ZDOTDIR"] = str(self._temporary)
            script = f"unset BASH_ENV ZDOTDIR\n{view.before_command()}"
            # Codex ends the whole command when its proxy refuses a host. Once the sender has
            # declined it, the command can at least try to do without.
            if spec.declined_hosts and not spec.network:
                script += "unset http_proxy $(env | grep -io '^[a-z_]*proxy[a-z_]*')\n"
            Path(variables["BASH_ENV"]).write_bytes(os.fsencode(script))
        return {
            "permissions": {self.profile: {"filesystem": files, "network": network}},
            "features": dict.fromkeys(_FEATURES_OFF, False)
            | {"shell_tool": edit, "view_image": edit, "network_proxy": proxy},
            "agents": {"enabled": False},
            "mcp_servers": self._servers(settings.get("mcp_servers") or {}),
            "notify": [],
            # It names a directory that is new for each process, so every turn would repeat it.
            "include_environment_context": False,
            "projects": {path: {"trust_level": "untrusted"} for path in projects},
            "project_doc_max_bytes": 0,  # AGENTS.md may be a link to anything; we read it ourselves
            # A live search also opens URLs, and a URL can carry data out.
            "web_search": "disabled"
            if self._spec.untrusted or settings.get("web_search") == "disabled"
            else "cached",
            "allow_login_shell": False,  # a shell profile may export keys
            "shell_environment_policy": {
                "inherit": "all",
                "include_only": [*self.keyless, *variables, TAG_VARIABLE],
                "set": variables,
            },
        }

    def _servers(self, owners: Json) -> Json:
        """Only the agent's own servers, of which every tool asks that is not marked read-only."""
        servers: Json = {name: {"enabled": False} for name in owners}
        for name in self._spec.agent.mcp:
            if name not in owners:
                raise Failure(
                    f"Codex has no MCP server {name}. It has: {', '.join(owners) or 'none'}.",
                    "Add it with `codex mcp add`, or correct the agent's `mcp`.",
                )
            tools = {tool: {"approval_mode": "writes"} for tool in owners[name].get("tools") or ()}
            servers[name] = {
                "enabled": True,
                "default_tools_approval_mode": "writes",
                "tools": tools,
            }
        return servers

    def _proxy(self, settings: Json) -> Json:
        """The settings of the proxy through which commands reach the project's hosts.

        It is on even with no host to allow. Without it Codex blocks socket calls, which Node needs
        to start a child process, and a test needs to listen on loopback.
        """
        owners = (settings.get("features") or {}).get("network_proxy")
        listed = (owners.get("domains") or {}) if isinstance(owners, dict) else {}
        # Codex adds the owner's hosts to ours, so each has to be denied. It cannot deny `*`.
        self.denied_hosts = [host for host in listed if listed[host] == "deny"]
        wanted = set(self._spec.network) - set(self.denied_hosts)
        denied = {host: "deny" for host in listed if host not in wanted}
        if self._level != "edit" or "*" in denied:
            return {"enabled": False}
        return {"enabled": True, "domains": denied, "dangerously_allow_all_unix_sockets": False}

    def _files(self, view: Sandbox) -> dict[str, str]:
        writable = [*self.boundary.writable, self._temporary.resolve()]
        # A command that a rule allows leaves the sandbox, unless the profile denies something.
        (decoy := self._temporary.resolve() / "denied").mkdir(exist_ok=True)
        # Within a hidden directory, only a writable one can hold something readable.
        covered = [path for path in view.readable if within(path, view.hidden)]
        rules = {":minimal": "read"} | {str(p): "read" for p in view.readable if p not in covered}
        if hidden_in(packages := self.home / "packages", covered):  # where its installer puts it
            rules[str(packages)] = "write"
            rules |= dict.fromkeys(map(str, packages.iterdir()), "read")
        read_only = self._read_only(view)
        pinned = self._pinned([*read_only, *view.hidden])
        rules |= dict.fromkeys(map(str, (*writable, *pinned)), "write")
        rules |= dict.fromkeys(map(str, read_only), "read")
        for path in view.hidden or [decoy]:
            if is_glob(str(path)) and path.is_dir():  # a glob hides only files
                advice = "Move it to a path without *, ? or square brackets."
                raise Failure(f"Codex cannot hide {path} from this agent.", advice)
            rules[as_glob(path)] = "deny"
        for glob in self._denied():
            shown = within(Path(glob), view.readable) and not within(Path(glob), view.hidden)
            if shown or is_glob(glob):
                rules[glob] = "deny"
        return rules

    def _read_only(self, view: Sandbox) -> list[Path]:
        """What commands must not change, by paths that a profile can name.

        Codex takes a path such as `app/[id]` for a glob, so that can be neither pinned nor made
        read-only. If it holds a protected file, the directory above it is read-only instead.
        """
        loose = [path.parent for path in view.hidden if is_glob(str(path.parent))]
        kept = (
            next(above for above in (path, *path.parents) if not is_glob(str(above)))
            for path in (*view.read_only, *loose)
            if within(path, self.boundary.writable)
        )
        return sorted({path for path in kept if within(path, self.boundary.writable)})

    def _pinned(self, protected: list[Path]) -> list[Path]:
        """The writable directories above protected files. Moving one would uncover its file.

        Each that the profile names is a mount point, and so stays where it is.
        """
        return [
            directory
            for directory in sorted({above for path in protected for above in path.parents})
            if within(directory, self.boundary.writable)
            if not within(directory, protected) and not _PROTECTED & set(directory.parts)
        ]

    def lend_attachments(self) -> str:
        """Copy the attachments to where sandboxed commands see them, and tell the agent. Blocks."""
        spec = self._spec
        if self._level != "edit":
            return ""
        self._temporary.mkdir(exist_ok=True)
        if spec.attachments.is_dir():
            shutil.copytree(spec.attachments, self._temporary / "attachments", symlinks=True)
        return (
            f"Commands cannot open {spec.attachments}. They find a copy of its files in "
            "$TMPDIR/attachments, made as your turn begins."
        )


def _installation(pid: int) -> list[Path]:
    """The running Codex's own files. It starts each command through itself, inside the sandbox.

    What we started may be a wrapper, such as npm's, with the program as its child.
    """
    files: list[Path] = []
    with suppress(psutil.Error):
        for process in (started := psutil.Process(pid), *started.children(recursive=True)):
            with suppress(psutil.Error):
                if (program := Path(process.exe())).name.startswith("codex"):
                    files += program.parent.glob("codex*")
                    files += (program.parent.parent / n for n in ("codex-path", "codex-resources"))
    return files


def inline(value: Any) -> str:
    """A table of texts and booleans as one line of TOML."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return "{" + ",".join(f"{inline(key)}={inline(each)}" for key, each in value.items()) + "}"
