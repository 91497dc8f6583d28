"""Seeded random lives of a gateway. STATES_SEEDS=500 runs more of them."""

import os
import random
import re
import string
from collections import Counter
from contextlib import ExitStack, suppress
from functools import cache

import pytest

from mailgate.gateway.api import handovers, live
from mailgate.gateway.api.client import Declined
from mailgate.gateway.work import items
from mailgate.gateway.work.blockers import blockers
from mailgate.gateway.work.scheduler import QUIET_SECONDS, RECHECK_SECONDS
from mailgate.store.jobs import Executor, JobState, Origin
from mailgate.store.live_sessions import LiveRevision
from tests.core.world import DAY
from tests.rig.gateway import kind, text
from tests.rig.length import WIDE

SEEDS, STEPS = int(os.environ.get("STATES_SEEDS", 8 if WIDE else 1)), 50
FIRST_ROBOT = 10_000  # the number of the first task in a robot's mail


class Life:
    def __init__(self, world, seed):
        self.world, self.chance = world, random.Random(seed)
        self.terminals = ExitStack()
        self.retries, self.yeses = [], Counter()  # the former has the numbers of the mails
        self.steps, self.robots = [], []

    def ours(self, *kinds):
        """One of our latest mails; if there is one, of these kinds."""
        inbox = self.world.inbox[-12:]
        return self.chance.choice([each for each in inbox if kind(each) in kinds] or inbox)

    def task(self):
        orders = ("answer", "answer", "ask", "ask", "fail", "hang", "consult", "consult", "daily")
        self.world.when_asked = self.chance.choice(orders)
        return f"task {len(self.world.mails)} {self.chance.choice(orders)}"

    def age(self):
        return 4 * DAY if self.chance.random() < 0.08 else 0

    @cache  # noqa: B019
    def thread_of(self, number):
        if number >= FIRST_ROBOT:
            sql = "SELECT thread_id FROM messages WHERE instr(forwarded, ?) AND kind = 'mail'"
            return self.world.store.messages._db.value(sql, f"task {number} ")
        return self.world.store.messages.find(f"<{number}@example.org>", "local").thread_id

    # The steps.

    def new_mail(self):
        to = self.chance.choice(("one", "two", "one two", "desk"))
        chain = self.chance.choice(("", "", "", "@one then @two\n"))
        self.world.submit(to, chain + self.task(), age=self.age())

    def reply(self):
        self.world.submit(self.ours(), self.task(), age=self.age())

    def command(self):
        usual = ("/stop", "/retry", "/retry", "/status", "/undo", "/merge", "/log", "/compact")
        with_words = (f"{name}\n{self.task()}" for name in ("/stop", "/fork"))
        command = self.chance.choice((*usual, *with_words))
        if command == "/retry":
            self.retries.append(len(self.world.mails))
        self.world.submit(self.ours(), command, age=self.age())

    def verdict(self):
        request = self.ours("approval")
        verdict = self.chance.choice(
            ("yes", "yes", "always", "no", f"yes\nbut only on {self.word()}")
        )
        self.yeses[text(request)] += verdict in ("yes", "always")
        self.world.submit(request, verdict, age=self.age())

    def robot(self):
        """A burst of mails for a trigger. They may pass for replies that command or approve."""
        chance, subject = self.chance, self.chance.choice(("Build", "Alert", self.word()))
        for _ in range(chance.choice((1, 1, 3))):
            first = chance.choice(("", "yes\n", "/retry\n", "/stop\n", "@two\n"))
            order = chance.choice(("answer", "answer", "ask", "fail", "hang"))
            body = f"{first}task {FIRST_ROBOT + len(self.robots)} {order}"
            to = chance.choice(("one", self.ours("approval")))
            self.robots.append(self.world.robot(body, to=to, subject=subject, age=self.age()))

    def limit(self):
        until = self.chance.choice((None, 0, self.world.now + 600, self.world.now + 5 * DAY))
        self.world.limits[self.chance.choice(("one", "two"))] = until

    def edit_config(self):
        chance, agents = self.chance, dict(self.world.settings["agents"])
        agents["two"] = {
            "backend": "fake",
            "model": "two",
            "may_ask": ["one"],
            "access": chance.choice(("read", "edit")),
        }
        if chance.random() < 0.2:
            del agents["two"]
        budget = chance.choice(({}, {}, {"day": 2}, {"unattended": 0.5}))
        self.world.configure(agents=agents, budget=budget, max_turns=chance.choice((1, 2, 4)))
        self.world.post.turns_per_hour = chance.choice((None, None, 3))

    def release(self):
        self.world.release()

    def days_pass(self):
        self.world.wait(self.chance.choice((1, 4, 8, 40)) * DAY)

    def restart(self):
        self.chance.choice((self.world.stop, self.world.kill))()
        self.world.now += self.chance.choice((0, 0, 4 * DAY))
        self.world.start()

    def terminal(self):
        self.terminals.close()
        if self.chance.random() < 0.5:
            with suppress(Declined):
                thread = self.chance.randint(1, 4)
                self.terminals.enter_context(handovers.holding(self.world.client, thread))

    def live_session(self):
        store = self.world.client.store
        items.fetch(store, "desk", LiveRevision())
        if self.chance.random() < 0.6:
            running = store.jobs.running(Executor.LIVE)
            todo = (each for job in running for each in store.comments.open_in(job.id))
            live.report(
                self.world.client, [live.Report(str(c.id), c.generation, True, "") for c in todo]
            )

    def step(self):
        """A few things at once, then as long as a sender may be left without a word."""
        mails = [self.new_mail, self.robot, *[self.reply, self.command, self.verdict] * 3]
        others = (self.limit, self.edit_config, self.days_pass, self.restart, self.terminal)
        for _ in range(self.chance.choice((1, 1, 2, 3))):
            step = self.chance.choice(
                [*mails, *others, self.release, self.release, self.live_session]
            )
            self.steps.append(step.__name__)
            step()
        self.world.settle().wait(RECHECK_SECONDS + 1).wait(QUIET_SECONDS + 1).wait(
            RECHECK_SECONDS + 1
        )

    def revives(self, mail):
        """Whether plain replies get an answer. One may share its turn with a mail that fails."""
        for _ in range(4):
            words = " ".join(self.word() for _ in range(5))
            reply = self.world.send(mail, words)
            for _ in range(3):
                self.world.release().wait(RECHECK_SECONDS + 1)
            if "answer" in map(kind, self.world.replies(reply)):
                return True
        return False

    def word(self):
        return "".join(self.chance.choices(string.ascii_lowercase, k=6))

    def was_warned(self, mail):
        """Whether it is past the rate limit, of which its sender was told in the hour before."""
        store = self.world.store
        queued = store.arrivals.get(store.messages.find(mail["Message-ID"], "local").arrival_id)
        notices = (each for each in self.world.inbox if "turns an hour" in text(each))
        ages = (queued.decided_at - self.written_at(each) for each in notices)
        return queued.rule == "rate-limit" and any(0 < age < 3600 for age in ages)

    def written_at(self, mail):
        return self.world.store.messages.find(mail["Message-ID"], "local").at

    def check(self):
        world, store = self.world, self.world.store
        situation, unfinished = world.gateway._scheduler.situation(), store.jobs.unfinished()
        assert not store.arrivals.undecided() and not store.outbox.all()
        for job in unfinished:
            if job.state is JobState.QUEUED and job.executor is not Executor.LIVE:
                assert list(blockers(job, situation)), f"{job} waits for nothing"
                assert job.told or job.origin is not Origin.PERSON, (
                    f"the sender was not told why {job} waits"
                )
        for turn in store.turns.unmailed():
            thread = turn.thread_id
            assert store.jobs.unfinished_in(thread) or store.approvals.open_in(thread), turn
        runs = Counter(
            store.threads.subject(job.thread_id)
            for job in unfinished
            if job.origin is Origin.SCHEDULE
        )
        assert all(count == 1 for count in runs.values()), "a schedule's runs overlap"
        at_work = {store.messages.get(job.message_id).header_id for job in unfinished}
        for mail in (each for each in world.mails if not world.replies(each)):
            if mail["Message-ID"] in at_work or text(mail).strip() == "/retry":
                continue  # a `/retry` may be answered by the answer to the mail that it is for
            assert self.was_warned(mail), f"no reply to {mail}"
        for (number, _), count in world.runs.items():
            asked = sum(
                self.thread_of(each) == self.thread_of(number)
                for each in self.retries
                if each > number or number >= FIRST_ROBOT
            )
            assert count <= 1 + asked, f"task {number} ran again unasked"
        for spec in world.specs:
            numbers = map(int, re.findall(r"^task (\d+)", spec.prompt, re.M))
            assert all((each >= FIRST_ROBOT) == spec.untrusted for each in numbers), spec.prompt
            assert not (spec.untrusted and spec.agent.writes)
        lanes = "SELECT 1 FROM jobs j JOIN turns t ON t.id = turn_id WHERE j.origin != t.origin"
        assert not store.jobs._db.value(f"{lanes} OR j.restriction != t.restriction")
        for command, count in world.approved.items():
            assert count == 1, f"{command} ran twice"
            assert any(f"{command}\n" in request for request in +self.yeses), (
                f"{command} had no yes"
            )


