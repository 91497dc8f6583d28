"""Holding an account, or one of its models, after a usage limit or a refused login.

A hold stays until a turn gets through. Once its time is up, one turn at a time may try.
"""

import json
import time
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from mailgate.agents.base import Unavailable
from mailgate.agents.process import is_running
from mailgate.config.settings import Agent, Settings
from mailgate.gateway.formatting import clock
from mailgate.gateway.work.directories import Workspace
from mailgate.store.holds import Hold, HoldKind
from mailgate.store.store import Store

LOGIN_PAUSES = (10, 600)  # the shortest and longest wait before a login is tried again


class Account(NamedTuple):
    """The names of the holds that can keep an agent from its model."""

    login: str
    model: str

    @classmethod
    def of(cls, agent: Agent, workspace: Workspace) -> "Account":
        login = _login_of(agent)
        if agent.access == "full":  # the project's own settings may name another login
            login += f" in {workspace.project.path if workspace.project else agent.workdir}"
        return cls(login, f"{login} with {agent.model}")


def _login_of(agent: Agent) -> str:
    """Agents share a login if they start the same program with the same variables."""
    started = json.dumps([agent.command, agent.env], sort_keys=True)
    return f"account:{agent.backend}:{sha256(started.encode()).hexdigest()[:16]}"


def terminal_hold(thread: int) -> str:
    return f"terminal:{thread}"


def in_force(store: Store, settings: Settings) -> dict[str, Hold]:
    """The holds, less those of a closed terminal or of an account that no agent uses now."""
    holds = store.holds.all()
    logins = tuple(map(_login_of, settings.agents.values())) if holds else ()
    return {
        name: hold
        for name, hold in holds.items()
        if (is_running(hold.holder) if hold.kind is HoldKind.TERMINAL else name.startswith(logins))
    }


def begin(store: Store, account: Account, error: Unavailable, turn_began: float) -> None:
    """Hold an account or one of its models, or go on holding it."""
    name, now = account.model if error.model_only else account.login, time.time()
    earlier = store.holds.all().get(name)
    lift(store, account, turn_began)
    since = earlier.since if earlier else now
    shortest, longest = LOGIN_PAUSES
    until = now + min(max((now - since) / 2, shortest), longest)
    if error.until is None:
        reason = f"{error.cause} {error.advice} Work resumes by itself then, or on `/retry`."
        store.holds.put(Hold(name, HoldKind.LOGIN, reason, since, until))
        return
    if error.until > now:
        until = error.until + 1
    reason = f"{error.cause} Work resumes at {clock(until)}."
    store.holds.put(Hold(name, HoldKind.USAGE_LIMIT, reason, since, until))


def lift(store: Store, account: Account, turn_began: float) -> None:
    """A turn has got through. That proves nothing about a hold that began while it ran."""
    for hold in filter(None, map(store.holds.all().get, account)):
        if hold.since <= turn_began:
            store.holds.lift(hold.name)


def hasten(store: Store, account: Account) -> bool:
    """Have a held account tried at once, and say whether it was held."""
    held = list(filter(None, map(store.holds.all().get, account)))
    for hold in held:
        store.holds.put(replace(hold, until=time.time()))
    return bool(held)
