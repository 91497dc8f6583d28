"""Runs one turn on any back end, and gathers its events into `Progress` and an `Outcome`."""

import asyncio
from dataclasses import astuple
from typing import Any

from mailgate.agents import events
from mailgate.agents.answer import Answer
from mailgate.agents.base import AgentProcess, Failure, Gauge, Outcome, Progress, TurnSpec, Usage
from mailgate.agents.events import Mark
from mailgate.agents.files import remove_temp
from mailgate.agents.registry import backend


async def run_turn(spec: TurnSpec) -> Outcome:
    """Run a turn to its end. Raises Failure. Cancelling it ends all of the turn's processes."""
    try:
        return await _attempt(spec)
    except events.Restart:
        return await _attempt(spec)
    finally:
        await asyncio.shield(asyncio.to_thread(remove_temp, spec.scratch))


async def _attempt(spec: TurnSpec) -> Outcome:
    chosen = backend(spec.agent.backend)
    async with chosen.start(spec) as process:
        try:
            await process.send(spec.prompt)
            outcome = await _follow(process, spec.progress)
        finally:
            spec.progress.process = None
        # An agent that is held to reading can change nothing while it exits.
        only_reads = chosen.capabilities.confines and not spec.agent.writes
        if not outcome.request and (only_reads or await process.leave_directory()):
            spec.progress.on_outcome(outcome)
        await process.close()
    return outcome


async def _follow(process: AgentProcess, progress: Progress) -> Outcome:
    answer, acted = Answer(), False
    async for event in process.events():
        progress.on_event(event)
        match event:
            case Mark.HEARD:
                progress.heard, progress.process = True, process
            case Mark.PROMPT_DROPPED:
                progress.heard = False
            case Mark.ACTED:
                acted = True
            case Mark.PARAGRAPH_ENDED:
                answer.end_paragraph()
            case events.Text(text):
                answer.add(text)
            case events.Commentary(text):
                answer.add_commentary(text)
            case events.Retracted(text):
                answer.retract(text)
            case events.Activity(text):
                progress.activity = text
            case events.CallStarted(_, _, tool, subject):
                progress.activity = f"{tool} {subject}"
            case events.Tasks(tasks):
                progress.tasks = tasks
            case Gauge(name):
                progress.gauges[name] = event
            case events.Steered(key):
                progress.steered.append(key)
            case Usage():
                progress.usage = Usage(*map(_add, astuple(progress.usage), astuple(event)))
            case events.Finished(request, denied, files, notes):
                return Outcome(answer.text, request, tuple(dict.fromkeys(denied)), files, notes)
        progress.said = answer.text
        progress.worked = acted or bool(progress.said)
    raise Failure("The agent ended without an answer.")


def _add(total: Any, more: Any) -> Any:
    """Add to one figure of a `Usage`. `more` is negative where it corrects a rounded figure."""
    return total if more is None else max((total or 0) + more, 0)
