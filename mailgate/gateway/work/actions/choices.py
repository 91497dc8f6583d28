"""`/model` and `/effort`: a thread's own choice for its agent, over that of the config."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from mailgate.agents.base import Failure, Model
from mailgate.agents.registry import backend
from mailgate.config.settings import Agent
from mailgate.gateway.work.actions.base import Action, Result, SlowCommand
from mailgate.gateway.work.directories import agent_in
from mailgate.mail.model import Content
from mailgate.store.sessions import Session

LISTING_SECONDS = 60


class _Refused(Exception):
    """The text is for the sender."""


async def _choose(action: Action) -> Result:
    store, lines, chosen = action.store, [], []
    for name in action.mail.agents:
        try:
            session, line = await _for_agent(action, name)
            chosen.append(session)
        except _Refused as refusal:
            line = str(refusal)
        lines.append(line)
    content = Content("notice", "\n\n".join(lines) or "Send this to an agent.")
    return Result(
        content,
        runs_words=len(chosen) == len(lines),
        also=lambda: [store.sessions.save(session) for session in chosen],
    )


async def _for_agent(action: Action, name: str) -> tuple[Session, str]:
    store, settings, thread = action.store, action.config.settings, action.job.thread_id
    agent, wanted = agent_in(store, settings, thread, name), action.mail.intent.argument.lower()
    if agent is None:
        raise _Refused(f"**{name}** is no configured agent. Set that in its terminal.")
    if (ask := backend(agent.backend).models) is None:
        raise _Refused(f"The {agent.backend} back end of **{name}** has no `{action.job.agent}`.")
    try:
        models = await asyncio.wait_for(ask(agent, settings.secret_variables()), LISTING_SECONDS)
    except (Failure, TimeoutError) as error:
        cause = f"{error.cause} {error.advice}" if isinstance(error, Failure) else "It timed out."
        raise _Refused(f"The models of **{name}** could not be listed. {cause}") from None
    session = store.sessions.get(thread, name)
    if session is None or session.backend != agent.backend:
        session = Session(
            session.id if session else 0, thread, name, agent.backend, "", time.time()
        )
    if action.job.agent == "/effort":
        efforts = _efforts(agent, models)
        effort = _one_of(wanted, efforts, f"**{name}** has the effort {agent.effort or 'default'}.")
        return replace(session, effort=effort), f"**{name}** now has the effort {effort} here."
    # The config may name a model that the program does not list, such as a proxy's.
    configured = [each.model for each in settings.agents.values() if each.backend == agent.backend]
    names = list(dict.fromkeys(filter(None, (*(each.name for each in models), *configured))))
    model = wanted if wanted and any(wanted == each.full_name for each in models) else ""
    model = model or _one_of(
        wanted, names, f"**{name}** uses {agent.model or 'the default model'}."
    )
    efforts = _efforts(agent.model_copy(update={"model": model}), models)
    session = replace(
        session, model=model, effort=session.effort if session.effort in efforts else None
    )
    return session, f"**{name}** now uses {model} in this thread."


def _efforts(agent: Agent, models: Sequence[Model]) -> Sequence[str]:
    named = (each for each in models if agent.model in (each.name, each.full_name))
    found = next(named, None) or next((each for each in models if each.is_default), None)
    return found.efforts if found else ()


def _one_of(wanted: str, valid: Sequence[str], now: str) -> str:
    for name in valid:
        if name.lower() == wanted:
            return name
    listed = ", ".join(f"`{name}`" for name in valid)
    opening = f"`{wanted}` is no choice, so nothing has changed. " if wanted else ""
    raise _Refused(f"{opening}{now} {f'Choose from {listed}.' if valid else 'There is no choice.'}")


_NAME = r"[\w.:/@\[\]-]+( [\d.]+)?"
MODEL = SlowCommand(_choose, "with a name, changes the thread's model.", _NAME)
EFFORT = SlowCommand(_choose, "with a level, changes how hard the model thinks.", _NAME)
