"""Has a child process make readable copies of a thread's attachments, and says what came of it.

That is done as a turn is prepared, so admission never waits for it. Cancelling ends the child.
"""

import asyncio
import fcntl
import os
import pickle
import secrets
import shutil
import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import structlog

from mailgate.agents.process import environment, spawn
from mailgate.convert import results
from mailgate.convert.order import Order
from mailgate.convert.results import Result
from mailgate.mail.addressing import Addressing, redact
from mailgate.store.messages import Message
from mailgate.workspace.paths import ThreadPaths

MAX_LISTED = 40  # copies of one attachment in a prompt, and as many problems
MAX_IN_FOOTER = 5  # problems of one attachment

_PACKAGES = str(Path(__file__).parents[3])
_START = "import sys; sys.path.append(sys.argv[1]); import mailgate.convert.walk as m; m.serve()"

log = structlog.get_logger()


async def make_copies(
    paths: ThreadPaths, mails: Iterable[Message], secret_holders: Sequence[Addressing] | None
) -> None:
    """Convert what these mails bring, if need be, and let agents see it. Raises OSError.

    `secret_holders` is None if the secrets cannot be read. No copy is made then.
    """
    holders = [each for each in secret_holders or () if each.has_secrets]
    without_secrets = partial(redact, holders=holders) if holders else None
    for directory, names in _by_directory(paths.attachments, mails).items():
        wanted = [] if secret_holders is None else names
        order = Order(directory, wanted, paths.converting / directory.name, without_secrets)
        if (unsearched := paths.unsearched / directory.name).exists():
            async with _locked(paths.unsearched):  # several agents may have been sent this mail
                if unsearched.exists():
                    await _convert_if_needed(replace(order, directory=unsearched))
                    paths.attachments.mkdir(exist_ok=True)
                    # A restored database gives the same id out again.
                    await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
                    unsearched.rename(directory)
        else:
            await _convert_if_needed(order)


def copies(attachments: Path, mail: Message) -> list[Path]:
    found = _results(attachments, mail).items()
    return [path.parent / copy for path, result in found for copy in result.copies]


def listing(attachments: Path, mail: Message) -> str:
    """A mail's files for a prompt, each with its copies and with what could not be read."""
    found, lines = _results(attachments, mail), []
    for path in (attachments / name for name in mail.files):
        lines.append(f"- {path}{'' if path.exists() else ' (no longer kept)'}")
        result = found.get(path, Result())
        lines += [f"  - readable: {path.parent / copy}" for copy in result.copies[:MAX_LISTED]]
        lines += [f"  - not read: {problem}" for problem in result.problems[:MAX_LISTED]]
        if max(len(result.copies), len(result.problems)) > MAX_LISTED:
            lines.append(f"  - there is more; all is listed in {path.with_name(results.FILE_NAME)}")
    return "\n".join(lines)


def footer(attachments: Path, mails: Iterable[Message]) -> list[str]:
    """What the agent could not be given, for the sender."""
    lines = []
    for mail in mails:
        for path, result in _results(attachments, mail).items():
            lines += [f"Not read: {problem}" for problem in result.problems[:MAX_IN_FOOTER]]
            if (more := len(result.problems) - MAX_IN_FOOTER) > 0:
                lines.append(f"Not read: {more} more in {path.name}.")
    return lines


def _by_directory(attachments: Path, mails: Iterable[Message]) -> dict[Path, list[str]]:
    found: dict[Path, list[str]] = {}
    for path in dict.fromkeys(attachments / name for mail in mails for name in mail.files):
        found.setdefault(path.parent, []).append(path.name)
    return found


def _results(attachments: Path, mail: Message) -> dict[Path, Result]:
    return {
        directory / name: result
        for directory in _by_directory(attachments, [mail])
        for name, result in results.load(directory).items()
    }


@asynccontextmanager
async def _locked(directory: Path) -> AsyncIterator[None]:
    """Also against `mailgate next`. It polls, since a blocking call could not be cancelled."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


async def _convert_if_needed(order: Order) -> None:
    if not results.exist(order.directory) and (needed := await asyncio.to_thread(order.needed)):
        await _convert(replace(order, names=needed))


async def _convert(order: Order) -> None:
    directory, names = order.directory, order.names
    # -I, so that nothing is imported from a directory that an agent may write to.
    command = [sys.executable, "-I", "-c", _START, _PACKAGES]
    tag = secrets.token_hex(16)  # not the turn's, whose processes must outlive this one
    async with spawn(command, cwd=Path("/"), env=environment(), process_tag=tag) as child:
        child.stdin.write(pickle.dumps(order))
        child.stdin.close()
        status = await child.status()
    if status and not results.exist(directory):
        log.warning("attachments could not be converted", cause=child.stderr.rpartition("\n")[2])
        failed = {name: Result(problems=[f"{name} could not be converted."]) for name in names}
        await asyncio.to_thread(results.save, directory, failed, directory.parent)
