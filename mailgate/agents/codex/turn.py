"""One turn's exchange with `codex app-server`: calls go in, and events come out."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from datetime import date
from hashlib import sha256
from importlib.metadata import version
from typing import Any

from mailgate.agents import delegation, failures
from mailgate.agents.answer import CUT_OFF, compacted
from mailgate.agents.base import (
    AgentProcess,
    Failure,
    Gauge,
    Interrupted,
    SessionLost,
    TurnSpec,
    Usage,
)
from mailgate.agents.codex import errors, items, outside, setup
from mailgate.agents.codex.access import Access
from mailgate.agents.events import Activity, Commentary, Event, Finished, Mark, Steered, Text
from mailgate.agents.process import Child, Json
from mailgate.agents.reading import TOOLS, Image, Reader, ToolError
from mailgate.agents.tools import DEFINITIONS, Tools

_NOT_WORK = ("userMessage", "hookPrompt", "contextCompaction")  # kinds of item
GREETING = {
    "clientInfo": {"name": "mailgate", "version": version("mailgate")},
    "capabilities": {"experimentalApi": True},
}


class _Rejected(Failure):
    """Codex answered a call with an error."""


class CodexProcess(AgentProcess):
    def __init__(self, spec: TurnSpec, access: Access, child: Child) -> None:
        self.spec, self.access, self.child = spec, access, child
        self.progress = spec.progress
        self.messages = child.messages()
        self.backlog: deque[Json] = deque()  # notifications that arrived during a `call`
        self.reader = Reader(access.boundary)
        self.tools = Tools(access.boundary)
        self.tools.delegation.note_result_in_prompt()
        self.outside = outside.Outside(spec, access)
        self.setup = setup.Setup(access.boundary, access.home)
        self.thread_id: str | None = None
        self.turn_id: str | None = None
        self.prompt = ""
        self.steers: set[str] = set()  # keys of steering messages
        self.denied: list[str] = []
        self.resets: float | None = None  # when a spent usage window ends

    async def connect(self, api_key: str | None) -> bool:
        """Greet Codex and open the thread. False if it has no login."""
        await self.call("initialize", **GREETING)
        self.child.write({"method": "initialized"})
        # First, since Codex goes on with its defaults if it cannot read the user's settings.
        settings = (await self.call("config/read"))["config"]
        if api_key:
            await self.call("account/login/start", type="apiKey", apiKey=api_key)
        account = await self.call("account/read")
        if account.get("requiresOpenaiAuth") and not account.get("account"):
            return False
        await self.open_thread(settings)
        return True

    async def send(self, prompt: str) -> None:
        if self.spec.compact:  # it runs as a turn, whose id follows in an event
            await self.call("thread/compact/start", threadId=self.thread_id)
            return
        self.prompt = self.outside.with_approval(prompt) + self.setup.expansion
        if self.spec.agent.access != "full":  # Codex's own note of it is switched off
            self.prompt += f"\n\n(Today is {date.today()}.)"
        await self.start_turn()

    async def steer(self, key: str, text: str) -> None:
        """Codex's reply is ignored: it refuses only if the turn is over, and no event follows."""
        self.steers.add(key)
        params = {"threadId": self.thread_id, "expectedTurnId": self.turn_id}
        message = {"input": [{"type": "text", "text": text}], "clientUserMessageId": key}
        self.child.write({"id": f"steer {key}", "method": "turn/steer", "params": params | message})

    async def interrupt(self) -> None:
        params = {"threadId": self.thread_id, "turnId": self.turn_id}
        self.child.write({"id": "interrupt", "method": "turn/interrupt", "params": params})

    async def close(self) -> None:
        self.child.stdin.close()

    async def events(self) -> AsyncIterator[Event]:
        may_repeat = bool(self.spec.session) and not self.spec.compact
        while True:
            message = self.backlog.popleft() if self.backlog else await self.receive()
            method, params = message.get("method"), message.get("params") or {}
            if method == "turn/started" and self.turn_id is None:
                self.turn_id = params["turn"]["id"]
            elif method == "turn/completed" and params["turn"]["id"] == self.turn_id:
                full = errors.context_is_full(params["turn"].get("error") or {})
                if not (full and may_repeat) or self.progress.worked:
                    finished = self.finished(params["turn"])
                    if self.spec.compact:
                        yield Text(compacted(None, None))
                    yield finished
                    return
                may_repeat = False
                await self.start_turn()  # Codex compacts a full context only as a turn starts
            elif method and params.get("threadId", self.thread_id) == self.thread_id:
                for event in self.translate(method, params):
                    yield event
                await self.ask_for_host(params.get("item") or {})

    async def ask_for_host(self, item: Json) -> None:
        if item.get("type") == "commandExecution" and not self.outside.request:
            command = items.script_of(item["command"])
            self.outside.note_command(command, item.get("aggregatedOutput") or "")
            if self.outside.request:
                await self.interrupt()

    def finished(self, turn: Json) -> Finished:
        """The last event for a turn that has ended. Raises Failure if it failed."""
        error = turn.get("error") or {"message": f"The turn was {turn['status']}."}
        notes = (*dict.fromkeys(self.setup.guidance.notes), *self.tools.notes)
        if errors.output_was_cut(error):
            notes += (CUT_OFF,)
        elif turn["status"] != "completed" and not self.outside.request:
            if turn["status"] == "interrupted":
                raise Interrupted
            raise errors.failure(self.spec, error, self.resets)
        files = tuple(self.tools.files.items())
        return Finished(self.outside.request, tuple(self.denied), files, notes)

    async def start_turn(self) -> None:
        agent, text = self.spec.agent, {"type": "text", "text": self.prompt}
        choices = {"cwd": str(self.spec.workdir), "model": agent.model, "effort": agent.effort}
        try:
            started = await self.call(
                "turn/start", threadId=self.thread_id, input=[text], **choices
            )
        except _Rejected as error:
            if "exceeds the maximum length" in error.detail:
                raise failures.too_long(self.spec, error.detail) from None
            raise
        self.turn_id = self.progress.bookmarks["last"] = started["turn"]["id"]

    async def open_thread(self, settings: Json) -> None:
        spec = self.spec
        listed = await self.call("skills/list", cwds=[str(spec.workdir)])
        skills = [skill for place in listed["data"] for skill in place["skills"]]
        pid = self.child.process.pid
        params = await asyncio.to_thread(self.access.thread, settings, skills, pid)
        standing = await asyncio.to_thread(self.instructions, settings)
        params["developerInstructions"] = standing
        if spec.session:
            method = "thread/fork" if spec.fork else "thread/resume"
            params |= {"threadId": spec.session, "excludeTurns": True}
            if spec.fork:
                params["lastTurnId"] = self.progress.bookmarks.get("last")
        else:
            # Offer all tools at every level: a thread gets them only now, and its level may change.
            method = "thread/start"
            tools = [*DEFINITIONS, outside.TOOL] + [
                {"name": name, "description": tool.__doc__, "inputSchema": tool.model_json_schema()}
                for name, tool in TOOLS.items()
            ]
            params["dynamicTools"] = [{"type": "function", **tool} for tool in tools]
            self.progress.totals.clear()
        try:
            opened = await self.call(method, **params)
        except _Rejected as error:
            if "active writer" in error.detail:
                cause = "This Codex session is open in a terminal."
                raise Failure(cause, "Close it there.") from None
            if spec.session:  # missing or unreadable; any other cause will show in a new one
                raise SessionLost("Codex cannot open this session.", "", error.detail) from None
            raise
        if (opened.get("activePermissionProfile") or {}).get("id") != self.access.profile:
            raise Failure("Codex did not take the access level, so nothing was run.", errors.UPDATE)
        self.thread_id = opened["thread"]["id"]
        self.progress.opened(opened["thread"]["id"])
        # Codex ignores changed instructions on a resume, so they are added as a message.
        digest = sha256(standing.encode()).hexdigest()
        if spec.session and self.progress.bookmarks.get("instructions") != digest:
            text = {"type": "input_text", "text": standing}
            message = {"type": "message", "role": "developer", "content": [text]}
            await self.call("thread/inject_items", threadId=self.thread_id, items=[message])
        self.progress.bookmarks["instructions"] = digest

    def instructions(self, settings: Json) -> str:
        parts = [self.spec.instructions]
        try:
            parts.append(self.access.lend_attachments())
        except OSError as error:
            advice = "Check the free space on the gateway's disk."
            raise Failure("The attachments could not be copied.", advice, str(error)) from None
        if self.spec.agent.access == "read":
            parts.append(f"You have no shell and cannot patch. Read with {', '.join(TOOLS)}.")
        if self.spec.agent.access == "edit":
            parts.append(f"A command that the sandbox prevents needs {outside.NAME}.")
        if self.spec.agent.access != "full":
            parts.append(
                f"Your directory is {self.spec.workdir}. {self.access.boundary.describe()}"
            )
        parts.append(self.setup.instructions(settings))
        return "\n\n".join(filter(None, parts))

    async def call(self, method: str, **params: Any) -> Json:
        """Call a method and wait for its result. Calls never overlap, so the method is the id."""
        self.child.write({"id": method, "method": method, "params": params})
        while (reply := await self.receive()).get("id") != method:
            self.backlog.append(reply)
        if error := reply.get("error"):
            cause = "Codex could not start the turn."
            raise _Rejected(cause, errors.UPDATE, error.get("message", ""))
        return dict(reply["result"])

    async def receive(self) -> Json:
        """The next reply or notification. Codex's own requests are served on the way."""
        async for message in self.messages:
            if "method" not in message or "id" not in message:
                return message
            reply = await self.serve(message["method"], message.get("params") or {})
            self.child.write({"id": message["id"], **reply})
        raise Failure(
            f"Codex ended with status {await self.child.status()} before it had answered.",
            failures.DOCTOR if self.turn_id else errors.UPDATE,
            self.child.stderr,
        )

    def translate(self, method: str, params: Json) -> Iterator[Event]:
        item, ours = params.get("item") or {}, params.get("turnId") == self.turn_id
        if item and item.get("type") not in _NOT_WORK:
            yield Mark.ACTED
        match method, item.get("type"):
            case "item/completed", "userMessage":
                if item.get("clientId") in self.steers:
                    yield Steered(item["clientId"])
                # A message from `codex queue` may come before ours.
                elif any(part.get("text") == self.prompt for part in item["content"]):
                    yield Mark.HEARD
            case "item/completed", "agentMessage" if ours:
                if item.get("phase") == "commentary" and item.get("delivery") != "async":
                    yield Commentary(item["text"])
                else:  # also one without a phase, which may be the answer
                    yield Mark.PARAGRAPH_ENDED
                    yield Text(item["text"])
            case "item/started", _ if ours:
                yield from items.started(item)
            case "item/completed", _ if ours and not self.outside.request:
                yield from items.ended(item)
            case "turn/plan/updated", _:
                yield items.tasks(params["plan"])
            case "error", _ if params.get("willRetry"):
                yield Activity("trying to reach the model again")
            case "thread/tokenUsage/updated", _:
                total, totals = params["tokenUsage"]["total"], self.progress.totals
                now = {"input_tokens": total["inputTokens"], "output_tokens": total["outputTokens"]}
                read, written = (max(0, int(now[name] - totals.get(name, 0))) for name in now)
                totals.update(now)
                if ours and (read or written):  # a resumed thread first reports its earlier use
                    yield Usage(steps=1, input_tokens=read, output_tokens=written)
                if ours and (size := params["tokenUsage"].get("modelContextWindow")):
                    yield Gauge(Gauge.CONTEXT, params["tokenUsage"]["last"]["totalTokens"] / size)
            case "account/rateLimits/updated", _:
                limits = list(items.limits(params["rateLimits"]))
                spent = [limit.resets_at or 0 for limit in limits if limit.used >= 1]
                self.resets = max(spent, default=None)
                yield from limits

    async def serve(self, method: str, params: Json) -> Json:
        if method == "mcpServer/elicitation/request":
            allowed = self.outside.allows_tool(params)
            if self.outside.request:
                await self.interrupt()
            return {"result": {"action": "accept" if allowed else "decline", "content": {}}}
        if method != "item/tool/call":
            return {"error": {"code": -32601, "message": "Nobody is here. Ask in your answer."}}
        try:
            found, success = await self.run_tool(params["tool"], params["arguments"]), True
        except ToolError as error:
            found, success = str(error), False
        if self.outside.request:
            await self.interrupt()
        if isinstance(found, Image):
            item = {"type": "inputImage", "imageUrl": found.url}
        else:
            item = {"type": "inputText", "text": found}
        return {"result": {"success": success, "contentItems": [item]}}

    async def run_tool(self, tool: str, arguments: Any) -> str | Image:
        if not isinstance(arguments, dict):
            raise ToolError("The arguments must be an object.")
        if tool in TOOLS:
            return await asyncio.to_thread(self.reader.call, tool, arguments)
        if tool == outside.NAME:
            if self.spec.agent.writes:
                return await self.outside.call(arguments)
            self.denied.append(tool)
            raise ToolError("Your access level does not allow this.")
        if tool in delegation.NAMES and (
            asked := self.tools.delegation.request_for(tool, arguments)
        ):
            if self.outside.request:
                raise ToolError(delegation.NOT_ALONE)
            self.outside.request = asked
            raise ToolError("Your turn ends here. The answer comes in the next message.")
        return await self.tools.call(tool, arguments)
