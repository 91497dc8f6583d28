"""Requests for approval: opening one, and what its answer allows.

A request keeps the directory and the access with which it was shown. Its answer holds only there.
"""

import time
from pathlib import Path

from mailgate.agents.base import Request, RequestKind
from mailgate.gateway.work import jobs
from mailgate.gateway.work.blockers import request_key
from mailgate.store.approvals import Approval
from mailgate.store.jobs import JobState
from mailgate.store.messages import Message
from mailgate.store.store import Store
from mailgate.store.turns import Turn


def open_request(
    store: Store, turn: Turn, request: Request, access: str, asking: Message, requester: str
) -> None:
    """Record the request with which a turn has ended. `asking` is the mail that shows it."""
    approval = Approval(
        id=0,
        thread_id=turn.thread_id,
        message_id=asking.id,
        turn_id=turn.id,
        agent=turn.agent,
        requester=requester,
        **vars(request),
        directory=turn.workdir,
        access=access,
        asked_at=time.time(),
    )
    add(store, approval, asking)


def add(store: Store, approval: Approval, asking: Message) -> None:
    """Store a request. Its mail says that later mail waits, so that needs no notice of its own."""
    store.approvals.add(approval)
    for job in store.jobs.in_states(approval.thread_id, JobState.QUEUED):
        if job.agent == approval.agent and job.owner in asking.readers:
            jobs.note_told(store, job, request_key(asking.id), approval.expires_at)


def request_of(approval: Approval) -> Request:
    kind = RequestKind(approval.kind)
    return Request(
        kind, approval.shown, approval.scope, approval.reason, approval.options, approval.call
    )


def lapse(approval: Approval, directory: Path, access: str) -> str:
    """Why an approval no longer holds for a turn here, in words; empty if it does."""
    if approval.directory != str(directory):
        return f"the directory has changed from {approval.directory} to {directory}"
    if approval.access and approval.access != access:
        return f"the access has changed from {approval.access} to {access}"
    return ""


def granted(store: Store, thread: int, directory: Path) -> tuple[frozenset[str], frozenset[str]]:
    """The commands in this directory, and the hosts, that `always` has approved in a thread."""
    standing = [each for each in store.approvals.standing_in(thread) if each.scope]
    here = [each for each in standing if each.directory == str(directory)]
    commands = frozenset(each.scope for each in here if each.kind == RequestKind.COMMAND)
    return commands, frozenset(each.scope for each in standing if each.kind == RequestKind.FETCH)
