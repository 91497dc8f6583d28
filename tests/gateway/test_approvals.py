"""Approval by reply, with the real claude. What a reply means is in tests/core/test_verdicts.py."""

import json
import re
import subprocess

import pytest

from tests.rig.gateway import kind, text, tool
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


@pytest.mark.wide
def test_no_declines_and_reaches_the_agent(gateway, runs, api):
    answer = gateway.ask(gateway.ask("coder", outside(runs)), "いいえ")
    assert kind(answer) == "answer" and "not approved" in api.requests[-1].user_texts[-1]
    answer = gateway.ask(gateway.ask(answer, outside(runs)), "yes, but later\n!!say understood")
    assert text(answer).startswith("understood") and runs.read_text() == ""


@pytest.mark.wide
def test_a_request_lapses_when_its_directory_changes(gateway, runs, tmp_path):
    (other := tmp_path / "prod").mkdir()
    request = gateway.ask("coder", outside(runs))
    gateway.configure(agents={"coder": {"access": "edit", "workdir": str(other)}})
    answer = gateway.ask(request, "always")
    assert kind(answer) == "answer" and "The request lapsed" in text(answer)
    assert kind(gateway.ask(answer, outside(runs))) == "approval" and runs.read_text() == ""


def test_an_approved_call_is_spelt_out_to_a_session_that_has_moved_on(gateway, runs, api):
    request = gateway.ask("coder", outside(runs))
    (transcript,) = gateway.user.glob(".claude/projects/*/*.jsonl")
    (desk,) = gateway.home.glob("threads/*/desk")
    typed = [claude(), "-p", "--resume", transcript.stem, "!!say typed in a terminal"]
    subprocess.run(typed, cwd=desk, env=gateway.env, stdin=subprocess.DEVNULL, check=True)
    gateway.ask(request, "yes")
    assert f"echo ran >> {runs}" in api.requests[-1].user_texts[-1]


def test_always_covers_that_command_in_that_thread_and_in_the_directory_shown(gateway, runs):
    where = tool("Bash", command=f"pwd >> {runs}", dangerouslyDisableSandbox=True)
    request = gateway.ask("coder", where)
    script = tool("Bash", command="mkdir a; cd a") + where + outside(runs, "other")
    other = gateway.ask(gateway.ask(request, "Always."), script)
    assert kind(other) == "approval" and "echo other" in text(other)
    assert kind(gateway.ask("coder", where)) == "approval"
    first, second = runs.read_text().splitlines()
    assert first == second and first in text(request)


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


@pytest.mark.wide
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
