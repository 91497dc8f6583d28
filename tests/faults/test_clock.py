"""The time of day jumps, for the gateway alone, by libfaketime."""

import time
from pathlib import Path

import pytest

from tests.faults.rig import IMPATIENT, long_only, mailbox_if_wide
from tests.rig.gateway import until
from tests.rig.parts import missing

HOUR, DAY = 3600, 86400


@pytest.fixture
def set_clock(victim):
    found = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    if not found:
        missing("libfaketime is not installed (Debian package libfaketime)")
    file = victim.scratch / "clock"
    victim.constants = IMPATIENT
    victim.env |= {
        "LD_PRELOAD": str(found[0]),
        "FAKETIME_TIMESTAMP_FILE": str(file),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "NO_FAKE_STAT": "1",
    }

    def set_clock(offset):
        file.with_suffix(".new").write_text(f"{offset:+}\n")
        file.with_suffix(".new").rename(file)

    set_clock(0)
    return set_clock


@mailbox_if_wide
def test_jumps_end_no_turn_and_lose_no_mail(victim, set_clock):
    ledger = victim.start().ledger
    running = ledger.send(takes="held")
    until(lambda: ledger.runs)
    for offset in (2 * HOUR, -20 * HOUR, 2 * DAY, 0):  # within the certificate's days
        set_clock(offset)
        mail = ledger.send()
        (answer,) = victim.replies(mail)
        assert round((answer["Date"].datetime.timestamp() - time.time()) / HOUR) == offset / HOUR
    victim.release()
    assert ledger.check()["answer"] == 5 and ledger.outcome(running) == "answer"


@mailbox_if_wide
@pytest.mark.parametrize("offset", [400 * DAY, pytest.param(-400 * DAY, marks=long_only)])
def test_a_restart_in_another_year_keeps_waiting_mail_and_its_files(victim, set_clock, offset):
    ledger = victim.configure(max_turns=1).start().ledger
    cut_off, waiting = ledger.send(takes=600), ledger.send(attachment=10**6)
    until(lambda: ledger.runs and len(victim.query("SELECT id FROM jobs")) == 2)
    victim.kill()
    set_clock(offset)
    victim.start()
    # Mail that is not too old waits for a provider's Sent folder, and so for a valid certificate.
    state = "running" if victim.provider and offset < 0 else "queued"
    until(lambda: not victim.query(f"SELECT 1 FROM jobs WHERE state = '{state}'"))
    set_clock(0)  # until now no certificate was valid
    ledger.check()
    assert ledger.outcome(cut_off) == "failure"
    assert ledger.outcome(waiting) == ("notice" if offset > 0 else "answer")  # too old to run
    files = victim.home.glob("threads/*/attachments/*/[!.]*")
    assert [file.stat().st_size for file in files] == [10**6]


@pytest.mark.parametrize("victim", ["mailbox"], indirect=True)
def test_a_clock_that_is_fast_at_set_up_loses_no_mail(victim, set_clock):
    set_clock(2 * HOUR)
    ledger = victim.start().ledger
    ledger.send()
    ledger.check(timeout=20)
    set_clock(0)
    ledger.send()
    ledger.check(timeout=20)
