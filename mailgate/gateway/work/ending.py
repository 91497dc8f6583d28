"""What is known of a turn once its agent has ended. `closer` stores it."""

from dataclasses import dataclass, field

from mailgate.agents.base import Failure, FollowUp, Outcome, RequestKind, Unavailable, Usage
from mailgate.gateway.work.attempts import Stopped
from mailgate.store.sessions import Session
from mailgate.store.turns import TurnOutcome


@dataclass(frozen=True)
class Ending:
    result: Outcome | Failure
    session: Session  # that the next turn goes on with
    access: str = ""
    usage: Usage = field(default_factory=Usage)
    seconds: float | None = None  # not known after a crash
    worked: bool = True  # the turn may have had effects
    said: str = ""  # by an agent that then failed
    notes: tuple[str, ...] = ()
    follow_up: FollowUp | None = None

    @property
    def outcome(self) -> TurnOutcome:
        if isinstance(self.result, Outcome):
            if (request := self.result.request) is None:
                return TurnOutcome.ANSWERED
            return TurnOutcome.CONSULTED if request.kind == RequestKind.AGENT else TurnOutcome.ASKED
        if isinstance(self.result, Unavailable):
            return TurnOutcome.HELD
        return TurnOutcome.STOPPED if isinstance(self.result, Stopped) else TurnOutcome.FAILED
