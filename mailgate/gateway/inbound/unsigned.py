"""Mail whose signature leaves out Cc or the threading fields, as iCloud's does.

Anyone could have changed those, so they are ignored. Such a sender's replies find their thread by
a token in the address that we give them, since To is signed.
"""

from dataclasses import replace

from mailgate.gateway.settings import Site
from mailgate.mail.model import Head, Mail

_KNOWN = ("icloud.com", "me.com", "mac.com")


def marker(token: str) -> str:
    """The id by which a reply finds one of our mails, whatever became of its Message-ID."""
    return f"<{token}@thread.mailgate.invalid>"


def is_marker(message_id: str) -> bool:
    return message_id == marker(message_id[1:].partition("@")[0])


def needs_token(site: Site, person: str) -> bool:
    known = person.rpartition("@")[2] in _KNOWN
    return known or site.store.notes.get(f"unsigned-threads:{person}") is not None


def as_proven(site: Site, transport: str, person: str, mail: Mail, proven: Head) -> Mail:
    """The mail with only what its proof covers, and a word on what that costs it."""
    given, problems = mail.head, list(mail.problems)
    addressing, threads = site.addressing[transport], site.store.threads
    # An id that the proof does not cover cannot tell duplicates, but our answer must name it.
    head = replace(proven, message_id=given.message_id)
    ids = tuple(filter(None, (*given.references, given.in_reply_to)))
    # Only for a reply: a client also offers such an address again for a new mail.
    if ids and not (head.in_reply_to or head.references):
        markers = (marker(addressing.suffix(each.address)) for each in head.to)
        if parent := next(filter(None, map(threads.by_marker, markers)), None):
            head = replace(head, in_reply_to=parent.message_id, references=(parent.message_id,))
        elif not mail.is_forward and any(threads.find(each, transport) for each in ids[-4:]):
            site.store.notes.put(f"unsigned-threads:{person}", "seen")
            problems.append(
                "Your provider did not sign which mail this answers, so it began a new thread. "
                "From this answer on, Reply keeps the thread."
            )
    if not head.cc and any(addressing.alias(each.address) for each in given.cc):
        problems.append("Your provider did not sign Cc, so it was ignored. Put every agent in To.")
    return replace(mail, head=head, problems=tuple(problems))
