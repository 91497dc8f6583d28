"""Holds: what keeps jobs from starting for longer than a turn takes."""

from dataclasses import dataclass
from enum import StrEnum, auto

from mailgate.store.database import Database
from mailgate.store.notify import Topic


class HoldKind(StrEnum):
    USAGE_LIMIT = "usage limit"
    LOGIN = auto()
    TERMINAL = auto()  # a thread is open in `mailgate resume`


@dataclass(frozen=True)
class Hold:
    name: str  # of the account, the model or the thread
    kind: HoldKind
    reason: str
    since: float
    until: float | None = None  # when the account is tried again
    holder: str | None = None  # the process with which a terminal's hold ends


class Holds:
    def __init__(self, db: Database) -> None:
        self._db = db

    def put(self, hold: Hold) -> None:
        with self._db.transaction():
            self.lift(hold.name)
            self._db.insert("holds", **vars(hold))

    def lift(self, name: str) -> None:
        self._db.run("DELETE FROM holds WHERE name = ?", name)
        self._db.changed(Topic.JOBS)

    def all(self) -> dict[str, Hold]:
        return {hold.name: hold for hold in self._db.all(Hold, "holds")}
