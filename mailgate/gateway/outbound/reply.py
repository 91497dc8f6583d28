"""Writing our mails: who gets a copy, from which address, and where it sits in the thread."""

import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mailgate.gateway.addresses import HELP
from mailgate.gateway.markers import marker, request_line
from mailgate.gateway.offload import offload
from mailgate.gateway.settings import Config
from mailgate.mail.addressing import Addressing
from mailgate.mail.model import Address, Block, Content, Kind, Reply
from mailgate.mail.quotes.history import fingerprint
from mailgate.mail.render.compose import compose
from mailgate.store.messages import Message, MessageKind, with_overflow
from mailgate.store.spool import Kept, Spool
from mailgate.store.store import Store
from mailgate.store.threads import Thread

# Providers that are known to sign neither In-Reply-To nor References.
_UNSIGNED_THREADING = ("icloud.com", "me.com", "mac.com")

_Copies = dict[tuple[str, ...], Reply]  # by their recipients


def first_mail(thread: Thread, subject: str, reader: str, *agents: str) -> Message:
    """Stands in for the mail answered, when we are the first to write."""
    kind = MessageKind.MAIL
    return Message(0, thread.id, kind, time.time(), reader, "", subject, (reader,), agents)


def last_of(mails: Sequence[Message]) -> Message:
    """The mail to answer for several: the last, with the others' ids and readers."""
    *others, last = mails
    refs = (
        *last.refs,
        *(mail.header_id for mail in others if mail.header_id not in ("", last.header_id)),
    )
    readers = (reader for mail in (last, *others) for reader in mail.readers)
    return replace(last, refs=tuple(dict.fromkeys(refs)), readers=tuple(dict.fromkeys(readers)))


@dataclass(frozen=True)
class Draft:
    """A mail that is composed and not yet in the outbox."""

    message: Message
    transport: str
    copies: tuple[tuple[tuple[str, ...], Kept], ...]  # recipients, and their bytes


@dataclass(frozen=True)
class Writer:
    """In each method, `agent` is given for a mail about that agent's work."""

    store: Store
    config: Config

    def notice(
        self,
        parent: Message,
        text: str,
        *blocks: Block,
        agent: str | None = None,
        kind: Kind = "notice",
    ) -> Message:
        """Queue a short mail of the gateway's own, within the caller's transaction."""
        return self.write(parent, Content(kind, text, blocks), agent)

    def write(
        self, parent: Message, content: Content, agent: str | None = None, **fields: Any
    ) -> Message:
        """As `notice`, for any short content. `fields` are those of the stored message."""
        addressed = self._address(parent, content, agent, fields)
        return self.post(_compose(*addressed, self.config, self.store.spool))

    async def draft(
        self, parent: Message, content: Content, agent: str | None = None, **fields: Any
    ) -> Draft:
        """Compose content of any size off the event loop. `post` then queues it."""
        addressed = self._address(parent, content, agent, fields)
        size = addressed[0].size + sum(
            len(block.text) for block in (*content.blocks, *content.details)
        )
        size += len(content.body) + sum(len(file.data) for file in content.attachments)
        return await offload(size, _compose, *addressed, self.config, self.store.spool)

    def post(self, draft: Draft) -> Message:
        with self.store.transaction():
            message = self.store.messages.add(draft.message)
            for recipients, raw in draft.copies:
                self.store.outbox.add(message.id, draft.transport, recipients, raw)
        return message

    def _address(
        self, parent: Message, content: Content, agent: str | None, fields: dict[str, Any]
    ) -> tuple[Message, str, _Copies]:
        thread, parent = (
            self.store.threads.get(parent.thread_id),
            self.store.messages.as_mail(parent),
        )
        addressing = self.config.addressing.get(thread.transport)
        token = secrets.token_hex(10)  # short enough to go into an address
        domain = addressing.account.partition("@")[2] if addressing else "mailgate.invalid"
        message = Message(
            id=0,
            thread_id=thread.id,
            kind=MessageKind(content.kind),
            at=time.time(),
            author=agent or next(iter((*parent.agents, *self.config.settings.agents)), HELP),
            header_id=f"<{secrets.token_hex(12)}.mailgate@{domain}>",
            subject=parent.subject,
            readers=parent.readers,
            agents=parent.agents,
            marker=marker(token),
            parent_id=parent.id or None,
            text=content.body,
        )
        message = replace(message, **fields)
        if addressing is None:  # its transport has since left the config
            return message, thread.transport, {}

        footer = content.footer
        if parent.outsiders:
            footer += (f"Not sent to {', '.join(parent.outsiders)}: not an allowed sender.",)
        links = [
            replace(link, body=f"{link.body}\n\n{request_line(token)}") for link in content.links
        ]
        if addressing.replies_only:
            # Some clients send a link's text as a new mail, which would start nothing here.
            # A request says in words how to answer it, so only the commands need naming.
            links = []
            if names := [link.body for link in content.links if link.body.startswith("/")]:
                footer += (f"Reply with {' · '.join(names)}",)
        reply = Reply(
            content=replace(content, links=tuple(links), footer=footer),
            sender=Address(addressing.account),
            to=(),
            subject=parent.subject,
            message_id=message.header_id,
            marker=marker(token),
            in_reply_to=parent.header_id or None,
            references=parent.refs,
            thread_index=parent.thread_index,
            agent=agent,
        )
        return message, thread.transport, self._copies(reply, message, thread, addressing, token)

    def _copies(
        self, reply: Reply, message: Message, thread: Thread, addressing: Addressing, token: str
    ) -> _Copies:
        """People whose addresses for the agents differ, by a secret, each get their own copy."""

        def alias(name: str) -> str:
            return f"{name}.{thread.project}" if thread.project and name != HELP else name

        readers = [reader for reader in message.readers if addressing.person(reader)]
        groups = defaultdict(list)
        for reader in readers:
            suffix = token if self._needs_token(reader) else ""
            groups[addressing.author(alias(message.author), reader, suffix)].append(reader)
        others = [alias(name) for name in message.agents if name != message.author]
        copies = {}
        for (sender, reply_to), group in groups.items():
            agents = (
                Address(addressing.address(other, group[0]), other)
                for other in others
                if addressing.has_address(other, group[0])
            )
            to, cc = (Address(readers[0]),), (*map(Address, readers[1:]), *agents)
            copies[tuple(group)] = replace(reply, sender=sender, reply_to=reply_to, to=to, cc=cc)
        return copies

    def _needs_token(self, person: str) -> bool:
        """Whether only the address that they reply to, which is signed, can name the thread."""
        return (
            person.rpartition("@")[2] in _UNSIGNED_THREADING or person in self.store.token_senders
        )


def _compose(
    message: Message, transport: str, copies: _Copies, config: Config, spool: Spool
) -> Draft:
    """Make the bytes, and write what is large to the spool. Blocks."""
    kept = []
    for recipients, reply in copies.items():
        composed = compose(reply, max_size=config.traits[transport].max_size)
        kept.append((recipients, spool.keep_now(composed.raw)))
        # Only a copy that returns to our own mailbox needs recognising by its text.
        if not message.body or config.addressing[transport].account in recipients:
            body = config.redact(composed.plain)
            message = replace(message, body=body, fingerprint=fingerprint(composed.plain))
    return Draft(with_overflow(message, spool), transport, tuple(kept))
