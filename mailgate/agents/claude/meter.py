"""What a Claude Code turn has used: money and tokens, its context, and the account's limits."""

import re
from collections.abc import Iterator

from mailgate.agents.base import Gauge, Usage
from mailgate.agents.process import Json

_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_WINDOWS = {"five_hour": "five-hour usage limit", "seven_day": "weekly usage limit"}


class Meter:
    """`totals` is the session's own record, from one turn to the next."""

    def __init__(self, totals: dict[str, float]) -> None:
        self._totals = totals
        self._cost: float | None = None  # of the whole session, as last reported
        self.in_context = 0  # tokens, at the last response
        self.context_size = 0

    def interim_cost(self, report: str) -> Usage:
        """The cost since the last report, so that a turn that is killed still has one."""
        if not (figure := re.search(r"\$(\d+\.(\d+))", report)):
            return Usage()
        before, total = self._cost, float(figure[1])
        if before is not None:
            self._cost = total
            return Usage(cost=total - before)
        # The report is rounded. Our own record is exact, unless a terminal has spent more since.
        recorded = self._totals.get("cost", 0)
        self._cost = recorded if abs(total - recorded) < 10 ** -len(figure[2]) else total
        return Usage()

    def usage(self, result: Json) -> Usage:
        tokens = result.get("usage") or {}
        before = self._totals.get("cost", 0.0) if self._cost is None else self._cost
        self._totals["cost"] = self._cost = result.get("total_cost_usd") or before
        return Usage(
            cost=self._cost - before,
            steps=result.get("num_turns"),
            input_tokens=input_tokens(tokens),
            output_tokens=tokens.get("output_tokens"),
        )

    def context(self) -> Iterator[Gauge]:
        if self.context_size:
            yield Gauge(Gauge.CONTEXT, self.in_context / self.context_size)


def input_tokens(usage: Json) -> int:
    return sum(usage.get(key) or 0 for key in _INPUT_TOKENS)


def limits(report: Json) -> Iterator[Gauge]:
    """From a `rate_limit_info`."""
    for window, use in (report.get("unifiedWindows") or {}).items():
        if use and use.get("utilization") is not None:
            name = _WINDOWS.get(window, "usage limit")
            yield Gauge(name, use["utilization"], use.get("resetsAt"))
