"""A patch series is one request: its mails share a thread, and their jobs wait for each other.

Each mail is stored and queued like any other, so a restart loses nothing. What is still missing is
a problem of the series' latest mail, where the agent and the answer's footer find it. A live
session has one item for a series, which moves to the job of each new part.
"""

import time
from collections.abc import Sequence
from itertools import islice

from mailgate.mail.model import Head
from mailgate.mail.patches import MAX_PARTS, Part, part_of
from mailgate.store.jobs import Executor, Job, JobState
from mailgate.store.messages import Message
from mailgate.store.store import Store

PATIENCE = 30  # seconds after the latest part

_MISSING = "Missing from the patch series: "

_Series = list[tuple[Part, Message]]  # in the order of arrival


def waiting_part(store: Store, head: Head, person: str, transport: str) -> Message | None:
    """An earlier mail of the series that this one belongs to, in whatever order they came."""
    if (part := part_of(head.subject)) is None:
        return None
    ids = {head.message_id, head.in_reply_to, *head.references}
    jobs = (job for executor in Executor for job in store.jobs.queued(executor))
    for number in sorted({job.message_id for job in jobs if job.owner == person}, reverse=True):
        mail = store.messages.get(number)
        # Under `--no-thread` no part refers to another.
        is_linked = ids & {mail.header_id, *mail.refs} or not (head.references or mail.refs)
        if is_linked and not mail.intent.trigger and _is_alike(part_of(mail.subject), part):
            is_new = all(each.number != part.number for each, _ in _series_of(store, mail))
            if is_new and store.threads.get(mail.thread_id).transport == transport:
                return mail
    return None


def is_later_part(mail: Message, parent: Message | None) -> bool:
    part = part_of(mail.subject)
    return bool(part and parent and _is_alike(part_of(parent.subject), part))


def note_missing(store: Store, mail: Message) -> None:
    """Bring a series' problems up to date. Call it in the transaction that stores `mail`."""
    series = _series_of(store, mail)
    for _, each in series:
        problems = [problem for problem in each.problems if not problem.startswith(_MISSING)]
        if each.id == mail.id and (missing := _missing(store, series)):
            problems.append(f"{_MISSING}{', '.join(missing)}.")
        if tuple(problems) != each.problems:
            store.messages.set_problems(each, problems)


def awaited(store: Store, message: int) -> tuple[str, float] | None:
    """What a mail's series lacks, and until when that is waited for."""
    for _, last in _series_of(store, store.messages.get(message))[-1:]:
        missing = next((each for each in last.problems if each.startswith(_MISSING)), None)
        if missing and abs(time.time() - last.at) < PATIENCE:
            return missing, last.at + PATIENCE
    return None


def earlier_job(store: Store, job: Job) -> Job | None:
    """The same agent's job for the part that came just before this job's mail."""
    series = _series_of(store, store.messages.get(job.message_id))
    for mail in [each for _, each in series if each.id < job.message_id][-1:]:
        same = (job.agent, job.executor)
        return next(
            (j for j in store.jobs.of_message(mail.id) if (j.agent, j.executor) == same), None
        )
    return None


def mails_of(store: Store, job: Job) -> list[Message]:
    """A live job's mail, with the parts whose item it has taken over, in the series' order."""
    own = store.messages.get(job.message_id)
    series, found = _series_of(store, own), {own.id}
    for mail in reversed([each for _, each in series if each.id < own.id]):
        jobs = (each for each in store.jobs.of_message(mail.id) if each.agent == job.agent)
        if not any(j.state is JobState.DONE and not store.comments.of_job(j.id) for j in jobs):
            break
        found.add(mail.id)
    parts = sorted(series, key=lambda each: each[0].number)
    return [mail for _, mail in parts if mail.id in found] or [own]


def _is_alike(one: Part | None, other: Part) -> bool:
    return one is not None and (one.series, one.total) == (other.series, other.total)


def _series_of(store: Store, mail: Message) -> _Series:
    """A mail's series, if it has one. A number that comes again starts another."""
    if (own := part_of(mail.subject)) is None or mail.intent.trigger:
        return []
    series: _Series = []
    for part, each in _parts_in_thread(store, mail, own):
        if any(part.number == earlier.number for earlier, _ in series):
            if each.id > mail.id:
                break
            series = []
        series.append((part, each))
    return series


def _parts_in_thread(store: Store, mail: Message, own: Part) -> Sequence[tuple[Part, Message]]:
    recent = islice(store.messages.newest_first(mail.thread_id), 3 * MAX_PARTS)
    parts = ((part_of(each.subject), each) for each in recent if each.author == mail.author)
    return [(part, each) for part, each in parts if part and _is_alike(part, own)][::-1]


def _missing(store: Store, series: _Series) -> list[str]:
    mails, total = {part.number: mail for part, mail in series}, series[0][0].total
    missing = [f"{number}/{total}" for number in range(1, total + 1) if number not in mails]
    if 0 not in mails and 1 in mails and _answers_cover_letter(store, mails[1]):
        missing.insert(0, "the cover letter")
    return missing


def _answers_cover_letter(store: Store, first: Message) -> bool:
    """Git gives all of a series' ids one ending, which a mail named by `--in-reply-to` lacks."""
    ending = first.header_id.rpartition("@")[2]
    if not (first.refs and first.refs[-1].endswith(f"@{ending}")):
        return False
    return not store.messages.find(first.refs[-1], store.threads.get(first.thread_id).transport)
