"""An agent session that mailgate keeps open over ACP, for Cursor, which cannot be woken."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from mailgate.agents.acp.session import LOGIN, AcpSession, connect, text_of
from mailgate.agents.base import SessionLost
from mailgate.agents.process import SSH_AGENT, Json, environment


class Managed:
    """An ACP session that we keep open, since nothing can wake Cursor's own terminal.

    `ask_permission` gets a tool call in words and says whether it may run, once. `show` gets
    what the agent says, piece by piece, line breaks included. `session` is resumed if the agent
    still has it; afterwards `.session` names the one in use. `env` is added to the allow-listed
    environment. Entering and `prompt` raise Failure.
    """

    def __init__(
        self,
        command: Sequence[str],
        workspace: Path,
        session: str | None,
        ask_permission: Callable[[str], Awaitable[bool]],
        show: Callable[[str], None],
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.session = session or ""
        self._command, self._workspace = command, workspace
        self._ask, self._show = ask_permission, show
        self._env = environment((*LOGIN, SSH_AGENT, "MAILGATE_HOME")) | dict(env or {})
        self._busy, self._asking = asyncio.Lock(), asyncio.Lock()
        self._agent: AcpSession

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._agent = await stack.enter_async_context(
                connect(self._command, self._workspace, self._env, uuid.uuid4().hex, self._permit)
            )
            try:
                await self._agent.open(self.session)
            except SessionLost:
                await self._agent.open(None)
            self.session = self._agent.id
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()

    async def prompt(self, text: str) -> None:
        """Wait until the session is idle, send the text, and wait for the end of its turn."""
        async with self._busy:
            try:
                await self._agent.prompt([text], self._update)
            finally:
                self._show("\n")

    def _update(self, update: Json) -> None:
        if text := text_of(update):
            self._show(text)
        elif update.get("sessionUpdate") == "tool_call":
            self._show(f"\n[{update.get('title', 'tool')}]\n")

    async def _permit(self, call: Json) -> bool:
        given = call.get("rawInput")
        command = given.get("command") if isinstance(given, dict) else None
        async with self._asking:  # there is one keyboard
            return await self._ask(str(command or call.get("title") or "a tool call"))
