"""Commands that must leave Codex's sandbox, which the gateway runs once they are approved.

Codex's own approvals cannot do this. While its profile hides any file, an approved command still
has no network and no keys, so `git push` would be asked for, granted, and fail.
"""

import asyncio
from typing import Any

from mailgate.agents.base import Request, RequestKind, TurnSpec
from mailgate.agents.codex.access import Access
from mailgate.agents.process import spawn
from mailgate.agents.reading import MAX_RESULT, ToolError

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
        self._approved = allowed.shown if allowed else None
        self.request: Request | None = None

    def with_approval(self, prompt: str) -> str:
        """The prompt, preceded by the sender's approval if there is one."""
        if self._approved is None:
            return prompt
        return (
            f"The sender has approved this command. Call {NAME} with exactly the same text, "
            f"and go on.\n{self._approved}\n\n{prompt}"
        )

    async def call(self, given: dict[str, Any]) -> str:
        """Run an approved command and return the end of its output. Raises ToolError."""
        spec, command = self._spec, given.get("command")
        if not isinstance(command, str) or not command.strip() or "\0" in command:
            raise ToolError("`command` must be the text of a shell command.")
        if await asyncio.to_thread(self._access.boundary.rules.forbids, command):
            raise ToolError("Not run: the owner's rules forbid this command.")
        asks = spec.agent.access != "full" or await asyncio.to_thread(self._access.asks, command)
        if self.request is None and command == self._approved:
            self._approved = None
        elif self.request or (asks and command not in spec.commands):
            reason = str(given.get("reason", ""))
            self.request = self.request or Request(RequestKind.COMMAND, command, command, reason)
            raise ToolError("Not run: the sender is being asked by mail.")
        shell, env = self._access.outside(command), self._access.keyless
        async with spawn(shell, cwd=spec.workdir, env=env, process_tag=spec.process_tag) as child:
            child.stdin.close()
            output = b""
            while chunk := await child.stdout.read(65536):
                output = (output + chunk)[-MAX_RESULT:]
            return f"{output.decode(errors='replace')}\n[Exit status {await child.status()}.]"
