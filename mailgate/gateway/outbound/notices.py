"""Notices about mail that no thread holds, or about the gateway itself. Each is for one sender."""

import time
from dataclasses import replace

from mailgate.gateway.addresses import HELP
from mailgate.gateway.outbound.reply import opening
from mailgate.gateway.settings import Site
from mailgate.mail.model import Head
from mailgate.store.store import Store
from mailgate.store.threads import Message, new_thread

HOUR = 3600


def is_due(store: Store, name: str, every: float = HOUR) -> bool:
    """True once in so many seconds for each name. Call it in the transaction of the notice."""
    last = store.notes.get(f"alerted:{name}")
    if last and abs(time.time() - float(last)) < every:  # the clock may have been set back
        return False
    store.notes.put(f"alerted:{name}", str(time.time()))
    return True


def stand_in(site: Site, person: str, subject: str, about: Head | None = None) -> Message:
    """A parent for `Writer.write`, by which a notice goes through the provider to this person.

    A reply to the notice reaches the agents and the thread that the mail `about` was meant for.
    """
    threads, directory, head = site.store.threads, site.directory, about or Head()
    aliases = [site.addressing["mailbox"].alias(each.address) for each in (*head.to, *head.cc)]
    to = directory.resolve(filter(None, aliases))
    if earlier := known_ancestor(site, head, person):
        thread = threads.get(earlier.thread_id)
    else:
        thread = threads.save(new_thread("mailbox", next(iter(to.projects), None)))
    agent = next(iter((*to.agents, *directory.settings.agents)), HELP)
    return replace(
        opening(thread, site.redact(subject), person, agent), agents=to.agents or (agent,)
    )


def known_ancestor(site: Site, head: Head, person: str) -> Message | None:
    """The nearest stored mail that this one follows, in a thread that the person is part of."""
    threads = site.store.threads
    for message_id in filter(None, (head.in_reply_to, *reversed(head.references))):
        found = threads.find(message_id, "mailbox")
        if found and threads.has_reader(found.thread_id, person):
            return found
    return None
