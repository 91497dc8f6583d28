"""Where two of a job's circumstances meet: requests, holds, late mail, actions and restarts."""

import pytest

from mailgate.gateway.api import handovers, overview
from mailgate.gateway.inbound import admission
from mailgate.gateway.work.actions import registry
from mailgate.gateway.work.actions.base import Result, SlowCommand
from mailgate.mail.model import Content
from tests.core.world import DAY
from tests.rig.gateway import kind, repository, text


def status(world):
    return dict(overview.sections(world.client))


@pytest.mark.parametrize("rule", ["late", "rate-limit"])
def test_a_yes_that_a_check_kept_back_approves_on_retry(world, rule):
    request = world.start().ask("one", "task 0 ask")
    world.post.turns_per_hour = 1 if rule == "rate-limit" else None
    notice = world.ask(request, "yes", age=4 * DAY if rule == "late" else 0)
    assert "/retry" in text(notice) and not world.approved
    world.wait(3601)
    assert kind(world.ask(notice, "/retry")) == "answer" and world.approved == {"deploy 1": 1}


def test_a_reply_to_a_failure_does_not_order_its_comments_again(world, tmp_path):
    (plan := tmp_path / "plan.md").write_text("First step.\n\nSecond step.\n")
    handovers.ask_for_review(world.client, plan, "one")
    file = world.start().inbox[-1]
    failure = world.ask(file, "> First step.\ntask 0 fail\n")
    assert kind(failure) == "failure" and "#1 on" in world.prompts[-1]
    answer = world.ask(failure, "Leave the file alone")
    assert "#1 on" not in world.prompts[-1] and "[#1]" not in text(answer)
    assert not status(world)["Running"] and not status(world)["Waiting"]
    world.ask(failure, "/retry")
    assert "#1 on" in world.prompts[-1]


def test_another_models_hold_does_not_let_old_mail_run_after_a_restart(world):
    world.limits["two"] = world.now + 30 * DAY
    held = world.configure(max_turns=1).start().send("two", "task 0 answer")
    world.send("one", "task 1 hang")
    old = world.send("one", "task 2 answer")
    world.kill()
    world.now += 10 * DAY
    (notice,) = world.start().replies(old)
    assert "72 hours" in text(notice) and (2, "one") not in world.runs
    world.wait(21 * DAY)  # mail that waited on purpose still runs
    assert [kind(reply) for reply in world.replies(held)] == ["notice", "answer"]


def test_stop_waits_neither_for_an_action_nor_for_a_mail_that_is_slow_to_read(world, monkeypatch):
    async def slow_action(action):
        await world.gate.wait()
        return Result(Content("notice", "Merged."))

    async def slow_reading(mail, message, vocabulary, real=admission.with_intent):
        if "slow" in message.text:
            await world.gate.wait()
        return await real(mail, message, vocabulary)

    monkeypatch.setitem(registry.ACTIONS, "/merge", SlowCommand(slow_action, ""))
    monkeypatch.setattr(admission, "with_intent", slow_reading)
    answers = [world.start().ask("one", "Hello"), world.ask("one", "Good day")]
    world.send("two", "task 2 hang")
    working = world.wait(3).inbox[-1]
    slow = [world.send(answers[0], "/merge"), world.send(answers[1], "A slow one")]
    stop = world.send(working, "/stop")
    assert "has been stopped" in text(world.wait(0.05).replies(stop)[0])
    assert not any(map(world.replies, slow))
    assert all(map(world.release().replies, slow))


def test_an_action_that_hangs_is_given_up_and_its_thread_goes_on(world, monkeypatch):
    async def hang(action):
        await world.gate.wait()

    monkeypatch.setitem(registry.ACTIONS, "/merge", SlowCommand(hang, ""))
    answer = world.start().ask("one", "Hello")
    merge, later = world.send(answer, "/merge"), world.send(answer, "And now?")
    assert not world.wait(14 * 60).replies(merge)
    assert "did not end within 15" in text(world.wait(2 * 60).replies(merge)[0])
    assert kind(world.replies(later)[0]) == "answer"


def test_both_statuses_agree_on_an_expired_request_and_on_waiting_mail(world):
    request = world.start().ask("one", "task 0 ask")
    assert len(status(world)["Awaiting your reply"]) == 1
    world.wait(40 * DAY)
    assert not status(world)["Awaiting your reply"]
    assert "one: idle" in text(world.ask(request, "/status"))
    world.send(request, "task 1 hang")
    world.send(request, "task 2 answer")
    why = "one is still working on earlier mail"
    said = text(world.ask(request, "/status"))
    assert "working for" in said and why in said and why in status(world)["Waiting"][0]


def test_merge_heeds_a_request_and_a_terminal(world, tmp_path_factory):
    app = repository(tmp_path_factory.mktemp("project") / "app")
    world.configure(projects={"app": {"path": str(app), "worktree": True}})
    request = world.start().ask("one.app", "task 0 ask")
    assert "has a request open" in text(world.ask(request, "/merge"))
    answer = world.ask(request, "no")
    with handovers.holding(world.client, 1):
        assert "open in a terminal" in text(world.ask(answer, "/merge"))
        undo = world.send(answer, "/undo")
        assert "has to wait" in text(world.replies(undo)[0])
    assert "nothing to undo" in text(world.settle().replies(undo)[1])


def test_an_approval_outlasts_a_usage_limit(world):
    request = world.start().ask("one", "task 0 ask")
    world.limits["one"] = world.now + 600
    yes = world.send(request, "yes")
    assert "has to wait" in text(world.replies(yes)[0]) and not world.approved
    assert kind(world.wait(602).replies(yes)[1]) == "answer" and world.approved == {"deploy 1": 1}


def test_a_short_reply_reads_little_of_a_thread_that_holds_a_large_answer(world):
    world.answer = "A long line of the first answer.\n" * 2000
    large = world.start().ask("one", "Hello")
    world.answer = "A short answer."
    small = world.ask(large, "Thanks")
    for path in world.store.spool.directory.glob("*.json"):
        path.write_text("not to be read")
    assert kind(world.ask(small, "And then?\n\n> A short answer.\n")) == "answer"
    assert "quoted history" not in world.prompts[-1] and len(world.prompts[-1]) < 500


def test_a_request_that_expires_is_reported_once(world):
    mail = world.start().send("one", "task 0 ask")
    assert len(world.wait(6 * DAY).replies(mail)) == 1
    request, notice = world.wait(DAY + 60).wait(DAY).replies(mail)
    assert "expired" in text(notice) and "deploy 1" in text(notice)
    assert "expired" in text(world.ask(request, "yes")) and not world.approved
    assert kind(world.ask(notice, "Ask me again")) == "answer"
