"""The slow part of `/fork`: giving the new thread its files."""

import asyncio
import shutil
from itertools import takewhile

from mailgate.agents.base import Failure
from mailgate.gateway.work import transcript
from mailgate.gateway.work.actions.base import Action, Result, SlowCommand
from mailgate.gateway.work.copies import fork_worktree
from mailgate.gateway.work.directories import Workspace
from mailgate.mail.model import Content, Verbatim
from mailgate.store.database import StoreError
from mailgate.store.jobs import JobState
from mailgate.workspace import archive


async def _copy_files(action: Action) -> Result:
    store, thread = action.store, action.job.thread_id
    fork = store.threads.fork(thread)
    answer = store.messages.get(fork.message_id)
    turn = store.turns.get(answer.turn_id or 0)
    source = Workspace.of(store, action.config, turn.thread_id, turn.agent)
    point = "where your terminal is" if fork.takes_back else "that answer"
    text = f"This is thread {thread}, a fork. It goes on from {point}, "
    text += f"and thread {turn.thread_id} stays as it is. "
    notes: list[str] = []
    try:
        await asyncio.to_thread(_copy_own, source, Workspace.of(store, action.config, thread))
        if source.worktree:
            notes += (
                await fork_worktree(store, source, None if fork.takes_back else turn, thread) or ()
            )
            tree = Workspace.of(store, action.config, thread).worktree
            text += f"Its files are a copy from that point, on the branch `{tree and tree.branch}`."
        elif source.place == source.paths.desk:
            text += "It has a copy of that thread's files as they are now."
        else:
            later = {
                each.process_tag
                for each in store.turns.of_thread(turn.thread_id)
                if each.id > turn.id
            }
            await asyncio.to_thread(
                _inherit_changes, source, store.threads.get(thread).token, later
            )
            text += "Both work in the same directory, whose files are as they are now."
    except (Failure, OSError, StoreError) as error:
        detail = error.detail if isinstance(error, Failure) else str(error)
        text += "Its files could not be copied. A reply here goes on without them."
        return Result(Content("failure", text, (Verbatim("Details", detail),)))
    if not (action.mail.intent.has_prompt or store.jobs.in_states(thread, JobState.QUEUED)):
        text += " Reply to this mail to go on."
    return Result(Content("notice", text, footer=tuple(notes)), runs_words=True)


def _copy_own(source: Workspace, target: Workspace) -> None:
    """Copy the attachments, and the files of a thread that has no project. Blocks."""
    old, new = source.paths, target.paths
    if old.unsearched.is_dir():
        shutil.copytree(old.unsearched, new.unsearched, dirs_exist_ok=True)
    if old.attachments.is_dir():
        shutil.copytree(old.attachments, new.attachments, dirs_exist_ok=True)
        transcript.remove(new.attachments)  # it has mails from after the fork
    if old.desk.is_dir():
        shutil.rmtree(new.desk, ignore_errors=True)
        shutil.copytree(old.desk, new.desk, symlinks=True)


def _inherit_changes(source: Workspace, token: str, later: set[str]) -> None:
    """Make the work up to the fork a part of its change, for `/diff` and `/pr`. Blocks."""
    with archive.opened(source.config.home.snapshots) as kept:
        for row in takewhile(
            lambda row: row.cause not in later, kept.revisions(source.thread.token)
        ):
            if not kept.revision(cause := f"{row.cause} in {token}"):
                kept.begin_revision(token, cause, row.scope, row.before)
            kept.end_revision(cause, row.scope, row.after or row.before)


COMMAND = SlowCommand(_copy_files, "goes on from the answer that you reply to, in a new thread.")
