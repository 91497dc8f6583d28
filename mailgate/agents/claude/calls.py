"""Claude Code's tool calls and their results, as events."""

import json
from collections.abc import Iterator
from pathlib import Path

from mailgate.agents.base import Task, TaskState
from mailgate.agents.events import CallEnded, CallKind, CallStarted, Event, Tasks
from mailgate.agents.process import Json

_KINDS = {
    "Read": CallKind.READ,
    "Bash": CallKind.COMMAND,
    **dict.fromkeys(("Edit", "Write", "NotebookEdit"), CallKind.CHANGE),
}
_SUBJECTS = ("command", "file_path", "notebook_path", "url", "pattern", "query", "skill")
_STATES = {"in_progress": TaskState.BEGUN, "completed": TaskState.DONE}


class Calls:
    """`bookmarks` keeps the to-do list, since Claude Code reports only the changes to it."""

    def __init__(self, bookmarks: dict[str, str], plans: Path) -> None:
        self._bookmarks = bookmarks
        self._plans = plans  # where it drafts a plan, which is no change to the owner's files
        self._tasks: dict[str, list[str]] = json.loads(bookmarks.get("tasks", "{}"))
        self._calls: dict[str, tuple[str, Json]] = {}  # each one's tool and input, by its id
        self.denied: list[str] = []  # tools that the level removes; a result's denials omit them

    @property
    def has_command(self) -> bool:
        return any(tool == "Bash" for tool, _ in self._calls.values())

    def started(self, call: str, tool: str, given: Json) -> Iterator[Event]:
        if call not in self._calls:
            self._calls[call] = tool, given
            named = (given[key] for key in _SUBJECTS if key in given and "__" not in tool)
            subject = str(next(named, json.dumps(given, ensure_ascii=False)))
            kind = _KINDS.get(tool, CallKind.OTHER)
            if kind is CallKind.CHANGE and Path(subject).parent == self._plans:
                kind = CallKind.OTHER
            yield CallStarted(call, kind, tool, subject)

    def ended(self, block: Json, details: object) -> Iterator[Event]:
        """`block` is a `tool_result`, and `details` the `tool_use_result` beside it."""
        call, content = block.get("tool_use_id", ""), block.get("content") or ""
        tool, given = self._calls.get(call, ("a tool", {}))
        if isinstance(content, list):
            content = "\n".join(part.get("text", f"[{part.get('type')}]") for part in content)
        failed = bool(block.get("is_error"))
        if failed and "No such tool available" in content:
            self.denied.append(tool)
        # To Claude Code, status 1 is no error if the last program is such as `diff` or `test`.
        excused = isinstance(details, dict) and bool(details.get("returnCodeInterpretation"))
        yield CallEnded(call, failed or excused, content)
        if not failed and isinstance(details, dict) and tool in ("TaskCreate", "TaskUpdate"):
            self._note_task(str(given.get("taskId") or details.get("task", {}).get("id")), given)
            yield self.tasks()

    def _note_task(self, number: str, given: Json) -> None:
        if number not in self._tasks and all(s == "completed" for _, s in self._tasks.values()):
            self._tasks.clear()  # the last list is done with
        text, status = self._tasks.get(number, ("", "pending"))
        self._tasks[number] = [given.get("subject") or text, given.get("status") or status]
        if given.get("status") == "deleted":
            del self._tasks[number]
        self._bookmarks["tasks"] = json.dumps(self._tasks)

    def tasks(self) -> Tasks:
        listed = self._tasks.values()
        return Tasks(tuple(Task(text, _STATES.get(s, TaskState.OPEN)) for text, s in listed))
