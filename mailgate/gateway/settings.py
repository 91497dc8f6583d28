"""The settings of a running gateway, which follow the config file.

Each piece of work, such as judging one mail, takes one `Config` and keeps it. An edit therefore
never applies to half of anything.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import structlog

from mailgate.agents.registry import objections
from mailgate.config.base import ConfigError
from mailgate.config.disk import version_of
from mailgate.config.file import load
from mailgate.config.home import Home
from mailgate.config.settings import Settings
from mailgate.mail.addressing import Addressing, canonical, redact
from mailgate.store.database import StoreError
from mailgate.store.store import Store
from mailgate.transports.base import Traits, Transport

log = structlog.get_logger()


def load_settings(path: Path) -> Settings:
    """The config, if every back end can also enforce it. Raises ConfigError."""
    settings = load(path)
    if found := objections(settings):
        raise ConfigError("\n".join(f"{path}: {objection}" for objection in found))
    return settings


@dataclass(frozen=True)
class Config:
    """The settings at one moment, with what each transport made of them."""

    home: Home
    settings: Settings
    addressing: Mapping[str, Addressing] = field(default_factory=dict)  # by transport
    traits: Mapping[str, Traits] = field(default_factory=dict)
    secret_holders: tuple[Addressing, ...] = ()  # every addressing since the start
    trigger_secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # by trigger

    def redact(self, text: str) -> str:
        """Take senders' secrets out of text that is bound for a prompt, a log or a reply."""
        return redact(text, self.secret_holders)


class ConfigFile:
    """Raises ConfigError if the file is not valid at the start. Later, a bad edit is reported."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._version = version_of(home.config)
        self._settings = self._at_start = load_settings(home.config)
        self._secret_holders: tuple[Addressing, ...] = ()
        self._troubles: dict[str, str | None] = {}
        self._transports: Mapping[str, Transport] = {}
        self._store: Store | None = None

    def attach(self, store: Store, transports: Iterable[Transport]) -> None:
        """From now on, pass edits on to these transports, and report troubles to the store."""
        self._store = store
        self._transports = {transport.name: transport for transport in transports}

    def current(self) -> Config:
        """The settings as the files have them now. A leaked secret must end without a restart."""
        if (version := version_of(self._home.config)) != self._version:
            self._version = version
            self._set_trouble("config", self._reload())
        transports = self._transports
        faults = [fault for each in transports.values() for fault in each.follow(self._settings)]
        self._set_trouble("senders", "; ".join(faults) or None)
        addressing = {name: each.addressing for name, each in transports.items()}
        secrets = self._trigger_secrets()
        holders = [*addressing.values(), Addressing("", (), secrets=secrets)]
        new = (each for each in holders if each not in self._secret_holders)
        self._secret_holders = (*new, *self._secret_holders)
        traits = {name: each.traits for name, each in transports.items()}
        return Config(self._home, self._settings, addressing, traits, self._secret_holders, secrets)

    def _trigger_secrets(self) -> dict[str, str]:
        secrets, faults = {}, []
        for name, trigger in self._settings.triggers.items():
            try:
                if secret := trigger.secret(name):
                    secrets[name] = secret
            except ConfigError as error:
                faults.append(f"Mail for the trigger {name} is refused. {error}")
        self._set_trouble("triggers", "; ".join(faults) or None)
        return secrets

    def redact(self, text: str) -> str:
        """As `Config.redact`, without looking at the files: the log calls it for every line."""
        return redact(text, self._secret_holders)

    def report(self, part: str, trouble: str | None) -> None:
        """Record for `mailgate status` what is wrong with a part, or that nothing is."""
        trouble = trouble and self.redact(trouble)
        with suppress(StoreError):
            if self._store and self._store.troubles.get(part) != trouble:
                log.warning("trouble" if trouble else "trouble is over", part=part, cause=trouble)
                if trouble:
                    self._store.troubles.put(part, trouble)
                else:
                    self._store.troubles.remove(part)

    def _set_trouble(self, part: str, trouble: str | None) -> None:
        if trouble or self._troubles.get(part):
            self.report(part, trouble)
        self._troubles[part] = trouble

    def _reload(self) -> str | None:
        """Take up an edit, except to what only a restart changes. Returns what is wrong."""
        try:
            new = load_settings(self._home.config)
        except ConfigError as error:
            return f"The last good settings stay in use. {error}"
        local, mailbox = self._at_start.local, self._settings.mailbox
        if mailbox and new.mailbox:
            mailbox = mailbox.model_copy(update={"senders": new.mailbox.senders})
        self._settings = new.model_copy(update={"local": local, "mailbox": mailbox})
        if (new.local, fixed_part(new)) != (local, fixed_part(self._at_start)):
            return "[local] or [mailbox] has changed: restart the gateway to apply it."
        return None


def fixed_part(settings: Settings) -> str:
    """A digest of what only a restart changes in `[mailbox]`: all but who its senders are."""
    if (mailbox := settings.mailbox) is None:
        return ""
    to_itself = canonical(mailbox.address) in (canonical(each.address) for each in mailbox.senders)
    return sha256(f"{mailbox.model_dump(exclude={'senders'})} {to_itself}".encode()).hexdigest()
