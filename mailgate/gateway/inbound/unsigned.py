"""Mail whose signature leaves out Cc or the threading fields, as iCloud's does.

Anyone could have changed those, so they are ignored. Such a sender's replies find their thread by
a token in the address that we give them, since To is signed.
"""

import time
from dataclasses import replace

from mailgate.gateway.inbound.stages import Unproven
from mailgate.gateway.markers import marker
from mailgate.mail.model import Head, Mail


def as_proven(given: Unproven, person: str, mail: Mail, proven: Head) -> Mail:
    """The mail with only what its proof covers, and a word on what that costs it."""
    addressing, messages, problems = given.addressing, given.store.messages, list(mail.problems)
    # An id that the proof does not cover cannot tell duplicates, but our answer must name it.
    head = replace(proven, message_id=mail.head.message_id)
    if proven.subject == given.head.subject:  # the body has since shown its charset
        head = replace(head, subject=mail.head.subject)
    ids = tuple(filter(None, (*mail.head.references, mail.head.in_reply_to)))
    # Only for a reply: a client also offers such an address again for a new mail.
    if ids and not (head.in_reply_to or head.references):
        markers = (marker(addressing.suffix(each.address)) for each in head.to)
        if parent := next(filter(None, map(messages.by_marker, markers)), None):
            head = replace(head, in_reply_to=parent.header_id, references=(parent.header_id,))
        elif not mail.is_forward and any(
            messages.find(i, given.queued.transport) for i in ids[-4:]
        ):
            given.store.token_senders.put(person, time.time())
            problem = (
                "Your provider did not sign which mail this answers, so it began a new thread."
            )
            if not addressing.account_only:  # which has no place for the token
                problem += " From this answer on, Reply keeps the thread."
            problems.append(problem)
    if not head.cc and any(addressing.alias(each.address) for each in mail.head.cc):
        problems.append("Your provider did not sign Cc, so it was ignored. Put every agent in To.")
    return replace(mail, head=head, problems=tuple(problems))
