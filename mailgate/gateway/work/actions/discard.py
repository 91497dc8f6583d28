"""`/discard`: drop a thread's branch and worktree, in a way that `/undo` takes back."""

import asyncio

from mailgate.agents.git import GitError
from mailgate.gateway.work.actions.base import Action, Result, SlowCommand, cause_of, when_idle
from mailgate.gateway.work.directories import Workspace
from mailgate.mail.model import Content, Verbatim, commands
from mailgate.store.database import StoreError
from mailgate.store.messages import MessageKind
from mailgate.workspace import archive, copying, revisions
from mailgate.workspace.copying import Original
from mailgate.workspace.record import BranchRecord

REFUSED = "Nothing was discarded."


async def run(action: Action) -> Result:
    workspace = Workspace.of(action.store, action.config, action.job.thread_id)
    try:
        was = await asyncio.to_thread(put_away, workspace, cause_of(action.store, action.mail))
    except (GitError, StoreError, OSError) as error:
        text = "The branch could not be discarded. Mend the cause, and send `/discard` again."
        return Result(Content("failure", text, (Verbatim("Why", str(error)),)))
    if was is None:
        text = "There is nothing to discard: this thread has no branch of its own."
        if not workspace.worktree:
            text += " To take its changes back, reply `/undo` to its first answer."
        return Result(Content("notice", text))
    days = action.config.settings.keep_days
    text = f"Discarded, with its worktree. For {days} days, `/undo` brings both back."
    pushed = (f"{was.remote_name} stays on {was.remote}.",) if was.pushed else ()
    blocks, links = (Verbatim("Branch", was.name),), commands("/undo")
    told = f"The sender has discarded the branch {was.name} with all its work. You start afresh."
    fields = {"kind": MessageKind.UNDO, "text": told}
    return Result(Content("notice", text, blocks, links, pushed), fields)


def put_away(workspace: Workspace, cause: str) -> BranchRecord | None:
    """Remove the thread's worktree, and return its record; None if it has none. Blocks."""
    if (tree := workspace.worktree) is None:
        return None
    with archive.opened(workspace.config.home.snapshots) as kept:
        if not (tree.exists or revisions.find(kept, cause)):
            return None
        return Original.put_away_in(copying.put_away(kept, tree, cause, workspace.hidden)).record


COMMAND = SlowCommand(
    run, "drops the thread's branch and worktree.", objection=when_idle("/discard", REFUSED)
)
