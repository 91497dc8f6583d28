"""The login step of `mailgate init`: a password or a sign-in that both servers accept.

At a terminal, a failure is explained and only the answers that can mend it are asked again.
Without one, the failure is raised as Temporary or ConfigError.
"""

import asyncio
import sys
from contextlib import ExitStack

from mailgate.cli.common import fail
from mailgate.cli.dialogue import agrees, ask, ask_password, busy, choose, is_interactive, say
from mailgate.cli.init_account import (
    LOGINS,
    PASSWORD_FILE,
    MailboxSetup,
    certificate_file,
    mail_address,
    server_url,
)
from mailgate.config.base import ConfigError
from mailgate.config.providers import provider_of
from mailgate.transports.base import Temporary
from mailgate.transports.mailbox import checks, oauth
from mailgate.transports.mailbox.login import LoginFailed

ATTEMPTS = 3  # more wrong passwords in a row can lock an account


def log_in(setup: MailboxSetup, *, password_stdin: bool, device_code: bool) -> None:
    """Get a login, and try it on both servers."""
    login = _LoginDialogue(setup, device_code)
    login.begin(password_stdin=password_stdin)
    while not (login.works("imap") and login.works("smtp")):
        pass
    say("Logged in to IMAP and SMTP.")


def _authority(text: str) -> str:
    if not text.startswith("https://"):
        raise ValueError("Write https://login.microsoftonline.com/TENANT.")
    return text


