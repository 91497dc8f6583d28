"""What keeps a job from starting although a slot is free, and the one notice that says so."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from mailgate.agents.base import Unavailable
from mailgate.agents.process import is_running
from mailgate.agents.registry import budgeted
from mailgate.config.settings import Agent
from mailgate.gateway.formatting import clock, midnight, money
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Site
from mailgate.gateway.work.directories import Workspace
from mailgate.store.holds import Hold
from mailgate.store.threads import Message
from mailgate.store.turns import Job

BUDGET = "budget"
_ACCOUNT = "account:"
RESERVE = 1.0  # US dollars set aside for a running turn, when turns have no budget
RECHECK_SECONDS = 5  # for what ends without a ring: a killed terminal, an edited budget
LOGIN_PAUSES = (10, 600)  # the shortest and longest wait before a login is tried again


class Account(NamedTuple):
    """The names of the holds that can keep an agent from its model."""

    login: str
    model: str


def login_hold(agent: Agent) -> str:
    """Agents share a login if they start the same program with the same variables."""
    started = json.dumps([agent.command, agent.env], sort_keys=True)
    return f"{_ACCOUNT}{agent.backend}:{sha256(started.encode()).hexdigest()[:16]}"


def account_of(agent: Agent, workspace: Workspace) -> Account:
    login = login_hold(agent)
    if agent.access == "full":  # the project's own settings may name another login
        login += f" in {workspace.project.path if workspace.project else agent.workdir}"
    return Account(login, f"{login} with {agent.model}")


def terminal_hold(thread: int) -> str:
    return f"terminal:{thread}"


class Holding:
    def __init__(self, site: Site, writer: Writer, running: Callable[[], list[float]]) -> None:
        """`running` gives what each running turn that can cost money has cost so far."""
        self._running = running
        self._site = site
        self._store = site.store
        self._writer = writer

    def budget_left(self) -> float | None:
        day = self._site.settings.budget.day
        return day and day - sum(
            [*self._store.turns.spending(midnight()).values(), *self._running()]
        )

    def crowded(self, agent: Agent) -> bool:
        """Whether the turns that are running may well need the rest of the day's budget."""
        left, each = self.budget_left(), self._site.settings.budget.turn or RESERVE
        needed = sum(max(each - cost, 0) for cost in self._running())
        return budgeted(agent) and left is not None and needed > 0 and needed >= left

    def in_force(self) -> dict[str, Hold]:
        """Lift the holds that have ended. An account's stays until a turn gets through."""
        holds, left = self._store.holds, self.budget_left()
        current = holds.all()
        spent = left is not None and left < 1e-9
        agents = self._site.settings.agents.values() if current else ()
        logins = tuple(map(login_hold, agents))
        for hold in list(current.values()):
            over = hold.name == BUDGET and (not spent or hold.since < midnight())
            unused = hold.until is not None and not hold.name.startswith(logins)
            if over or unused or (hold.holder and not is_running(hold.holder)):
                holds.lift(hold.name)
                del current[hold.name]
        if spent and BUDGET not in current:
            reason = f"The day's budget of {money(self._site.settings.budget.day or 0)} is spent. "
            reason += f"Work resumes at {clock(midnight(1))}, or when `budget.day` is raised."
            current[BUDGET] = Hold(BUDGET, reason, time.time())
            holds.put(current[BUDGET])
        return current

    def against(
        self, job: Job, agent: Agent, account: Account, holds: dict[str, Hold], tried: set[str]
    ) -> float:
        """Seconds for which this job must wait, or 0. A running turn is trying those in `tried`."""
        names = [terminal_hold(job.thread_id), *account]
        names += [BUDGET] if budgeted(agent) else []
        for hold in filter(None, map(holds.get, names)):
            wait = RECHECK_SECONDS if hold.until is None else hold.until - time.time()
            if wait > 0 or hold.name in tried:
                message = self._store.threads.message(job.message_id)
                holds[hold.name] = self._tell(hold, message, job.agent)
                return wait if wait > 0 else RECHECK_SECONDS
        return 0

    def begin(self, account: Account, error: Unavailable, message: Message, agent: str) -> None:
        """Hold an account or one of its models, or go on holding it."""
        name, now = account.model if error.model_only else account.login, time.time()
        holds = self._store.holds.all()
        if error.model_only and (login := holds.get(account.login)) and (login.until or 0) <= now:
            self._store.holds.lift(login.name)
        hold = holds.get(name) or Hold(name, "", now)
        shortest, longest = LOGIN_PAUSES
        until = now + min(max((now - hold.since) / 2, shortest), longest)
        reason = f"{error.cause} {error.advice} Work resumes by itself then, or on `/retry`."
        if error.until:
            until = error.until + 1 if error.until > now else until
            reason = f"{error.cause} Work resumes at {clock(until)}."
        hold = replace(hold, reason=reason, until=until)
        self._store.holds.put(hold)
        self._tell(hold, message, agent)

    def end(self, account: Account, turn_began: float) -> None:
        """A turn got through. That proves nothing if it began before the hold."""
        for hold in filter(None, map(self._store.holds.all().get, account)):
            if hold.since <= turn_began:
                self._store.holds.lift(hold.name)

    def hasten(self, account: Account, thread: int) -> bool:
        """Have a held account tried at once. If that fails, this thread is told again."""
        held = list(filter(None, map(self._store.holds.all().get, account)))
        for hold in held:
            others = tuple(each for each in hold.told if not each.startswith(f"{thread} "))
            self._store.holds.put(replace(hold, until=time.time(), told=others))
        return bool(held)

    def _tell(self, hold: Hold, message: Message, agent: str) -> Hold:
        """Each person hears of a hold once in each thread that it keeps waiting."""
        if (reader := f"{message.thread_id} {message.author}") not in hold.told:
            hold = replace(hold, told=(*hold.told, reader))
            with self._store.transaction():
                self._store.holds.put(hold)
                text = f"Your mail is kept and has to wait. {hold.reason}"
                self._writer.notice(message, text, agent=agent)
            self._store.bell.ring()
        return hold
