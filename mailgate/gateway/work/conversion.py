"""Has a child process make readable copies of a thread's attachments, and says what came of it.

That is done as a turn is prepared, so admission never waits for it. Cancelling ends the child.
"""

import asyncio
import pickle
import secrets
import sys
from collections.abc import Iterable, Sequence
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
    paths: ThreadPaths, mails: Iterable[Message], secret_holders: Sequence[Addressing]
) -> None:
    """Convert what these mails bring, unless that has been done. Raises OSError."""
    holders = [each for each in secret_holders if each.secrets or each.retired]
    without_secrets = partial(redact, holders=holders) if holders else None
    for directory, names in _by_directory(paths.attachments, mails).items():
        order = Order(directory, names, paths.converting / directory.name, without_secrets)
        if not results.exist(directory) and (needed := await asyncio.to_thread(order.needed)):
            await _convert(replace(order, names=needed))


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
