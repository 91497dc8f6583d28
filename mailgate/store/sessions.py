"""Sessions: where each agent stands in each thread, and so what its next turn goes on from."""

from dataclasses import dataclass, field, replace
from typing import Any

from mailgate.store.database import Database, columns_of


@dataclass(frozen=True)
class Session:
    id: int  # 0 until it is stored
    thread_id: int
    agent: str
    backend: str
    workdir: str
    used_at: float
    account: str = ""  # names the login that it last ran on
    program_id: str | None = None  # the agent program's own id for it
    must_fork: bool = False  # that id is somebody else's session, which is to be left as it is
    forked_from: int | None = None  # the turn, if it branches off another thread
    heard_up_to: int = 0  # the last message that it holds
    memory: dict[str, Any] = field(default_factory=dict)  # the back end's totals and bookmarks
    read_only: bool = False  # it is working on a forward that came without a note
    model: str | None = None  # chosen by mail, over the config's
    effort: str | None = None


class Sessions:
    def __init__(self, db: Database) -> None:
        self._db = db

    def save(self, session: Session) -> Session:
        if not session.id:
            return replace(session, id=self._db.insert("sessions", **columns_of(session)))
        self._db.update("sessions", session.id, **columns_of(session))
        return session

    def get(self, thread: int, agent: str) -> Session | None:
        return self._db.one(Session, "sessions WHERE thread_id = ? AND agent = ?", thread, agent)

    def of_thread(self, thread: int) -> list[Session]:
        """The last used first."""
        return self._db.all(Session, "sessions WHERE thread_id = ? ORDER BY used_at DESC", thread)
