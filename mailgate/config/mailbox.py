"""The `[mailbox]` table: an account at a provider, and who may write to it."""

import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mailgate.config.base import ConfigError, EmailAddress, FilePath, Table, fold
from mailgate.config.providers import PRESETS, Preset, provider_of
from mailgate.config.secrets import Login, read_secret

DOMAIN = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63}){1,9}", re.ASCII)
_PORTS = {"imaps": 993, "imap": 143, "smtps": 465, "smtp": 587}

ProofName = Literal["dkim", "verdict", "tenant", "sent-copy", "secret"]


class Server(NamedTuple):
    host: str
    port: int
    starttls: bool  # otherwise TLS from the first byte

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def server_at(service: str, text: str) -> Server:
    try:
        url = urlsplit(text)
        extra = url.username or url.password or url.path.strip("/") or url.query or url.fragment
        host = (url.hostname or "").encode("idna").decode()
        plain = re.fullmatch(r"[\w.:-]+", host) and url.port != 0 and not extra
        if plain and url.scheme in (service, f"{service}s"):
            return Server(host, url.port or _PORTS[url.scheme], url.scheme == service)
    except ValueError:
        pass
    raise ValueError(
        f"write {service}s://HOST:PORT for TLS or {service}://HOST:PORT for STARTTLS, "
        "with no login or path in it"
    )


def name_server_at(text: str) -> tuple[str, int]:
    try:
        bare = text.count(":") > 1 and "[" not in text  # IPv6 without a port
        url = urlsplit(f"//[{text}]" if bare else f"//{text}")
        return str(ip_address(url.hostname or "")), url.port or 53
    except ValueError:
        raise ValueError("write an IP address, with a port if need be: 127.0.0.1:5353") from None


def untagged(address: str) -> str:
    """The address, or ValueError if it has a plus tag: that place is for the agents' names."""
    local, _, domain = address.rpartition("@")
    if "+" in local:
        raise ValueError(
            f"a plus tag names an agent, so this address cannot have one. Write "
            f"{local.partition('+')[0]}@{domain}, or give the agents an account of their own"
        )
    return address


def _provider_at(imap: str, address: str) -> str:
    """The provider with this IMAP host. Never Proton: any server may be on its host, loopback."""
    try:
        host = server_at("imap", imap.strip()).host
    except ValueError:
        return "generic"
    found = [n for n, p in PRESETS.items() if n != "proton" and f"//{host}:" in (p.imap or "")]
    if provider_of(address) in found:  # Outlook.com and Microsoft 365 share a host
        return provider_of(address)
    return found[-1] if found else "generic"


def _signer(value: str | None) -> str | None:
    if value is not None and not DOMAIN.fullmatch(value):
        raise ValueError("write the domain in the signature's d= tag: example.onmicrosoft.com")
    return value


# Another DKIM domain to accept.
Signer = Annotated[str | None, BeforeValidator(fold), AfterValidator(_signer)]


def address_secret(key: str, sender: str, env: str | None, file: Path | None) -> str | None:
    """A secret that goes into addresses, in lower case because servers fold it."""
    secret = read_secret(key, env=env, file=file)
    if secret is None:
        return None
    if not re.fullmatch(r"[\w-]{8,}", secret.strip(), re.ASCII):
        raise ConfigError(
            f"{key} of {sender} goes into an address: "
            "use at least 8 characters, all of them letters, digits, - or _"
        )
    return secret.strip().lower()


class Sender(Table):
    address: EmailAddress
    secret_env: str | None = None
    secret_file: FilePath | None = None
    signer: Signer = None
    proof: Annotated[ProofName | None, BeforeValidator(fold)] = None  # what passed at pairing

    def secret(self) -> str | None:
        """The secret in this sender's addresses."""
        key = "mailbox.senders.secret"
        return address_secret(key, self.address, self.secret_env, self.secret_file)


