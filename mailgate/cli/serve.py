"""`mailgate serve`."""

import asyncio
import gc
import logging
import os
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mailgate.cli import directions
from mailgate.config.base import ConfigError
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
    home = prepared_home()
    if home.serving():  # the start is about to fail, and the user may only want agents here
        print(*directions.places(load(home.config)), sep="\n")
    run_gateway(home)


def prepared_home() -> Home:
    """The home, with a first config if it had none."""
    home = Home.find()
    home.create()
    if not home.config.exists():
        write_private(home.config, first_config(Path.cwd()))
        print(f"Wrote {home.config}")
    return home


def stop_on_signals() -> asyncio.Event:
    """An event that is set when the process is told to end."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def run_gateway(home: Home, beside: AbstractAsyncContextManager[None] | None = None) -> None:
    """Serve until a signal says to stop. `beside` is kept open on the same loop meanwhile."""
    from mailgate.cli.runtime import tune
    from mailgate.gateway.api.serving import gateway_on
    from mailgate.gateway.settings import ConfigFile

    tune()
    config_file = ConfigFile(home)
    settings = config_file.current().settings

    async def run(gateway: "Gateway") -> None:
        stop = stop_on_signals()
        # Mail is served meanwhile: asking a program for its login can take a second.
        logins = asyncio.create_task(asyncio.to_thread(_login_warnings, settings))

        def greet(_: object = None) -> None:
            if not logins.done():
                logins.add_done_callback(greet)
            elif not stop.is_set() and not logins.cancelled():
                print(_greeting(home, settings, logins.result()))

        async with beside or nullcontext():
            await gateway.run(stop, greet)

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


def _login_warnings(settings: Settings) -> list[str]:
    """A warning for each installed program that has no login, or is too old. Blocks."""
    from mailgate.agents.registry import backend

    alike: dict[str, list[str]] = {}
    for name, agent in settings.agents.items():
        alike.setdefault(repr((agent.backend, agent.command, agent.env)), []).append(name)
    warnings = []
    for names in alike.values():
        agent = settings.agents[names[0]]
        chosen, env = backend(agent.backend), os.environ | agent.env
        if not chosen.key_variables or any(map(env.get, chosen.key_variables)):
            continue
        program, *arguments = agent.command or (agent.backend,)
        path = shutil.which(os.path.expanduser(program), path=env.get("PATH"))
        try:
            if path and os.path.isabs(path) and chosen.check_program:
                chosen.check_program([path, *arguments], agent, settings.secret_variables())
        except (ConfigError, OSError) as error:
            warnings.append(f"Warning: {', '.join(names)} cannot answer. {error}")
    return warnings


def _greeting(home: Home, settings: Settings, login_warnings: list[str]) -> str:
    lines = ["", *directions.accounts(home, settings), *directions.places(settings), ""]
    send = f'{directions.program()} send {directions.names(settings)[0]} "Hello" --wait'
    warnings = [*directions.missing_programs(settings), *login_warnings]
    lines += [f"Without a mail client: {send}", *warnings]
    but = " for mail, but the agents in the warning above are not" if warnings else ""
    return "\n".join([*lines, f"mailgate is ready{but}. Ctrl-C stops it.", ""])
