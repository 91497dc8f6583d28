"""The addresses of the account at a provider, as its settings give them."""

from collections.abc import Mapping
from dataclasses import replace

from mailgate.config.leaks import Leak, current_secret, retired_secrets
from mailgate.config.mailbox import Mailbox
from mailgate.mail.addressing import Addressing


def addressing(settings: Mailbox, *, secrets: bool = True) -> Addressing:
    """With `secrets`, has them as configured, and raises ConfigError if a sender's is missing."""
    return Addressing(
        account=settings.address,
        senders=tuple(sender.address for sender in settings.senders),
        own_domain=settings.aliases == "domain",
        alias_in_from=settings.alias_in_from,
        secrets=settings.secrets() if secrets else {},
    )


def current_addressing(
    settings: Mailbox, configured: Mapping[str, str], leaks: list[Leak]
) -> Addressing:
    """The addresses that count now: each configured secret that has leaked is replaced."""
    secrets = {sender: current_secret(secret, leaks) for sender, secret in configured.items()}
    return replace(
        addressing(settings, secrets=False),
        secrets=secrets,
        retired=retired_secrets(leaks, secrets),
        replaced=tuple(sender for sender in secrets if secrets[sender] != configured[sender]),
    )
