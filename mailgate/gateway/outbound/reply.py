"""Writing our mails: who gets a copy, from which address, and where it sits in the thread."""

import asyncio
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mailgate.gateway.addresses import HELP
from mailgate.gateway.inbound.unsigned import marker, needs_token
from mailgate.gateway.inbound.words import request_line
from mailgate.gateway.settings import Site
from mailgate.mail.model import Address, Content, Kind, Link, Reply, Verbatim
from mailgate.mail.quotes.history import fingerprint
from mailgate.mail.render.compose import compose
from mailgate.store.spool import Kept
from mailgate.store.threads import Message, Thread

# A Message-ID of ours, or a marker.
OUR_ID = re.compile(
    r"<[0-9a-f]{24}\.mailgate@[\w.-]{1,255}>|<[0-9a-f]{20}@thread\.mailgate\.invalid>"
)


def opening(thread: Thread, subject: str, reader: str, agent: str) -> Message:
    """Stands in for the mail answered, when we are the first to write."""
    return Message(0, thread.id, "mail", time.time(), reader, "", subject, (reader,), (agent,))


def last_of(mails: Sequence[Message]) -> Message:
    """The mail to answer for several: the last, with the others' ids and readers."""
    *others, last = mails
    refs = (*last.refs, *(mail.message_id for mail in others))
    readers = (reader for mail in (last, *others) for reader in mail.readers)
    return replace(last, refs=tuple(dict.fromkeys(refs)), readers=tuple(dict.fromkeys(readers)))


@dataclass(frozen=True)
class Draft:
    """A mail that is composed and not yet in the outbox."""

    message: Message
    transport: str
    copies: tuple[tuple[tuple[str, ...], Kept], ...]  # recipients, and their bytes


class Writer:
    def __init__(self, site: Site) -> None:
        self._site = site

    def notice(
        self,
        parent: Message,
        text: str,
        *blocks: Verbatim,
        agent: str | None = None,
        kind: Kind = "notice",
    ) -> Message:
        """Queue a short mail of the gateway's own, within the caller's transaction."""
        return self.write(parent, Content(kind, text, blocks), agent)

    def write(
        self, parent: Message, content: Content, agent: str | None = None, **columns: Any
    ) -> Message:
        """As `notice`, for any content that is quick to compose."""
        return self.post(self._compose(*self._address(parent, content, agent, columns)))

    async def draft(
        self, parent: Message, content: Content, agent: str | None = None, **columns: Any
    ) -> Draft:
        """Compose off the loop. `columns` are further fields of the stored message."""
        addressed = self._address(parent, content, agent, columns)
        draft = await asyncio.to_thread(self._compose, *addressed)
        keep = self._site.store.spool.keep
        copies = [(to, await keep(raw)) for to, raw in draft.copies if isinstance(raw, bytes)]
        return replace(draft, copies=tuple(copies))

    def post(self, draft: Draft) -> Message:
        store = self._site.store
        with store.transaction():
            message = store.threads.add(draft.message)
            for recipients, raw in draft.copies:
                store.outbox.add(message.id, draft.transport, recipients, raw)
        self._site.wake(draft.transport)
        return message

    def _address(
        self, parent: Message, content: Content, agent: str | None, columns: dict[str, Any]
    ) -> tuple[Message, str, dict[tuple[str, ...], Reply]]:
        """`agent` is given for a mail about that agent's work; others speak as the first named."""
        thread = self._site.store.threads.get(parent.thread_id)
        addressing = self._site.addressing.get(thread.transport)
        voice = agent or next(iter(parent.agents), HELP)
        token = secrets.token_hex(10)  # short enough to go into an address
        domain = addressing.account.partition("@")[2] if addressing else "mailgate.invalid"
        message = Message(
            id=0,
            thread_id=thread.id,
            at=time.time(),
            author=voice,
            message_id=f"<{secrets.token_hex(12)}.mailgate@{domain}>",
            subject=parent.subject,
            readers=parent.readers,
            agents=parent.agents,
            marker=marker(token),
            parent_id=parent.id or None,
            **{"kind": content.kind, "text": content.body, **columns},
        )
        if addressing is None:  # its transport has since left the config
            return message, thread.transport, {}

        footer = content.footer
        if parent.outsiders:
            footer += (f"Not sent to {', '.join(parent.outsiders)}: not an allowed sender.",)
        links = tuple(Link(k.label, f"{k.body}\n\n{request_line(token)}") for k in content.links)
        content = replace(content, links=links, footer=footer)

        def alias(name: str) -> str:
            return f"{name}.{thread.project}" if thread.project and name != HELP else name

        # People whose addresses for the agents differ, by a secret, each get their own copy.
        readers = [reader for reader in parent.readers if addressing.person(reader)]
        groups = defaultdict(list)
        for reader in readers:
            suffix = token if needs_token(self._site, reader) else ""
            groups[addressing.author(alias(voice), reader, suffix)].append(reader)
        others = [alias(name) for name in parent.agents if name != voice]
        replies = {
            tuple(group): Reply(
                content=content,
                sender=sender,
                reply_to=reply_to,
                to=(Address(readers[0]),),
                cc=(
                    *map(Address, readers[1:]),
                    *(Address(addressing.address(other, group[0]), other) for other in others),
                ),
                subject=parent.subject,
                message_id=message.message_id,
                marker=marker(token),
                in_reply_to=parent.message_id or None,
                references=parent.refs,
                thread_index=parent.thread_index,
                agent=agent,
            )
            for (sender, reply_to), group in groups.items()
        }
        return message, thread.transport, replies

    def _compose(
        self, message: Message, transport: str, replies: dict[tuple[str, ...], Reply]
    ) -> Draft:
        copies = []
        for recipients, reply in replies.items():
            composed = compose(reply, max_size=self._site.transports[transport].max_size)
            copies.append((recipients, composed.raw))
            # Only a copy that returns to our own mailbox needs recognising by its text.
            if (
                not message.body
                or self._site.transports[transport].addressing.account in recipients
            ):
                body = self._site.redact(composed.plain)
                message = replace(message, body=body, fingerprint=fingerprint(composed.plain))
        return Draft(message, transport, tuple(copies))
