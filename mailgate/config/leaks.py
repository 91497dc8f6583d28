"""Senders' secrets that have leaked, and the secrets that replace them.

The gateway cannot change a variable, and leaves the user's own files alone. So the config goes on
naming the leaked secret, and `leaked-secrets.json` in the home says what replaces it.

A replacement is an HMAC (RFC 2104) of the leaked secret under a private key, which the home has
before any leak. A home restored from an older backup therefore arrives at the same replacement,
and can recognise it in Sent. Without the key, knowing the leaked secret is no help.
"""

import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from mailgate.config.base import ConfigError
from mailgate.config.disk import write_private
from mailgate.config.home import Home

SECRET_LENGTH = 16
LOOK_AHEAD = 16  # future replacements of a secret that `succession` works out
_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"  # none that looks like another


@dataclass(frozen=True)
class Leak:
    secret: str = field(repr=False)
    replacement: str = field(repr=False)
    senders: tuple[str, ...]  # whose secret it was


_FORMAT = TypeAdapter(list[Leak])


def random_word(length: int) -> str:
    """Return random characters that are easy to type on a phone, each worth nearly 5 bits."""
    return "".join(secrets.choice(_LETTERS) for _ in range(length))


def leaks_file(home: Home) -> Path:
    return home.path / "leaked-secrets.json"


def replacement_key(home: Home) -> bytes:
    """Return the key for deriving replacements, creating it if need be. Raises OSError."""
    file = home.path / "replacement-key"
    if not file.exists() or not file.read_bytes().strip():
        write_private(file, secrets.token_hex(32) + "\n")
    return file.read_bytes().strip()


def read_leaks(home: Home) -> list[Leak]:
    """Return the leaks, oldest first. Raises ConfigError rather than let a leaked secret count."""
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
    """Replace a secret, unless it has been replaced already. Raises OSError or ConfigError."""
    leaks = read_leaks(home)
    if all(leak.secret != secret for leak in leaks):
        leaks.append(Leak(secret, _derive(replacement_key(home), secret), senders))
        write_private(leaks_file(home), _FORMAT.dump_json(leaks, indent=2).decode() + "\n")


def current_secret(configured: str, leaks: list[Leak]) -> str:
    """Return the secret that counts for a configured one. A replacement may have leaked too."""
    secret = configured
    for leak in leaks:
        if leak.secret == secret:
            secret = leak.replacement
    return secret


def succession(home: Home, configured: str) -> list[str]:
    """List a secret, its replacements so far, and the next ones. Raises OSError or ConfigError."""
    found, key = [configured], replacement_key(home)
    for leak in read_leaks(home):
        if leak.secret == found[-1]:
            found.append(leak.replacement)
    for _ in range(LOOK_AHEAD):
        found.append(_derive(key, found[-1]))
    return found


def retired_secrets(leaks: list[Leak], current: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Return the recorded secrets that count for nobody any more, with their former senders."""
    return {
        secret: leak.senders
        for leak in leaks
        for secret in (leak.secret, leak.replacement)
        if secret not in current.values()
    }


def _derive(key: bytes, secret: str) -> str:
    digest = hmac.digest(key, secret.encode(), "sha256")
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in digest[:SECRET_LENGTH])
