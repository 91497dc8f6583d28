"""Actions: the commands that take time, such as `/merge`, and so run as jobs.

Unlike a turn, an action that a crash cuts off is carried out again at the next start. Each knows
what it had done by then, so nothing happens twice and its reply is true.
"""

import asyncio
from dataclasses import replace
from functools import partial

import structlog

from mailgate.gateway.formatting import duration
from mailgate.gateway.outbound.answers import WORDS_BELOW
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Config
from mailgate.gateway.work import jobs
from mailgate.gateway.work.actions import (
    branch,
    choices,
    diff,
    discard,
    fork,
    merge,
    pull_request,
    undo,
)
from mailgate.gateway.work.actions.base import Action, Result
from mailgate.gateway.worker import until_stored
from mailgate.mail.model import Content, Verbatim
from mailgate.store.jobs import Job, JobState
from mailgate.store.store import Store

log = structlog.get_logger()

MAX_SECONDS = 15 * 60

ACTIONS = {
    "/undo": undo.COMMAND,
    "/diff": diff.COMMAND,
    "/branch": branch.COMMAND,
    "/pr": pull_request.COMMAND,
    "/merge": merge.COMMAND,
    "/discard": discard.COMMAND,
    "/fork": fork.COMMAND,
    "/model": choices.MODEL,
    "/effort": choices.EFFORT,
}


async def carry_out(store: Store, config: Config, job: Job) -> None:
    """Run an action's job, which is in the state `running`, to its end."""
    mail, writer = store.messages.get(job.message_id), Writer(store, config)

    async def close(result: Result) -> None:
        content = result.content
        if mail.intent.has_prompt and not result.runs_words:
            content = replace(content, footer=(*content.footer, WORDS_BELOW))
        draft = await writer.draft(mail, content, **result.fields)
        with store.transaction():
            writer.post(draft)
            jobs.end(store, job, JobState.FAILED if content.kind == "failure" else JobState.DONE)
            result.also()
            for agent in mail.agents if mail.intent.has_prompt and result.runs_words else ():
                jobs.queue_for(store, config.settings, mail, agent, parent=job.id)

    async def fail(error: Exception) -> None:
        text = f"`{job.agent}` met a fault in mailgate, and may be half done. Its log has more."
        with store.transaction():
            writer.notice(mail, text, Verbatim("Details", repr(error)), kind="failure")
            jobs.end(store, job, JobState.FAILED)

    try:
        result = await _within_time_limit(Action(store, config, job, mail))
        await until_stored(partial(close, result))
    except Exception as error:
        log.exception("an action broke", command=job.agent)
        await until_stored(partial(fail, error))
    else:
        result.afterwards()


async def _within_time_limit(action: Action) -> Result:
    name = action.job.agent
    try:
        async with asyncio.timeout(MAX_SECONDS) as limit:
            return await ACTIONS[name].run(action)
    except TimeoutError:
        if not limit.expired():
            raise
    action.abandoned.set()
    log.warning("an action timed out", command=name)
    text = f"`{name}` did not end within {duration(MAX_SECONDS)}, and may be half done. "
    return Result(Content("failure", text + "Check the project's disk, then send it again."))
