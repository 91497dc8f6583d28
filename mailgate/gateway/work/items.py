"""A live session's side of the store: fetching its mail as items, and reporting on them.

None of this needs a running gateway.
"""

import time
from dataclasses import replace
from enum import StrEnum, auto
from itertools import takewhile
from typing import Any

from mailgate.config.home import Home
from mailgate.gateway.work import comments, conversion, jobs, prompt, series
from mailgate.gateway.work.prompt import Prompt
from mailgate.gateway.work.transcript import bring_up_to_date
from mailgate.mail.quotes.history import unheld
from mailgate.review.report import REOPENED
from mailgate.store.comments import Comment, CommentState
from mailgate.store.jobs import Executor, Job, JobState
from mailgate.store.live_sessions import LiveRevision
from mailgate.store.messages import Message, bodies, whole
from mailgate.store.store import Store
from mailgate.workspace.paths import ThreadPaths

FIRST_PAUSE = 2.0  # seconds until a failed signal is sent again; doubled each time
LONGEST_PAUSE = 300.0


class Receipt(StrEnum):
    """What became of a report."""

    ACCEPTED = auto()
    ALREADY_REPORTED = auto()
    STALE = auto()  # the item has since been stopped or reopened
    UNKNOWN = auto()


def signal_text(name: str) -> str:
    """All that a signal says. The mail itself is fetched, and so never poses as the user."""
    return (
        f"Mail has come for {name}. Run `mailgate next --as {name}` to fetch it, do what it asks, "
        "and report with `mailgate done`. `mailgate skill` explains both."
    )


def longer_pause(pause: float) -> float:
    """The pause after a failed signal, given the one before it, or 0."""
    return min(max(2 * pause, FIRST_PAUSE), LONGEST_PAUSE)


def waiting(store: Store, name: str) -> list[Job]:
    """The jobs that a session can fetch. A patch series first waits for its parts."""
    queued = (job for job in store.jobs.queued(Executor.LIVE) if job.agent == name)
    return [job for job in queued if not series.awaited(store, job.message_id)]


def series_wait(store: Store) -> float | None:
    """The seconds until a series that lacks parts can be fetched. Nothing announces that."""
    awaited = (series.awaited(store, job.message_id) for job in store.jobs.queued(Executor.LIVE))
    return min((max(each[1] - time.time(), 0.01) for each in awaited if each), default=None)


def fetch(store: Store, name: str, begun: LiveRevision) -> list[Job]:
    """Take all that waits. It is not handed out again unless its sender asks."""
    with store.transaction():
        found = waiting(store, name)
        for job in found:
            jobs.start(store, job)
            store.live_sessions.put_revision(job.id, begun)
    return found


def report(store: Store, item: int, generation: int, state: CommentState, note: str) -> Receipt:
    if (comment := store.comments.get(item)) is None:
        return Receipt.UNKNOWN
    store.live_sessions.seen(comment.agent)
    if comment.generation != generation:
        return Receipt.STALE
    if comment.state is not CommentState.OPEN:
        return Receipt.ALREADY_REPORTED
    job = store.jobs.get(comment.job_id)
    if (job.executor, job.state) != (Executor.LIVE, JobState.RUNNING):
        return Receipt.STALE
    store.comments.report(comment, state, note)
    return Receipt.ACCEPTED


async def describe(home: Home, store: Store, job: Job) -> list[dict[str, Any]]:
    """A job's items, as `mailgate next` prints them."""
    mails = [whole(each, store.spool) for each in series.mails_of(store, job)]
    mail = next(each for each in mails if each.id == job.message_id)
    attachments = ThreadPaths(home, store.threads.get(job.thread_id).token).attachments
    writing = Prompt(store.spool, attachments)
    items = store.comments.open_in(job.id)
    texts = [item.text if item.anchor else _request(mails, writing) for item in items]
    if items:  # the last one carries what belongs to none of them
        if items[-1].anchor:
            texts[-1] += _outside_comments(store, mail, items, writing)
        if context := await _context(store, job, min(each.id for each in mails), writing):
            texts[-1] += f"\n\n{context}"
    files = [attachments / name for each in mails for name in each.files]
    files += [copy for each in mails for copy in conversion.copies(attachments, each)]
    places = comments.locate(items)
    return [
        {
            "id": item.id,
            "generation": item.generation,
            "thread": job.thread_id,
            "from": mail.author,
            "subject": mails[0].subject,
            "text": text,
            "attachments": [str(file) for file in files if file.exists()],  # some are withheld
            "anchor": places.get(item.id),
        }
        for item, text in zip(items, texts, strict=True)
    ]


def _request(mails: list[Message], writing: Prompt) -> str:
    if len(mails) == 1:
        return writing.body(mails[0])
    return "\n\n".join(f"Subject: {each.subject}\n\n{writing.body(each)}" for each in mails)


async def _context(store: Store, job: Job, first: int, writing: Prompt) -> str:
    """What others have written in the thread since the session's last mail."""

    def is_news(message: Message) -> bool:
        return all(each.agent != job.agent for each in store.jobs.of_message(message.id))

    news = takewhile(is_news, store.messages.newest_first(job.thread_id, before=first))
    others = (each for each in news if each.author != job.agent and prompt.is_for_agents(each))
    earlier, complete = prompt.fitting(others)
    whole_thread = (
        None if complete else await bring_up_to_date(store, job.thread_id, writing.attachments)
    )
    return replace(writing, earlier=earlier, transcript=whole_thread).context()


def _outside_comments(store: Store, mail: Message, items: list[Comment], writing: Prompt) -> str:
    """What a mail says besides its comments: below a signature, say, or typed into a quote."""
    texts = (item.text.replace(REOPENED, "\n") for item in store.comments.of_job(items[0].job_id))
    said = {line.strip() for text in texts for line in text.split("\n")}
    lines = [line for line in mail.text.split("\n") if line.strip() and line.strip() not in said]
    own = "\n".join(line for line in lines if not line.lstrip().startswith(">"))
    quotes = "\n".join(line for line in lines if line.lstrip().startswith(">"))
    quotable = store.messages.quotable(store.messages.parent_of(mail), len(quotes))
    held = bodies(quotable, len(quotes), store.spool)
    quoted = "\n".join(filter(None, (unheld(quotes, held), mail.quoted)))
    if not (own or quoted or mail.problems):
        return ""
    heading = "The mail had more than its comments."
    if quoted:
        heading += " Its quote differs from what was mailed: look for words typed into it."
    return f"\n\n{heading}\n\n{writing.body(replace(mail, text=own, quoted=quoted, files=()))}"
