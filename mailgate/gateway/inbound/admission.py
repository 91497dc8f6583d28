"""Judging stored mail: the rules, the sender's proof, reading, and on to routing.

Each transport has a lane for small mail and one for large, so that slow DNS or a large file
delays nothing else. A mail that breaks is set aside with its cause, and the rest keep moving.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import structlog

from mailgate.gateway.inbound import bounces, duplicates, leaks
from mailgate.gateway.inbound import checks as rules
from mailgate.gateway.inbound.route import Router
from mailgate.gateway.inbound.sent_folder import SentFolder
from mailgate.gateway.inbound.threads import Admitted, parent_of
from mailgate.gateway.inbound.unsigned import as_proven
from mailgate.gateway.outbound import notices as alerts
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Site
from mailgate.gateway.worker import RETRY_SECONDS
from mailgate.mail.model import MAX_SIZE, Head, Mail, Unreadable
from mailgate.mail.parse.fields import MAX_HEADER
from mailgate.mail.parse.head import read_head
from mailgate.mail.quotes.history import fingerprint
from mailgate.store.arrivals import Taken
from mailgate.store.database import StoreError
from mailgate.store.spool import INLINE
from mailgate.transports.base import Arrival, Proof, Refused, Temporary

log = structlog.get_logger()

LONGEST_PAUSE = 600
MAX_REFUSED = 100 * 1024 * 1024  # bytes of refused mail kept for `mailgate log --recheck`
_NOT_WORTH_KEEPING = ("own-mail", "automatic", "stranger", "duplicate")  # when large
_NO_REQUEST = ("own-mail", "own", "automatic", "before-set-up")  # so nobody awaits an answer
_BAD_DATE = (
    "Your mail was not run: {why}, so it could be an old one that somebody has sent again. "
    "If you have just written it, check the clock and the program that sent it, and send it anew."
    "\n\nMore such mail gets no notice for an hour; `mailgate log` lists it."
)


class Admission:
    def __init__(self, site: Site, writer: Writer, router: Router, sent: SentFolder) -> None:
        self._sent = sent
        self._writer = writer
        self._site = site
        self._store = site.store
        self._router = router
        self._lanes: dict[tuple[str, bool], asyncio.Task[None]] = {}
        self._paused: dict[int, tuple[float, float]] = {}  # until when, and the last pause
        self._ids: dict[int, set[str | None]] = {}  # of undecided mail: its own, and its thread's
        self._behind: dict[int, int] = {}  # mail that waits, and the earlier one that it waits for

    async def work(self) -> float | None:
        leaks.send_new_addresses(self._site, self._writer)
        now = asyncio.get_running_loop().time()
        queues: dict[tuple[str, bool], list[Taken]] = {}
        undecided = {taken.id: taken for taken in self._store.arrivals.undecided()}
        self._ids = {number: ids for number, ids in self._ids.items() if number in undecided}
        self._behind = {late: early for late, early in self._behind.items() if early in undecided}
        for taken in undecided.values():
            if self._paused.get(taken.id, (0, 0))[0] <= now and taken.id not in self._behind:
                queues.setdefault((taken.transport, taken.size > INLINE), []).append(taken)
        for lane in sorted(queues.keys() - self._lanes.keys(), key=lambda lane: not lane[1]):
            self._lanes[lane] = asyncio.create_task(self._drain(lane, queues[lane]))
        # Large mail holds turns back only when a reply, which may be a `/stop`, waits behind it.
        small = any(not large for _, large in self._lanes)
        self._site.catching_up("admission", small or bool(self._behind and self._lanes))
        self._site.wake("scheduler")
        return min((until - now for until, _ in self._paused.values() if until > now), default=None)

    async def stop(self) -> None:
        lanes = list(self._lanes.values())
        for lane in lanes:
            lane.cancel()
        await asyncio.gather(*lanes, return_exceptions=True)

    async def _drain(self, lane: tuple[str, bool], queue: list[Taken]) -> None:
        try:
            for taken in queue:
                structlog.contextvars.bind_contextvars(mail=taken.id)
                try:
                    await self._settle(taken)
                    self._paused.pop(taken.id, None)
                except (StoreError, OSError) as error:
                    self._pause(taken, RETRY_SECONDS, str(error))
                except Temporary as error:
                    last = self._paused.get(taken.id, (0, 0.7))[1]
                    self._pause(taken, min(last * 1.4, LONGEST_PAUSE), str(error))
        finally:
            del self._lanes[lane]
            self._site.wake("admission")

    def _pause(self, taken: Taken, seconds: float, cause: str) -> None:
        log.warning("cannot be judged yet", cause=self._site.redact(cause))
        self._paused[taken.id] = asyncio.get_running_loop().time() + seconds, seconds

    async def _settle(self, taken: Taken) -> None:
        head, kept = Head(), self._store.arrivals.raw(taken.id)
        try:
            raw = await self._store.spool.read(kept or b"")
            head = _head(taken, raw)
            if earlier := await self._overtaken(taken, head):
                self._behind[taken.id] = earlier
            else:
                await self._admit(taken, raw, head)
            return
        except Temporary as error:
            self._describe(taken, head, str(error))
            raise
        except Refused as error:
            refused = error
        except (Unreadable, FileNotFoundError) as error:
            refused = Refused("unreadable", str(error))
        except (StoreError, OSError):
            raise
        except Exception as error:
            log.exception("judging it broke")
            refused = Refused("error", f"a fault in mailgate: {error!r}")
        arrivals = self._store.arrivals
        surplus: Mapping[int, str | None] = {}
        with self._store.transaction():
            self._describe(taken, head, refused.detail)
            arrivals.decide(taken.id, refused.rule)
            if isinstance(kept, str) and refused.rule in _NOT_WORTH_KEEPING:
                surplus = {taken.id: kept}
            elif isinstance(kept, str) or taken.id % 100 == 0:
                surplus = arrivals.refused_beyond(MAX_REFUSED)
            for number in surplus:
                arrivals.forget_raw(number)
        for name in surplus.values():
            self._store.spool.discard(name)
        log.info("refused", rule=refused.rule, why=self._site.redact(refused.detail))
        self._store.bell.ring()

    async def _overtaken(self, taken: Taken, head: Head) -> int | None:
        """An earlier mail of the same thread that is still in the other lane, or paused."""
        if not (answered := {*head.references, head.in_reply_to} - {None}):
            return None
        for number in self._store.arrivals.undecided_before(taken):
            if taken.from_shell and number in self._paused:
                continue  # it needs no proof, so it does not wait for DNS with the others
            if (ids := self._ids.get(number)) is None:
                other = Head()
                with suppress(Unreadable, FileNotFoundError):
                    kept = self._store.arrivals.raw(number)
                    other = read_head(await self._store.spool.read(kept or b""))
                ids = self._ids[number] = {other.message_id, other.in_reply_to, *other.references}
            if answered & ids:
                return number
        return None

    def _describe(self, taken: Taken, head: Head, detail: str) -> None:
        texts = (head.sender.address if head.sender else "", head.subject, detail)
        self._store.arrivals.describe(taken.id, *map(self._site.redact, texts))

    async def _admit(self, taken: Taken, raw: bytes, head: Head) -> None:
        site = self._site
        if taken.transport not in site.transports:
            if taken.from_shell:  # the command read a newer config than we did at our start
                raise Temporary(f"this gateway runs without [{taken.transport}]; restart it")
            raise Refused("no-transport", f"[{taken.transport}] is no longer in the config")
        proof = Proof("shell", head) if taken.from_shell else await self._prove(taken, raw, head)
        addressing = site.addressing[taken.transport]
        person = proof.head.sender and addressing.person(proof.head.sender.address)
        if not person:
            raise Refused("stranger", "the proof is not of an allowed sender")
        copy, fault = await _read(taken, raw, head)
        mail = copy.mail
        # A provider may strip every mark from our mail, but its text comes back.
        ours = person == addressing.account and taken.transport != "local"
        if ours and self._written_here(fingerprint(mail.body)):
            raise Refused("own-mail", "mailgate wrote it")
        mail = as_proven(site, taken.transport, person, mail, proof.head)
        identity, first = await duplicates.identify(site, copy, person, proof.head.message_id)
        if not head.message_id:
            head = replace(head, message_id=duplicates.stand_in_id(identity))
            mail = replace(mail, head=replace(mail.head, message_id=head.message_id))
        admitted = Admitted(taken, mail, person, proof.method, identity, fault)
        is_new = first is None
        if is_new and await self._sent.answered(taken, head):
            self._pass_over_answered(admitted)
            return
        if is_new and (why := rules.date_fault(taken, proof)):
            self._report_date(admitted, why)
            raise Refused("date", why)
        try:
            await self._router.route(admitted)
        except Refused as refusal:
            if is_new and refusal.rule == "duplicate":  # the other lane took it meanwhile
                raise Temporary("it must be compared with a mail of the same id") from None
            raise
        except (Temporary, StoreError, OSError):
            raise
        except Exception as error:  # a proven sender is owed a notice even so
            log.exception("routing it broke")
            fault = f"of a fault in mailgate ({type(error).__name__}); see the gateway's log"
            await self._router.route(replace(admitted, mail=Mail(mail.head), fault=fault))
        if taken.from_shell:
            with suppress(Temporary):
                await site.transports[taken.transport].file_sent(raw)

    def _pass_over_answered(self, admitted: Admitted) -> None:
        """Its identity is recorded as if it had run here, so that its copies do not run either."""
        taken, detail = admitted.taken, "Sent holds a reply to it that this gateway did not write"
        with self._store.transaction():
            self._describe(taken, admitted.mail.head, detail)
            is_new = self._store.arrivals.first_with(admitted.identity) is None
            self._store.arrivals.decide(taken.id, "answered", admitted.identity if is_new else None)
            self._sent.close_request(parent_of(self._site, admitted))
            self._sent.tell_not_run(admitted.person)
        log.info("refused", rule="answered", why=detail)
        self._store.bell.ring()

    def _report_date(self, admitted: Admitted, why: str) -> None:
        head, person = admitted.mail.head, admitted.person
        with self._store.transaction():
            if alerts.is_due(self._store, f"date:{person}"):
                parent = alerts.stand_in(self._site, person, head.subject, head)
                parent = replace(parent, message_id=head.message_id or "", refs=head.references)
                self._writer.notice(parent, _BAD_DATE.format(why=why))

    async def _refuse_old_address(self, taken: Taken, raw: bytes, head: Head) -> None:
        """Raises Refused for unproven mail to a retired secret, having told its former owners."""
        site = self._site
        if not (owners := leaks.former_owners(site, taken, head)):
            return
        person = head.sender and site.addressing[taken.transport].person(head.sender.address)
        if person and person in owners:  # it may be one more copy of the mail that leaked it
            copy, _ = await _read(taken, raw, head)
            _, first = await duplicates.identify(site, copy, person, head.message_id)
            if first:
                raise Refused("duplicate", f"it came before, as mail {first}")
        for owner in owners:
            leaks.report_old_address(site, self._writer, owner, head)
        raise Refused("leaked-secret", "its secret address has been replaced, as others saw it")

    def _written_here(self, digest: str) -> bool:
        store = self._store
        return store.threads.wrote(None, digest) or bool(store.notes.get(f"shortened:{digest}"))

    async def _prove(self, taken: Taken, raw: bytes, head: Head) -> Proof:
        if head.automatic:
            bounces.check(self._site, self._writer, taken.transport, raw)
        arrival = Arrival(
            taken.transport,
            raw,
            taken.size,
            taken.arrived_at,
            taken.recipients,
            taken.folder,
            valid_secrets=leaks.valid_on_arrival(self._site, taken),
        )
        try:
            rules.before_proof(self._site, taken, head)
            proof = await self._site.transports[taken.transport].prove(arrival, head)
        except Refused as refusal:
            if refusal.rule not in _NO_REQUEST:
                await self._refuse_old_address(taken, raw, head)
            raise
        rules.after_proof(self._site, taken, proof.head)
        return proof


def _head(taken: Taken, raw: bytes) -> Head:
    """A mail that came by login is owed a notice even if its header cannot be read whole."""
    if taken.transport != "local":
        return read_head(raw)
    for part in (raw, raw[: MAX_HEADER // 2]):
        with suppress(Unreadable):
            return read_head(part)
    return Head()


async def _read(taken: Taken, raw: bytes, head: Head) -> tuple[duplicates.Copy, str]:
    """The mail; or its header alone, and why the rest could not be read."""
    try:
        if taken.size > MAX_SIZE:
            raise Unreadable(f"it is over the limit of {MAX_SIZE >> 20} MiB")
        return await asyncio.to_thread(duplicates.read_copy, taken, raw), ""
    except Unreadable as error:
        fault = str(error)
    except Exception as error:  # a proven sender is owed a notice even so
        log.exception("reading it broke")
        fault = f"of a fault in mailgate ({type(error).__name__}); see the gateway's log"
    return duplicates.unreadable_copy(taken, raw, head), fault
