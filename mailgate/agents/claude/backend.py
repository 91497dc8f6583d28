"""The `claude` back end: one Claude Code process a turn, speaking stream-json.

Its Python SDK is not used, because that hands our whole environment to the child.
"""

import asyncio
import json
import re
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mailgate.agents.answer import CUT_OFF
from mailgate.agents.base import (
    AgentProcess,
    Backend,
    Capabilities,
    Failure,
    RequestKind,
    TurnSpec,
    Usage,
)
from mailgate.agents.claude import doctor, errors, placeholders
from mailgate.agents.claude.gate import GATED, Gate
from mailgate.agents.claude.launch import OLDEST, access_of, launch, sandbox_problem
from mailgate.agents.claude.rules import Rules
from mailgate.agents.events import Activity, Event, Finished, Mark, Steered, Text
from mailgate.agents.files import private_temp
from mailgate.agents.process import GRACE_SECONDS, Child, Json, spawn
from mailgate.agents.tools import Tools

# How Claude Code asks the model to continue a response that met the output limit.
_CONTINUE = "Output token limit hit. Resume"
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


@asynccontextmanager
async def start(spec: TurnSpec) -> AsyncIterator[AgentProcess]:
    access = await asyncio.to_thread(access_of, spec)
    sandboxed = [spec.workdir, *access.directories] if spec.agent.access == "edit" else []
    async with placeholders.managed(sandboxed, access.boundary.rules.no_read, exclude=True):
        # Not under `scratch`: it holds sockets, whose paths must be short.
        with TemporaryDirectory(prefix="", dir=private_temp(), ignore_cleanup_errors=True) as temp:
            session = _open_session(spec)
            command, env = await asyncio.to_thread(launch, access, Path(temp))
            command += session
            tag = spec.process_tag
            async with spawn(command, cwd=spec.workdir, env=env, process_tag=tag) as child:
                yield _ClaudeProcess(spec, child, Tools(access.boundary), access.rules)


def _open_session(spec: TurnSpec) -> list[str]:
    """Choose and record the session's id. Returns the arguments that start, resume or fork it."""
    progress = spec.progress
    arguments = [f"--resume={spec.session}"] if spec.session else []
    if spec.session and not spec.fork:
        progress.opened(spec.session)
    else:
        progress.opened(str(uuid.uuid4()))
        arguments += ["--session-id", str(progress.session)]
        arguments += ["--fork-session"] if spec.fork else []
    # A failed turn's prompt stays in the transcript. Rewind past it, since it is sent again.
    failed, last = progress.bookmarks.pop("failed", None), progress.bookmarks.get("last")
    if spec.session and failed and last:
        arguments += ["--resume-session-at", last, "--resume-drops-turn", failed]
    return arguments


