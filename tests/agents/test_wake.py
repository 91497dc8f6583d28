"""Waking live sessions: the real Codex's queue, and a managed session of a real ACP agent."""

import asyncio
import json
import uuid

import pytest

from mailgate.agents.acp.managed import Managed
from mailgate.agents.base import Failure
from mailgate.agents.terminals import can_signal, detect, queue_codex
from mailgate.agents.terminals import managed as managed_terminal
from tests.rig.bench import bench_for, tool, working_in
from tests.rig.parts import codex

THREAD = "01a2ca40-0abc-7fb2-915a-84b0f91feef3"


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, ("other", "")),
        ({"CLAUDE_CODE_SESSION_ID": THREAD}, ("claude", THREAD)),
        ({"CURSOR_AGENT": "1"}, ("cursor", "")),
        ({"CODEX_THREAD_ID": THREAD.upper(), "CLAUDECODE": "1"}, ("codex", THREAD)),
        ({"CODEX_THREAD_ID": "", "CODEX_SESSION_ID": THREAD}, ("codex", THREAD)),
        ({"CODEX_THREAD_ID": "--remote=elsewhere"}, ("other", "")),
    ],
)
def test_detect(environ, expected):
    assert detect(environ) == expected


def test_a_managed_session_is_recorded_as_cursor_and_never_signalled(tmp_path):
    terminal = managed_terminal(tmp_path)
    assert terminal == {"kind": "cursor", "target": "", "cwd": str(tmp_path)}
    assert not can_signal(terminal)


def test_a_closed_codex_session_gets_its_signal_on_resume(tmp_path, api):
    with bench_for("codex", tmp_path, api) as bench:
        bench.agent["access"] = "full"
        bench.run(tool("exec_command", cmd="env > seen"))
        lines = (bench.workdir / "seen").read_text().splitlines()
        kind, thread = detect(dict(line.partition("=")[::2] for line in lines))
        assert (kind, thread) == ("codex", bench.progress.session)
        home = str(bench.user / ".codex")
        asyncio.run(queue_codex(codex(), thread, "--Mail has come.", home))
        outcome = bench.run("!!say The answer to the mail")
        assert bench.model_saw("--Mail has come.")
        assert outcome.text == "The answer to the mail"
        with pytest.raises(Failure, match="could not be woken") as caught:
            asyncio.run(queue_codex(codex(), str(uuid.uuid4()), "Mail has come.", home))
        assert caught.value.detail


@pytest.mark.wide
def test_a_managed_session_holds_prompts_back_asks_and_resumes(tmp_path, api):
    shown, asked = [], []

    async def ask(call):
        asked.append(call)
        return call == "touch allowed"

    def managed(session):
        command, env = bench.agent["command"], bench.agent["env"]
        return Managed(command, bench.workdir, session, ask, shown.append, env)

    async def scenario():
        async with managed(lost := str(uuid.uuid4())) as first:
            assert first.session != lost
            await asyncio.gather(
                first.prompt("Typed.\n!!sleep 0.3\n" + tool("Bash", command="touch allowed")),
                first.prompt("Mail has come.\n" + tool("Bash", command="touch refused")),
            )
        shown.clear()
        async with managed(first.session) as second:
            assert second.session == first.session
            await second.prompt("Again.\n!!recall")

    with bench_for("acp", tmp_path, api) as bench:
        settings = {"permissions": {"defaultMode": "default"}}
        (bench.user / ".claude/settings.json").write_text(json.dumps(settings))
        asyncio.run(scenario())
    assert asked == ["touch allowed", "touch refused"]
    assert [path.name for path in bench.workdir.iterdir()] == ["allowed"]
    recalled = json.loads("".join(shown).removeprefix("recall: "))
    assert recalled[0].startswith("Typed.") and recalled[1].startswith("Mail has come.")
    assert not working_in(bench.root)
