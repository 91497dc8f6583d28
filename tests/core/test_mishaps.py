"""A yes that is overtaken, a `/stop` at a bad moment, and faults in the gateway's own code."""

import os

import pytest

from mailgate.gateway.inbound import checks
from mailgate.gateway.inbound.stages import Placed, Proven
from mailgate.gateway.outbound import reply
from mailgate.gateway.work import scheduler
from mailgate.gateway.work.actions import undo
from mailgate.gateway.work.closer import Closer
from mailgate.store.arrivals import Arrivals
from mailgate.store.database import StoreError
from tests.rig.gateway import kind, text


def agent(world, **keys):
    return world.configure(agents={"one": {"backend": "fake", "model": "one", **keys}})


def waiting_yes(world, word="yes"):
    """The request, and a yes to it that a usage limit keeps in the queue."""
    request = world.start().ask("one", "task 0 ask")
    world.limits["one"] = world.now + 600
    return request, world.send(request, word)


def test_an_always_that_has_lapsed_grants_nothing(world):
    request = world.start().ask("one", "task 0 ask")
    assert "lapsed" in text(agent(world, access="edit").ask(request, "always"))
    assert not world.approved and not world.specs[-1].commands


def test_stop_withdraws_a_yes_that_has_not_run(world):
    request, _ = waiting_yes(world, "always")
    stopped = world.ask(request, "/stop")
    assert kind(world.wait(602).ask(stopped, "/retry")) == "answer"
    assert not world.approved and not world.specs[-1].commands


def test_undo_withdraws_a_yes_that_has_not_run(world, monkeypatch):
    monkeypatch.setattr(
        undo.Undo, "_reverse", lambda *_, **__: (undo.Content("notice", "Undone."), "x")
    )
    request, yes = waiting_yes(world)
    assert "is withdrawn" in text(world.ask(request, "/undo"))
    assert kind(world.wait(602).replies(yes)[-1]) == "answer" and not world.approved


def test_a_parked_yes_lapses_once_another_turn_has_run(world):
    request, yes = waiting_yes(world)
    world.kill()
    world.now += 5 * 86400
    parked = world.start().replies(yes)[-1]
    world.ask(request, "Do not deploy")
    assert "lapsed" in text(world.ask(parked, "/retry")) and not world.approved


def test_words_that_declined_a_request_outlive_a_turn_that_never_heard_them(world, tmp_path):
    request = world.start().ask("one", "task 0 ask")
    failure = agent(world, workdir=str(tmp_path / "gone")).ask(request, "Use quince instead")
    (tmp_path / "gone").mkdir()
    assert kind(failure) == "failure" and kind(world.ask(failure, "Go on")) == "answer"
    assert "quince" in world.prompts[-1]


def test_a_stop_while_the_turn_is_closing_still_withdraws_its_request(world, monkeypatch):
    async def slowly(closer, *arguments, close=Closer.close):
        await world.gate.wait()
        await close(closer, *arguments)

    answer = world.start().ask("one", "Hello")
    monkeypatch.setattr(Closer, "close", slowly)
    world.send(answer, "task 1 ask")
    stops = [world.send(answer, "/stop"), world.send(answer, "/stop")]
    first, second = (text(world.release().replies(stop)[0]) for stop in stops)
    assert "is withdrawn" in first and "Nothing is running" in second


def test_a_stop_acts_only_once_it_is_stored(world, monkeypatch):
    def full(*_):
        raise StoreError("full")

    answer = world.start().ask("one", "Hello")
    world.send(answer, "task 1 hang")
    with monkeypatch.context() as patch:
        patch.setattr(Arrivals, "decide", full)
        stop = world.send(answer, "/stop\nIt is the wrong file.")
        assert world.store.turns.running()
    notice, answer = world.wait(3).replies(stop)
    assert "has been stopped" in text(notice) and kind(answer) == "answer"


def broken(*_):
    raise ZeroDivisionError


def test_an_action_whose_mail_breaks_still_ends_in_one(world, monkeypatch):
    answer, world.expects_faults = world.start().ask("one", "Hello"), True
    monkeypatch.setattr(reply.Writer, "draft", broken)
    assert kind(world.ask(answer, "/undo")) == "failure" and not world.store.jobs.unfinished()


@pytest.mark.parametrize("stage", [Proven, Placed])
def test_a_check_that_breaks_leaves_the_rest_moving(world, monkeypatch, stage):
    def reason(mail):
        return "bad" in mail.reading.mail.text and "It is bad."

    world.expects_faults = True
    check = checks.Check("new", stage, reason if stage is Proven else broken, broken)
    with monkeypatch.context() as patch:
        patch.setattr(checks, "CHECKS", (check, *checks.CHECKS))
        bad = world.start().send("one", "A bad one")
    assert kind(world.ask("one", "Hello")) == "answer"
    assert kind(world.wait(5).replies(bad)[0]) == ("answer" if stage is Proven else "failure")


def test_a_job_that_breaks_the_scheduler_is_parked(world, monkeypatch):
    def blockers(job, situation, real=scheduler.blockers):
        return broken() if job.agent == "two" else real(job, situation)

    world.expects_faults = True
    monkeypatch.setattr(scheduler, "blockers", blockers)
    assert "fault in mailgate" in text(world.start().ask("two", "Hello"))
    assert kind(world.ask("one", "Hello")) == "answer"


def test_another_users_temporary_directory_is_not_called_a_full_disk(world, monkeypatch):
    world.start()
    other = 4_000_000 + os.getpid()  # so the directory that is made for this id is not its own
    monkeypatch.setattr(os, "getuid", lambda: other)
    try:
        said = text(world.ask("one", "Hello"))
    finally:
        os.rmdir(f"/tmp/mailgate-{other}")
    assert "belongs to another user" in said and "disk" not in said
