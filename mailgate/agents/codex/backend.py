"""Codex, driven as `codex app-server`: JSON-RPC lines, one process a turn.

Unlike `codex exec`, that lets the gateway lend it tools: to read with, since a `read` agent has no
shell, and to ask for a command outside the sandbox. Such a request ends the turn.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from typing import Any

from mailgate.agents import failures
from mailgate.agents.answer import CUT_OFF, Answer
from mailgate.agents.base import (
    Capabilities,
    Failure,
    Outcome,
    SessionLost,
    TurnSpec,
    Unavailable,
    Usage,
)
from mailgate.agents.claude import placeholders
from mailgate.agents.codex import errors, outside
from mailgate.agents.codex.access import Access, Json
from mailgate.agents.files import MAX_GUIDANCE
from mailgate.agents.process import Child, spawn
from mailgate.agents.reading import TOOLS, Image, Reader, ToolError
from mailgate.agents.tools import Tools
from mailgate.config.settings import Agent

capabilities = Capabilities(remembers=True, confines=True, budgeted=True, reports_cost=False)

_ACTIVITIES = {
    "commandExecution": "running a command",
    "fileChange": "editing files",
    "dynamicToolCall": "using a tool",
    "mcpToolCall": "using a tool",
    "webSearch": "searching the web",
}
_NOT_WORK = ("userMessage", "hookPrompt", "contextCompaction")  # kinds of item
# A goal promises further turns, and the process ends with this one.
_NO_GOALS = ("-c", "features.goals=false")
_UPDATE = "Check Codex's config.toml, and that Codex is version 0.173 or later."


def objection(agent: Agent) -> str | None:
    """Every level is enforced, unless the command's own arguments set another."""
    for word in (agent.command or ()) if agent.access != "full" else ():
        if word.startswith(("--dangerously-", "--yolo", "--approve-for-me", "--sandbox")):
            return (
                f'Codex cannot be held to access = "{agent.access}" with {word}: '
                'take that out of command, or set access = "full".'
            )
    return None


async def run(spec: TurnSpec) -> Outcome:
    """Run one turn. Raises Failure."""
    access = await asyncio.to_thread(Access, spec)
    sandboxed = access.boundary.writable if spec.agent.access == "edit" else []
    command = [*access.command(), *_NO_GOALS]
    # Not in the project: Codex would start with the settings that it finds there.
    async with (
        placeholders.managed(sandboxed, exclude=False),
        spawn(command, cwd=spec.scratch, env=access.env, process_tag=spec.process_tag) as child,
    ):
        return await _Conversation(spec, access, child).run()


class _Rejected(Failure):
    """Codex answered a call with an error."""


