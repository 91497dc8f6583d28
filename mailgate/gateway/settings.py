"""What all parts of a running gateway share: home, store, settings, transports and alarms."""

import asyncio
import hashlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, cast

import structlog

from mailgate.agents.registry import objections
from mailgate.config.base import ConfigError
from mailgate.config.file import load
from mailgate.config.home import Home
from mailgate.config.leaks import leaks_file
from mailgate.config.mailbox import Mailbox, Sender
from mailgate.config.settings import Settings
from mailgate.gateway.addresses import Directory
from mailgate.mail.addressing import Addressing, canonical
from mailgate.store.database import StoreError
from mailgate.store.store import Store
from mailgate.transports.base import SentMail, Transport

log = structlog.get_logger()

BACKLOG_PATIENCE = 10  # seconds; a flood of mail must not keep all turns from starting


def load_settings(path: Path) -> Settings:
    """The config, if every back end can also enforce it. Raises ConfigError."""
    settings = load(path)
    if found := objections(settings):
        raise ConfigError("\n".join(f"{path}: {objection}" for objection in found))
    return settings


def version_of(path: Path) -> object:
    """Differs after any change to the file. Take it before reading."""
    try:
        stat = path.stat()
    except OSError:
        return "missing"
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def fixed_part(mailbox: Mailbox | None) -> str | None:
    """A digest of what only a restart changes: all but the senders, and whether Sent is read."""
    if mailbox is None:
        return None
    to_itself = canonical(mailbox.address) in (canonical(each.address) for each in mailbox.senders)
    fixed = f"{mailbox.model_dump(exclude={'senders'})} {to_itself}"
    return hashlib.sha256(fixed.encode()).hexdigest()


class _Account(Transport, Protocol):
    def allow(self, senders: tuple[Sender, ...]) -> list[str]:
        """Take up these senders and their secrets, and say which cannot be read."""

    def read_sent(
        self, cursor: str | None, since: float
    ) -> AsyncIterator[tuple[list[SentMail], str]]:
        """Read Sent past a cursor, or else since a time, in batches that each give a new cursor."""


class Site:
    def __init__(
        self,
        home: Home,
        store: Store,
        settings: Settings,
        transports: Iterable[Transport],
        version: object,
    ) -> None:
        """`version` is that of the config from which the settings were read."""
        self.home = home
        self.store = store
        self.transports = {transport.name: transport for transport in transports}
        self.alarms: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.mails_sent = 0  # through the provider, since the start
        self.unchecked_jobs: set[int] = set()  # Sent may yet show that they have run
        self._backlogs: dict[str, float] = {}  # how long each is waited for
        self._settings = settings
        self._version = version
        self._fixed = settings.local, fixed_part(settings.mailbox)
        self._senders: object = None  # with the versions of their secrets' files
        self._redacting = tuple(each.addressing for each in self.transports.values())  # old too

    @property
    def settings(self) -> Settings:
        """As the file has them now. A bad edit changes nothing, and `status` shows it."""
        self._follow_files()
        return self._settings

    @property
    def addressing(self) -> dict[str, Addressing]:
        """By transport, with the senders and secrets as they are now."""
        self._follow_files()
        return {name: each.addressing for name, each in self.transports.items()}

    @property
    def account(self) -> _Account:
        """The transport of the mailbox at a provider, which the config must have."""
        return cast(_Account, self.transports["mailbox"])

    def _follow_files(self) -> None:
        if (version := version_of(self.home.config)) != self._version:
            self._version = version
            self.report("config", self._reload())
        if mailbox := self._settings.mailbox:
            senders = [(s, s.secret_file and version_of(s.secret_file)) for s in mailbox.senders]
            if (state := (senders, version_of(leaks_file(self.home)))) != self._senders:
                self._allow(mailbox.senders)
                self._senders = state

    def _reload(self) -> str | None:
        try:
            new = load_settings(self.home.config)
        except ConfigError as error:
            return f"The last good settings stay in use. {error}"
        if (mailbox := self._settings.mailbox) and new.mailbox:
            mailbox = mailbox.model_copy(update={"senders": new.mailbox.senders})
        self._settings = new.model_copy(update={"local": self._settings.local, "mailbox": mailbox})
        if (new.local, fixed_part(new.mailbox)) != self._fixed:
            return "[local] or [mailbox] has changed: restart the gateway to apply it."
        return None

    def _allow(self, senders: tuple[Sender, ...]) -> None:
        """A secret that has leaked must stop working without a restart."""
        account = self.account
        faults = account.allow(senders)
        if account.addressing not in self._redacting:
            self._redacting = account.addressing, *self._redacting
        self.report("senders", "; ".join(faults) or None)

    @property
    def directory(self) -> Directory:
        return Directory(self.settings, tuple(self.store.listeners.all()))

    def redact(self, text: str) -> str:
        for addressing in self._redacting:
            text = addressing.redact(text)
        return text

    def report(self, part: str, trouble: str | None) -> None:
        """Record for `mailgate status` what is wrong with a part, or that nothing is."""
        trouble = trouble and self.redact(trouble)
        with suppress(StoreError):
            if self.store.notes.get(f"trouble:{part}") != trouble:
                log.warning("trouble" if trouble else "trouble is over", part=part, cause=trouble)
                self.store.notes.put(f"trouble:{part}", trouble)

    def catching_up(self, part: str, more: bool) -> None:
        """Note whether a transport, or admission, is in the middle of a backlog."""
        if more:
            self._backlogs.setdefault(part, time.monotonic() + BACKLOG_PATIENCE)
        else:
            self._backlogs.pop(part, None)

    def backlog_seconds(self) -> float:
        """How long turns should wait, because a `/stop` may be among the mail still unread."""
        return max(self._backlogs.values(), default=0) - time.monotonic()

    def wake(self, *parts: str) -> None:
        """Wake these parts, or all of them."""
        for part in parts or self.alarms:
            self.alarms[part].set()
