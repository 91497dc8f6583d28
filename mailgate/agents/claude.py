"""The `claude` back end: one Claude Code process a turn, speaking stream-json.

Its Python SDK is not used, because that hands our whole environment to the child.
"""

import asyncio
import json
import re
import uuid
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mailgate.agents import claude_placeholders
from mailgate.agents.backend import Failure, Outcome, SessionLost, Turn, Unavailable, Usage
from mailgate.agents.claude_access import Access
from mailgate.agents.claude_gate import GATED, Gate
from mailgate.agents.claude_launch import OLDEST, access_of, launch, sandbox_lack
from mailgate.agents.files import private_temp
from mailgate.agents.process import GRACE_SECONDS, Child, spawn
from mailgate.agents.tools import Tools
from mailgate.config.settings import Agent

REMEMBERS = True
CONFINES = True
BUDGETED = True

_LOG_IN = "On the gateway's machine, run `claude` and log in with `/login`."
_UPDATE = "Update it with `claude update`; `mailgate doctor` checks it."


class _RewindRefused(Exception):
    """The session has moved on since the failed turn, for instance in a terminal."""


def objection(agent: Agent) -> str | None:
    return None


async def run(turn: Turn) -> Outcome:
    access = await asyncio.to_thread(access_of, turn)
    sandboxed = [turn.workdir, *access.directories] if turn.agent.access == "edit" else []
    async with claude_placeholders.managed(sandboxed, exclude=True):
        # Not under `scratch`: it holds sockets, whose paths must be short.
        with TemporaryDirectory(prefix="", dir=private_temp(), ignore_cleanup_errors=True) as temp:
            try:
                return await _Conversation(access).run(Path(temp))
            except _RewindRefused:
                turn.progress.bookmarks.clear()
                return await _Conversation(access).run(Path(temp))


def _failed(result: dict[str, Any]) -> bool:
    return bool(result.get("is_error")) or str(result.get("terminal_reason")).startswith("aborted")


def _ask(child: Child, what: str, **details: Any) -> None:
    request = {"subtype": what, **details}
    child.say({"type": "control_request", "request_id": what, "request": request})


