"""The `claude` back end: starting one Claude Code process for a turn, or ahead of one.

Its Python SDK is not used, because that hands our whole environment to the child.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path

from mailgate.agents.base import AgentProcess, Backend, Capabilities, TurnSpec
from mailgate.agents.claude import doctor, models, placeholders, sessions
from mailgate.agents.claude.access import Access
from mailgate.agents.claude.launch import (
    Launch,
    access_of,
    launch,
    skills_of,
)
from mailgate.agents.claude.turn import ClaudeProcess
from mailgate.agents.deny import Globs
from mailgate.agents.process import spawn
from mailgate.agents.repository import top_of
from mailgate.agents.spare import Spare

READY_SECONDS = 20  # for a spare process


@asynccontextmanager
async def start(spec: TurnSpec) -> AsyncIterator[AgentProcess]:
    access = await asyncio.to_thread(access_of, spec)
    denied = access.boundary.rules.no_read
    async with AsyncExitStack() as in_directory:
        managed = placeholders.managed(_sandboxed(access), denied, exclude=True)
        await in_directory.enter_async_context(managed)
        plan, command, stamp = await _prepare(access)
        if spec.spare and spec.spare.fits(stamp) and not spec.decision:
            async with aclosing(spec.spare):
                yield ClaudeProcess(spec, spec.spare.child, plan, in_directory, greeted=True)
            return
        if spec.spare:
            await spec.spare.aclose()
        tag = spec.process_tag
        async with spawn(command, cwd=spec.workdir, env=plan.env, process_tag=tag) as child:
            yield ClaudeProcess(spec, child, plan, in_directory)


async def prestart(spec: TurnSpec) -> Spare:
    """Until it gets a prompt, Claude Code calls no model and writes nothing to its transcript."""
    access = await asyncio.to_thread(access_of, spec)
    async with placeholders.managed(_sandboxed(access), Globs(), exclude=False):
        plan, command, stamp = await _prepare(access)
    spare = await Spare.start(command, spec.workdir, plan.env, spec.process_tag, stamp)
    try:
        await asyncio.wait_for(ClaudeProcess(spec, spare.child, plan).greet_ahead(), READY_SECONDS)
    except BaseException:
        await spare.aclose()
        raise
    return spare


def _sandboxed(access: Access) -> list[Path]:
    spec = access.spec
    if spec.agent.access != "edit":
        return []
    return [spec.workdir, *(path for path in access.directories if path not in spec.copies)]


async def _prepare(access: Access) -> tuple[Launch, list[str], object]:
    """The launch, its whole command line, and a stamp of all that a started process has read."""
    spec = access.spec
    session = sessions.open_session(spec)
    plan = await asyncio.to_thread(launch, access)

    def stamp() -> object:
        # A process never sees turns that a terminal adds later, and would drop them for good.
        files = sessions.transcripts(spec.agent, spec.session) if spec.session else []
        sizes = [file.stat().st_size for file in files]
        return plan.digest, session, sizes, spec.workdir, spec.workdir.stat().st_ino

    return plan, [*plan.command, *session], await asyncio.to_thread(stamp)


BACKEND = Backend(
    Capabilities(
        remembers=True,
        confines=True,
        budgeted=True,
        reports_cost=True,
        takes_handoffs=True,
        steers=True,
        interrupts=True,
        forks=True,
        compacts=True,
        has_servers=True,
    ),
    start,
    models.objection,
    prestart=prestart,
    has_read=sessions.has_read,
    models=models.models,
    skill_names=lambda agent, place: skills_of(agent, [place, top_of(place) or place]).names,
    login_variables=("ANTHROPIC_*", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*"),
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    cheap_models=("haiku",),
    path_variables=("CLAUDE_CONFIG_DIR",),
    resume_arguments=lambda agent, session: ["--resume", session],
    clean_up=placeholders.clear,
    check_program=doctor.check_program,
    machine_checks=doctor.machine_checks,
)
