"""A review in the browser: sending its comments, and telling how they and their agent stand.

A batch or a verdict is stored as the owner's message in the file's thread, with its intent already
known. From there on it is treated as a mail is. The caller must have proven that the owner sent it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from email.utils import make_msgid
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

from mailgate.agents import terminals
from mailgate.agents.asking import is_asking
from mailgate.agents.base import RequestKind
from mailgate.agents.process import is_running
from mailgate.config.file import load
from mailgate.gateway.api import handovers
from mailgate.gateway.api.client import Client, Declined
from mailgate.gateway.api.mail import submit
from mailgate.gateway.inbound.dispatch import dispatch
from mailgate.gateway.outbound import answers
from mailgate.gateway.outbound.reply import Writer, first_mail
from mailgate.gateway.settings import Config
from mailgate.gateway.work import approvals, jobs
from mailgate.gateway.work.blockers import Situation, blockers
from mailgate.gateway.work.comments import read_document as read_document
from mailgate.mail.model import Attachment, Content, Rendered
from mailgate.mail.render.layout import SIGNATURE
from mailgate.mail.sanitize import clipped, one_line, revealed, sanitize
from mailgate.review import report
from mailgate.store.approvals import Approval
from mailgate.store.comments import Comment, CommentState
from mailgate.store.intents import Intent, IntentKind, Verdict
from mailgate.store.intents import NewComment as NewComment
from mailgate.store.jobs import Executor, Job, JobState
from mailgate.store.messages import Message, MessageKind, whole
from mailgate.store.reviews import Review
from mailgate.store.threads import new_thread
from mailgate.transports.registry import addressing_of, away_transport, transports_of

MAX_SAID = 4000  # characters of the agent's last mail that a page shows

_NO_GATEWAY = "No gateway is running. Your comments are kept until `mailgate serve` is started."


class Phase(StrEnum):
    IDLE = auto()
    WAITING = auto()
    WORKING = auto()
    ASKING = auto()
    FAILED = auto()
    ABSENT = auto()  # nobody would take a comment


@dataclass(frozen=True)
class Status:
    phase: Phase
    text: str
    detail: str = ""


def begin(client: Client, path: Path, name: str | None) -> handovers.Begun:
    """Open a file's review, or rejoin it, without mailing the file."""
    reviews = client.store.reviews
    with client.store.transaction():
        earlier = reviews.of_file(str(path))
        begun = handovers.ask_for_review(client, path, name)
        if not (earlier and earlier.asked_at):  # `mailgate review` is still owed its mail
            reviews.mailed(_review(client, path))
    return begun


def send(client: Client, path: Path, document: str, batch: Sequence[NewComment]) -> None:
    """Hand a batch on this version of a file to its agent, whatever agent the comments name."""
    review = _review(client, path)
    earlier = {each.id: each for each in client.store.comments.of_thread(review.thread_id)}

    def addressed(new: NewComment) -> NewComment:
        text = sanitize(new.text)
        if new.reopens is None:
            return NewComment(review.agent, text, review.path, new.anchor)
        if (old := earlier.get(new.reopens)) is None:
            raise Declined(f"This file has no comment #{new.reopens}.")
        if old.agent == review.agent:
            return NewComment(review.agent, text, reopens=old.id)
        text = report.reopened(old.text, old.note, text)
        return NewComment(review.agent, text, old.file, old.anchor)

    intent = Intent(IntentKind.COMMENTS, has_prompt=True, comments=tuple(map(addressed, batch)))
    text = "\n\n".join(sanitize(each.text) for each in batch)
    _post(client, review, _last_said(client, review), intent, text, document)


def answer(client: Client, path: Path, request: int, words: str) -> None:
    """Answer an open request with one of its choices or, if it is a question, in any words."""
    store, review = client.store, _review(client, path)
    with store.transaction():
        asked = next((each for each in _requests(client, review) if each.id == request), None)
        if asked is None:
            raise Declined("That request is no longer open.")
        choices = [link.body for link in _asking(asked).links]
        if asked.kind == RequestKind.QUESTION and words.strip():
            words = asked.options[int(words) - 1] if words in choices else sanitize(words)
            intent = Intent(IntentKind.VERDICT, has_prompt=True, answer=words)
        elif words in choices:
            intent = Intent(IntentKind.VERDICT, has_prompt=True, verdict=Verdict(words))
        else:
            raise Declined("That is no answer to this request.")
        parent = store.messages.get(asked.message_id)
        _post(client, replace(review, agent=asked.agent), parent, intent, words)


