"""Storing a turn's tool calls as they happen, so that even a crash leaves an account of them."""

from contextlib import suppress
from pathlib import Path

from mailgate.agents.events import CallEnded, CallKind, CallStarted, Commentary, Event
from mailgate.gateway.redaction import Redactor
from mailgate.store.calls import CallState, ToolCall
from mailgate.store.database import StoreError
from mailgate.store.store import Store

MAX_TEXT = 8000  # characters of one call's input, and of its output
MAX_TURN = 1_000_000  # characters of all of a turn's; past that, each gets only a few
FEW = 400
_MARGIN = 5000  # characters beyond a cut in which secrets are looked for, so that none is halved


class Recorder:
    def __init__(self, store: Store, turn: int, redact: Redactor) -> None:
        self._store, self._turn, self._redact = store, turn, redact
        self._rows: dict[str, int] = {}  # of the calls under way, by their keys
        self._size = 0

    def record(self, event: Event, workdir: Path) -> None:
        """On a full disk the call goes unrecorded, and the turn goes on."""
        calls = self._store.calls
        with suppress(StoreError):
            match event:
                case CallStarted(key, kind, tool, subject):
                    if kind in (CallKind.READ, CallKind.CHANGE):
                        subject = subject.removeprefix(f"{workdir}/")
                    call = ToolCall(0, self._turn, kind, tool[:200], self._kept(subject))
                    self._rows[key] = calls.add(call)
                case CallEnded(key, failed, output) if key in self._rows:
                    state = CallState.FAILED if failed else CallState.SUCCEEDED
                    calls.end(self._rows.pop(key), state, self._kept(output))
                case Commentary(text):
                    calls.add(
                        ToolCall(0, self._turn, "", "", self._kept(text), CallState.SUCCEEDED)
                    )

    def _kept(self, text: str) -> str:
        """A long text's start and end: the end is where a test run says how it went."""
        half = (MAX_TEXT if self._size < MAX_TURN else FEW) // 2
        if len(text) <= 2 * half:
            kept = self._redact(text)
        else:
            start = self._redact(text[: half + _MARGIN])[:half]
            end = self._redact(text[-half - _MARGIN :])[-half:]
            kept = f"{start}\n[… {len(text) - 2 * half:,} characters left out …]\n{end}"
        self._size += len(kept)
        return kept
