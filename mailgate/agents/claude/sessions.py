"""Claude Code's sessions: opening one, and what its transcript shows."""

import uuid
from pathlib import Path

from mailgate.agents.base import TurnSpec
from mailgate.agents.claude.launch import config_directory
from mailgate.agents.files import holds_any
from mailgate.config.settings import Agent


def open_session(spec: TurnSpec) -> list[str]:
    """Choose and record the session's id. Returns the arguments that start, resume or fork it."""
    progress = spec.progress
    arguments = [f"--resume={spec.session}"] if spec.session else []
    if spec.session and not spec.fork:
        progress.opened(spec.session)
    else:
        progress.opened(str(uuid.uuid4()))
        arguments += ["--session-id", str(progress.session)]
        arguments += ["--fork-session"] if spec.fork else []
    failed, last = progress.bookmarks.pop("failed", None), progress.bookmarks.get("last")
    if spec.session and last and spec.fork:
        arguments += ["--resume-session-at", last]
    elif spec.session and last and failed:
        # A failed turn's prompt stays in the transcript. Rewind past it, since it is sent again.
        arguments += ["--resume-session-at", last, "--resume-drops-turn", failed]
    return arguments


def transcripts(agent: Agent, session: str) -> list[Path]:
    return sorted(config_directory(agent).glob(f"projects/*/{session}.jsonl"))


def tagged(key: str, text: str) -> str:
    """A steering message for a hook to add, with the key by which `has_read` finds it."""
    return f"{text}\n\n(mail {key})"


def has_read(agent: Agent, session: str, key: str) -> bool:
    """A steering message is an attachment to a tool's result, or else a message of its own."""
    forms = (f'"source_uuid":"{key}"', f'"uuid":"{key}"', f"(mail {key})")
    return holds_any(transcripts(agent, session), *forms)
