"""Approval by reply, with the real claude."""

import json
import re
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.rig.gateway import kind, text, tool, until
from tests.rig.parts import claude, program


@pytest.fixture
def runs(gateway, tmp_path):
    """A file outside the sandbox, to which the command under test adds a line."""
    program("bwrap", "bubblewrap")
    gateway.configure(agents={"coder": {"access": "edit"}}, max_turns=1).start()
    (tmp_path / "runs").touch()
    return tmp_path / "runs"


def outside(runs, line="ran"):
    return tool("Bash", command=f"echo {line} >> {runs}", dangerouslyDisableSandbox=True)


def test_a_command_runs_only_after_yes_across_a_kill_and_only_once(gateway, runs):
    request = gateway.ask("coder", outside(runs) + "!!say finished")
    assert kind(request) == "approval" and f"echo ran >> {runs}" in text(request)
    assert not gateway.processes() and kind(gateway.ask("cat", "the slot is free")) == "answer"
    gateway.kill()
    assert runs.read_text() == ""
    answer = gateway.start().ask(request, "YES!\n\nSent from my iPhone\n\n> Reply `yes` or `no`")
    assert text(answer).startswith("finished") and runs.read_text() == "ran\n"

    second = gateway.ask(answer, outside(runs))
    assert kind(second) == "approval"
    assert "approves nothing" in text(gateway.ask(request, "yes"))
    assert "approves nothing" in text(gateway.ask(answer, "yes"))
    between = f"{second['References']} {second['Message-ID']} <theirs@example.net>"
    to_another = {"In_Reply_To": "<theirs@example.net>", "References": between}
    assert "approves nothing" in text(gateway.ask("coder", "yes", **to_another))
    assert runs.read_text() == "ran\n"
    gateway.ask(second, "はい。")
    assert runs.read_text() == "ran\nran\n"


def test_no_and_other_words_decline_and_reach_the_agent(gateway, runs, api):
    request = gateway.ask("coder", outside(runs))
    answer = gateway.ask(request, "いいえ")
    assert kind(answer) == "answer" and "not approved" in api.requests[-1].user_texts[-1]
    request = gateway.ask(answer, outside(runs))
    answer = gateway.ask(request, "yes, but use the other server\n!!say understood")
    assert text(answer).startswith("understood") and "request was declined" in text(answer)
    assert "approves nothing" in text(gateway.ask(request, "yes"))
    request = gateway.ask(answer, outside(runs))
    gateway.ask(request, "/stop")
    assert "withdrawn" in text(gateway.ask(request, "yes"))
    assert runs.read_text() == ""


def test_yes_works_above_a_signature_that_earlier_mail_has_shown(gateway, runs):
    signature = "\nthe owner\nno calls after six"
    gateway.ask(gateway.ask("coder", outside(runs) + signature), f"yes\n{signature}")
    assert runs.read_text() == "ran\n"


def test_plain_affirmatives_approve(gateway, runs):
    for count, word in enumerate(("ok", "Go ahead\n\nOwner", "{button}"), 1):
        request = gateway.ask("coder", outside(runs))
        link = urlsplit(re.search(r"mailto:[^\s>]+", text(request))[0])
        flattened = parse_qs(link.query)["body"][0].replace("\r\n", " ")
        gateway.ask(request, word.format(button=flattened), From=f"The Owner <{gateway.owner}>")
        assert runs.read_text() == "ran\n" * count


def test_anything_typed_with_a_yes_runs_nothing(gateway, runs):
    request = gateway.ask("coder", outside(runs))
    history = "On Mon, 4 Jan 2027 at 10:00, coder <coder@mailgate.internal> wrote:\n{quote}"
    for reply in (
        "yes\nUse Staging",
        "yes\nhttps://example.org/first",
        "yes\n-- \nwait, do not run it yet",
        "ok\nUse Staging",
        "ok\nUse Staging",
        f"yes\n> but only after the backup\n\n{history}",
        "After the backup:\nyes",
        "👍",
        f"yes\n\n{history}\n> echo staging instead",
    ):
        quote = "\n".join(f"> {line}" for line in text(request).splitlines())
        request = gateway.ask(request, reply.replace("{quote}", quote))
        assert kind(request) == "approval" and "Nothing has run" in text(request), reply
    assert runs.read_text() == ""
    quote = "\n".join(f"> {line}" for line in text(request).splitlines())
    gateway.ask(request, f"yes\n\n{history}".replace("{quote}", quote))
    assert runs.read_text() == "ran\n"


def test_a_providers_banner_is_set_aside(gateway, runs):
    banner = "CAUTION: external mail\nDo not click links unless you know the sender.\n\n"
    answer = gateway.ask(gateway.ask("coder", banner + outside(runs)), banner + "yes")
    assert runs.read_text() == "ran\n"
    assert "Nothing is running" in text(gateway.ask(answer, banner + "/stop"))
    assert "Hello" in text(gateway.ask(answer, banner + "@cat Hello")).partition("New mail")[2]


@pytest.mark.parametrize("change", ["project", "workdir", "read", "full"])
def test_a_request_lapses_when_its_directory_or_access_changes(gateway, runs, tmp_path, change):
    (other := tmp_path / "prod").mkdir()
    gateway.configure(projects={"prod": {"path": str(other)}})
    request = gateway.ask("coder", outside(runs))
    if change == "project":
        gateway.ask("cat.prod", "What is there?", answering=request)
    elif change == "workdir":
        gateway.configure(agents={"coder": {"access": "edit", "workdir": str(other)}})
    else:
        gateway.configure(agents={"coder": {"access": change}})
    answer = gateway.ask(request, "always")
    assert kind(answer) == "answer" and "The request lapsed" in text(answer)
    assert runs.read_text() == "" and text(gateway.ask(answer, "!!say on")).startswith("on")
    if change == "workdir":
        assert kind(gateway.ask(answer, outside(runs))) == "approval"


