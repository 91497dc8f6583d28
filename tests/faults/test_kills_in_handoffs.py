"""`kill -9` at each step of a chain, a schedule's run and a question between agents."""

import signal

import pytest

from tests.faults.rig import BUSY, some
from tests.rig.gateway import kind, text, tool, until
from tests.rig.model_api import ModelAPI
from tests.rig.parts import clean_environment

pytestmark = pytest.mark.parametrize("victim", ["local"], indirect=True)


def rest(victim):
    until(lambda: not victim.query(f"{BUSY} UNION ALL SELECT 1 FROM schedules WHERE run_now"))


def at_each_step(victim, begin, count):
    """Yields each round's number, once the gateway has died in it and come to rest again."""
    victim.start()
    rest(victim)
    victim.kill()
    starting = victim.start().steps
    begin(0)
    rest(victim)
    steps = victim.steps_since(starting)
    assert sum("turns" in step for step in steps) >= 2, steps
    stored = [step for step in steps if "turns" in step or "schedules" in step]
    for number, step in enumerate(some(stored, count), 1):
        victim.kill()
        victim.start(die_at=step)
        begin(number)
        assert victim.process.wait(60) == -signal.SIGKILL
        victim.start()
        rest(victim)
        assert not victim.processes()
        yield number


def replies(victim, mail):
    return [(each["X-Mailgate-Agent"], kind(each)) for each in victim.replies(mail)]


def test_in_a_chain(victim):
    mails = []

    def begin(number):
        mails.append(victim.send("one", f"@one then @two task {number} 0"))

    whole = [("one", "answer"), ("two", "answer")]
    for number in at_each_step(victim, begin, 2):
        assert replies(victim, mails[number]) in (
            whole,
            [("one", "failure")],
            [whole[0], ("two", "failure")],
        )
    runs = (victim.scratch / "runs").read_text().splitlines()
    assert len(runs) == len(set(runs))


def test_in_a_schedules_run(victim):
    schedule = {"cron": "0 0 29 2 *", "agent": "one", "prompt": "task 0 0", "command": "echo news"}
    victim.configure(schedules={"leap": schedule})
    for number in at_each_step(victim, lambda _: victim.run("schedules", "run", "leap"), 2):
        assert sum(mail["Subject"] == "leap" for mail in victim.inbox()) == 2 * number
        assert len((victim.scratch / "runs").read_text().splitlines()) <= 2 * number
        # A good run ends the count of failures, whose reset would rename the next round's step.
        victim.run("schedules", "run", "leap")
        rest(victim)


def test_in_a_question(victim):
    mails = []

    def begin(number):
        question = tool("mcp__mail__ask_agent", agent="two", text=f"task {number} 0")
        mails.append(victim.send("opus", question, subject=f"Number {number}"))

    with ModelAPI() as api:
        victim.env |= clean_environment(victim.scratch, api.url)
        victim.configure(agents={"opus": {"may_ask": ["two"]}}, max_turns=1)
        for number in at_each_step(victim, begin, 2):
            (reply,) = victim.replies(mails[number])
            assert f"did {number}" in text(reply) or "interrupted" in text(reply)
    runs = (victim.scratch / "runs").read_text().splitlines()
    assert len(runs) == len(set(runs))
