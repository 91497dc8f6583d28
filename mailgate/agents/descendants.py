"""A record of the processes that a program has started, for systems that hide environments.

macOS shows no environment, and so no tag, for its own programs such as `sh` and `sleep`. The record
is a file, so it outlives our own crash. It misses a process whose parent ends before the next look.
No call raises: without a record, the tag and the session still find most processes.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import psutil

from mailgate.agents.files import private_temp

INTERVAL = 0.5  # seconds between looks


def identity(process: psutil.Process) -> str:
    """psutil hashes the id with the start time as the kernel stored it, which no clock moves."""
    return f"{process.pid}:{hash(process)}"


async def record(process_tag: str, leader: int) -> None:
    """Note the leader and its descendants, until cancelled."""
    noted: set[str] = set()
    while True:
        with suppress(psutil.Error, OSError):
            program = psutil.Process(leader)
            family = [program, *await asyncio.to_thread(program.children, recursive=True)]
            if new := set(map(identity, family)) - noted:
                with (private_temp() / f"{_prefix(process_tag)}{leader}").open("a") as file:
                    file.writelines(f"{each}\n" for each in new)
                noted |= new
        await asyncio.sleep(INTERVAL)


def recorded(process_tags: Collection[str], leader: int | None) -> list[psutil.Process]:
    """Those that still exist. A later process with the same id is left out."""
    found = []
    for file in _files(process_tags, leader):
        with suppress(OSError):
            for line in file.read_text().split():
                with suppress(psutil.Error, ValueError):
                    process = psutil.Process(int(line.partition(":")[0]))
                    if identity(process) == line:
                        found.append(process)
    return found


def forget(process_tags: Collection[str], leader: int | None) -> None:
    for file in _files(process_tags, leader):
        with suppress(OSError):
            file.unlink()


def _files(process_tags: Collection[str], leader: int | None) -> list[Path]:
    """One leader's record, or else all. A turn may run several programs under one tag."""
    with suppress(OSError):
        patterns = [f"{_prefix(tag)}{leader or '*'}" for tag in process_tags]
        return [file for pattern in patterns for file in private_temp().glob(pattern)]
    return []


def _prefix(process_tag: str) -> str:
    return f"processes-{sha256(process_tag.encode()).hexdigest()[:16]}-"
