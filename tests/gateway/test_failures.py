"""Every mail ends in an answer or a notice, and none runs twice."""

import json
import signal
import time

from tests.rig.gateway import kind, shell, text, tool, until
from tests.rig.length import remote_if_wide

STUBBORN = "trap '' TERM; setsid sleep 301 & env -i sleep 302 & sleep 303"


def test_a_time_out_ends_the_whole_tree_even_if_it_ignores_sigterm(gateway):
    gateway.configure(agents={"stuck": shell(STUBBORN) | {"timeout": 1}}).start()
    mail = gateway.send("stuck", "go")
    gateway.wait_for_process("sleep 303")
    tree = gateway.processes()[0].children(recursive=True)
    (failure,) = gateway.replies(mail)
    assert kind(failure) == "failure" and "timed out" in text(failure)
    assert len(tree) == 3 and not gateway.processes()
    assert all(not each.is_running() or each.status() == "zombie" for each in tree)


def test_time_asleep_does_not_count(gateway, tmp_path):
    go = tmp_path / "go"
    agent = shell(f"until [ -e {go} ]; do sleep .02; done; echo awake") | {"timeout": 3}
    mail = gateway.configure(agents={"slow": agent}).start().send("slow", "go")
    until(gateway.processes)
    gateway.process.send_signal(signal.SIGSTOP)
    time.sleep(3.5)
    gateway.process.send_signal(signal.SIGCONT)
    assert "working for" in text(gateway.ask("slow", "/status", answering=mail))
    go.touch()
    assert text(gateway.replies(mail)[0]).startswith("awake")


@remote_if_wide
def test_kill_9_mid_turn_gives_one_notice_and_leaves_no_process(either, api):
    either.configure(agents={"root": {"access": "full"}}).start()
    mail = either.send("root", tool("Bash", command="test -e ran || { touch ran; sleep 304; }"))
    either.wait_for_process("sleep 304")
    either.kill()
    (notice,) = either.start().replies(mail)
    assert kind(notice) == "failure" and "interrupted" in text(notice)
    assert not either.processes()
    either.stop()
    either.start().settle()
    fresh = [each for each in api.requests if all(e.kind != "result" for e in each.entries)]
    assert len(either.replies(mail)) == len(fresh) == 1
    assert kind(either.ask(notice, "/retry")) == "answer"


def test_shutdown_reports_running_turns_and_keeps_waiting_mail(gateway):
    gateway.configure(max_turns=1, agents={"slow": shell("sleep 305")}).start()
    running = gateway.send("slow", "go")
    gateway.wait_for_process("sleep 305")
    waiting = gateway.send("cat", "later")
    assert gateway.stop() == 0 and not gateway.processes()
    assert "shut down" in text(gateway.start().replies(running)[0])
    assert kind(gateway.replies(waiting)[0]) == "answer"


def test_queued_mail_that_a_long_stop_has_aged_is_offered_and_not_run(gateway):
    gateway.configure(max_turns=1, agents={"slow": shell("sleep 307")}).start().send("slow", "go")
    mail = gateway.send("cat", "quince")
    until(lambda: gateway.log.count("accepted") == 2)
    gateway.stop()
    (notice,) = gateway.age(days=4).start().replies(mail)
    assert "72 hours" in text(notice) and "quince" in text(gateway.ask(notice, "/retry"))


def test_retry_shows_the_failed_mail_to_the_model_once(gateway, api):
    answer = gateway.start().ask("opus", "!!say fine")
    failure = gateway.ask(answer, "quince\n!!fail 500 x1\n!!say recovered")
    assert kind(failure) == "failure" and "500" in text(failure) and "/retry" in text(failure)
    assert text(gateway.ask(failure, " /Retry.\n\n> quoted")).startswith("recovered")
    assert json.dumps(api.requests[-1].user_texts).count("quince") == 1
    assert len(api.requests[-1].user_texts) == 2
    assert "nothing to retry" in text(gateway.ask(failure, "/retry"))


def test_a_missing_logged_out_or_crashing_program_is_explained(gateway):
    del gateway.env["ANTHROPIC_API_KEY"]
    agents = {
        "missing": {"command": ["no-such-claude"]},
        "crash": {"command": ["sh", "-c", "echo junk; echo out of memory >&2; exit 3"]},
        "flood": shell("yes"),
    }
    gateway.configure(agents=agents).start()
    expected = {
        "missing": ("no-such-claude could not be started", "Install it"),
        "opus": ("not logged in", "/login"),
        "crash": ("status 3", "out of memory"),
        "flood": ("over 10 MiB",),
    }
    for agent, phrases in expected.items():
        failure = gateway.ask(agent, "hello")
        assert kind(failure) == "failure"
        assert all(phrase in text(failure) for phrase in phrases), text(failure)


