"""`kill -9` at every step of a mail's way, of recovery and of the first start, and at random."""

import re
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from mailgate.store.spool import INLINE
from tests.faults.rig import LONG, SEED, Ledger, long_only, mailbox_if_wide, seeded, some
from tests.rig.gateway import until
from tests.rig.length import WIDE

pytestmark = pytest.mark.timeout(3600 if LONG else 180)

KILLS, ROUND = (1000, 25) if LONG else (10, 10)
BACKLOG = 12  # replies that are owed at any time under load


def dies(victim, step):
    assert victim.process.wait(60) == -signal.SIGKILL and victim.steps[-1] == step


def has(steps, *words):
    return all(any(word in step for step in steps) for word in words)


@pytest.mark.parametrize("attachment", [0, pytest.param(INLINE, marks=long_only)])
def test_at_every_step_of_a_mail(victim, attachment):
    ledger, outcomes = victim.ledger, Counter()
    victim.start().ledger.check()
    victim.kill()
    starting = victim.start().steps
    ledger.send(attachment=attachment)
    ledger.check()
    steps = victim.steps_since(starting)
    assert has(
        steps, "to arrivals", "to jobs, sessions, stamp, turns", "spawn", "send", "to outbox"
    ), steps
    if not WIDE:  # the steps at which it could be lost, run twice or be sent twice
        steps = [step for step in steps if re.search("arrivals|turns|spawn|send", step)]
    for step in steps:
        victim.kill()
        victim.start(die_at=step)
        mail = ledger.send(attachment=attachment)
        dies(victim, step)
        figures = victim.start().ledger.check()
        outcomes[ledger.outcome(mail)] += 1
    assert set(outcomes) == {"answer", "failure"}
    assert figures["repeats"] or not victim.provider
    print(len(steps), "steps:", figures)


@mailbox_if_wide
def test_at_every_step_of_recovery(victim):
    ledger = victim.start().ledger

    def crash_in_a_turn():
        runs, mail = len(ledger.runs), ledger.send(takes=600)
        until(lambda: len(ledger.runs) > runs and len(victim.processes()) == 3, "the turn")
        victim.kill()
        return mail

    crash_in_a_turn()
    victim.start().ledger.check()
    steps = victim.steps_since()
    assert has(steps, "signal", "outbox, sessions, turns", "send"), steps
    steps = [step for step in steps if LONG or "turns" in step or "signal #1" in step]
    for step in steps:
        mail = crash_in_a_turn()
        dies(victim.launch(die_at=step), step)
        figures = victim.start().ledger.check()
        assert ledger.outcome(mail) == "failure"
    print(len(steps), "steps:", figures)


@mailbox_if_wide
def test_at_every_step_of_the_first_start(victim):
    victim.start().ledger.check()
    # How often a cursor moves after the first time depends on the moment.
    steps = some([s for s in victim.steps if "to cursors" not in s or s.endswith("#1")], 2)
    second = 1 if victim.provider else 0  # by which IMAP tells mail from before set-up
    for step in steps:
        victim.kill()
        shutil.rmtree(victim.home)
        (victim.scratch / "runs").unlink(missing_ok=True)
        time.sleep(second)
        dies(victim.configure().launch(die_at=step), step)
        time.sleep(second)
        ledger = victim.ledger = Ledger(victim.start())
        mail = ledger.send()
        ledger.check()
        assert ledger.outcome(mail) == "answer" and len(ledger.runs) == 1
        assert victim.provider or len(list(victim.home.glob("maildir/new/*"))) == 2  # one welcome
    print(len(steps), "steps")


def load(ledger, chance, opening, over):
    """New threads, follow-ups, two agents at once and large mail, as fast as they are answered."""
    follow_ups = 10  # so that References can name all that one turn takes
    while not over.wait(0.01):
        if len(ledger.owed()) < BACKLOG:
            takes, shape = chance.choice((0, 0, 0, 0.02, 0.1)), chance.random()
            if shape < 0.15 and (follow_ups := follow_ups - 1) >= 0:
                ledger.write(takes=takes, answering=opening)
            else:
                agents = ("one", "two") if shape > 0.8 else ("one",)
                ledger.write(agents, takes, attachment=INLINE * (chance.random() < 0.05))
        ledger.offer()


@mailbox_if_wide
def test_at_random_moments_under_load(victim):
    ledger, moments, mails, early = victim.ledger, seeded(), seeded(), 0
    for _ in range(KILLS // ROUND):
        began = time.monotonic()
        victim.start()
        start_up, over = min(time.monotonic() - began, 0.3), threading.Event()
        opening = ledger.send()
        ledger.check()
        victim.kill()
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(load, ledger, mails, opening, over)
            try:
                for _ in range(ROUND):
                    if moments.random() < 0.2:
                        victim.launch()
                        time.sleep(moments.uniform(0, start_up))
                    else:
                        victim.start()
                        time.sleep(moments.uniform(0, 0.3))
                    assert victim.stop(signal.SIGKILL) == -signal.SIGKILL, victim.said
                    early += not victim.ready
            finally:
                over.set()
            loading.result()
        figures = victim.start().ledger.check()
        victim.kill()
    assert victim.start().query("PRAGMA integrity_check") == [("ok",)]
    assert figures["mails"] > KILLS // ROUND
    print(f"seed {SEED}, {KILLS} kills, {early} of them during start-up:", figures)
