"""The allowed senders of a mailbox and their secrets, kept up to date while the gateway runs.

Secrets change when the user edits the config or a secret's file, and when one leaks. A home that
was restored from a backup learns of later leaks from the addresses on its own mail in Sent.
"""

from dataclasses import replace

import structlog

from mailgate.config.base import ConfigError
from mailgate.config.disk import version_of
from mailgate.config.home import Home
from mailgate.config.leaks import leaks_file, read_leaks, record_leak, replacement_key, succession
from mailgate.config.mailbox import Mailbox, Sender
from mailgate.transports.base import Arrival, SentMail, Temporary
from mailgate.transports.mailbox.addresses import current_addressing

log = structlog.get_logger()


class AllowedSenders:
    """Raises ConfigError if a sender's secret is missing at the start."""

    def __init__(self, settings: Mailbox, home: Home) -> None:
        self.settings, self._home = settings, home
        self._configured, self._leaks = settings.secrets(), read_leaks(home)
        self.addressing = current_addressing(settings, self._configured, self._leaks)
        self.faults: dict[str, str] = {}  # by sender: why their secret cannot be read
        self._version: object = None  # of the senders and files when they were last read
        self._replaced_at: dict[str, float] = {}  # by secret: when Sent first shows a later one

    def follow(self, senders: tuple[Sender, ...]) -> None:
        """Allow only these senders from now on, and read their secrets if a file has changed."""
        files = [sender.secret_file for sender in senders if sender.secret_file]
        version = senders, [version_of(path) for path in (*files, leaks_file(self._home))]
        if version == self._version:
            return
        self._version, self.faults, configured = version, {}, {}
        for sender in senders:
            try:
                if secret := sender.secret():
                    self._leaks = read_leaks(self._home)
                    configured[sender.address] = secret
            except ConfigError as error:
                # The last secret may have leaked, so it only goes on addressing their replies.
                self.faults[sender.address] = f"Mail from {sender.address} waits. {error}"
                if last := self._configured.get(sender.address):
                    configured[sender.address] = last
        self.settings = self.settings.model_copy(update={"senders": senders})
        self._configured = configured
        self.addressing = current_addressing(self.settings, configured, self._leaks)
        if configured:
            try:
                replacement_key(self._home)  # made before any leak, so that backups have it
            except OSError as error:
                log.warning("cannot keep the key that replaces leaked secrets", cause=str(error))

    def record_leaks_shown(self, sent: list[tuple[SentMail, list[str]]]) -> None:
        """Retire each secret whose replacement is in a sent mail's addresses. Raises Temporary."""
        shown: dict[str, float] = {}
        for mail, addresses in sent:
            for address in addresses:
                shown.setdefault(self.addressing.suffix(address), mail.stored_at)
        try:
            for configured in set(self._configured.values()):
                owners = tuple(s for s, own in self._configured.items() if own == configured)
                secrets = succession(self._home, configured)
                for place, secret in enumerate(secrets):
                    times = [shown[later] for later in secrets[place + 1 :] if later in shown]
                    if times:
                        record_leak(self._home, secret, owners)
                        self._replaced_at.setdefault(secret, min(times))
        except (OSError, ConfigError) as error:
            raise Temporary(f"cannot record a leaked secret: {error}") from None
        self.follow(self.settings.senders)

    def without_replaced_secrets(self, arrival: Arrival) -> Arrival:
        """Drop from `valid_secrets` those that Sent shows were replaced before the mail came.

        After a restore, the gateway may take a later mail for the one that leaked the secret.
        """
        replaced = {secret for secret, at in self._replaced_at.items() if at < arrival.arrived_at}
        return replace(arrival, valid_secrets=arrival.valid_secrets - replaced)
