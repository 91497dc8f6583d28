"""What Codex reports, in the terms that all back ends share."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress

from mailgate.agents.base import Gauge, Model, Task, TaskState
from mailgate.agents.codex import outside
from mailgate.agents.events import CallEnded, CallKind, CallStarted, Event, Tasks
from mailgate.agents.process import Json

_STATES = {"inProgress": TaskState.BEGUN, "completed": TaskState.DONE}
_WEEK = 7 * 24 * 60  # minutes


def started(item: Json) -> Iterator[Event]:
    key, given = item.get("id", ""), item.get("arguments")
    match item:
        case {"type": "commandExecution", "command": str(command)}:
            yield CallStarted(key, CallKind.COMMAND, "shell", script_of(command))
        case {"type": "fileChange", "changes": list(changes)}:
            for change in changes:
                yield CallStarted(
                    f"{key} {change['path']}", CallKind.CHANGE, "patch", change["path"]
                )
        case {"type": "dynamicToolCall", "tool": "read_file", "arguments": {"path": str(path)}}:
            yield CallStarted(key, CallKind.READ, "read_file", path)
        case {"tool": outside.NAME, "arguments": {"command": str(command)}}:
            yield CallStarted(key, CallKind.COMMAND, outside.NAME, command)
        case {"type": "dynamicToolCall" | "mcpToolCall", "tool": str(tool)}:
            name = f"mcp__{item['server']}__{tool}" if "server" in item else tool
            yield CallStarted(key, CallKind.OTHER, name, json.dumps(given, ensure_ascii=False))
        case {"type": "imageView", "path": str(path)}:
            yield CallStarted(key, CallKind.READ, "view_image", path)
        case {"type": "webSearch"}:
            yield CallStarted(key, CallKind.OTHER, "web_search", item.get("query") or "")


def ended(item: Json) -> Iterator[Event]:
    key, failed = item.get("id", ""), item.get("status", "completed") != "completed"
    if item.get("type") == "fileChange":
        for change in item["changes"]:
            yield CallEnded(f"{key} {change['path']}", failed, change.get("diff", ""))
        return
    parts = item.get("contentItems") or (item.get("result") or {}).get("content") or ()
    output = item.get("aggregatedOutput") or "\n".join(part.get("text", "") for part in parts)
    if status := item.get("exitCode"):
        failed, output = True, f"Exit code {status}\n{output}"
    if item.get("tool") == outside.NAME:
        failed = not output.endswith("[Exit status 0.]")
    yield CallEnded(key, failed, output or (item.get("error") or {}).get("message", ""))


def script_of(command: str) -> str:
    """What the agent wrote, without the shell that Codex puts around it."""
    with suppress(ValueError):
        match shlex.split(command):
            case [_, "-c" | "-lc", script]:
                return script
    return command


def tasks(plan: list[Json]) -> Tasks:
    return Tasks(tuple(Task(s["step"], _STATES.get(s["status"], TaskState.OPEN)) for s in plan))


def limits(report: Json) -> Iterator[Gauge]:
    for window in filter(None, map(report.get, ("primary", "secondary"))):
        weekly = (window.get("windowDurationMins") or 0) >= _WEEK
        name = "weekly usage limit" if weekly else "usage limit"
        yield Gauge(name, window["usedPercent"] / 100, window.get("resetsAt"))


def model(listed: Json) -> Model:
    efforts = tuple(each["reasoningEffort"] for each in listed["supportedReasoningEfforts"])
    return Model(listed["model"], efforts, is_default=bool(listed.get("isDefault")))
