"""Requests for approval: opening one, and what its answer allows.

A request keeps the directory and the access with which it was shown. Its answer holds only there.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from mailgate.agents.base import Request, RequestKind
from mailgate.gateway.work import jobs
from mailgate.gateway.work.blockers import request_key
from mailgate.store.approvals import Approval, ApprovalState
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


def withdraw(store: Store, thread: int, state: ApprovalState) -> list[Approval]:
    """Close a thread's pending requests, and return them."""
    withdrawn = pending(store, thread)
    for approval in withdrawn:
        store.approvals.close(approval, state)
    return withdrawn


def pending(store: Store, thread: int) -> list[Approval]:
    """A thread's requests that are open, or approved and not yet carried out."""
    queued = store.jobs.in_states(thread, JobState.QUEUED)
    answered = (store.approvals.get(job.approval_id) for job in queued if job.approval_id)
    return [*store.approvals.open_in(thread).values(), *(each for each in answered if each.allowed)]


def lapse(store: Store, approval: Approval, turn: Turn, access: str) -> str:
    """Why an approval does not hold for this turn, in words; empty if it does."""
    if approval.kind in (RequestKind.AGENT, RequestKind.SCHEDULE):  # only the result is left
        return ""
    if approval.directory != turn.workdir:
        return f"the directory has changed from {approval.directory} to {turn.workdir}"
    if approval.turn_id and (last := store.turns.before(turn)):
        if last.id != approval.turn_id:
            return "the agent has had another turn since"
        if last.backend != turn.backend:
            return f"the back end has changed from {last.backend} to {turn.backend}"
    if approval.access and approval.access != access:
        return f"the access has changed from {approval.access} to {access}"
    return ""


@dataclass(frozen=True)
class Granted:
    """What a turn may do without asking, beyond its level."""

    commands: frozenset[str]
    fetches: frozenset[str]  # hosts
    tools: frozenset[str]
    network: frozenset[str]  # hosts for sandboxed commands
    declined: frozenset[str]  # such hosts that it is not to ask for again


def granted(store: Store, turn: Turn) -> Granted:
    """A plain yes to a host holds until the agent has answered: one install may need several hosts,
    each of which is found only once the last is open. What the thread has allowed for good
    does not hold for work on a robot's mail.
    """
    standing = [each for each in store.approvals.standing_in(turn.thread_id) if each.scope]
    named = store.threads.hosts(turn.thread_id)
    if turn.untrusted:
        standing, named = [], frozenset()
    here = [each for each in standing if each.directory == turn.workdir]
    in_a_row = store.approvals.with_lead(turn.lead)

    def scopes(approvals: Iterable[Approval], kind: RequestKind) -> frozenset[str]:
        return frozenset(each.scope for each in approvals if each.kind == kind)

    def hosts(approvals: Iterable[Approval]) -> frozenset[str]:
        return frozenset(" ".join(scopes(approvals, RequestKind.HOST)).split())

    return Granted(
        scopes(here, RequestKind.COMMAND),
        scopes(standing, RequestKind.FETCH) | named,
        scopes(standing, RequestKind.TOOL),
        hosts((*standing, *(each for each in in_a_row if each.allowed))),
        hosts(each for each in in_a_row if each.state is ApprovalState.DENIED),
    )
