"""Maps agents' names to addresses, and back.

An alias is `NAME` or `NAME.PROJECT`. It is the whole local part where we own the domain, and the
plus tag (RFC 5233) otherwise. A sender's secret, or else a mail's token, follows after two dashes.
Where an address cannot hold the alias, the sender starts the mail with `@NAME` instead.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hmac import compare_digest
from itertools import product

from mailgate.mail.model import Address

MAX_LOCAL_PART = 64  # octets (RFC 5321 §4.5.3.1.1)


def canonical(address: str) -> str:
    """The form in which senders are compared. Only Gmail is known to ignore dots and tags."""
    local, _, domain = address.strip().lower().rpartition("@")
    if domain in ("gmail.com", "googlemail.com"):
        return local.partition("+")[0].replace(".", "") + "@gmail.com"
    return f"{local}@{domain}"


@dataclass(frozen=True)
class Addressing:
    """The addresses of one transport. All of them, and the secrets, are in lower case."""

    account: str
    senders: tuple[str, ...]  # the people who may write and be answered
    own_domain: bool = False  # agents are NAME@, not account+NAME@
    account_only: bool = False  # no other address reaches the account, not even with a plus tag
    alias_in_from: bool = False  # the server lets an alias stand in From
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # by sender
    # Secrets that were revoked after a leak, each with the senders who had it.
    retired: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    replaced: tuple[str, ...] = ()  # the senders who were given a new secret after a leak

    @property
    def is_personal(self) -> bool:
        """Whether the account is a person's own, which shows in its being an allowed sender."""
        return canonical(self.account) in map(canonical, self.senders)

    @property
    def has_secrets(self) -> bool:
        return bool(self.secrets or self.retired)

    @property
    def replies_only(self) -> bool:
        """Whether only replies count, as no address tells an agent's mail from the person's own."""
        return self.account_only and self.is_personal

    def person(self, address: str) -> str | None:
        """The allowed sender that this address stands for, as configured."""
        if self._tag(address):
            return None
        return next((s for s in self.senders if canonical(s) == canonical(address)), None)

    def alias(self, address: str) -> str | None:
        """The alias in an address. Empty for the bare account, None if the address is not ours."""
        tag = self._tag(address)
        return None if tag is None else tag.partition("--")[0]

    def carries_secret(self, address: str, sender: str) -> bool:
        """Whether this is one of our addresses with that sender's secret in it."""
        given, secret = self.suffix(address), self.secrets.get(sender)
        return secret is not None and compare_digest(given.encode(), secret.encode())

    def suffix(self, address: str) -> str:
        """The secret or token after the alias in one of our addresses; empty if there is none."""
        return (self._tag(address) or "").partition("--")[2]

    def address(self, alias: str, reader: str | None = None, token: str = "") -> str:
        """The address at which `reader` reaches an alias. It lacks one that it cannot hold."""
        suffix = self.secrets.get(reader or "", token)
        whole = self.tagged(f"{alias}--{suffix}" if suffix else alias)
        local, _, domain = self.account.partition("@")
        if self.account_only:
            return self.account
        if len(whole.partition("@")[0].encode()) <= MAX_LOCAL_PART:
            return whole
        return f"{local}+--{suffix}@{domain}" if suffix else self.account

    def has_address(self, alias: str, reader: str | None = None) -> bool:
        """Whether an address alone takes `reader` to an alias, without `@NAME`."""
        return bool(self.alias(self.address(alias, reader)))

    def directions(self, alias: str, reader: str) -> str:
        """How `reader` reaches an alias in a new thread, in Markdown."""
        if self.replies_only:
            return f"`@{alias}`"
        address = f"`{self.address(alias, reader)}`"
        return address if self.has_address(alias, reader) else f"{address} with `@{alias}` first"

    def tagged(self, alias: str) -> str:
        """An address that holds an alias, whether or not a provider would deliver to it."""
        local, _, domain = self.account.partition("@")
        return f"{alias}@{domain}" if self.own_domain else f"{local}+{alias}@{domain}"

    def author(self, alias: str, reader: str, token: str = "") -> tuple[Address, Address | None]:
        """From and Reply-To for a mail by an agent. Many providers rewrite or refuse an alias."""
        agent = Address(self.address(alias, reader, token), alias)
        if self.alias_in_from or agent.address == self.account:
            return agent, None
        return Address(self.account, alias), agent

    def redact(self, text: str) -> str:
        """Take every sender's secret out of text that is bound for a prompt, a log or a reply."""
        for secret in (*self.secrets.values(), *self.retired):
            text = re.sub(re.escape(secret), "[secret]", text, flags=re.IGNORECASE)
        return text

    def mask(self, data: bytes) -> bytes:
        """As `redact`, for a binary file such as Outlook's .msg, whose length must not change."""
        secrets = (*self.secrets.values(), *self.retired)
        for secret, charset in product(secrets, ("utf-8", "utf-16-le")):
            found = secret.encode(charset)
            blank = ("x" * len(found)).encode(charset)[: len(found)]
            data = re.sub(re.escape(found), blank, data, flags=re.IGNORECASE)
        return data

    def _tag(self, address: str) -> str | None:
        """The alias with its suffix. None if the address is not ours."""
        address = address.lower()
        local, _, domain = address.rpartition("@")
        base, _, tag = local.partition("+")
        if canonical(f"{base}@{domain}") == canonical(self.account):
            return tag
        if self.own_domain and domain == self.account.partition("@")[2]:
            return None if address in self.senders else local
        return None


def redact(text: str, holders: Iterable[Addressing]) -> str:
    """The text without the secrets of any of these."""
    for addressing in holders:
        text = addressing.redact(text)
    return text
