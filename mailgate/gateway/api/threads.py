"""The list of threads, with their branches and states."""

from collections.abc import Iterator
from dataclasses import dataclass

from mailgate.agents.git import GitError
from mailgate.gateway.api.client import Client
from mailgate.gateway.settings import Config
from mailgate.gateway.work.directories import Workspace
from mailgate.store.jobs import JobState
from mailgate.store.store import Store
from mailgate.workspace.changes import named


@dataclass(frozen=True)
class ThreadRow:
    number: int
    last_mail: float
    subject: str
    project: str
    branch: str  # with its target; empty if it has none
    state: str


def listed(client: Client, most: int) -> Iterator[ThreadRow]:
    """The threads in which an agent has had mail, the last used first."""
    store, config = client.store, Config(client.home, client.settings)
    for number, last_mail in store.threads.last_used(most):
        workspace, branch = Workspace.of(store, config, number), ""
        tree, record = workspace.worktree, workspace.record
        try:
            if tree and tree.exists:
                branch = f"{tree.branch} from {tree.target() or 'no branch'}"
            elif record.pushed:
                branch = f"{record.remote}/{record.remote_name}"
            state = _activity(store, number) or _state_of_work(workspace)
        except (GitError, OSError) as error:
            state = f"unreadable: {error}"
        project = workspace.thread.project or ""
        yield ThreadRow(number, last_mail, store.threads.subject(number), project, branch, state)


def _activity(store: Store, thread: int) -> str:
    states = {job.state for job in store.jobs.unfinished_in(thread)}
    if JobState.RUNNING in states:
        return "working"
    if store.approvals.open_in(thread):
        return "awaiting your reply"
    return "waiting" if states else ""


def _state_of_work(workspace: Workspace) -> str:
    tree, record = workspace.worktree, workspace.record
    pushed = f"pull request {record.pull_request}" if record.pull_request else "pushed"
    if not (tree and tree.exists):
        return "discarded" if record.discarded else pushed if record.pushed else "idle"
    if tree.has_own_work():
        is_pushed = record.pushed and tree.work().tree == tree.main().tree(record.pushed)
        return pushed if is_pushed else "work to push" if record.pushed else "unmerged work"
    state = "no changes" if tree.own().commit("HEAD") == record.start else "merged"
    if record.pushed and record.remote_name == record.upstream:  # to its target's pull request
        state = pushed
    ignored = tree.own_ignored_files()
    return f"{state}; kept for its ignored files: {named(ignored)}" if ignored else state
