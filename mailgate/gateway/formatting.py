"""Times and amounts as people read them."""

import time
from datetime import datetime, timedelta

from mailgate.agents.base import Usage


def _now() -> datetime:
    return datetime.fromtimestamp(time.time())


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 48 * 60:
        return f"{minutes // (24 * 60)} days"
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def money(dollars: float) -> str:
    return f"${dollars:.4f}" if 0 < dollars < 1 else f"${dollars:.2f}"


def clock(moment: float) -> str:
    """A time on the gateway's machine, with the day unless that is today."""
    then = datetime.fromtimestamp(moment).astimezone()
    if then.date() == _now().date():
        return f"{then:%H:%M %Z}"
    return f"{then:%H:%M %Z on %d %b}"


def midnight(days: int = 0) -> float:
    """The start of today, or of the day so many days on."""
    start = _now().replace(hour=0, minute=0, second=0, microsecond=0)
    return (start + timedelta(days)).timestamp()


def receipt(agent: str, thread: int, usage: Usage, seconds: float | None) -> list[str]:
    """What one turn took, as far as its program tells, in lines that fit a phone."""
    first, second = [agent], []
    if seconds is not None:
        first += [] if usage.cost is None else [money(usage.cost)]
        first.append(duration(seconds))
        if usage.steps:
            second.append("1 model call" if usage.steps == 1 else f"{usage.steps} model calls")
        if usage.input_tokens or usage.output_tokens:
            read, written = (_rounded(n or 0) for n in (usage.input_tokens, usage.output_tokens))
            second.append(f"{read} tokens in, {written} out")
    (second or first).append(f"thread {thread}")
    return [" · ".join(line) for line in (first, second) if line]


def _rounded(count: int) -> str:
    if count < 10_000:
        return f"{count:,}"
    return f"{count / 1000:.0f}k" if count < 999_500 else f"{count / 1e6:.1f}M"
