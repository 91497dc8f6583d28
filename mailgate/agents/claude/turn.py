"""One turn's exchange with Claude Code, in stream-json: messages go in, and events come out."""

import asyncio
import json
import re
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, suppress
from typing import Any

from mailgate.agents.answer import CUT_OFF, compacted
from mailgate.agents.base import AgentProcess, Failure, RequestKind, TurnSpec
from mailgate.agents.claude import errors, meter, sessions
from mailgate.agents.claude.callbacks import Callbacks
from mailgate.agents.claude.calls import Calls
from mailgate.agents.claude.gate import Gate
from mailgate.agents.claude.launch import (
    OLDEST,
    Launch,
    sandbox_problem,
)
from mailgate.agents.events import Activity, Event, Finished, Mark, Steered, Text
from mailgate.agents.process import GRACE_SECONDS, Child, Json
from mailgate.agents.tools import Tools

# How Claude Code asks the model to continue a response that met the output limit.
_CONTINUE = "Output token limit hit. Resume"
_MAX_HOOK_CONTEXT = 8000  # characters; of over 10,000 the model is shown only the start
_LARGE_CONTEXT = 50_000  # tokens; below it no context is nearly full, so its size is not asked for


class ClaudeProcess(AgentProcess):
    def __init__(
        self,
        spec: TurnSpec,
        child: Child,
        plan: Launch,
        in_directory: AsyncExitStack | None = None,
        *,
        greeted: bool = False,
    ) -> None:
        self._spec, self._child, self._plan, self._greeted = spec, child, plan, greeted
        self._in_directory = in_directory  # closing it clears the sandbox's placeholders
        self._sandboxed = spec.agent.access == "edit" and not sandbox_problem()
        tools = Tools(plan.guidance.boundary)
        self._gate = Gate(spec, plan.rules, tools.delegation, sandboxed=self._sandboxed)
        self._callbacks = Callbacks(spec, plan.guidance, self._gate, tools)
        self._api = errors.ApiState()
        self._prompt, self._prompt_id = "", str(uuid.uuid4())
        self._earlier_turn_open = False  # it has a deferred call, and its result precedes ours
        self._resuming_call = False  # an earlier turn's deferred call is still being settled
        self._interrupted = False
        self._gives_receipts = False  # it reports when it reads a message; old versions do not
        self._steers: set[str] = set()  # keys of unanswered steering messages
        self._unsent: dict[str, str] = {}  # steering messages that have to wait, by key
        self._in_context: list[str] = []  # keys of those that come with the next tool result
        self._result: Json | None = None
        self._compaction: Json | None = None
        self._calls = Calls(spec.progress.bookmarks, plan.guidance.config / "plans")
        self._meter = meter.Meter(spec.progress.totals)
        self._sizing = False  # it has been asked for the size of its context
        self._awaiting_servers: list[Json] = []  # hooks that need to know what is read-only

    async def send(self, prompt: str) -> None:
        """Greet the program. The prompt follows its reply, which says if a call is deferred."""
        self._prompt = prompt + self._plan.expansion
        if not self._greeted:
            self._greet()
        self._control("get_session_cost")
        if self._greeted:
            self._write_prompt(call_is_deferred=False)

    def _greet(self) -> None:
        owners = self._plan.instructions
        shared = {"appendSubagentSystemPrompt": owners} if owners else {}
        self._control("initialize", sdkMcpServers=["mail"], hooks=self._callbacks.hooks(), **shared)

    async def greet_ahead(self) -> None:
        """Do what comes before the prompt, for a spare process. Raises Failure."""
        self._greet()
        awaited = {"initialize", "tools/list"}
        async for message in self._child.messages():
            match message:
                case {"response": {"response": {"resumes_deferred_tool": True}}}:
                    break
                case {"response": {"request_id": "initialize"}}:
                    awaited.discard("initialize")
                case {"request": {"subtype": "mcp_message", "message": {"method": method}}}:
                    await self._respond(message)
                    awaited -= {method} - {"initialize"}
            if not awaited:
                return
        raise Failure("Claude Code did not get ready.", detail=self._child.stderr)

    async def steer(self, key: str, text: str) -> None:
        self._unsent[key] = text
        self._write_steers()

    def _write_steers(self) -> None:
        """A message must not arrive while a call is deferred, since it would displace that."""
        if self._gate.is_asking or (self._resuming_call and not self._gate.ran_a_tool):
            return
        while self._unsent and self._gives_receipts and not (self._interrupted or self._result):
            self._steers.add(key := next(iter(self._unsent)))
            self._write_message(key, self._unsent.pop(key))

    def _steers_as_context(self, event: str) -> Json:
        """Claude Code adds no queued message to a resumed call's result, so a hook has to."""
        text = "\n\n".join(sessions.tagged(key, text) for key, text in self._unsent.items())
        if len(text) > _MAX_HOOK_CONTEXT:  # they follow as messages instead
            return {}
        self._in_context += self._unsent
        self._unsent.clear()
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}

    async def interrupt(self) -> None:
        self._interrupted, self._earlier_turn_open = True, False
        self._control("interrupt", cancel_queued=True)

    async def leave_directory(self) -> bool:
        """Only a command, a server or a hook can have left a process that still writes."""
        agent = self._spec.agent
        if not self._in_directory or agent.access != "edit" or agent.mcp or self._calls.has_command:
            return False
        await self._in_directory.aclose()
        return True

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
            self._write_steers()
            # A steering message that arrives during the last model call gets a result of its own.
            if self._result and not (self._steers or self._sizing):
                break
        result, spec = self._result, self._spec
        if result and self._is_answer(result):
            if spec.compact:
                yield Text(self._compaction_report(result))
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
            elif not self._compaction:  # a summary would have replaced the message to rewind to
                spec.progress.bookmarks["failed"] = self._prompt_id
                yield Mark.PROMPT_DROPPED
        raise errors.failure(spec, result, self._api)

    def _control(self, subtype: str, **details: Any) -> None:
        request = {"subtype": subtype, **details}
        self._child.write({"type": "control_request", "request_id": subtype, "request": request})

    def _write_message(self, message_id: str, text: str) -> None:
        message = {"type": "user", "uuid": message_id, "message": {"role": "user", "content": text}}
        # `client_composed` keeps `@path` and `/command` in a mail as text.
        self._child.write(message | {"client_composed": not self._spec.compact})

    def _write_prompt(self, *, call_is_deferred: bool) -> None:
        prompt, decision = self._prompt, self._spec.decision
        self._resuming_call = call_is_deferred
        if self._spec.compact:
            prompt = f"/compact {prompt.replace('@', '')}"  # `@path` would be expanded
        elif decision and decision.allowed and decision.request.call:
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
            case {"type": "control_response", "response": {"request_id": "mcp_status"} as reply}:
                self._gate.note_servers((reply.get("response") or {}).get("mcpServers") or [])
                while self._awaiting_servers:
                    await self._respond(self._awaiting_servers.pop(0))
            case {"type": "control_request", "request": request}:
                if self._gate.needs_servers(request):
                    if not self._awaiting_servers:
                        self._control("mcp_status")
                    self._awaiting_servers.append(message)
                else:
                    await self._respond(message)
            case {"type": "system", "subtype": "api_retry", "error_status": 401, "attempt": 2}:
                # One retry renews a token. The other eight would only take three minutes.
                self._api.error = "authentication_failed"
                await self.interrupt()
            case {"type": "assistant", "message": {"usage": dict(usage)}}:
                large = meter.input_tokens(usage) >= _LARGE_CONTEXT
                if large and not self._meter.context_size:
                    self._control("get_context_usage", detail="summary")
                    self._sizing = True
            case {"type": "user", "message": {"content": list()}}:
                self._control("get_session_cost")

    async def _respond(self, message: Json) -> None:
        answer = await self._callbacks.answer(request := message["request"])
        if request.get("callback_id") == "after" and self._resuming_call and self._unsent:
            answer = self._steers_as_context(request["input"]["hook_event_name"])
        if self._gate.is_asking:  # a queued message would displace the request at once
            for key in self._steers:
                self._control("cancel_async_message", message_uuid=key)
        response = {"subtype": "success", "request_id": message["request_id"], "response": answer}
        self._child.write({"type": "control_response", "response": response})

    def _translate(self, message: Json) -> Iterator[Event]:
        match message:
            case {"type": "control_request", "request": request}:
                if self._gate.ran_a_tool:
                    yield Mark.ACTED
                    if self._resuming_call:  # `init` follows only once the call has ended
                        yield Mark.HEARD
                # A call that was deferred comes from an earlier turn's response.
                if request.get("callback_id") == "gate" and not self._gate.dropping_old_call:
                    hook = request["input"]
                    call = hook["tool_use_id"], hook["tool_name"], hook["tool_input"]
                    yield from self._calls.started(*call)
            case {"type": "control_response", "response": {"request_id": "get_session_cost"}}:
                yield self._meter.interim_cost(str(message["response"].get("response")))
            case {"type": "control_response", "response": {"request_id": "get_context_usage"}}:
                self._sizing = False
                report = message["response"].get("response") or {}
                self._meter.context_size = report.get("maxTokens") or 0
                yield from self._meter.context()
            case {"type": "system", "subtype": "init", "claude_code_version": str(version)}:
                if tuple(map(int, re.findall(r"\d+", version)[:3])) < OLDEST:
                    raise Failure(f"Claude Code {version} is too old.", errors.UPDATE)
                self._gives_receipts = "msg_lifecycle_v1" in message.get("capabilities", ())
                yield Mark.HEARD
            case {"type": "system", "subtype": "api_retry", "error_status": status}:
                yield Activity(f"waiting to retry the model API (status {status})")
            case {"type": "system", "subtype": "compact_boundary"}:
                self._compaction = message.get("compact_metadata") or {"pre_tokens": None}
                self._spec.progress.bookmarks.pop("nested", None)
            case {"type": "rate_limit_event", "rate_limit_info": dict(limit)}:
                self._api.limit = limit
                yield from meter.limits(limit)
            case {"type": "command_lifecycle", "command_uuid": which} if which in self._steers:
                if message["state"] == "started":
                    self._result = None
                    yield Steered(which)
                elif message["state"] in ("completed", "cancelled"):
                    self._steers.remove(which)
            case {"type": "assistant", "error": str(error)}:
                if not message.get("parent_tool_use_id"):
                    self._api.error = error
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                yield from self._model_response(message, blocks)
            case {"type": "user", "message": {"content": list(blocks)}}:
                if not any(block.get("text", "").startswith(_CONTINUE) for block in blocks):
                    yield Mark.PARAGRAPH_ENDED
                for block in blocks:
                    if block.get("type") == "tool_result":
                        yield from self._calls.ended(block, message.get("tool_use_result"))
                        while self._in_context:
                            yield Steered(self._in_context.pop(0))
            case {"type": "result"}:
                answered = message.get("user_message_uuids") or ()
                if self._earlier_turn_open and self._prompt_id not in answered:
                    self._earlier_turn_open = self._gate.dropping_old_call = False
                    self._api.error = ""
                    return
                self._result, self._earlier_turn_open = message, False
                denials = message.get("permission_denials") or ()
                self._calls.denied += [each["tool_name"] for each in denials]
                self._steers.difference_update(answered)
                yield Mark.PARAGRAPH_ENDED
                yield self._meter.usage(message)

    def _model_response(self, message: Json, blocks: list[Json]) -> Iterator[Event]:
        yield Mark.ACTED
        self._resuming_call = self._gate.dropping_old_call = False  # any later call is a new one
        from_subagent = bool(message.get("parent_tool_use_id"))
        if not from_subagent:
            self._api.error = ""
            self._spec.progress.bookmarks["last"] = str(message.get("uuid"))
            self._meter.in_context = meter.input_tokens(message["message"].get("usage") or {})
            yield from self._meter.context()
        for block in blocks:
            match block:
                case {"type": "text", "text": str(text)} if not from_subagent:
                    yield Text(text)
                case {"type": "tool_use", "id": call, "name": name, "input": dict(given)}:
                    yield Mark.PARAGRAPH_ENDED
                    yield from self._calls.started(call, name, given)

    def _compaction_report(self, result: Json) -> str:
        if self._compaction is None:
            detail = errors.detail_of(result)
            raise Failure("The session was not compacted.", "", detail, retry=False)
        return compacted(self._compaction.get("pre_tokens"), self._compaction.get("post_tokens"))

    def _is_answer(self, result: Json) -> bool:
        """True if the result ends in an answer, even one that was cut off."""
        if errors.aborted(result):
            return False
        return not result.get("is_error") or self._api.error == "max_output_tokens"

    def _finished(self, result: Json) -> Finished:
        self._spec.progress.bookmarks["mode"] = self._gate.mode
        request = self._gate.deferred.get((result.get("deferred_tool_use") or {}).get("id", ""))
        request = request or self._gate.host_request
        notes = [*dict.fromkeys(self._plan.guidance.notes), *self._callbacks.tools.notes]
        if self._api.error == "max_output_tokens":
            notes.append(CUT_OFF)
        why = self._spec.agent.access == "edit" and sandbox_problem()
        if request and request.kind == RequestKind.COMMAND and why:
            notes.append(f"There is no sandbox here, so every command is asked: {why}.")
        files = tuple(self._callbacks.tools.files.items())
        return Finished(request, tuple(self._calls.denied), files, tuple(notes))
