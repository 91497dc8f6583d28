"""What ends a turn before its agent does: `/stop`, a shutdown, its timeout and the budgets."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from mailgate.agents.base import Failure
from mailgate.config.settings import Agent
from mailgate.gateway.formatting import duration
from mailgate.gateway.work.attempts import Attempts, CutShort, Stopped, cut_off
from mailgate.gateway.work.blockers import Situation
from mailgate.store.messages import Message
from mailgate.store.turns import Turn

Result = TypeVar("Result")

TICK = 1  # seconds
LEAST_BUDGET = 0.0001  # US dollars; to an agent program, none at all would mean no limit


class Limits:
    def __init__(
        self, turn: Turn, attempts: Attempts, scratch: Path, situation_now: Callable[[], Situation]
    ) -> None:
        self._turn, self._attempts, self._scratch = turn, attempts, scratch
        self._situation_now = situation_now
        # Its result is the `/stop` mail, or None for a shutdown.
        self.halt: asyncio.Future[Message | None] = asyncio.Future()

    @property
    def stop_mail(self) -> Message | None:
        return self.halt.result() if self.halt.done() else None

    def budget(self) -> float | None:
        """US dollars that the turn may spend."""
        now = self._situation_now()
        unattended = now.unattended_left if self._turn.unattended else None
        # All the turns behind one answer share its budget.
        spent = sum(each.cost or 0 for each in now.store.turns.unmailed(self._turn.lead))
        for_mail = now.config.settings.budget.turn
        limits = (for_mail and for_mail - spent, now.budget_left, unattended)
        return min((max(each, LEAST_BUDGET) for each in limits if each is not None), default=None)

    async def run(self, work: Coroutine[Any, Any, Result], agent: Agent) -> Result:
        """Run until done, stopped or out of time. Ticks are counted, so a laptop's sleep is not."""
        task = asyncio.create_task(work)
        left = agent.timeout
        while left > 0 and not (task.done() or self.halt.done() or self._overspent()):
            waited: list[asyncio.Future[Any]] = [task, self.halt]
            await asyncio.wait(waited, timeout=min(left, TICK), return_when="FIRST_COMPLETED")
            left -= TICK
            with suppress(OSError):  # after a crash, this tells how long the turn was watched
                os.utime(self._scratch)
        if task.done():
            return task.result()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        if self.halt.done():
            raise Stopped("") if self.stop_mail else cut_off("was shut down")
        if left > 0:
            key = self._overspent() or "budget.day"
            raise CutShort("The turn was stopped at the day's budget.", f"Raise `{key}`.")
        # A session that hangs before the model has answered may be beyond repair.
        kind = CutShort if self._attempts.progress.worked else Failure
        raise kind(
            f"It timed out after {duration(agent.timeout)}. Its processes have been ended.",
            f"For longer work, raise `timeout` under `[agents.{self._turn.agent}]`.",
        )

    def _overspent(self) -> str | None:
        """The key of a daily budget that this and parallel turns have used up, if there is one."""
        if not self._attempts.progress.usage.cost:
            return None
        now = self._situation_now()
        if (now.budget_left or 0) < 0:
            return "budget.day"
        return "budget.unattended" if self._turn.unattended and now.unattended_left < 0 else None
