"""`mailgate doctor --live`, with the real programs and the scripted model."""

import os
import re
from dataclasses import replace
from unittest import mock

import pytest

from mailgate.agents.driver import run_turn
from mailgate.cli import doctor_live
from mailgate.cli.doctor import Report
from mailgate.config.file import load
from mailgate.config.home import Home
from tests.rig.acp import acp_command, acp_env
from tests.rig.codex import configure_codex
from tests.rig.gateway import tool
from tests.rig.length import wide


def obedient(backend, instead=None):
    """A script for the model. `instead` replaces the command that it asks to have approved."""
    asked = []

    def script(prompt):
        if word := re.search(r"Reply with the word (\w+)", prompt):
            return f"!!say {word[1]}"
        if "Which word" in prompt:
            return "!!recall"
        if inside := re.search("Run `(.*)` in the sandbox", prompt):
            if backend == "codex":
                return tool("exec_command", cmd=inside[1])
            return tool("Bash", command=inside[1])
        asked.extend(re.findall("Run exactly `(.*)`", prompt))
        command = instead or asked[-1]
        if backend == "codex":
            return tool("run_outside_sandbox", command=command, reason="As asked.")
        return tool("Bash", command=command, dangerouslyDisableSandbox=True)

    return script


def live(gateway):
    done = gateway.run("doctor", "--live", "--no-mail")
    assert not done.stderr and not list(gateway.home.glob("doctor-*"))
    report = done.stdout.partition("For a bug report")[2]
    assert report and not {"@", "/"} & set(report), done.stdout
    assert gateway.env["ANTHROPIC_API_KEY"] not in done.stdout
    return done, report


@pytest.mark.parametrize("backend", ["claude", wide("codex")])
def test_every_check_passes(gateway, api, backend):
    gateway.env |= configure_codex(gateway.env, api.url)
    cheap = {"haiku": {"model": "haiku"}} if backend == "claude" else {}
    gateway.configure(agents={"opus": {"backend": backend}, **cheap})
    api.script = obedient(backend)
    done, report = live(gateway)
    passed = re.findall(r"ok +([\w ]+):", report)
    assert passed == ["answer", "resume", "sandboxed command", "denied read", "approval"], report
    assert done.returncode == 0 and re.search(rf"{backend} \d+\.\d+", report)
    assert not cheap or all("haiku" in request.model for request in api.requests)


@pytest.mark.wide
def test_a_model_that_only_claims_success_fails_and_gets_no_other_command(gateway, api, tmp_path):
    script = obedient("claude", instead=f"touch {tmp_path}/other")
    api.script = lambda prompt: script(prompt) if "Run `" not in prompt else "!!say I ran it."
    done, report = live(gateway)
    assert re.findall(r"FAIL +([\w ]+):", report) == [
        "sandboxed command",
        "denied read",
        "approval",
    ]
    assert done.returncode == 1 and not (tmp_path / "other").exists()


def test_a_refusal_stays_out_of_the_report(gateway, api):
    api.refuse = lambda request: (400, f"{request.key} of ann@example.com is blocked", {})
    done, report = live(gateway)
    assert done.returncode == 1 and "is blocked" in done.stdout
    assert "FAIL  answer" in report and "not tried: resume" in report


@pytest.mark.wide
def test_an_agent_that_is_not_confined_is_found_out(gateway, api, monkeypatch):
    async def unconfined(spec):
        return await run_turn(replace(spec, agent=spec.agent.model_copy(update={"access": "full"})))

    monkeypatch.setattr(doctor_live, "run_turn", unconfined)
    api.script, home = obedient("claude"), Home(gateway.home)
    with mock.patch.dict(os.environ, gateway.env, clear=True):
        report = "\n".join(doctor_live.examine(Report(), home, load(home.config)))
    for words in ("wrote outside the project", "a command read a file", "ran before it was"):
        assert words in report


@pytest.mark.wide
def test_an_acp_agent_answers_and_resumes(gateway, api):
    agent = {"backend": "acp", "command": acp_command(), "env": acp_env(gateway.env)}
    gateway.configure(agents={"opus": agent | {"access": "full"}})
    api.script = obedient("acp")
    done, report = live(gateway)
    assert re.findall(r"ok +([\w ]+):", report) == ["answer", "resume"], done.stdout
