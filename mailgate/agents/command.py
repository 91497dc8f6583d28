"""The `command` back end: the user's own program, which reads a prompt and prints the answer.

It has no access level and no session, so each turn is told the whole thread.
"""

import codecs
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mailgate.agents.base import AgentProcess, Backend, Capabilities, Failure, TurnSpec
from mailgate.agents.events import Event, Finished, Mark, Text
from mailgate.agents.process import Child, spawn, turn_environment
from mailgate.config.settings import Agent

MAX_OUTPUT = 10 * 1024 * 1024


def objection(agent: Agent) -> str | None:
    if not agent.command:
        return 'backend "command" needs its program: command = ["PROGRAM"]'
    return None


@asynccontextmanager
async def start(spec: TurnSpec) -> AsyncIterator[AgentProcess]:
    command, env = spec.agent.command, turn_environment(spec)
    assert command
    async with spawn(command, cwd=spec.workdir, env=env, process_tag=spec.process_tag) as child:
        yield _CommandProcess(child, command[0], spec.agent.role)


class _CommandProcess(AgentProcess):
    def __init__(self, child: Child, program: str, role: str) -> None:
        self._child, self._program, self._role = child, program, role

    async def send(self, prompt: str) -> None:
        self._child.stdin.write((f"{self._role}\n\n{prompt}" if self._role else prompt).encode())
        await self.close()

    async def close(self) -> None:
        self._child.stdin.close()

    async def events(self) -> AsyncIterator[Event]:
        yield Mark.ACTED
        decoder, size = codecs.getincrementaldecoder("utf-8")(errors="replace"), 0
        while chunk := await self._child.stdout.read(1 << 20):
            size += len(chunk)
            if size > MAX_OUTPUT:
                cause = f"{self._program} printed over {MAX_OUTPUT >> 20} MiB and was ended."
                raise Failure(cause, "Have it print less, or write to a file.", retry=False)
            yield Text(decoder.decode(chunk))
        yield Text(decoder.decode(b"", final=True))
        if status := await self._child.status():
            raise Failure(
                f"{self._program} ended with status {status}.",
                "Run it in a terminal with a prompt on its standard input to see what it lacks.",
                self._child.stderr,
            )
        yield Finished()


BACKEND = Backend(
    Capabilities(remembers=False, confines=False, budgeted=False, reports_cost=False),
    start,
    objection,
)
