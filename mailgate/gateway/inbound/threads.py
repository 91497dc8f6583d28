"""Where a proven mail belongs: the mail that it answers, its agents, and its stored form."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial

from mailgate.gateway.addresses import MAX_AGENTS, Addressees
from mailgate.gateway.inbound import words
from mailgate.gateway.inbound.unsigned import marker
from mailgate.gateway.settings import Site
from mailgate.gateway.work.directories import save_attachments
from mailgate.mail.model import Attachment, Mail
from mailgate.mail.quotes.history import unheld
from mailgate.mail.signature import MAX_BANNER, Habits
from mailgate.store.arrivals import Taken
from mailgate.store.threads import Message, Thread
from mailgate.transports.base import Refused

EARLIER_MAILS = 50  # of a sender, from which their signature is known


@dataclass(frozen=True)
class Admitted:
    taken: Taken
    mail: Mail
    person: str
    proof: str
    identity: str  # what its duplicates share
    fault: str = ""  # why it could not be read


def parent_of(site: Site, admitted: Admitted) -> Message | None:
    """The mail that this one answers: by id, never by subject, and for participants only."""
    threads, head = site.store.threads, admitted.mail.head
    if admitted.mail.is_forward:  # clients give forwards References too
        return None
    token = words.request_token(admitted.mail.text)
    recent = head.references[::-1]
    # Where a provider replaced our Message-ID, our marker is the nearest thing to it.
    markers = [each for each in recent[:4] if threads.by_marker(each)]
    for each in filter(None, (token and marker(token), head.in_reply_to, *markers, *recent)):
        found = threads.find(each, admitted.taken.transport)
        if found and threads.has_reader(found.thread_id, admitted.person):
            return found
    return None


def answers_directly(mail: Mail, parent: Message) -> bool:
    """False for a reply to somebody else's reply to it, where a "yes" is meant for them."""
    head, token = mail.head, words.request_token(mail.text)
    if token and marker(token) == parent.marker:
        return True
    if parent.message_id in (*head.references, head.in_reply_to):
        return parent.message_id == (head.in_reply_to or head.references[-1])
    return parent.marker in head.references[-3:]  # then come its parent, and its new Message-ID


def addressees(site: Site, admitted: Admitted, parent: Message | None) -> Addressees:
    head, directory = admitted.mail.head, site.directory
    addressing = site.addressing[admitted.taken.transport]
    written = [each.address for each in (*head.to, *head.cc)]
    aliases = [addressing.alias(each) for each in admitted.taken.recipients or written]
    named = [alias for alias in aliases if alias]
    # A client that ignores Reply-To sends to the bare account, with the other agents in Cc.
    bare = admitted.taken.transport != "local" and "" in aliases[: len(head.to)]
    if parent and (not named or bare):
        named = [*(parent.agents if parent.kind == "mail" else [parent.author]), *named]
    to = directory.resolve(named)
    picked = directory.resolve(words.picks(admitted.mail.text))
    if picked.agents or picked.help:
        return replace(picked, projects=picked.projects or to.projects)
    review = site.store.reviews.of_thread(parent.thread_id) if parent else None
    if review and parent and parent.document and to.agents == (parent.author,):
        return replace(to, agents=(review.agent,))  # the file may have changed hands since
    if not named and admitted.taken.transport == "local":
        raise Refused("not-addressed", "it is for no agent, and is in your inbox")
    return to


async def message_of(
    site: Site, admitted: Admitted, thread: Thread, parent: Message | None, to: Addressees
) -> Message:
    mail, head, redact = admitted.mail, admitted.mail.head, site.redact
    addressing = site.addressing[thread.transport]
    written = [each.address for each in (*head.to, *head.cc)]
    people = [admitted.person, *filter(None, map(addressing.person, written))]
    outsiders = [a for a in written if not addressing.person(a) and addressing.alias(a) is None]
    quoted = redact(mail.quoted)
    if quoted and parent:
        quoted = await asyncio.to_thread(unheld, quoted, site.store.threads.texts(thread.id))
    files: tuple[str, ...] = ()
    if mail.attachments:
        named = await asyncio.to_thread(
            lambda: list(map(partial(_redacted, site), mail.attachments))
        )
        files = await save_attachments(site.home, thread, admitted.taken.id, named)
    text = mail.text
    borrowed = mail.forwarded and (":" in head.subject[:15] or head.subject in mail.forwarded)
    if not (parent or borrowed or words.own_lines(text)):
        text = f"{head.subject}\n\n{text}".strip()  # the subject is the instruction
    return Message(
        id=0,
        thread_id=thread.id,
        kind="mail",
        at=admitted.taken.arrived_at,
        author=admitted.person,
        message_id=head.message_id or f"<{secrets.token_hex(12)}@missing.mailgate.invalid>",
        subject=redact(head.subject),
        readers=tuple(dict.fromkeys(people)),
        agents=to.agents[:MAX_AGENTS],
        outsiders=tuple(dict.fromkeys(map(redact, outsiders))),
        refs=head.references or tuple(filter(None, [head.in_reply_to])),
        thread_index=head.thread_index,
        arrival_id=admitted.taken.id,
        parent_id=parent.id if parent else None,
        text=redact(text),
        forwarded=redact(mail.forwarded),
        quoted=quoted,
        files=files,
        problems=tuple(map(redact, (*mail.problems, *_mistyped(site, text)))),
        body=redact(mail.body),
    )


def habits_of(site: Site, admitted: Admitted) -> Habits:
    """What the sender's earlier mail shows to be their signature, or their provider's banner."""
    taken, sender = admitted.taken, admitted.mail.head.sender
    earlier = site.store.threads.habits(admitted.person, taken.transport, taken.id, EARLIER_MAILS)
    return Habits.of(sender.name if sender else "", [] if taken.from_shell else earlier)


def with_banner_set_aside(admitted: Admitted, habits: Callable[[], Habits]) -> Admitted:
    """The mail with its banner quoted, where that would otherwise change what the mail means."""
    mail = admitted.mail
    lines = words.own_lines(mail.text)[: MAX_BANNER + 1]
    if not (mail.forwarded or any(map(words.is_instruction, lines[1:]))):
        return admitted
    text = words.without_banner(mail.text, habits())
    if mail.forwarded and not habits().unexplained(words.own_lines(text)):
        text = f"-- \n{text}" if words.own_lines(text) else text  # so that it is no note
    elif not words.is_instruction(text):
        return admitted
    return replace(admitted, mail=replace(mail, text=text))


def _mistyped(site: Site, text: str) -> list[str]:
    """An `@NAME` that picked nobody may be code, such as `@property`, or a slip."""
    picks = words.picks(text)[:MAX_AGENTS]
    names = site.directory.names if picks else ()
    return [
        f"@{pick} is no agent, so it was taken as text. Did you mean @{near}?"
        for pick in picks
        if pick.partition(".")[0] not in names
        for near in get_close_matches(pick, names, 1, 0.75)
    ]


def _redacted(site: Site, file: Attachment) -> Attachment:
    """An attached mail or vCard can hold a secret address."""
    data = file.data
    if file.content_type.startswith(("text/", "message/")):
        data = site.redact(data.decode("latin-1")).encode("latin-1")  # byte for byte
    return replace(file, name=site.redact(file.name), data=data)
