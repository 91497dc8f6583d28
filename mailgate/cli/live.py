"""The commands of a live session. They work on the store, with or without a gateway."""

import asyncio
import json
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

import typer
from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError

from mailgate.cli.common import fail, opened, wait_for
from mailgate.config.base import Name, fold
from mailgate.config.home import Home
from mailgate.config.settings import RESERVED, Settings
from mailgate.store.database import StoreError
from mailgate.store.items import Item, Listener
from mailgate.store.store import Store

MAX_REPORT = 10 * 1024 * 1024

# Mail comes while nobody is there to approve a command.
_CODEX_RULE = 'prefix_rule(pattern=["mailgate", ["next", "done"]], decision="allow")\n'
_CLAUDE_RULES = "Bash(mailgate next *) and Bash(mailgate done *)"

As = Annotated[str, typer.Option("--as", metavar="NAME", help="The session's address, NAME@.")]


def outside_sandbox() -> tuple[Home, Settings, Store]:
    """As `opened`, for the commands that an agent runs: its sandbox may be in the way."""
    try:
        return opened()
    except (StoreError, OSError) as error:
        if os.access(Home.find().path, os.W_OK):
            raise
        fail(
            f"{error}. Nothing was done, since mailgate's home cannot be written from here. "
            "If this is a sandbox, run the command again outside it (with escalated permissions)."
        )


def free_name(settings: Settings, name: str) -> str:
    try:
        name = TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        fail(f"--as: {error.errors()[0]['msg'].removeprefix('Value error, ')}", 2)
    if name in (*settings.agents, *settings.groups, *RESERVED):
        fail(f"{name}@ is taken by the config; choose another name for this session", 2)
    return name


def own_wake() -> dict[str, str]:
    """What the calling session is, and how it is woken."""
    from mailgate.agents.terminals import detect

    kind, target = detect(os.environ)
    wake = {"kind": kind, "target": target, "cwd": os.getcwd()}
    if kind == "codex":
        wake["program"] = shutil.which("codex") or "codex"
        wake["home"] = os.environ.get("CODEX_HOME", "")
    return wake


def own_name(store: Store) -> str | None:
    """The address that the calling session has taken, if any."""
    target = own_wake()["target"]
    listeners = store.listeners.all().values()
    return next((each.name for each in listeners if target and each.wake["target"] == target), None)


def _fellow_waiter(store: Store, name: str) -> Listener | None:
    """What waits for this name's mail, if anything. Fails if that is another session's."""
    import psutil

    from mailgate.agents.process import is_running
    from mailgate.agents.terminals import abandoned

    held, wake = store.listeners.all().get(name), own_wake()
    if not (held and held.waiter and is_running(held.waiter)):
        return None
    pid = int(held.waiter.partition(":")[0])
    with suppress(psutil.Error):
        if abandoned(psutil.Process(pid).environ()):
            return None
    # A session with an id may change its directory. `mailgate cursor` waits for its own child.
    same = held.wake["target"] == wake["target"] and (
        wake["target"] or held.wake["cwd"] == wake["cwd"]
    )
    if not (same or pid in (parent.pid for parent in psutil.Process().parents())):
        fail(
            f"another session, in {held.wake['cwd']}, is waiting as {name}@. "
            f"Choose another name, or end that wait (process {pid})."
        )
    return held


def next_batch(
    name: As,
    wait: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Wait for mail.")] = 0,
) -> None:
    """Take the address NAME@ for this session, and print its waiting mail as one JSON batch."""
    from mailgate.agents.process import is_running, own_identity
    from mailgate.agents.terminals import abandoned
    from mailgate.gateway.work import items as batches

    home, settings, store = outside_sandbox()
    name = free_name(settings, name)
    with store.transaction():
        fellow = _fellow_waiter(store, name)
        store.listeners.put(name, own_wake(), own_identity())
    store.bell.ring()

    def fetch() -> list[Item]:
        if abandoned(os.environ):
            fail("the session that was waiting has ended, so its mail stays here")
        return batches.fetch(store, name)

    items = asyncio.run(wait_for(store, fetch, wait)) or []
    try:
        described = [batches.describe(home, store, item) for item in items]
        batch = json.dumps({"items": described, "timed_out": not items}, ensure_ascii=False)
        sys.stdout.buffer.write(batch.encode() + b"\n")
        sys.stdout.flush()
    except BaseException:  # nobody got it, so it has not been fetched
        for item in items:
            store.items.put_back(item.id)
        raise
    finally:
        if fellow and is_running(fellow.waiter):
            store.listeners.put(name, fellow.wake, fellow.waiter)
        store.listeners.seen(name)
        store.bell.ring()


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
    shape = '{"items": [{"id": 1, "generation": 1, "outcome": "done", "note": "…"}]}'
    if stdin == (given is not None):
        fail(f"give the report either as an argument or with --stdin: {shape}", 2)
    _, _, store = outside_sandbox()
    data = sys.stdin.buffer.read(MAX_REPORT + 1) if given is None else os.fsencode(given)
    if len(data) > MAX_REPORT:
        fail(f"the report is over the limit of {MAX_REPORT >> 20} MiB", 2)
    try:
        reports = _Reports.model_validate_json(data.decode("utf-8-sig", errors="replace")).items
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the report"
        fail(f"{place}: {fault['msg']}. Nothing was recorded. Expected {shape}", 2)
    results = []
    with store.transaction():
        for report in reports:
            number, result = re.fullmatch(r"[0-9]{1,18}", str(report.id)), "unknown"
            if item := number and store.items.get(int(number[0])):
                result = store.items.report(
                    item.id, report.generation, report.outcome, report.note or ""
                )
                store.listeners.seen(item.agent)
            results.append({"id": report.id, "result": result})
    store.bell.ring()
    print(json.dumps({"items": results}))


def leave(name: As) -> None:
    """Give up a live session's address."""
    _, _, store = outside_sandbox()
    with store.transaction():
        if (name := name.strip().lower()) not in store.listeners.all():
            fail(f"no session has the address {name}@")
        if any(item.agent == name and not item.reported_at for item in store.items.open()):
            fail(f"{name}@ has open mail: report on it, or reply /stop in its thread")
        store.listeners.remove(name)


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

    home, settings, store = opened()
    try:
        program = shlex.split(command) or fail("--command: name a program", 2)
    except ValueError as error:
        fail(f"--command: {error}", 2)
    if not shutil.which(program[0]):
        fail(f"{program[0]} was not found. Install Cursor's CLI, or name an agent with --command")
    _fellow_waiter(store, name := free_name(settings, name))
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(attend(home, store, name, program))
