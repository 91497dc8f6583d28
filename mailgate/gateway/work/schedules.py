"""The life of a schedule: setting one up, keeping it in step with the config, and pausing it.

Call these functions within a transaction. `timer` starts the runs.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

from mailgate.agents.base import FollowUp
from mailgate.agents.delegation import schedule_from
from mailgate.config.schedules import Schedule, spoken
from mailgate.config.settings import Settings
from mailgate.gateway.formatting import clock
from mailgate.gateway.settings import Config
from mailgate.store.approvals import Approval
from mailgate.store.schedules import Source, StoredSchedule
from mailgate.store.store import Store
from mailgate.store.turns import Turn
from mailgate.transports.registry import away_transport

MAX_FAILURES = 3  # in a row, after which it is paused
MAX_FOLLOW_UPS = 10  # in a row, with no mail from a person between them
MAX_BY_MAIL = 100


def definition_of(stored: StoredSchedule) -> Schedule:
    """Not for a follow-up, which has no `cron`."""
    return Schedule.model_construct(**stored.definition)


def next_due(schedule: Schedule) -> float:
    return next(schedule.times(time.time())).timestamp()


def follow_config(store: Store, config: Config) -> None:
    """Add, change and remove the config's schedules. One whose times are unchanged stays due."""
    known = {each.name: each for each in store.schedules.all()}
    settings, transport = config.settings, away_transport(config.settings)
    for name, schedule in settings.schedules.items():
        owner = config.addressing[transport].senders[0]
        old, definition = known.pop(name, None), schedule.model_dump()
        if old and old.source is not Source.CONFIG:  # the config has taken its name
            store.schedules.update(old, name=_free_name(store, settings, name))
            old = None
        if old is None:
            new = StoredSchedule(
                0, name, Source.CONFIG, definition, owner, transport, next_due(schedule)
            )
            store.schedules.add(replace(new, files=files_of(settings, schedule)))
        elif (old.definition, old.owner, old.transport) != (definition, owner, transport):
            same_times = all(old.definition[key] == definition[key] for key in ("cron", "timezone"))
            due_at = old.due_at if same_times else next_due(schedule)
            store.schedules.update(
                old, definition=definition, owner=owner, transport=transport, due_at=due_at
            )
            if any(old.definition[key] != definition[key] for key in ("command", "agent")):
                store.schedules.update(old, files=files_of(settings, schedule))
    for gone in known.values():
        if gone.source is Source.CONFIG:
            store.schedules.remove(gone)


def set_up(store: Store, settings: Settings, request: Approval) -> str:
    """Store the schedule that a request has shown. Returns what its agent is told."""
    if sum(each.source is Source.MAIL for each in store.schedules.all()) >= MAX_BY_MAIL:
        return f"Not set up: there are {MAX_BY_MAIL} schedules already. `/schedules` deletes them."
    thread, given = store.threads.get(request.thread_id), request.call["input"]
    schedule = schedule_from(given, ".".join(filter(None, (request.agent, thread.project))))
    name = _free_name(store, settings, str(given.get("name") or schedule.prompt))
    where = (
        request.requester,
        thread.transport,
        next_due(schedule),
        request.access,
        thread.workdir,
    )
    store.schedules.add(StoredSchedule(0, name, Source.MAIL, schedule.model_dump(), *where))
    return f"The sender has approved it, and the schedule {name} is set up. `/schedules` lists it."


def _free_name(store: Store, settings: Settings, wanted: str) -> str:
    base = "-".join(re.findall(r"[^\W_]+", wanted.lower())[:4])[:26].strip("-") or "schedule"
    names = (f"{base}-{number}" if number > 1 else base for number in count(1))
    return next(n for n in names if n not in settings.schedules and not store.schedules.named(n))


