"""The logins that reach an agent's program, and its commands."""

import json
import os
import sys

import pytest

from mailgate.agents.acp import session
from mailgate.agents.base import Decision, Unavailable
from mailgate.agents.claude import doctor, launch
from mailgate.config.base import ConfigError
from mailgate.config.settings import Agent
from tests.rig import scripted_acp
from tests.rig.bench import bench_for, working_in
from tests.rig.codex import configure_codex
from tests.rig.length import wide

SHOW = 'echo "at:$SSH_AUTH_SOCK" > {}'


@pytest.fixture
def bench(request, tmp_path, api):
    with bench_for(request.param, tmp_path, api) as bench:
        os.environ["SSH_AUTH_SOCK"] = "ssh.sock"
        yield bench


@pytest.mark.parametrize("bench", ["command", wide("claude"), wide("codex")], indirect=True)
def test_full_access_has_the_ssh_agent(bench):
    bench.agent["access"] = "full"
    bench.run(bench.shell(SHOW.format("seen")))
    assert (bench.workdir / "seen").read_text() == "at:ssh.sock\n"


@pytest.mark.parametrize("bench", ["claude", wide("codex")], indirect=True)
def test_an_approved_command_has_the_ssh_agent_and_a_sandboxed_one_has_not(bench):
    inside, outside = bench.shell(SHOW.format("inside")), bench.outside(SHOW.format("outside"))
    bench.agent["access"] = "edit"
    request = bench.run(inside, outside).request
    again = outside if bench.name == "codex" else ""
    bench.run(prompt=again and f"Go on.\n{again}", decision=Decision(request, allowed=True))
    assert (bench.workdir / "inside").read_text() == "at:\n"
    assert (bench.workdir / "outside").read_text() == "at:ssh.sock\n"


@pytest.mark.parametrize("bench", ["claude"], indirect=True)
@pytest.mark.parametrize("cloud", ["BEDROCK", "ANTHROPIC_AWS", "MANTLE", "VERTEX"])
def test_aws_credentials_pass_only_for_aws(bench, cloud):
    os.environ |= {"AWS_PROFILE": "work", f"CLAUDE_CODE_USE_{cloud}": "1"}
    assert ("AWS_PROFILE" in launch.login_environment(Agent(), frozenset())) == (cloud != "VERTEX")


@pytest.mark.parametrize("bench", ["codex"], indirect=True)
@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", wide("CODEX_API_KEY")])
def test_codex_uses_a_key_in_the_environment_unless_it_has_a_login(bench, variable):
    configure_codex(bench.environment, bench.api.url, provider={"requires_openai_auth": True})
    os.environ[variable] = key = "sk-made-up-in-the-environment"
    assert bench.run("!!say Hello").text == "Hello" and bench.api.requests[-1].key == key
    files = [file for file in (bench.user / ".codex").rglob("*") if file.is_file()]
    assert not [file for file in files if key.encode() in file.read_bytes()]
    (bench.user / ".codex/auth.json").write_text(json.dumps({"OPENAI_API_KEY": "sk-stored"}))
    bench.run("!!say Hello")
    assert bench.api.requests[-1].key == "sk-stored"


@pytest.mark.parametrize("bench", ["claude"], indirect=True)
def test_a_claude_without_system_prompt_snapshot_is_too_old(bench):
    with pytest.raises(ConfigError, match="claude update"):
        doctor.check_program(["sh", "-c", "echo 2.1.256"], Agent(), frozenset())


@pytest.mark.parametrize("bench", ["acp"], indirect=True)
def test_a_cursor_that_never_answers_the_login_is_called_logged_out(bench, monkeypatch):
    monkeypatch.setattr(session, "LOGIN_SECONDS", 0.1)
    bench.agent["command"] = [sys.executable, scripted_acp.__file__, "--logged-out"]
    with pytest.raises(Unavailable, match="not logged in"):
        bench.run("Hello")
    assert not working_in(bench.root)
