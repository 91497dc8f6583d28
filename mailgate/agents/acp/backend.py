"""Any agent that speaks the Agent Client Protocol, such as Cursor's `agent acp`.

Only `full` is accepted, and so every request for permission is granted. The protocol leaves it to
the agent whether to ask at all. A sandbox around the agent is no answer either: its commands would
share the login, the transcripts and the network that the agent itself must have.
"""

import re
from dataclasses import replace

from mailgate.agents import failures
from mailgate.agents.acp.session import LOGIN, AcpSession, Json, Rejected, connect, said
from mailgate.agents.answer import CUT_OFF, Answer
from mailgate.agents.base import Capabilities, Failure, Outcome, Progress, TurnSpec
from mailgate.agents.claude.tools import UNUSABLE
from mailgate.agents.process import turn_environment
from mailgate.config.settings import Agent

capabilities = Capabilities(remembers=True, confines=False, budgeted=True, reports_cost=True)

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
_SENTENCE_ENDS = (".", "!", "?", ":", "。", "\N{FULLWIDTH QUESTION MARK}", "```")


def objection(agent: Agent) -> str | None:
    """Refuse every level but `full`."""
    if agent.access == "full":
        return None
    return (
        f'backend "acp" cannot enforce access = "{agent.access}": an ACP agent may read any file, '
        'write and run commands without asking. Set access = "full" if you accept that, '
        'or use backend "claude" or "codex".'
    )


async def run(spec: TurnSpec) -> Outcome:
    """Run one turn. Raises Failure."""
    if refusal := objection(spec.agent):
        raise Failure(refusal)
    command, env = spec.agent.command or (), turn_environment(spec, LOGIN)
    progress, listener = spec.progress, _Listener(spec.progress)
    async with connect(command, spec.workdir, env, spec.process_tag, _grant) as session:
        await session.open(spec.session, fork=spec.fork, meta=_META)
        if not spec.session:
            progress.totals.clear()
        progress.opened(session.id)
        await _configure(session, spec.agent.model)
        # Our own words come last: the Claude adapter expands @path in the last block of a prompt.
        texts = (spec.prompt, f"<system-reminder>\n{spec.instructions}\n</system-reminder>")
        try:
            response = await session.prompt(texts, listener.note)
        except Failure as error:
            listener.discount(error.detail)
            if isinstance(error, Rejected) and error.kind == "max_output_tokens":
                return Outcome(listener.answer.text, notes=(CUT_OFF,))
            raise _explained(spec, error) from None
    progress.heard = progress.worked = True
    if tokens := response.get("usage"):
        read = ("inputTokens", "cachedReadTokens", "cachedWriteTokens")
        progress.usage = replace(
            progress.usage,
            input_tokens=sum(tokens.get(name) or 0 for name in read),
            output_tokens=tokens.get("outputTokens"),
        )
    reason = response.get("stopReason", "")
    if reason == "cancelled":
        raise Failure("The agent broke off the turn.")
    notes = (_CUT_SHORT[reason],) if reason in _CUT_SHORT else ()
    return Outcome(listener.answer.text, notes=notes)


def _explained(spec: TurnSpec, error: Failure) -> Failure:
    """The failure that an agent's error stands for, or else the error itself."""
    if not isinstance(error, Rejected):
        return error
    if _TOO_LONG.search(error.detail):
        return failures.too_long(spec, error.detail)
    status = _STATUS_OF.get(error.kind)
    if not status and (named := _STATUS.search(error.detail)):
        status = int(named[1])
    return failures.for_status(spec, status, error.detail) or error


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


class _Listener:
    """Turns one prompt's updates into its answer and its progress."""

    def __init__(self, progress: Progress) -> None:
        self.answer = Answer(progress)
        self._progress = progress
        self._message_id: str | None = None
        self._message = ""  # the text of the latest message
        self._acted = False  # it has thought, planned or used a tool

    def note(self, update: Json) -> None:
        kind, progress = update.get("sessionUpdate"), self._progress
        progress.heard |= kind in _WORK
        if text := said(update):
            if not _from_subagent(update):
                self._hear(text, update.get("messageId"))
        elif kind == "tool_call":
            progress.activity = _ACTIVITIES.get(update.get("kind", ""), "using a tool")
            self.answer.end_paragraph()
            self._message = ""
            self._acted |= update.get("kind") != "think"  # such as a compaction
        elif kind in ("agent_thought_chunk", "plan"):
            self._acted = True
        elif kind == "usage_update" and (cost := update.get("cost") or {}).get("currency") == "USD":
            self._count(cost["amount"])
        progress.worked = self._acted or bool(progress.said)

    def discount(self, error: str) -> None:
        """Take the last message out of the answer if it only announced this error."""
        if self._message and error.endswith(self._message):
            self.answer.withdraw(self._message)
            self._progress.worked = self._acted or bool(self._progress.said)

    def _hear(self, text: str, message_id: str | None) -> None:
        if message_id != self._message_id:
            # ACP does not mark a message that met the output limit, but it ends mid-sentence.
            if self._message.rstrip().endswith(_SENTENCE_ENDS):
                self.answer.end_paragraph()
            self._message_id, self._message = message_id, ""
        self._message += text
        self.answer.add(text)

    def _count(self, total: float) -> None:
        progress = self._progress
        before = progress.totals.get("cost", 0)
        spent = total - before if total >= before else total  # some count anew in each process
        progress.totals["cost"] = total
        progress.usage = replace(progress.usage, cost=(progress.usage.cost or 0) + spent)


def _from_subagent(update: Json) -> bool:
    return bool(((update.get("_meta") or {}).get("claudeCode") or {}).get("parentToolUseId"))