class Mailbox(Login):
    address: Annotated[EmailAddress, AfterValidator(untagged)]
    provider: str = "generic"  # by default the one whose IMAP host is given
    user: str | None = None
    smtp_user: str | None = None
    token_command: str | None = None
    oauth_client_id: str | None = None
    oauth_authority: str | None = None
    imap: str  # by default the provider's, as are smtp and alias_in_from
    smtp: str
    ca_file: FilePath | None = None
    dns_server: str | None = None
    aliases: Annotated[Literal["plus", "domain", "none"], BeforeValidator(fold)] = "plus"
    alias_in_from: bool = False
    turns_per_hour: PositiveInt = 120
    senders: Annotated[tuple[Sender, ...], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        usual = _provider_at(str(table.get("imap")), str(fold(table.get("address"))))
        name = fold(table.get("provider", usual))
        preset = PRESETS.get(str(name), PRESETS["generic"])
        defaults = {"imap": preset.imap, "smtp": preset.smtp, "alias_in_from": preset.alias_in_from}
        if "provider" in table:  # a host alone changes nobody's addresses
            defaults["aliases"] = preset.aliases
        return {key: value for key, value in defaults.items() if value} | table | {"provider": name}

    @field_validator("provider")
    @classmethod
    def _known(cls, value: str) -> str:
        if value not in PRESETS:
            raise ValueError(f"must be one of {', '.join(PRESETS)}")
        return value

    @field_validator("imap", "smtp")
    @classmethod
    def _url(cls, value: str, info: ValidationInfo) -> str:
        server_at(str(info.field_name), value)
        return value

    @field_validator("dns_server")
    @classmethod
    def _dns(cls, value: str | None) -> str | None:
        if value is not None:
            name_server_at(value)
        return value

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        password = self.password_env or self.password_file or self.password_command
        if sum(map(bool, (password, self.token_command, self.oauth_client_id))) > 1:
            raise ValueError("keep one way to log in: a password, token_command or oauth_client_id")
        if self.oauth_client_id and not self.authority.startswith("https://"):
            raise ValueError(
                'oauth_client_id is for Microsoft: set provider to "microsoft365" or "outlook", '
                "and oauth_authority, if at all, to an https:// URL. Others use token_command"
            )
        return self

    @model_validator(mode="after")
    def _senders_need_no_alias(self) -> Self:
        for sender in self.senders if self.aliases == "none" else ():
            if sender.secret_env or sender.secret_file:
                raise ValueError(
                    f'{sender.address} has a secret, and aliases = "none" has no place for one. '
                    "Write from this account itself or from one whose provider signs its mail "
                    "with DKIM, or give the agents an account with plus addresses"
                )
        return self

    @property
    def preset(self) -> Preset:
        return PRESETS[self.provider]

    @property
    def imap_server(self) -> Server:
        return server_at("imap", self.imap)

    @property
    def smtp_server(self) -> Server:
        return server_at("smtp", self.smtp)

    @property
    def name_server(self) -> tuple[str, int] | None:
        return name_server_at(self.dns_server) if self.dns_server else None

    @property
    def imap_login(self) -> str:
        short = self.preset.short_login or self.preset.local_login
        return self.user or (self.address.partition("@")[0] if short else self.address)

    @property
    def smtp_login(self) -> str:
        if self.smtp_user:
            return self.smtp_user
        if not self.preset.short_login:
            return self.imap_login
        # iCloud's SMTP wants a whole address, and one at a custom domain is no login.
        if not self.user or provider_of(self.address) == self.provider:
            return self.address
        return self.user if "@" in self.user else f"{self.user}@{self.preset.domains[0]}"

    @property
    def authority(self) -> str:
        return self.oauth_authority or self.preset.authority or ""

    def secrets(self) -> dict[str, str]:
        """Each secret, by its sender's address."""
        return {s.address: secret for s in self.senders if (secret := s.secret())}
