"""Any agent that speaks the Agent Client Protocol, such as Cursor's `agent acp`.

Only `full` is accepted, and so every request for permission is granted. The protocol leaves it to
the agent whether to ask at all. A sandbox around the agent would not help: its commands would
share the login, the transcripts and the network that the agent itself must have.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from mailgate.agents import failures
from mailgate.agents.acp.calls import Calls
from mailgate.agents.acp.session import LOGIN, AcpSession, Rejected, connect, text_of
from mailgate.agents.answer import CUT_OFF
from mailgate.agents.base import (
    AgentProcess,
    Backend,
    Capabilities,
    Failure,
    Interrupted,
    TurnSpec,
    Usage,
)
from mailgate.agents.claude.tools import UNUSABLE
from mailgate.agents.events import Activity, Event, Finished, Mark, Retracted, Text
from mailgate.agents.process import Json, turn_environment
from mailgate.config.settings import Agent

_ACTIVITIES = {
    "read": "reading files",
    "search": "searching",
    "edit": "editing files",
    "execute": "running a command",
    "fetch": "fetching a page",
}
_WORK = ("agent_message_chunk", "agent_thought_chunk", "tool_call", "plan")
_CUT_SHORT = {
    "max_tokens": CUT_OFF,
    "max_turn_requests": "The agent stopped at its limit of steps.",
    "refusal": "The model refused to go on.",
}
# Options that only the Claude adapter reads: nothing may be left to run after the turn.
_META = {
    "claudeCode": {
        "options": {
            "disallowedTools": list(UNUSABLE),
            "env": {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"},
        }
    }
}
# ACP has no codes for the errors of a model's API, so they are read from the agent's words.
_TOO_LONG = re.compile(r"(prompt|input) is too long|context (window|length)", re.IGNORECASE)
_STATUS = re.compile(r"(?:error|status)\W+([45]\d\d)\b", re.IGNORECASE)
_STATUS_OF = {"billing_error": 402, "model_not_found": 404, "server_error": 500}
_INPUT_TOKENS = ("inputTokens", "cachedReadTokens", "cachedWriteTokens")
_SENTENCE_ENDS = (".", "!", "?", ":", "。", "\N{FULLWIDTH QUESTION MARK}", "```")


def objection(agent: Agent) -> str | None:
    if not agent.command:
        return 'backend "acp" needs its program: command = ["PROGRAM"]'
    if agent.access == "full":
        return None
    return (
        f'backend "acp" cannot enforce access = "{agent.access}": an ACP agent may read any file, '
        'write and run commands without asking. Set access = "full" if you accept that, '
        'or use backend "claude" or "codex".'
    )


@asynccontextmanager
async def start(spec: TurnSpec) -> AsyncIterator[AgentProcess]:
    if refusal := objection(spec.agent):
        raise Failure(refusal)
    command, env = spec.agent.command or (), turn_environment(spec, LOGIN)
    async with connect(command, spec.workdir, env, spec.process_tag, _grant) as session:
        await session.open(spec.session, fork=spec.fork, meta=_META)
        if not spec.session:
            spec.progress.totals.clear()
        spec.progress.opened(session.id)
        await _configure(session, spec.agent.model)
        yield _AcpProcess(spec, session)


async def _grant(call: Json) -> bool:
    return True


async def _configure(session: AcpSession, model: str | None) -> None:
    modes = (session.offers.get("modes") or {}).get("availableModes", ())
    if any(mode["id"] == "default" for mode in modes):  # in others, it may refuse without asking
        await session.call("session/set_mode", sessionId=session.id, modeId="default")
    if not model:
        return
    options = session.offers.get("configOptions") or ()
    option = next((option for option in options if option.get("category") == "model"), None)
    try:
        if option:
            choice = {"configId": option["id"], "value": model}
            await session.call("session/set_config_option", sessionId=session.id, **choice)
        else:
            await session.call("session/set_model", sessionId=session.id, modelId=model)
    except Rejected as error:
        advice = "Change or remove this agent's `model`."
        raise Failure(
            f"The agent does not offer the model {model}.", advice, error.detail
        ) from None


class _AcpProcess(AgentProcess):
    def __init__(self, spec: TurnSpec, session: AcpSession) -> None:
        self._spec, self._session = spec, session
        self._updates: asyncio.Queue[Json | None] = asyncio.Queue()  # None follows the last
        self._response: asyncio.Task[Json]
        self._message_id: str | None = None
        self._calls = Calls()
        self._message = ""  # the text of the latest message

    async def send(self, prompt: str) -> None:
        # Our own words come last: the Claude adapter expands @path in the last block of a prompt.
        texts = (prompt, f"<system-reminder>\n{self._spec.instructions}\n</system-reminder>")
        self._response = asyncio.create_task(self._session.prompt(texts, self._updates.put_nowait))
        self._response.add_done_callback(self._end_updates)

    async def interrupt(self) -> None:
        params = {"sessionId": self._session.id}
        await self._session.connection.send_notification("session/cancel", params)

    async def close(self) -> None:
        await self._session.connection.close()

    async def events(self) -> AsyncIterator[Event]:
        while (update := await self._updates.get()) is not None:
            for event in self._translate(update):
                yield event
        try:
            response = await self._response
        except Failure as error:
            if self._message and error.detail.endswith(self._message):  # it only announced this
                yield Retracted(self._message)
            if not isinstance(error, Rejected):
                raise
            if error.kind != "max_output_tokens":
                raise _explained(self._spec, error) from None
            response = {"stopReason": "max_tokens"}
        yield Mark.HEARD
        yield Mark.ACTED
        if tokens := response.get("usage"):
            read = sum(tokens.get(name) or 0 for name in _INPUT_TOKENS)
            yield Usage(input_tokens=read, output_tokens=tokens.get("outputTokens"))
        reason = response.get("stopReason", "")
        if reason == "cancelled":
            raise Interrupted
        yield Finished(notes=(_CUT_SHORT[reason],) if reason in _CUT_SHORT else ())

    def _end_updates(self, response: asyncio.Task[Json]) -> None:
        self._updates.put_nowait(None)
        if not response.cancelled():
            response.exception()  # or asyncio logs it when a stopped turn never reads it

    def _translate(self, update: Json) -> Iterator[Event]:
        kind = update.get("sessionUpdate")
        if kind in _WORK:
            yield Mark.HEARD
        if (text := text_of(update)) and not _from_subagent(update):
            if update.get("messageId") != self._message_id:
                # ACP does not mark a message that met the output limit, but it ends mid-sentence.
                if self._message.rstrip().endswith(_SENTENCE_ENDS):
                    yield Mark.PARAGRAPH_ENDED
                self._message_id, self._message = update.get("messageId"), ""
            self._message += text
            yield Text(text)
        elif kind == "tool_call":
            self._message = ""
            yield Mark.PARAGRAPH_ENDED
            yield Activity(_ACTIVITIES.get(update.get("kind", ""), "using a tool"))
            if update.get("kind") != "think":  # such as a compaction
                yield Mark.ACTED
            yield from self._calls.follow(update)
        elif kind == "tool_call_update":
            yield from self._calls.follow(update)
        elif kind in ("agent_thought_chunk", "plan"):
            yield Mark.ACTED
        elif kind == "usage_update" and (cost := update.get("cost") or {}).get("currency") == "USD":
            totals = self._spec.progress.totals
            before, total = totals.get("cost", 0), cost["amount"]
            totals["cost"] = total
            # A total that has fallen comes from an agent that counts anew in each process.
            yield Usage(cost=total - before if total >= before else total)


def _explained(spec: TurnSpec, error: Rejected) -> Failure:
    """The failure that an agent's error stands for, or else the error itself."""
    if _TOO_LONG.search(error.detail):
        return failures.too_long(spec, error.detail)
    status = _STATUS_OF.get(error.kind)
    if not status and (named := _STATUS.search(error.detail)):
        status = int(named[1])
    return failures.for_status(spec, status, error.detail) or error


def _from_subagent(update: Json) -> bool:
    return bool(((update.get("_meta") or {}).get("claudeCode") or {}).get("parentToolUseId"))


BACKEND = Backend(
    Capabilities(remembers=True, confines=False, budgeted=True, reports_cost=True, interrupts=True),
    start,
    objection,
    login_variables=("ANTHROPIC_*", "CURSOR_A*", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
    path_variables=("CURSOR_CONFIG_DIR",),
)
