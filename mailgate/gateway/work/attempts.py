"""Getting a turn its session: the one before it, or else a new one rebuilt from the thread.

No thread dies. A session that cannot go on is rebuilt at once if the back end says so, and
otherwise at the second failure in a row. Another attempt follows only while the agent has done
nothing, so no mail runs twice.
"""

from collections.abc import Awaitable, Callable
from enum import Enum, auto

from mailgate.agents.base import Failure, Outcome, Progress, SessionLost, TooLong, Unavailable
from mailgate.store.turns import TurnRecord

REBUILT = "The session could not go on, so it was rebuilt from the thread."

_FAILURES = "failures"  # among a session's totals: its failures in a row after doing some work
_MOST_FAILURES = 2


class Context(Enum):
    """How a session comes to know its thread."""

    RESUMED = auto()  # it holds the earlier mails, and is told the new ones
    WHOLE = auto()  # it is new, and is told the thread
    BRIEF = auto()  # it is new, and finds the thread in a file


class Interrupted(Failure):
    """The gateway ended the turn. That says nothing about its session."""


class Session:
    """One turn's attempts, and what the next turn is to go on from."""

    def __init__(self, record: TurnRecord, new_progress: Callable[..., Progress]) -> None:
        self._record = record
        self._new_progress = new_progress
        self.progress = new_progress(record.session, **record.memory)
        self.heard_before = record.heard_up_to  # the last message that it held, by its id
        self.told = record.heard_up_to  # and holds once it has taken the prompt
        self.rebuilt = False

    @property
    def heard_up_to(self) -> int:
        if not self.progress.session:
            return 0
        return self.told if self.progress.heard else self.heard_before

    async def run(
        self, ask: Callable[[Context], Awaitable[Outcome]], *, remembers: bool, failed_before: bool
    ) -> Outcome:
        """Call `ask` for each attempt. Raises the last attempt's Failure."""
        worn_out = self.progress.totals.get(_FAILURES, 0) >= _MOST_FAILURES
        old = None
        if self._record.session and remembers and not worn_out:
            try:
                return await self._attempt(ask, Context.RESUMED)
            except Failure as error:
                if not self._may_try_again(error, failed_before, SessionLost):
                    raise
                old = self.progress, self.heard_before, self.told
        had_session = bool(self._record.session and remembers)
        self.rebuilt = had_session and bool(self._record.heard_up_to or self._record.borrowed)
        try:
            return await self._rebuild(ask, failed_before)
        except Failure:
            if old and not self.progress.worked:  # the session was not the cause, so it is kept
                self.progress, self.heard_before, self.told = old
                self.rebuilt = False
            raise

    async def _rebuild(
        self, ask: Callable[[Context], Awaitable[Outcome]], failed_before: bool
    ) -> Outcome:
        self._start_afresh()
        try:
            return await self._attempt(ask, Context.WHOLE)
        except Failure as error:
            # The thread itself may be what the model refuses, by its length or by its words.
            if not self._may_try_again(error, failed_before, TooLong):
                raise
        self._start_afresh()
        return await self._attempt(ask, Context.BRIEF)

    def _start_afresh(self) -> None:
        self.progress = self._new_progress(None)
        self.heard_before = 0

    async def _attempt(
        self, ask: Callable[[Context], Awaitable[Outcome]], context: Context
    ) -> Outcome:
        totals = self.progress.totals
        failures = totals.pop(_FAILURES, 0)
        try:
            return await ask(context)
        except Failure as error:
            counts = error.retry and not isinstance(error, Unavailable | Interrupted)
            totals[_FAILURES] = failures + 1 if counts and self.progress.worked else failures
            raise

    def _may_try_again(self, error: Failure, failed_before: bool, known: type[Failure]) -> bool:
        if self.progress.worked or isinstance(error, Unavailable | Interrupted):
            return False
        return failed_before or isinstance(error, known | TooLong)
