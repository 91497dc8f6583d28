"""The doctor's checks of what the store says is stuck: held turns and unsent mail."""

import time

from mailgate.cli.doctor import Caution, Report
from mailgate.config.base import ConfigError
from mailgate.config.home import Home
from mailgate.config.settings import Settings
from mailgate.gateway.formatting import duration
from mailgate.gateway.work.holds import BUDGET, login_hold
from mailgate.mail.sanitize import one_line
from mailgate.store.holds import Hold
from mailgate.store.outbox import Unsent
from mailgate.store.store import Store

LONG_UNSENT = 15 * 60  # seconds; longer than the outbox's longest pause


def examine(report: Report, home: Home, settings: Settings) -> None:
    store = Store(home.path)
    in_use = (BUDGET, *map(login_hold, settings.agents.values()))
    for hold in store.holds.all().values():
        if hold.name.startswith(in_use):
            report.check("held", _held, hold)
    unsent = [each for each in store.outbox.all() if each.recipients]
    if refused := [each for each in unsent if each.refused_at]:
        report.check("outbox", _refused, store, refused)
    if (waiting := [each for each in unsent if not each.refused_at]) or not refused:
        report.check("outbox", _waiting, store, waiting, home.serving())


def _held(hold: Hold) -> str:
    """Only a lapsed login needs the user; the others end with time."""
    if hold.name == BUDGET or "usage limit" in hold.reason:
        raise Caution(hold.reason)
    raise ConfigError(f"{hold.reason} This check passes once a turn has got through.")


def _oldest(store: Store, unsent: list[Unsent]) -> str:
    first = unsent[0]
    message = store.threads.message(first.message_id)
    cause = first.error and f" ({one_line(first.error, 400).rstrip('.')})"
    others = f", and {len(unsent) - 1} more" * (len(unsent) > 1)
    return f"the {message.kind} from {message.author} in thread {message.thread_id}{cause}{others}"


def _refused(store: Store, unsent: list[Unsent]) -> str:
    raise ConfigError(
        f"the server refused {_oldest(store, unsent)}. Nothing is lost: mend the cause, then "
        "reply `/retry` in that thread, or restart the gateway."
    )


def _waiting(store: Store, unsent: list[Unsent], process: str | None) -> str:
    if not unsent:
        return "nothing is unsent"
    age = time.time() - store.threads.message(unsent[0].message_id).at
    found = f"unsent for {duration(age)}: {_oldest(store, unsent)}."
    fix = "Mend the cause, and it leaves by itself; a restart of the gateway tries at once."
    found += f" {fix if process else '`mailgate serve` sends it.'}"
    if age > LONG_UNSENT:
        raise ConfigError(found)
    if unsent[0].error:
        raise Caution(found)
    return "nothing has failed to leave"
