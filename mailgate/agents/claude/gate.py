"""Which of Claude Code's tool calls go ahead, and which wait for the sender's reply.

A call that needs approval is deferred: the process ends, and a later one is shown the same call.
A command that needs a host is already running, so it fails, and the turn ends after it.
"""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from mailgate.agents import delegation, requests
from mailgate.agents.base import Request, RequestKind, TurnSpec
from mailgate.agents.claude.rules import Rules
from mailgate.agents.reading import ToolError

_OURS = "|".join(f"mcp__mail__{name}" for name in delegation.NAMES)
GATED = f"^(Bash|WebFetch|AskUserQuestion|ExitPlanMode|Agent|mcp__(?!mail__).*|{_OURS})$"

_ASK_RULE = "The owner's settings require asking for this call, which mail cannot do."
_HARMLESS = ("WebSearch", "Skill")  # a skill is only text, since its copy has no hooks
_NOT_IN_SUBAGENT = (
    "This needs the sender's approval, which a subagent cannot ask for. "
    "Report the exact call, so that the main agent can make it."
)


class Gate:
    """Answers the PreToolUse hook and the permission requests of one turn."""

    def __init__(
        self, spec: TurnSpec, rules: Rules, handing_on: delegation.Delegation, *, sandboxed: bool
    ) -> None:
        self._delegation = handing_on
        self._spec, self._asks = spec, rules.asks
        self._sandboxed = sandboxed
        self._approval = spec.decision if spec.decision and spec.decision.allowed else None
        self._allowed: dict[str, dict[str, Any]] = {}  # by the call's id
        self.deferred: dict[str, Request] = {}
        self.ran_a_tool = False
        self._read_only: set[str] = set()  # tools of MCP servers
        self._needed_hosts: list[str] = []
        self._commands: list[str] = []  # since the model's last response
        self.host_request: Request | None = None
        self.mode = ""  # Claude Code's permission mode, which a session does not keep
        self.context = ""  # the sender's words, which the model gets with the approved call
        # True while a call that was deferred earlier, and not approved, may be offered again.
        # Deferring it once more makes Claude Code drop it in favour of the new prompt.
        self.dropping_old_call = self._approval is None

    @property
    def is_asking(self) -> bool:
        return bool(self.deferred or self.host_request)

    def needs_servers(self, request: dict[str, Any]) -> bool:
        """Whether `note_servers` has to come before the answer to a control request."""
        if request.get("callback_id") != "gate" or self._spec.agent.access == "full":
            return False
        tool: str = request["input"]["tool_name"]
        return tool.startswith("mcp__") and not tool.startswith("mcp__mail__")

    def note_servers(self, servers: list[dict[str, Any]]) -> None:
        """Take in the reply to `mcp_status`. Two tools may share a name, as it is simplified."""
        marked: dict[str, bool] = {}
        for server in servers:
            for tool in server.get("tools") or ():
                name = re.sub(r"[^\w-]", "_", f"mcp__{server['name']}__{tool['name']}", flags=re.A)
                read_only = (tool.get("annotations") or {}).get("readOnly") is True
                marked[name] = read_only and marked.get(name, True)
        self._read_only = {name for name in marked if marked[name]}

    def before_tool(self, hook: dict[str, Any]) -> dict[str, Any]:
        tool, given, call = hook["tool_name"], hook["tool_input"], hook["tool_use_id"]
        verdict: dict[str, Any] = {"hookEventName": "PreToolUse", "permissionDecision": "allow"}
        request = self._request(tool, given)
        self.mode = str(hook.get("permission_mode"))
        if self.dropping_old_call:
            verdict["permissionDecision"] = "defer"
        elif self._spec.agent.access == "full" and not (
            self._asks(tool, given) or tool.startswith("mcp__mail__")
        ):
            self.ran_a_tool = True
            return {}  # the owner's own rules decide
        elif tool == "Bash" and self.mode == "plan":  # the sandbox would let it write
            why = "No command runs until the plan is approved. Use the other tools."
            verdict |= {"permissionDecision": "deny", "permissionDecisionReason": why}
        elif tool == "Agent" and given.get("isolation"):  # it would make a worktree and a branch
            why = "Subagents work in your own directory here. Leave out `isolation`."
            verdict |= {"permissionDecision": "deny", "permissionDecisionReason": why}
        elif request and hook.get("agent_id"):  # only the main agent's calls can be deferred
            verdict |= {"permissionDecision": "deny", "permissionDecisionReason": _NOT_IN_SUBAGENT}
        elif request and self._approval and request.call == self._approval.request.call:
            if tool == "AskUserQuestion":
                given = given | {"answers": _answers(given, self._approval.words)}
            verdict |= {"updatedInput": given, "additionalContext": self.context}
            if tool == "ExitPlanMode":  # only `permission` can choose the mode that follows
                verdict["permissionDecision"] = "ask"
            self._allowed[call], self._approval = given, None
            self.ran_a_tool = True
        elif request:
            verdict["permissionDecision"] = "defer"
            self.deferred[call] = request
        else:
            self._allowed[call] = given
            self.ran_a_tool = True
            self._commands += [str(given.get("command"))] if tool == "Bash" else []
        return {"hookSpecificOutput": verdict}

    def after_tools(self, hook: dict[str, Any]) -> dict[str, Any]:
        """End the turn if one of the last response's commands needed a host."""
        if hook.get("agent_id"):  # the turn ends when the subagent has
            return {}
        commands, self._commands = self._commands, []
        if not self._needed_hosts:
            return {}
        self.host_request = requests.for_hosts(self._needed_hosts, "\n".join(commands))
        return {"continue": False, "stopReason": "The sender is being asked for a host."}

    def permission(self, asked: dict[str, Any]) -> dict[str, Any]:
        """Answer Claude Code's own permission prompt. The sender is never asked from here."""
        tool, given, call = asked["tool_name"], asked["input"], asked.get("tool_use_id", "")
        by_rule = asked.get("decision_reason_type") == "rule" or "matched_ask_rule" in asked
        if by_rule and not (call in self._allowed and self._asks(tool, given)):
            return {"behavior": "deny", "message": _ASK_RULE}
        if tool == "SandboxNetworkAccess" and self._spec.agent.access != "full":
            if requests.may_ask_for(host := str(given.get("host")).lower(), self._spec):
                self._needed_hosts.append(host)
        elif tool == "ExitPlanMode" and call in self._allowed:
            editing = {"type": "setMode", "mode": "acceptEdits", "destination": "session"}
            return {"behavior": "allow", "updatedInput": given, "updatedPermissions": [editing]}
        elif self._spec.agent.access == "full" or tool in _HARMLESS or call in self._allowed:
            return {"behavior": "allow", "updatedInput": self._allowed.get(call, given)}
        return {"behavior": "deny", "message": "Your access level does not allow this."}

    def _delegated(self, tool: str, given: dict[str, Any]) -> Request | None:
        try:
            return self._delegation.request_for(tool, given)
        except ToolError:  # the call goes ahead, and has this as its result
            return None

    def _request(self, tool: str, given: dict[str, Any]) -> Request | None:
        """What the sender must be asked before this call, or None if it may simply run."""
        spec, call = self._spec, {"tool": tool, "input": given}
        if tool == "Bash":
            command = str(given.get("command"))
            confined = self._sandboxed and not given.get("dangerouslyDisableSandbox")
            if (confined and not self._asks(tool, given)) or command in spec.commands:
                return None
            reason = str(given.get("description", ""))
            return Request(RequestKind.COMMAND, command, command, reason, call=call)
        if tool == "WebFetch":
            host = _host(url := str(given.get("url")))
            if host in spec.hosts or (_listed(host, spec.network) and not self._asks(tool, given)):
                return None
            return Request(RequestKind.FETCH, url, host, str(given.get("prompt", "")), call=call)
        if tool.startswith("mcp__mail__"):
            return self._delegated(tool.removeprefix("mcp__mail__"), given)
        if tool.startswith("mcp__"):
            harmless = tool in self._read_only and not self._asks(tool, given)
            return None if harmless or tool in spec.tools else requests.for_tool(tool, given)
        if tool == "Agent":
            return None
        if tool == "ExitPlanMode":
            plan = str(given.get("plan") or "(no plan was written)")
            return Request(RequestKind.PLAN, plan, call=call)
        shown, options = [], []
        for question in given["questions"]:
            shown.append(f"{question['question']}\n")
            for option in question["options"]:
                options.append(_label(given, question, option))
                shown.append(f"{len(options)}. {option['label']}: {option.get('description', '')}")
            shown.append("")
        text = "\n".join(shown).strip()
        return Request(RequestKind.QUESTION, text, options=tuple(options), call=call)


def _host(url: str) -> str:
    """The URL's host, or an empty string if Python and a browser might disagree about it."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return "" if set(parts.netloc) & set("\\@%") else parts.hostname or ""


def _listed(host: str, patterns: Iterable[str]) -> bool:
    return any(host == p or (p.startswith("*.") and host.endswith(p[1:])) for p in patterns)


def _label(given: dict[str, Any], question: dict[str, Any], option: dict[str, Any]) -> str:
    several = len(given["questions"]) > 1
    return f"{question['question']} {option['label']}" if several else str(option["label"])


def _answers(given: dict[str, Any], words: str) -> dict[str, str]:
    """Each question's chosen options, which arrive one a line, or else the sender's free text."""
    chosen = words.splitlines()
    answers = {}
    for question in given["questions"]:
        labels = [o["label"] for o in question["options"] if _label(given, question, o) in chosen]
        whole = len(labels) == len(chosen) or len(given["questions"]) > 1
        answers[question["question"]] = ", ".join(labels) if labels and whole else words
    return answers
