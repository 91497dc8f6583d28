"""`/diff`: show all that a thread has changed."""

import asyncio
import tempfile
from pathlib import Path

from mailgate.agents.git import Git, GitError
from mailgate.gateway.outbound.changes import with_changes_in_thread
from mailgate.gateway.work import offers
from mailgate.gateway.work.actions.base import Action, Result, SlowCommand
from mailgate.gateway.work.directories import Workspace
from mailgate.mail.model import Content, Verbatim, commands
from mailgate.store.database import StoreError
from mailgate.store.store import Store
from mailgate.workspace import archive
from mailgate.workspace.changes import Changes
from mailgate.workspace.thread_change import InPlace, private_among, report, revisions_of


async def run(action: Action) -> Result:
    store, thread = action.store, action.job.thread_id
    workspace = Workspace.of(store, action.config, thread)
    try:
        changes, text = await asyncio.to_thread(
            _whole, workspace, turns_with_patches(store, thread)
        )
    except (GitError, StoreError, OSError) as error:
        why = Verbatim("Why", str(error))
        return Result(Content("failure", "The diff could not be made.", (why,)))
    names = await asyncio.to_thread(
        offers.for_work, workspace, workspace.place, bool(changes.patch)
    )
    links = commands(*(name for name in names if name != "/diff"))
    # The footer parts words below the whole quote from a comment on the diff's last line.
    footer = (f"thread {thread} · end of the diff",) if changes.patch else ()
    content = await with_changes_in_thread(
        Content("notice", text, links=links, footer=footer), changes, f"thread-{thread}"
    )
    return Result(content, {"document": changes.patch.decode(errors="replace")})


def turns_with_patches(store: Store, thread: int) -> set[str]:
    """The causes of the revisions without which a thread's change would be incomplete."""
    mails = store.messages.newest_first(thread)
    turns = {m.turn_id for m in mails if m.turn_id and m.document and m.document not in m.text}
    return {turn.process_tag for turn in store.turns.of_thread(thread) if turn.id in turns}


def _whole(workspace: Workspace, needed: set[str]) -> tuple[Changes, str]:
    """The changes, and the sentence above them."""
    tree, nothing = workspace.worktree, "This thread has changed nothing."
    with (
        archive.opened(workspace.config.home.snapshots) as kept,
        tempfile.TemporaryDirectory() as scratch,
    ):
        known = revisions_of(kept, workspace.thread.token)
        if tree and not tree.exists:
            gone = "This thread's branch is discarded."
            return (
                Changes(),
                gone if workspace.record.discarded else "This thread has no branch now.",
            )
        if tree:
            git = tree.own().leaving_no_trace(Path(scratch))
            old, new = tree.fork_point(), tree.work(git).tree
            changes = report(git, old, new, private_among(git.differences(old, new), known))
            if not changes.text:
                return changes, "This thread has no change that its target lacks."
            return changes, "This is all that the thread's branch adds to its target."
        changes = Changes()
        if known:
            git, change = Git.temporary(Path(scratch), Path(scratch)), InPlace(kept, known)
            changes = report(git, *change.trees(git), change.left_out)
    if needed - {each.cause for each in known}:
        return changes, "Changes that are older than `keep_days` are missing here."
    return changes, "This is all that the thread has changed." if changes.text else nothing


COMMAND = SlowCommand(run, "shows all that the thread has changed.")
