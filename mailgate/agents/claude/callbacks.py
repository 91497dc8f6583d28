"""What Claude Code asks of the gateway during a turn: hooks, permissions and the mail tools."""

import asyncio
from collections import defaultdict

from mailgate.agents.base import TurnSpec
from mailgate.agents.claude import setup
from mailgate.agents.claude.gate import GATED, Gate
from mailgate.agents.guidance import Guidance
from mailgate.agents.process import Json
from mailgate.agents.tools import Tools

_FILE_TOOLS = "Read|Edit|Write|NotebookEdit"


class Callbacks:
    def __init__(self, spec: TurnSpec, guidance: Guidance, gate: Gate, tools: Tools) -> None:
        self._spec, self._guidance, self._gate = spec, guidance, gate
        self.tools = tools
        self._known: dict[str, list[str]] = defaultdict(list)  # nested instructions, by subagent

    def hooks(self) -> Json:
        """The hooks to register, each with the name by which `answer` knows it."""
        # The hook is needed at `full` too, or a call deferred at a lower level would simply run.
        hooks: Json = {"PreToolUse": [{"matcher": GATED, "hookCallbackIds": ["gate"]}]}
        if self._spec.agent.access != "full":
            hooks["PostToolUse"] = [{"matcher": _FILE_TOOLS, "hookCallbackIds": ["nested"]}]
            hooks["PostToolBatch"] = [{"hookCallbackIds": ["hosts"]}]
        if self._spec.decision and self._spec.decision.allowed:  # for the call that is resumed
            for event in ("PostToolUse", "PostToolUseFailure"):
                hooks.setdefault(event, []).append({"matcher": GATED, "hookCallbackIds": ["after"]})
        return hooks

    async def answer(self, request: Json) -> Json:
        """The response to a control request."""
        match request.get("subtype"), request.get("callback_id"):
            case "hook_callback", "gate":
                return self._gate.before_tool(request["input"])
            case "hook_callback", "hosts":
                return self._gate.after_tools(request["input"])
            case "hook_callback", "nested":
                return await asyncio.to_thread(self._nested_instructions, request["input"])
            case "can_use_tool", _:
                return self._gate.permission(request)
            case "mcp_message", _:
                return {"mcp_response": await self.tools.answer(request["message"])}
        return {}

    def _nested_instructions(self, hook: Json) -> Json:
        """Give a directory's instructions when a file there is first used, as a terminal does."""
        given, bookmarks = hook["tool_input"], self._spec.progress.bookmarks
        file = self._spec.workdir / (given.get("file_path") or given.get("notebook_path") or "")
        subagent = hook.get("agent_id")
        known = self._known[subagent] if subagent else bookmarks.get("nested", "").split()
        text = setup.nested_instructions(self._guidance, file, known)
        if not subagent:
            bookmarks["nested"] = " ".join(known)
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": text}}
