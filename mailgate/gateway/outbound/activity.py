"""What an agent did and is doing, in words. It is made from events, never by the model."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from textwrap import indent

from mailgate.agents.base import Gauge, Task, TaskState
from mailgate.agents.events import CallKind
from mailgate.gateway.formatting import clock
from mailgate.mail.model import Attachment, Content, Verbatim
from mailgate.mail.sanitize import clipped, one_line
from mailgate.store.calls import CallState, ToolCall
from mailgate.store.messages import Message
from mailgate.store.turns import Turn, TurnOutcome

MOST_FILES = 6  # named in the account, of those read and of those changed
MOST_COMMANDS = 6  # of those that succeeded; all that failed are named, up to MOST_FAILED
MOST_FAILED = 30
MOST_TASKS = 30
MAX_INLINE_LOG = 15_000  # characters
NEARLY_SPENT = 0.8

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"?""", re.DOTALL)
_TASK_MARKS = {TaskState.OPEN: "[ ]", TaskState.BEGUN: "[>]", TaskState.DONE: "[x]"}


def account(calls: Sequence[ToolCall], *, waits: bool) -> str:
    """The few lines below an answer. If the turn `waits`, its unfinished calls have yet to run."""
    calls = [
        each for each in calls if each.kind and not (waits and each.state is CallState.STARTED)
    ]
    last_runs = {each.subject: each.state for each in calls if each.kind == CallKind.COMMAND}

    def commands(state: CallState) -> list[str]:
        return [command for command in last_runs if last_runs[command] is state]

    def succeeded(kind: CallKind) -> list[ToolCall]:
        return [each for each in calls if each.kind == kind and each.state is CallState.SUCCEEDED]

    ran = commands(CallState.SUCCEEDED)
    lines = [
        *_each("✗ FAILED", commands(CallState.FAILED), MOST_FAILED),
        *_each("✗ Did not finish", commands(CallState.STARTED), MOST_FAILED),
        *_each("? Ran, but a failure may not show", list(filter(_hides_failure, ran))),
        *_each("✓ Ran", list(filterfalse(_hides_failure, ran))),
        *_named("Changed", (each.subject for each in succeeded(CallKind.CHANGE))),
        *_named("Read", (each.subject for each in succeeded(CallKind.READ))),
        *_named(
            "Used",
            (
                each.tool
                for each in succeeded(CallKind.OTHER)
                if re.match("mcp__(?!mail__)", each.tool)
            ),
        ),
    ]
    return "\n".join(lines)


def exchange(calls: Iterable[ToolCall]) -> str:
    """The start of each question and answer between agents."""
    remarks = (each for each in calls if each.tool and not each.kind)
    return "\n".join(f"{each.tool} {one_line(each.subject, 240)}" for each in remarks)


def _hides_failure(command: str) -> bool:
    """Whether its status is only that of its last part, as in `pytest | tail` (POSIX sh, 2.9)."""
    return bool(re.search(r"[|;\n]", _QUOTED.sub("", command.strip())))


def _each(label: str, commands: Sequence[str], most: int = MOST_COMMANDS) -> Iterator[str]:
    yield from (f"{label}: {one_line(command, 160)}" for command in commands[-most:])
    if len(commands) > most:
        yield f"{label}: {len(commands) - most} more"


def _named(label: str, names: Iterable[str]) -> Iterator[str]:
    if distinct := [one_line(name, 100) for name in dict.fromkeys(names)]:
        more = f" and {len(distinct) - MOST_FILES} more" if len(distinct) > MOST_FILES else ""
        yield f"{label}: {', '.join(distinct[:MOST_FILES])}{more}"


def log(turn: Turn, calls: Iterable[ToolCall]) -> str:
    """Each call with its output. That is indented, so that it cannot pose as another call."""
    entries = []
    unended = "left for approval" if turn.outcome is TurnOutcome.ASKED else "did not finish"
    unended = "still running" if turn.is_running else unended
    endings = {CallState.STARTED: f" ({unended})", CallState.FAILED: " (FAILED)"}
    for call in calls:
        subject = indent(call.subject, "    ").lstrip()
        name = "$" if call.kind == CallKind.COMMAND else call.tool or "Remark:"
        heading = f"{name} {subject}{endings.get(call.state, '')}"
        entries.append(f"{heading}\n{indent(call.output, '  | ', lambda _: True)}".rstrip())
    return "\n\n".join(entries)


def log_mail(turn: Turn, calls: Sequence[ToolCall]) -> Content:
    """The reply to `/log`. A long log is shown with less of each output, and attached whole."""
    shown, files = log(turn, calls), []
    text = f"The tool calls of **{turn.agent}** {'so far' if turn.is_running else 'in that turn'}."
    if len(shown) > MAX_INLINE_LOG:
        files.append(Attachment(f"turn-{turn.id}-log.txt", "text/plain", shown.encode()))
        ends = (replace(each, output=_last_lines(each.output)) for each in calls)
        shown = clipped(log(turn, ends), MAX_INLINE_LOG)
        text += " Below is the end of each output. The whole log is attached."
    return Content("notice", text, (Verbatim("Log", shown),), attachments=tuple(files))


def _last_lines(text: str) -> str:
    return "\n".join(text[-400:].splitlines()[-5:])


def to_do(tasks: Sequence[Task]) -> list[str]:
    lines = [f"{_TASK_MARKS[task.state]} {one_line(task.text, 160)}" for task in tasks[:MOST_TASKS]]
    return lines + [f"and {len(tasks) - MOST_TASKS} more"] * (len(tasks) > MOST_TASKS)


def warnings(gauges: Iterable[Gauge]) -> Iterator[str]:
    for gauge in gauges:
        if gauge.used < NEARLY_SPENT:
            continue
        share = f"{min(gauge.used, 1):.0%}"
        if gauge.name == Gauge.CONTEXT:
            yield f"The context is {share} full. Reply /compact, or start a new thread."
        else:
            resets = f" It resets at {clock(gauge.resets_at)}." if gauge.resets_at else ""
            yield f"{share} of the {gauge.name} is spent.{resets}"


def covered(mails: Sequence[Message]) -> Iterator[str]:
    """Which mails one answer is for, if it is for several."""
    mails = [mail for mail in mails if mail.intent.command != "/retry"]
    if len(mails) > 1:
        named = [f"“{one_line(mail.text or mail.subject, 40)}”" for mail in mails[-10:]]
        yield f"This covers {len(mails)} mails: {'…, ' * (len(mails) > 10)}{', '.join(named)}."
