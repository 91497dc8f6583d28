"""Learning from a provider's Sent folder what another copy of this gateway has answered.

A mail of mailgate's in Sent that the database does not know was written after the backup that we
started from, or by a second gateway. The mail that it answers must not run again.

Sent is read at the start, before any mail runs, and again for mail that has lain in the inbox for
a while. Fresh mail does not wait, since no answer to it can be there yet. Sent is also read soon
after we have sent something, which is when a second gateway does too.
"""

import asyncio
import time
from dataclasses import replace

import structlog

from mailgate.gateway.addresses import HELP
from mailgate.gateway.inbound import standby
from mailgate.gateway.inbound.stages import Proven
from mailgate.gateway.markers import OUR_ID, is_marker
from mailgate.gateway.outbound.delivery import Delivery
from mailgate.gateway.outbound.notices import alert_parent, is_due
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.work import jobs
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.mail.model import Address, Head
from mailgate.store.approvals import ApprovalState
from mailgate.store.arrivals import QueuedMail
from mailgate.store.database import StoreError
from mailgate.store.jobs import JobState
from mailgate.store.messages import MessageKind
from mailgate.store.notify import Topic
from mailgate.store.store import Store
from mailgate.transports.base import SentMail, Temporary, Transport

log = structlog.get_logger()

FRESH_SECONDS = 15
PAUSES = (1.0, 900.0)  # between readings: after a mail has left, and at most
RETRY = (0.5, 60.0)  # the first and the longest pause after a failure
# Mail waits while Sent cannot be read: for so many tries, or so many seconds if the inbox cannot
# be read either.
MAX_REFUSALS = 4
OUTAGE_SECONDS = 300
DAY = 86400

_SECOND = "second-gateway"  # names its trouble
_NOT_RUN_AGAIN = (
    "The Sent folder holds replies that this gateway does not know. It was started from a backup, "
    "or another gateway has used its mailbox.\n\n"
    "The mail that those replies are to has not been run again; `mailgate log` lists it. If one "
    "still lacks its answer, send it anew. You can reply to any answer, but the agent may have "
    "forgotten it."
)
_SECOND_GATEWAY = "A second gateway uses {account}. Stop one, or give each a mailbox of its own."


def reason(mail: Proven) -> str | None:
    head, arrived_at = mail.head, mail.queued.arrived_at
    ids = filter(None, (head.message_id, head.original_id))
    # A reply from before the mail was written is to another one with the same Message-ID.
    written = int(min(arrived_at, head.date or arrived_at))
    if all(at < written for at in filter(None, map(mail.store.foreign_answers.get, ids))):
        return None
    return "Sent holds a reply to it that this gateway did not write"


def pass_over(mail: Proven, reason: str) -> None:
    """Record a mail as if it had run here, so that neither its copies nor its request run."""
    store = mail.store
    store.arrivals.decide(mail.queued.id, "answered", mail.identity)
    request = store.approvals.asked_by(mail.parent.id if mail.parent else None)
    if request and request.state is ApprovalState.OPEN:
        store.approvals.close(request, ApprovalState.ELSEWHERE)
    _tell_not_run(mail.writer, mail.queued.transport, mail.person)


def _tell_not_run(writer: Writer, transport: str, person: str) -> None:
    """A reply in Sent may be no more than "working on this", so the sender has to know."""
    if _SECOND in writer.store.troubles or standby.is_on(writer.store):
        return
    if is_due(writer.store, f"answered:{person}"):
        parent = alert_parent(writer, transport, person, "Answered mail was not run again")
        writer.notice(parent, _NOT_RUN_AGAIN)


