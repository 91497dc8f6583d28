"""`mailgate serve` and `mailgate profile`."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mailgate.cli import directions
from mailgate.cli.common import fail, note
from mailgate.config.defaults import first_config
from mailgate.config.disk import write_private
from mailgate.config.file import load
from mailgate.config.home import Home
from mailgate.config.settings import Settings

if TYPE_CHECKING:
    from structlog.typing import EventDict

    from mailgate.gateway.daemon import Gateway


def serve() -> None:
    """Run the gateway. With no config, write one and start the built-in post office."""
    run_gateway(prepared_home())


def prepared_home() -> Home:
    """The home, with a first config if it had none."""
    home = Home.find()
    home.create()
    if not home.config.exists():
        write_private(home.config, first_config(Path.cwd()))
        print(f"Wrote {home.config}")
    return home


def run_gateway(home: Home) -> None:
    """Serve until a signal says to stop."""
    from mailgate.gateway.api.serving import gateway_on
    from mailgate.gateway.settings import ConfigFile

    config_file = ConfigFile(home)
    settings = config_file.current().settings

    async def run(gateway: "Gateway") -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await gateway.run(stop, lambda: print(_greeting(home, settings)))

    # The loop gives up the GIL at each system call. At the usual 5 ms to get it back from a thread
    # that reads a mail, one command would take a tenth of a second.
    sys.setswitchinterval(0.0003)
    _log_to_stderr(config_file.redact)
    with gateway_on(home, config_file) as gateway:
        gc.freeze()  # or each full collection holds up the loop to look at every module
        asyncio.run(run(gateway))


def _log_to_stderr(redact: Callable[[str], str]) -> None:
    import structlog

    render = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(),
        pad_event_to=22,
        sort_keys=False,
        exception_formatter=structlog.dev.plain_traceback,  # the others print local variables
    )

    def write(logger: object, level: str, event: "EventDict") -> str:
        line = redact(render(logger, level, {k: v for k, v in event.items() if v is not None}))
        with suppress(OSError):  # a full disk or a closed terminal must not stop the mail
            print(line, file=sys.stderr)
        raise structlog.DropEvent

    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False),
            write,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
    )


def _greeting(home: Home, settings: Settings) -> str:
    lines = ["", *directions.accounts(home, settings), *directions.places(settings), ""]
    send = f'{directions.program()} send {directions.names(settings)[0]} "Hello" --wait'
    lines += [f"Without a mail client: {send}", *directions.missing_programs(settings)]
    return "\n".join([*lines, "mailgate is ready. Ctrl-C stops it.", ""])


def profile(
    hostname: Annotated[
        str | None, typer.Option(help="The name by which the device reaches this machine.")
    ] = None,
) -> None:
    """Print an Apple configuration profile for the built-in post office, without the password."""
    from mailgate.transports.local import profile as apple

    local = load(Home.find().config).local
    if local is None:
        fail("the built-in post office is off; add a [local] table to the config")
    sys.stdout.buffer.write(apple.mobileconfig(local, hostname or apple.hostname(local)))
    if local.loopback:
        note(
            f"Only this machine can use this profile: the post office listens on {local.host}. "
            "For another device, set local.host to an address that it reaches, and local.tls_cert."
        )
