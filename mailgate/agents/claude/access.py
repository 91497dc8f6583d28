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
from mailgate.agents.files import hidden_in, within
from mailgate.agents.git import literal
from mailgate.agents.sandbox import Sandbox


class Access:
    """One turn's limits. `private` is what Claude Code keeps outside `config`. Blocks.

    Raises Failure if the owner's deny rules cannot be read.
    """

    def __init__(self, turn: TurnSpec, config: Path, private: Iterable[Path]) -> None:
        self.turn, self._config = turn, config
        self._rules = Rules(turn, config)
        self._inherited: list[Path] = []
        not_inherited: list[Path] = []
        if turn.session and turn.agent.access != "full":
            found = results.inherited(config, turn.session, fork=turn.fork)
            self._inherited, not_inherited = found
        hidden = (config, *private, *not_inherited)
        self.boundary = Boundary(turn, self._rules.for_gateway(), hidden)

    @cached_property
    def directories(self) -> list[Path]:
        """For `--add-dir`."""
        turn = self.turn
        if turn.agent.access == "full":
            return [turn.attachments, *turn.writable]
        return [*(turn.writable if turn.agent.writes else ()), *self._read_only_directories]

    @cached_property
    def _read_only_directories(self) -> list[Path]:
        turn, boundary = self.turn, self.boundary
        # The rules against editing such a directory, or reading what it hides, would close these.
        own = [p for p in boundary.places if p in boundary.writable or within(p, boundary.hidden)]
        own.append(self._config)
        directories = [turn.attachments, *self._inherited]
        for path in boundary.places:
            if path != turn.attachments and not within(path, (turn.workdir, *boundary.writable)):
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
        turn, boundary = self.turn, self.boundary
        deny = list(self._rules.deny)
        if turn.agent.access == "full":
            return deny
        roots = (turn.workdir, *self.directories)
        reachable = [path for path in boundary.hidden if within(path, roots) and path.exists()]
        deny += [_rule(tool, path) for path in reachable for tool in ("Read", "Edit")]
        deny += [_rule("Edit", p) for p in (*self._read_only_directories, *boundary.read_only())]
        # All worktrees of a repository share one stash, so a pop would bring in another's work.
        if turn.branches:
            deny.append("Bash(git stash:*)")
        return deny

    def sandbox(self, env: Mapping[str, str], temp: Path) -> tuple[dict[str, Any], str]:
        """The sandbox's settings, and the script that each command starts with."""
        turn, rules = self.turn, self._rules
        view = Sandbox(self.boundary, env, temp, self._inherited)
        files: dict[str, list[Path | str]] = {
            "denyRead": ["/", *view.hidden, *rules.deny_read],
            "allowRead": [*view.readable],
            "denyWrite": [*self.boundary.read_only(), *rules.deny_write],
        }
        files["denyWrite"] += [p for p in view.hidden if not hidden_in(p, view.readable)]
        if session := turn.progress.session:
            files["allowRead"].append(results.own(self._config, session))
        if turn.branches:
            # The sandbox opens all of a worktree's repository, where the user's branches are.
            # `denyWrite` has no exceptions, but what is hidden and shown again is read-only.
            refs = turn.branches.parents[1]
            files["denyRead"].append(refs)
            files["allowRead"].append(refs)
            files["allowWrite"] = [turn.branches]
            files["denyWrite"] += refs.parent.glob("packed-refs")
        settings = {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": True,
            "filesystem": {key: list(map(str, paths)) for key, paths in files.items()},
            "network": {"allowedDomains": turn.network, "deniedDomains": rules.denied_domains},
        }
        # To git in the sandbox the placeholders are devices, on which `git add -A` fails.
        cache = temp / f"claude-{os.getuid()}" / "cache"
        cache.parent.mkdir(mode=0o700, exist_ok=True)
        variables = view.environment(cache, placeholders.patterns(turn.workdir))
        exports = shlex.join(f"{name}={value}" for name, value in variables.items())
        # An approved command runs outside, with the owner's own settings and caches.
        script = f'if [ -n "${{SANDBOX_RUNTIME-}}" ]; then\nexport {exports}\n{view.seal()}fi\n'
        return settings, script


def _rule(tool: str, path: Path) -> str:
    """Rules are gitignore patterns, in which `//` starts an absolute path."""
    return f"{tool}(/{literal(str(path))}{'' if path.is_file() else '/**'})"
