"""Schedules: those of the config, those set up by mail, and agents' follow-ups."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any

from mailgate.store.database import Database, columns_of
from mailgate.store.notify import Topic


class Source(StrEnum):
    CONFIG = auto()
    MAIL = auto()
    FOLLOW_UP = "follow-up"  # it runs once, in the thread that asked for it


@dataclass(frozen=True)
class StoredSchedule:
    id: int  # 0 until it is stored
    name: str
    source: Source
    definition: dict[str, Any]  # the keys of `[schedules.NAME]`
    owner: str  # who gets its mail
    transport: str
    due_at: float
    access: str = ""  # that its owner approved by mail
    workdir: str | None = None  # of the thread that asked for it, if that began in a terminal
    thread_id: int | None = None  # of its last run, or of a follow-up
    paused: bool = False
    failures: int = 0  # in a row
    run_now: bool = False
    files: tuple[str, ...] = ()  # that its command named when the owner last set or resumed it


class Schedules:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, schedule: StoredSchedule) -> StoredSchedule:
        number = self._db.insert("schedules", **columns_of(schedule))
        self._db.changed(Topic.SCHEDULES)
        return replace(schedule, id=number)

    def update(self, schedule: StoredSchedule, **columns: Any) -> None:
        self._db.update("schedules", schedule.id, **columns)
        self._db.changed(Topic.SCHEDULES)

    def remove(self, schedule: StoredSchedule) -> None:
        self._db.run("DELETE FROM schedules WHERE id = ?", schedule.id)

    def all(self) -> list[StoredSchedule]:
        return self._db.all(StoredSchedule, "schedules ORDER BY name")

    def named(self, name: str) -> StoredSchedule | None:
        return self._db.one(StoredSchedule, "schedules WHERE name = ?", name)

    def of_thread(self, thread: int) -> list[StoredSchedule]:
        return self._db.all(StoredSchedule, "schedules WHERE thread_id = ?", thread)

    def due(self, now: float) -> list[StoredSchedule]:
        source = "schedules WHERE run_now OR (NOT paused AND due_at <= ?) ORDER BY due_at"
        return self._db.all(StoredSchedule, source, now)

    def next_due(self, now: float) -> float | None:
        sql = "SELECT min(due_at) FROM schedules WHERE NOT paused AND due_at > ?"
        due: float | None = self._db.value(sql, now)
        return due
