"""The commands of a live session. They work on the store, with or without a gateway."""

import asyncio
import json
import os
import shlex
import shutil
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic import BaseModel, BeforeValidator, ValidationError

from mailgate.cli.common import fail
from mailgate.config.base import fold
from mailgate.config.home import Home
from mailgate.gateway.api.client import Client, StoreError

MAX_REPORT = 10 * 1024 * 1024

# Mail comes while nobody is there to approve a command.
_CODEX_RULE = 'prefix_rule(pattern=["mailgate", ["next", "done"]], decision="allow")\n'
_CLAUDE_RULES = "Bash(mailgate next *) and Bash(mailgate done *)"

As = Annotated[str, typer.Option("--as", metavar="NAME", help="The session's address, NAME@.")]


def outside_sandbox() -> Client:
    """As `Client.open`, for the commands that an agent runs: its sandbox may be in the way."""
    try:
        return Client.open()
    except (StoreError, OSError) as error:
        if os.access(Home.find().path, os.W_OK):
            raise
        fail(
            f"{error}. Nothing was done, since mailgate's home cannot be written from here. "
            "If this is a sandbox, run the command again outside it (with escalated permissions)."
        )


def next_batch(
    name: As,
    wait: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Wait for mail.")] = 0,
) -> None:
    """Take the address NAME@ for this session, and print its waiting mail as one JSON batch."""
    from mailgate.gateway.api import live

    def hand_over(items: list[dict[str, Any]]) -> None:
        batch = json.dumps({"items": items, "timed_out": not items}, ensure_ascii=False)
        sys.stdout.buffer.write(batch.encode() + b"\n")
        sys.stdout.flush()

    asyncio.run(live.fetch(outside_sandbox(), name, wait, hand_over))


class _Report(BaseModel, extra="forbid"):  # or a misspelt "note" would lose the answer
    id: int | str
    generation: int
    outcome: Annotated[Literal["done", "skipped"], BeforeValidator(fold)]
    note: str | None = None


class _Reports(BaseModel):
    items: list[_Report]


def done(
    # An agent's rule for `mailgate done` covers an argument, but not JSON in a here-document.
    given: Annotated[str | None, typer.Argument(metavar="[JSON]", help="The report.")] = None,
    stdin: Annotated[bool, typer.Option("--stdin", help="Read the report from stdin.")] = False,
) -> None:
    """Report on fetched mail. The notes become the answer."""
    from mailgate.gateway.api import live

    shape = '{"items": [{"id": 1, "generation": 1, "outcome": "done", "note": "…"}]}'
    if stdin == (given is not None):
        fail(f"give the report either as an argument or with --stdin: {shape}", 2)
    client = outside_sandbox()
    data = sys.stdin.buffer.read(MAX_REPORT + 1) if given is None else os.fsencode(given)
    if len(data) > MAX_REPORT:
        fail(f"the report is over the limit of {MAX_REPORT >> 20} MiB", 2)
    try:
        reports = _Reports.model_validate_json(data.decode("utf-8-sig", errors="replace")).items
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the report"
        fail(f"{place}: {fault['msg']}. Nothing was recorded. Expected {shape}", 2)
    read = (
        live.Report(str(r.id), r.generation, r.outcome == "done", r.note or "") for r in reports
    )
    receipts = zip(reports, live.report(client, read), strict=True)
    results = [{"id": report.id, "result": receipt} for report, receipt in receipts]
    print(json.dumps({"items": results}))


def leave(name: As) -> None:
    """Give up a live session's address."""
    from mailgate.gateway.api import live

    live.leave(outside_sandbox(), name.strip().lower())


def skill(
    action: Annotated[
        Literal["install", "show"], typer.Argument(help="Install it, or print it.")
    ] = "show",
    codex: Annotated[bool, typer.Option("--codex", help="For Codex, not Claude Code.")] = False,
) -> None:
    """Install the skill that teaches a terminal session to take mail."""
    text = files("mailgate.cli").joinpath("SKILL.md").read_text("utf-8")
    if action == "show":
        print(text, end="")
        return
    variable, usual = ("CODEX_HOME", ".codex") if codex else ("CLAUDE_CONFIG_DIR", ".claude")
    settings = Path(os.environ.get(variable) or Path.home() / usual)
    _write(settings / "skills/mailgate/SKILL.md", text)
    if codex:
        _write(settings / "rules/mailgate.rules", _CODEX_RULE)
        print("That rule runs `mailgate next` and `mailgate done` outside the sandbox, unasked.")
    else:
        print(f"So that mail is answered while you are away, allow {_CLAUDE_RULES}")
        print("in Claude Code's /permissions.")
    print('In a new session, say: "Listen for mail as desk."')


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    print(f"Wrote {path}")


def cursor(
    name: As,
    command: Annotated[str, typer.Option(help="The ACP agent to keep open.")] = "agent acp",
) -> None:
    """Keep a Cursor session open in this directory, for mail and for what you type."""
    from mailgate.cli.managed import attend
    from mailgate.gateway.api import live

    client = Client.open()
    try:
        program = shlex.split(command) or fail("--command: name a program", 2)
    except ValueError as error:
        fail(f"--command: {error}", 2)
    if not shutil.which(program[0]):
        fail(f"{program[0]} was not found. Install Cursor's CLI, or name an agent with --command")
    live.fellow_waiter(client, name := live.free_name(client, name))
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(attend(client, name, program))