class _ClaudeProcess(AgentProcess):
    def __init__(self, spec: TurnSpec, child: Child, tools: Tools, rules: Rules) -> None:
        self._spec, self._child, self._tools = spec, child, tools
        self._sandboxed = spec.agent.access == "edit" and not sandbox_problem()
        self._gate = Gate(spec, rules, sandboxed=self._sandboxed)
        self._api = errors.ApiState()
        self._prompt, self._prompt_id = "", str(uuid.uuid4())
        self._earlier_turn_open = False  # it has a deferred call, and its result precedes ours
        self._resuming_call = False  # an earlier turn's deferred call is still being settled
        self._interrupted = False
        self._gives_receipts = False  # it reports when it reads a message; old versions do not
        self._steers: dict[str, str] = {}  # keys of unanswered steering messages, by message id
        self._result: Json | None = None
        self._compacted = False
        self._calls: dict[str, str] = {}  # tools' names, by the call's id
        self._denied: list[str] = []
        self._cost: float | None = None  # of the whole session, as last reported

    async def send(self, prompt: str) -> None:
        """Greet the program. The prompt follows its reply, which says if a call is deferred."""
        self._prompt = prompt
        # The hook is needed at `full` too, or a call deferred at a lower level would simply run.
        hooks = {"PreToolUse": [{"matcher": GATED, "hookCallbackIds": ["gate"]}]}
        self._control("initialize", sdkMcpServers=["mail"], hooks=hooks)
        self._control("get_session_cost")

    async def steer(self, key: str, text: str) -> None:
        would_displace_call = self._resuming_call or self._gate.deferred
        if self._gives_receipts and not (would_displace_call or self._interrupted):
            self._steers[message_id := str(uuid.uuid4())] = key
            self._write_message(message_id, text)

    async def interrupt(self) -> None:
        self._interrupted, self._earlier_turn_open = True, False
        self._control("interrupt", cancel_queued=True)

    async def close(self) -> None:
        """Give the program time to exit, since it writes its transcript as it does."""
        self._child.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._child.status(), GRACE_SECONDS)

    async def events(self) -> AsyncIterator[Event]:
        async for message in self._child.messages():
            await self._serve(message)
            for event in self._translate(message):
                yield event
            # A steering message that arrives during the last model call gets a result of its own.
            if self._result and not self._steers:
                break
        result, spec = self._result, self._spec
        if result and self._is_answer(result):
            yield self._finished(result)
            return
        await self.close()
        detail = errors.detail_of(result) if result else self._child.stderr
        errors.raise_if_not_resumed(spec, detail)
        if not result:
            raise errors.died(detail, self._child.process.returncode)
        if not spec.progress.worked:
            if spec.fork or not spec.session:
                spec.progress.session = None
                yield Mark.PROMPT_DROPPED
            elif not self._compacted:  # a summary would have replaced the message to rewind to
                spec.progress.bookmarks["failed"] = self._prompt_id
                yield Mark.PROMPT_DROPPED
        raise errors.failure(spec, result, self._api)

    def _control(self, subtype: str, **details: Any) -> None:
        request = {"subtype": subtype, **details}
        self._child.write({"type": "control_request", "request_id": subtype, "request": request})

    def _write_message(self, message_id: str, text: str) -> None:
        message = {"type": "user", "uuid": message_id, "message": {"role": "user", "content": text}}
        # `client_composed` keeps `@path` and `/command` in a mail as text.
        self._child.write(message | {"client_composed": True})

    def _write_prompt(self, *, call_is_deferred: bool) -> None:
        prompt, decision = self._prompt, self._spec.decision
        self._resuming_call = call_is_deferred
        if decision and decision.allowed:
            if call_is_deferred:  # it resumes by itself, and a prompt would displace it
                self._gate.context = prompt
                return
            # The session has moved on, for instance in a terminal, and has dropped the call.
            call = json.dumps(decision.request.call, ensure_ascii=False)
            prompt += f"\n\nThe sender has answered your request. Make this call again: {call}"
        self._earlier_turn_open = self._gate.dropping_old_call = call_is_deferred
        self._write_message(self._prompt_id, prompt)

    async def _serve(self, message: Json) -> None:
        """Act on a message that needs something written in return."""
        match message:
            case {"type": "control_response", "response": {"request_id": "initialize"} as reply}:
                deferred = (reply.get("response") or {}).get("resumes_deferred_tool")
                self._write_prompt(call_is_deferred=bool(deferred))
            case {"type": "control_request", "request_id": number, "request": request}:
                answer = await self._answer(request)
                response = {"subtype": "success", "request_id": number, "response": answer}
                self._child.write({"type": "control_response", "response": response})
            case {"type": "system", "subtype": "api_retry", "error_status": 401, "attempt": 2}:
                # One retry renews a token. The other eight would only take three minutes.
                self._api.error = "authentication_failed"
                await self.interrupt()
            case {"type": "user", "message": {"content": list()}}:
                self._control("get_session_cost")

    async def _answer(self, request: Json) -> Json:
        match request.get("subtype"):
            case "hook_callback":
                verdict = self._gate.before_tool(request["input"])
                if self._gate.deferred:  # a queued message would displace the call at once
                    for message_id in self._steers:
                        self._control("cancel_async_message", message_uuid=message_id)
                return verdict
            case "can_use_tool":
                return self._gate.permission(request)
            case "mcp_message":
                return {"mcp_response": await self._tools.answer(request["message"])}
        return {}

    def _translate(self, message: Json) -> Iterator[Event]:
        match message:
            case {"type": "control_request"} if self._gate.ran_a_tool:
                yield Mark.ACTED
            case {"type": "control_response", "response": {"request_id": "get_session_cost"}}:
                yield self._interim_cost(str(message["response"].get("response")))
            case {"type": "system", "subtype": "init", "claude_code_version": str(version)}:
                if tuple(map(int, re.findall(r"\d+", version)[:3])) < OLDEST:
                    raise Failure(f"Claude Code {version} is too old.", errors.UPDATE)
                self._gives_receipts = "msg_lifecycle_v1" in message.get("capabilities", ())
                yield Mark.HEARD
            case {"type": "system", "subtype": "api_retry", "error_status": status}:
                yield Activity(f"waiting to retry the model API (status {status})")
            case {"type": "system", "subtype": "compact_boundary"}:
                self._compacted = True
            case {"type": "rate_limit_event", "rate_limit_info": dict(limit)}:
                self._api.limit = limit
            case {"type": "command_lifecycle", "command_uuid": which} if which in self._steers:
                if message["state"] == "started":
                    self._result = None
                    yield Steered(self._steers[which])
                elif message["state"] in ("completed", "cancelled"):
                    del self._steers[which]
            case {"type": "assistant", "error": str(error)}:
                if not message.get("parent_tool_use_id"):
                    self._api.error = error
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                yield from self._model_response(message, blocks)
            case {"type": "user", "message": {"content": list(blocks)}}:
                if not any(block.get("text", "").startswith(_CONTINUE) for block in blocks):
                    yield Mark.PARAGRAPH_ENDED
                self._note_denials(blocks)
            case {"type": "result"}:
                answered = message.get("user_message_uuids") or ()
                if self._earlier_turn_open and self._prompt_id not in answered:
                    self._earlier_turn_open = self._gate.dropping_old_call = False
                    self._api.error = ""
                    return
                self._result, self._earlier_turn_open = message, False
                self._denied += [d["tool_name"] for d in message.get("permission_denials") or ()]
                for message_id in answered:
                    self._steers.pop(message_id, None)
                yield Mark.PARAGRAPH_ENDED
                yield self._usage(message)

    def _model_response(self, message: Json, blocks: list[Json]) -> Iterator[Event]:
        yield Mark.ACTED
        yield Activity("thinking")
        self._resuming_call = self._gate.dropping_old_call = False  # any later call is a new one
        from_subagent = bool(message.get("parent_tool_use_id"))
        if not from_subagent:
            self._api.error = ""
            self._spec.progress.bookmarks["last"] = str(message.get("uuid"))
        for block in blocks:
            match block:
                case {"type": "text", "text": str(text)} if not from_subagent:
                    yield Text(text)
                case {"type": "tool_use", "id": call, "name": name, "input": dict(given)}:
                    self._calls[call] = name
                    about = given.get("command") or given.get("file_path") or given.get("url") or ""
                    yield Mark.PARAGRAPH_ENDED
                    yield Activity(f"{name} {about}".strip()[:200])

    def _note_denials(self, blocks: list[Json]) -> None:
        """Record calls to tools that the level removes. The result's denials leave those out."""
        for block in blocks:
            if block.get("is_error") and "No such tool available" in str(block.get("content")):
                self._denied.append(self._calls.get(block.get("tool_use_id", ""), "a tool"))

    def _interim_cost(self, report: str) -> Usage:
        """The cost since the last report, so that a turn that is killed still has one."""
        if not (figure := re.search(r"\$(\d+\.(\d+))", report)):
            return Usage()
        before, total = self._cost, float(figure[1])
        if before is not None:
            self._cost = total
            return Usage(cost=total - before)
        # The report is rounded. Our own record is exact, unless a terminal has spent more since.
        recorded = self._spec.progress.totals.get("cost", 0)
        self._cost = recorded if abs(total - recorded) < 10 ** -len(figure[2]) else total
        return Usage()

    def _usage(self, result: Json) -> Usage:
        totals, tokens = self._spec.progress.totals, result.get("usage") or {}
        before = totals.get("cost", 0.0) if self._cost is None else self._cost
        totals["cost"] = self._cost = result.get("total_cost_usd") or before
        return Usage(
            cost=self._cost - before,
            steps=result.get("num_turns"),
            input_tokens=sum(tokens.get(key) or 0 for key in _INPUT_TOKENS),
            output_tokens=tokens.get("output_tokens"),
        )

    def _is_answer(self, result: Json) -> bool:
        """True if the result ends in an answer, even one that was cut off."""
        if errors.aborted(result):
            return False
        return not result.get("is_error") or self._api.error == "max_output_tokens"

    def _finished(self, result: Json) -> Finished:
        self._spec.progress.bookmarks["mode"] = self._gate.mode
        request = self._gate.deferred.get((result.get("deferred_tool_use") or {}).get("id", ""))
        notes = list(self._tools.notes)
        if self._api.error == "max_output_tokens":
            notes.append(CUT_OFF)
        if hosts := ", ".join(dict.fromkeys(self._gate.refused_hosts)):
            notes.append(f"The sandbox kept a command from {hosts}; see the project's `network`.")
        why = self._spec.agent.access == "edit" and sandbox_problem()
        if request and request.kind == RequestKind.COMMAND and why:
            notes.append(f"There is no sandbox here, so every command is asked: {why}.")
        files = tuple(self._tools.files.items())
        return Finished(request, tuple(self._denied), files, tuple(notes))


BACKEND = Backend(
    Capabilities(
        remembers=True,
        confines=True,
        budgeted=True,
        reports_cost=True,
        takes_handoffs=True,
        steers=True,
        interrupts=True,
    ),
    start,
    login_variables=("ANTHROPIC_*", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*"),
    path_variables=("CLAUDE_CONFIG_DIR",),
    resume_option="--resume",
    clean_up=placeholders.clear,
    check_program=doctor.check_program,
    machine_checks=doctor.machine_checks,
)
