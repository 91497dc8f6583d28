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

from mailgate.agents.answer import CUT_OFF, Answer
from mailgate.agents.base import Capabilities, Failure, Outcome, TurnSpec, Usage
from mailgate.agents.claude import errors, placeholders
from mailgate.agents.claude.access import Access
from mailgate.agents.claude.gate import GATED, Gate
from mailgate.agents.claude.launch import OLDEST, access_of, launch, sandbox_lack
from mailgate.agents.files import private_temp
from mailgate.agents.process import GRACE_SECONDS, Child, spawn
from mailgate.agents.tools import Tools
from mailgate.config.settings import Agent

capabilities = Capabilities(
    remembers=True, confines=True, budgeted=True, reports_cost=True, takes_handoffs=True
)

# How Claude Code asks the model to continue a response that met the output limit.
_CONTINUE = "Output token limit hit. Resume"


def objection(agent: Agent) -> str | None:
    return None


async def run(spec: TurnSpec) -> Outcome:
    access = await asyncio.to_thread(access_of, spec)
    sandboxed = [spec.workdir, *access.directories] if spec.agent.access == "edit" else []
    async with placeholders.managed(sandboxed, exclude=True):
        # Not under `scratch`: it holds sockets, whose paths must be short.
        with TemporaryDirectory(prefix="", dir=private_temp(), ignore_cleanup_errors=True) as temp:
            try:
                return await _Conversation(access).run(Path(temp))
            except errors.RewindRefused:
                spec.progress.bookmarks.pop("last", None)
                return await _Conversation(access).run(Path(temp))


def _ask(child: Child, what: str, **details: Any) -> None:
    request = {"subtype": what, **details}
    child.say({"type": "control_request", "request_id": what, "request": request})


