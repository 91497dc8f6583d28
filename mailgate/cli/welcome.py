"""The welcome that `init` promises. It waits for a gateway that has the new settings.

A running gateway takes up senders and secrets by itself. For the rest of `[mailbox]` it notes what
it started with, so that `init` can tell whether it must be restarted.
"""

from contextlib import suppress

from mailgate.cli.send import submit
from mailgate.config.mailbox import Mailbox
from mailgate.config.settings import Settings
from mailgate.gateway.settings import fixed_part
from mailgate.store.database import StoreError
from mailgate.store.store import Store

_STARTED_WITH, _OWED = "started-with", "welcome-owed:"


def is_current(store: Store, mailbox: Mailbox) -> bool:
    """Whether the gateway that started last can serve this table without a restart."""
    return store.notes.get(_STARTED_WITH) == fixed_part(mailbox)


def send(settings: Settings, store: Store, person: str) -> None:
    """Ask `help` in this sender's name. The gateway's answer is the welcome."""
    assert settings.mailbox
    if senders := tuple(each for each in settings.mailbox.senders if each.address == person):
        alone = settings.mailbox.model_copy(update={"senders": senders})
        addressed = settings.model_copy(update={"mailbox": alone})
        submit(addressed, store, "help", "", "Welcome to mailgate", transport="mailbox")
    store.notes.put(_OWED + person, None)


def send_at_next_start(store: Store, person: str) -> None:
    store.notes.put(_OWED + person, "yes")


def starting(settings: Settings, store: Store) -> None:
    """A gateway's part. On a full disk it is left to the next start."""
    with suppress(StoreError), store.transaction():
        if store.notes.get(_STARTED_WITH) != (fixed := fixed_part(settings.mailbox)):
            store.notes.put(_STARTED_WITH, fixed)
        for person in store.notes.under(_OWED) if settings.mailbox else ():
            send(settings, store, person)