class _Conversation:
    """The exchange with one process."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._turn = turn = access.turn
        self._progress = turn.progress
        self._sandboxed = turn.agent.access == "edit" and not sandbox_lack()
        self._gate = Gate(turn, sandboxed=self._sandboxed)
        self._tools = Tools(access.boundary)
        self._prompt_id = str(uuid.uuid4())
        self._displacing = False  # a deferred call has to end before our prompt is taken up
        self._worked = False  # something has happened that a rewind must not drop
        self._calls: dict[str, str] = {}  # tools' names, by the call's id
        self._denied: list[str] = []
        self._said = ""
        self._error = ""
        self._resets_at: float | None = None
        self._spent_before: float | None = None

    async def run(self, temp: Path) -> Outcome:
        turn = self._turn
        session = self._session()
        command, env = await asyncio.to_thread(launch, self._access, temp)
        command += session
        async with spawn(command, cwd=turn.workdir, env=env, marker=turn.marker) as child:
            gate = {"PreToolUse": [{"matcher": GATED, "hookCallbackIds": ["gate"]}]}
            hooks = {} if turn.agent.access == "full" else gate
            _ask(child, "initialize", sdkMcpServers=["mail"], hooks=hooks)
            _ask(child, "get_session_cost")
            result = await self._listen(child)
            child.stdin.close()
            outcome = None
            if result and not _failed(result):
                outcome = self._outcome(result)
                if not (turn.agent.writes or outcome.request):  # it can have started nothing
                    self._progress.on_outcome(outcome)
            with suppress(TimeoutError):  # it writes its transcript as it leaves
                async with asyncio.timeout(GRACE_SECONDS):
                    await child.status()
        if outcome:
            return outcome
        raise (
            self._failure(result)
            if result
            else self._broken(child.stderr, child.process.returncode)
        )

    def _session(self) -> list[str]:
        turn, marks = self._turn, self._progress.bookmarks
        arguments = [f"--resume={turn.session}"] if turn.session else []
        if turn.session and not turn.fork:
            self._progress.opened(turn.session)
        else:
            self._progress.opened(str(uuid.uuid4()))
            arguments += ["--session-id", str(self._progress.session)]
            arguments += ["--fork-session"] if turn.fork else []
        # A failed turn's prompt stays in the transcript. It is about to be sent again.
        if (failed := marks.pop("failed", None)) and (last := marks.get("last")):
            arguments += ["--resume-session-at", last, "--resume-drops-turn", failed]
        return arguments

    async def _listen(self, child: Child) -> dict[str, Any] | None:
        """Serve the process until the result of our prompt, if it gives one."""
        async for event in child.events():
            match event:
                case {"type": "control_response", "response": {"request_id": asked} as response}:
                    if asked == "initialize":
                        self._begin(child, response.get("response") or {})
                    elif asked == "get_session_cost":
                        self._note_cost(str(response.get("response")))
                case {"type": "control_request", "request_id": number, "request": request}:
                    answer = await self._answer(request)
                    response = {"subtype": "success", "request_id": number, "response": answer}
                    child.say({"type": "control_response", "response": response})
                case {"type": "system", "subtype": "init", "claude_code_version": str(version)}:
                    if tuple(map(int, re.findall(r"\d+", version)[:3])) < OLDEST:
                        raise Failure(f"Claude Code {version} is too old.", _UPDATE)
                    self._progress.heard = True
                case {"type": "system", "subtype": "api_retry", "error_status": 401, "attempt": 2}:
                    # One retry renews a token. The other eight would only take three minutes.
                    self._error = "authentication_failed"
                    _ask(child, "interrupt")
                case {"type": "system", "subtype": "api_retry", "error_status": status}:
                    self._progress.activity = f"waiting to retry the model API (status {status})"
                case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"} as why}:
                    self._resets_at = why.get("resetsAt")
                case {"type": "assistant", "error": str(error)}:
                    self._error = error
                case {"type": "assistant", "message": {"content": list(blocks)}}:
                    self._hear(blocks, event)
                case {"type": "user", "message": {"content": list(blocks)}}:
                    self._notice_denials(blocks)
                    _ask(child, "get_session_cost")
                case {"type": "result", "stop_reason": "tool_deferred"} if self._displacing:
                    self._displacing = False
                    self._gate.stale = None
                case {"type": "result"}:
                    return event
        return None

    def _begin(self, child: Child, hello: dict[str, Any]) -> None:
        turn, pending = self._turn, hello.get("resumes_deferred_tool")
        prompt = turn.prompt
        if turn.decision and turn.decision.allowed:
            if pending:
                self._gate.words = prompt
                self._worked = True
                return
            # The session has moved on, for instance in a terminal, and has dropped the call.
            call = json.dumps(turn.decision.request.call, ensure_ascii=False)
            prompt += f"\n\nThe sender has answered your request. Make this call again: {call}"
        elif pending:
            self._displacing = True
            self._gate.stale = self._progress.bookmarks.get("deferred")
        # `client_composed` keeps `@path` and `/command` in a mail as text.
        message = {"role": "user", "content": prompt}
        child.say(
            {"type": "user", "message": message, "uuid": self._prompt_id, "client_composed": True}
        )

    async def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        match request.get("subtype"):
            case "hook_callback":
                return self._gate.before_tool(request["input"])
            case "can_use_tool":
                return self._gate.permission(request)
            case "mcp_message":
                return {"mcp_response": await self._tools.answer(request["message"])}
        return {}

    def _hear(self, blocks: list[dict[str, Any]], event: dict[str, Any]) -> None:
        self._worked = True
        self._progress.activity = "thinking"
        if not event.get("parent_tool_use_id"):
            self._progress.bookmarks["last"] = str(event.get("uuid"))
        for block in blocks:
            match block:
                case {"type": "text", "text": str(text)}:
                    self._said = text
                case {"type": "tool_use", "id": call, "name": name, "input": dict(given)}:
                    self._calls[call] = name
                    about = given.get("command") or given.get("file_path") or given.get("url") or ""
                    self._progress.activity = f"{name} {about}".strip()[:200]

    def _notice_denials(self, blocks: list[dict[str, Any]]) -> None:
        """A call to a tool that the level removes is not among the result's denials."""
        for block in blocks:
            if block.get("is_error") and "No such tool available" in str(block.get("content")):
                self._denied.append(self._calls.get(block.get("tool_use_id", ""), "a tool"))

    def _note_cost(self, report: str) -> None:
        """The session's total so far, rounded. A terminal may have added to it between turns."""
        if not (figure := re.search(r"\$(\d+\.(\d+))", report)):
            return
        total, totals = float(figure[1]), self._progress.totals
        if self._spent_before is not None:
            self._progress.usage = Usage(cost=max(total - self._spent_before, 0))
        elif abs(total - totals.get("cost", 0)) < 10 ** -len(figure[2]):
            self._spent_before = totals.get("cost", 0)
        else:
            self._spent_before = total

    def _outcome(self, result: dict[str, Any]) -> Outcome:
        self._count(result)
        call = (result.get("deferred_tool_use") or {}).get("id", "")
        self._progress.bookmarks |= {"deferred": call, "mode": self._gate.mode}
        request = self._gate.deferred.get(call)
        denied = [denial["tool_name"] for denial in result.get("permission_denials") or []]
        notes = list(self._tools.notes)
        if hosts := ", ".join(dict.fromkeys(self._gate.refused_hosts)):
            notes.append(f"The sandbox kept a command from {hosts}; see the project's `network`.")
        if request and request.kind == "command" and not self._sandboxed:
            notes.append(f"There is no sandbox here, so every command is asked: {sandbox_lack()}.")
        return Outcome(
            text=result.get("result") or self._said,
            request=request,
            denied=tuple(dict.fromkeys(self._denied + denied)),
            files=tuple(self._tools.files.items()),
            notes=tuple(notes),
        )

    def _count(self, result: dict[str, Any]) -> None:
        totals, usage = self._progress.totals, result.get("usage") or {}
        total = result.get("total_cost_usd") or 0.0
        before = totals.get("cost", 0.0) if self._spent_before is None else self._spent_before
        read = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        self._progress.usage = Usage(
            cost=max(total - before, 0),
            steps=result.get("num_turns"),
            input_tokens=sum(usage.get(key) or 0 for key in read),
            output_tokens=usage.get("output_tokens"),
        )
        totals["cost"] = total or before

    def _failure(self, result: dict[str, Any]) -> Exception:
        self._count(result)
        detail = str(result.get("result") or "\n".join(result.get("errors") or []))
        if "No conversation found" in detail or "Resume rejected" in detail:
            return self._broken(detail, 1)
        if not self._worked:
            self._progress.heard = False
            self._progress.bookmarks["failed"] = self._prompt_id
            if self._turn.fork or not self._turn.session:
                self._progress.session = None
        if self._resets_at:
            return Unavailable("Claude's usage limit is reached.", "", detail, self._resets_at)
        if self._error == "authentication_failed":
            if "Not logged in" in detail:
                return Failure("Claude Code is not logged in.", _LOG_IN, detail)
            return Unavailable("Claude Code's login has expired or was refused.", _LOG_IN, detail)
        if result.get("subtype") == "error_max_budget_usd":
            return Failure(
                f"The turn was stopped at its budget of ${self._turn.budget:.2f}.",
                "Raise it under `[budget]` in the config, or ask for less at a time.",
            )
        if result.get("terminal_reason") == "prompt_too_long":
            advice = "Start a new thread, and send long material as an attachment."
            return Failure("The conversation is too long for the model.", advice, detail)
        if self._error == "billing_error":
            return Failure("The model's account cannot pay.", "Check its balance.", detail)
        if self._error in ("rate_limit", "server_error"):
            return Failure("The model's service is busy or down.", "Wait a few minutes.", detail)
        return Failure("Claude Code reported an error.", "Check the agent's `model`.", detail)

    def _broken(self, stderr: str, status: int | None) -> Exception:
        """The process ended before it took up the prompt, or died."""
        if "No conversation found" in stderr:
            return SessionLost("The session has expired.")
        if "--resume-drops-turn" in stderr or "No message found" in stderr:
            return _RewindRefused()
        if "unknown option" in stderr:
            return Failure("This Claude Code is too old for mailgate.", _UPDATE, stderr)
        cause = f"Claude Code ended without an answer (status {status})."
        return Failure(cause, "`mailgate doctor` checks its installation.", stderr)
