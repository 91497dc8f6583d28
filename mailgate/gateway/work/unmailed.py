"""Turns that end without a mail, because they ask or answer another agent.

What they have said, attached and changed goes out with the next mail of a turn with their lead.
"""

import asyncio
import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mailgate.agents.base import Outcome
from mailgate.gateway.outbound import activity, answers
from mailgate.gateway.outbound.changes import with_changes_in_thread
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Config, ConfigFile
from mailgate.gateway.work import questions, snapshots
from mailgate.gateway.worker import LONGEST_WAIT
from mailgate.mail.model import Attachment, Content, Listed, commands
from mailgate.store.calls import ToolCall
from mailgate.store.database import StoreError
from mailgate.store.spool import write_durably
from mailgate.store.store import Store
from mailgate.store.turns import Turn
from mailgate.workspace.changes import Changes
from mailgate.workspace.paths import ThreadPaths


@dataclass(frozen=True)
class Unmailed:
    """All such turns that the next mail has to report on."""

    turns: Sequence[Turn] = ()
    said: str = ""
    notes: tuple[str, ...] = ()
    files: tuple[tuple[str, bytes], ...] = ()
    calls: Sequence[ToolCall] = ()

    @property
    def cost(self) -> float:
        return sum(turn.cost or 0 for turn in self.turns)

    def added_to(self, content: Content) -> Content:
        """With the files, the notes, and the exchange summed up."""
        if exchange := activity.exchange(self.calls):
            content = content.with_report(Listed("Between the agents", exchange))
        files = (*(Attachment(name, "", data) for name, data in self.files), *content.attachments)
        footer = tuple(dict.fromkeys((*self.notes, *content.footer)))
        return replace(content, attachments=files, footer=footer)


def _directory(store: Store, config: Config, turn: Turn) -> Path:
    paths = ThreadPaths(config.home, store.threads.get(turn.thread_id).token)
    return paths.top / f"unmailed-{turn.id}"


async def keep(store: Store, config: Config, turn: Turn, outcome: Outcome) -> None:
    """Raises StoreError."""
    directory = _directory(store, config, turn)
    words = {"said": outcome.text, "notes": outcome.notes, "files": [n for n, _ in outcome.files]}

    def write() -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for number, (_, data) in enumerate(outcome.files):
            write_durably(directory / str(number), data)
        write_durably(directory / "words.json", json.dumps(words).encode())

    try:
        if any(words.values()):
            await asyncio.to_thread(write)
    except OSError as error:
        raise StoreError(f"{directory}: {error}") from error


async def before(store: Store, config: Config, turn: Turn) -> Unmailed:
    """Those with a turn's lead."""
    turns = store.turns.unmailed(turn.lead)
    directories = [_directory(store, config, each) for each in turns]
    calls = [call for each in turns for call in store.calls.of_turn(each.id)]

    def read() -> Unmailed:
        said, notes, files = [], [], []
        for directory in directories:
            with suppress(FileNotFoundError):
                words = json.loads((directory / "words.json").read_bytes())
                said.append(words["said"])
                notes += words["notes"]
                files += [
                    (n, (directory / str(i)).read_bytes()) for i, n in enumerate(words["files"])
                ]
        return Unmailed(turns, "\n\n".join(filter(None, said)), tuple(notes), tuple(files), calls)

    return await asyncio.to_thread(read) if turns else Unmailed()


def note_mailed(store: Store, config: Config, earlier: Unmailed, turn: Turn) -> None:
    """Call this in the transaction that queues the mail of `turn`."""
    for each in earlier.turns:
        store.turns.note_mailed(each.id, turn.id)
        store.after_commit(
            partial(shutil.rmtree, _directory(store, config, each), ignore_errors=True)
        )


async def wind_up(store: Store, config_file: ConfigFile) -> float | None:
    """A worker. It reports on turns whose work was stopped or parked before any mail went out."""
    if store.approvals.consulting():
        with store.transaction():
            questions.close_stranded(store)
    for last in {turn.lead: turn for turn in store.turns.unmailed()}.values():
        if not (
            store.jobs.unfinished_in(last.thread_id) or store.approvals.open_in(last.thread_id)
        ):
            await _report(Writer(store, config_file.current()), last)
    return LONGEST_WAIT  # a request of the agent that was asked may expire


async def _report(writer: Writer, last: Turn) -> None:
    store, config = writer.store, writer.config
    earlier = await before(store, config, last)
    agent = earlier.turns[0].agent
    changes = await snapshots.across(config.home, earlier.turns) or Changes()
    content = Content("notice", f"**{agent}** had got this far when its work was ended.")
    content = earlier.added_to(answers.with_words(content, config.redact(earlier.said)))
    content = await with_changes_in_thread(content, changes, f"turn-{last.id}")
    content = replace(content, links=commands("/undo") if changes.text else ())
    parent = next(
        m
        for m in store.messages.newest_first(last.thread_id)
        if m.turn_id == last.id and not m.header_id
    )
    fields = {"turn_id": last.id, "text": "", "document": changes.patch.decode(errors="replace")}
    draft = await writer.draft(parent, content, agent, **fields)
    with store.transaction():
        writer.post(draft)
        note_mailed(store, config, earlier, last)
