"""Schedules, for `mailgate schedules`."""

from mailgate.gateway.api.client import Client, Misused
from mailgate.gateway.settings import Config
from mailgate.gateway.work import schedules
from mailgate.transports.registry import addressing_of


def listed(client: Client) -> dict[str, list[str]]:
    """A few lines on each, by its name."""
    config = Config(client.home, client.settings, addressing_of(client.settings, secrets=False))
    with client.store.transaction():
        schedules.follow_config(client.store, config)
    return {each.name: schedules.described(each) for each in client.store.schedules.all()}


def run_now(client: Client, name: str) -> None:
    known = listed(client)
    if (stored := client.store.schedules.named(name.strip().lower())) is None:
        raise Misused(f"there is no schedule {name}. There are: {', '.join(known) or 'none'}")
    client.store.schedules.update(stored, run_now=True)
