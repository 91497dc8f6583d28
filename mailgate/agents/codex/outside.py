"""What a Codex agent needs approved: a command outside its sandbox, a host, or an MCP tool.

The gateway runs an approved command itself.
Codex's own approvals cannot do this. While its profile hides any file, an approved command still
has no network and no keys, so `git push` would be asked for, granted, and fail.
"""

import asyncio
import re
from fnmatch import fnmatchcase
from typing import Any

from mailgate.agents import delegation, requests
from mailgate.agents.base import Request, RequestKind, TurnSpec
from mailgate.agents.codex.access import Access
from mailgate.agents.process import SSH_AGENT, environment, spawn
from mailgate.agents.reading import MAX_RESULT, ToolError

_BLOCKED = re.compile(r'^Network access to "([^"]+)" was blocked: .*\Z', re.MULTILINE)

NAME = "run_outside_sandbox"
TOOL = {
    "name": NAME,
    "description": "Run a shell command in the working directory, outside the sandbox. The sender "
    "is asked by mail first, which ends your turn. Only for what the sandbox prevents.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "command": {"type": "string"},
            "reason": {"type": "string", "description": "Why, in a sentence for the sender"},
        },
        "required": ["command", "reason"],
    },
}


class Outside:
    """One turn's approvals. `request` is set once the turn has to end with one."""

    def __init__(self, spec: TurnSpec, access: Access) -> None:
        self._spec, self._access = spec, access
        allowed = spec.decision.request if spec.decision and spec.decision.allowed else None
        self._approved = allowed if allowed and allowed.kind is not RequestKind.HOST else None
        self.request: Request | None = None

    def with_approval(self, prompt: str) -> str:
        """The prompt, preceded by the sender's approval if there is one."""
        if self._approved is None:
            return prompt
        if self._approved.call.get("tool") in delegation.NAMES and self._spec.decision:
            # Codex shows all the calls of that response as cancelled, so this names the right one.
            shown = self._approved.shown[:200]
            made = f"Of your last calls of ask_agent or schedule, only this was made: {shown}"
            return f"{made}\n\nThe result of your call:\n{self._spec.decision.words}\n\n{prompt}"
        how = f"command. Call {NAME} with exactly the same text"
        if self._approved.kind is RequestKind.TOOL:
            how = "call. Make it again with exactly the same arguments"
        return f"The sender has approved this {how}, and go on.\n{self._approved.shown}\n\n{prompt}"

    def allows_tool(self, asked: dict[str, Any]) -> bool:
        """Answer an MCP elicitation. A server's own questions cannot be put by mail."""
        about = asked.get("_meta") or {}
        if about.get("codex_approval_kind") != "mcp_tool_call":
            return False
        name = f"mcp__{asked['serverName']}__{about.get('tool_name')}"
        request = requests.for_tool(name, about.get("tool_params") or {})
        return self._allows(request, granted=name in self._spec.tools)

    def note_command(self, command: str, output: str) -> None:
        """Ask for the host, if a sandboxed command has been ended because it needed one."""
        found = _BLOCKED.search(output[-1000:])
        if not found or self.request or self._spec.agent.access != "edit":
            return
        host = found[1].lower()
        is_denied = any(fnmatchcase(host, each) for each in self._access.denied_hosts)
        if requests.may_ask_for(host, self._spec) and not is_denied:
            self.request = requests.for_hosts([host], command)

    def _allows(self, request: Request, *, granted: bool) -> bool:
        """If not, the turn ends with this request, or with the one that it has already."""
        if self.request:
            return False
        approved = self._approved
        if approved and (approved.kind, approved.shown) == (request.kind, request.shown):
            self._approved = None
        elif not granted:
            self.request = request
        return self.request is None

    async def call(self, given: dict[str, Any]) -> str:
        """Run an approved command and return the end of its output. Raises ToolError."""
        spec, command = self._spec, given.get("command")
        if not isinstance(command, str) or not command.strip() or "\0" in command:
            raise ToolError("`command` must be the text of a shell command.")
        if await asyncio.to_thread(self._access.boundary.rules.forbids, command):
            raise ToolError("Not run: the owner's rules forbid this command.")
        asks = spec.agent.access != "full" or await asyncio.to_thread(self._access.asks, command)
        request = Request(RequestKind.COMMAND, command, command, str(given.get("reason", "")))
        if not self._allows(request, granted=not asks or command in spec.commands):
            raise ToolError("Not run: the sender is being asked by mail.")
        shell = self._access.outside(command)
        env = environment([SSH_AGENT], spec.withheld) | self._access.keyless
        async with spawn(shell, cwd=spec.workdir, env=env, process_tag=spec.process_tag) as child:
            child.stdin.close()
            output = b""
            while chunk := await child.stdout.read(65536):
                output = (output + chunk)[-MAX_RESULT:]
            return f"{output.decode(errors='replace')}\n[Exit status {await child.status()}.]"