def test_stop_ends_everything_at_once_and_the_session_stays_usable(gateway):
    gateway.configure(agents={"root": {"access": "full"}}).start()
    mail = gateway.send("root", "quince\n" + tool("Bash", command="sleep 306"))
    gateway.wait_for_process("sleep 306")
    status = text(gateway.ask("root", "/status", answering=mail))
    assert "root: working for" in status and "Bash sleep 306" in status
    gateway.send("root", "!!say never", answering=mail)
    notices = gateway.replies(gateway.send("root", "/stop", answering=mail), 2)
    assert "will not run" in text(notices[0]) and "has been stopped" in text(notices[1])
    assert not gateway.processes()
    assert "quince" in text(gateway.ask(notices[1], "!!recall"))


def test_a_usage_limit_tells_each_thread_once_and_lifts_itself(gateway, api):
    gateway.env["CLAUDE_CODE_OAUTH_TOKEN"] = gateway.env.pop("ANTHROPIC_API_KEY")
    gateway.start()
    limit = {
        "status": "rejected",
        "reset": int(time.time()) + 4,
        "representative-claim": "five_hour",
    }
    script = "".join(f"!!header anthropic-ratelimit-unified-{k} {v}\n" for k, v in limit.items())
    # The first turn's prompt comes back unchanged, and then passes.
    first = gateway.send("opus", f"{script}!!fail 429 x1\n!!say first")
    (notice,) = gateway.replies(first)
    assert kind(notice) == "notice" and "resumes at" in text(notice)
    second = gateway.send("opus", "!!say second")
    assert kind(gateway.ask("cat", "other back ends go on")) == "answer"
    assert text(gateway.replies(first, 2)[1]).startswith("first")
    assert [kind(reply) for reply in gateway.replies(second, 2)] == ["notice", "answer"]
    assert api.requests[1].at >= limit["reset"]


def test_an_expired_login_holds_the_queue_until_it_works(gateway):
    mail = gateway.start().send("opus", "!!fail 401 x1\n!!say back")
    (notice,) = gateway.replies(mail)
    assert kind(notice) == "notice" and "/login" in text(notice)
    assert "Held: 1" in gateway.run("status").stdout
    gateway.send(notice, "/retry")
    assert text(gateway.replies(mail, 2)[1]).startswith("back")
    assert "Held" not in gateway.run("status").stdout


def test_budgets_stop_a_turn_and_hold_the_day(gateway):
    gateway.configure(budget={"turn": 0.01, "day": 0.012}).start()
    failure = gateway.ask("opus", tool("Glob", pattern="*") * 4)
    assert kind(failure) == "failure" and "budget of $0.01" in text(failure)
    mail = gateway.send("opus", "!!say tomorrow")
    assert "day's budget" in text(gateway.replies(mail)[0])
    assert "Spent today: $0.0120 of $0.0120 (opus $0.0120)" in gateway.run("status").stdout
    gateway.configure(budget={"day": 5})
    assert text(gateway.replies(mail, 2)[1]).startswith("tomorrow")


@remote_if_wide
def test_a_duplicate_delivery_runs_once(either):
    mail = either.start().send("cat", "once")
    either.submit(mail)
    either.settle()
    assert len(either.replies(mail)) == 1
    assert "refused by the rule duplicate" in either.run("log").stdout


def test_a_scripts_mail_without_id_or_date_runs_again_the_next_day(gateway):
    def answers_after_sending(times):
        for _ in range(times):
            gateway.send("cat", "The nightly report", Date=None, Message_ID=None)
        gateway.settle()
        return [kind(mail) for mail in gateway.inbox()].count("answer")

    gateway.start()
    assert answers_after_sending(2) == 1
    gateway.stop()
    gateway.age(days=1).start()
    assert answers_after_sending(1) == 2


def test_a_logged_in_sender_is_never_met_with_silence(gateway):
    gateway.configure(agents={"two": shell("echo two")}).start()
    assert kind(gateway.ask("cat", "Build it", subject="Automatic reply: a feature")) == "answer"
    mail = gateway.send("cat", "first words")
    mail["Cc"] = gateway.address("two")
    gateway.replies(gateway.submit(gateway.submit(mail)), 2)
    mail.set_content("other words")
    gateway.submit(mail)
    gateway.settle()
    assert sorted(map(kind, gateway.replies(mail))) == ["answer"] * 4


def test_turns_that_start_together_do_not_each_spend_the_days_budget(gateway):
    gateway.configure(budget={"day": 0.01}).start()
    for number in range(4):
        gateway.send("opus", f"!!say {number}")
    until(
        lambda: (
            "Held: 1\n" in (status := gateway.run("status").stdout) and "Running: none" in status
        )
    )
    assert "Spent today: $0.0120" in gateway.run("status").stdout


def test_a_running_turn_stops_when_the_days_budget_is_gone(gateway):
    gateway.configure(budget={"day": 5}).start()
    mail = gateway.send("opus", tool("Glob", pattern="*") + "!!sleep 100")
    until(lambda: "$0.0060 so far" in text(gateway.ask("opus", "/status")))
    gateway.configure(budget={"day": 0.001})
    assert "stopped at the day's budget" in text(gateway.replies(mail)[0])
    assert not gateway.processes()
