"""`/merge`: land a thread's branch."""

import asyncio
from functools import partial

from mailgate.agents.git import GitError
from mailgate.gateway.offload import in_child
from mailgate.gateway.work.actions.base import (
    Action,
    Result,
    SlowCommand,
    unseen_refusal,
    when_idle,
)
from mailgate.gateway.work.blockers import Situation
from mailgate.gateway.work.directories import Workspace, subject_of
from mailgate.mail.model import Content, Link, Listed, Verbatim
from mailgate.store.database import StoreError
from mailgate.store.messages import Message, MessageKind
from mailgate.workspace.merge import merge
from mailgate.workspace.thread_change import Unseen, private_by_archive
from mailgate.workspace.worktree import Worktree

REFUSED = "Nothing was merged, and nothing has changed."
FILES_IN_THREAD = 1000  # more are checked in a child process, so as not to slow the event loop


def objection(situation: Situation, mail: Message) -> Content | None:
    workspace = Workspace.of(situation.store, situation.config, mail.thread_id)
    return _without_branch(workspace) or when_idle("/merge", REFUSED)(situation, mail)


def _without_branch(workspace: Workspace) -> Content | None:
    if workspace.worktree and workspace.worktree.path.exists():
        return None
    why = "Threads get one in a project with `worktree = true`."
    if workspace.record.discarded:
        why = "It was discarded."
    elif workspace.thread.workdir:
        why = "It began in a terminal, so its changes are made in place."
    text = "There is nothing to merge: this thread has no branch of its own."
    return Content("notice", f"{text} {why}")


async def run(action: Action) -> Result:
    store, thread = action.store, action.job.thread_id
    workspace = Workspace.of(store, action.config, thread)
    if refusal := _without_branch(workspace):
        return Result(refusal)
    tree = workspace.worktree
    assert tree
    journal = action.config.home.merges / f"{workspace.thread.token}-{action.job.id}.json"
    forget = partial(journal.unlink, missing_ok=True)
    title = tree.record.title or subject_of(store, action.config, thread)
    subject = title or f"Work on {tree.branch}"
    anyway = action.mail.intent.argument.lower() == "anyway"
    check = None if anyway else partial(_check_seen, workspace, tree)
    try:
        landed = await asyncio.to_thread(merge, tree, subject, journal, check)
    except Unseen as error:
        return Result(unseen_refusal(REFUSED, error, Link("Merge anyway", "/merge anyway")))
    except (GitError, StoreError, OSError) as error:
        unsettled = "The merge was cut off and could not be settled. Check `git status` there."
        why = f"{error}\n\nThe work is kept in {tree.path}, on the branch {tree.branch}."
        text = unsettled if journal.exists() else REFUSED
        return Result(Content("failure", text, (Verbatim("Why", why),)), afterwards=forget)
    if not landed:
        text = "There is nothing to merge: the project has all of this work."
        return Result(Content("notice", text))
    heading, _, files = landed.partition("\n")
    content = Content("notice", "Merged.", (Listed(heading, files),))
    return Result(content, {"kind": MessageKind.MERGE}, afterwards=forget)


def _check_seen(workspace: Workspace, tree: Worktree, merged: str, base: str) -> None:
    """Keep secrets out of the target's history, which the owner will push some day. Blocks."""
    git, snapshots, token = tree.main(), workspace.config.home.snapshots, workspace.thread.token
    look = partial(private_by_archive, snapshots, token, git, merged, base, tree.fork_point())
    count = git.run("diff-tree", "-r", "-z", "--name-only", base, merged).count(b"\0")
    if files := look() if count <= FILES_IN_THREAD else in_child(look):
        raise Unseen(files)


COMMAND = SlowCommand(
    run, "lands the thread's branch, in a project with worktrees.", "anyway", objection
)
