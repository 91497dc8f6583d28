"""The addresses of the account at a provider, as its settings give them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from mailgate.config.leaks import Leak, current_secret, retired_secrets
from mailgate.config.mailbox import Mailbox
from mailgate.mail.addressing import Addressing, canonical
from mailgate.mail.model import Address


def addressing(settings: Mailbox, *, secrets: bool = True) -> Addressing:
    """Return the addresses as configured. With `secrets`, raises ConfigError if one is missing."""
    return Addressing(
        account=settings.address,
        senders=tuple(sender.address for sender in settings.senders),
        own_domain=settings.aliases == "domain",
        account_only=settings.aliases == "none",
        alias_in_from=settings.alias_in_from,
        secrets=settings.secrets() if secrets else {},
    )


def current_addressing(
    settings: Mailbox, configured: Mapping[str, str], leaks: list[Leak]
) -> Addressing:
    """Return the addresses that count now, with each leaked secret replaced."""
    secrets = {sender: current_secret(secret, leaks) for sender, secret in configured.items()}
    return replace(
        addressing(settings, secrets=False),
        secrets=secrets,
        retired=retired_secrets(leaks, secrets),
        replaced=tuple(sender for sender in secrets if secrets[sender] != configured[sender]),
    )


def own_sender(addresses: Addressing) -> str | None:
    """Return the allowed sender that is the account itself, if the account writes to itself."""
    account = canonical(addresses.account)
    return next((sender for sender in addresses.senders if canonical(sender) == account), None)


def aliases_in(addresses: Addressing, recipients: Iterable[Address]) -> list[str]:
    """Return the alias in each of these recipients that is one of our addresses."""
    aliases = (addresses.alias(recipient.address) for recipient in recipients)
    return [alias for alias in aliases if alias is not None]
