"""The addresses of the built-in post office, as its settings give them."""

from mailgate.config.local import Local
from mailgate.mail.addressing import Addressing


def addressing(settings: Local) -> Addressing:
    return Addressing(settings.owner, (settings.owner,), own_domain=True, alias_in_from=True)
