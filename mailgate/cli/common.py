"""What the commands share: opening the home, failing clearly, and waiting on the store."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from mailgate.config.file import load
from mailgate.config.home import Home
from mailgate.config.leaks import read_leaks
from mailgate.config.settings import Settings
from mailgate.mail.addressing import Addressing
from mailgate.mail.sanitize import sanitize
from mailgate.store.store import Store
from mailgate.transports.local import addresses as local
from mailgate.transports.mailbox import addresses as mailbox

Result = TypeVar("Result")


def note(text: str) -> None:
    """Say something to the person, apart from the command's output."""
    print(sanitize(text), file=sys.stderr)


def fail(text: str, status: int = 1) -> NoReturn:
    note(f"mailgate: {text}")
    sys.exit(status)


def opened() -> tuple[Home, Settings, Store]:
    """The home, which must have a config. Raises ConfigError or StoreError."""
    home = Home.find()
    return home, load(home.config), Store(home.path)


def addressing_of(settings: Settings, *, secrets: bool) -> dict[str, Addressing]:
    """Each transport's addresses, the built-in post office's first."""
    found = {"local": local.addressing(settings.local)} if settings.local else {}
    if (account := settings.mailbox) and secrets:
        leaks = read_leaks(Home.find())
        found["mailbox"] = mailbox.current_addressing(account, account.secrets(), leaks)
    elif account:
        found["mailbox"] = mailbox.addressing(account, secrets=False)
    return found


async def wait_for(
    store: Store, look: Callable[[], Result | None], seconds: float | None = None
) -> Result | None:
    """Look now and at each ring of the bell, until something is there or the time is up."""
    rung = asyncio.Event()
    with store.bell.listening(rung.set), suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not (found := look()):
                await rung.wait()
                rung.clear()
            return found
    return None