@pytest.mark.parametrize("seed", range(SEEDS))
def test_whatever_happens_mail_is_answered_once_and_no_thread_dies(world, seed):
    life, agents = Life(world, seed), world.settings["agents"]
    agents["one"]["backend"] = "steerable"
    agents["one"]["access"] = "edit"
    world.add_trigger(turns_per_day=3)
    world.configure(schedules={"nightly": {"cron": "0 3 * * *", "agent": "one", "prompt": "Look."}})
    live.listen(world.client, "desk", {"kind": "other", "target": "", "cwd": "/"})
    world.start().ask("one two", "/status")
    for _ in range(STEPS):
        life.step()
        life.check()

    life.terminals.close()
    world.limits.clear()
    world.post.turns_per_hour = None
    world.configure(agents=agents, budget={}).wait(6 * DAY)
    last = {world.store.messages.find(m["Message-ID"], "local").thread_id: m for m in world.inbox}
    for mail in last.values():
        if "desk" not in mail["Reply-To"]:
            assert life.revives(mail), text(world.inbox[-1])
    life.check()


def test_stop_with_words_for_a_removed_agent_gets_a_reply(world):
    answer = world.start().ask("two", "Hello.")
    del world.settings["agents"]["two"]
    assert "no known agent" in text(world.configure().ask(answer, "/stop\nDo this instead."))
