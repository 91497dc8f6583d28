"""A home as another process than the gateway has it open."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Self, TypeVar

from mailgate.config.file import load
from mailgate.config.home import Home, HomeInUse
from mailgate.config.settings import Settings
from mailgate.store.database import StoreError
from mailgate.store.notify import Topic
from mailgate.store.store import Store

__all__ = ["Client", "Declined", "Misused", "StoreError"]

Result = TypeVar("Result")


class Declined(Exception):
    """What was asked cannot be done as things stand. The text says why."""


class Misused(Declined):
    """What was asked is wrong in itself."""


class Client:
    """The functions of this package take one. Each may raise ConfigError or StoreError."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.store = Store(home.path, self._lock)

    @classmethod
    def open(cls) -> Self:
        """The user's home, which must have a config."""
        settings = load((home := Home.find()).config)
        client = cls(home)
        client.settings = settings
        return client

    @cached_property
    def settings(self) -> Settings:
        return load(self.home.config)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        try:
            with self.home.locked():
                yield
        except HomeInUse:
            raise BlockingIOError from None

    def close(self) -> None:
        self.store.close()

    def wake_gateway(self) -> None:
        """Have a running gateway look at the config again."""
        self.store.notifier.broadcast()

    def live_names(self) -> list[str]:
        """The names that terminal sessions have taken."""
        return list(self.store.live_sessions.all())

    async def wait_for(
        self,
        look: Callable[[], Result | None],
        seconds: float | None = None,
        again: Callable[[], float | None] = lambda: None,
    ) -> Result | None:
        """Look now and at each change to the store, until something is there or the time is up.

        `again` gives the seconds after which to look even without a change.
        """
        notifier = self.store.notifier
        with notifier.listening(), notifier.subscribed(*Topic) as changed, suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    pause = again()  # first, since it may run out while we look
                    if found := look():
                        return found
                    with suppress(TimeoutError):
                        async with asyncio.timeout(pause):
                            await changed.wait()
                    changed.clear()
        return None
