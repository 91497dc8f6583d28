"""Moving work between a terminal and mail: resuming a thread, handing a session off, a review."""

import time
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from mailgate.agents import terminals
from mailgate.agents.process import is_running, own_identity
from mailgate.agents.registry import backend, terminal_command
from mailgate.config.defaults import repository
from mailgate.config.settings import Agent, Settings
from mailgate.gateway.api.client import Client, Declined, Misused
from mailgate.gateway.api.live import free_name
from mailgate.gateway.api.mail import submit
from mailgate.gateway.work.comments import read_document
from mailgate.gateway.work.holds import terminal_hold
from mailgate.store.holds import Hold, HoldKind
from mailgate.store.jobs import Executor, JobState
from mailgate.store.sessions import Session
from mailgate.store.threads import new_thread
from mailgate.transports.registry import away_transport

NEAR_MISS = 0.75  # the likeness of two names of four letters, with two of them swapped


@dataclass(frozen=True)
class Resumable:
    agent: str
    command: list[str]
    workdir: str
    env: Mapping[str, str]


@dataclass(frozen=True)
class Begun:
    """A thread that a terminal has begun, or added to."""

    thread: int
    agent: str
    workdir: Path
    is_new_session: bool = False  # the agent is a live session that has only now got its name


def find_thread(client: Client, words: str) -> int:
    threads = client.store.threads
    found = threads.search(words.strip(), 10)
    if not found:
        raise Declined(
            "no such thread has a session. Each answer's footer has its thread's number."
        )
    if words and len(found) > 1:
        listed = "".join(f"\n  {each}  {threads.subject(each)}" for each in found)
        raise Misused(f"several threads match; give a number:{listed}")
    return found[0]


def resumable(client: Client, thread: int, name: str | None) -> Resumable:
    """The last used of a thread's sessions that a terminal can open."""
    for session in client.store.sessions.of_thread(thread):
        agent = client.settings.agents.get(session.agent)
        agent = agent if agent and agent.backend == session.backend else None
        if not session.program_id or (name and name.lower() != session.agent):
            continue
        if command := terminal_command(session.backend, agent, session.program_id):
            return Resumable(session.agent, command, session.workdir, agent.env if agent else {})
    raise Declined(f"thread {thread} has no such session of Claude Code or Codex")


@contextmanager
def holding(client: Client, thread: int) -> Iterator[None]:
    """Keep a thread's mail waiting."""
    holds, name = client.store.holds, terminal_hold(thread)
    with client.store.transaction():
        if (other := holds.all().get(name)) and is_running(other.holder):
            raise Declined(f"thread {thread} is open in another terminal")
        reason = f"Thread {thread} is open in a terminal. Work resumes when that is closed. "
        reason += "To go on by mail now, reply `/fork`."
        holds.put(Hold(name, HoldKind.TERMINAL, reason, time.time(), holder=own_identity()))
    try:
        yield
    finally:
        holds.lift(name)


def is_working(client: Client, thread: int) -> bool:
    """Whether the gateway is in the middle of one of a thread's jobs."""
    running = client.store.jobs.in_states(thread, JobState.RUNNING)
    return any(job.executor is not Executor.LIVE for job in running)


def hand_off(client: Client, session: str, name: str | None, text: str) -> Begun:
    """Have an agent go on by mail with a fork of a terminal's session."""
    store, settings = client.store, client.settings
    able = {
        n: a for n, a in settings.agents.items() if backend(a.backend).capabilities.takes_handoffs
    }
    name = name.lower() if name else _default_agent(able)
    if name not in able:
        raise Misused(
            f"choose an agent with the claude back end: {', '.join(able) or 'there is none'}"
        )
    project, workdir = _place_of(settings, Path.cwd())
    if Path.home().resolve().is_relative_to(workdir):
        raise Declined(f"an agent would get all of {workdir}; run this in a project's directory")
    transport = away_transport(settings)
    with store.transaction():
        thread = store.threads.save(new_thread(transport, project, str(workdir))).id
        new = Session(0, thread, name, able[name].backend, str(workdir), time.time())
        store.sessions.save(replace(new, program_id=session, must_fork=True))
        submit(store, settings, name, text, f"Handed off: {workdir.name}", thread, transport)
    return Begun(thread, name, workdir)


def check_reviewable(file: Path) -> None:
    try:
        data = read_document(str(file.resolve()))[0]
    except OSError as error:
        raise Declined(f"{file}: {error.strerror}" if error.strerror else str(error)) from None
    if b"\0" in data and not data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise Declined(f"{file} is not text")


def ask_for_review(client: Client, path: Path, name: str | None) -> Begun:
    """Have a file mailed to the owner, in the thread that it had before if there is one."""
    store, settings = client.store, client.settings
    with store.transaction():
        earlier, sessions = store.reviews.of_file(str(path)), store.live_sessions.all()
        target = terminals.own()["target"]
        own = (n for n, each in sessions.items() if target and each.terminal["target"] == target)
        name = name or (earlier and earlier.agent) or next(own, _default_agent(settings.agents))
        if not name:
            raise Misused("say with --as who gets the comments")
        name = name.strip().lower()
        known = [*settings.agents, *sessions]
        if name not in known:
            if near := get_close_matches(free_name(client, name), known, 1, NEAR_MISS):
                raise Misused(
                    f"there is no agent {name}. Did you mean {near[0]}? For a live session "
                    f"of that name, run `mailgate next --as {name}` first."
                )
            store.live_sessions.put(name, terminals.own())
        project, workdir = _place_of(settings, path.parent)
        if name in settings.agents and Path.home().resolve().is_relative_to(workdir):
            project = None  # a project that is the whole home would give the agent all of it
        if earlier:
            thread = earlier.thread_id
        else:
            thread = store.threads.save(
                new_thread(away_transport(settings), project, str(workdir))
            ).id
        store.reviews.ask(str(path), thread, name)
    return Begun(thread, name, workdir, is_new_session=name not in known)


def reviews_mailed(client: Client) -> bool:
    return not client.store.reviews.asked()


def _place_of(settings: Settings, directory: Path) -> tuple[str | None, Path]:
    """The innermost project around a directory and its path, or else the repository around it."""
    around = [(p.path, n) for n, p in settings.projects.items() if directory.is_relative_to(p.path)]
    if around:
        path, name = max(around, key=lambda found: len(found[0].parts))
        return name, path
    return None, repository(directory) or directory


def _default_agent(agents: Mapping[str, Agent]) -> str:
    """The first that edits in a sandbox, else the first that reads. `full` has to be named."""
    ranked = [n for level in ("edit", "read") for n, a in agents.items() if a.access == level]
    return next(iter(ranked), "")
