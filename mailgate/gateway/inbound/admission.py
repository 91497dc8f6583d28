"""Judging one stored mail: its checks, its sender's proof, reading it, and on to routing.

Everything slow is done before `route`. A mail that breaks is refused with its cause.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import structlog

from mailgate.gateway.inbound import checks, duplicates, leaks, robots, threads
from mailgate.gateway.inbound.commands import COMMANDS
from mailgate.gateway.inbound.intent import with_intent
from mailgate.gateway.inbound.mistyped import with_slip_noted
from mailgate.gateway.inbound.reading import Reading, read, unreadable
from mailgate.gateway.inbound.route import route
from mailgate.gateway.inbound.stages import Placed, Proven, Unproven
from mailgate.gateway.inbound.triggers import RobotMail
from mailgate.gateway.inbound.unsigned import as_proven
from mailgate.gateway.inbound.words import Vocabulary
from mailgate.gateway.offload import offload
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.mail.model import MAX_SIZE, Mail, Unreadable
from mailgate.store.database import StoreError
from mailgate.transports.base import Arrival, Proof, Refused, Temporary, Transport

log = structlog.get_logger()

EARLIER_MAILS = 50  # of a sender, from which their signature is known
MAX_REFUSED = 100 * 1024 * 1024  # bytes of refused mail kept for `mailgate log --recheck`

# When it is large.
_NOT_WORTH_KEEPING = ("own-mail", "automatic", "stranger", "duplicate", "trigger-subject")
_NO_REQUEST = ("bounce", "own-mail", "own", "automatic", "before-set-up")  # nobody awaits an answer
_SYNTAX = {name: command.argument for name, command in COMMANDS.items()}


class _Failed(Refused):
    """A mail has failed one of `checks.CHECKS`."""

    def __init__(self, mail: Unproven, check: checks.Check[Unproven], reason: str) -> None:
        super().__init__(check.name, reason)
        self.mail, self.check = mail, check


@dataclass(frozen=True)
class Admission:
    transports: Mapping[str, Transport]
    scheduler: Scheduler

    async def judge(self, mail: Unproven) -> None:
        """Accept or refuse a mail. Raises Temporary, StoreError or OSError if it has to wait."""
        try:
            await self._admit(mail)
        except Refused as refusal:
            refuse(mail, await _listed_once(mail, refusal))
        except Temporary as error:
            _describe(mail, str(error))
            raise
        except (StoreError, OSError):
            raise
        except Exception as error:
            log.exception("judging it broke")
            refuse(mail, Refused("error", f"a fault in mailgate: {error!r}"))

    async def _admit(self, mail: Unproven) -> None:
        queued = mail.queued
        if (transport := self.transports.get(queued.transport)) is None:
            if queued.from_shell:  # the command read a newer config than we did at our start
                raise Temporary(f"this gateway runs without [{queued.transport}]; restart it")
            raise Refused("no-transport", f"[{queued.transport}] is no longer in the config")
        if robots.triggers_for(mail):
            match = await robots.match(mail, transport)
            await RobotMail(mail, match, await _read(mail, Vocabulary({}))).admit()
            return
        proof = Proof("shell", mail.head) if queued.from_shell else await _prove(mail, transport)
        sender = proof.head.sender
        if not (sender and (person := mail.addressing.person(sender.address))):
            raise Refused("stranger", "the proof is not of an allowed sender")
        earlier = mail.store.senders.texts(person, queued.transport, EARLIER_MAILS)
        vocabulary = Vocabulary(_SYNTAX, sender.name, [] if queued.from_shell else earlier)
        proven = await self._proven(mail, proof, person, await _read(mail, vocabulary))
        _check(proven)
        try:
            await self._place(proven, vocabulary)
        except (Temporary, StoreError, OSError):
            raise
        except Exception as error:  # a proven sender is owed a notice even so
            log.exception("routing it broke")
            bare = replace(proven, reading=replace(proven.reading, mail=Mail(proven.head)))
            thread = threads.thread_of(bare)
            placed = Placed(
                **vars(bare), thread=thread, message=await threads.message_of(bare, thread)
            )
            route(placed, (), self.scheduler, fault=f"It could not be read: {_fault(error)}.")
        if queued.from_shell:
            with suppress(Temporary):
                await transport.file_sent(mail.raw)

    async def _proven(self, mail: Unproven, proof: Proof, person: str, reading: Reading) -> Proven:
        identity = await duplicates.identify(mail, reading, person, proof.head.message_id)
        parts = as_proven(mail, person, reading.mail, proof.head)
        header_id = mail.head.message_id or duplicates.stand_in_id(identity)
        head = replace(parts.head, message_id=header_id, original_id=mail.head.original_id)
        reading = replace(reading, mail=replace(parts, head=head))
        parent = threads.parent_of(mail, reading, person)
        return Proven(
            **vars(replace(mail, head=head)),
            proof=proof,
            person=person,
            reading=reading,
            identity=identity,
            parent=parent,
            to=threads.addressees(mail, reading, parent),
        )

    async def _place(self, mail: Proven, vocabulary: Vocabulary) -> None:
        thread = threads.thread_of(mail)
        message, hosts = await with_intent(mail, await threads.message_of(mail, thread), vocabulary)
        if message.intent.chain:
            message = threads.with_chain_resolved(mail, message)
        if message.intent.skill:
            message = await with_slip_noted(message, thread, mail.config, list(COMMANDS))
        if message.intent.command:
            await self.scheduler.ended(thread.id)
        try:
            route(Placed(**vars(mail), thread=thread, message=message), hosts, self.scheduler)
        except Temporary:  # the next try saves them again, maybe for another new thread
            await threads.discard_files(mail, thread)
            raise


def refuse(mail: Unproven, refusal: Refused) -> None:
    """Record a refusal, and keep refused mail from filling the disk."""
    store, number = mail.store, mail.queued.id
    kept = store.arrivals.raw(number)
    surplus: Mapping[int, str | None] = {}
    detail = refusal.detail
    if refusal.rule in ("automatic", "stranger") and mail.config.settings.triggers:
        detail += "; no trigger is for mail from this address"
    with store.transaction():
        _describe(mail, detail)
        store.arrivals.decide(number, refusal.rule)
        if isinstance(refusal, _Failed) and refusal.check.then:
            refusal.check.then(refusal.mail, refusal.detail)
        if isinstance(kept, str) and refusal.rule in _NOT_WORTH_KEEPING:
            surplus = {number: kept}
        elif isinstance(kept, str) or number % 100 == 0:
            surplus = store.arrivals.refused_beyond(MAX_REFUSED)
        for each in surplus:
            store.arrivals.forget_raw(each)
    for name in surplus.values():
        store.spool.discard(name)
    log.info("refused", rule=refusal.rule, why=refusal.detail)


async def _listed_once(mail: Unproven, refusal: Refused) -> Refused:
    """Both copies of an account's mail to itself are judged, but one refusal says it all."""
    if first := await duplicates.refused_copy(mail):
        return Refused("other-copy", f"it is a copy of mail {first}")
    return refusal


