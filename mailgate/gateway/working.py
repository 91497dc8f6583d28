"""The "working" mail: a sign of life during a long turn, as quiet as the transport allows."""

import asyncio
from contextlib import suppress

from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Site
from mailgate.mail.model import Content
from mailgate.store.database import StoreError
from mailgate.store.threads import Message
from mailgate.store.turns import TurnRecord

# The built-in post office delivers it as read and takes it back. A provider can do neither.
AFTER_SECONDS = {"local": 3, "mailbox": 60}


def announce(site: Site, writer: Writer, turn: TurnRecord, mail: Message) -> asyncio.TimerHandle:
    """Write the mail in due course, unless the handle is cancelled first."""
    transport = site.store.threads.get(turn.thread_id).transport

    def write() -> None:
        text = f"**{turn.agent}** is working on this. Reply `/status` for news, or `/stop`."
        with suppress(StoreError):
            replies = site.store.threads.replies(mail.id)
            if transport == "local" or all(reply.kind != "working" for reply in replies):
                writer.write(mail, Content("working", text), turn.agent, turn_id=turn.id)

    return asyncio.get_running_loop().call_later(AFTER_SECONDS[transport], write)


def withdraw(site: Site, turn: TurnRecord, mail: Message) -> None:
    """Take it back, behind the mail that replaces it."""
    transport = site.store.threads.get(turn.thread_id).transport
    for reply in site.store.threads.replies(mail.id):
        if reply.kind == "working" and reply.turn_id == turn.id:
            site.store.outbox.withdraw(reply.id, transport)
            site.wake(transport)
