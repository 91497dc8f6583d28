"""`mailgate profile` and `mailgate thunderbird`: setting up a mail client."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mailgate.cli.common import fail, note
from mailgate.config.file import load
from mailgate.config.home import Home
from mailgate.config.local import Local


def profile(
    hostname: Annotated[
        str | None, typer.Option(help="The name by which the device reaches this machine.")
    ] = None,
) -> None:
    """Print an Apple configuration profile for the built-in post office, without the password."""
    from mailgate.transports.local import profile as apple

    local = _post_office()
    sys.stdout.buffer.write(apple.mobileconfig(local, hostname or apple.hostname(local)))
    if local.loopback:
        note(
            f"Only this machine can use this profile: the post office listens on {local.host}. "
            "For another device, set local.host to an address that it reaches, and local.tls_cert."
        )


def thunderbird(
    directory: Annotated[
        Path | None, typer.Argument(help="The profile, if not the one that Thunderbird opens.")
    ] = None,
) -> None:
    """Add the built-in post office's account to Thunderbird, which must not be running."""
    from mailgate.transports.local.profile import hostname
    from mailgate.transports.local.thunderbird import add_account, default_profile

    local = _post_office()
    directory = directory or default_profile()
    add_account(directory, local, hostname(local))
    note(f"{local.owner} is set up in {directory}. Start Thunderbird, and give it the password.")


def _post_office() -> Local:
    """The built-in post office's settings. Exits if it is off."""
    local = load(Home.find().config).local
    if local is None:
        fail("the built-in post office is off; add a [local] table to the config")
    return local
