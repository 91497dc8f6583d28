"""Telling people that a request has expired without their answer."""

import time

from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import ConfigFile
from mailgate.mail.model import Verbatim
from mailgate.store.approvals import LIFETIME, ApprovalState
from mailgate.store.store import Store

_EXPIRED = (
    "The request from **{agent}** has expired after a week without an answer, and was not carried "
    "out. Reply to go on, or to have it ask again."
)


async def report_expired(store: Store, config_file: ConfigFile) -> float:
    """Returns the seconds until the next request can expire."""
    for request in store.approvals.newly_expired():
        asking = store.messages.get(request.message_id)
        with store.transaction():
            store.approvals.close(request, ApprovalState.EXPIRED)
            Writer(store, config_file.current()).notice(
                store.messages.parent_of(asking) or asking,
                _EXPIRED.format(agent=request.agent),
                Verbatim("It asked", request.shown),
                agent=request.agent,
            )
    return min((each.expires_at - time.time() for each in store.approvals.open()), default=LIFETIME)
