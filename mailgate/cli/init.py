"""`mailgate init`: its flags. `init_account`, `init_login` and `init_owner` do the work."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from mailgate.cli import service
from mailgate.cli.common import fail
from mailgate.cli.editing import absolute
from mailgate.config.home import Home
from mailgate.config.mailbox import Mailbox
from mailgate.config.providers import PRESETS
from mailgate.transports.base import Temporary


def _option(panel: str, text: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, **more)


_ACCOUNT, _LOGIN, _OWNER = "The account", "Its login (choose one)", "You"


def init(
    context: typer.Context,
    address: Annotated[
        str | None, _option(_ACCOUNT, "The mailbox that your agents use.", "ADDRESS")
    ] = None,
    provider: Annotated[
        str | None,
        _option(
            _ACCOUNT,
            f"{', '.join(PRESETS)}. Default: found out.",
            "NAME",
            autocompletion=lambda: list(PRESETS),
        ),
    ] = None,
    imap: Annotated[
        str | None, _option(_ACCOUNT, "HOST[:PORT], or an imaps:// or imap:// URL.", "SERVER")
    ] = None,
    smtp: Annotated[
        str | None, _option(_ACCOUNT, "HOST[:PORT], or an smtps:// or smtp:// URL.", "SERVER")
    ] = None,
    user: Annotated[str | None, _option(_ACCOUNT, "The login, if not the address.", "NAME")] = None,
    smtp_user: Annotated[str | None, _option(_ACCOUNT, "If SMTP has another.", "NAME")] = None,
    aliases: Annotated[
        Literal["plus", "domain", "none"] | None,
        _option(
            _ACCOUNT,
            "bot+NAME@; NAME@ on a catch-all domain; or @NAME in the mail.",
            case_sensitive=False,
        ),
    ] = None,
    ca_file: Annotated[Path | None, _option(_ACCOUNT, "A private CA to trust.", "FILE")] = None,
    dns_server: Annotated[
        str | None, _option(_ACCOUNT, "For MX records and DKIM keys.", "IP[:PORT]")
    ] = None,
    password_stdin: Annotated[
        bool, _option(_LOGIN, "Read it, and keep it in the home.", None, "--password-stdin")
    ] = False,
    password_env: Annotated[str | None, _option(_LOGIN, "It is in a variable.", "NAME")] = None,
    password_file: Annotated[Path | None, _option(_LOGIN, "It is in a file.", "FILE")] = None,
    password_command: Annotated[str | None, _option(_LOGIN, "Prints it.", "COMMAND")] = None,
    token_command: Annotated[
        str | None, _option(_LOGIN, "Prints an XOAUTH2 token.", "COMMAND")
    ] = None,
    oauth_client_id: Annotated[
        str | None, _option(_LOGIN, "Sign in to Microsoft with this application.", "ID")
    ] = None,
    oauth_authority: Annotated[
        str | None, _option(_LOGIN, "With it, for a single-tenant application.", "URL")
    ] = None,
    device_code: Annotated[
        bool, _option(_LOGIN, "With it, sign in on another device.", None, "--device-code")
    ] = False,
    owner: Annotated[
        str | None, _option(_OWNER, "Your own address. Default: whoever mails the code.", "ADDRESS")
    ] = None,
    pair: Annotated[
        bool | None,
        _option(_OWNER, "Wait for the code. Default: for a new sender.", None, "--pair/--no-pair"),
    ] = None,
    secret: Annotated[
        bool,
        _option(_OWNER, "Issue a new secret address, and use no signatures.", None, "--secret"),
    ] = False,
    wait: Annotated[
        float | None,
        _option(
            _OWNER, "For the code. Default: 600, and no limit at a terminal.", "SECONDS", min=0
        ),
    ] = None,
) -> None:
    """Set up a mailbox at a provider: find its servers, log in, and pair with your address."""
    from mailgate.cli import init_account, init_login, init_owner

    # A flag that is named like a key of [mailbox] sets that key.
    keys = [str(flag.name) for flag in context.command.params if flag.name in Mailbox.model_fields]
    paths = {"ca_file": absolute(ca_file), "password_file": absolute(password_file)}
    flags = context.params | paths
    given = {key: flags[key] for key in keys if flags[key]}
    logins = given.keys() & init_account.LOGINS
    if len(logins) > 1 or (logins and password_stdin):
        fail("give one way to log in", 2)
    if owner:
        owner = init_account.from_flag("owner", owner, init_account.mail_address)
    try:
        with init_account.setting_up(Home.find()) as setup:
            if pair is False and not (owner or setup.senders):
                fail("--no-pair needs --owner", 2)
            if secret and pair is False and not owner:
                fail("--secret needs --owner, or pairing", 2)
            setup.find_servers(given)
            init_login.log_in(setup, password_stdin=password_stdin, device_code=device_code)
            setup.choose_aliases()
            person = init_owner.admit(setup, owner, pair=pair, secret=secret, seconds=wait)
            init_owner.finish(setup, person, owner)
    except Temporary as error:
        fail(f"{str(error).rstrip('.')}. Nothing was changed.")
    service.offer()
