"""What both connections to a provider need: a TLS context, a secret, and error messages.

A secret is a password or an OAuth access token. Fetching one may run the user's command or ask
Microsoft, so it happens in a thread. No secret is logged or put into an error.
"""

import asyncio
import ssl
from functools import cached_property

from mailgate.config.base import ConfigError
from mailgate.config.home import Home
from mailgate.config.mailbox import Mailbox, Server
from mailgate.config.secrets import read_secret
from mailgate.mail.sanitize import one_line
from mailgate.transports.base import Temporary
from mailgate.transports.mailbox import oauth

MAX_REPLY = 300  # characters of a server's words that we repeat
SLOWEST_UPLOAD = 20_000  # bytes a second that a deadline allows for


class LoginFailed(Temporary):
    """The login will not work until the user acts. Repeating it fast can lock the account."""


def reply_line(text: str) -> str:
    """Shorten a server's reply to one line that is safe in a log or a terminal."""
    return one_line(" ".join(text.split()), MAX_REPLY)


def unreachable(key: str, server: Server, error: BaseException) -> Temporary:
    """Name the cause of a failed connection, and its fix. `key` is "imap" or "smtp"."""
    while error.__cause__ and not isinstance(error, ssl.SSLError | TimeoutError):
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = (
            f"its certificate is not trusted ({error.verify_message}). "
            "Check the host name, or set mailbox.ca_file for a private CA"
        )
    elif isinstance(error, ssl.SSLError):
        cause = f"TLS failed ({error.reason}). A port for STARTTLS takes {key}://, not {key}s://"
    elif isinstance(error, TimeoutError):
        cause = "it does not answer. Check the network"
        cause += f"; a port for implicit TLS takes {key}s://" if server.starttls else ""
    else:
        refused = isinstance(error, ConnectionRefusedError)
        cause = "connection refused" if refused else reply_line(str(error)) or "connection lost"
        cause = cause.rstrip(".") + (
            f". Check the host and port in mailbox.{key}, and that the server is up and can be "
            "reached from here"
        )
    return Temporary(f"{key.upper()} server {server}: {cause}")


class Credentials:
    """The login of one account, shared by its connections."""

    def __init__(self, settings: Mailbox, home: Home) -> None:
        self.settings = settings
        self.bearer = bool(settings.token_command or settings.oauth_client_id)  # XOAUTH2
        self._home = home
        self._password: str | None = None
        self._rejected = False
        self._lock = asyncio.Lock()  # so that a keychain asks once, and a token is refreshed once

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """A context that verifies the certificate and the host name. Raises ConfigError."""
        file = self.settings.ca_file
        try:
            return ssl.create_default_context(cafile=file)
        except OSError as error:
            cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else None
            raise ConfigError(
                f"mailbox.ca_file: cannot use {file}: {cause or error.strerror}"
            ) from None

    async def check(self) -> None:
        """Raise ConfigError for what is missing on this machine. Needs no network."""
        await asyncio.to_thread(lambda: self.tls)
        if self.settings.oauth_client_id and not oauth.cache_file(self._home).exists():
            raise ConfigError(oauth.SIGN_IN)
        if not self.bearer:
            self._password = await asyncio.to_thread(self._fetch)

    async def secret(self) -> str:
        """The password, or a token that is valid now. Raises Temporary."""
        async with self._lock:
            try:
                secret = self._password or await asyncio.to_thread(self._fetch)
            except ConfigError as error:
                # A token command also fails when the network is down, and that mends itself.
                raise (Temporary if self.settings.token_command else LoginFailed)(error) from None
            self._password = None if self.bearer else secret
            self._rejected = False
            return secret

    def rejected(self, service: str, user: str, reply: str, secret: str) -> LoginFailed:
        """Explain a refused login. The next one fetches its secret anew."""
        self._password, self._rejected = None, True
        fix = self.settings.preset.login_help
        if self.bearer:
            fix = f"Check that the token is for this account, and that it may use {service}."
        fix = self.settings.preset.advice_on(reply) or fix
        reply = reply_line(reply.replace(secret, "[secret]"))
        return LoginFailed(f"{service} login as {user} was refused ({reply}). {fix}")

    def _fetch(self) -> str:
        settings = self.settings
        if settings.oauth_client_id:
            return oauth.access_token(settings, self._home, renew=self._rejected)
        token = read_secret("mailbox.token", command=settings.token_command)
        if secret := (token and token.strip()) or settings.password("mailbox"):
            return secret
        raise ConfigError(
            "mailbox: no login is set. Add password_env, password_file, password_command, "
            f"token_command or oauth_client_id. {settings.preset.login_help}"
        )
