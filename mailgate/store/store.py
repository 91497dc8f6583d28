"""The store as the other rooms see it: one object, with a part for each kind of row."""

from pathlib import Path

from mailgate.store.arrivals import Arrivals
from mailgate.store.database import Database
from mailgate.store.holds import Holds, Notes
from mailgate.store.items import Items, Listeners, Reviews
from mailgate.store.notify import Bell
from mailgate.store.outbox import Outbox
from mailgate.store.spool import Spool
from mailgate.store.threads import Threads
from mailgate.store.turns import Approvals, Jobs, Turns


class Store:
    """Opens, and if need be creates or migrates, what is under a home. Raises StoreError."""

    def __init__(self, home: Path) -> None:
        db = Database(home / "mailgate.db")
        self.transaction = db.transaction
        self.close = db.close
        self.spool = Spool(home / "spool")
        self.bell = Bell(home / "bells")
        self.arrivals = Arrivals(db)
        self.threads = Threads(db)
        self.jobs = Jobs(db)
        self.turns = Turns(db)
        self.approvals = Approvals(db)
        self.outbox = Outbox(db)
        self.holds = Holds(db)
        self.notes = Notes(db)
        self.listeners = Listeners(db)
        self.items = Items(db)
        self.reviews = Reviews(db)
