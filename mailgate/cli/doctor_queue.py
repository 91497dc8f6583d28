"""The doctor's checks of what the store says is stuck: held turns and unsent mail."""

import time

from mailgate.cli.doctor import Caution, Report
from mailgate.config.base import ConfigError
from mailgate.gateway.api import overview
from mailgate.gateway.api.client import Client
from mailgate.gateway.api.overview import UnsentMail
from mailgate.gateway.formatting import duration
from mailgate.mail.sanitize import one_line

LONG_UNSENT = 15 * 60  # seconds; longer than the outbox's longest pause


def examine(report: Report, client: Client) -> None:
    for reason, needs_user in overview.holds(client):
        report.check("held", _held, reason, needs_user)
    unsent = overview.unsent(client)
    if refused := [each for each in unsent if each.refused]:
        report.check("outbox", _refused, refused)
    if (waiting := [each for each in unsent if not each.refused]) or not refused:
        report.check("outbox", _waiting, waiting, client.home.serving())


def _held(reason: str, needs_user: bool) -> str:
    if needs_user:
        raise ConfigError(f"{reason} This check passes once a turn has got through.")
    raise Caution(reason)


def _oldest(unsent: list[UnsentMail]) -> str:
    first = unsent[0]
    cause = f" ({one_line(first.error, 400).rstrip('.')})" if first.error else ""
    others = f", and {len(unsent) - 1} more" if unsent[1:] else ""
    return f"the {first.kind} from {first.author} in thread {first.thread}{cause}{others}"


def _refused(unsent: list[UnsentMail]) -> str:
    raise ConfigError(
        f"the server refused {_oldest(unsent)}. Nothing is lost: mend the cause, then "
        "reply `/retry` in that thread, or restart the gateway."
    )


def _waiting(unsent: list[UnsentMail], process: str | None) -> str:
    if not unsent:
        return "nothing is unsent"
    age = time.time() - unsent[0].written_at
    found = f"unsent for {duration(age)}: {_oldest(unsent)}."
    fix = "Mend the cause, and it leaves by itself; a restart of the gateway tries at once."
    found += f" {fix if process else '`mailgate serve` sends it.'}"
    if age > LONG_UNSENT:
        raise ConfigError(found)
    if unsent[0].error:
        raise Caution(found)
    return "nothing has failed to leave"
