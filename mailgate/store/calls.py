"""The tool calls of each turn, and the remarks between them. They hold no secrets."""

from dataclasses import dataclass
from enum import StrEnum, auto

from mailgate.store.database import Database, columns_of


class CallState(StrEnum):
    STARTED = auto()
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class ToolCall:
    id: int  # 0 until it is stored
    turn_id: int
    kind: str  # the back end's `CallKind`; empty for a remark
    tool: str
    subject: str
    state: CallState = CallState.STARTED
    output: str = ""


class Calls:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, call: ToolCall) -> int:
        return self._db.insert("calls", **columns_of(call))

    def end(self, call: int, state: CallState, output: str) -> None:
        self._db.update("calls", call, state=state, output=output)

    def of_turn(self, turn: int) -> list[ToolCall]:
        return self._db.all(ToolCall, "calls WHERE turn_id = ? ORDER BY id", turn)

    def forget_before(self, time: float, most: int) -> bool:
        """Remove some calls of turns that began before a time, and say if there were any."""
        sql = """DELETE FROM calls WHERE id IN (
                     SELECT old.id FROM (SELECT id, turn_id FROM calls ORDER BY id LIMIT ?) old
                     JOIN turns ON turns.id = turn_id WHERE started_at < ?)"""
        return self._db.run(sql, most, time).rowcount > 0
