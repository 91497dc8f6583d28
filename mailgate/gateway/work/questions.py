"""One agent's question to another, from the call of `ask_agent` to its result.

The asker's turn ends with a request that is not mailed, and its jobs go back into the queue. The
question is a job for the other agent, whose answer closes that request. All these turns share a
`lead`, and the next mail of any of them reports on those that have had none.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mailgate.agents.base import Request, RequestKind
from mailgate.agents.registry import backend
from mailgate.config.settings import Agent, Settings, is_within
from mailgate.gateway.work import jobs
from mailgate.gateway.work.prompt import fenced
from mailgate.store.approvals import Approval, ApprovalState
from mailgate.store.calls import CallState, ToolCall
from mailgate.store.jobs import Executor, Job, JobState, Origin
from mailgate.store.messages import Message, MessageKind
from mailgate.store.store import Store
from mailgate.store.turns import Turn, TurnOutcome

MAX_QUESTIONS = 8  # by all agents together, for one mail of the owner's
MAX_DEPTH = 2  # an agent that was asked may ask one more, which may ask nobody
MAX_ANSWER = 60_000  # characters; a longer result would not be given to the model


def source_of(store: Store, job: Job) -> tuple[Turn | None, Approval | None]:
    """The turn that a job goes on from, and the question that it works on."""
    if job.approval_id:
        closed = store.approvals.get(job.approval_id)
        turn = store.turns.get(closed.turn_id) if closed.turn_id else None
        if turn and turn.question_id and closed.state is ApprovalState.SUPERSEDED:
            return None, None  # the owner has written to the agent that was asked
    elif job.turn_id and (held := store.turns.get(job.turn_id)).outcome is TurnOutcome.HELD:
        turn = held
    elif job.origin is Origin.AGENT and (question := store.approvals.asked_by(job.message_id)):
        return store.turns.get(question.turn_id or 0), question
    else:
        return None, None
    return turn, question_of(store, turn)


def question_of(store: Store, turn: Turn | None) -> Approval | None:
    return store.approvals.get(turn.question_id) if turn and turn.question_id else None


def askers(store: Store, question: Approval | None) -> Iterator[str]:
    """Who is waiting for a question's answer, up to the agent that the owner wrote to."""
    while question:
        yield question.agent
        question = question_of(store, store.turns.get(question.turn_id or 0))


def first_asker(store: Store, work: Job | Turn) -> str:
    """The agent for which some work is done: its own, unless that has been asked by another.

    The work is done in that agent's directory, so that the one asked sees no more. Notices about
    it come from that agent too, so that a reply reaches the one that the owner wrote to.
    """
    question = source_of(store, work)[1] if isinstance(work, Job) else question_of(store, work)
    return [work.agent, *askers(store, question)][-1]


def is_under_way(store: Store, thread: int) -> bool:
    """Whether an asker is yet to go on in a thread, and that needs no answer from the owner."""
    queued = store.jobs.in_states(thread, JobState.QUEUED)
    requests = (store.approvals.get(job.approval_id) for job in queued if job.approval_id)
    waits = any(each.kind == RequestKind.AGENT for each in requests)
    return waits and not store.approvals.open_in(thread)


def as_asked(agent: Agent, question: Approval | None) -> Agent:
    """An agent with no more access than its asker, and none of its own servers."""
    if question is None:
        return agent
    access = agent.access if is_within(agent.access, question.access) else question.access
    return agent.model_copy(update={"access": access, "mcp": ()})


