"""A provider's SMTP, IMAP and DNS failing. Nothing is lost, and no agent runs again."""

import time
from itertools import cycle

import pytest

from tests.faults.proxy import GREETING, Fault, Proxy
from tests.faults.rig import IMPATIENT, LONG, long_only, seeded
from tests.rig.gateway import kind, until
from tests.rig.provider import Provider

pytestmark = pytest.mark.timeout(900 if LONG else 180)

END_OF_MAIL = r"(\A|\n)\.\r\n\Z"
SMTP = (GREETING, r"\AEHLO", r"\AAUTH", r"\AMAIL", r"\ARCPT", r"\ADATA", END_OF_MAIL)
IMAP = (GREETING, "CAPABILITY", "AUTHENTICATE", " ID ", "EXAMINE", "RFC822.SIZE", "BODY.PEEK")
BREAKS = ("hang up", "reset", "stall")
DEADLINES = ("smtp.DEADLINE", "smtp.DATA_DEADLINE", "imap.DEADLINE", "watcher.SWEEP")
HASTY = IMPATIENT | {f"transports.mailbox.{name}": 1 for name in DEADLINES}

# This provider files sent mail itself, so the only IMAP connection is the watcher's.
one_imap_connection = pytest.mark.parametrize("mailbox", ["gmail"], indirect=True)


def proxied(mailbox, service, port):
    with Proxy(mailbox.provider, port) as proxy:
        mailbox.settings["mailbox"][service] = f"{service}s://127.0.0.1:{proxy.port}"
        mailbox.configure()
        yield proxy


@pytest.fixture
def smtp(mailbox):
    yield from proxied(mailbox, "smtp", mailbox.provider.smtps_port)


@pytest.fixture
def imap(mailbox):
    yield from proxied(mailbox, "imap", mailbox.provider.imaps_port)


def at_each(commands, ways, late=False):
    """Every command in every way; in a short run each in one way, and the ways in turn."""
    if LONG:
        return [Fault(command, how, late) for command in commands for how in ways]
    turns = cycle(seeded().sample(ways, len(ways)))
    return [Fault(command, next(turns), late) for command in commands]


def all_answered(figures):
    return figures["mails"] == figures["runs"] == figures["answer"]


def test_smtp_fails_at_each_command(mailbox, smtp):
    mailbox.constants = HASTY
    ledger = mailbox.start().ledger
    ways = (*BREAKS, "421 4.3.2 Shutting down", "451 4.3.0 Later", "554 5.7.1 No", "not SMTP")
    unconfirmed = at_each([END_OF_MAIL], BREAKS, late=True)
    faults = at_each(SMTP, ways) + unconfirmed
    for fault in faults:
        smtp.arm(fault)
        ledger.send()
        figures = ledger.check()
        assert smtp.fault is None and all_answered(figures), fault
    assert figures["repeats"] >= len(unconfirmed)  # the server had it, and could not say so
    print(len(faults), "faults:", figures)


@one_imap_connection
def test_imap_fails_at_each_command(mailbox, imap):
    mailbox.constants = HASTY
    ledger = mailbox.start().ledger
    faults = at_each((*IMAP, "IDLE", "DONE"), (*BREAKS, "* BYE Shutting down"))
    faults += at_each(IMAP[1:] if LONG else IMAP[-1:], BREAKS, late=True)
    for fault in faults:
        imap.arm(fault)
        ledger.send()
        until(lambda: imap.fault is None, fault)
        figures = ledger.check()
        assert all_answered(figures), fault
    print(len(faults), "faults:", figures)


def test_servers_are_killed_under_load(mailbox):
    mailbox.constants = IMPATIENT
    ledger, provider, chance = mailbox.start().ledger, mailbox.provider, seeded()
    for server in ["imap", "smtp"] * (25 if LONG else 1):
        for _ in range(4):
            ledger.send()
        time.sleep(chance.uniform(0, 0.2))
        getattr(provider, f"stop_{server}")()
        ledger.send()
        getattr(provider, f"start_{server}")()
    figures = ledger.check()
    assert all_answered(figures)
    print(figures)


def test_dns_is_down_across_a_restart(mailbox):
    mailbox.constants = IMPATIENT
    table, no_dns = mailbox.settings["mailbox"], mailbox.scratch / "no-dns"
    table |= {key: table[key].replace("127.0.0.1", "localhost") for key in ("imap", "smtp")}
    ledger = mailbox.configure().start().ledger
    ledger.send(takes="held")
    until(lambda: ledger.runs)
    no_dns.touch()
    mailbox.provider.dns.broken = True
    mailbox.release()
    until(lambda: "not sent yet" in mailbox.said)
    mailbox.kill()
    ledger.send()
    mailbox.start()
    until(lambda: "cannot read the mailbox" in mailbox.said)
    no_dns.unlink()  # the servers can be found, and the sender's key still cannot
    until(lambda: "DNS does not answer" in mailbox.said and len(ledger.owed()) == 1)
    assert len(ledger.runs) == 1
    mailbox.provider.dns.broken = False
    assert all_answered(ledger.check())


@long_only
def test_a_20_second_smtp_outage_with_the_real_pauses(mailbox):
    ledger = mailbox.start().ledger
    mailbox.provider.stop_smtp()
    for _ in range(10):
        ledger.send()
        time.sleep(2)
    assert len(ledger.owed()) == len(ledger.runs) == 10
    mailbox.provider.start_smtp()
    back = time.monotonic()
    figures = ledger.check()
    assert all_answered(figures)
    print(f"all sent {time.monotonic() - back:.1f} s after the outage:", figures)


@long_only
@one_imap_connection
def test_both_connections_go_silent_with_the_real_deadlines(mailbox, imap, smtp):
    imap.arm(Fault("IDLE", "stall", late=True))
    smtp.arm(Fault(r"\AMAIL", "stall"))
    ledger = mailbox.start().ledger
    until(lambda: imap.fault is None)
    ledger.send()
    sent = time.monotonic()
    assert all_answered(ledger.check(timeout=300)) and smtp.fault is None
    print(f"answered after {time.monotonic() - sent:.0f} s")


def test_shell_mail_for_a_transport_that_is_not_running_waits_for_the_restart(local):
    local.start()
    with Provider() as provider:
        del local.settings["local"]
        local.configure(mailbox=provider.settings())
        assert local.run("send", "one", "task 0 0").returncode == 0
        until(lambda: "restart it" in local.said)
        local.kill()
        local.start()
        assert kind(provider.wait_for(provider.owner)[0]) == "answer"
