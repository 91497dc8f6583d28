"""One session of an agent that speaks the Agent Client Protocol, version 1.

We offer it neither files nor terminals, so it works with its own tools. History that it replays is
dropped. Every error is raised as a Failure.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from mailgate.agents import failures
from mailgate.agents.base import Failure, SessionLost, Unavailable
from mailgate.agents.process import Child, Json, spawn

Permit = Callable[[Json], Awaitable[bool]]  # may this tool call go ahead?

# Where the known agents look for their logins. Others get theirs from the agent's `env`.
LOGIN = (
    *("CURSOR_API_KEY", "CURSOR_AUTH_TOKEN", "CURSOR_CONFIG_DIR", "GEMINI_API_KEY"),
    *("GOOGLE_API_KEY", "GOOGLE_CLOUD_*", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "DBUS_SESSION_BUS_ADDRESS"),
)
LOGIN_SECONDS = 30
_QUIET_SECONDS = 0.3
_AUTH_REQUIRED = -32000


class Rejected(Failure):
    """The agent answered a call with an error."""

    kind = ""  # the agent's own name for the error, if it gives one


class _Transport:
    """The library's transport, over a child's pipes."""

    def __init__(self, child: Child) -> None:
        self._child, self._messages = child, child.messages()
        self.fault: Failure | None = None

    async def send(self, message: Json) -> None:
        self._child.write(message)

    async def receive(self) -> Json | None:
        try:
            return await anext(self._messages, None)
        except Failure as fault:  # the library would only log it
            self.fault = fault
            return None

    async def close(self) -> None:
        self._child.stdin.close()


class AcpSession:
    """Made by `connect`. Call `open`, then `prompt`, one at a time."""

    def __init__(self, child: Child, workspace: Path, permit: Permit) -> None:
        from acp.connection import Connection

        self.id = ""
        self.offers: Json = {}  # modes, models and other options
        self._child, self._permit = child, permit
        self._name = "The ACP agent"
        self._params: Json = {"cwd": str(workspace), "mcpServers": []}
        self._capabilities: Json = {}
        self._listener: Callable[[Json], None] | None = None
        self._updates = 0
        self._transport = _Transport(child)
        self.connection = Connection(self._serve, self._transport)

    async def call(self, method: str, **params: Any) -> Json:
        from acp import RequestError

        try:
            return await self.connection.send_request(method, params) or {}
        except RequestError as error:
            raise self._failure(error.code, str(error), error.data) from None
        except ConnectionError:
            raise self._transport.fault or Failure(
                f"{self._name} ended before it had answered.",
                "Check that the command starts an ACP agent.",
                self._child.stderr,
            ) from None

    async def initialise(self) -> None:
        client = {"name": "mailgate", "version": metadata.version("mailgate")}
        agent = await self.call(
            "initialize", protocolVersion=1, clientCapabilities={}, clientInfo=client
        )
        if (version := agent.get("protocolVersion")) != 1:
            cause = f"{self._name} speaks ACP version {version}, and mailgate version 1."
            raise Failure(cause, "Install a release of it that speaks version 1.")
        self._name = (agent.get("agentInfo") or {}).get("title") or self._name
        self._capabilities = agent.get("agentCapabilities") or {}
        # Cursor uses its stored login only after this call. Other agents would start a new login.
        if any(method.get("id") == "cursor_login" for method in agent.get("authMethods") or ()):
            try:
                async with asyncio.timeout(LOGIN_SECONDS):
                    await self.call("authenticate", methodId="cursor_login")
            except TimeoutError:  # when it is logged out, it never answers
                advice = "Run `agent login` on the gateway's machine."
                raise Unavailable(f"{self._name} is not logged in.", advice) from None

    async def open(
        self, session: str | None, *, fork: bool = False, meta: Json | None = None
    ) -> None:
        """Start a session, or resume one. Raises SessionLost, after which a new one may start.

        `meta` holds options for particular agents, which others ignore.
        """
        params = self._params | ({"_meta": meta} if meta else {})
        if not session:
            self.offers = await self.call("session/new", **params)
            self.id = self.offers["sessionId"]
            return
        offered = self._capabilities.get("sessionCapabilities") or {}
        can = {name for name, value in offered.items() if value is not None}
        method = "session/resume" if "resume" in can else "session/load"
        if fork and "fork" in can:
            method = "session/fork"
        elif fork or not ("resume" in can or self._capabilities.get("loadSession")):
            raise SessionLost(f"{self._name} cannot take up an earlier session.")
        try:
            self.offers = await self.call(method, sessionId=session, **params)
        except Rejected as error:  # agents do not agree on the code for an unknown session
            cause = f"{self._name} no longer has this session."
            raise SessionLost(cause, "", error.detail) from None
        self.id = self.offers["sessionId"] if fork else session
        # Some agents go on replaying history after their response, so wait until they are quiet.
        seen = None
        while method == "session/load" and seen != self._updates:
            seen = self._updates
            await asyncio.sleep(_QUIET_SECONDS)

    async def prompt(self, texts: Sequence[str], listener: Callable[[Json], None]) -> Json:
        """Run one turn and return the response. `listener` gets the turn's updates."""
        blocks = [{"type": "text", "text": text} for text in texts]
        self._listener = listener
        try:
            return await self.call("session/prompt", sessionId=self.id, prompt=blocks)
        finally:
            self._listener = None

    async def _serve(self, method: str, params: Any, notification: bool) -> Json | None:
        from acp import RequestError

        if method == "session/update":
            self._updates += 1
            if self._listener and params["sessionId"] == self.id:
                self._listener(params["update"])
        if notification:
            return None
        if method == "session/request_permission":
            kind = "allow_once" if await self._permit(params["toolCall"]) else "reject_once"
            for option in params["options"]:
                if option["kind"] == kind:
                    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        elif method not in ("cursor/ask_question", "cursor/create_plan"):
            raise RequestError.method_not_found(method)
        return {"outcome": {"outcome": "cancelled"}}

    def _failure(self, code: int, message: str, data: Any) -> Failure:
        kind = data.get("errorKind") if isinstance(data, dict) else None
        detail = f"{message} {data}" if data and not kind else message
        if code == _AUTH_REQUIRED or kind == "authentication_failed":
            advice = "Log in with that program on the gateway's machine."
            return Unavailable(f"{self._name} is not logged in.", advice, detail)
        if code == 429 or kind == "rate_limit":
            # ACP does not say whom a limit concerns, so other models are left to try.
            return failures.limit_reached(self._name, detail, model_only=True)
        rejected = Rejected(f"{self._name} reported an error.", failures.DOCTOR, detail)
        rejected.kind = str(kind or "")
        return rejected


@asynccontextmanager
async def connect(
    command: Sequence[str],
    workspace: Path,
    env: Mapping[str, str],
    process_tag: str,
    permit: Permit,
) -> AsyncIterator[AcpSession]:
    """Start the agent and log in. Leaving the block ends it, and all that it started."""
    await asyncio.to_thread(import_module, "acp")  # in a thread, since it takes a second
    async with spawn(command, cwd=workspace, env=env, process_tag=process_tag) as child:
        session = AcpSession(child, workspace, permit)
        async with session.connection:
            await session.initialise()
            yield session


def text_of(update: Json) -> str:
    """The piece of the agent's answer that an update holds, if any."""
    if update.get("sessionUpdate") != "agent_message_chunk":
        return ""
    return str(update["content"].get("text", ""))