def retry(client: Client, path: Path) -> None:
    review = _review(client, path)
    submit(client.store, load(client.home.config), review.agent, "/retry", None, review.thread_id)


async def mail_copy(client: Client, name: str, page: bytes) -> str:
    """Mail a page to the owner, and give their address. Its thread is new, so has no comments."""
    store, settings = client.store, load(client.home.config)
    way = away_transport(settings)
    transport = next(each for each in transports_of(client.home, settings) if each.name == way)
    addressing = transport.addressing
    if len(page) * 1.4 > transport.traits.max_size:  # base64 adds over a third
        raise Declined("The copy is too large for a mail. Download it instead.")
    config = Config(client.home, settings, {way: addressing}, {way: transport.traits})
    writer, owner = Writer(store, config), addressing.senders[0]
    text = "The attached page opens in any browser, and has none of your comments."
    content = Content("notice", text, attachments=(Attachment(name, "text/html", page),))
    thread = store.threads.save(new_thread(way))
    writer.post(await writer.draft(first_mail(thread, one_line(name), owner), content))
    return owner


def last_batch(client: Client, path: Path) -> int | None:
    """The message that has the file as it was at the last batch, by browser or by mail."""
    store = client.store
    comments = store.comments.of_thread(_review(client, path).thread_id)
    for job in sorted({each.job_id for each in comments}, reverse=True)[:1]:
        mail = store.messages.get(store.jobs.get(job).message_id)
        batches = (m for m in store.messages.ancestors(mail) if m.intent.comments)
        if shown := store.messages.last_with_document(next(batches, mail)):
            return shown.id
    return None


def document_of(client: Client, message: int) -> str:
    return whole(client.store.messages.get(message), client.store.spool).document


def standing(client: Client, path: Path) -> dict[str, Any]:
    """A review's agent with its status and its open requests, and the comments that were sent."""
    store, review = client.store, _review(client, path)
    comments = store.comments.of_thread(review.thread_id)
    states = {job: store.jobs.get(job).state for job in {each.job_id for each in comments}}
    requests = _requests(client, review)
    # A turn that asks for something ends its job, and the agent still has the comments.
    begun = (JobState.RUNNING, JobState.DONE) if requests else (JobState.RUNNING,)
    return {
        "agent": review.agent,
        "status": vars(_status(client, review)),
        "requests": [_shown_request(each) for each in requests],
        "comments": [_shown_comment(each, states[each.job_id] in begun) for each in comments],
    }


def _review(client: Client, path: Path) -> Review:
    if (review := client.store.reviews.of_file(str(path))) is None:
        raise Declined(f"{path} is no longer under review. Run `mailgate preview` again.")
    return review


def _requests(client: Client, review: Review) -> list[Approval]:
    return list(client.store.approvals.open_in(review.thread_id).values())


def _last_said(client: Client, review: Review) -> Message | None:
    """The thread's last mail, leaving out those that a reply should not follow."""
    passing = (MessageKind.WORKING, MessageKind.APPROVAL)
    mails = client.store.messages.newest_first(review.thread_id)
    return next((each for each in mails if each.header_id and each.kind not in passing), None)


def _post(
    client: Client,
    review: Review,
    parent: Message | None,
    intent: Intent,
    text: str,
    document: str = "",
) -> None:
    store, settings = client.store, load(client.home.config)
    thread = store.threads.get(review.thread_id)
    if (addressing := addressing_of(settings, secrets=False).get(thread.transport)) is None:
        raise Declined(f"This review's thread needs [{thread.transport}] in the config.")
    if review.agent not in (*settings.agents, *client.live_names()):
        raise Declined(f"{review.agent} is gone. Run `mailgate preview` again, with --as.")
    owner, subject = addressing.senders[0], one_line(f"Review: {Path(review.path).name}")
    request = store.approvals.asked_by(parent.id) if parent else None
    if request and request.requester != owner:
        raise Declined(f"Only {request.requester} can answer that request.")
    ancestors = [each.header_id for each in store.messages.ancestors(parent) if each.header_id]
    message = replace(
        first_mail(thread, subject, owner, review.agent),
        header_id=make_msgid(domain="preview.mailgate.invalid"),
        refs=tuple(reversed(ancestors)),
        parent_id=parent.id if parent else None,
        intent=intent,
        text=text,
        body=text,
        document=document,
    )
    with store.transaction():
        store.stamp.renew()  # so that a restored home does not take this for work from its backup
        dispatch(Writer(store, Config(client.home, settings)), store.messages.add(message))


