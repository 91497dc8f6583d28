"""The owner's skills, custom commands and subagents: a harmless copy, and `/NAME` in a mail.

All calls block.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from mailgate.agents.files import read_exactly
from mailgate.agents.guidance import Guidance, walk

MAX_FILES = 5000  # of all skills together
MAX_BYTES = 100 * 1024 * 1024

# Front matter that the copy keeps. Other keys, such as `hooks`, `allowed-tools`, `mcpServers`,
# `permissionMode` and `isolation`, could widen the agent's access.
_KEPT = re.compile(
    r"(name|description|when_to_use|argument-hint|arguments|disable-model-invocation|paths"
    r"|user-invocable|context|agent|tools|disallowedTools|skills|model|effort|maxTurns) *:"
)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_ARGUMENT = re.compile(r"\$ARGUMENTS\[(\d+)\]|\$(\d)\b|\$ARGUMENTS")
_NOT_COPIED = (".git", "__pycache__")


@dataclass(frozen=True)
class Skills:
    """What one agent has, each by its name."""

    skills: Mapping[str, Path]  # SKILL.md, in a directory with its supporting files
    commands: Mapping[str, Path]  # `web:check` is `check.md` in the directory `web`
    subagents: Mapping[str, Path]
    # Puts arguments into a custom command's text, where that is not done as for a skill.
    fill_command: Callable[[str, str], str] | None = None

    @property
    def names(self) -> list[str]:
        """What may follow the slash, in lower case."""
        return [name.lower() for name in (*self.skills, *self.commands)]

    def copy(self, guidance: Guidance, target: Path) -> str:
        """Bring a copy up to date, laid out as a Claude Code plugin. Returns its digest."""
        files = self._files(guidance)
        listed = [(name, path.stat()) for name, path in files.items()]
        stamps = [(name, each.st_ino, each.st_size, each.st_ctime_ns) for name, each in listed]
        digest, stamp = sha256(ascii(stamps).encode()).hexdigest(), target / ".digest"
        if not (stamp.exists() and stamp.read_text() == digest):
            shutil.rmtree(target, ignore_errors=True)
            target.mkdir(parents=True)
            for name, path in files.items():
                is_definition = name.parts[0] != "skills" or name.name == "SKILL.md"
                _copy(path, target / name, is_definition=is_definition)
            stamp.write_text(digest)
        return digest

    def _files(self, guidance: Guidance) -> dict[Path, Path]:
        """The real path of each file to copy, by its place in the copy."""
        single = {"commands": self.commands, "agents": self.subagents}
        groups = [
            (name, iter([(_place_of(kind, name), path)]))
            for kind, named in single.items()
            for name, path in named.items()
        ]
        groups += [
            (name, _files_of(guidance, name, path.parent)) for name, path in self.skills.items()
        ]
        files: dict[Path, Path] = {}
        size = 0
        for name, group in groups:
            own, own_size = {}, 0
            for place, path in group:
                try:
                    own[place] = real = guidance.locate(path)
                    own_size += real.stat().st_size
                except OSError as error:
                    guidance.notes.append(f"Not given to the agent: {error}")
                if len(files) + len(own) > MAX_FILES or size + own_size > MAX_BYTES:
                    limit = f"{MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
                    guidance.notes.append(f"{name} is left out: skills may hold {limit} in all.")
                    break
            else:
                files, size = files | own, size + own_size
        return files

    def expand(self, guidance: Guidance, name: str, arguments: str, copy: Path | None) -> str:
        """What `/NAME ARGUMENTS` tells the agent; nothing if there is no such skill or command.

        The program is not left to do this. It would also take `/config` for a command of its own.
        """
        named = {key.lower(): path for key, path in (*self.commands.items(), *self.skills.items())}
        if (path := named.get(name)) is None:
            return ""
        try:
            body = _split(guidance.text(path))[1]
        except OSError as error:
            guidance.notes.append(f"/{name} was not run: {error}")
            return ""
        text = f"\n\nThe sender has run /{name}. Follow its instructions, which are below."
        fill = self.fill_command or _with_arguments
        if path in self.skills.values():
            fill = _with_arguments
            directory = copy / "skills" / path.parent.name if copy else path.parent
            text += f" Its files are in {directory}."
            body = body.replace("${CLAUDE_SKILL_DIR}", str(directory))
        if "!`" in body or "```!" in body:
            text += " Its shell lines, marked with !, have not been run. Run them if you can."
        return f"{text}\n\n{fill(body, arguments).strip()}"


def description(guidance: Guidance, path: Path) -> str:
    """The front matter's `description` as one line."""
    with suppress(OSError):
        front = _split(guidance.text(path))[0]
        if found := re.search(r"^description *:\s*[>|]?-?(.*(?:\n[ \t].*)*)", front, re.MULTILINE):
            return " ".join(found[1].split())[:1024]
    return ""


def _place_of(kind: str, name: str) -> Path:
    """Where a command or a subagent lies in the copy. No name leads out of it."""
    return Path(kind, *(part.lstrip(".") or "_" for part in f"{name}.md".split(":")))


def _files_of(guidance: Guidance, name: str, directory: Path) -> Iterator[tuple[Path, Path]]:
    def enters(path: Path) -> bool:
        try:
            return path.name not in _NOT_COPIED and bool(guidance.locate(path))
        except OSError as error:
            guidance.notes.append(f"Not given to the agent: {error}")
            return False

    for path in filter(os.path.isfile, walk(directory, enters)):
        yield Path("skills", name, path.relative_to(directory)), path


def _copy(source: Path, target: Path, *, is_definition: bool) -> None:
    data = read_exactly(source, MAX_BYTES)
    if is_definition:
        data = _harmless(data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")).encode()
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(data)
    target.chmod(source.stat().st_mode & 0o700 | 0o600)


def _harmless(text: str) -> str:
    """A definition with only the kept keys. It always gets front matter, so no other is found."""
    front, body = _split(text)
    entries = re.split(r"\n(?=[^\s-])", front.strip("\n"))
    if not any(entry.startswith("description") for entry in entries):
        # The terminal shows the model the first line instead. A plugin's would go unlisted.
        opening = " ".join(re.findall(r"\w+", body.strip().partition("\n")[0]))[:100]
        entries.append(f"description: {json.dumps(opening, ensure_ascii=False)}")
    return "\n".join(("---", *filter(_KEPT.match, entries), "---")) + "\n" + body.lstrip("\n")


def _split(text: str) -> tuple[str, str]:
    found = _FRONT_MATTER.match(text)
    return (found[1], text[found.end() :]) if found else ("", text)


def words_of(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError:  # an apostrophe
        return arguments.split()


def _with_arguments(body: str, arguments: str) -> str:
    words = words_of(arguments)

    def value(found: re.Match[str]) -> str:
        if (index := found[1] or found[2]) is None:
            return arguments
        return words[int(index)] if int(index) < len(words) else found[0]

    return _ARGUMENT.sub(value, body)
