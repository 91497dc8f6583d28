"""The tools with which an agent hands work on: to another agent, or to a later time.

A call that needs an answer ends the turn as a request, so no process waits for it.
"""

import time
from itertools import islice
from typing import Any

from pydantic import ValidationError

from mailgate.agents.base import FollowUp, Request, RequestKind, TurnSpec
from mailgate.agents.reading import ToolError
from mailgate.config.schedules import Schedule, spoken

NAMES = ("ask_agent", "schedule")
MAX_TEXT = 30_000  # characters of a question or a prompt
MAX_MINUTES = 24 * 60  # until a follow-up
NOT_ALONE = "Not done. Make this call on its own, with no other beside it."


class Delegation:
    """One turn's use of them."""

    def __init__(self, spec: TurnSpec) -> None:
        self._spec = spec
        self._decision = spec.decision if spec.decision and spec.decision.allowed else None

    def note_result_in_prompt(self) -> None:
        """The call that ended the last turn is not made again, so one like it is a new call."""
        self._decision = None

    def request_for(self, tool: str, given: dict[str, Any]) -> Request | None:
        """The request that a call amounts to; None for a follow-up. Raises ToolError."""
        call = {"tool": tool, "input": given}
        if self._decision and self._decision.request.call == call:
            return self._decision.request
        text = str(given.get("text" if tool == "ask_agent" else "prompt") or "").strip()
        if not 0 < len(text) <= MAX_TEXT:
            raise ToolError(f"Give the text, in at most {MAX_TEXT:,} characters.")
        if tool == "ask_agent":
            return Request(RequestKind.AGENT, text, self._colleague(given), call=call)
        if self._spec.no_schedule:
            raise ToolError(self._spec.no_schedule)
        if ("minutes" in given) == ("cron" in given):
            raise ToolError("Give either `cron` or `minutes`.")
        if "minutes" in given:
            return None
        return Request(RequestKind.SCHEDULE, self._described(given), call=call)

    def call(self, tool: str, given: dict[str, Any]) -> str:
        """The result of a call that has not ended the turn. Raises ToolError."""
        request, decision = self.request_for(tool, given), self._decision
        if request is None:
            return self._follow_up(given)
        if decision is None or decision.request is not request:
            raise ToolError(NOT_ALONE)
        self._decision = None
        return decision.words

    def _colleague(self, given: dict[str, Any]) -> str:
        name, colleagues = (
            str(given.get("agent")).strip().lstrip("@").lower(),
            self._spec.colleagues,
        )
        if name not in colleagues:
            known = ", ".join(each for each in colleagues if not colleagues[each]) or "nobody"
            raise ToolError(f"You may not ask {name}. You can ask: {known}.")
        if objection := colleagues[name]:
            raise ToolError(f"{objection} Go on without it, and tell the sender.")
        return name

    def _described(self, given: dict[str, Any]) -> str:
        spec, schedule = self._spec, schedule_from(given, "agent")
        times = "".join(f"\n  {spoken(each)}" for each in islice(schedule.times(time.time()), 3))
        return (
            f"{schedule.in_words()}\nNext:{times}\nAccess: {spec.agent.access}\n"
            f"Prompt: {schedule.prompt}"
        )

    def _follow_up(self, given: dict[str, Any]) -> str:
        try:
            minutes = float(given["minutes"])
        except (TypeError, ValueError):
            minutes = 0
        if not 1 <= minutes <= MAX_MINUTES:
            raise ToolError(f"`minutes` is a number from 1 to {MAX_MINUTES}.")
        if self._spec.no_follow_up:
            raise ToolError(self._spec.no_follow_up)
        self._spec.progress.follow_up = FollowUp(minutes, str(given["prompt"]))
        return f"You will get that prompt {minutes:g} minutes after your answer. Answer now."


def schedule_from(given: dict[str, Any], agent: str) -> Schedule:
    """What a call of `schedule` asks for. Raises ToolError."""
    fields = {key: given[key] for key in ("cron", "timezone", "prompt") if given.get(key)}
    try:
        return Schedule(agent=agent, **fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ToolError(f"{fault['loc'][0]}: {fault['msg']}") from None
