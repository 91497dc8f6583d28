"""Running one turn on whichever back end its agent has."""

from mailgate.agents.base import Outcome, TurnSpec
from mailgate.agents.registry import backend


async def run_turn(spec: TurnSpec) -> Outcome:
    """Raises Failure. Cancelling it ends all of the turn's processes."""
    return await backend(spec.agent.backend).run(spec)
