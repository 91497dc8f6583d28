"""An ACP agent's tool calls as events. A call's input may arrive in updates after its start."""

import json
from collections.abc import Iterator

from mailgate.agents.events import CallEnded, CallKind, CallStarted, Event
from mailgate.agents.process import Json

_KINDS = {
    "read": CallKind.READ,
    "execute": CallKind.COMMAND,
    **dict.fromkeys(("edit", "delete", "move"), CallKind.CHANGE),
}


class Calls:
    def __init__(self) -> None:
        self._open: dict[str, Json] = {}

    def follow(self, update: Json) -> Iterator[Event]:
        """Report a call once it has ended, since only then is all of it known."""
        key = str(update.get("toolCallId"))
        call = self._open.setdefault(key, {})
        call |= {name: value for name, value in update.items() if value}
        if call.get("status") not in ("completed", "failed"):
            return
        del self._open[key]
        kind, given = _KINDS.get(call.get("kind", ""), CallKind.OTHER), call.get("rawInput")
        subject = call.get("title", "")
        if kind is CallKind.COMMAND and isinstance(given, dict):
            subject = given.get("command") or subject
        elif kind is not CallKind.OTHER and call.get("locations"):
            subject = call["locations"][0].get("path")
        yield CallStarted(key, kind, str(call.get("kind", "tool")), str(subject))
        texts = (part.get("content", {}).get("text", "") for part in call.get("content", ()))
        output = "\n".join(texts) or json.dumps(call.get("rawOutput", ""), ensure_ascii=False)
        yield CallEnded(key, call["status"] == "failed", output)
