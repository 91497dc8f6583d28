"""Signing in to Microsoft in a browser or with a device code (RFC 8628), and refreshing, by msal.

The tokens are kept in the home, for its owner alone. Every function here blocks. They raise
ConfigError when the user must sign in again, and Temporary when Microsoft cannot be reached.
"""

import logging
import re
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
BROWSER_SECONDS = 300  # Microsoft shows some refusals in the browser alone, and never returns
SIGN_IN = "mailbox: not signed in to Microsoft. Run `mailgate init` to sign in."
# msal adds offline_access, which brings the refresh token.
SCOPES = [
    "https://outlook.office.com/IMAP.AccessAsUser.All",
    "https://outlook.office.com/SMTP.Send",
]

_REDIRECT = (
    "In the application's Authentication page, add the platform Mobile and desktop applications "
    "with the redirect URI http://localhost."
)
_POLICY = (
    "The tenant's security policy blocks this sign-in. New tenants block device codes, so use the "
    "browser. If that is blocked too, ask an administrator."
)
_CONSENT = "An administrator must grant the application consent for IMAP and SMTP."
_UNKNOWN = "Check the application's id, and that its supported account types include this account."
# What to do, by Microsoft's AADSTS error code.
_ADVICE = {
    "530035": _POLICY,
    "53003": _POLICY,
    "50011": _REDIRECT,
    "500113": _REDIRECT,
    "7000218": f"{_REDIRECT} For a device code, also allow public client flows there.",
    "65001": _CONSENT,
    "90094": _CONSENT,
    "65004": "Sign in again, and accept the permissions.",
    "700016": _UNKNOWN,
    "50020": _UNKNOWN,
    "50194": "The application is for one tenant. Set its authority (--oauth-authority) to "
    "https://login.microsoftonline.com/TENANT.",
}


def cache_file(home: Home) -> Path:
    return home.path / "oauth.json"


def sign_in(
    settings: Mailbox, home: Home, show: Callable[[str], object], *, browser: bool = False
) -> None:
    """Have the user sign in, in this machine's browser or else with a device code, and wait."""
    with _application(settings, home, None) as application:
        if browser:
            result = _in_browser(application, settings.address, show)
        else:
            result = application.initiate_device_flow(SCOPES)
            if "user_code" in result:
                show(result["message"])
                result = application.acquire_token_by_device_flow(result)
        if "access_token" not in result:
            raise ConfigError(f"Microsoft refused the sign-in: {_reason(result)}")


def _in_browser(application: Any, address: str, show: Callable[[str], object]) -> Any:
    """The authorization code flow with PKCE, which ends at a port on localhost (RFC 8252)."""
    from msal import BrowserInteractionTimeoutError

    show("Opening Microsoft's sign-in page in your browser.")
    try:
        return application.acquire_token_interactive(
            SCOPES,
            login_hint=address,
            timeout=BROWSER_SECONDS,
            auth_uri_callback=lambda url: show(
                f"No browser opened. Open this on this machine, or use --device-code:\n{url}"
            ),
        )
    except BrowserInteractionTimeoutError:
        raise ConfigError(
            f"The browser did not come back from Microsoft in {BROWSER_SECONDS} seconds. "
            f"If its page names the redirect URI: {_REDIRECT} Otherwise: {_UNKNOWN}"
        ) from None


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
    """Microsoft's own words, and what to do about them where that is known."""
    words = str(result.get("error_description") or result.get("error", "")).split("\r\n")[0]
    code = re.search(r"AADSTS(\d+)", words)
    return f"{words} {_ADVICE[code[1]]}" if code and code[1] in _ADVICE else words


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
    # ValueError and RuntimeError: an answer that is no JSON. MsalError: a status of 500 or more.
    except (OSError, ValueError, RuntimeError, msal.exceptions.MsalError) as error:
        raise Temporary(f"Cannot get a token from {settings.authority}: {error}") from None