class SentFolder:
    """For a transport that `shares_sent`. Queued jobs wait until it has first been read."""

    def __init__(
        self,
        store: Store,
        config_file: ConfigFile,
        transport: Transport,
        scheduler: Scheduler,
        delivery: Delivery,
    ) -> None:
        self._store = store
        self._config_file = config_file
        self._transport = transport
        self._scheduler = scheduler
        self._delivery = delivery
        self.woken = store.notifier.subscribe(Topic.SENT)
        self._settled = asyncio.Event()  # Sent has been read, or mail has waited long enough
        self._read_at: float | None = None  # by the wall clock, which goes on during sleep
        self._due = 0.0
        self._pause = PAUSES[1]
        self._mails_sent = 0
        self._failures = 0  # in a row
        self._refusals = 0  # failures in a row while the inbox could be read
        self._failing_since = 0.0
        self._second_seen_at: float | None = None
        self._unchecked = {
            job.id
            for job in store.jobs.unfinished()
            if store.threads.get(job.thread_id).transport == transport.name
        }
        scheduler.unchecked |= self._unchecked

    async def catch_up(self, queued: QueuedMail) -> None:
        """Read Sent if it may show that this mail is answered, or that its secret has leaked."""
        if self._must_read_for(queued):
            self._settled.clear()
            self._due = 0
            self.woken.set()
            await self._settled.wait()

    def _must_read_for(self, queued: QueuedMail) -> bool:
        if queued.from_shell or self._refusals >= MAX_REFUSALS:
            return False
        if self._read_at is None or self._second_seen_at is not None or standby.is_on(self._store):
            return True
        return time.time() - max(queued.arrived_at, self._read_at) > FRESH_SECONDS

    def _given_up(self) -> bool:
        outage = time.monotonic() - self._failing_since
        return self._refusals >= MAX_REFUSALS or outage > OUTAGE_SECONDS

    async def work(self) -> float | None:
        if self._mails_sent != self._delivery.mails_sent:
            self._mails_sent, self._pause = self._delivery.mails_sent, PAUSES[0]
            self._due = min(self._due, time.monotonic() + self._pause)
        if time.monotonic() >= self._due:
            pause = await self._try_reading()
            self._due = time.monotonic() + pause
            if not self._failures or self._given_up():
                self._settled.set()
                self._scheduler.unchecked -= self._unchecked
                self._store.notifier.notify(Topic.JOBS)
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
            is_outage = self._transport.name in self._store.troubles
            self._refusals = 0 if is_outage else self._refusals + 1
            trouble = f"Sent cannot be read, to check that mail has not been answered: {error}"
            self._config_file.report("sent-folder", trouble)
            return min(RETRY[0] * 2.0 ** min((self._refusals or self._failures) - 1, 10), RETRY[1])
        self._config_file.report("sent-folder", None)
        if standby.is_on(self._store):
            self._config_file.report(standby.RULE, standby.TROUBLE)
        if self._second_seen_at and time.monotonic() - self._second_seen_at > DAY:
            self._second_seen_at = None
            self._config_file.report(_SECOND, None)
        self._failures, self._refusals, self._read_at = 0, 0, time.time()
        self._pause = min(self._pause * 4, PAUSES[1])
        return self._pause

    async def _read(self) -> None:
        store, name = self._store, f"sent {self._transport.addressing.account}"
        # Without a cursor, only what was sent after our last mail came in can be news.
        last = store.arrivals.latest(1)
        since = (last[0].arrived_at if last else time.time()) - DAY
        async for mails, cursor in self._transport.read_sent(store.cursors.get(name), since):
            writer = Writer(store, self._config_file.current())
            with store.transaction():
                foreign = [mail for mail in mails if self._adopt(writer, mail)]
                if foreign and self._read_at is not None:
                    self._report_second_gateway()
                    standby.begin(writer, self._transport.name, foreign)
                if foreign:
                    self._park_answered(writer)
                store.cursors.put(name, cursor)

    def _adopt(self, writer: Writer, mail: SentMail) -> bool:
        """Take note of a mail if another copy of the gateway wrote it, and say whether one did.

        It is stored without its text. That lets a reply to it find its thread and its agent.
        """
        head, addressing = mail.head, self._transport.addressing
        marker = self._own_marker(head)
        if marker is None:
            return False
        is_foreign = self._store.messages.by_marker(marker) is None
        standby.note(self._store, mail, is_foreign=is_foreign)
        if not is_foreign:
            return False
        for header_id in _answered_ids(mail):
            self._store.foreign_answers.put(header_id, mail.stored_at)
        people = (addressing.person(each.address) for each in (*head.to, *head.cc))
        if readers := tuple(dict.fromkeys(filter(None, people))):
            alias = head.sender.name if head.sender else ""  # which is our display name
            about = replace(head, to=(Address(addressing.tagged(alias or HELP)),), cc=())
            parent = alert_parent(writer, self._transport.name, readers[0], head.subject, about)
            message = replace(
                parent,
                kind=MessageKind.NOTICE,
                at=mail.stored_at,
                author=parent.agents[0],
                header_id=head.message_id or marker,
                readers=readers,
                marker=marker,
            )
            self._store.messages.add(message)
        return True

    def _own_marker(self, head: Head) -> str | None:
        """The marker of a mail that mailgate wrote; None for a person's mail.

        Every provider keeps References, where the marker stands just before the id of the mail
        answered. But it can stand there in a person's reply too, so that is not enough where the
        account is a sender's own, or the mail answered is one of mailgate's.
        """
        is_person = head.sender and self._transport.addressing.person(head.sender.address)
        marked = head.automatic or OUR_ID.fullmatch(head.original_id or head.message_id or "")
        if (is_person or OUR_ID.fullmatch(head.in_reply_to or "")) and not marked:
            return None
        return next(filter(is_marker, reversed(head.references[-2:])), None)

    def _park_answered(self, writer: Writer) -> None:
        store = self._store
        for job in store.jobs.unfinished():
            mail = store.messages.get(job.message_id)
            answered_at = store.foreign_answers.get(mail.header_id) or 0
            if job.state is JobState.QUEUED and answered_at >= int(mail.at):
                jobs.end(store, job, JobState.PARKED)
                _tell_not_run(writer, self._transport.name, mail.author)

    def _report_second_gateway(self) -> None:
        self._second_seen_at = time.monotonic()
        account = self._transport.addressing.account
        self._config_file.report(_SECOND, _SECOND_GATEWAY.format(account=account))


def _answered_ids(mail: SentMail) -> list[str]:
    """The mail answered, and those that shared its turn, which References names before it."""
    references = mail.head.references
    if mail.kind == "notice":  # such as the reply to `/status`, while earlier mail still waits
        references = references[-1:]
    return [each for each in references if not OUR_ID.fullmatch(each)]
