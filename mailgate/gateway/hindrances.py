"""The named rules by which a proven mail still runs nothing. Here the sender is told why."""

import time
from dataclasses import dataclass, replace

from mailgate.gateway import words
from mailgate.gateway.directory import Addressees
from mailgate.gateway.site import Site
from mailgate.gateway.writer import Writer
from mailgate.mail.model import Kind, Mail, Verbatim
from mailgate.mail.transport import MAX_AGE
from mailgate.store.arrivals import Taken
from mailgate.store.store import Store
from mailgate.store.threads import Message, Thread

HOUR = 3600
LATE = "It waited over 72 hours for the gateway, and may be out of date."
# Identical replies in a row. Only a mail client's own rule can loop at the built-in post office.
MAX_REPEATS = {"mailbox": 8, "local": 100}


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


def _loop(site: Site, case: Case) -> str | None:
    """An auto-responder that does not mark its mail, and is too slow for the hourly limit."""
    message, most = case.message, MAX_REPEATS[case.taken.transport]
    answering = message.parent_id or ":" in message.subject[:20]
    by_hand = case.taken.from_shell or message.forwarded or message.files
    if not answering or by_hand or words.verdict(message.text):
        return None
    if site.store.threads.last_words(message.author, most).count(message.text) < most:
        return None
    return f"Its words are those of your last {most} mails, as an auto-responder's would be."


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
    "rate-limit": _rate,
    "unreadable": _unreadable,
    "loop": _loop,
    "addressing": _addressing,
    "late": _late,
}


def hindrance(site: Site, case: Case) -> tuple[str, str]:
    """The first rule that holds, and its reason; else two empty strings."""
    if words.command(case.message.text) not in ("/stop", "/status"):
        for name, rule in _RULES.items():
            if excuse := rule(site, case):
                return name, excuse
    return "", ""


def set_aside(store: Store, writer: Writer, message: Message, rule: str, excuse: str) -> None:
    """Keep the mail for `/retry` where that could help, and tell its sender."""
    text = "Your mail was not run."
    if rule in ("late", "rate-limit", "loop") and not words.command(message.text):
        for agent in message.agents:
            store.jobs.set_aside(store.jobs.add(message.thread_id, message.id, agent))
        text += f" Reply `/retry`{' in an hour' * (rule == 'rate-limit')} to run it."
    if rule in ("rate-limit", "loop"):
        if store.arrivals.refused_before(rule, message.author, time.time() - HOUR):
            return  # silence is what ends a loop
        text += " More such mail gets no notice for an hour; `mailgate log` lists it."
    kind: Kind = "failure" if rule == "unreadable" else "notice"
    writer.notice(message, text, Verbatim("Why", excuse), kind=kind)
