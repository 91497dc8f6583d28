"""Codex, driven as `codex app-server`: JSON-RPC lines, one process a turn.

Unlike `codex exec`, that lets the gateway lend it tools: to read with, since a `read` agent has no
shell, and to ask for a command outside the sandbox. Such a request ends the turn.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mailgate.agents import probe
from mailgate.agents.base import (
    AgentProcess,
    Backend,
    Capabilities,
    Failure,
    Model,
    TurnSpec,
    Unavailable,
)
from mailgate.agents.claude import placeholders
from mailgate.agents.codex import errors, items, setup, terminal
from mailgate.agents.codex.access import Access, login_environment
from mailgate.agents.codex.turn import GREETING, CodexProcess
from mailgate.agents.files import holds_any, private_temp
from mailgate.agents.process import environment, spawn
from mailgate.config.settings import Agent

# A goal would start further turns by itself, but the process ends with this one.
_NO_GOALS = ("-c", "features.goals=false")
_LOGIN_IN_MEMORY = ("-c", 'cli_auth_credentials_store="ephemeral"')

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra")


def objection(agent: Agent) -> str | None:
    """Object to an unknown effort, and to arguments that would override the access level."""
    if agent.effort and agent.effort not in _EFFORTS:
        return f'there is no effort "{agent.effort}"; use one of {", ".join(_EFFORTS)}'
    if agent.access == "full":
        return None
    for word in agent.command or ():
        if word.startswith(("--dangerously-", "--yolo", "--approve-for-me", "--sandbox")):
            return (
                f'Codex cannot be held to access = "{agent.access}" with {word}: '
                'take that out of command, or set access = "full".'
            )
    return None


def check_program(command: list[str], agent: Agent, withheld: frozenset[str]) -> str:
    found = probe.version(command, environment(withheld=withheld) | agent.env)
    return f"{command[0]} {found}; its login was not checked"


async def models(agent: Agent, withheld: frozenset[str]) -> list[Model]:
    command, tag = [*(agent.command or ["codex"]), "app-server"], secrets.token_hex(16)
    env = login_environment(agent, withheld)
    async with spawn(command, cwd=private_temp(), env=env, process_tag=tag) as child:
        child.write({"id": 1, "method": "initialize", "params": GREETING})
        async for message in child.messages():
            match message:
                case {"id": 1}:
                    child.write({"method": "initialized"})
                    child.write({"id": 2, "method": "model/list", "params": {}})
                case {"id": 2, "result": {"data": list(listed)}}:
                    return [items.model(each) for each in listed]
                case {"id": 2}:
                    break
        raise Failure("Codex did not list its models.", errors.UPDATE, child.stderr)


def has_read(agent: Agent, session: str, key: str) -> bool:
    rollouts = setup.home_of(agent).glob(f"sessions/*/*/*/rollout-*{session}*.jsonl")
    return holds_any(rollouts, f'"client_id":"{key}"')


@asynccontextmanager
async def start(spec: TurnSpec) -> AsyncIterator[AgentProcess]:
    access = await asyncio.to_thread(Access, spec)
    sandboxed = access.boundary.writable if spec.agent.access == "edit" else []
    command = [*access.command(), *_NO_GOALS]
    # `app-server` ignores a key in its environment. If it has no login, it is started again and
    # handed the key, which it must not store as the owner's login.
    starts: list[tuple[list[str], str | None]] = [(command, None)]
    if key := access.env.get("CODEX_API_KEY") or access.env.get("OPENAI_API_KEY"):
        starts.append(([*command, *_LOGIN_IN_MEMORY], key))
    tag = spec.process_tag
    async with placeholders.managed(sandboxed, access.boundary.rules.no_read, exclude=False):
        for words, api_key in starts:
            # Not in the project: Codex would start with the settings that it finds there.
            async with spawn(words, cwd=spec.scratch, env=access.env, process_tag=tag) as child:
                process = CodexProcess(spec, access, child)
                if await process.connect(api_key):
                    yield process
                    return
    raise Unavailable("Codex is not logged in.", errors.LOG_IN)


BACKEND = Backend(
    Capabilities(
        remembers=True,
        confines=True,
        budgeted=True,
        reports_cost=False,
        steers=True,
        interrupts=True,
        forks=True,
        compacts=True,
        has_servers=True,
    ),
    start,
    objection,
    has_read=has_read,
    models=models,
    skill_names=setup.skill_names,
    login_variables=("OPENAI_*", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN"),
    path_variables=("CODEX_HOME",),
    resume_arguments=terminal.resume_arguments,
    clean_up=placeholders.clear,
    check_program=check_program,
)
