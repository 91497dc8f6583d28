"""Senders' secrets that have leaked, and the secrets that replace them.

The gateway cannot change a variable, and leaves the user's own files alone. So the config goes on
naming the leaked secret, and a private file in the home says what replaces it. That file is apart
from the database, so that restoring or losing the database brings no leaked secret back.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from mailgate.config.base import ConfigError
from mailgate.config.disk import write_private
from mailgate.config.home import Home

SECRET_LENGTH = 16
_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"  # none that looks like another


@dataclass(frozen=True)
class Leak:
    secret: str = field(repr=False)
    replacement: str = field(repr=False)
    senders: tuple[str, ...]  # whose secret it was


_FORMAT = TypeAdapter(list[Leak])


def random_word(length: int) -> str:
    """Easy to type on a phone. Each character is worth nearly 5 bits."""
    return "".join(secrets.choice(_LETTERS) for _ in range(length))


def leaks_file(home: Home) -> Path:
    return home.path / "leaked-secrets.json"


def read_leaks(home: Home) -> list[Leak]:
    """Oldest first. Raises ConfigError: without the list, a leaked secret would count again."""
    try:
        return _FORMAT.validate_json(leaks_file(home).read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, ValidationError):  # whose text would quote the secrets
        raise ConfigError(
            f"{leaks_file(home)} cannot be read. Restore it, or delete it and give each sender a "
            "new secret with `mailgate init --owner ADDRESS --secret`."
        ) from None


def record_leak(home: Home, secret: str, senders: tuple[str, ...]) -> None:
    """Replace a secret by a new random one. Raises OSError or ConfigError."""
    leaks = [*read_leaks(home), Leak(secret, random_word(SECRET_LENGTH), senders)]
    write_private(leaks_file(home), _FORMAT.dump_json(leaks, indent=2).decode() + "\n")


def current_secret(configured: str, leaks: list[Leak]) -> str:
    """The secret that counts in place of a configured one. A replacement may have leaked too."""
    secret = configured
    for leak in leaks:
        if leak.secret == secret:
            secret = leak.replacement
    return secret


def retired_secrets(leaks: list[Leak], current: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """The secrets on record that count for nobody any more, each with its former senders."""
    return {
        secret: leak.senders
        for leak in leaks
        for secret in (leak.secret, leak.replacement)
        if secret not in current.values()
    }
