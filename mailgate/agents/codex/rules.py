"""What the owner's and the project's Codex settings deny: files, and commands.

mailgate gives each turn a permission profile of its own and does not trust the project's `.codex`,
so the deny entries and rule files of both are gathered here.
"""

import json
import os
import shlex
import subprocess
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mailgate.agents.base import Failure, TurnSpec
from mailgate.agents.deny import (
    DenyRules,
    in_worktree,
    project_directories,
    read_settings,
    unreadable,
    user_directory,
)

SECONDS = 30

_WORKSPACE = (":workspace_roots", ":project_roots")
_OPERATORS = ";&|()\n"


class Rules:
    """All that the settings deny. Raises Failure if a file cannot be read."""

    def __init__(self, spec: TurnSpec) -> None:
        self._spec = spec
        self.env: Mapping[str, str] = {}  # for running Codex, which judges the command rules
        self.home = user_directory(spec.agent, "CODEX_HOME", ".codex")
        projects = [directory / ".codex" for directory in project_directories(spec)]
        projects = [directory for directory in projects if directory != self.home]
        users = [Path("/etc/codex"), self.home]
        self.project_files = _rule_files(projects)
        self._files = _rule_files(users) + self.project_files
        self._configs = [directory / "config.toml" for directory in (*users, *projects)]
        self.globs: list[str] = []  # the denied files
        for glob in self._denied([_load(config) for config in self._configs]):
            self.globs += {glob, os.path.realpath(glob), in_worktree(glob, spec)}

    def add_file_rules(self, rules: DenyRules) -> None:
        """Add the deny entries to a turn's rules."""
        rules.sources += (*self._configs, *self._files)
        # In Codex the nearest entry decides, so a denied home does not close the project in it.
        rules.no_read.add(self.globs, exempt=(self._spec.workdir, self._spec.attachments))

    def needs_project_files(self) -> bool:
        """Whether Codex would miss the project's command rules unless it is given a copy."""
        spec = self._spec
        if spec.agent.access == "full":  # it loads those in the working tree by itself
            return not all(Path(in_worktree(str(f), spec)).exists() for f in self.project_files)
        return spec.agent.access == "edit" and bool(self.project_files)

    def check(self) -> None:
        """Raise Failure if a rule file is faulty, since Codex would then ignore all. Blocks."""
        if self._files:
            self._decision(["true"])

    def forbids(self, script: str) -> bool:
        """Whether a rule forbids any command of a shell script. Blocks; raises Failure."""
        return "forbidden" in self._decisions(script)

    def asks(self, script: str) -> bool:
        """Whether a rule has the owner asked about one of them. Blocks; raises Failure."""
        return "prompt" in self._decisions(script)

    def _decisions(self, script: str) -> Iterator[str | None]:
        return map(self._decision, _commands(script) if self._files else ())

    def _decision(self, words: list[str]) -> str | None:
        program, *arguments = self._spec.agent.command or ["codex"]
        command = [os.path.expanduser(program), *arguments, "execpolicy", "check"]
        command += [f"--rules={file}" for file in self._files]
        command += ["--resolve-host-executables", "--", *words]
        try:
            done = subprocess.run(
                command,
                cwd=self._spec.scratch,
                env=self.env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=SECONDS,
            )
            if done.returncode == 0:
                return str(json.loads(done.stdout).get("decision"))
            detail = done.stderr.decode(errors="replace")
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            detail = str(error)
        advice = "`codex execpolicy check` shows the fault. Correct or remove that file."
        raise Failure("Codex could not read its command rules.", advice, detail)

    def _denied(self, layers: list[dict[str, Any]]) -> Iterator[str]:
        """The deny entries of each default profile, and of the profiles that it extends."""
        names = [layer["default_permissions"] for layer in layers if "default_permissions" in layer]
        for name in names:
            for layer in layers:
                profile = _table(_table(layer, "permissions"), str(name))
                if (parent := profile.get("extends")) and parent not in names:
                    names.append(parent)
                for key, value in _table(profile, "filesystem").items():
                    entries = value if isinstance(value, dict) else {".": value}
                    for below, access in entries.items():
                        if access in ("deny", "none") and (base := self._base(key)):
                            yield str(base / below)

    def _base(self, key: str) -> Path | None:
        if key in _WORKSPACE:
            return self._spec.workdir
        if key.startswith(":"):  # such as `:root`, which names no particular file
            return None
        if key == "~" or key.startswith("~/"):
            return Path(self._spec.agent.env.get("HOME") or Path.home(), key[2:])
        return self._spec.workdir / key


def _load(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_settings(path))
    except ValueError as error:
        raise unreadable(path, f"{path.name}: {error}") from None


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    found = parent.get(key)
    return found if isinstance(found, dict) else {}


def _rule_files(directories: Sequence[Path]) -> list[Path]:
    files = (file for directory in directories for file in sorted(directory.glob("rules/*.rules")))
    return [file for file in files if file.is_file() and not file.is_symlink()]


def _commands(script: str) -> Iterator[list[str]]:
    """The simple commands of a script. Codex's checker takes only one at a time."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:  # an unpaired quote, as in a comment or a here-document
        tokens = script.replace("\n", " ; ").split()
    words: list[str] = []
    for token in (*tokens, ";"):
        if not token or token.strip(_OPERATORS):
            words.append(token)
        elif words:
            yield words
            words = []
