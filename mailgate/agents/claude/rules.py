"""The deny and ask rules in the owner's and the project's Claude Code settings.

`--restricted` ignores those files, and a worktree lacks the uncommitted ones. So the rules are
gathered here, and passed in mailgate's own settings at every level. Mail can ask about a
command or a fetch, so an ask rule for files counts as a deny rule.
"""

import json
import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mailgate.agents.base import TurnSpec
from mailgate.agents.deny import (
    DenyRules,
    in_worktree,
    project_directories,
    read_settings,
    unreadable,
    user_directory,
)
from mailgate.agents.git import literal

_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_COMMAND_RULE = re.compile(r"Bash\((.*)\)", re.DOTALL)
_FILE_RULE = re.compile(r"(Read|Edit|Write|NotebookEdit|Glob|Grep)\((.+)\)", re.DOTALL)
# One that an exception can concern, and that a command line can carry.
_RELATIVE_RULE = re.compile(r"(Read|Edit|Write)\((?!!?(/|~/))[^()]+\)")


class Rules:
    """All that the settings files deny. Raises Failure if one cannot be read."""

    def __init__(self, spec: TurnSpec) -> None:
        config = user_directory(spec.agent, "CLAUDE_CONFIG_DIR", ".claude")
        self._sources: list[Path] = []
        self._spec = spec
        self._home = spec.agent.env.get("HOME") or str(Path.home())
        self.deny: list[str] = []  # for `permissions.deny`
        self.ask: list[str] = []  # for `permissions.ask`
        # Relative rules for files, from the settings that also have `!` exceptions. An exception
        # lifts the rules before it in its own list, so these are kept apart from `deny`.
        self.with_exceptions: list[str] = []
        self._exceptions: set[str] | None = None  # those that all of these settings have
        self.deny_read: list[str] = []  # this and the next two are for the sandbox
        self.deny_write: list[str] = []
        self.denied_domains: list[str] = []
        self._add(config / "settings.json", config)
        for directory in project_directories(spec):
            self._add(directory / ".claude/settings.json", directory)
            self._add(directory / ".claude/settings.local.json", directory)
        for directory in map(Path, _MANAGED):
            for file in (directory / "managed-settings.json", *directory.glob("*.d/*.json")):
                if os.access(file, os.R_OK):
                    self._add(file, directory)
        self.deny = list(dict.fromkeys(self.deny))

    def add_file_rules(self, rules: DenyRules) -> None:
        """Add the rules for Claude Code's file tools to a turn's."""
        rules.sources += self._sources
        globs = {"Read": rules.no_read, "Edit": rules.no_write, "Write": rules.no_write}
        for listed in (self.deny, self.with_exceptions):
            exceptions: dict[str, list[str]] = {tool: [] for tool in globs}
            for match in filter(None, map(_FILE_RULE.fullmatch, reversed(listed))):
                tool, pattern = match.groups()
                if tool in globs and pattern.startswith("!"):
                    exceptions[tool].append(self._glob(pattern[1:]))
                elif tool in globs:
                    globs[tool].add([self._glob(pattern)], unless=exceptions[tool])

    def _add(self, file: Path, root: Path) -> None:
        """Read one settings file. In its rules, a leading slash stands for `root`."""
        self._sources.append(file)
        try:
            settings = json.loads(read_settings(file).strip() or "{}")
            deny = [rule.strip() for rule in _strings(settings, "permissions", "deny")]
            ask = [rule.strip() for rule in _strings(settings, "permissions", "ask")]
            for key, paths in (("denyRead", self.deny_read), ("denyWrite", self.deny_write)):
                for path in _strings(settings, "sandbox", "filesystem", key):
                    paths += self._with_worktree(
                        str(root / re.sub("^~", lambda _: self._home, path))
                    )
            self.denied_domains += _strings(settings, "sandbox", "network", "deniedDomains")
        except ValueError as error:
            raise unreadable(file, str(error)) from None
        self.ask += [rule for rule in ask if not _FILE_RULE.fullmatch(rule)]
        for rules in (deny, list(filter(_FILE_RULE.fullmatch, ask))):
            apart = self._set_apart(rules)
            for rule in rules:
                self.deny += [] if rule in apart else self._portable(rule, root)

    def _set_apart(self, rules: list[str]) -> list[str]:
        """Add the rules that a list's exceptions bear on to `with_exceptions`, and return them."""
        relative = list(filter(_RELATIVE_RULE.fullmatch, rules))
        if not (own := {rule for rule in relative if "(!" in rule}):
            return []
        # One that earlier settings lack would lift their rules too, so it is left out.
        self._exceptions = own if self._exceptions is None else own & self._exceptions
        self.with_exceptions += [r for r in relative if r not in own - self._exceptions]
        return relative

    def _portable(self, rule: str, root: Path) -> list[str]:
        """Rewrite a rule to mean the same in our settings file, and in a worktree."""
        if not (match := _FILE_RULE.fullmatch(rule)):
            return [rule]
        tool, pattern = match.groups()
        if pattern.startswith("!"):  # here it could lift another file's rule
            return []
        if pattern.startswith("//"):
            glob = pattern[1:]
        elif pattern.startswith("~/"):
            glob = literal(self._home) + pattern[1:]
        elif pattern.startswith("/"):
            glob = literal(str(root)) + pattern
        else:
            return [rule]
        return [f"{tool}(/{each})" for each in self._with_worktree(glob)]

    def _with_worktree(self, glob: str) -> list[str]:
        return list(dict.fromkeys((glob, in_worktree(glob, self._spec))))

    def _glob(self, pattern: str) -> str:
        if pattern.startswith("//"):
            return pattern[1:]
        pattern = pattern.removeprefix("./")
        # Claude Code matches a single name, or `name/**`, at any depth.
        depth = "" if "/" in pattern.removesuffix("/**").rstrip("/") else "**/"
        return f"{literal(str(self._spec.workdir))}/{depth}{pattern}"

    def forbids(self, command: str) -> bool:
        patterns = [match[1] for match in map(_COMMAND_RULE.fullmatch, self.deny) if match]
        prefixes = [re.sub(r"[: ]\*$", "*", pattern) for pattern in patterns]
        return "Bash" in self.deny or any(fnmatchcase(command, prefix) for prefix in prefixes)

    def asks(self, tool: str, given: dict[str, Any]) -> bool:
        """Whether an ask rule names this command, fetch or MCP tool."""
        if tool == "Bash":
            script = str(given.get("command"))
            rules = filter(None, map(_COMMAND_RULE.fullmatch, self.ask))
            return tool in self.ask or any(_mentions(script, rule[1]) for rule in rules)
        if tool == "WebFetch":
            with suppress(ValueError):
                rule = f"WebFetch(domain:{urlsplit(str(given.get('url'))).hostname})"
                return any(each == tool or fnmatchcase(rule, each) for each in self.ask)
        if tool.startswith("mcp__"):  # a rule names the tool, or its whole server
            return any(fnmatchcase(f"{tool}__", f"{each}__*") for each in self.ask)
        return False


def _mentions(script: str, pattern: str) -> bool:
    """Whether a rule's words occur anywhere in a script, so also after `xargs` or in a loop."""
    words = re.sub(r"[: ]\*$", "", pattern)
    wanted = re.escape(_plain(words)).replace(r"\*", ".*")
    return bool(re.search(rf"(?<![\w.-]){wanted}(?![\w-])", _plain(script)))


def _plain(script: str) -> str:
    return re.sub(r"[ \t]+", " ", re.sub(r"""\\\n|["'\\]""", "", script))


def _strings(settings: Any, *keys: str) -> list[str]:
    """The texts in the list under these keys. Raises ValueError for another shape."""
    for key in keys:
        if not isinstance(settings, dict):
            raise ValueError(f"expected an object around {key}")
        if (settings := settings.get(key)) is None:
            return []
    if not isinstance(settings, list):
        raise ValueError(f"{'.'.join(keys)} must be a list")
    return [entry for entry in settings if isinstance(entry, str)]
