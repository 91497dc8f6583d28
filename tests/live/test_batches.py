"""`mailgate next` and `mailgate done`, and what the sender hears when they do not come."""

import json
import shlex
import subprocess
import sys

import pytest

from tests.live.conftest import report
from tests.rig.gateway import CAT, kind, text, until


def waiter(gateway, **options):
    """A `mailgate next` that has begun to wait."""
    pipes = set(gateway.home.glob("pipes/[0-9]*"))
    options = {"stdout": subprocess.PIPE, **options}
    process = gateway.spawn("next", "--as", "desk", "--wait", 60, **options)
    until(lambda: set(gateway.home.glob("pipes/[0-9]*")) - pipes, "the waiter")
    return process


def test_one_batch_is_fetched_and_reported_while_the_gateway_is_down(gateway, desk):
    first = gateway.start().compose("desk", "Größe?\n設計", "Sizes")
    first.add_attachment(b"1,2", "text", "csv", filename="sizes.csv")
    gateway.submit(first)
    second = gateway.send("Desk", "And this")
    gateway.ask("help", "")
    gateway.stop()

    one, two = desk.next()
    assert " ".join(one) == "id generation thread from subject text attachments anchor"
    assert (one["from"], one["subject"], one["anchor"]) == (gateway.owner, "Sizes", None)
    with open(one["attachments"][0]) as file:
        assert one["text"].startswith("Größe?\n設計") and file.read() == "1,2"
    results = desk.done(
        report(one, "old") | {"generation": 2},
        report(one, "**Groß**"),
        report(one, "again"),
        report(two, "No time.", "Skipped") | {"id": str(two["id"])},
        *(report(two) | {"id": unknown} for unknown in (99, -1, 2**70, "9" * 5000, "x")),
    )
    assert results == ["stale", "accepted", "already_reported", "accepted", *["unknown"] * 5]
    assert desk.next() == []

    gateway.start().ask("help", "")
    (answer,) = gateway.replies(first)
    assert (kind(answer), answer["Subject"]) == ("answer", "Re: Sizes")
    assert text(answer).startswith("**Groß**\n")
    assert "skipped this. No time." in text(gateway.replies(second)[0])


def test_a_lost_waiter_loses_nothing_and_two_share_nothing(gateway, desk):
    gateway.start()
    with waiter(gateway) as killed:
        killed.kill()
    with waiter(gateway, stderr=subprocess.DEVNULL) as unread:
        unread.stdout.close()
        gateway.send("desk", "one")
        assert unread.wait(30)
    assert [item["text"] for item in desk.next()] == ["one"]

    with waiter(gateway) as left, waiter(gateway) as right:
        gateway.send("desk", "two")
        until(lambda: 0 in (left.poll(), right.poll()))
        gateway.send("desk", "three")
        batches = [json.load(each.stdout)["items"] for each in (left, right)]
    assert sorted(item["text"] for (item,) in batches) == ["three", "two"]


def test_silence_gets_a_notice_and_work_is_handed_out_again_only_on_retry(gateway, desk):
    gateway.configure(live={"listen_timeout": 0.2, "report_timeout": 0.2}).start()
    mail = gateway.send("desk", "Deploy")
    assert "Nobody is listening" in text(gateway.replies(mail)[0])
    (item,) = desk.next()
    notice = gateway.replies(mail, 2)[1]
    assert kind(notice) == "notice" and "has not reported" in text(notice)
    assert desk.next() == [] and len(gateway.replies(mail)) == 2

    gateway.configure(live={}).send(notice, "/retry")
    (again,) = desk.next(30)
    assert (again["id"], again["generation"], again["text"]) == (item["id"], 2, "Deploy")
    assert desk.done(report(item, "late"), report(again, "Deployed.")) == ["stale", "accepted"]
    assert text(gateway.replies(mail, 3)[2]).startswith("Deployed.")


def test_another_session_cannot_take_a_name_that_is_waited_on(gateway, work):
    one, two = ({"CLAUDE_CODE_SESSION_ID": name} for name in ("one", "two"))
    for own, again, other in (({}, {}, {"cwd": work}), (one, {"cwd": work}, {"env": two})):
        with waiter(gateway, env=own) as first:
            try:
                assert gateway.run("next", "--as", "desk", env=own, **again).returncode == 0
                refused = gateway.run("next", "--as", "desk", **other)
            finally:
                first.kill()
        assert refused.returncode == 1 and f"process {first.pid}" in refused.stderr
        assert gateway.run("next", "--as", "desk", **other).returncode == 0


