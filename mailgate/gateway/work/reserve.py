"""Room on the disk, taken in advance, for answers that are ready when the disk is full.

Such an answer is written over the reserve's own blocks, which needs no free space. If the gateway
stops before it can store the answer properly, the next start finds it here. Calls block.
"""

import json
import os
import zlib
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from threading import Lock
from typing import Any

from mailgate.agents.base import FollowUp, Outcome, Request, RequestKind, Usage
from mailgate.gateway.work.ending import Ending
from mailgate.store.sessions import Session

SIZE = 8 * 1024 * 1024  # compressed, for all such answers together


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = Lock()
        self._endings: dict[str, Ending] = {}

    def claim(self) -> None:
        """Take the room, or as much of it as there is."""
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            while (lacking := SIZE - file.tell()) > 0:
                file.write(bytes(min(lacking, 1 << 20)))

    def kept(self) -> dict[str, Ending]:
        """The answers that are here, by their turns' process tags."""
        try:
            with self._path.open("rb") as file:
                stored = json.loads(zlib.decompress(file.read(int.from_bytes(file.read(4)))))
        except (OSError, zlib.error):
            return {}
        return {tag: _loaded(fields) for tag, fields in stored.items()}

    def keep(self, tag: str, ending: Ending) -> None:
        """Write an answer, without its attachments if need be. Raises OSError."""
        with self._lock:
            self._endings[tag] = ending
            if len(self._packed()) > self._path.stat().st_size:
                self._endings[tag] = _without_files(ending)
            self._write()

    def release(self, tag: str | None = None) -> None:
        """Forget an answer that is now in the outbox, or all of them."""
        with self._lock, suppress(OSError):
            self._endings = {m: e for m, e in self._endings.items() if tag and m != tag}
            self._write()

    def _packed(self) -> bytes:
        stored = {tag: asdict(ending) for tag, ending in self._endings.items()}
        data = zlib.compress(json.dumps(stored, default=lambda b: b64encode(b).decode()).encode())
        return len(data).to_bytes(4) + data

    def _write(self) -> None:
        with self._path.open("r+b") as file:
            file.write(self._packed())
            file.flush()
            os.fsync(file.fileno())


def _without_files(ending: Ending) -> Ending:
    outcome = ending.result
    if not (isinstance(outcome, Outcome) and outcome.files):
        return ending
    note = f"Not attached, as the disk was full: {', '.join(name for name, _ in outcome.files)}"
    return replace(ending, result=replace(outcome, files=(), notes=(*outcome.notes, note)))


def _loaded(fields: dict[str, Any]) -> Ending:
    result = fields["result"]
    if request := result["request"]:
        result["request"] = Request(**request | {"kind": RequestKind(request["kind"])})
    result["files"] = tuple((name, b64decode(data)) for name, data in result["files"])
    fields["result"], fields["usage"] = Outcome(**result), Usage(**fields["usage"])
    fields["follow_up"] = FollowUp(**later) if (later := fields.get("follow_up")) else None
    fields["session"] = Session(**fields["session"])
    return Ending(**fields)