def _shown_comment(comment: Comment, is_begun: bool) -> dict[str, Any]:
    state = str(comment.state)
    if comment.state is CommentState.OPEN:
        state = "in progress" if is_begun else "requested"
    kept = ("id", "generation", "agent", "text", "note", "anchor")
    return {key: getattr(comment, key) for key in kept} | {"state": state}


def _asking(asked: Approval) -> Content:
    return answers.asking(asked.agent, approvals.request_of(asked), asked.directory)


def _shown_request(asked: Approval) -> dict[str, Any]:
    """What its mail shows, as plain text."""
    content = _asking(asked)
    heading, _, how = content.body.partition("\n\n")
    always = re.search(r"`always` approves (.*?\.)", how)
    return {
        "id": asked.id,
        "heading": heading,
        "always": always[1] if always else "",
        "parts": [
            (block.title, revealed(block.text, prose=isinstance(block, Rendered)))
            for block in content.blocks
        ],
        "choices": [(link.label, link.body) for link in content.links],
        "is_question": asked.kind == RequestKind.QUESTION,
    }


def _status(client: Client, review: Review) -> Status:
    store, name = client.store, review.agent
    session = store.live_sessions.all().get(name)
    if not session and not client.home.serving():
        return Status(Phase.ABSENT, _NO_GATEWAY)
    if requests := _requests(client, review):
        return Status(Phase.ASKING, f"{requests[0].agent} waits for your answer")
    if session and is_asking(session.terminal):
        return Status(Phase.ASKING, f"{name} is asking you in its terminal", "Answer it there.")
    known = store.jobs.in_states(review.thread_id, *JobState)
    if running := [job for job in known if job.state is JobState.RUNNING]:
        return _working(client, running[0])
    work = [job for job in known if job.executor is not Executor.ACTION]
    queued = [job for job in work if job.state is JobState.QUEUED]
    if session and not is_running(session.waiter):
        if not terminals.can_signal(session.terminal):
            advice = f"Comments are kept until a session runs `mailgate next --as {name}`."
            return Status(Phase.ABSENT, f"Nobody is listening as {name}", advice)
        if not client.home.serving():  # it is the gateway that wakes such a session
            return Status(Phase.ABSENT, _NO_GATEWAY)
    if queued:
        situation = Situation.from_store(store, Config(client.home, client.settings))
        blocker = next(blockers(queued[0], situation), None)
        return Status(Phase.WAITING, f"Waiting for {name}", blocker.text if blocker else "")
    last = _last_said(client, review)
    said = ""
    if last and last.is_ours and work:
        said = last.text or last.body.partition(SIGNATURE)[0]  # a failure has only a body
    numbers = {each.id for each in store.comments.of_thread(review.thread_id)}
    said = clipped(report.reports_in(said, numbers)[0], MAX_SAID)  # reports are on their comments
    if work and work[-1].state in jobs.RETRIABLE:
        ended = "has failed" if work[-1].state is JobState.FAILED else f"was {work[-1].state}"
        return Status(Phase.FAILED, f"The turn of {name} {ended}", said)
    return Status(Phase.IDLE, f"{name} is {'listening' if session else 'ready'}", said)


def _working(client: Client, job: Job) -> Status:
    if job.executor is Executor.LIVE:
        advice = "If it needs an approval, it asks there."
        return Status(Phase.WORKING, f"{job.agent} is working in its terminal", advice)
    calls = client.store.calls.of_turn(job.turn_id or 0)
    step = one_line(f"{calls[-1].tool} {calls[-1].subject}", 200) if calls else ""
    return Status(Phase.WORKING, f"{job.agent} is working", step)
