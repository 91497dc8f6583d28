"""The named rules by which a proven mail still runs nothing. Here the sender is told why."""

import time
from dataclasses import dataclass, replace

from mailgate.gateway.addresses import Addressees
from mailgate.gateway.inbound import words
from mailgate.gateway.inbound.responders import is_responding
from mailgate.gateway.inbound.threads import EARLIER_MAILS
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Site
from mailgate.mail.model import Kind, Mail, Verbatim
from mailgate.mail.parse.reactions import is_reaction, may_be_reaction
from mailgate.mail.signature import Habits
from mailgate.store.arrivals import Taken
from mailgate.store.store import Store
from mailgate.store.threads import EXCERPT, Message, Received, Thread
from mailgate.transports.base import MAX_AGE, Refused

HOUR = 3600
LATE = "It waited over 72 hours for the gateway, and may be out of date."
LOOP = "It repeats your earlier mails, each after one of ours, as an auto-responder would."
REACTION = "It is an emoji reaction."


@dataclass(frozen=True)
class Case:
    taken: Taken
    mail: Mail
    message: Message  # not stored yet
    thread: Thread
    to: Addressees
    fault: str  # why the mail could not be read


def _rate(site: Site, case: Case) -> str | None:
    taken, mailbox = case.taken, site.settings.mailbox
    if not mailbox or taken.transport != "mailbox" or taken.from_shell:
        return None
    hour = taken.arrived_at - HOUR, taken.arrived_at
    asked = site.store.arrivals.turns_asked(case.message.author, *hour)
    if asked + max(len(case.to.agents), 1) <= mailbox.turns_per_hour:
        return None
    return f"You have reached {mailbox.turns_per_hour} turns an hour (mailbox.turns_per_hour)."


def _reaction(site: Site, case: Case) -> str | None:
    """Only a reaction to an open request is answered. Any other is refused in silence."""
    if not may_be_reaction(case.mail):
        return None
    taken, text = case.taken, case.message.text
    earlier = site.store.threads.habits(
        case.message.author, taken.transport, taken.id, EARLIER_MAILS
    )
    readings = text, words.without_banner(text, Habits.of("", earlier))
    if not any(is_reaction(case.mail, words.own_lines(each)) for each in readings):
        return None
    requests = site.store.approvals.of_thread(case.thread.id)
    if any(each.message_id == case.message.parent_id and not each.closed_at for each in requests):
        return REACTION
    raise Refused("reaction", REACTION)


def _loop(site: Site, case: Case) -> str | None:
    """An auto-responder that does not mark its mail, and would answer each answer for ever."""
    message, threads = case.message, site.store.threads
    if case.taken.from_shell or words.verdict(message.text) or words.command(message.text):
        return None
    parent = threads.message(message.parent_id) if message.parent_id else None
    mail = Received(
        id=message.id,
        at=case.taken.taken_at,
        subject=message.subject,
        text=message.text[:EXCERPT],
        forwarded=message.forwarded[:EXCERPT],
        files=message.files,
        parent_id=message.parent_id,
        answers_ours=parent is not None and parent.kind != "mail",
    )
    return LOOP if is_responding(threads, message.author, mail) else None


def _unreadable(site: Site, case: Case) -> str | None:
    return case.fault and f"It could not be read: {case.fault}."


def _addressing(site: Site, case: Case) -> str | None:
    if objection := site.directory.objection(replace(case.to, unknown=())):
        return objection
    if other := [name for name in case.to.projects if name != case.thread.project]:
        return (
            f"This thread keeps its project, {case.thread.project}. Start another for {other[0]}."
        )
    return None


def _late(site: Site, case: Case) -> str | None:
    return LATE if time.time() - case.taken.arrived_at > MAX_AGE else None


_RULES = {
    "reaction": _reaction,
    "rate-limit": _rate,
    "unreadable": _unreadable,
    "loop": _loop,
    "addressing": _addressing,
    "late": _late,
}


def hindrance(site: Site, case: Case) -> tuple[str, str]:
    """The first rule that holds, and its reason; else two empty strings. May raise Refused."""
    if words.command(case.message.text) not in ("/stop", "/status"):
        for name, rule in _RULES.items():
            if excuse := rule(site, case):
                return name, excuse
    return "", ""


def set_aside(store: Store, writer: Writer, message: Message, rule: str, excuse: str) -> None:
    """Keep the mail for `/retry` where that could help, and tell its sender."""
    if rule == "reaction":
        text = "A reaction approves nothing. The request is still open: reply to that mail itself."
        writer.notice(message, text)
        return
    text = "Your mail was not run."
    if rule in ("late", "rate-limit", "loop") and not words.command(message.text):
        for agent in message.agents:
            store.jobs.set_aside(store.jobs.add(message.thread_id, message.id, agent))
        when = " in an hour" if rule == "rate-limit" else ""
        text += f" Reply `/retry`{when} to run it."
    if rule in ("rate-limit", "loop"):
        if _told_lately(store, rule, message.author):
            return  # silence is what ends a loop
        text += " More such mail gets no notice for an hour; `mailgate log` lists it."
    kind: Kind = "failure" if rule == "unreadable" else "notice"
    writer.notice(message, text, Verbatim("Why", excuse), kind=kind)


def _told_lately(store: Store, rule: str, person: str) -> bool:
    """A notice that a person has answered with `/retry` fed no loop, and does not count."""
    if rule == "loop" and any(last.retried for last in store.threads.stopped_as_loop(person, 1)):
        return False
    return store.arrivals.refused_before(rule, person, time.time() - HOUR)
