"""The store as the other rooms see it: one object, with an attribute for each table."""

from pathlib import Path

from mailgate.store import migrations
from mailgate.store.approvals import Approvals
from mailgate.store.arrivals import Arrivals
from mailgate.store.calls import Calls
from mailgate.store.comments import Comments
from mailgate.store.database import Database
from mailgate.store.holds import Holds
from mailgate.store.jobs import Jobs
from mailgate.store.live_sessions import LiveSessions
from mailgate.store.messages import Messages
from mailgate.store.notify import Notifier
from mailgate.store.outbox import Outbox
from mailgate.store.reviews import Reviews
from mailgate.store.schedules import Schedules
from mailgate.store.senders import Senders
from mailgate.store.sessions import Sessions
from mailgate.store.spool import Spool
from mailgate.store.stamp import Stamp
from mailgate.store.threads import Threads
from mailgate.store.triggered import Triggered
from mailgate.store.turns import Turns
from mailgate.store.values import Values


class Store:
    """Opens what is under a home, and if need be creates or upgrades it. Raises StoreError."""

    def __init__(self, home: Path, lock: migrations.Lock) -> None:
        self.notifier = Notifier(home / "pipes")
        self.spool = Spool(home / "spool")
        db = Database(home / "mailgate.db", self.notifier)
        migrations.upgrade(db, self.spool, lock)
        self.transaction, self.check, self.close = db.transaction, db.check, db.close
        self.after_commit = db.after_commit

        self.arrivals = Arrivals(db)
        self.threads = Threads(db)
        self.messages = Messages(db, self.spool)
        self.senders = Senders(db)
        self.jobs = Jobs(db)
        self.sessions = Sessions(db)
        self.turns = Turns(db)
        self.calls = Calls(db)
        self.approvals = Approvals(db)
        self.comments = Comments(db)
        self.holds = Holds(db)
        self.outbox = Outbox(db)
        self.live_sessions = LiveSessions(db)
        self.schedules = Schedules(db)
        self.reviews = Reviews(db)
        self.triggered = Triggered(db)
        self.stamp = Stamp(db, home / "stamp")

        # How far a transport has read each folder.
        self.cursors = Values[str](db, "cursors")
        # What is wrong with each part of the running gateway.
        self.troubles = Values[str](db, "troubles")
        # When each notice was last sent that may be sent only once, or only now and then.
        self.alerts = Values[float](db, "alerts")
        # By the fingerprint of its text, the message of which a short copy was sent.
        self.short_copies = Values[int](db, "short_copies")
        # Since when each sender's provider is known to leave the threading fields unsigned.
        self.token_senders = Values[float](db, "token_senders")
        # By Message-ID, when another copy of this gateway answered a mail.
        self.foreign_answers = Values[float](db, "foreign_answers")
        # By a secret's digest, the arrival that leaked it.
        self.leaks = Values[int](db, "leaks")
        # By a digest of a sender and their secret, whether it has only come in signed mail.
        self.signed_secrets = Values[int](db, "signed_secrets")
        # By the Message-ID of a notice about an unsigned mail, that mail's arrival.
        self.unsigned_notices = Values[int](db, "unsigned_notices")
        # Since when each sender has been waiting for the welcome that follows a restart.
        self.owed_welcomes = Values[float](db, "owed_welcomes")
        # By directory, the session that `mailgate cursor` keeps there.
        self.managed_sessions = Values[str](db, "managed_sessions")
        # By config table, a digest of the settings with which the gateway last started.
        self.started_with = Values[str](db, "started_with")
