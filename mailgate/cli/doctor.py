"""`mailgate doctor`: checks what a mail needs on its way. Only `--live` asks a model.

A check returns a few words on what it found. It raises ConfigError or Temporary with the cause
and the fix, or Caution for what works today.
"""

from collections.abc import Callable
from typing import Annotated

import typer

from mailgate.cli.dialogue import busy, say
from mailgate.config.base import ConfigError
from mailgate.config.file import load
from mailgate.config.home import Home
from mailgate.gateway.api.client import Client, StoreError
from mailgate.transports.base import Permanent, Temporary


class Caution(Exception):
    """Nothing fails yet."""


class Report:
    def __init__(self) -> None:
        self.failures = 0

    def check(self, subject: str, check: Callable[..., str], *arguments: object) -> bool:
        """Run one check and print its line. False if it failed."""
        try:
            with busy(f"Checking {subject}"):
                verdict, words = "ok", check(*arguments)
        except Caution as caution:
            verdict, words = "note", str(caution)
        except (ConfigError, Temporary, Permanent, StoreError, OSError) as error:
            verdict, words = "FAIL", str(error)
            self.failures += 1
        for line in words.split("\n"):
            say(f"{verdict:4}  {subject}: {line}", indent=" " * 6)
        return verdict != "FAIL"


def doctor(
    mail: Annotated[
        bool,
        typer.Option("--mail/--no-mail", help="Send a test mail. One at a provider stays there."),
    ] = True,
    wait: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="For that mail.")] = 90,
    live: Annotated[
        bool, typer.Option("--live", help="Also run real turns on each back end, which cost money.")
    ] = False,
) -> None:
    """Check the config, the agents' programs, the logins and a mail round trip.

    No model runs without --live.
    """
    from mailgate.cli import doctor_agents, doctor_mail, doctor_queue

    home, report = Home.find(), Report()
    summary: list[str] = []
    if report.check("config", _config, home):
        settings = load(home.config)
        doctor_agents.examine(report, settings)
        if report.check("gateway", _database, home):
            doctor_mail.examine(report, home, settings, wait if mail else None)
            doctor_queue.examine(report, Client(home))
            if home.serving():
                report.check("gateway", _troubles, home)
        if live:
            from mailgate.cli import doctor_live

            summary = doctor_live.examine(report, home, settings)
    say(f"\n{report.failures} of the checks failed." if report.failures else "\nNo check failed.")
    if summary:
        print("\nFor a bug report. What follows holds no secret, address or path:\n")
        print(*summary, sep="\n")
    if report.failures:
        raise typer.Exit(1)


def _config(home: Home) -> str:
    settings = load(home.config)
    if not settings.agents:
        raise Caution(f"{home.config} has no agents; `mailgate agents add NAME` makes one")
    return str(home.config)


def _database(home: Home) -> str:
    from mailgate.gateway.api.setup import check_database

    check_database(client := Client(home))
    client.wake_gateway()
    process = home.serving()
    return f"running as process {process}" if process else "not running; `mailgate serve` starts it"


def _troubles(home: Home) -> str:
    from mailgate.gateway.api.overview import troubles

    if found := troubles(Client(home)):
        raise ConfigError("\n".join(found))
    return "reports no trouble"
