"""Checks logins for SMTP and IMAP, and slows down the guessing of the password.

After FREE_FAILURES, attempts from an address take turns, and each wrong one delays the next. The
right password is never refused, so nobody can lock the owner out, even from the same address.
"""

import asyncio
import time
from hmac import compare_digest
from weakref import WeakValueDictionary

import structlog

log = structlog.get_logger()

FREE_FAILURES = 10
FAILURE_SECONDS = 0.5
MAX_FAILURES = 3  # on one connection


class Logins:
    def __init__(self, owner: str, password: str) -> None:
        self._users = (owner.encode(), owner.partition("@")[0].encode())
        self._password = password.encode(errors="surrogateescape")
        self._delayed_until: dict[str, float] = {}  # by address; each failure adds to it
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def check(self, peer: str, user: bytes, password: bytes) -> bool:
        async with self._queues.setdefault(peer, asyncio.Lock()):
            delay = self._delayed_until.get(peer, 0) - time.monotonic()
            await asyncio.sleep(max(0, delay - FREE_FAILURES * FAILURE_SECONDS))
            if compare_digest(password, self._password) and user.strip().lower() in self._users:
                return True
            now = time.monotonic()
            self._delayed_until = {
                other: at for other, at in self._delayed_until.items() if at > now
            }
            self._delayed_until[peer] = self._delayed_until.get(peer, now) + FAILURE_SECONDS
        log.warning("login failed", peer=peer)  # not the user: people type passwords there
        return False