class _Conversation:
    """The exchange with one process."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._spec = spec = access.turn
        self._progress = spec.progress
        self._sandboxed = spec.agent.access == "edit" and not sandbox_lack()
        self._gate = Gate(spec, sandboxed=self._sandboxed)
        self._tools = Tools(access.boundary)
        self._prompt_id = str(uuid.uuid4())
        self._earlier_turn_open = False  # it has a deferred call, and its result precedes ours
        self._compacted = False
        self._calls: dict[str, str] = {}  # tools' names, by the call's id
        self._denied: list[str] = []
        self._text = Answer(spec.progress)
        self._api = errors.ApiState()
        self._spent_before: float | None = None

    async def run(self, temp: Path) -> Outcome:
        spec = self._spec
        session = self._session()
        command, env = await asyncio.to_thread(launch, self._access, temp)
        command += session
        # Otherwise a deferred call blocks the session for good once the level lacks its tool.
        env["CLAUDE_CODE_DROP_UNAVAILABLE_DEFERRED_TOOL"] = "1"
        async with spawn(command, cwd=spec.workdir, env=env, process_tag=spec.process_tag) as child:
            # At `full` too, where a call that was deferred at a lower level would simply run.
            hooks = {"PreToolUse": [{"matcher": GATED, "hookCallbackIds": ["gate"]}]}
            _ask(child, "initialize", sdkMcpServers=["mail"], hooks=hooks)
            _ask(child, "get_session_cost")
            result = await self._listen(child)
            child.stdin.close()
            outcome = None
            if result and self._answered(result):
                outcome = self._outcome(result)
                if not (spec.agent.writes or outcome.request):  # it can have started nothing
                    self._progress.on_outcome(outcome)
            with suppress(TimeoutError):  # it writes its transcript as it leaves
                async with asyncio.timeout(GRACE_SECONDS):
                    await child.status()
        if outcome:
            return outcome
        if result:
            raise self._failure(result)
        stderr, status = child.stderr, child.process.returncode
        raise errors.not_resumed(stderr) or errors.died(stderr, status)

    def _answered(self, result: dict[str, Any]) -> bool:
        """True if the result ends in an answer, be it one that was cut off."""
        if str(result.get("terminal_reason")).startswith("aborted"):
            return False
        return not result.get("is_error") or self._api.error == "max_output_tokens"

    def _session(self) -> list[str]:
        spec, marks = self._spec, self._progress.bookmarks
        arguments = [f"--resume={spec.session}"] if spec.session else []
        if spec.session and not spec.fork:
            self._progress.opened(spec.session)
        else:
            self._progress.opened(str(uuid.uuid4()))
            arguments += ["--session-id", str(self._progress.session)]
            arguments += ["--fork-session"] if spec.fork else []
        # A failed turn's prompt stays in the transcript. It is about to be sent again.
        failed, last = marks.pop("failed", None), marks.get("last")
        if spec.session and failed and last:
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
                        raise Failure(f"Claude Code {version} is too old.", errors.UPDATE)
                    self._progress.heard = True
                case {"type": "system", "subtype": "api_retry", "error_status": 401, "attempt": 2}:
                    # One retry renews a token. The other eight would only take three minutes.
                    self._api.error = "authentication_failed"
                    _ask(child, "interrupt")
                case {"type": "system", "subtype": "api_retry", "error_status": status}:
                    self._progress.activity = f"waiting to retry the model API (status {status})"
                case {"type": "system", "subtype": "compact_boundary"}:
                    self._compacted = True
                case {"type": "rate_limit_event", "rate_limit_info": dict(limit)}:
                    self._api.limit = limit
                case {"type": "assistant", "error": str(error)}:
                    if not event.get("parent_tool_use_id"):
                        self._api.error = error
                case {"type": "assistant", "message": {"content": list(blocks)}}:
                    self._hear(blocks, event)
                case {"type": "user", "message": {"content": list(blocks)}}:
                    if not any(block.get("text", "").startswith(_CONTINUE) for block in blocks):
                        self._text.end_paragraph()
                    self._notice_denials(blocks)
                    _ask(child, "get_session_cost")
                case {"type": "result"}:
                    ours = self._prompt_id in (event.get("user_message_uuids") or ())
                    if ours or not self._earlier_turn_open:
                        return event
                    self._earlier_turn_open = self._gate.displacing = False
                    self._api.error = ""
        return None

    def _begin(self, child: Child, hello: dict[str, Any]) -> None:
        spec, pending = self._spec, hello.get("resumes_deferred_tool")
        prompt = spec.prompt
        if spec.decision and spec.decision.allowed:
            if pending:
                self._gate.words = prompt
                return
            # The session has moved on, for instance in a terminal, and has dropped the call.
            call = json.dumps(spec.decision.request.call, ensure_ascii=False)
            prompt += f"\n\nThe sender has answered your request. Make this call again: {call}"
        self._earlier_turn_open = self._gate.displacing = bool(pending)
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
        self._progress.worked = True
        self._progress.activity = "thinking"
        self._gate.displacing = False  # any call from here on is a new one
        from_subagent = bool(event.get("parent_tool_use_id"))
        if not from_subagent:
            self._api.error = ""
            self._progress.bookmarks["last"] = str(event.get("uuid"))
        for block in blocks:
            match block:
                case {"type": "text", "text": str(text)} if not from_subagent:
                    self._text.add(text)
                case {"type": "tool_use", "id": call, "name": name, "input": dict(given)}:
                    self._text.end_paragraph()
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
        self._progress.bookmarks["mode"] = self._gate.mode
        request = self._gate.deferred.get(call)
        denied = [denial["tool_name"] for denial in result.get("permission_denials") or []]
        notes = list(self._tools.notes)
        if self._api.error == "max_output_tokens":
            notes.append(CUT_OFF)
        if hosts := ", ".join(dict.fromkeys(self._gate.refused_hosts)):
            notes.append(f"The sandbox kept a command from {hosts}; see the project's `network`.")
        if request and request.kind == "command" and not self._sandboxed:
            notes.append(f"There is no sandbox here, so every command is asked: {sandbox_lack()}.")
        return Outcome(
            text=self._text.text,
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
        if error := errors.not_resumed(errors.detail_of(result)):
            return error
        if not self._progress.worked:
            self._take_back_prompt()
        return errors.failure(self._spec, result, self._api)

    def _take_back_prompt(self) -> None:
        """Have the next turn start from before our prompt, which it is going to send again."""
        if self._spec.fork or not self._spec.session:
            self._progress.heard, self._progress.session = False, None
        elif not self._compacted:  # a summary has replaced the message to go back to
            self._progress.heard = False
            self._progress.bookmarks["failed"] = self._prompt_id