def _check(mail: Unproven) -> None:
    if failed := checks.first_failed(mail):
        raise _Failed(mail, *failed)


def _describe(mail: Unproven, detail: str) -> None:
    texts = (mail.head.sender.address if mail.head.sender else "", mail.head.subject, detail)
    mail.store.arrivals.describe(mail.queued.id, *map(mail.config.redact, texts))


async def _prove(mail: Unproven, transport: Transport) -> Proof:
    queued = mail.queued
    arrival = Arrival(
        queued.transport,
        mail.raw,
        queued.size,
        queued.arrived_at,
        queued.recipients,
        queued.folder,
        valid_secrets=leaks.valid_on_arrival(mail),
    )
    try:
        _check(mail)
        return await transport.prove(arrival, mail.head)
    except Refused as refusal:
        if refusal.rule not in _NO_REQUEST and (owners := leaks.former_owners(mail)):
            raise await _to_old_address(mail, owners) from None
        raise


async def _to_old_address(mail: Unproven, owners: list[str]) -> Refused:
    """The refusal for unproven mail to a retired secret. Its former owners are told."""
    person = mail.head.sender and mail.addressing.person(mail.head.sender.address)
    if person and person in owners:  # it may be one more copy of the mail that leaked it
        reading = await _read(mail, Vocabulary({}))
        identity = await duplicates.identify(mail, reading, person, mail.head.message_id)
        if first := mail.store.arrivals.first_with(identity):
            return Refused("duplicate", f"it came before, as mail {first}")
    for owner in owners:
        leaks.report_old_address(mail, owner)
    return Refused("leaked-secret", "its secret address has been replaced, as others saw it")


async def _read(mail: Unproven, vocabulary: Vocabulary) -> Reading:
    try:
        if mail.queued.size > MAX_SIZE:
            raise Unreadable(f"it is over the limit of {MAX_SIZE >> 20} MiB")
        return await offload(len(mail.raw), read, mail.raw, vocabulary, mail.config.secret_holders)
    except Unreadable as error:
        fault = str(error)
    except Exception as error:  # a proven sender is owed a notice even so
        log.exception("reading it broke")
        fault = _fault(error)
    return await asyncio.to_thread(unreadable, mail.raw, mail.head, fault)


def _fault(error: Exception) -> str:
    return f"of a fault in mailgate ({type(error).__name__}); see the gateway's log"
