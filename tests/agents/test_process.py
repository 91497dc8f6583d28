"""Ending all that a program started."""

import asyncio
import os
import uuid

import psutil

from mailgate.agents.process import TAG_VARIABLE, spawn
from tests.rig.length import WIDE

# It detaches as its parent exits, and is then in the middle of one `exec` or another for a while.
ELUSIVE = "setsid " + "env " * 20 + "sleep 311 >/dev/null 2>&1 &"


def test_a_process_that_is_detaching_as_the_program_exits_is_found(tmp_path):
    process_tags = {uuid.uuid4().hex for _ in range(150 if WIDE else 30)}

    async def run():
        for process_tag in process_tags:
            env = {"PATH": os.defpath}
            async with spawn(
                ["sh", "-c", ELUSIVE], cwd=tmp_path, env=env, process_tag=process_tag
            ) as child:
                await child.status()
        await asyncio.sleep(0.2)

    asyncio.run(run())
    everyone = psutil.process_iter(["environ"])
    left = [
        each for each in everyone if (each.info["environ"] or {}).get(TAG_VARIABLE) in process_tags
    ]
    for process in left:
        process.kill()
    assert not left
