"""`@coder then @reviewer`: each agent's job is queued when the one before it has answered.

So a request pauses the chain, and a failure or `/stop` ends it, with no state of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mailgate.gateway.work import jobs
from mailgate.store.jobs import Executor, Job
from mailgate.store.messages import Message
from mailgate.store.store import Store
from mailgate.store.turns import Turn


@dataclass(frozen=True)
class Step:
    mail: Message
    agent: str
    after: Job


def next_steps(store: Store, turn: Turn, batch: Sequence[Job]) -> Iterator[Step]:
    """What follows a turn's answer. Its mail may have been taken before a request."""
    earlier = (job for each in store.turns.with_lead(turn) for job in store.jobs.of_turn(each.id))
    for job in {job.id: job for job in (*earlier, *batch) if job.agent == turn.agent}.values():
        mail = store.messages.get(job.message_id)
        taken = store.jobs.of_message(mail.id) if mail.intent.chain else []
        if 0 < len(taken) < len(mail.intent.chain) and taken[-1].id == job.id:
            yield Step(mail, mail.intent.chain[len(taken)], job)


def take(store: Store, step: Step) -> None:
    jobs.queue(store, step.mail, Executor.AGENT, step.agent, parent=step.after.id)
