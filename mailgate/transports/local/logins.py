"""The one account, and the brake on guessing its password that SMTP and IMAP share.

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
        self._paid_at: dict[str, float] = {}  # when an address has served all its delays
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def check(self, peer: str, user: bytes, password: bytes) -> bool:
        async with self._queues.setdefault(peer, asyncio.Lock()):
            debt = self._paid_at.get(peer, 0) - time.monotonic()
            await asyncio.sleep(max(0, debt - FREE_FAILURES * FAILURE_SECONDS))
            if compare_digest(password, self._password) and user.strip().lower() in self._users:
                return True
            now = time.monotonic()
            self._paid_at = {other: at for other, at in self._paid_at.items() if at > now}
            self._paid_at[peer] = self._paid_at.get(peer, now) + FAILURE_SECONDS
        log.warning("login failed", peer=peer)  # not the user: people type passwords there
        return False