def colleagues(store: Store, settings: Settings, turn: Turn, asker: Agent) -> dict[str, str]:
    """The agents that a turn's may ask, each with why it cannot just now, or an empty string."""
    names = (*asker.may_ask, *store.messages.agents_addressed(turn.thread_id))
    waiting = store.approvals.consulting_in(turn.thread_id)
    asked = sum(each.outcome is TurnOutcome.CONSULTED for each in store.turns.with_lead(turn))

    def objection(name: str, agent: Agent) -> str:
        if asked >= MAX_QUESTIONS:
            return f"The limit of {MAX_QUESTIONS} questions for one mail is reached."
        if len(list(askers(store, question_of(store, turn)))) >= MAX_DEPTH:
            return f"A question can be passed on only {MAX_DEPTH - 1} time."
        if name in waiting:
            return f"{name} is waiting for an answer itself."
        unconfined = agent.writes and not backend(agent.backend).capabilities.confines
        return (
            f"{name} cannot be held to your access."
            if unconfined and asker.access != "full"
            else ""
        )

    known = (name for name in names if name in settings.agents and name != turn.agent)
    return (
        {} if turn.untrusted else {name: objection(name, settings.agents[name]) for name in known}
    )


def ask(
    store: Store, turn: Turn, request: Request, access: str, batch: Sequence[Job], mail: Message
) -> None:
    """End a turn with its question. `mail` is the last that it was working on."""
    question = store.messages.add(_unsent(mail, MessageKind.QUESTION, turn, request.shown))
    approval = Approval(
        id=0,
        thread_id=turn.thread_id,
        message_id=question.id,
        turn_id=turn.id,
        agent=turn.agent,
        requester=batch[-1].owner,
        **vars(request),
        directory=turn.workdir,
        access=access,
        asked_at=time.time(),
        state=ApprovalState.CONSULTING,
    )
    # Two agents that run side by side may ask each other at the same moment.
    is_waiting = request.scope in store.approvals.consulting_in(turn.thread_id)
    approval = store.approvals.add(approval)
    for job in batch:
        jobs.await_answer(store, job, approval.id)
    _remark(store, turn, f"Question to {request.scope}:", request.shown)
    if is_waiting:
        give_up(store, approval, "is waiting for an answer itself")
    else:
        for_owner = replace(question, author=batch[-1].owner)
        jobs.queue(
            store,
            for_owner,
            Executor.AGENT,
            request.scope,
            parent=batch[-1].id,
            origin=Origin.AGENT,
        )


def answer(store: Store, turn: Turn, question: Approval, text: str) -> None:
    """End the turn of the agent that was asked, and let its asker go on."""
    store.messages.add(
        _unsent(store.messages.get(question.message_id), MessageKind.ADVICE, turn, text)
    )
    _remark(store, turn, f"Answer of {turn.agent}:", text)
    shown = text if len(text) <= MAX_ANSWER else f"{text[:MAX_ANSWER]}\n[The rest is left out.]"
    store.approvals.close(question, ApprovalState.APPROVED, fenced(f"{turn.agent}'s answer", shown))


def give_up(store: Store, question: Approval, why: str) -> None:
    store.approvals.close(question, ApprovalState.APPROVED, f"No answer: {question.scope} {why}.")


def close_stranded(store: Store) -> None:
    """Close the questions whose asker or whose answerer has nothing left to do on them."""
    for question in store.approvals.consulting():
        thread = question.thread_id
        unfinished = store.jobs.unfinished_in(thread)
        at_work = {job.agent for job in unfinished} | store.approvals.open_in(thread).keys()
        if all(job.approval_id != question.id for job in unfinished):
            store.approvals.close(question, ApprovalState.STOPPED)
        elif question.scope not in at_work:
            give_up(store, question, "has ended without giving one")


def is_awaited(store: Store, question: Approval | None) -> bool:
    """Whether its asker is still there to take the answer."""
    if question is None or store.approvals.get(question.id).state is not ApprovalState.CONSULTING:
        return False
    queued = store.jobs.in_states(question.thread_id, JobState.QUEUED)
    return any(job.approval_id == question.id for job in queued)


def _unsent(parent: Message, kind: MessageKind, turn: Turn, text: str) -> Message:
    about = (0, turn.thread_id, kind, time.time(), turn.agent, "", parent.subject, parent.readers)
    return Message(*about, parent.agents, parent_id=parent.id, turn_id=turn.id, text=text)


def _remark(store: Store, turn: Turn, title: str, text: str) -> None:
    store.calls.add(ToolCall(0, turn.id, "", title, text[:MAX_ANSWER], CallState.SUCCEEDED))
