"""`mailgate resume` and `mailgate handoff`: from a mail thread into the terminal, and back."""

import asyncio
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Annotated

import typer

from mailgate.cli.common import fail, note, opened, wait_for
from mailgate.cli.send import submit
from mailgate.config.defaults import repository
from mailgate.config.settings import Agent, Settings
from mailgate.store.holds import Hold
from mailgate.store.store import Store
from mailgate.store.threads import new_thread
from mailgate.store.turns import TurnRecord

_HANDOFF = (
    "This session goes on by mail now. Say briefly where the work stands and what is still open. "
    "Change nothing yet."
)


def resume(
    thread: Annotated[
        str, typer.Argument(help="Its number, or words of its subject. Default: the last used.")
    ] = "",
    agent: Annotated[str | None, typer.Option(help="Whose session. Default: the last.")] = None,
) -> None:
    """Open a thread's session in the terminal. Its mail waits until you leave."""
    from mailgate.agents.process import is_running, own_identity
    from mailgate.gateway.work.holds import terminal_hold

    home, settings, store = opened()
    number = _find(store, thread)
    _last_turn(settings, store, number, agent)
    name = terminal_hold(number)
    with store.transaction():
        if (other := store.holds.all().get(name)) and is_running(other.holder):
            fail(f"thread {number} is open in another terminal")
        reason = f"Thread {number} is open in a terminal. Work resumes when that is closed."
        store.holds.put(Hold(name, reason, time.time(), holder=own_identity()))

    def at_rest() -> bool:
        return all(turn.thread_id != number for turn in store.turns.running())

    try:
        if not at_rest():
            if not home.serving():
                fail("a turn of this thread was cut off; `mailgate serve` clears up after it")
            note("Waiting for the thread's running turn to end.")
            asyncio.run(wait_for(store, at_rest))
        turn, chosen = _last_turn(settings, store, number, agent)
        status = _open(turn, chosen, settings)
    finally:
        store.holds.lift(name)
        store.bell.ring()
    raise typer.Exit(status)


def _find(store: Store, words: str) -> int:
    found = store.threads.search(words.strip(), 10)
    if not found:
        fail("no such thread has a session. Each answer's footer has its thread's number.")
    if words and len(found) > 1:
        listed = "".join(f"\n  {each}  {store.threads.subject(each)}" for each in found)
        fail(f"several threads match; give a number:{listed}", 2)
    return found[0]


def _last_turn(
    settings: Settings, store: Store, thread: int, name: str | None
) -> tuple[TurnRecord, Agent]:
    latest = {turn.agent: turn for turn in store.turns.of_thread(thread)}
    turns = [t for t in latest.values() if t.session and t.backend in ("claude", "codex")]
    if not (turns := [t for t in turns if name is None or t.agent == name.lower()]):
        fail(f"thread {thread} has no such session of Claude Code or Codex")
    turn = max(turns, key=lambda turn: turn.id)
    agent = settings.agents.get(turn.agent)
    return turn, agent if agent and agent.backend == turn.backend else Agent()


def _open(turn: TurnRecord, agent: Agent, settings: Settings) -> int:
    command = [os.path.expanduser(word) for word in agent.command or (turn.backend,)]
    command += ["--resume" if turn.backend == "claude" else "resume", str(turn.session)]
    if not Path(turn.workdir).is_dir():
        fail(f"the thread's directory {turn.workdir} is gone")
    note(f"Opening {turn.agent}'s session in {turn.workdir}, with the terminal's own permissions.")
    env = {k: v for k, v in os.environ.items() if k not in settings.secret_variables()}
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the agent
    return subprocess.run(command, cwd=turn.workdir, env=env | agent.env).returncode


def handoff(
    text: Annotated[
        str | None, typer.Argument(help="What to do next. Default: mail a summary.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(help="Who goes on. Default: the first that can edit.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(envvar="CLAUDE_CODE_SESSION_ID", help="The session to fork.")
    ] = None,
) -> None:
    """Fork this Claude Code session into a mail thread. Run it there: `! mailgate handoff`."""
    home, settings, store = opened()
    if not session:
        fail("run this inside a Claude Code session, or name one with --session", 2)
    able = {name: each for name, each in settings.agents.items() if each.backend == "claude"}
    name = agent.lower() if agent else default_agent(able)
    if name not in able:
        fail(f"choose an agent with the claude back end: {', '.join(able) or 'there is none'}", 2)
    project, workdir = place_of(settings, Path.cwd())
    if Path.home().resolve().is_relative_to(workdir):
        fail(f"an agent would get all of {workdir}; run this in a project's directory")
    transport = away_transport(settings)
    with store.transaction():
        thread = store.threads.save(new_thread(transport, project, str(workdir)))
        store.turns.borrow(thread.id, name, str(workdir), session)
    subject = f"Handed off: {workdir.name}"
    submit(settings, store, name, text or _HANDOFF, subject, thread.id, transport)
    when = "" if home.serving() else " once `mailgate serve` runs"
    who = f"{name} ({able[name].access} access to {workdir})"
    print(f"{who} will mail you{when}, in thread {thread.id}.")


def place_of(settings: Settings, directory: Path) -> tuple[str | None, Path]:
    """The innermost project around a directory and its path, or else the repository around it."""
    around = [(p.path, n) for n, p in settings.projects.items() if directory.is_relative_to(p.path)]
    if around:
        path, name = max(around, key=lambda found: len(found[0].parts))
        return name, path
    return None, repository(directory) or directory


def default_agent(agents: dict[str, Agent]) -> str:
    """The first that edits in a sandbox, else the first that reads. `full` has to be named."""
    ranked = [n for level in ("edit", "read") for n, a in agents.items() if a.access == level]
    return next(iter(ranked), "")


def away_transport(settings: Settings) -> str:
    """A provider's mailbox reaches the owner anywhere, so it is preferred when there is one."""
    return "mailbox" if settings.mailbox else "local"
