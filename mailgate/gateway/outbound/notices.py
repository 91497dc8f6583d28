"""The gateway's own mails that several places send: the list of agents, alerts and "working"."""

import time
from collections import defaultdict
from collections.abc import Iterable

from mailgate.agents.registry import backend
from mailgate.config.settings import Agent
from mailgate.gateway.addresses import HELP, AddressBook
from mailgate.gateway.outbound.reply import Writer, first_mail
from mailgate.mail.addressing import Addressing
from mailgate.mail.model import Attachment, Content, Head, Verbatim
from mailgate.store.messages import Message
from mailgate.store.store import Store
from mailgate.store.threads import new_thread

WELCOME = "Welcome to mailgate"  # the subject
HOUR = 3600
FOR_AN_HOUR = "More such mail gets no notice for an hour; `mailgate log` lists it."

_MANUAL = """
Reply to an answer to go on with that conversation. Put several agents in To or Cc to ask \
them side by side, or start with `@NAME` to pick one. Forwards and attachments reach them too.

As the first line of a reply:

{commands}
"""
_BY_REPLY = (
    "Keep this mail: each reply to it starts a new thread, and you may change the subject. Start "
    "with `@NAME` to pick the agent. A mail to yourself that is not a reply starts nothing."
)
_CARDS = "The attached cards put the agents in your address book."


def welcome(book: AddressBook, addressing: Addressing, reader: str) -> Content:
    """A new sender's first mail. Like `introduction`, it is for that reader alone."""
    opening = f"Welcome to mailgate. Reply to this mail, and {book.first_agent} answers."
    closing = f"Write to {addressing.directions(HELP, reader)} for the commands."
    if book.cards(addressing, reader):
        closing = f"{_CARDS} {closing}"
    elif addressing.replies_only:
        closing = f"{_BY_REPLY} Reply `@{HELP}` for the commands."
    lines = _addresses(book, addressing, reader, brief=True)
    body = "\n".join((f"{opening} Your agents are:", "", *lines, "", closing))
    return Content("notice", body, attachments=_cards(book, addressing, reader))


def introduction(
    book: AddressBook, addressing: Addressing, reader: str, opening: str, commands: Iterable[str]
) -> Content:
    """The mail from `help@`. It holds the reader's secret, so it is for that reader alone."""
    manual = _MANUAL.format(commands="\n".join(f"- {command}" for command in commands))
    if book.cards(addressing, reader):
        manual += f"\n{_CARDS}\n"
    body = "\n".join((opening, "", *_addresses(book, addressing, reader, brief=False), manual))
    return Content("notice", body, attachments=_cards(book, addressing, reader))


def _addresses(book: AddressBook, addressing: Addressing, reader: str, *, brief: bool) -> list[str]:
    """Lines that list the agents and projects. Each directory is named once."""
    settings = book.settings

    def entry(alias: str, described: str) -> str:
        return f"- {addressing.directions(alias, reader)}: {described}"

    lines = [entry(name, _described(agent, brief=brief)) for name, agent in settings.agents.items()]
    lines += [entry(name, ", ".join(members)) for name, members in settings.groups.items()]
    lines += [entry(name, "a live terminal session") for name in book.live]
    places = defaultdict(list)
    for name, agent in settings.agents.items():
        if agent.workdir:
            places[agent.workdir].append(name)
    for place, names in places.items():
        who = "They all" if len(names) == len(settings.agents) > 1 else ", ".join(names)
        lines += ["", f"{who} {'work' if len(names) > 1 else 'works'} in `{place}`."]
    if settings.projects and settings.agents:
        lines += ["", "Add a project to any agent's name to have it work there:", ""]
        for name, project in settings.projects.items():
            alike = places.get(project.path)
            where = f"where {alike[0]} works" if alike else f"`{project.path}`"
            lines.append(entry(f"{book.first_agent}.{name}", where))
    return lines


def _described(agent: Agent, *, brief: bool) -> str:
    model = " ".join(filter(None, (agent.backend, agent.model)))
    has_level = agent.writes or backend(agent.backend).capabilities.confines
    if brief and agent.description:
        model, has_level = "", agent.writes
    return "; ".join(
        filter(None, (agent.description, model, f"{agent.access} access" if has_level else ""))
    )


def _cards(book: AddressBook, addressing: Addressing, reader: str) -> tuple[Attachment, ...]:
    cards = book.cards(addressing, reader)
    return (Attachment("mailgate.vcf", "text/vcard", cards),) if cards else ()


def is_due(store: Store, alert: str, every: float | None = HOUR) -> bool:
    """True once in so many seconds, or only once. Call it in the transaction of the notice."""
    last = store.alerts.get(alert)
    # By its distance, since the clock may have been set back.
    if last is not None and (every is None or abs(time.time() - last) < every):
        return False
    store.alerts.put(alert, time.time())
    return True


def alert_parent(
    writer: Writer, transport: str, person: str, subject: str, about: Head | None = None
) -> Message:
    """What to answer with a notice that is about no stored mail, and is for this person alone.

    A reply to the notice reaches the agents and the thread that the mail `about` was meant for.
    """
    store, config, head = writer.store, writer.config, about or Head()
    book = AddressBook.of(config.settings, store)
    aliases = (config.addressing[transport].alias(each.address) for each in (*head.to, *head.cc))
    to = book.resolve(filter(None, aliases))
    for header_id in filter(None, (head.in_reply_to, *reversed(head.references))):
        earlier = store.messages.find(header_id, transport)
        if earlier and store.threads.has_reader(earlier.thread_id, person):
            thread = store.threads.get(earlier.thread_id)
            break
    else:
        thread = store.threads.save(new_thread(transport, next(iter(to.projects), None)))
    return first_mail(thread, config.redact(subject), person, *(to.agents or [book.first_agent]))


def working(
    writer: Writer, mail: Message, agent: str, text: str, *blocks: Verbatim, turn: int | None = None
) -> None:
    """Send a sign of life in place of the last. Where none can be taken back, a mail gets one."""
    store = writer.store
    traits = writer.config.traits.get(store.threads.get(mail.thread_id).transport)
    mail = next(each for each in store.messages.ancestors(mail) if not each.is_ours)
    if not mail.header_id:  # of a schedule, for which nobody waits
        return
    if traits and (traits.withdraws or not store.messages.last_working(mail.id)):
        with store.transaction():
            last = store.messages.last_working(mail.id, agent)
            writer.write(mail, Content("working", text, blocks), agent, turn_id=turn)
            _withdraw(store, last)


def withdraw_working(store: Store, mails: Iterable[Message], agent: str, turn: int | None) -> None:
    """Take back an agent's signs of life for these mails, behind the mail that replaces them."""
    for mail in map(store.messages.as_mail, mails):
        if (sign := store.messages.last_working(mail.id, agent)) and sign.turn_id in (None, turn):
            _withdraw(store, sign)


def _withdraw(store: Store, sign: Message | None) -> None:
    if sign:
        store.outbox.withdraw(sign.id, store.threads.get(sign.thread_id).transport)
