"""Getting a turn its session: the one before it, or else a new one rebuilt from the thread.

No thread dies. A session that cannot go on is rebuilt at once if the back end says so, and
otherwise at the second failure in a row. Another attempt follows only while the agent has done
nothing, so no mail runs twice.
"""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace
from enum import Enum, auto

from mailgate.agents.base import Failure, Outcome, Progress, SessionLost, TooLong, Unavailable
from mailgate.store.sessions import Session

REBUILT = "The session could not go on, so it was rebuilt from the thread."

_FAILURES = "failures"  # among a session's totals: its failures in a row after doing some work
_MOST_FAILURES = 2


class Context(Enum):
    """How a session comes to know its thread."""

    RESUMED = auto()  # it holds the earlier mails, and is told the new ones
    WHOLE = auto()  # it is new, and is told the thread
    BRIEF = auto()  # it is new, and finds the thread in a file


class CutShort(Failure):
    """The gateway ended the turn. That says nothing about its session."""


class Stopped(CutShort):
    """By `/stop`."""


def cut_off(how: str) -> CutShort:
    return CutShort(
        f"The turn was interrupted: the gateway {how} while it ran.",
        "Its processes have been ended. It may have done part of its work.",
    )


class Attempts:
    """One turn's attempts, and the session that they leave."""

    def __init__(self, session: Session, new_progress: Callable[..., Progress]) -> None:
        self._session = session
        self._new_progress = new_progress
        self.progress = new_progress(session.program_id, **deepcopy(session.memory))
        self.heard_before = session.heard_up_to  # the last message that it held, by its id
        self.prompted_up_to = session.heard_up_to  # and holds once it has taken the prompt
        self.rebuilt = False

    def session_after(self, session: Session) -> Session:
        """The stored session, brought up to date with how far the last attempt got."""
        progress, before = self.progress, self._session
        # A fork that came to nothing is to be made again.
        must_fork = before.must_fork and progress.session in (None, before.program_id)
        heard = self.prompted_up_to if progress.heard else self.heard_before
        return replace(
            session,
            program_id=before.program_id if must_fork else progress.session,
            must_fork=must_fork,
            heard_up_to=heard if progress.session else 0,
            memory={"totals": progress.totals, "bookmarks": progress.bookmarks},
        )

    async def run(
        self, ask: Callable[[Context], Awaitable[Outcome]], *, remembers: bool, failed_before: bool
    ) -> Outcome:
        """Call `ask` for each attempt. Raises the last attempt's Failure."""
        worn_out = self.progress.totals.get(_FAILURES, 0) >= _MOST_FAILURES
        old = None
        if self._session.program_id and remembers and not worn_out:
            try:
                return await self._attempt(ask, Context.RESUMED)
            except Failure as error:
                if not self._may_try_again(error, failed_before, SessionLost):
                    raise
                old = self.progress, self.heard_before, self.prompted_up_to
        had_session = bool(self._session.program_id and remembers)
        self.rebuilt = had_session and bool(self._session.heard_up_to or self._session.must_fork)
        try:
            return await self._rebuild(ask, failed_before)
        except Failure:
            if old and not self.progress.worked:  # the session was not the cause, so it is kept
                self.progress, self.heard_before, self.prompted_up_to = old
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
            counts = error.retry and not isinstance(error, Unavailable | CutShort)
            totals[_FAILURES] = failures + 1 if counts and self.progress.worked else failures
            raise

    def _may_try_again(self, error: Failure, failed_before: bool, known: type[Failure]) -> bool:
        if self.progress.worked or isinstance(error, Unavailable | CutShort):
            return False
        return failed_before or isinstance(error, known | TooLong)
