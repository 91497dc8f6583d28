"""The transports that a config names. Their servers and clients are imported on first use."""

from mailgate.config.home import Home
from mailgate.config.leaks import read_leaks
from mailgate.config.settings import Settings
from mailgate.mail.addressing import Addressing
from mailgate.transports.base import Transport
from mailgate.transports.local import addresses as local
from mailgate.transports.mailbox import addresses as mailbox

LOCAL, MAILBOX = "local", "mailbox"


def transports(home: Home, settings: Settings) -> list[Transport]:
    """Raises ConfigError if a sender's secret is missing."""
    found: list[Transport] = []
    if settings.local:
        from mailgate.transports.local.office import PostOffice

        found.append(PostOffice(settings.local, home))
    if settings.mailbox:
        from mailgate.transports.mailbox.account import Account

        found.append(Account(settings.mailbox, home))
    return found


def addressing_of(home: Home, settings: Settings, *, secrets: bool) -> dict[str, Addressing]:
    """Each transport's addresses, from the nearest one to the one that reaches furthest."""
    found = {LOCAL: local.addressing(settings.local)} if settings.local else {}
    if (account := settings.mailbox) and secrets:
        found[MAILBOX] = mailbox.current_addressing(account, account.secrets(), read_leaks(home))
    elif account:
        found[MAILBOX] = mailbox.addressing(account, secrets=False)
    return found
