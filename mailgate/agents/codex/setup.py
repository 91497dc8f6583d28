"""Where Codex finds the owner's set-up in a terminal: AGENTS.md files, skills and prompts.

Codex loads the user's own AGENTS.md itself. All calls block.
"""

import os
import re
from pathlib import Path

from mailgate.agents import skills
from mailgate.agents.boundary import Boundary
from mailgate.agents.deny import project_directories, user_directory
from mailgate.agents.files import setup_of
from mailgate.agents.guidance import Guidance, matching
from mailgate.agents.process import Json
from mailgate.agents.repository import top_of
from mailgate.config.settings import Agent

_NO_SUBAGENTS = "Codex cannot hold its subagents to an access level, so it ran without yours."


class Setup:
    def __init__(self, boundary: Boundary, home: Path) -> None:
        self._spec = boundary.spec
        self.guidance = Guidance(boundary, home)
        self.expansion = ""  # of the skills that the mails name, to follow the prompt

    def instructions(self, settings: Json) -> str:
        """The project's instructions and the list of skills, given Codex's settings."""
        spec, guidance = self._spec, self.guidance
        found, parts, copy = _skills(spec.agent, list(project_directories(spec))), [], None
        if spec.agent.access != "full":
            found.copy(guidance, copy := setup_of(spec.scratch) / "owner")
            parts.append(guidance.instructions(self._project_files(settings), imports=False))
            parts.append("Before you work below your directory, read any AGENTS.md on the way.")
            if not spec.session and matching(guidance.config, "agents/*.toml"):
                guidance.notes.append(_NO_SUBAGENTS)
        self.expansion = "".join(found.expand(guidance, *each, copy) for each in spec.skills)
        if found.skills:
            parts.append(
                "You have these skills. If one fits the task, read its file and follow it."
            )
        for name, path in found.skills.items():
            file = copy / "skills" / name / "SKILL.md" if copy else path
            parts.append(f"- {name} ({file}): {skills.description(guidance, path)}")
        return "\n\n".join(filter(None, parts))

    def _project_files(self, settings: Json) -> list[Path]:
        """One file for each directory from the repository's top down to the working directory."""
        spec, files = self._spec, []
        names = ["AGENTS.override.md", "AGENTS.md"]
        names += settings.get("project_doc_fallback_filenames") or []
        owners = spec.checkout or spec.workdir
        above = owners.parents[: len(owners.relative_to(top_of(owners) or owners).parts)]
        for places in (*([directory] for directory in reversed(above)), [spec.workdir, owners]):
            paths = (place / name for name in names for place in places)
            files += [path for path in paths if os.path.isfile(path)][:1]
        return files


def home_of(agent: Agent) -> Path:
    return user_directory(agent, "CODEX_HOME", ".codex")


def skill_names(agent: Agent, directory: Path) -> list[str]:
    return _skills(agent, [directory, top_of(directory) or directory]).names


def _skills(agent: Agent, directories: list[Path]) -> skills.Skills:
    """`directories` are the project's, the nearest first."""
    roots = [home_of(agent), Path(agent.env.get("HOME") or Path.home(), ".agents")]
    roots += [place / name for place in reversed(directories) for name in (".codex", ".agents")]
    return skills.Skills(
        {path.parent.name: path for root in roots for path in matching(root, "skills/*/SKILL.md")},
        {path.stem: path for path in matching(home_of(agent), "prompts/*.md")},
        {},
        _fill_prompt,
    )


def _fill_prompt(body: str, arguments: str) -> str:
    """In Codex's prompts `$1` is the first argument, and `$NAME` is given as `NAME=value`."""
    words = skills.words_of(arguments)
    values = {name: value for name, sign, value in (w.partition("=") for w in words) if sign}
    values |= {str(number): word for number, word in enumerate(words, 1)}
    values |= {"ARGUMENTS": arguments, "$": "$"}
    return re.sub(r"\$([$1-9]|[A-Z][A-Z0-9_]*)", lambda m: values.get(m[1], m[0]), body)
