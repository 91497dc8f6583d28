"""`mailgate serve`, which wires the transports to the gateway, and `mailgate profile`."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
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
from mailgate.store.store import Store
from mailgate.transports.base import Transport

if TYPE_CHECKING:
    from structlog.typing import EventDict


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
    _import_plain_structlog()
    from mailgate.cli import welcome
    from mailgate.gateway.daemon import Gateway
    from mailgate.gateway.settings import Site, load_settings, version_of

    async def run(site: Site) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await Gateway(site).run(stop, lambda: print(_greeting(home, settings)))

    # The loop gives up the GIL at each system call. At the usual 5 ms to get it back from a thread
    # that reads a large mail, one command would take a tenth of a second.
    sys.setswitchinterval(0.0003)
    version, settings = version_of(home.config), load_settings(home.config)
    with home.locked():
        store = Store(home.path)
        site = Site(home, store, settings, _transports(home, settings), version)
        welcome.starting(settings, store)
        _log_to_stderr(site.redact)
        asyncio.run(run(site))
        store.close()


def _transports(home: Home, settings: Settings) -> list[Transport]:
    transports: list[Transport] = []
    if settings.local:
        from mailgate.transports.local.office import PostOffice

        transports.append(PostOffice(settings.local, home))
    if settings.mailbox:
        from mailgate.transports.mailbox.account import Account

        transports.append(Account(settings.mailbox, home))
    return transports


def _import_plain_structlog() -> None:
    """It loads Rich if it can, for tracebacks that we do not use: 5 MiB in an idle gateway."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        import_module("structlog")
        del sys.modules["rich"]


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
