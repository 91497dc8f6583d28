"""The `[mailbox]` table that `mailgate init` builds, and its first step: the account's servers.

Until `MailboxSetup.save`, the config is untouched and new secrets stay in a staging directory.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from email.utils import parseaddr
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import TypeAdapter, ValidationError

from mailgate.cli.common import fail, note
from mailgate.cli.dialogue import agrees, ask, busy, choose, is_interactive, say
from mailgate.cli.editing import absolute, changing, checked
from mailgate.cli.init_staging import staging_in
from mailgate.config.base import ConfigError, EmailAddress, fold
from mailgate.config.defaults import first_config
from mailgate.config.disk import write_private
from mailgate.config.edit import data_of, rewritten
from mailgate.config.file import read_text
from mailgate.config.home import Home
from mailgate.config.mailbox import Mailbox, name_server_at, server_at, untagged
from mailgate.config.providers import PRESETS
from mailgate.transports.mailbox import oauth

LOGINS = ("password_env", "password_file", "password_command", "token_command", "oauth_client_id")
PASSWORD_FILE = "mailbox-password"

_DOMAIN_KEYS = ("provider", "imap", "smtp", "ca_file", "aliases", "alias_in_from")
_STARTTLS_PORTS = ("25", "143", "587", "1025", "1143", "2525")
_WELCOME = (
    "Your agents need a mail account. The one that you already have will do: they get addresses "
    "such as you+coder@gmail.com, and your other mail is left alone. An account of their own "
    "works too.\n"
)
_PLACEHOLDER_SENDERS = [{"address": "nobody@example.org"}]  # stands in until the owner is known


def mail_address(text: str) -> str:
    """A checked address, also from `Name <address>`. Raises ValueError."""
    try:
        return TypeAdapter(EmailAddress).validate_python(parseaddr(text)[1])
    except ValidationError:
        raise ValueError(f"{text} is not a mail address.") from None


def _account(text: str) -> str:
    return untagged(mail_address(text))


def server_url(service: str) -> Callable[[str], str]:
    def clean(text: str) -> str:
        if "://" not in (text := text.strip().lower()):
            starttls = text.rpartition(":")[2] in _STARTTLS_PORTS
            text = f"{service}{'' if starttls else 's'}://{text}"
        server_at(service, text)
        return text

    return clean


def _provider(text: str) -> str:
    if fold(text) not in PRESETS:
        raise ValueError(f"choose one of {', '.join(PRESETS)}")
    return str(fold(text))


def certificate_file(text: str) -> str:
    if not os.path.isfile(path := str(absolute(text))):
        raise ValueError(f"There is no file {path}.")
    return path


def from_flag(key: str, value: str, clean: Callable[[str], Any]) -> Any:
    """A flag's value after `clean`. Exits with a usage error if that refuses it."""
    try:
        return clean(value)
    except ValueError as error:
        fail(f"--{key.replace('_', '-')}: {error}", 2)


@contextmanager
def setting_up(home: Home) -> Iterator["MailboxSetup"]:
    home.create()
    with staging_in(home.path) as directory:
        yield MailboxSetup(home, directory)


