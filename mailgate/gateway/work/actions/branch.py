"""`/branch NAME`: choose the branch that a thread starts from, and where its work lands."""

import asyncio
from dataclasses import replace

from mailgate.agents.git import Git, GitError
from mailgate.gateway.work.actions.base import Action, Result, SlowCommand, cause_of, when_idle
from mailgate.gateway.work.actions.discard import put_away
from mailgate.gateway.work.directories import Workspace
from mailgate.mail.model import Content, Verbatim
from mailgate.store.database import StoreError
from mailgate.store.messages import MessageKind
from mailgate.workspace import target as targets
from mailgate.workspace.changes import named
from mailgate.workspace.record import BranchRecord
from mailgate.workspace.refs import contains
from mailgate.workspace.target import Target
from mailgate.workspace.worktree import Worktree

REFUSED = "The thread's target has not changed."


async def run(action: Action) -> Result:
    store, thread, name = action.store, action.job.thread_id, action.mail.intent.argument
    workspace = Workspace.of(store, action.config, thread)
    in_place = workspace.thread.workdir or store.turns.of_thread(thread)
    try:
        if not workspace.project:
            raise GitError("This thread is in no project. Write to an address such as coder.app@.")
        if in_place and not workspace.worktree:
            raise GitError(
                "This thread works in your checkout, which mailgate never switches. "
                "Begin a new thread with /branch NAME, and it gets a worktree."
            )
        if not name:
            return Result(await asyncio.to_thread(_present, workspace.worktree))
        target, is_kept = await asyncio.to_thread(
            _choose, workspace, name, cause_of(store, action.mail)
        )
    except (GitError, StoreError, OSError) as error:
        return Result(Content("failure", REFUSED, (Verbatim("Why", str(error)),)))
    text = "This thread starts from that branch, and `/merge` and `/pr` go there."
    told = f"The thread now starts afresh from the branch {target.name}."
    if is_kept:
        text = "This thread keeps its files, and `/merge` and `/pr` now go to that branch."
        told = f"The base of the thread's branch is now {target.name}."
    content = Content("notice", text, (Verbatim("Target", target.name),), footer=target.notes)
    return Result(content, {"kind": MessageKind.UNDO, "text": told}, runs_words=True)


def _present(tree: Worktree | None) -> Content:
    text = "To choose this thread's target, send `/branch NAME`."
    if tree is None:
        return Content("notice", text)
    own = (Verbatim("Branch", tree.branch),) if tree.exists else ()
    return Content("notice", text, (*own, Verbatim("Target", tree.target() or "none")))


def _choose(workspace: Workspace, name: str, cause: str) -> tuple[Target, bool]:
    """Record the new target. Also returns whether the worktree stays, because it holds work."""
    assert workspace.project
    if (git := Git.around(workspace.project.path)) is None:
        raise GitError(f"{workspace.project.path} is not in a git repository.")
    settings = workspace.git_settings(git)
    target, tree = targets.find(git, settings, workspace.login(), name), workspace.worktree
    if tree and tree.exists and target.name == tree.branch:
        raise GitError(f"{name} is this thread's own branch.")
    is_kept = False
    if tree and tree.exists and tree.has_own_work():
        start = tree.fork_point()
        if not any(contains(git, tip, start) for tip in target.tips):
            raise GitError(
                f"This thread's work builds on commits of {tree.target()} that {name} lacks. Ask "
                f"the agent to rebase it onto {name}, or /discard it. Then send /branch again."
            )
        is_kept = True
    else:
        ignored = tree.own_ignored_files() if tree and tree.exists else []
        put_away(workspace, cause)
        if ignored:
            note = f"Removed with the earlier worktree, which /undo brings back: {named(ignored)}"
            target = replace(target, notes=(*target.notes, note))
    fields = {"target": target.name, "remote": target.remote, "upstream": target.upstream}
    BranchRecord.update(workspace.paths.top, own_worktree=True, discarded=False, **fields)
    return target, is_kept


COMMAND = SlowCommand(
    run,
    "NAME chooses the branch that the thread starts from and lands on.",
    r"\S+",
    when_idle("/branch", REFUSED),
)
