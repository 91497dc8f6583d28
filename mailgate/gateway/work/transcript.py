"""The whole of a thread as a file, for an agent whose prompt can hold only a part of it.

The file is only ever added to, so a turn costs no more for all that the thread has held.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mailgate.gateway.offload import MAX_IN_THREAD, offload
from mailgate.gateway.work.prompt import Prompt, is_for_agents
from mailgate.store.messages import Message, whole
from mailgate.store.spool import Spool
from mailgate.store.store import Store

BATCH = 50  # messages


async def bring_up_to_date(store: Store, thread: int, attachments: Path) -> Path:
    """Add the messages that the file lacks, and return its path."""
    file = attachments / "thread.txt"
    while messages := store.messages.history_since(thread, _written(file)[0], BATCH):
        size = sum(MAX_IN_THREAD + 1 if each.overflow else len(each.text) for each in messages)
        await offload(size, _append, file, messages, store.spool)
    return file


def remove(attachments: Path) -> None:
    """Have the file made anew when it is next needed."""
    (attachments / "thread.txt").unlink(missing_ok=True)
    (attachments / ".thread-end").unlink(missing_ok=True)


def _written(file: Path) -> tuple[int, int]:
    """The last message in the file, and the file's length up to the end of that message."""
    with suppress(OSError, ValueError):
        last, length = map(int, file.with_name(".thread-end").read_text().split())
        if length <= file.stat().st_size:
            return last, length
    return 0, 0


def _append(file: Path, messages: Sequence[Message], spool: Spool) -> None:
    last, length = _written(file)
    prompt = Prompt(spool, file.parent)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as output:
        output.truncate(length)  # a crash may have left half a message
        for message in messages:
            if message.id > last and is_for_agents(message):
                output.write(f"{prompt.entry(whole(message, spool))}\n\n".encode())
        output.flush()
        length = os.fstat(output.fileno()).st_size
    file.with_name(".thread-end").write_text(f"{max(last, messages[-1].id)} {length}")
