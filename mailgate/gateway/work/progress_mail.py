"""The "working" mail of a running turn."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from mailgate.gateway.outbound import notices
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.work import questions
from mailgate.mail.model import Verbatim
from mailgate.store.database import StoreError
from mailgate.store.messages import Message
from mailgate.store.store import Store
from mailgate.store.turns import Turn

EVERY = 15  # seconds


async def keep_up_to_date(
    store: Store, config_file: ConfigFile, turn: Turn, mail: Message, news: Callable[[], list[str]]
) -> None:
    """Run until cancelled. Only a transport that can take a mail back gets more than the first."""
    traits = config_file.current().traits.get(store.threads.get(turn.thread_id).transport)
    if traits is None or turn.unattended:  # nobody waits for it
        return
    await asyncio.sleep(traits.working_after)
    agent = questions.first_asker(store, turn)
    doing = "is working on this" if agent == turn.agent else f"is waiting for {turn.agent}'s answer"
    text = f"**{agent}** {doing}. Reply `/status` for news, or `/stop`."
    shown = None
    while True:
        if (lines := news()) != shown:
            blocks = [Verbatim("Progress", "\n".join(lines))] if lines else []
            with suppress(StoreError):
                writer = Writer(store, config_file.current())
                notices.working(writer, mail, agent, text, *blocks, turn=turn.id)
                shown = lines
        if not traits.withdraws:
            return
        await asyncio.sleep(EVERY)
