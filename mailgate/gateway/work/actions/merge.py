"""`/merge`: land a thread's branch."""

import asyncio
from functools import partial

from mailgate.agents.git import GitError
from mailgate.gateway.work import holds
from mailgate.gateway.work.actions.base import Action, Result, SlowCommand
from mailgate.gateway.work.blockers import Situation
from mailgate.gateway.work.directories import Workspace
from mailgate.mail.model import Content, Verbatim
from mailgate.store.jobs import Executor, JobState
from mailgate.store.messages import Message, MessageKind
from mailgate.workspace.merge import merge

REFUSED = "Nothing was merged, and nothing has changed."


def objection(situation: Situation, mail: Message) -> Content | None:
    """A merge does not wait for its own thread, since it would land work that nobody has seen."""
    store, thread = situation.store, mail.thread_id
    if refusal := _without_branch(Workspace.of(store, situation.config, thread)):
        return refusal
    turns = [job for job in store.jobs.unfinished_in(thread) if job.executor is Executor.AGENT]
    if any(job.state is JobState.RUNNING for job in turns):
        why = "An agent is at work in this thread. Send /merge when it has answered."
    elif asking := next(iter(store.approvals.open_in(thread)), None):
        why = f"{asking} has a request open. Answer that, or reply /stop. Then send /merge again."
    elif holds.terminal_hold(thread) in situation.holds:
        why = "This thread is open in a terminal. Send /merge when that is closed."
    elif turns:
        why = "Mail is waiting in this thread, and /status says why. Send /merge after its answer."
    else:
        return None
    return Content("failure", REFUSED, (Verbatim("Why", why),))


def _without_branch(workspace: Workspace) -> Content | None:
    if workspace.worktree and workspace.worktree.path.exists():
        return None
    why = "Threads get one in a project with `worktree = true`."
    if workspace.thread.workdir:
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
    subject = store.threads.subject(thread) or f"Work on {tree.branch}"
    try:
        landed = await asyncio.to_thread(merge, tree, subject, journal)
    except (GitError, OSError) as error:
        unsettled = "The merge was cut off and could not be settled. Check `git status` there."
        why = f"{error}\n\nThe work is kept in {tree.path}, on the branch {tree.branch}."
        text = unsettled if journal.exists() else REFUSED
        return Result(Content("failure", text, (Verbatim("Why", why),)), afterwards=forget)
    if not landed:
        text = "There is nothing to merge: the project has all of this work."
        return Result(Content("notice", text))
    content = Content("notice", "Merged.", (Verbatim("Landed", landed),))
    return Result(content, {"kind": MessageKind.MERGE}, afterwards=forget)


COMMAND = SlowCommand(
    run, "lands the thread's branch, in a project with worktrees.", objection=objection
)
