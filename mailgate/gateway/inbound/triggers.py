"""Turning a robot's proven mail into a job.

Anybody can get words into such a mail, so it is never read for an intent. It is stored as a mail of
the owner's, whose words are the trigger's prompt and whose material is all that the robot sent.
Its ids and addresses stay out of the message: they find no person's thread, and reach no answer.
"""

import asyncio
import time
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256

import structlog

from mailgate.gateway.formatting import clock, midnight
from mailgate.gateway.inbound import checks, duplicates, robots, standby, threads
from mailgate.gateway.inbound.reading import Reading
from mailgate.gateway.inbound.stages import Unproven
from mailgate.gateway.outbound.notices import is_due
from mailgate.gateway.work import jobs
from mailgate.mail.parse.read import without_prefixes
from mailgate.mail.sanitize import one_line
from mailgate.store.arrivals import ACCEPTED
from mailgate.store.intents import Intent
from mailgate.store.jobs import Executor, JobState, Origin, Restriction
from mailgate.store.messages import Message, MessageKind, with_overflow
from mailgate.store.threads import Thread, new_thread
from mailgate.transports.base import Refused, Temporary

log = structlog.get_logger()

TOPIC_SECONDS = 86400  # for which the same subject is the same topic
MAX_BURST = 50  # mails that count as one turn
MAX_SUBJECT = 200  # characters


@dataclass(frozen=True)
class RobotMail:
    mail: Unproven
    match: robots.Match
    reading: Reading

    async def admit(self) -> None:
        """Store it with its job. Raises Refused, or Temporary if it has to be judged again."""
        mail, store = self.mail, self.mail.store
        thread = self._thread()
        self._check(thread)
        message = await asyncio.to_thread(with_overflow, await self._message(thread), store.spool)
        try:
            if self._thread().id != thread.id:  # a mail was judged meanwhile
                raise Temporary("it must join the thread of another mail")
            self._check(thread)
        except (Refused, Temporary):
            await threads.discard_files(mail, thread)
            raise
        with store.transaction():
            self._store(store.threads.get(thread.id) if thread.id else thread, message)

    @cached_property
    def _identity(self) -> str:
        """What its copies share. Only what is proven counts, or a copy could be made to differ."""
        proof = self.match.proof
        head = proof.head
        content = self.reading.digest if proof.method == "secret" else ""
        fields = head.message_id, head.date, "".join(head.subject.split()), content
        return f"{self.match.trigger.sender} {sha256(ascii(fields).encode()).hexdigest()}"

    @cached_property
    def _subject(self) -> str:
        return one_line(self.mail.config.redact(self.match.proof.head.subject), 1000)

    @property
    def _root(self) -> str:
        head = self.match.proof.head
        ids = (*head.references, head.in_reply_to, head.message_id)
        return self.mail.config.redact(next(filter(None, ids), self._identity))

    @property
    def _topic(self) -> str:
        return without_prefixes(self._subject)

    def _thread(self) -> Thread:
        """The thread of its topic, which may not be stored yet."""
        store, project = self.mail.store, self.match.trigger.project
        since = time.time() - TOPIC_SECONDS
        found = store.triggered.thread_for(self.match.name, project, self._root, self._topic, since)
        if found and store.threads.has_reader(found, robots.owner_of(self.mail)):
            return store.threads.get(found)
        return new_thread(self.mail.queued.transport, project)

    def _counts(self, thread: Thread) -> bool:
        """Whether it counts against the day's limit. One that joins a waiting burst does not."""
        queued = self.mail.store.jobs.in_states(thread.id, JobState.QUEUED)
        return sum(job.origin is Origin.TRIGGER for job in queued) % MAX_BURST == 0

    def _check(self, thread: Thread) -> None:
        """Raises Refused."""
        mail, store, name = self.mail, self.mail.store, self.match.name
        if first := store.arrivals.first_with(self._identity):
            raise Refused("duplicate", f"it came before, as mail {first}")
        if duplicates.stand_in_id(self._identity) in store.foreign_answers:
            raise Refused("answered", "Sent holds a reply to it that this gateway did not write")
        if standby.is_on(store):
            raise Refused(standby.RULE, "it is left to the other gateway on this mailbox")
        for rule, reason in (("late", checks.late(mail)), ("copied", checks.copied(mail))):
            if reason:
                raise self._passed_over(rule, reason)
        limit = self.match.trigger.turns_per_day
        if self._counts(thread) and store.triggered.turns_since(name, midnight()) >= limit:
            reason = f"It has reached its `turns_per_day` of {limit}, until {clock(midnight(1))}."
            number = mail.queued.id
            advice = f"After that, or once it is raised, `mailgate log --recheck {number}` runs it."
            raise self._passed_over("trigger-limit", f"{reason} {advice}")

    def _passed_over(self, rule: str, reason: str) -> Refused:
        """A refusal that the owner is told of, once a day."""
        store, name = self.mail.store, self.match.name
        with store.transaction():
            if is_due(store, f"trigger:{name}:{rule}:{midnight()}", every=None):
                more = "More such mail gets no notice today; `mailgate log` lists it."
                robots.tell(self.mail, f"The trigger {name} left a mail out", f"{reason}\n\n{more}")
        return Refused(rule, f"trigger {name}: {reason}")

    async def _message(self, thread: Thread) -> Message:
        mail, parts, trigger = self.mail, self.reading.mail, self.match.trigger
        owner, fault = robots.owner_of(mail), self.reading.fault
        attached_mail = "" if parts.forwarded in parts.body else parts.forwarded
        material = (f"From: {trigger.sender}\nSubject: {self._subject}", parts.body, attached_mail)
        return Message(
            id=0,
            thread_id=thread.id,
            kind=MessageKind.MAIL,
            at=mail.queued.arrived_at,
            author=owner,
            header_id=duplicates.stand_in_id(self._identity),
            # With our words in front, no reply's subject can begin with the robot's.
            subject=one_line(f"[{self.match.name}] {self._topic}", MAX_SUBJECT),
            readers=(owner,),
            agents=(trigger.agent_name,),
            arrival_id=mail.queued.id,
            intent=Intent(has_prompt=True, trigger=self.match.name),
            files=await threads.save_files(mail, thread, parts.attachments),
            problems=(f"It could not be read: {fault}.",) if fault else parts.problems,
            text=trigger.prompt,
            forwarded="\n\n".join(filter(None, material)),
        )

    def _store(self, thread: Thread, message: Message) -> None:
        store, number, match = self.mail.store, self.mail.queued.id, self.match
        counts = self._counts(thread)
        if thread.id:  # so that a mail client shows the answers together
            first = store.messages.since(thread.id, most=1)[0]
            last = next((m for m in store.messages.newest_first(thread.id) if m.is_ours), first)
            refs = tuple(dict.fromkeys((first.header_id, last.header_id)))
            message = replace(message, subject=first.subject, refs=refs)
        message = store.messages.add(replace(message, thread_id=store.threads.save(thread).id))
        store.triggered.add(message.id, match.name, self._root, self._topic, counts=counts)
        agent, limit = match.trigger.agent_name, Restriction(match.trigger.access)
        jobs.queue(store, message, Executor.AGENT, agent, origin=Origin.TRIGGER, restriction=limit)
        detail = f"by the trigger {match.name}, proven by {match.proof.method}"
        store.arrivals.describe(number, match.trigger.sender, self._subject, detail)
        store.arrivals.decide(number, ACCEPTED, self._identity)
        log.info(ACCEPTED, thread=message.thread_id, trigger=match.name)
