import asyncio
import inspect
import time
from contextlib import asynccontextmanager

import pytest

from mailgate.config.home import Home
from mailgate.config.mailbox import Mailbox
from mailgate.mail.parse.head import read_head
from mailgate.transports.base import Outgoing, Temporary
from mailgate.transports.mailbox import watcher
from mailgate.transports.mailbox.account import Account
from mailgate.transports.mailbox.checks import MemoryIntake
from tests.rig.provider import Provider

ALIAS = "bot+opus@example.com"
SECRET = "s3cret-of-owner"
# Dovecot holds news for half a second in IDLE, so tests that are not about IDLE poll.
NO_IDLE = "imap_capability = IMAP4rev1 LIST-STATUS SPECIAL-USE\n"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run `async def` tests."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    names = inspect.signature(test).parameters
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in names}))
    return True


class Gateway(MemoryIntake):
    """The gateway's side, in memory, with a disk that can fill."""

    def __init__(self, home):
        super().__init__()
        self.home, self.markers, self.full = home, set(), False

    def move_cursor(self, name, value):
        if self.full:
            raise Temporary("the disk is full")
        super().move_cursor(name, value)

    def knows(self, ids):
        return bool(self.markers & set(ids))

    @asynccontextmanager
    async def running(self, table):
        account = Account(Mailbox.model_validate(table), self.home)
        await account.start(self)
        try:
            yield account
        finally:
            await account.stop()

    async def next(self):
        return await asyncio.wait_for(self.arrivals.get(), 30)

    async def subjects(self, count):
        return [read_head((await self.next()).raw).subject for _ in range(count)]

    async def proof(self, account):
        arrival = await self.next()
        return await account.prove(arrival, read_head(arrival.raw))


async def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


def outgoing(raw, *recipients):
    return Outgoing(read_head(raw).message_id, recipients or (Provider.owner,), raw)


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.setenv("OWNER_SECRET", SECRET)
    monkeypatch.setattr(watcher, "POLL", 0.02)
    monkeypatch.setattr(watcher, "RETRY", (0.02, 0.1))
    monkeypatch.setattr(watcher, "RETRY_LOGIN", (0.02, 0.1))
    return Gateway(Home(tmp_path))


@pytest.fixture
def provider():
    with Provider(imap_settings=NO_IDLE) as started:
        yield started