def test_a_failed_signal_is_explained_and_sent_again(gateway, tmp_path):
    (program := tmp_path / "stub/codex").parent.mkdir()
    program.write_text(
        f"#!/bin/sh\ncd {tmp_path}\n[ -e mended ] || {{ echo queue is locked >&2; exit 1; }}\n"
        ": > signalled\n"
    )
    program.chmod(0o755)
    env = {"PATH": str(program.parent), "CODEX_THREAD_ID": "019f6ca7-4a1e-72c3-a089-207c87b3b533"}
    assert gateway.run("next", "--as", "desk", env=env).returncode == 0
    notice = gateway.configure(live={"listen_timeout": 0.2}).start().ask("desk", "Deploy")
    assert "could not be woken. `queue is locked`" in text(notice)
    (tmp_path / "mended").touch()
    until((tmp_path / "signalled").exists, "the next signal")


FAILS_ONCE = """
import json, pathlib, sys
prompts = 0
for call in map(json.loads, sys.stdin):
    prompts += call["method"] == "session/prompt"
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    answer = {"error": {"code": -32603, "message": "busy"}} if prompts == 1 else {"result": result}
    print(json.dumps({"jsonrpc": "2.0", "id": call.get("id"), **answer}), flush=True)
    pathlib.Path(f"prompt-{prompts}").touch()
"""


def test_a_managed_session_is_prompted_again_after_a_failure(gateway, desk, work):
    gateway.start().send("desk", "Deploy")
    agent = shlex.join([sys.executable, "-c", FAILS_ONCE])
    with gateway.spawn("cursor", "--as", "desk", "--command", agent, cwd=work) as process:
        try:
            until((work / "prompt-2").exists, "the second prompt")
        finally:
            process.terminate()


def test_a_session_finishes_its_mail_after_the_config_takes_its_name(gateway, desk):
    held = gateway.start().send("desk", "Deploy")
    (item,) = desk.next(30)
    left = gateway.send("desk", "And this")
    gateway.ask("help", "")
    gateway.configure(agents={"desk": CAT})
    assert "Meanwhile" in text(gateway.ask("desk", "Meanwhile", answering=held))
    assert "now an agent in the config" in text(gateway.replies(left)[0])
    assert desk.done(report(item, "Deployed.")) == ["accepted"]
    assert text(gateway.replies(held)[0]).startswith("Deployed.")


def test_stop_takes_mail_back_and_makes_its_report_stale(gateway, desk):
    mail = gateway.start().send("desk", "Deploy")
    notice = gateway.ask("desk", "/stop", answering=mail)
    assert "will not be handed over" in text(notice) and desk.next() == []
    gateway.send(notice, "/retry")
    (item,) = desk.next(30)
    assert "open mail" in gateway.run("leave", "--as", "desk").stderr
    assert "stop it in its terminal" in text(gateway.ask(notice, "/stop"))
    assert desk.done(report(item)) == ["stale"]
    assert gateway.run("leave", "--as", "desk").returncode == 0
    assert "desk@" not in text(gateway.ask("help", ""))


def test_a_live_session_and_an_agent_in_cc_learn_what_the_other_said(gateway, desk):
    mail = gateway.start().send("desk", "Which port?", cc=["cat"])
    gateway.replies(mail)
    desk.done(report(desk.next(30)[0], "Port 2143."))
    answer = gateway.replies(mail, 2)[1]
    assert "cat@" in answer["Cc"]
    heard = gateway.ask(answer, "Sure?", cc=["cat"])
    assert "The agent desk wrote:\n> Port 2143." in text(heard)
    (item,) = desk.next(30)
    assert item["text"].startswith("Sure?") and "The agent cat wrote:" in item["text"]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ("", "Invalid JSON"),
        ('{"id": 1, "generation": 1, "outcome": "fixed"}', "items.1.outcome"),
        ('{"id": 1, "generation": 1, "outcome": "done", "notes": "x"}', "items.1.notes"),
    ],
)
def test_a_bad_report_names_its_fault(gateway, given, named):
    good = json.dumps(report({"id": 1, "generation": 1}))
    result = gateway.run("done", "--stdin", stdin=f'{{"items": [{good}, {given}]}}')
    assert (result.returncode, result.stdout) == (2, "")
    assert named in result.stderr and "Nothing was recorded" in result.stderr


@pytest.mark.parametrize(("name", "why"), [("opus", "is taken"), ("my desk", "--as:")])
def test_a_name_must_be_free_and_fit_an_address(gateway, name, why):
    result = gateway.run("next", "--as", name)
    assert result.returncode == 2 and why in result.stderr