def add_follow_up(store: Store, turn: Turn, owner: str, follow_up: FollowUp) -> None:
    """An agent has one at most in a thread, so this replaces any other."""
    name = f"thread-{turn.thread_id}.{turn.agent}"  # the dot keeps it apart from all other names
    if earlier := store.schedules.named(name):
        store.schedules.remove(earlier)
    definition = {"agent": turn.agent, "prompt": follow_up.prompt}
    transport, due_at = store.threads.get(turn.thread_id).transport, follow_up_time(follow_up)
    new = StoredSchedule(
        0, name, Source.FOLLOW_UP, definition, owner, transport, due_at, thread_id=turn.thread_id
    )
    store.schedules.add(new)


def follow_up_time(follow_up: FollowUp) -> float:
    return time.time() + follow_up.minutes * 60


def cancel_follow_ups(store: Store, thread: int) -> list[str]:
    """Returns the agents whose they were."""
    found = [each for each in store.schedules.of_thread(thread) if each.source is Source.FOLLOW_UP]
    for each in found:
        store.schedules.remove(each)
    return [each.definition["agent"] for each in found]


def no_follow_up(store: Store, thread: int) -> str:
    """Why an agent may not have another; empty if it may."""
    latest = takewhile(lambda each: not each.arrival_id, store.messages.newest_first(thread))
    if sum(not each.is_ours for each in latest) < MAX_FOLLOW_UPS:
        return ""
    return f"You have had {MAX_FOLLOW_UPS} follow-ups in a row. Tell the sender where things stand."


def of_run(store: Store, thread: int) -> StoredSchedule | None:
    """The schedule of which a thread is the last run."""
    found = store.schedules.of_thread(thread)
    return next((each for each in found if each.source is not Source.FOLLOW_UP), None)


def pause_notice(stored: StoredSchedule | None) -> Iterator[str]:
    """For the mail about a run that has failed, before that is counted."""
    if stored and stored.failures + 1 >= MAX_FAILURES and not stored.paused:
        yield (
            f"The schedule {stored.name} has failed {MAX_FAILURES} times in a row, and is paused. "
            "Reply /schedules to resume it."
        )


def note_run(store: Store, stored: StoredSchedule | None, *, failed: bool) -> None:
    if stored and (failed or stored.failures):
        failures = stored.failures + 1 if failed else 0
        paused = stored.paused or failures >= MAX_FAILURES
        store.schedules.update(stored, failures=failures, paused=paused)


def resume(store: Store, settings: Settings, stored: StoredSchedule) -> None:
    """The runs that it has missed while paused are not made up for."""
    due_at = stored.due_at if stored.source is Source.FOLLOW_UP else next_due(definition_of(stored))
    store.schedules.update(stored, paused=False, failures=0, due_at=due_at)
    if stored.source is Source.CONFIG:
        store.schedules.update(stored, files=files_of(settings, definition_of(stored)))


def described(stored: StoredSchedule) -> list[str]:
    """A few lines on one schedule, for `/schedules` and `mailgate schedules`."""
    agent, prompt = stored.definition["agent"], stored.definition["prompt"]
    if stored.source is Source.FOLLOW_UP:
        when, state = "Once", f"Next: {clock(stored.due_at)}"
    else:
        schedule = definition_of(stored)
        when, state = (
            schedule.in_words(),
            f"Next: {spoken(next(schedule.times(stored.due_at - 1)))}",
        )
    return [f"{when}, by {agent}", "Paused" if stored.paused else state, prompt]


def directory_of(settings: Settings, schedule: Schedule) -> Path:
    """Where its `command` runs."""
    agent, _, project = schedule.agent.partition(".")
    place = settings.projects[project].path if project else settings.agents[agent].workdir
    return place or Path.home()


def files_of(settings: Settings, schedule: Schedule) -> tuple[str, ...]:
    return tuple(map(str, schedule.files(directory_of(settings, schedule))))


def protected_files(settings: Settings) -> tuple[Path, ...]:
    """The files that the schedules' commands name. Those run outside any sandbox. Blocks."""
    with_command = (each for each in settings.schedules.values() if each.command)
    return tuple(file for each in with_command for file in each.files(directory_of(settings, each)))
