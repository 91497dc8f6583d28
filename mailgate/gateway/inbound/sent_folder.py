"""Learning from a provider's Sent folder what another copy of this gateway has answered.

A mail of mailgate's in Sent that the database does not know was written after the backup that we
started from, or by a second gateway. The mail that it answers must not run again.

Sent is read at the start, before any mail runs, and again for mail that has lain in the inbox for
a while. Fresh mail does not wait, since no answer to it can be there yet. Sent is also read soon
after we have sent something, which is when a second gateway does too.
"""

import asyncio
import socket
import time
from dataclasses import replace

import structlog

from mailgate.gateway.addresses import HELP
from mailgate.gateway.inbound.unsigned import is_marker
from mailgate.gateway.outbound import notices as alerts
from mailgate.gateway.outbound.reply import OUR_ID, Writer
from mailgate.gateway.settings import Site
from mailgate.mail.model import Address, Head, Verbatim
from mailgate.store.arrivals import Taken
from mailgate.store.database import StoreError
from mailgate.store.threads import Message
from mailgate.transports.base import SentMail, Temporary

log = structlog.get_logger()

FRESH_SECONDS = 15
PAUSES = (1.0, 900.0)  # between readings: after a mail has left, and at most
RETRY = (0.5, 60.0)  # the first and the longest pause after a failure
# Mail waits while Sent cannot be read: for so many tries, or so many seconds if the inbox cannot
# be read either.
MAX_REFUSALS = 4
OUTAGE_SECONDS = 300
DAY = 86400

_NOT_RUN_AGAIN = (
    "The Sent folder holds replies that this gateway does not know. It was started from a backup, "
    "or another gateway has used its mailbox.\n\n"
    "The mail that those replies are to has not been run again; `mailgate log` lists it. If one "
    "still lacks its answer, send it anew. You can reply to any answer, but the agent may have "
    "forgotten it."
)
_SECOND_GATEWAY = (
    "A second gateway answers from {account}, so a mail can run twice. Stop one of them, or give "
    "each a mailbox of its own."
)


