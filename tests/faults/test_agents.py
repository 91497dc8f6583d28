"""Agents that misbehave, and the start and end of their processes."""

import asyncio
import os
import secrets
import shlex
import subprocess

import psutil
import pytest

from mailgate.agents.process import TAG_VARIABLE, spawn
from tests.faults.rig import LONG, needs_prlimit
from tests.rig.gateway import kind, shell, text, until
from tests.rig.parts import claude

DEAF = "trap '' TERM; "
# The script, and what its sender is told.
UNRULY = {
    "hangs": ("sleep 600", "timed out"),
    "deaf": (DEAF + "setsid sleep 600 & sleep 600", "timed out"),
    "frozen": ("kill -STOP $$", "timed out"),
    "mute": ("exec <&- >&- 2>&-; sleep 600", ""),
    "forks": (DEAF + "while :; do setsid sleep 600 & sleep .1; done", "timed out"),
    "complains": ("yes >&2", "timed out"),
    "chatters": ("yes", ""),
    "one-line": ("cat /dev/zero", ""),
    "killed": ("sleep 600 & kill -9 $$", ""),
    "nested": ("""printf '{"a":'; head -c 1000000 /dev/zero | tr '\\0' '['; echo; exit 1""", ""),
}


@needs_prlimit
@pytest.mark.parametrize("backend", ["command", "claude", "codex", "acp"][: 4 if LONG else 2])
def test_an_unruly_agent_ends_in_a_notice_and_others_are_served(local, backend):
    local.constants = {"agents.process.GRACE_SECONDS": 0.3}
    level = {"access": "full"} if backend == "acp" else {}
    agents = {
        name: {"backend": backend, "command": ["sh", "-c", script], "timeout": 1, **level}
        for name, (script, _) in UNRULY.items()
    }
    ledger = local.configure(agents=agents, max_turns=len(agents) + 1).start().cap().ledger
    mails = {name: ledger.send([name]) for name in agents}
    ledger.send()
    figures = ledger.check()
    assert (figures["answer"], figures["failure"]) == (1, len(agents))
    for name, (_, cause) in UNRULY.items():
        said = text(local.replies(mails[name])[0])
        assert cause in said and "fault in mailgate" not in said, said


def test_recovery_ends_an_agent_that_ignores_sigterm(local):
    local.constants = {"agents.process.GRACE_SECONDS": 0.3}
    script = UNRULY["forks"][0]
    ledger = local.configure(agents={"deaf": shell(script)}).start().ledger
    ledger.send(["deaf"])
    until(lambda: len(local.processes()) > 3)
    local.kill()
    assert local.start().ledger.check()["failure"] == 1


def test_junk_before_the_json_is_skipped(gateway):
    junk = r"""Welcome!\n\377\376\0\n[1, 2]\n{"half":\n{"type": 7}\n\033]0;title\007"""
    script = f'printf {shlex.quote(junk)}; exec {shlex.quote(claude())} "$@"'
    gateway.configure(agents={"wrapped": {"command": ["sh", "-c", script, "sh"]}}).start()
    answer = gateway.ask("wrapped", "!!say quince")
    assert kind(answer) == "answer" and text(answer).startswith("quince")


def test_a_program_that_exits_at_once_keeps_its_status(tmp_path, caplog):
    async def leave_as_it_exits():
        async with spawn(
            ["sh", "-c", "exit 3"], cwd=tmp_path, env={}, process_tag="exits"
        ) as child:
            await child.stdout.read()
        return await child.process.wait()

    async def often():
        return {await leave_as_it_exits() for _ in range(1000 if LONG else 100)}

    assert asyncio.run(often()) <= {3, -15}
    assert not caplog.records


@pytest.mark.parametrize("passes", range(1, 7))
def test_cancelling_a_start_leaves_no_process(tmp_path, monkeypatch, passes):
    """The program has a child of its own by the time the loop has made so many passes."""
    marker, start = secrets.token_hex(8), subprocess.Popen.__init__
    command = ["sh", "-c", "setsid sleep 20 & touch begun; wait"]

    def start_slowly(*arguments, **options):
        start(*arguments, **options)
        until((tmp_path / "begun").exists)

    async def run():
        async with spawn(command, cwd=tmp_path, env={"PATH": os.defpath}, process_tag=marker):
            await asyncio.Event().wait()

    async def cancel():
        task = asyncio.create_task(run())
        for _ in range(passes):
            await asyncio.sleep(0)
        for _ in range(3):  # as when a time-out, /stop and a shutdown meet
            task.cancel()
            await asyncio.sleep(0)
        await asyncio.wait([task], timeout=10)
        assert task.cancelled()
        environments = (p.info["environ"] or {} for p in psutil.process_iter(["environ"]))
        assert marker not in [env.get(TAG_VARIABLE) for env in environments]

    monkeypatch.setattr(subprocess.Popen, "__init__", start_slowly)
    asyncio.run(cancel())
