"""Finding processes with psutil as it is on macOS: all are running, and none shows a tag."""

import asyncio
import os
import subprocess
import uuid

import psutil
import pytest

from mailgate.agents import descendants, process
from mailgate.agents.files import private_temp


@pytest.fixture(autouse=True)
def reads(monkeypatch):
    """The ids of the processes whose environment was asked for."""
    asked, status = [], psutil.Process.status

    def running(self):
        return "zombie" if status(self) == "zombie" else "running"

    monkeypatch.setattr(process, "LINUX", False)
    monkeypatch.setattr(descendants, "INTERVAL", 0.02)
    monkeypatch.setattr(psutil.Process, "environ", lambda self: asked.append(self.pid) or {})
    monkeypatch.setattr(psutil.Process, "status", running)
    return asked


@pytest.mark.parametrize("crashed", [False, True])
def test_a_detached_process_is_ended_without_its_tag(tmp_path, crashed):
    tag, env = uuid.uuid4().hex, {"PATH": os.defpath}
    script = "(setsid sleep 60 >/dev/null 2>&1 & echo $!; read x) ; echo orphaned; read x"

    async def run():
        async with process.spawn(["sh", "-c", script], cwd=tmp_path, env=env, process_tag=tag) as c:
            sleeper = psutil.Process(int(await c.stdout.readline()))
            async with asyncio.timeout(30):
                while sleeper not in descendants.recorded({tag}, None):
                    await asyncio.sleep(0.02)
            c.stdin.write(b"\n")
            await c.stdout.readline()
            if crashed:  # the next start knows only the tag
                await process.end_processes({tag})
                assert not process._alive(sleeper)
        return sleeper

    assert not process._alive(asyncio.run(run()))
    assert not list(private_temp().glob(f"{descendants._prefix(tag)}*"))


def test_a_start_waits_for_no_environment_and_spares_a_reused_id(reads):
    tag = uuid.uuid4().hex
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        (private_temp() / f"{descendants._prefix(tag)}1").write_text(f"{other.pid}:1\n")
        asyncio.run(process.end_processes({tag}))
        assert other.poll() is None and reads.count(other.pid) == 1


def test_an_identity_outlasts_a_step_of_the_clock(monkeypatch):
    identity, booted = process.own_identity(), psutil.boot_time()
    monkeypatch.setattr(psutil, "boot_time", lambda: booted + 3600)
    assert process.is_running(identity)
