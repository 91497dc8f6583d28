"""Where a proven mail belongs: the mail that it answers, its agents, and its stored form."""

import asyncio
import shutil
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from mailgate.convert import labels
from mailgate.gateway.addresses import MAX_AGENTS, Addressees
from mailgate.gateway.inbound.reading import Reading
from mailgate.gateway.inbound.stages import Proven, Unproven
from mailgate.gateway.markers import marker
from mailgate.gateway.work import series
from mailgate.mail.filenames import safe_names
from mailgate.mail.model import Attachment, Head
from mailgate.store.messages import Message, MessageKind
from mailgate.store.spool import write_durably
from mailgate.store.threads import Thread, new_thread
from mailgate.workspace.paths import ThreadPaths

MAX_REFERENCES = 200


def parent_of(mail: Unproven, reading: Reading, person: str) -> Message | None:
    """The mail that this one answers: by id, never by subject, and for participants only."""
    store, head = mail.store, reading.mail.head
    if reading.mail.is_forward and not reading.mail.may_be_reply:
        return None  # clients give forwards References too
    if part := series.waiting_part(store, head, person, mail.queued.transport):
        return part
    recent = _references(head)[::-1]
    # Where a provider replaced our Message-ID, our marker is the nearest thing to it.
    markers = [each for each in recent[:4] if store.messages.by_marker(each)]
    linked = reading.token and marker(reading.token)
    for each in filter(None, (linked, head.in_reply_to, *markers, *recent)):
        found = store.messages.find(each, mail.queued.transport)
        if found and store.threads.has_reader(found.thread_id, person):
            is_reply = not reading.mail.may_be_reply or answers_directly(reading, found)
            return found if is_reply else None
    return None


def answers_directly(reading: Reading, parent: Message) -> bool:
    """False for a reply to somebody else's reply to it, where a "yes" is meant for them."""
    head = reading.mail.head
    if reading.token and marker(reading.token) == parent.marker:
        return True
    if parent.header_id in (*head.references, head.in_reply_to):
        return parent.header_id == (head.in_reply_to or head.references[-1])
    return parent.marker in head.references[-3:]  # then come its parent, and its new Message-ID


def addressees(mail: Unproven, reading: Reading, parent: Message | None) -> Addressees:
    head, book = reading.mail.head, mail.book
    written = [each.address for each in (*head.to, *head.cc)]
    aliases = [mail.addressing.alias(each) for each in mail.queued.recipients or written]
    named = [alias for alias in aliases if alias]
    # A client that ignores Reply-To sends to the bare account, with the other agents in Cc.
    bare = not mail.traits.logs_in and "" in aliases[: len(head.to)]
    if parent and (not named or bare):
        named = [*([parent.author] if parent.is_ours else parent.agents), *named]
    to, picked = book.resolve(named), book.resolve(reading.picks)
    if picked.agents or picked.help:
        return replace(picked, projects=picked.projects or to.projects)
    review = mail.store.reviews.of_thread(parent.thread_id) if parent else None
    if review and parent and parent.document and to.agents == (parent.author,):
        return replace(to, agents=(review.agent,))  # the file may have changed hands since
    return to


def thread_of(mail: Proven) -> Thread:
    """Its thread, which may not be stored yet. The first project named in a thread stays."""
    number = mail.parent.thread_id if mail.parent else mail.queued.thread_id
    if mail.addressing.replies_only and _is_list_of_agents(mail, mail.parent):
        number = None
    thread = mail.store.threads.get(number) if number else new_thread(mail.queued.transport)
    return replace(thread, project=thread.project or next(iter(mail.to.projects), None))


def _is_list_of_agents(mail: Proven, message: Message | None) -> bool:
    """Whether it is our reply to a mail for no agent, as the welcome is."""
    asked = mail.store.messages.parent_of(message) if message and message.is_ours else None
    return asked is not None and not (asked.is_ours or asked.agents)


async def message_of(mail: Proven, thread: Thread) -> Message:
    """The mail as a message, without its intent. Its attachments are saved."""
    parts, head, redact, addressing = (
        mail.reading.mail,
        mail.head,
        mail.config.redact,
        mail.addressing,
    )
    written = [each.address for each in (*head.to, *head.cc)]
    people = [mail.person, *filter(None, map(addressing.person, written))]
    outsiders = [a for a in written if not addressing.person(a) and addressing.alias(a) is None]
    if parts.may_be_reply and mail.parent:
        parts = replace(parts, forwarded="", quoted=parts.forwarded)
    files = await save_files(mail, thread, parts.attachments)
    return Message(
        id=0,
        thread_id=thread.id,
        kind=MessageKind.MAIL,
        at=mail.queued.arrived_at,
        author=mail.person,
        header_id=head.message_id or "",
        subject=redact(head.subject),
        readers=tuple(dict.fromkeys(people)),
        agents=mail.to.agents[:MAX_AGENTS],
        outsiders=tuple(dict.fromkeys(map(redact, outsiders))),
        refs=_references(head),
        thread_index=head.thread_index,
        arrival_id=mail.queued.id,
        parent_id=mail.parent.id if mail.parent else None,
        files=files,
        problems=(*parts.problems, *map(redact, _mistyped(mail))),
        text=parts.text,
        forwarded=parts.forwarded,
        quoted=parts.quoted,
        body=parts.body,
    )


async def save_files(
    mail: Unproven, thread: Thread, files: Sequence[Attachment]
) -> tuple[str, ...]:
    return await asyncio.to_thread(_save, files, _directory(mail, thread)) if files else ()


async def discard_files(mail: Unproven, thread: Thread) -> None:
    """Remove the attachments that `message_of` has saved."""
    await asyncio.to_thread(shutil.rmtree, _directory(mail, thread), ignore_errors=True)


def _directory(mail: Unproven, thread: Thread) -> Path:
    paths = ThreadPaths(mail.config.home, thread.token)
    has_secrets = any(each.has_secrets for each in mail.config.secret_holders)
    return (paths.unsearched if has_secrets else paths.attachments) / str(mail.queued.id)


def with_chain_resolved(mail: Proven, message: Message) -> Message:
    """A chain's aliases as agents. An agent may come more than once."""
    steps = [mail.book.resolve([alias]).agents for alias in message.intent.chain]
    chain = tuple(agent for step in steps for agent in step)
    return replace(message, intent=replace(message.intent, chain=chain))


def _references(head: Head) -> tuple[str, ...]:
    """Of a long list, the first and the last ones, as RFC 5537 §3.4.4 trims it."""
    ids = head.references or tuple(filter(None, [head.in_reply_to]))
    return ids[:1] + ids[1:][-MAX_REFERENCES:]


def _mistyped(mail: Proven) -> list[str]:
    """An `@NAME` that picked nobody may be code, such as `@property`, or a slip."""
    picks = mail.reading.picks[:MAX_AGENTS]
    names = mail.book.names if picks else ()
    return [
        f"@{pick} is no agent, so it was taken as text. Did you mean @{near}?"
        for pick in picks
        if pick.partition(".")[0] not in names
        for near in get_close_matches(pick, names, 1, 0.75)
    ]


def _save(files: Sequence[Attachment], directory: Path) -> tuple[str, ...]:
    """Save a mail's files, and give their paths within the thread's attachments. Blocks."""
    names = safe_names(file.name for file in files)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        for name, file in zip(names, files, strict=True):
            write_durably(directory / name, file.data)
        labels.save(directory, zip(names, files, strict=True))
    except OSError:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    return tuple(f"{directory.name}/{name}" for name in names)