class _Conversation:
    def __init__(self, spec: TurnSpec, access: Access, child: Child) -> None:
        self.spec, self.access, self.child = spec, access, child
        self.progress = spec.progress
        self.events = child.events()
        self.reader = Reader(access.boundary)
        self.tools = Tools(access.boundary)
        self.answer = Answer(spec.progress)
        self.thread: str | None = None
        self.running: str | None = None  # the id of our turn
        self.outside = outside.Outside(spec, access)
        self.prompt = self.outside.prompt()
        self.denied: list[str] = []
        self.resets: float | None = None

    async def run(self) -> Outcome:
        client = {"name": "mailgate", "version": version("mailgate")}
        await self.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.child.say({"method": "initialized"})
        # First, since Codex goes on with its defaults if it cannot read the user's settings.
        settings = (await self.call("config/read"))["config"]
        account = await self.call("account/read")
        if account.get("requiresOpenaiAuth") and not account.get("account"):
            raise Unavailable("Codex is not logged in.", errors.LOG_IN)
        await self.open(settings)
        error = await self.ask()
        if error and errors.context_is_full(error) and self.can_ask_again():
            error = await self.ask()  # Codex compacts a full context only as a turn starts
        notes = tuple(self.tools.notes)
        if error and errors.output_was_cut(error):
            notes += (CUT_OFF,)
        elif error and not self.outside.request:
            raise errors.failure(self.spec, error, self.resets)
        denied, files = tuple(dict.fromkeys(self.denied)), tuple(self.tools.files.items())
        return Outcome(self.answer.text, self.outside.request, denied, files, notes)

    def can_ask_again(self) -> bool:
        return bool(self.spec.session) and not self.progress.worked

    async def ask(self) -> Json | None:
        """Send the prompt and wait for the end of its turn. Returns the error, if it failed."""
        text = {"type": "text", "text": self.prompt}
        cwd = str(self.spec.workdir)
        try:
            started = await self.call("turn/start", threadId=self.thread, input=[text], cwd=cwd)
        except _Rejected as error:
            if "exceeds the maximum length" in error.detail:
                raise failures.too_long(self.spec, error.detail) from None
            raise
        self.running = started["turn"]["id"]
        ended = await self.until(
            lambda event: (
                event.get("method") == "turn/completed"
                and event["params"]["turn"]["id"] == self.running
            )
        )
        result = ended["params"]["turn"]
        if result["status"] == "completed":
            return None
        return result.get("error") or {"message": f"The turn was {result['status']}."}

    async def open(self, settings: Json) -> None:
        spec = self.spec
        listed = await self.call("skills/list", cwds=[str(spec.workdir)])
        skills = [skill for place in listed["data"] for skill in place["skills"]]
        pid = self.child.process.pid
        params = await asyncio.to_thread(self.access.thread, settings, skills, pid)
        params["developerInstructions"] = standing = await asyncio.to_thread(self.instructions)
        if spec.session:
            method = "thread/fork" if spec.fork else "thread/resume"
            params |= {"threadId": spec.session, "excludeTurns": True}
        else:
            # At every level: tools are given only now, and the level may be lowered later.
            method = "thread/start"
            tools = (await self.tools.answer({"method": "tools/list"}))["result"]["tools"]
            tools += [outside.TOOL] + [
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
            raise Failure("Codex did not take the access level, so nothing was run.", _UPDATE)
        self.thread = opened["thread"]["id"]
        self.progress.opened(opened["thread"]["id"])
        # A resumed thread is not shown changed instructions.
        digest = sha256(standing.encode()).hexdigest()
        if spec.session and self.progress.bookmarks.get("instructions") != digest:
            text = {"type": "input_text", "text": standing}
            message = {"type": "message", "role": "developer", "content": [text]}
            await self.call("thread/inject_items", threadId=self.thread, items=[message])
        self.progress.bookmarks["instructions"] = digest

    def instructions(self) -> str:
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
            parts.append(self.access.boundary.describe())
            with suppress(OSError):
                notes = self.access.boundary.read("AGENTS.md", MAX_GUIDANCE)
                parts.append(f"The project's AGENTS.md:\n\n{notes.decode(errors='replace')}")
        return "\n\n".join(filter(None, parts))

    async def call(self, method: str, **params: Any) -> Json:
        """One call at a time, so its method serves as its id."""
        self.child.say({"id": method, "method": method, "params": params})
        reply = await self.until(lambda event: event.get("id") == method)
        if error := reply.get("error"):
            raise _Rejected("Codex could not start the turn.", _UPDATE, error.get("message", ""))
        return dict(reply["result"])

    async def until(self, awaited: Callable[[Json], bool]) -> Json:
        async for event in self.events:
            if awaited(event):
                return event
            method, params = event.get("method"), event.get("params") or {}
            if method and "id" in event:
                self.child.say({"id": event["id"], **await self.serve(method, params)})
            elif method and params.get("threadId", self.thread) == self.thread:
                self.note(method, params)
        raise Failure(
            f"Codex ended with status {await self.child.status()} before it had answered.",
            failures.DOCTOR if self.running else _UPDATE,
            self.child.stderr,
        )

    def note(self, method: str, params: Json) -> None:
        item = params.get("item") or {}
        if item and item.get("type") not in _NOT_WORK:
            self.progress.worked = True
        match method, item.get("type"):
            case "item/completed", "userMessage":  # a queued message may come before ours
                self.progress.heard |= any(p.get("text") == self.prompt for p in item["content"])
            case "item/completed", "agentMessage" if params["turnId"] == self.running:
                self.hear(item)
            case "item/started", kind if kind in _ACTIVITIES:
                self.progress.activity = _ACTIVITIES[kind]
            case "error", _ if params.get("willRetry"):
                self.progress.activity = "trying to reach the model again"
            case "thread/tokenUsage/updated", _:
                self.count(params["tokenUsage"]["total"], params["turnId"] == self.running)
            case "account/rateLimits/updated", _:
                windows = filter(None, map(params["rateLimits"].get, ("primary", "secondary")))
                spent = [w.get("resetsAt") or 0 for w in windows if w["usedPercent"] >= 100]
                self.resets = max(spent, default=None)

    def hear(self, message: Json) -> None:
        """Take in a message. One without a phase may be the answer, and so counts as a part."""
        if message.get("phase") == "commentary" and message.get("delivery") != "async":
            self.answer.add_commentary(message["text"])
        else:
            self.answer.end_paragraph()
            self.answer.add(message["text"])

    def count(self, total: Json, ours: bool) -> None:
        """A resumed thread first reports what it has used before."""
        totals, usage = self.progress.totals, self.progress.usage
        now = {"input_tokens": total["inputTokens"], "output_tokens": total["outputTokens"]}
        read, written = (max(0, int(now[name] - totals.get(name, 0))) for name in now)
        totals.update(now)
        if ours and (read or written):
            self.progress.usage = Usage(
                steps=(usage.steps or 0) + 1,
                input_tokens=(usage.input_tokens or 0) + read,
                output_tokens=(usage.output_tokens or 0) + written,
            )

    async def serve(self, method: str, params: Json) -> Json:
        if method != "item/tool/call":
            return {"error": {"code": -32601, "message": "Nobody is here. Ask in your answer."}}
        try:
            found, success = await self.use(params["tool"], params["arguments"]), True
        except ToolError as error:
            found, success = str(error), False
        if self.outside.request:
            ours = {"threadId": self.thread, "turnId": self.running}
            self.child.say({"id": "stop", "method": "turn/interrupt", "params": ours})
        if isinstance(found, Image):
            item = {"type": "inputImage", "imageUrl": found.url}
        else:
            item = {"type": "inputText", "text": found}
        return {"result": {"success": success, "contentItems": [item]}}

    async def use(self, tool: str, arguments: Any) -> str | Image:
        if not isinstance(arguments, dict):
            raise ToolError("The arguments must be an object.")
        if tool in TOOLS:
            return await asyncio.to_thread(self.reader.call, tool, arguments)
        if tool == outside.NAME:
            if self.spec.agent.writes:
                return await self.outside.call(arguments)
            self.denied.append(tool)
            raise ToolError("Your access level does not allow this.")
        call = {"method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        result = (await self.tools.answer(call))["result"]
        if result.get("isError"):
            raise ToolError(result["content"][0]["text"])
        return str(result["content"][0]["text"])
