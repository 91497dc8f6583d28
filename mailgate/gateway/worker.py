"""A loop that does its work when woken, and outlives that work's failures."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from mailgate.store.database import StoreError

log = structlog.get_logger()

RETRY_SECONDS = 2
# Timers stand still while a laptop sleeps, so a long wait for a time of day is checked anew.
LONGEST_WAIT = 60


async def keep_working(woken: asyncio.Event, work: Callable[[], Awaitable[float | None]]) -> None:
    """Run `work` now and whenever `woken` is set.

    It returns the seconds until it is due anyway, or None.
    """
    failing = False
    while True:
        woken.clear()
        try:
            due, failing = await work(), False
        except Exception as error:
            if not failing:
                expected = isinstance(error, StoreError | OSError)
                log.error("work is waiting", cause=str(error), exc_info=not expected)
            due, failing = RETRY_SECONDS, True
        with suppress(TimeoutError):
            async with asyncio.timeout(None if due is None else min(due, LONGEST_WAIT)):
                await woken.wait()


async def until_stored(step: Callable[[], Awaitable[None]]) -> None:
    """Repeat a step until the disk takes it, for a result that exists only in memory."""
    failing = False
    while True:
        try:
            return await step()
        except StoreError as error:
            if not failing:
                log.error("cannot store; waiting until it can", cause=str(error))
            failing = True
            await asyncio.sleep(RETRY_SECONDS)
