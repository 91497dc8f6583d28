import asyncio
import os
import time
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate

import pytest

from mailgate.mail.parse.head import read_head
from mailgate.transports.base import JUNK, Refused, Wanted
from mailgate.transports.mailbox import account, imap, watcher
from tests.provider.conftest import ALIAS, NO_IDLE, until
from tests.rig.provider import Provider


def deliver(provider, subject, to=ALIAS, date=None, **options):
    raw = provider.mail(to, subject=subject, Date=formatdate(date))
    provider.deliver(raw, **options)


def set_up_earlier(gateway, seconds):
    for name, text in gateway.cursors.items():
        cursor = watcher.Cursor.load(text)
        gateway.cursors[name] = watcher.replace(cursor, set_up=cursor.set_up - seconds).dump()


@asynccontextmanager
async def tunnel(port):
    """A port that leads to `port`. Clearing the set that comes with it cuts links in silence."""
    links, writers = set(), []

    async def pump(reader, writer, link):
        with suppress(OSError):
            while data := await reader.read(65536):
                if link in links:
                    writer.write(data)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        links.add(writer)
        writers.extend((writer, far_writer))
        await asyncio.gather(pump(reader, far_writer, writer), pump(far_reader, writer, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    yield server.sockets[0].getsockname()[1], links
    for each in (server, *writers):
        each.close()


@pytest.mark.parametrize("scheme", ["imaps", "imap"])
async def test_idle_brings_new_mail_only_and_leaves_the_mailbox_as_found(
    gateway, scheme, monkeypatch
):
    monkeypatch.setattr(watcher, "POLL", 3600)
    with Provider() as provider:
        deliver(provider, "before set-up")
        port = getattr(provider, f"{scheme}_port")
        async with gateway.running(provider.settings(imap=f"{scheme}://localhost:{port}")):
            provider.deliver(provider.mail(ALIAS, sender="x@example.net"), folder="Junk")
            deliver(provider, "first")
            assert await gateway.subjects(1) == ["first"]
            await asyncio.sleep(0.1)  # into IDLE
            deliver(provider, "second", arrived_at=(arrived := int(time.time()) - 5))
            arrival = await gateway.next()
        assert (arrival.arrived_at, arrival.size) == (arrived, len(arrival.raw))
        assert arrival.raw == provider.raw_inbox(provider.account)[-1]
        assert [file.parent.name for file in provider.files(provider.account)] == ["new"] * 3
        assert gateway.arrivals.empty() and gateway.trouble is None


async def test_a_backlog_from_while_the_gateway_was_down_comes_once_and_in_order(gateway, provider):
    async with gateway.running(provider.settings()):
        deliver(provider, "seen")
        await gateway.next()
    for number in range(1500):  # more lines than aioimaplib can recurse through
        provider.store(f"Subject: {number}\r\n\r\nText\r\n".encode(), ALIAS)
    async with gateway.running(provider.settings()):
        assert await gateway.subjects(1500) == list(map(str, range(1500)))


async def test_an_outage_is_reported_and_only_delays(gateway, provider):
    async with gateway.running(provider.settings()):
        provider.stop_imap()
        deliver(provider, "during")
        await until(lambda: "connection refused" in (gateway.trouble or ""))
        provider.start_imap()
        assert await gateway.subjects(1) == ["during"]
        await until(lambda: gateway.trouble is None)


async def test_a_first_start_during_an_outage_loses_nothing_sent_after_it(gateway, provider):
    deliver(provider, "before set-up")
    provider.stop_imap()
    async with gateway.running(provider.settings()):
        assert "connection refused" in gateway.trouble
        deliver(provider, "after", date=time.time() + 1, arrived_at=time.time() + 1)
        provider.start_imap()
        assert await gateway.subjects(1) == ["after"]


async def test_start_does_not_wait_for_a_server_that_never_greets(gateway, provider, monkeypatch):
    monkeypatch.setattr(account, "FIRST_START", 0.05)
    monkeypatch.setattr(imap, "DEADLINE", 0.3)
    async with gateway.running(provider.settings(imap=f"imap://localhost:{provider.imaps_port}")):
        assert gateway.trouble is None
        await until(lambda: "implicit TLS takes imaps://" in (gateway.trouble or ""))


async def test_a_connection_cut_in_silence_is_replaced(gateway, monkeypatch):
    monkeypatch.setattr(watcher, "SWEEP", 0.1)
    with Provider() as provider:
        async with gateway.running(provider.settings()):
            pass  # set-up, which on a busy machine may need longer than the deadline below
        monkeypatch.setattr(imap, "DEADLINE", 0.5)
        async with (
            tunnel(provider.imaps_port) as (port, links),
            gateway.running(provider.settings(imap=f"imaps://127.0.0.1:{port}")),
        ):
            deliver(provider, "connected")
            assert await gateway.subjects(1) == ["connected"]
            links.clear()
            deliver(provider, "unannounced")
            assert await gateway.subjects(1) == ["unannounced"]
            assert links


async def test_a_full_disk_holds_the_cursor(gateway, provider):
    async with gateway.running(provider.settings()):
        gateway.full = True
        deliver(provider, "one")
        deliver(provider, "two")
        await until(lambda: gateway.trouble == "the disk is full")
        await asyncio.sleep(0.4)  # for more attempts than a mail that cannot be read is given
        gateway.full = False
        assert await gateway.subjects(2) == ["one", "two"]


async def test_a_uidvalidity_reset_brings_the_gap_and_nothing_old(gateway, provider):
    now = time.time()
    deliver(provider, "before set-up", date=now - 200, arrived_at=now - 200)
    deliver(provider, "restored with a new arrival time", date=now - 200)
    async with gateway.running(provider.settings()):
        set_up_earlier(gateway, 100)
        deliver(provider, "earlier", date=now - 60, arrived_at=now - 60)
        deliver(provider, "last", date=now - 50, arrived_at=now - 50)
        await gateway.subjects(2)
    deliver(provider, "in the gap")
    provider.reset_uids()
    async with gateway.running(provider.settings()):
        assert await gateway.subjects(2) == ["last", "in the gap"]
        deliver(provider, "after")
        assert await gateway.subjects(1) == ["after"]


@pytest.mark.parametrize("ours, senders", [(0, 0), (300, 0), (0, -300), (-7200, 0), (0, 7200)])
async def test_no_wrong_clock_mixes_up_old_and_new_mail_at_a_reset(
    gateway, provider, ours, senders
):
    deliver(provider, "just before set-up", date=time.time() + senders)
    async with gateway.running(provider.settings()):
        set_up_earlier(gateway, -ours)
    deliver(provider, "just after", date=time.time() + senders)
    provider.reset_uids()
    async with gateway.running(provider.settings()):
        deliver(provider, "later")
        arrival = await gateway.next()
        assert b"just after" in arrival.raw and arrival.folder == "INBOX"
        assert await gateway.subjects(1) == ["later"]


@pytest.mark.parametrize("renewed", [False, True])
async def test_old_mail_that_only_a_restore_brings_is_refused(gateway, provider, renewed):
    async with gateway.running(provider.settings()):
        pass
    sent = time.time() - 7200
    old = provider.mail(ALIAS, Date=formatdate(sent))
    provider.from_owner(old, arrived_at=None if renewed else sent)
    provider.reset_uids()
    async with gateway.running(provider.settings()) as account:
        with pytest.raises(Refused, match="before-set-up"):
            await gateway.proof(account)


async def test_old_mail_beyond_that_known_by_header_stays_old(gateway, provider, monkeypatch):
    monkeypatch.setattr(watcher, "MAX_FOUND", 2)
    for age in (400, 300, 200, 100):
        deliver(provider, "old", date=time.time() - age, arrived_at=time.time() - age)
    async with gateway.running(provider.settings()):
        pass
    deliver(provider, "new")
    provider.reset_uids()
    async with gateway.running(provider.settings()):
        assert await gateway.subjects(1) == ["new"]


async def test_mail_from_before_set_up_does_not_run_when_moved_to_the_inbox(gateway, provider):
    deliver(provider, "there at set-up")
    async with gateway.running(provider.settings()) as account:
        provider.from_owner(provider.mail(ALIAS), arrived_at=time.time() - 3600)
        with pytest.raises(Refused, match="before-set-up"):
            await gateway.proof(account)


async def test_a_clock_that_was_fast_at_set_up_costs_no_mail(gateway, provider):
    deliver(provider, "there at set-up")
    async with gateway.running(provider.settings()) as account:
        set_up_earlier(gateway, -7200)
        provider.from_owner(provider.mail(ALIAS))
        assert (await gateway.proof(account)).method == "dkim"


async def test_oversized_mail_comes_as_its_header(gateway, provider, monkeypatch):
    monkeypatch.setattr(watcher, "MAX_SIZE", 5000)
    raw = provider.mail(ALIAS, "line\n" * 2000)
    async with gateway.running(provider.settings()):
        provider.store(raw, ALIAS)
        arrival = await gateway.next()
    assert (arrival.raw, arrival.size) == (raw[: raw.index(b"\r\n\r\n") + 4], len(raw))


async def test_a_mail_that_the_server_cannot_read_blocks_no_other_and_is_not_lost(
    gateway, provider, monkeypatch
):
    monkeypatch.setattr(watcher, "SWEEP", 0.2)
    async with gateway.running(provider.settings()):
        pass
    deliver(provider, "damaged")
    deliver(provider, "sound")
    file = provider.files(provider.account)[0]
    size = file.stat().st_size
    file = file.rename(f"{file},S={size},W={size}")  # so that Dovecot can list it unread
    os.chmod(file, 0)
    async with gateway.running(provider.settings()):
        assert await gateway.subjects(1) == ["sound"]
        await until(lambda: "will not send 1 of the mails" in (gateway.trouble or ""))
        os.chmod(file, 0o644)
        assert await gateway.subjects(1) == ["damaged"]
        await until(lambda: gateway.trouble is None)


async def test_mail_filed_by_its_plus_tag_is_found(gateway, monkeypatch):
    monkeypatch.setattr(watcher, "SWEEP", 0.05)
    with Provider("fastmail", imap_settings=NO_IDLE) as provider:
        provider.create_folder(provider.account, "Opus")
        deliver(provider, "before set-up")
        async with gateway.running(provider.settings()):
            await until(lambda: len(gateway.cursors) == 3)
            deliver(provider, "filed by hand", to=provider.account, folder="Opus")
            deliver(provider, "junk", to="bot+spam@example.com")
            assert (await gateway.next()).folder == JUNK
            deliver(provider, "filed by its tag")
            assert await gateway.subjects(1) == ["filed by its tag"]
            deliver(provider, "inbox", to="bot+haiku@example.com")
            assert await gateway.subjects(1) == ["inbox"]
        assert len(provider.inbox(provider.account, "Opus")) == 3


async def test_mail_in_a_tags_folder_is_found_without_list_status(gateway, monkeypatch):
    monkeypatch.setattr(watcher, "SWEEP", 0.05)
    with Provider(imap_settings="imap_capability = IMAP4rev1\n") as provider:
        provider.create_folder(provider.account, "Opus")
        async with gateway.running(provider.settings()):
            await until(lambda: any(name.endswith(" Opus") for name in gateway.cursors))
            provider.deliver(provider.mail(ALIAS, subject="Filed"), folder="Opus")
            assert await gateway.subjects(1) == ["Filed"]


async def test_the_body_of_unwanted_mail_is_not_fetched(gateway, provider, monkeypatch):
    read, bodies = imap.Connection.read, []

    async def noting(connection, uid, *, header_only):
        raw = await read(connection, uid, header_only=header_only)
        if not header_only:
            bodies.append(raw)
        return raw

    async def wants(raw):
        return Wanted[read_head(raw).subject]

    monkeypatch.setattr(imap.Connection, "read", noting)
    gateway.wants = wants
    async with gateway.running(provider.settings()):
        for subject in ("NOTHING", "HEADER", "WHOLE"):
            provider.deliver(provider.mail(ALIAS, subject=subject))
        assert await gateway.subjects(2) == ["HEADER", "WHOLE"]
    assert [read_head(raw).subject for raw in bodies] == ["WHOLE"]
