"""`kill -9` on the way of a robot's mail. Its agent is the real claude, as a trigger needs."""

from collections import Counter

from tests.faults.rig import BUSY, LONG
from tests.faults.test_kills import dies, has
from tests.rig.gateway import kind, until

ROBOT = "notifications@ci.example.com"


def test_at_every_step_of_a_robots_mail(mailbox, api):
    provider, outcomes = mailbox.provider, Counter()
    trigger = {"from": ROBOT, "agent": "opus", "prompt": "Look.", "burst_seconds": 0}
    mailbox.env["ANTHROPIC_BASE_URL"] = api.url
    mailbox.configure(triggers={"ci": trigger | {"turns_per_day": 1000}})

    def send(build):
        raw = provider.mail(provider.account, f"!!say Seen {build}.", build, ROBOT)
        provider.deliver(provider.sign(raw))

    def outcome(build):
        """The kind of its one reply, once the gateway is at rest."""

        def replies():
            inbox = provider.inbox(provider.owner)
            return {m["Message-ID"]: kind(m) for m in inbox if m["Subject"].endswith(f" {build}")}

        until(lambda: replies() and not mailbox.query(BUSY), f"the reply to {build}")
        (found,) = replies().values()
        runs = sum(request.mentions(f"Seen {build}.") for request in api.requests)
        assert runs == 1 or (runs, found) == (0, "failure")
        return found

    mailbox.start().kill()
    starting = mailbox.start().steps
    send("first")
    assert outcome("first") == "answer"
    steps = mailbox.steps_since(starting)
    assert has(steps, "to arrivals", "triggered", "sessions, stamp, turns", "to outbox"), steps
    if not LONG:
        (before, after), turn = [s for s in steps if "triggered" in s], "stamp, turns"
        steps = [before, after, next(s for s in steps if s.startswith("after") and turn in s)]
    for number, step in enumerate(steps):
        mailbox.kill()
        mailbox.start(die_at=step)
        send(f"build-{number}")
        dies(mailbox, step)
        mailbox.start()
        outcomes[outcome(f"build-{number}")] += 1
    assert set(outcomes) == {"answer", "failure"} and not mailbox.processes()
    assert set(mailbox.query("SELECT origin, restriction FROM turns")) == {("trigger", "read")}
    print(len(steps), "steps:", dict(outcomes))
