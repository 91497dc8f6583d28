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


def receipt(usage: Usage, seconds: float) -> list[str]:
    """What one turn took, as far as its program tells."""
    parts = [] if usage.cost is None else [money(usage.cost)]
    parts.append(duration(seconds))
    if usage.steps:
        parts.append("1 step" if usage.steps == 1 else f"{usage.steps} steps")
    if usage.input_tokens or usage.output_tokens:
        parts.append(f"{usage.input_tokens or 0:,} tokens in, {usage.output_tokens or 0:,} out")
    return parts
