"""Telling a slip such as `/mrege` from a skill's name, and from text that starts with a slash."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from mailgate.agents.registry import backend
from mailgate.gateway.settings import Config
from mailgate.store.intents import Intent, IntentKind
from mailgate.store.messages import Message
from mailgate.store.threads import Thread

LIKENESS = 0.8  # of two commands of four letters, with two of them swapped


async def with_slip_noted(
    message: Message, thread: Thread, config: Config, commands: Sequence[str]
) -> Message:
    """A near miss becomes a command that is unknown. Its argument is the one that was meant."""
    intent, typed = message.intent, f"/{message.intent.skill}"
    as_long = (name for name in commands if abs(len(name) - len(typed)) <= 1)
    near = get_close_matches(typed, list(as_long), 1, LIKENESS) if intent.stands_alone else ()
    if not near or typed in commands:
        return message
    project = config.settings.projects.get(thread.project or "")
    for name in message.agents:
        if (agent := config.settings.agents.get(name)) is None:
            return message  # a live session, whose skills are not known
        place = (
            Path(thread.workdir) if thread.workdir else project.path if project else agent.workdir
        )
        names = backend(agent.backend).skill_names
        if intent.skill in await asyncio.to_thread(names, agent, place or config.home.threads):
            return message
    return replace(message, intent=Intent(IntentKind.COMMAND, command=typed, argument=near[0]))
