"""Signing in to Microsoft with the device flow (RFC 8628), and refreshing the token, by msal.

The tokens are kept in the home, for its owner alone. Every function here blocks. They raise
ConfigError when the user must sign in again, and Temporary when Microsoft cannot be reached.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mailgate.config.base import ConfigError
from mailgate.config.disk import write_private
from mailgate.config.home import Home
from mailgate.config.mailbox import Mailbox
from mailgate.transports.base import Temporary

DEADLINE = 30  # seconds for one request
SIGN_IN = "mailbox: not signed in to Microsoft. Run `mailgate init` to sign in."
# msal adds offline_access, which brings the refresh token.
SCOPES = [
    "https://outlook.office.com/IMAP.AccessAsUser.All",
    "https://outlook.office.com/SMTP.Send",
]


def cache_file(home: Home) -> Path:
    return home.path / "oauth.json"


def sign_in(settings: Mailbox, home: Home, show: Callable[[str], object]) -> None:
    """Show the user where to enter a code, and wait until they have."""
    with _application(settings, home, None) as application:
        flow = application.initiate_device_flow(SCOPES)
        if "user_code" in flow:
            show(flow["message"])
            flow = application.acquire_token_by_device_flow(flow)
        if "access_token" not in flow:
            raise ConfigError(f"Microsoft refused the sign-in: {_reason(flow)}")


def access_token(settings: Mailbox, home: Home, *, renew: bool) -> str:
    """The stored token, refreshed if it is about to expire or `renew` is set."""
    with _application(settings, home, cache_file(home)) as application:
        if not (accounts := application.get_accounts()):
            raise ConfigError(SIGN_IN)
        result = application.acquire_token_silent_with_error(
            SCOPES, accounts[0], force_refresh=renew
        )
    if result and "access_token" in result:
        return str(result["access_token"])
    if result and result.get("error") in ("temporarily_unavailable", "server_error"):
        raise Temporary(f"Microsoft's sign-in service: {_reason(result)}")
    raise ConfigError(f"{SIGN_IN} {_reason(result or {})}".strip())


def _reason(result: dict[str, Any]) -> str:
    return str(result.get("error_description") or result.get("error", "")).split("\r\n")[0]


@contextmanager
def _application(settings: Mailbox, home: Home, stored: Path | None) -> Iterator[Any]:
    # Imported here because they load slowly, and only Microsoft accounts need them.
    import msal
    import requests

    # Given to each request, because a session's own `verify` yields to REQUESTS_CA_BUNDLE.
    verify = str(settings.ca_file) if settings.ca_file else True
    client = SimpleNamespace(
        get=partial(requests.request, "GET", verify=verify, timeout=DEADLINE),
        post=partial(requests.request, "POST", verify=verify, timeout=DEADLINE),
    )
    logging.getLogger("msal").setLevel(logging.WARNING)
    cache = msal.SerializableTokenCache()
    try:
        cache.deserialize(stored.read_text("utf-8") if stored else "")
    except (OSError, ValueError):
        raise ConfigError(SIGN_IN) from None
    try:
        yield msal.PublicClientApplication(
            settings.oauth_client_id,
            authority=settings.authority,
            token_cache=cache,
            instance_discovery=False,  # ask the configured authority and nobody else
            http_client=client,
        )
        if cache.has_state_changed:
            write_private(cache_file(home), cache.serialize())
    except (OSError, ValueError, RuntimeError) as error:  # the last two: an answer that is no JSON
        raise Temporary(f"Cannot get a token from {settings.authority}: {error}") from None
