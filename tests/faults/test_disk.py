"""A full disk: a small tmpfs where we may mount one, and otherwise a limit on the size of files."""

import errno
import resource
import signal
import smtplib
import subprocess
import time

import pytest

from mailgate.store.notify import Notifier
from mailgate.store.spool import INLINE
from tests.faults.rig import IMPATIENT, long_only, mailbox_if_wide, needs_prlimit
from tests.rig.gateway import until
from tests.rig.length import wide
from tests.rig.parts import program

pytestmark = needs_prlimit


class Tmpfs:
    launcher = ()

    def __init__(self, victim):
        self._filler = victim.home / "filler"

    def fill(self):
        with self._filler.open("ab", buffering=0) as file, pytest.raises(OSError) as error:
            for _ in range(10_000):  # more than it holds, and still no danger to a real disk
                file.write(bytes(4096))
        assert error.value.errno == errno.ENOSPC

    def free(self):
        self._filler.unlink()


class Limit:
    def __init__(self, victim):
        self._victim = victim
        self.launcher = (program("prlimit", "util-linux"), "--fsize=0:")

    def fill(self):
        self._set(0)

    def free(self):
        self._set(resource.RLIM_INFINITY)

    def _set(self, size):
        if self._victim.process.poll() is None:
            limits = (size, resource.RLIM_INFINITY)
            resource.prlimit(self._victim.process.pid, resource.RLIMIT_FSIZE, limits)


@pytest.fixture(params=["tmpfs", pytest.param("limit", marks=long_only)])
def disk(request, victim):
    victim.constants = IMPATIENT
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "tmpfs", victim.home]
    if request.param == "limit" or subprocess.run(mount, capture_output=True).returncode:
        yield Limit(victim)
        return
    try:
        victim.configure()
        yield Tmpfs(victim)
    finally:
        subprocess.run(["umount", "--lazy", victim.home], check=True)


def many_retries():
    time.sleep(1)


def test_nothing_is_taken_or_started_and_a_finished_answer_waits(victim, disk):
    ledger = victim.configure(max_turns=1).start().ledger
    ledger.check()
    ledger.send(takes="held")
    ledger.send()
    until(lambda: ledger.runs and len(victim.query("SELECT id FROM jobs")) == 2)
    cursors = victim.query("SELECT * FROM cursors WHERE name LIKE '% INBOX'")
    disk.fill()
    for size in (0, INLINE):
        mail = ledger.send(attachment=size)
        if not victim.provider:
            with pytest.raises(smtplib.SMTPDataError, match=r"451.*disk full"):
                victim.submit(mail)
    victim.release()
    until(lambda: not victim.processes())
    many_retries()
    assert victim.query("SELECT * FROM cursors WHERE name LIKE '% INBOX'") == cursors
    assert ledger.runs == ["0 one"] and len(ledger.owed()) == 4
    disk.free()
    assert ledger.check() == {"mails": 4, "runs": 4, "answer": 4, "repeats": 0}
    assert len(list(victim.home.glob("spool/*"))) == 1


@mailbox_if_wide
@pytest.mark.parametrize("how", [wide(signal.SIGTERM), signal.SIGKILL])
def test_a_finished_answer_outlives_a_stop_on_a_full_disk(victim, disk, how):
    if isinstance(disk, Limit):
        pytest.skip("a limit on the size of files also forbids writing over one")
    ledger = victim.start().ledger
    ledger.check()
    ledger.send(takes="held")
    until(lambda: ledger.runs)
    disk.fill()
    victim.release()
    until(lambda: any((victim.home / "reserve").read_bytes()[:4]), "the answer to be kept")
    victim.stop(how)
    disk.free()
    victim.start()
    assert ledger.check() == {"mails": 1, "runs": 1, "answer": 1, "repeats": 0}


@mailbox_if_wide
def test_a_turn_whose_start_cannot_be_stored_does_not_run(victim, disk):
    ledger = victim.configure(max_turns=1).start().ledger
    ledger.check()
    ledger.send(takes="held")
    ledger.send()
    until(lambda: ledger.runs and len(victim.query("SELECT id FROM jobs")) == 2)
    config = victim.home / "config.toml"
    (roomier := victim.home / "roomier").write_text(
        config.read_text().replace("max_turns = 1", "max_turns = 2")
    )
    disk.fill()
    roomier.rename(config)
    disk.fill()
    Notifier(victim.home / "pipes").broadcast()
    many_retries()
    assert ledger.runs == ["0 one"]
    disk.free()
    until(lambda: len(ledger.runs) == 2)
    victim.release()
    assert ledger.check()["answer"] == 2


@pytest.mark.parametrize("victim", ["mailbox"], indirect=True)
@pytest.mark.parametrize("refusals", [[], ["554 5.7.1 No"]])
def test_a_send_that_cannot_be_recorded_is_not_repeated(victim, disk, refusals):
    ledger, provider = victim.start().ledger, victim.provider
    provider.refuse_data, accept, tries = list(refusals), provider.handle_DATA, []

    async def fill_and_accept(*arguments):
        tries.append(None if tries else disk.fill())
        return await accept(*arguments)

    provider.handle_DATA = fill_and_accept
    ledger.send()
    until(lambda: tries)
    many_retries()
    assert len(tries) == 1
    disk.free()
    assert ledger.check() == {"mails": 1, "runs": 1, "answer": 1, "repeats": 0}


@mailbox_if_wide
@pytest.mark.parametrize("crashed", [True, pytest.param(False, marks=long_only)])
def test_a_start_on_a_full_disk_is_explained_and_harms_nothing(victim, disk, crashed):
    ledger = victim.start().ledger
    ledger.send(takes="held")
    until(lambda: ledger.runs)
    victim.stop(signal.SIGKILL if crashed else signal.SIGTERM)
    disk.fill()
    victim.program = [*disk.launcher, *victim.program]
    with victim.spawn("serve", stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as serve:
        try:
            lines = map(bytes.decode, serve.stdout)
            said = next((line for line in lines if " full" in line or "is ready" in line), "")
            serve.terminate()  # it may wait for space, and must still obey
            serve.wait(30)
        finally:
            serve.kill()
    assert str(victim.home) in said and " disk " in said, said
    disk.free()
    victim.start().ledger.send()
    assert ledger.check()["runs"] == 2
