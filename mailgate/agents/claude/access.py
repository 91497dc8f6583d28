"""A turn's boundary in Claude Code's terms: added directories, deny rules and sandbox settings.

Under `--restricted` the file tools keep to the working directory and the added ones. An added
directory is writable too, unless a rule denies that, and a deny rule has no exceptions.
"""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from mailgate.agents.base import TurnSpec
from mailgate.agents.boundary import Boundary
from mailgate.agents.claude import placeholders, results
from mailgate.agents.claude.rules import Rules
from mailgate.agents.codex.rules import Rules as CodexRules
from mailgate.agents.deny import DenyRules, Globs, as_glob
from mailgate.agents.files import hidden_in, within
from mailgate.agents.git import literal
from mailgate.agents.sandbox import Sandbox


class Access:
    """One turn's limits. `private` is what Claude Code keeps outside `config`. Blocks.

    Raises Failure if the owner's deny rules cannot be read.
    """

    def __init__(self, spec: TurnSpec, config: Path, private: Iterable[Path]) -> None:
        self.spec, self._config = spec, config
        self.rules = Rules(spec)
        rules = DenyRules(self.rules.forbids)
        self.rules.add_file_rules(rules)
        if "Read" in self.rules.deny:
            rules.no_read.add(["/**"])
        self._codex_globs: list[str] = []
        if spec.agent.access != "full":
            codex = CodexRules(spec)
            codex.add_file_rules(rules)
            self._codex_globs = codex.globs
        self._inherited: list[Path] = []
        not_inherited: list[Path] = []
        if spec.session and spec.agent.access != "full":
            found = results.inherited(config, spec.session, fork=spec.fork)
            self._inherited, not_inherited = found
        hidden = (config, *private, *not_inherited)
        self.boundary = Boundary(spec, rules, hidden)

    @cached_property
    def directories(self) -> list[Path]:
        """For `--add-dir`."""
        spec = self.spec
        if spec.agent.access == "full":
            return [spec.attachments, *spec.writable]
        writable = [path for path in spec.writable if path.resolve() in self.boundary.writable]
        return [*writable, *self._read_only_directories]

    @cached_property
    def _read_only_directories(self) -> list[Path]:
        spec, boundary = self.spec, self.boundary
        # Leave out any directory around these: its deny rules would apply to them too.
        own = [p for p in boundary.places if p in boundary.writable or within(p, boundary.hidden)]
        own.append(self._config)
        directories = [spec.attachments, *self._inherited]
        for path in boundary.places:
            if path != spec.attachments and not within(path, (spec.workdir, *boundary.writable)):
                directories += self._around(path, own)
        return directories

    def _around(self, directory: Path, avoided: list[Path]) -> Iterator[Path]:
        """The directory itself, or its subdirectories where it holds one that must be left out."""
        if not directory.is_dir() or not self.boundary.allows(directory):
            return
        if not any(place != directory for place in hidden_in(directory, avoided)):
            yield directory
            return
        with suppress(OSError):
            for child in sorted(directory.iterdir()):
                if child not in avoided and not child.is_symlink():
                    yield from self._around(child, avoided)

    def deny(self) -> list[str]:
        """For `permissions.deny`: the owner's rules, and below `full` ours."""
        spec, boundary = self.spec, self.boundary
        deny = list(self.rules.deny)
        if spec.agent.access == "full":
            return deny
        roots = (spec.workdir, *self.directories)
        reachable = [path for path in boundary.hidden if within(path, roots) and path.exists()]
        deny += [_rule(tool, path) for path in reachable for tool in ("Read", "Edit")]
        deny += [_rule("Edit", p) for p in (*self._read_only_directories, *boundary.read_only())]
        for glob in self._codex_globs:
            covered = Globs()
            covered.add([glob])
            # A rule here has no exceptions, so one around these directories would close them.
            if not any(map(covered.match, (spec.workdir, spec.attachments, *self._inherited))):
                deny.append(f"Read(/{glob})")
        # All worktrees of a repository share one stash, so a pop would bring in another's work.
        if spec.branches:
            deny.append("Bash(git stash:*)")
        return deny

    def sandbox(self, env: Mapping[str, str], temp: Path) -> tuple[dict[str, Any], str]:
        """The sandbox's settings, and the script that each command starts with."""
        spec, rules = self.spec, self.rules
        view = Sandbox(self.boundary, env, temp, self._inherited)
        files: dict[str, list[Path | str]] = {
            "denyRead": ["/", *map(as_glob, view.hidden), *rules.deny_read],
            "allowRead": [*view.readable],
            "denyWrite": [*view.read_only, *rules.deny_write],
        }
        files["denyWrite"] += [p for p in view.hidden if not hidden_in(p, view.readable)]
        if session := spec.progress.session:
            files["allowRead"].append(results.own(self._config, session))
        if spec.branches:
            # The sandbox opens all of a worktree's repository, where the user's branches are.
            # `denyWrite` has no exceptions, but what is hidden and shown again is read-only.
            refs = spec.branches.parents[1]
            files["denyRead"].append(refs)
            files["allowRead"].append(refs)
            files["allowWrite"] = [spec.branches]
            files["denyWrite"] += refs.parent.glob("packed-refs")
        settings = {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": True,
            "filesystem": {key: list(map(str, paths)) for key, paths in files.items()},
            "network": {"allowedDomains": spec.network, "deniedDomains": rules.denied_domains},
        }
        # To git in the sandbox the placeholders are devices, on which `git add -A` fails.
        cache = temp / f"claude-{os.getuid()}" / "cache"
        cache.parent.mkdir(mode=0o700, exist_ok=True)
        variables = view.environment(cache, placeholders.patterns(spec.workdir))
        exports = shlex.join(f"{name}={value}" for name, value in variables.items())
        # An approved command runs outside, with the owner's own settings and caches.
        lines = f"export {exports}\n{view.before_command()}"
        script = f'if [ -n "${{SANDBOX_RUNTIME-}}" ]; then\n{lines}fi\n'
        return settings, script


def _rule(tool: str, path: Path) -> str:
    """Rules are gitignore patterns, in which `//` starts an absolute path."""
    return f"{tool}(/{literal(str(path))}{'' if path.is_file() else '/**'})"