class SentFolder:
    """For a gateway without a mailbox at a provider, it does nothing."""

    def __init__(self, site: Site, writer: Writer) -> None:
        self._site = site
        self._store = site.store
        self._writer = writer
        self._settled = asyncio.Event()  # Sent has been read, or mail has waited long enough
        self._read_at: float | None = None  # by the wall clock, which goes on during sleep
        self._due = 0.0
        self._pause = PAUSES[1]
        self._mails_sent = 0
        self._failures = 0  # in a row
        self._refusals = 0  # failures in a row while the inbox could be read
        self._failing_since = 0.0
        self._second_seen_at: float | None = None
        self._told: set[str] = set()

    def hold_waiting_jobs(self) -> None:
        """Keep the jobs that a start finds from running until Sent has been read."""
        if "mailbox" in self._site.transports:
            self._site.unchecked_jobs = {
                job.id
                for job in self._store.jobs.waiting()
                if self._store.threads.get(job.thread_id).transport == "mailbox"
            }

    async def answered(self, taken: Taken, head: Head) -> bool:
        """Whether another copy of the gateway has replied to this mail. May wait to read Sent."""
        if taken.transport != "mailbox":
            return False
        if self._must_read_for(taken):
            self._settled.clear()
            self._due = 0
            self._site.wake("sent-folder")
            await self._settled.wait()
        ids = filter(None, (head.message_id, head.original_id))
        times = filter(None, (self._store.notes.get(f"answered:{each}") for each in ids))
        # A reply from before the mail was written is to another one with the same Message-ID.
        written = min(taken.arrived_at, head.date or taken.arrived_at)
        return any(float(at) >= int(written) for at in times)

    def _must_read_for(self, taken: Taken) -> bool:
        if taken.from_shell or self._refusals >= MAX_REFUSALS:
            return False
        if self._read_at is None or self._second_seen_at is not None:
            return True
        return time.time() - max(taken.arrived_at, self._read_at) > FRESH_SECONDS

    def _given_up(self) -> bool:
        outage = time.monotonic() - self._failing_since
        return self._refusals >= MAX_REFUSALS or outage > OUTAGE_SECONDS

    async def work(self) -> float | None:
        if "mailbox" not in self._site.transports:
            return None
        if self._mails_sent != self._site.mails_sent:
            self._mails_sent, self._pause = self._site.mails_sent, PAUSES[0]
            self._due = min(self._due, time.monotonic() + self._pause)
        if time.monotonic() >= self._due:
            pause = await self._try_reading()
            self._due = time.monotonic() + pause
            if not self._failures or self._given_up():
                self._settled.set()
                self._site.unchecked_jobs.clear()
                self._site.wake("scheduler")
        return self._due - time.monotonic()

    async def _try_reading(self) -> float:
        """Returns the seconds until the next reading."""
        try:
            await self._read()
        except Exception as error:  # whatever it was, mail must not wait for ever
            if not isinstance(error, Temporary | StoreError):
                log.exception("reading Sent broke")
            if not self._failures:
                self._failing_since = time.monotonic()
            self._failures += 1
            self._refusals = 0 if self._store.notes.get("trouble:mailbox") else self._refusals + 1
            trouble = f"Sent cannot be read, to check that mail has not been answered: {error}"
            self._site.report("sent-folder", trouble)
            return min(RETRY[0] * 2.0 ** min((self._refusals or self._failures) - 1, 10), RETRY[1])
        self._site.report("sent-folder", None)
        if self._second_seen_at and time.monotonic() - self._second_seen_at > DAY:
            self._second_seen_at = None
            self._site.report("second-gateway", None)
        self._failures, self._refusals, self._read_at = 0, 0, time.time()
        self._pause = min(self._pause * 4, PAUSES[1])
        return self._pause

    async def _read(self) -> None:
        store, account = self._store, self._site.account
        note = f"sent-cursor:{account.addressing.account}"
        # Without a cursor, only what was sent after our last mail came in can be news.
        last = store.arrivals.latest(1)
        since = (last[0].arrived_at if last else time.time()) - DAY
        async for mails, cursor in account.read_sent(store.notes.get(note), since):
            with store.transaction():
                foreign = [mail for mail in mails if self._adopt(mail)]
                if foreign and self._read_at is not None:
                    self._report_second_gateway()
                if foreign:
                    self._drop_waiting({i: mail for mail in foreign for i in _answered_ids(mail)})
                store.notes.put(note, cursor)

    def _adopt(self, mail: SentMail) -> bool:
        """Take note of a mail if another copy of the gateway wrote it, and say whether one did.

        It is stored without its text. That lets a reply to it find its thread and its agent.
        """
        site, head = self._site, mail.head
        marker, addressing = _own_marker(site, head), site.addressing["mailbox"]
        if marker is None or self._store.threads.by_marker(marker):
            return False
        for message_id in _answered_ids(mail):
            self._store.notes.put(f"answered:{message_id}", str(mail.stored_at))
        people = (addressing.person(each.address) for each in (*head.to, *head.cc))
        if readers := tuple(dict.fromkeys(filter(None, people))):
            alias = head.sender.name if head.sender else ""  # which is our display name
            about = replace(head, to=(Address(addressing.address(alias or HELP)),), cc=())
            parent = alerts.stand_in(site, readers[0], head.subject, about)
            message = replace(
                parent,
                kind="notice",
                at=mail.stored_at,
                author=parent.agents[0],
                message_id=head.message_id or marker,
                readers=readers,
                marker=marker,
            )
            self._store.threads.add(message)
        return True

    def _drop_waiting(self, answers: dict[str, SentMail]) -> None:
        """Take back what waits here for mail that has been answered, given by its Message-ID."""
        store = self._store

        def done(message: Message) -> bool:
            answer = answers.get(message.message_id)
            if answer is None or answer.stored_at < int(message.at):
                return False
            self.tell_not_run(message.author)
            return True

        for job in list(store.jobs.waiting()):
            if done(store.threads.message(job.message_id)):
                store.jobs.set_aside(job.id)
        for item in store.items.live():
            if not item.fetched_at and done(store.threads.message(item.message_id)):
                store.items.close(item)

    def close_request(self, parent: Message | None) -> None:
        """Close the request for approval that an answered mail replied to, lest it run twice."""
        if parent:
            for request in self._store.approvals.open_in(parent.thread_id).values():
                if request.message_id == parent.id:
                    self._store.approvals.close(request.id, "elsewhere")

    def tell_not_run(self, person: str) -> None:
        """Once after a start, since a reply in Sent may be no more than "working on this"."""
        if person not in self._told and self._second_seen_at is None:
            parent = alerts.stand_in(self._site, person, "Answered mail was not run again")
            self._writer.notice(parent, _NOT_RUN_AGAIN)
            self._told.add(person)

    def _report_second_gateway(self) -> None:
        site, addressing = self._site, self._site.addressing["mailbox"]
        text = _SECOND_GATEWAY.format(account=addressing.account)
        self._second_seen_at = time.monotonic()
        site.report("second-gateway", text)
        if alerts.is_due(self._store, "second-gateway", every=30 * DAY):
            parent = alerts.stand_in(site, addressing.senders[0], "Two gateways use one mailbox")
            where = Verbatim("This gateway", f"{socket.gethostname()}: {site.home.path}")
            self._writer.notice(parent, text, where)


def _own_marker(site: Site, head: Head) -> str | None:
    """The marker of a mail that mailgate wrote; None for a person's mail.

    Every provider keeps References, where the marker stands just before the id of the mail
    answered. But it can stand there in a person's reply too, so that is not enough where the
    account is a sender's own, or the mail answered is one of mailgate's.
    """
    sender = head.sender.address if head.sender else ""
    marked = head.automatic or OUR_ID.fullmatch(head.original_id or head.message_id or "")
    personal = site.addressing["mailbox"].person(sender) or OUR_ID.fullmatch(head.in_reply_to or "")
    if personal and not marked:
        return None
    markers = (each for each in head.references[:-3:-1] if is_marker(each))
    return next(markers, None)


def _answered_ids(mail: SentMail) -> list[str]:
    """The mail answered, and those that shared its turn, which References names before it."""
    references = mail.head.references
    if mail.kind == "notice":  # such as the reply to `/status`, while earlier mail still waits
        references = references[-1:]
    return [each for each in references if not OUR_ID.fullmatch(each)]
