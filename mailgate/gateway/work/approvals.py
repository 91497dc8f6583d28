"""Requests for approval: the mail that asks, and what a stored answer allows.

A request keeps the directory and the access with which it was shown. Its answer holds only there.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

from mailgate.agents.base import Decision, Request
from mailgate.mail.model import Content, Link, Verbatim
from mailgate.store.store import Store
from mailgate.store.turns import Approval

LIFETIME = 7 * 24 * 3600

_ASKS = {
    "command": ("asks to run this command outside the sandbox, with your rights", "Command"),
    "fetch": ("asks to fetch this address, which can carry data to its host", "Address"),
    "plan": ("asks you to approve this plan", "Plan"),
    "question": ("has a question", "Question"),
}
_ALWAYS = {"command": "this exact command", "fetch": "this host"}


@dataclass(frozen=True)
class Conditions:
    """Where, and with what access, an agent works."""

    directory: str
    access: str  # empty if it was not recorded

    def change_to(self, now: "Conditions") -> str:
        """What has changed, in words; empty if nothing has."""
        if self.directory != now.directory:
            return f"the directory has changed from {self.directory} to {now.directory}"
        if self.access and self.access != now.access:
            return f"the access has changed from {self.access} to {now.access}"
        return ""


def to_store(request: Request, conditions: Conditions) -> dict[str, Any]:
    return asdict(request) | {"conditions": asdict(conditions)}


def request_of(approval: Approval) -> Request:
    request = Request(**{k: v for k, v in approval.request.items() if k != "conditions"})
    return replace(request, options=tuple(request.options))  # JSON made it a list


def conditions_of(store: Store, approval: Approval) -> Conditions:
    if recorded := approval.request.get("conditions"):
        return Conditions(**recorded)
    # A request without them has the directory of the turn that ended with it.
    turns = store.turns.of_thread(approval.thread_id)
    earlier = [t for t in turns if t.agent == approval.agent and t.started_at <= approval.asked_at]
    return Conditions(earlier[-1].workdir if earlier else "", "")


def decision(approval: Approval) -> Decision:
    return Decision(request_of(approval), approval.allowed, approval.words)


def granted(store: Store, thread: int, kind: str, now: Conditions) -> frozenset[str]:
    """The commands or hosts that `always` has approved in a thread. A command is for one place."""
    return frozenset(
        approval.request["scope"]
        for approval in store.approvals.of_thread(thread)
        if approval.answer == "always" and approval.request["kind"] == kind
        if kind != "command" or conditions_of(store, approval).directory == now.directory
    ) - {""}


def asking(agent: str, request: Request, workdir: str) -> Content:
    """The request comes first, so that nothing the agent wrote can pose as it."""
    asks, title = _ASKS[request.kind]
    answers = ["yes", "no"]
    how = "Reply `yes` or `no`."
    if request.kind == "question":
        answers = [str(number + 1) for number in range(len(request.options))]
        how = "Reply with an option's number, or in your own words."
    else:
        if request.kind in _ALWAYS and request.scope:
            answers.append("always")
            how += f" `always` approves {_ALWAYS[request.kind]} for the rest of this thread."
        how += " Another first line declines, and goes to the agent."
    blocks = [Verbatim(title, request.shown, "bash" if request.kind == "command" else "")]
    if request.kind == "command":
        blocks.append(Verbatim("Directory", workdir))
    if request.reason:
        blocks.append(Verbatim("Its reason", request.reason))
    links = tuple(Link(answer.capitalize(), answer) for answer in answers)
    return Content("approval", f"**{agent}** {asks}.\n\n{how}", tuple(blocks), links)
