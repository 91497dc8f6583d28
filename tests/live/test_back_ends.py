"""Codex and an ACP agent behind the running gateway."""

import json
import re

import pytest

from tests.rig.acp import acp_command, acp_env
from tests.rig.codex import configure_codex
from tests.rig.gateway import MAILGATE, kind, text, tool, until
from tests.rig.length import wide
from tests.rig.terminal import Terminal


@pytest.fixture
def gpt(gateway, api):
    env = configure_codex(gateway.env, api.url)
    agent = {"backend": "codex", "access": "edit", "env": env}
    gateway.configure(agents={"gpt": agent}).start()


def by_agent(replies):
    return {reply["X-Mailgate-Agent"]: reply for reply in replies}


def test_claude_and_codex_resume_one_thread_and_hear_each_other(gateway, gpt, api):
    first = by_agent(gateway.replies(gateway.send("opus", "!!say Apples", cc=["gpt"]), 2))
    assert "gpt@" in first["opus"]["Cc"] and "opus@" in first["gpt"]["Cc"]
    second = gateway.replies(gateway.send(first["opus"], "!!recall", cc=["gpt"]), 2)
    assert [kind(reply) for reply in second] == ["answer", "answer"]
    for path, name, other in (("/messages", "opus", "gpt"), ("/responses", "gpt", "opus")):
        request = [each for each in api.requests if each.path.endswith(path)][-1]
        opening, reply = request.user_texts
        assert "!!say Apples" in opening and "!!say Apples" not in reply
        assert f"The agent {other} wrote:\n> Apples" in reply and f"agent {name}" not in reply


def test_codex_leaves_its_sandbox_only_after_yes(gateway, gpt, tmp_path):
    call = tool("run_outside_sandbox", command=f"echo ran >> {tmp_path}/runs", reason="To count")
    request = gateway.ask("gpt", call)
    assert kind(request) == "approval" and not (tmp_path / "runs").exists()
    # The scripted model repeats the call only when it is told to, so that is sent as a signature.
    signed = f"yes\n-- \n{call}!!say finished"
    answer = gateway.ask(gateway.ask(request, signed), signed)
    assert text(answer).startswith("finished") and (tmp_path / "runs").read_text() == "ran\n"


def test_the_rule_for_live_sessions_lets_no_mail_agent_out(gateway, gpt, desk):
    usual = gateway.user / ".local/share/mailgate"  # an agent is not told $MAILGATE_HOME
    usual.parent.mkdir(parents=True, exist_ok=True)
    usual.symlink_to(gateway.home)
    gateway.run("skill", "install", "--codex")
    gateway.send("desk", "For the terminal")
    answer = gateway.ask("gpt", tool("exec_command", cmd="mailgate next --as desk"))
    assert re.search("exited with code [1-9]", text(answer)) and "For the terminal" not in text(
        answer
    )
    assert len(desk.next()) == 1


@pytest.mark.wide
def test_an_acp_agent_resumes_and_its_history_is_not_mailed_again(gateway, api):
    env = acp_env(gateway.env) | {k: v for k, v in gateway.env.items() if "ANTHROPIC" in k}
    agent = {"backend": "acp", "command": acp_command(), "access": "full", "env": env}
    first = gateway.configure(agents={"zed": agent}).start().ask("zed", "!!say Apples")
    assert text(first).startswith("Apples\n")
    second = gateway.ask(first, "!!say Pears")
    assert text(second).startswith("Pears\n") and "Apples" not in text(second)
    (request,) = [r for r in api.requests if r.tools and "Pears" in json.dumps(r.user_texts)]
    assert [each.text for each in request.entries if each.kind == "assistant"] == ["Apples"]


@pytest.mark.parametrize(
    "own", [{}, wide({"default_permissions": ":read-only"}), wide({"sandbox_mode": "read-only"})]
)
def test_resume_opens_a_confined_codex_session_and_fork_takes_it_back(gateway, work, api, own):
    trusted = {str(work): {"trust_level": "trusted"}}
    gateway.env |= configure_codex(gateway.env, api.url, model="scripted", projects=trusted, **own)
    agent = {"backend": "codex", "access": "edit", "workdir": str(work)}
    answer = gateway.configure(agents={"gpt": agent}).start().ask("gpt", "!!say By mail.")
    with Terminal([*MAILGATE, "resume"], gateway.env, work) as terminal:
        until(lambda: "Bymail." in terminal.shown or terminal.process.poll() is not None)
        assert terminal.process.poll() is None
        terminal.type("Typed quince")
        terminal.expect("echo: Typed quince")
        (rollout,) = gateway.user.glob(".codex/sessions/*/*/*/*.jsonl")
        entries = map(json.loads, rollout.read_text().splitlines())
        typed = [each["payload"] for each in entries if each["type"] == "turn_context"][-1]
        assert typed["sandbox_policy"]["type"] == ("read-only" if own else "workspace-write")
        assert typed["approval_policy"] == "on-request"
        mail = gateway.send(answer, "!!recall")
        gateway.send(gateway.replies(mail)[0], "/fork")
        assert "Typed quince" in text(gateway.replies(mail, 2)[1])
