"""The transports that a config has. Each brings large libraries, so it is imported when used."""

from mailgate.config.home import Home
from mailgate.config.leaks import read_leaks
from mailgate.config.settings import Settings
from mailgate.mail.addressing import Addressing
from mailgate.transports.base import Transport
from mailgate.transports.local import addresses as local
from mailgate.transports.mailbox import addresses as mailbox


def transports_of(home: Home, settings: Settings) -> list[Transport]:
    transports: list[Transport] = []
    if settings.local:
        from mailgate.transports.local.office import PostOffice

        transports.append(PostOffice(settings.local, home))
    if settings.mailbox:
        from mailgate.transports.mailbox.account import Account

        transports.append(Account(settings.mailbox, home))
    return transports


def addressing_of(settings: Settings, *, secrets: bool) -> dict[str, Addressing]:
    """Each transport's addresses by its name, the built-in post office's first."""
    found = {"local": local.addressing(settings.local)} if settings.local else {}
    if (account := settings.mailbox) and secrets:
        leaks = read_leaks(Home.find())
        found["mailbox"] = mailbox.current_addressing(account, account.secrets(), leaks)
    elif account:
        found["mailbox"] = mailbox.addressing(account, secrets=False)
    return found


def away_transport(settings: Settings) -> str:
    """The transport that reaches the owner anywhere: a provider's mailbox, if there is one."""
    return "mailbox" if settings.mailbox else "local"
