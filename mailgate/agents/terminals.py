"""Finds out which agent's terminal session is running a command, and wakes a Codex one.

A signal says only that mail has come, never what is in it: the session fetches the mail itself.
Claude Code needs no signal, since the end of a background command wakes it.
"""

import asyncio
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import psutil

from mailgate.agents.base import Failure
from mailgate.agents.process import environment, spawn

QUEUE_SECONDS = 30


class Kind(StrEnum):
    """The program in the terminal. It need not be one of the back ends."""

    CLAUDE = "claude"
    CODEX = "codex"
    CURSOR = "cursor"
    OTHER = "other"


def detect(environ: Mapping[str, str]) -> tuple[Kind, str]:
    """The kind of session that runs this command, and its id where it has one.

    An agent started from within another inherits its variables. Codex then wins: a signal that
    goes to the wrong session is harmless, while a missing one leaves mail waiting.
    """
    for name in ("CODEX_THREAD_ID", "CODEX_SESSION_ID"):
        with suppress(ValueError):
            return Kind.CODEX, str(uuid.UUID(environ.get(name, "").strip()))
    if environ.get("CURSOR_AGENT"):
        return Kind.CURSOR, ""
    if environ.get("CLAUDE_CODE_SESSION_ID") or environ.get("CLAUDECODE"):
        return Kind.CLAUDE, environ.get("CLAUDE_CODE_SESSION_ID", "")
    return Kind.OTHER, ""


def abandoned(environ: Mapping[str, str]) -> bool:
    """True if the Claude Code that started this command has been killed. Commands outlive it."""
    pid = environ.get("CLAUDE_PID", "")
    kind, _ = detect(environ)
    return kind == Kind.CLAUDE and pid.isdecimal() and not psutil.pid_exists(int(pid))


async def queue_codex(program: str, thread: str, text: str, codex_home: str | None) -> None:
    """Store a message for a Codex thread. A closed one gets it on resume. Raises Failure."""
    command = [program, "queue", f"--thread={thread}", f"--message={text}"]
    env = environment() | ({"CODEX_HOME": codex_home} if codex_home else {})
    cause, advice = "The Codex session could not be woken.", "Have it run `mailgate next` again."
    async with spawn(command, cwd=Path("/"), env=env, process_tag=uuid.uuid4().hex) as child:
        child.stdin.close()
        try:
            status = await asyncio.wait_for(child.status(), QUEUE_SECONDS)
        except TimeoutError:
            raise Failure(cause, advice, f"No answer in {QUEUE_SECONDS} seconds.") from None
        if status:
            raise Failure(cause, advice, child.stderr)


def own() -> dict[str, str]:
    """The session that runs this command: its `kind`, `target` and `cwd`, and how to signal it."""
    kind, target = detect(os.environ)
    terminal = {"kind": kind.value, "target": target, "cwd": os.getcwd()}
    if kind == Kind.CODEX:
        terminal["program"] = shutil.which("codex") or "codex"
        terminal["home"] = os.environ.get("CODEX_HOME", "")
    return terminal


def managed(directory: Path) -> dict[str, str]:
    """The same record as `own` gives, for the session that `mailgate cursor` keeps open."""
    return {"kind": Kind.CURSOR.value, "target": "", "cwd": str(directory)}


def can_signal(terminal: Mapping[str, str]) -> bool:
    return terminal["kind"] == Kind.CODEX


async def signal(terminal: Mapping[str, str], text: str) -> None:
    """Wake a session that `can_signal`. Raises Failure."""
    await queue_codex(terminal["program"], terminal["target"], text, terminal.get("home") or None)
