"""A table of small values by name. `Store` lists those that there are."""

from typing import Generic, TypeVar

from mailgate.store.database import Database

Value = TypeVar("Value", str, int, float)


class Values(Generic[Value]):
    def __init__(self, db: Database, table: str) -> None:
        self._db = db
        self._table = table

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def get(self, name: str) -> Value | None:
        value: Value | None = self._db.value(
            f"SELECT value FROM {self._table} WHERE name = ?", name
        )
        return value

    def put(self, name: str, value: Value) -> None:
        self._db.run(f"REPLACE INTO {self._table} (name, value) VALUES (?, ?)", name, value)

    def remove(self, name: str) -> None:
        self._db.run(f"DELETE FROM {self._table} WHERE name = ?", name)

    def all(self) -> dict[str, Value]:
        return dict(self._db.rows(f"SELECT name, value FROM {self._table} ORDER BY name"))
