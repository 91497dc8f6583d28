"""What `init`, `serve` and `doctor` need of the store.

`init` promises a welcome, which has to wait for a gateway that has the new settings. A running one
takes up senders and secrets by itself. For the rest of `[mailbox]` it notes what it started with.
"""

import time
from collections.abc import Mapping
from contextlib import suppress

from mailgate.config.settings import Settings
from mailgate.gateway.addresses import HELP
from mailgate.gateway.api.client import Client
from mailgate.gateway.api.mail import submit
from mailgate.gateway.outbound.notices import WELCOME
from mailgate.gateway.settings import fixed_part
from mailgate.store.database import StoreError
from mailgate.store.messages import Message, MessageKind
from mailgate.store.store import Store
from mailgate.store.threads import new_thread
from mailgate.transports.registry import away_transport

_TABLE = "mailbox"  # of the config


def start_reading_at(client: Client, cursors: Mapping[str, str], forget: str | None) -> None:
    """Set the cursors that there are not yet, after dropping those whose names begin so."""
    store = client.store
    with store.transaction():
        for name in store.cursors.all():
            if forget and name.startswith(forget):
                store.cursors.remove(name)
        for name, value in cursors.items():
            store.cursors.put(name, store.cursors.get(name) or value)


def welcome(client: Client, person: str | None) -> bool:
    """Have a sender welcomed, and say whether a gateway runs that has to be restarted first."""
    store, settings = client.store, client.settings
    with store.transaction():  # so that a gateway starts either before this or after it
        outdated = bool(client.home.serving()) and store.started_with.get(_TABLE) != fixed_part(
            settings
        )
        if person and outdated:
            store.owed_welcomes.put(person, time.time())
        elif person:
            _send_welcome(store, settings, person)
    client.wake_gateway()
    return outdated


def note_start(store: Store, settings: Settings) -> None:
    """A gateway's part. On a full disk it is left to the next start."""
    with suppress(StoreError), store.transaction():
        if store.started_with.get(_TABLE) != (fixed := fixed_part(settings)):
            store.started_with.put(_TABLE, fixed)
        for person in store.owed_welcomes.all() if settings.mailbox else ():
            _send_welcome(store, settings, person)


def _send_welcome(store: Store, settings: Settings, person: str) -> None:
    """Ask `help` in this sender's name. The gateway's answer is the welcome."""
    assert settings.mailbox
    if senders := tuple(each for each in settings.mailbox.senders if each.address == person):
        alone = settings.model_copy(
            update={_TABLE: settings.mailbox.model_copy(update={"senders": senders})}
        )
        submit(store, alone, HELP, "", WELCOME, transport=away_transport(settings))
    store.owed_welcomes.remove(person)


def check_database(client: Client) -> None:
    """Read all of it, to find damage that no query has met yet. Raises StoreError."""
    client.store.check()


def expect_probe(client: Client, transport: str, header_id: str, subject: str) -> None:
    """Record a test mail as one that mailgate wrote, so that no gateway acts on it."""
    store = client.store
    with store.transaction():
        thread = store.threads.save(new_thread(transport))
        kind, now = MessageKind.NOTICE, time.time()
        store.messages.add(Message(0, thread.id, kind, now, HELP, header_id, subject, ()))


async def probe_judged(client: Client, subject: str, seconds: float) -> bool:
    """Wait until the running gateway has read a test mail."""

    def look() -> bool:
        mails = client.store.arrivals.latest(100)
        return any(subject in mail.subject and mail.decided_at for mail in mails)

    return bool(await client.wait_for(look, seconds))