class MailboxSetup:
    """The `[mailbox]` table that `init` builds. Raises ConfigError if the rest is not valid."""

    def __init__(self, home: Home, staging: Path) -> None:
        self.home, self._staging = home, staging
        self._first = first_config(Path.cwd(), local=False)
        self._text = read_text(home.config) if home.config.exists() else self._first
        data = data_of(self._text, home.config)
        self.before: dict[str, Any] = data.pop("mailbox", {})
        senders = self.before.get("senders", []) if isinstance(self.before, dict) else None
        if not (isinstance(senders, list) and all(isinstance(each, dict) for each in senders)):
            checked(self._text, home)  # raises, saying what is wrong
        checked(tomli_w.dumps({"local": {}} | data), home)
        self.table = deepcopy(self.before)
        self.senders: list[dict[str, Any]] = self.table.pop("senders", [])

    @property
    def settings(self) -> Mailbox:
        """The table as it stands, using the staged password if there is one."""
        table = self.table | {"senders": self.senders or _PLACEHOLDER_SENDERS}
        if (self._staging / PASSWORD_FILE).exists():
            table["password_file"] = str(self._staging / PASSWORD_FILE)
        mailbox = checked(tomli_w.dumps({"mailbox": table}), self.home).mailbox
        assert mailbox
        return mailbox

    @property
    def staged(self) -> Home:
        return Home(self._staging)

    @property
    def tokens(self) -> Home:
        """The directory with the newest Microsoft sign-in: the staging directory or the home."""
        return self.staged if oauth.cache_file(self.staged).exists() else self.home

    @property
    def new_secrets(self) -> bool:
        return any(self._staging.iterdir())

    @property
    def new_login(self) -> bool:
        return (self._staging / PASSWORD_FILE).exists() or self.tokens != self.home

    def keep(self, name: str, secret: str) -> None:
        """Stage a secret, which `save` moves into the home under this name."""
        write_private(self._staging / name, secret + "\n")

    def save(self) -> None:
        """Write the table to the config, and move the staged secrets into the home."""
        mailbox = self.table | {"senders": self.senders}
        with changing(self.home, self._first) as data:
            if data.get("mailbox", {}) != self.before:
                raise ConfigError(
                    f"[mailbox] in {self.home.config} was changed meanwhile; try again"
                )
            data["mailbox"] = mailbox
            text = read_text(self.home.config) if self.home.config.exists() else self._first
            checked(rewritten(text, data, self.home.config), self.home)  # before a secret moves
            for file in list(self._staging.iterdir()):
                file.replace(self.home.path / file.name)

    def find_servers(self, flags: dict[str, Any]) -> None:
        """Settle the address and its servers: from flags, the old table, a look-up or by asking."""
        cleaners: dict[str, Callable[[str], str]]
        cleaners = {"address": _account, "provider": _provider, "ca_file": certificate_file}
        cleaners |= {"imap": server_url("imap"), "smtp": server_url("smtp")}
        for key, clean in cleaners.items():
            if key in flags:
                flags[key] = from_flag(key, flags[key], clean)
        if "dns_server" in flags:
            from_flag("dns_server", flags["dns_server"], name_server_at)
        old = str(fold(self.table.get("address", "")))
        if "address" not in flags:
            if is_interactive() and not old:
                say(_WELCOME)
            flags["address"] = ask("The account's mail address", "--address", _account, old)
        address = flags["address"]
        if old and address != old:  # one account's password must not go to another's server
            self.drop(*LOGINS, "oauth_authority", "user", "smtp_user")
            for file in list(self._staging.iterdir()):
                file.unlink()
            if address.partition("@")[2] != old.partition("@")[2]:
                self.drop(*_DOMAIN_KEYS)
        if any(key in flags for key in LOGINS):
            self.drop(*LOGINS)
        self.table = {"address": address} | self.table | flags
        if not self.table.keys() & {"provider", "imap", "smtp"}:
            found = self._discover(address)
            if not found and not agrees(f"Is {address} spelled right?", default=True):
                self.find_servers({key: flags[key] for key in flags if key != "address"})
                return
            self.table |= found | self.table
        preset = PRESETS.get(str(fold(self.table.get("provider"))), PRESETS["generic"])
        for service in ("imap", "smtp"):
            if not preset.imap and service not in self.table:
                question = f"Its {service.upper()} server, as HOST or HOST:PORT"
                self.table[service] = ask(
                    question, "--imap and --smtp, or --provider", server_url(service)
                )
        settings = self.settings
        title = "Servers" if settings.provider == "generic" else settings.preset.title
        say(f"{title}: IMAP {settings.imap_server}, SMTP {settings.smtp_server}")

    def choose_aliases(self) -> None:
        """Settle how a new account's agents are addressed. It asks if the preset does not know."""
        settings = self.settings
        if "aliases" in self.table or fold(self.before.get("address")) == settings.address:
            return
        aliases = settings.preset.aliases
        if aliases is None and is_interactive():
            local, _, domain = settings.address.partition("@")
            say(
                f"\nWhich other addresses reach this account?\n"
                f"  plus    {local}+NAME@{domain}, as at most providers\n"
                f"  domain  every NAME@{domain}\n"
                "  none    no others: you start a mail with @NAME to pick the agent"
            )
            aliases = choose("Addresses", ("plus", "domain", "none"), "plus")
        if aliases and aliases != "plus":
            self.table["aliases"] = aliases

    def _discover(self, address: str) -> dict[str, str]:
        from mailgate.transports.mailbox.discovery import discover

        # A table without servers is not valid, so borrow those of some provider.
        table = self.table | {"provider": "microsoft365", "senders": _PLACEHOLDER_SENDERS}
        known = checked(tomli_w.dumps({"mailbox": table}), self.home).mailbox
        assert known
        with busy("Looking up its servers"):
            found = discover(address, known.name_server, known.ca_file)
        if not found:
            note("Its servers could not be looked up. Your provider's help pages name them.")
        return found

    def drop(self, *keys: str) -> None:
        for key in keys:
            self.table.pop(key, None)