def test_lines_that_were_shown_and_sent_again_are_a_signature(gateway, runs, api):
    request = gateway.ask("coder", outside(runs))
    again = gateway.ask(request, "Yes\n\nOops!\nWrong thread, ignore that.")
    assert kind(again) == "approval" and "Oops!" in text(again) and str(runs) in text(again)
    assert "approves nothing" in text(gateway.ask(request, "yes"))
    answer = gateway.ask(again, "no")
    assert runs.read_text() == "" and "Wrong thread" in api.requests[-1].user_texts[-1]

    signed = "yes\n\n담당자\n견본 회사"
    again = gateway.ask(gateway.ask(answer, outside(runs)), signed)
    assert runs.read_text() == ""
    answer = gateway.ask(again, signed)
    assert kind(gateway.ask(gateway.ask(answer, outside(runs)), signed)) == "answer"
    assert runs.read_text() == "ran\nran\n"


def test_an_approved_call_is_spelt_out_to_a_session_that_has_moved_on(gateway, runs, api):
    request = gateway.ask("coder", outside(runs))
    (transcript,) = gateway.user.glob(".claude/projects/*/*.jsonl")
    (desk,) = gateway.home.glob("threads/*/desk")
    typed = [claude(), "-p", "--resume", transcript.stem, "!!say typed in a terminal"]
    subprocess.run(typed, cwd=desk, env=gateway.env, stdin=subprocess.DEVNULL, check=True)
    gateway.ask(request, "yes")
    assert f"echo ran >> {runs}" in api.requests[-1].user_texts[-1]


def test_always_covers_that_command_in_that_thread(gateway, runs):
    answer = gateway.ask(gateway.ask("coder", outside(runs)), "Always.")
    assert kind(gateway.ask(answer, outside(runs))) == "answer"
    assert kind(gateway.ask(answer, outside(runs, "other"))) == "approval"
    assert kind(gateway.ask("coder", outside(runs))) == "approval"
    assert runs.read_text() == "ran\nran\n"


def test_a_reply_link_works_in_a_client_that_drops_in_reply_to(gateway, runs):
    request = gateway.ask("coder", outside(runs))
    link = urlsplit(re.search(r"mailto:[^\s>]+", text(request))[0])
    gateway.ask(link.path, parse_qs(link.query)["body"][0])
    assert runs.read_text() == "ran\n"


def test_mail_sent_before_a_request_waits_for_its_answer(gateway, runs, api):
    first = gateway.send("coder", "!!sleep 1\n" + outside(runs) + "\nCheers,\nQuince")
    until(gateway.processes)
    later = gateway.send("coder", "!!say the later one", answering=first)
    (request,) = gateway.replies(first)
    assert "later mail waits" in text(request)
    gateway.ask(request, "yes\n\nCheers,\nQuince")
    assert text(gateway.replies(later)[0]).startswith("the later one")
    assert runs.read_text() == "ran\n" and "Quince" in json.dumps(api.requests[1].body)


def test_a_question_takes_a_number_or_free_text(gateway, runs):
    options = [{"label": name, "description": f"Use {name}"} for name in ("SQLite", "Postgres")]
    question = {"question": "Which?", "header": "Store", "multiSelect": False, "options": options}
    ask = tool("AskUserQuestion", questions=[question])
    request = gateway.ask("coder", ask)
    assert "2. Postgres: Use Postgres" in text(request)
    answer = gateway.ask(request, "2.\n\n-- \nThe owner")
    assert '"Which?"="Postgres"' in text(answer)
    assert "approves nothing" in text(gateway.ask(request, "1"))
    assert "Flat files" in text(gateway.ask(gateway.ask(answer, ask), "Flat files, please"))


def test_a_plan_is_shown_and_carried_out_after_yes(gateway, runs, api):
    answer = gateway.ask("coder", tool("EnterPlanMode") + "!!say planning")
    file = re.search(r"/\S*/plans/\S*\.md", json.dumps(api.requests[-1].body))[0]
    script = tool("EnterPlanMode") + tool("Write", file_path=file, content="First, a quince.")
    script += tool("ExitPlanMode") + tool("Bash", command="echo carried out > done.txt")
    request = gateway.ask(answer, script)
    assert kind(request) == "approval" and "First, a quince." in text(request)
    early = gateway.ask(request, "Not yet.\n" + tool("Bash", command="echo early > done.txt"))
    assert kind(early) == "answer" and "No command runs until" in text(early)
    assert "+carried out" in text(gateway.ask(gateway.ask(early, script), "yes"))


def test_a_request_expires_after_a_week(gateway, runs):
    request = gateway.ask("coder", outside(runs))
    gateway.stop()
    assert "expired" in text(gateway.age(days=8).start().ask(request, "yes"))
    assert runs.read_text() == ""


def test_an_approved_command_runs_in_the_directory_that_was_shown(gateway, runs):
    where = tool("Bash", command=f"pwd >> {runs}", dangerouslyDisableSandbox=True)
    request = gateway.ask("coder", where)
    gateway.ask(gateway.ask(request, "always"), tool("Bash", command="mkdir a; cd a") + where)
    (directory,) = set(runs.read_text().splitlines())
    assert directory in text(request) and runs.read_text().count("\n") == 2
