"""Work on a robot's mail: when it starts, and what it may do."""

import time
from collections.abc import Sequence
from dataclasses import replace

from mailgate.agents.base import Failure
from mailgate.agents.registry import backend
from mailgate.config.settings import Agent, Settings
from mailgate.gateway.work.directories import FORK_PREFIX, Workspace
from mailgate.store.jobs import Job, Restriction
from mailgate.store.messages import Message
from mailgate.store.store import Store

LONGEST_BURST = 6  # times a trigger's `burst_seconds`, or a steady stream would never run


def burst_ends(store: Store, settings: Settings, job: Job) -> float | None:
    """Until when a robot's mail waits for more on its topic; None if it need not."""
    own, last = store.triggered.of_message(job.message_id), store.triggered.last_in(job.thread_id)
    if not (own and last and (trigger := settings.triggers.get(own.name))):
        return None
    quiet = trigger.burst_seconds
    end = min(last.taken_at + quiet, own.taken_at + LONGEST_BURST * quiet)
    return end if own.taken_at <= time.time() < end else None  # the clock may have been set back


def restricted(
    agent: Agent, restriction: Restriction, workspace: Workspace, mails: Sequence[Message]
) -> Agent:
    """An agent as it works on a robot's mail. The config may have changed since. Raises Failure."""
    if restriction is Restriction.NONE:
        return agent
    if not backend(agent.backend).capabilities.confines:
        cause = f"The {agent.backend} back end cannot hold an agent to a trigger's limits."
        raise Failure(cause, "Write to it yourself.")
    edits = agent.writes and restriction is Restriction.EDIT and workspace.worktree is not None
    for name in filter(None, (mail.intent.trigger for mail in mails)):
        if (trigger := workspace.config.settings.triggers.get(name)) is None:
            raise Failure(f"The trigger {name} is no longer in the config.", "Add it again.")
        edits = edits and trigger.access == "edit"
    return agent.model_copy(update={"access": "edit" if edits else "read", "mcp": ()})


def without_robots_subject(store: Store, settings: Settings, mail: Message) -> Message:
    """A reply repeats the subject that a robot wrote, which must not pass for its sender's.

    Clients add to a subject and cut it, so all that follows the trigger's name is left out.
    """
    robots, first = store.triggered.last_in(mail.thread_id), store.threads.subject(mail.thread_id)
    forked = (name for name in settings.triggers if first.startswith(f"{FORK_PREFIX}[{name}]"))
    if name := robots.name if robots else next(forked, None):
        own, tag, _ = mail.subject.partition(f"[{name}]")
        return replace(mail, subject=own + tag)
    return mail
