"""Telling which agent's terminal session runs a command, and signalling a Codex one.

A signal says only that mail has come, never what is in it: the session fetches the mail itself.
Claude Code needs no signal, since the end of a background command wakes it.
"""

import asyncio
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from mailgate.agents.base import Failure
from mailgate.agents.process import environment, spawn

QUEUE_SECONDS = 30


def detect(environ: Mapping[str, str]) -> tuple[str, str]:
    """The kind of session that runs this command, and its id where it has one.

    An agent started from within another inherits its variables. Codex then wins: a signal that
    goes to the wrong session is harmless, while a missing one leaves mail waiting.
    """
    for name in ("CODEX_THREAD_ID", "CODEX_SESSION_ID"):
        with suppress(ValueError):
            return "codex", str(uuid.UUID(environ.get(name, "").strip()))
    if environ.get("CURSOR_AGENT"):
        return "cursor", ""
    if environ.get("CLAUDE_CODE_SESSION_ID") or environ.get("CLAUDECODE"):
        return "claude", environ.get("CLAUDE_CODE_SESSION_ID", "")
    return "other", ""


def abandoned(environ: Mapping[str, str]) -> bool:
    """Whether the Claude Code that runs this command was killed, which leaves it running."""
    pid = environ.get("CLAUDE_PID", "")
    return detect(environ)[0] == "claude" and pid.isdecimal() and not psutil.pid_exists(int(pid))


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
    terminal = {"kind": kind, "target": target, "cwd": os.getcwd()}
    if kind == "codex":
        terminal["program"] = shutil.which("codex") or "codex"
        terminal["home"] = os.environ.get("CODEX_HOME", "")
    return terminal


def can_signal(terminal: Mapping[str, str]) -> bool:
    return terminal["kind"] == "codex"


async def signal(terminal: Mapping[str, str], text: str) -> None:
    """Wake a session that `can_signal`. Raises Failure."""
    await queue_codex(terminal["program"], terminal["target"], text, terminal.get("home") or None)