class _LoginDialogue:
    def __init__(self, setup: MailboxSetup, device_code: bool) -> None:
        self._setup, self._device_code = setup, device_code
        self._refusals = 0

    def begin(self, *, password_stdin: bool = False) -> None:
        """Ask for whatever the login lacks."""
        setup, settings = self._setup, self._setup.settings
        has_no_login = not setup.table.keys() & LOGINS
        if has_no_login and not password_stdin:
            say(f"\n{settings.preset.login_help}")
        if settings.provider == "proton" and not settings.ca_file:
            setup.table["ca_file"] = ask("The exported cert.pem", "--ca-file", certificate_file)
        if has_no_login and not settings.user and self._has_primary_name and is_interactive():
            self._ask_primary_name()
        if has_no_login and settings.preset.authority and not password_stdin:
            setup.table["oauth_client_id"] = ask("The application's id", "--oauth-client-id")
        elif has_no_login or password_stdin:
            self._keep(ask_password() if is_interactive() else _piped_password(password_stdin))
        if "oauth_client_id" in setup.table and not self._is_signed_in():
            self._sign_in()

    def works(self, service: str) -> bool:
        """Try "imap" or "smtp". False once the user has changed something, to try both again."""
        try:
            with busy("Logging in"):
                asyncio.run(self._connect(service))
            return True
        except (Temporary, ConfigError) as error:
            if not is_interactive():
                raise
            say(f"\n{error}")
            if isinstance(error, LoginFailed) or _is_about_the_secret(error):
                self._mend_login(service)
            else:
                self._mend_server(service, certificate="ca_file" in str(error))
            return False

    async def _connect(self, service: str) -> None:
        settings, tokens = self._setup.settings, self._setup.tokens
        if service == "imap":
            await checks.try_imap(settings, tokens)
        else:
            async with checks.try_smtp(settings, tokens):
                pass

    def _mend_server(self, service: str, *, certificate: bool) -> None:
        table, settings = self._setup.table, self._setup.settings
        if settings.token_command:  # its failure looks like that of a server
            self._ask_token_command()
        old = getattr(settings, service)
        if (new := ask(f"The {service.upper()} server", "", server_url(service), old)) != old:
            table[service] = new
        elif certificate:

            def clean(text: str) -> str:
                return "" if text == "none" else certificate_file(text)

            if file := ask("A private CA's certificate file", "", clean, "none"):
                table["ca_file"] = file
            else:
                self._setup.drop("ca_file")

    def _mend_login(self, service: str) -> None:
        setup = self._setup
        self._refusals += 1
        if self._refusals % ATTEMPTS == 0:
            say("More failed logins in a row may lock the account.")
            if not agrees("Try again?", default=True):
                fail("the login failed. Nothing was changed.")
        if "token_command" in setup.table:
            self._ask_token_command()
        elif "oauth_client_id" in setup.table:
            if not self._changes_account():
                self._sign_in()
        # The hidden prompt comes first, since people answer a refusal by typing the password.
        elif password := ask_password(empty="change the address or login name"):
            self._keep(password)
        elif not self._changes_account():
            self._ask_login_name(service)
            if password := ask_password(empty="keep it"):
                self._keep(password)

    def _changes_account(self) -> bool:
        """Ask for the address again. If it is another, set that account's login up."""
        old = self._setup.table["address"]
        self._setup.find_servers({})
        if changed := bool(self._setup.table["address"] != old):
            self.begin()
        return changed

    def _ask_token_command(self) -> None:
        table = self._setup.table
        table["token_command"] = ask("The token's command", "", default=table["token_command"])

    def _ask_login_name(self, service: str) -> None:
        settings = self._setup.settings
        if self._has_primary_name:
            self._ask_primary_name()
            return
        key, usual = "user", settings.imap_login
        if service == "smtp":
            key, usual = "smtp_user", settings.smtp_login
        if (name := ask(f"Login name for {service.upper()}", "", default=usual)) != usual:
            self._setup.table[key] = name

    @property
    def _has_primary_name(self) -> bool:
        """True for a custom domain at iCloud, whose addresses are no logins."""
        settings = self._setup.settings
        return settings.provider == "icloud" and provider_of(settings.address) != "icloud"

    def _ask_primary_name(self) -> None:
        primary = ask("The account's primary iCloud address (NAME@icloud.com)", "", mail_address)
        self._setup.table |= {"user": primary.partition("@")[0], "smtp_user": primary}

    def _keep(self, password: str) -> None:
        self._setup.drop(*LOGINS)
        self._setup.table["password_file"] = PASSWORD_FILE
        self._setup.keep(PASSWORD_FILE, password)

    def _is_signed_in(self) -> bool:
        """Whether the home's sign-in still holds. A server that is down says nothing about it."""
        try:
            with busy("Logging in"):
                asyncio.run(checks.try_imap(self._setup.settings, self._setup.home))
        except (ConfigError, LoginFailed):
            return False
        except Temporary:
            pass
        return True

    def _sign_in(self) -> None:
        table = self._setup.table
        while True:
            if is_interactive():
                question = "Sign in with this machine's browser, or with a code on another device?"
                usual = "code" if self._device_code else "browser"
                self._device_code = choose(question, ("browser", "code"), usual) == "code"
            try:
                self._wait_for_sign_in()
                return
            except (ConfigError, Temporary) as error:
                if not is_interactive():
                    raise
                say(f"\n{error}")
            old_id, old_authority = table["oauth_client_id"], self._setup.settings.authority
            table["oauth_client_id"] = ask("The application's id", "", default=old_id)
            if (authority := ask("Its authority", "", _authority, old_authority)) != old_authority:
                table["oauth_authority"] = authority

    def _wait_for_sign_in(self) -> None:
        setup = self._setup
        say(f"\nSign in as {setup.table['address']}.")
        with ExitStack() as stack:

            def show(instruction: str) -> None:
                stack.close()
                say(instruction)
                stack.enter_context(busy("Waiting for you to sign in"))

            oauth.sign_in(setup.settings, setup.staged, show, browser=not self._device_code)


def _is_about_the_secret(error: Exception) -> bool:
    """Before it connects, a login reads two things: the CA's file and the secret."""
    return isinstance(error, ConfigError) and "ca_file" not in str(error)


def _piped_password(allowed: bool) -> str:
    if not allowed:
        ways = "--password-stdin, --password-env, --password-file or --password-command"
        fail(f"there is no terminal to ask at: give {ways}", 2)
    password = sys.stdin.buffer.readline(4096).decode("utf-8-sig", "replace").rstrip("\r\n")
    if not password:
        fail("--password-stdin: there is no password on standard input", 2)
    return password
