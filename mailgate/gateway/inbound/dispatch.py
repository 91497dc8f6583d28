"""Turning a stored mail into jobs, and what it does to an open request on the way.

An answer counts only in reply to the request itself, from the person who caused it, and once.
"""

import time
from dataclasses import replace

from mailgate.agents.base import RequestKind
from mailgate.gateway.outbound import answers
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.work import approvals, comments, jobs, schedules
from mailgate.mail.model import Verbatim
from mailgate.store.approvals import Approval, ApprovalState
from mailgate.store.intents import IntentKind, Verdict
from mailgate.store.jobs import Job
from mailgate.store.messages import Message

_STATES = {
    Verdict.YES: ApprovalState.APPROVED,
    Verdict.ALWAYS: ApprovalState.ALWAYS,
    Verdict.NO: ApprovalState.DENIED,
}
_CLOSED = {
    ApprovalState.STOPPED: "was withdrawn by `/stop`",
    ApprovalState.UNDONE: "was withdrawn by `/undo`",
    ApprovalState.EXPIRED: "expired after a week. Write to the agent to have it ask again",
    ApprovalState.SUPERSEDED: "was closed by a later mail",
    ApprovalState.PUT_AGAIN: "was put again in a later mail, which you can answer",
}


def dispatch(writer: Writer, mail: Message) -> list[Job]:
    """Queue a mail's jobs. If there are none, its sender is told why. Call it in a transaction."""
    store, intent = writer.store, mail.intent
    open_requests = store.approvals.open_in(mail.thread_id)
    asked = store.approvals.asked_by(mail.parent_id)
    excuse = None
    if asked and intent.kind is IntentKind.VERDICT:
        # An unclear yes to a request that is long gone is simply a mail for the agent.
        if not intent.unclear or asked.agent in open_requests:
            excuse = _why_void(asked, mail)
    elif intent.verdict in (Verdict.YES, Verdict.ALWAYS) and open_requests.keys() & set(
        mail.agents
    ):
        excuse = "it does not answer the open request. Reply to that mail itself."
    if excuse:
        writer.notice(mail, f"Your answer approves nothing: {excuse}")
        return []

    if asked and not _why_void(asked, mail):
        if intent.unclear:
            _ask_again(writer, asked, mail)
            return []
        if intent.answer and (intent.verdict or asked.agent in mail.agents):
            return [_answer(writer, asked, mail, ApprovalState.APPROVED)]
        if intent.verdict and intent.kind is IntentKind.VERDICT:
            return [_answer(writer, asked, mail, _STATES[intent.verdict])]

    queued = []
    if live := [name for name in intent.chain if name not in writer.config.settings.agents]:
        writer.notice(
            mail, f"Nothing ran: {live[0]} is a live session, which cannot be in a chain."
        )
        return []
    for agent in intent.chain[:1] or mail.agents:
        if request := open_requests.get(agent):
            store.approvals.close(request, ApprovalState.SUPERSEDED)
        closed = request.id if request else None
        queued.append(jobs.queue_for(store, writer.config.settings, mail, agent, approval=closed))
    return queued


def _why_void(asked: Approval, mail: Message) -> str | None:
    if asked.state is not ApprovalState.OPEN:
        return f"that request {_CLOSED.get(asked.state, 'has been answered already')}."
    if mail.author != asked.requester:
        return f"only {asked.requester} can answer that request."
    return None


def _answer(writer: Writer, asked: Approval, mail: Message, state: ApprovalState) -> Job:
    """Close a request. The job that goes on from it takes over its turn's open comments."""
    store = writer.store
    answer = mail.intent.answer
    if asked.kind == RequestKind.SCHEDULE and state is not ApprovalState.DENIED:
        answer = schedules.set_up(store, writer.config.settings, asked)
    store.approvals.close(asked, state, answer)
    job = jobs.queue_for(store, writer.config.settings, mail, asked.agent, approval=asked.id)
    for comment in comments.open_in(store, store.jobs.of_turn(asked.turn_id or 0)):
        store.comments.move(comment, job)
    return job


def _ask_again(writer: Writer, asked: Approval, mail: Message) -> None:
    content = answers.asking(asked.agent, approvals.request_of(asked), asked.directory)
    why = "Nothing has run yet, because your reply was more than a plain yes."
    hint = "If those lines are your signature, keep them below an empty line in your next yes."
    blocks = (*content.blocks, Verbatim("Also in your reply", "\n".join(mail.intent.unclear)))
    content = replace(content, body=f"{why}\n\n{content.body}", blocks=blocks, footer=(hint,))
    asking = writer.write(mail, content, asked.agent)
    writer.store.approvals.close(asked, ApprovalState.PUT_AGAIN)
    approvals.add(writer.store, replace(asked, message_id=asking.id, asked_at=time.time()), asking)
