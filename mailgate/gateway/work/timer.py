"""Starting the schedules that are due.

One transaction stores a run's job and the next time, which is counted from now. So a run is never
doubled, and all those that were missed come to one.
"""

import asyncio
import time
from dataclasses import replace
from hashlib import sha256

import structlog

from mailgate.agents.base import Failure
from mailgate.agents.process import end_processes, environment, spawn
from mailgate.config.schedules import Schedule
from mailgate.config.settings import Settings, is_within
from mailgate.gateway.outbound.reply import Writer, first_mail
from mailgate.gateway.redaction import Redactor
from mailgate.gateway.settings import Config, ConfigFile
from mailgate.gateway.work import jobs, schedules
from mailgate.gateway.worker import LONGEST_WAIT, until_stored
from mailgate.store.intents import Intent
from mailgate.store.jobs import Executor, Origin, Restriction
from mailgate.store.messages import Message
from mailgate.store.notify import Topic
from mailgate.store.schedules import Source, StoredSchedule
from mailgate.store.store import Store
from mailgate.store.threads import new_thread

log = structlog.get_logger()

RECHECK_SECONDS = 5  # while a run waits for the last one to end
MAX_OUTPUT = 30_000  # bytes, from the end of a command's
MAX_COMMANDS = 4  # at once


class Timer:
    def __init__(self, store: Store, config_file: ConfigFile) -> None:
        self._store, self._config_file = store, config_file
        self._followed: Settings | None = None
        self._commands: dict[int, asyncio.Task[None]] = {}  # by schedule

    async def work(self) -> float:
        store, config = self._store, self._config_file.current()
        if config.settings is not self._followed:
            with store.transaction():
                schedules.follow_config(store, config)
            self._followed = config.settings
        now, wait = time.time(), float(LONGEST_WAIT)
        for stored in store.schedules.due(now):
            if stored.id in self._commands or self._is_busy(stored):
                wait = RECHECK_SECONDS
            elif not stored.definition.get("command") or _new_files(config, stored):
                self._start(config, stored)
            elif len(self._commands) < MAX_COMMANDS:
                self._commands[stored.id] = asyncio.create_task(self._check(config, stored))
        return min(wait, (store.schedules.next_due(now) or now + wait) - time.time())

    async def stop(self) -> None:
        """A command that is cut off is still due, and so runs again at the next start."""
        tasks = list(self._commands.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _is_busy(self, stored: StoredSchedule) -> bool:
        """Whether its last run, or a follow-up's thread, has work left or a request open."""
        store, thread = self._store, stored.thread_id
        return bool(
            thread and (store.jobs.unfinished_in(thread) or store.approvals.open_in(thread))
        )

    async def _check(self, config: Config, stored: StoredSchedule) -> None:
        """Run the schedule's command, and the agent only if that has something to say."""

        async def conclude() -> None:
            if (now := self._store.schedules.named(stored.name)) is None:
                return
            if output:
                self._start(self._config_file.current(), now, output)
            else:
                self._advance(now)

        try:
            output = await _output_of(config, stored.name, schedules.definition_of(stored))
            await until_stored(conclude)
        finally:
            del self._commands[stored.id]
            self._store.notifier.notify(Topic.SCHEDULES)

    def _advance(self, stored: StoredSchedule, **columns: object) -> None:
        due_at = schedules.next_due(schedules.definition_of(stored))
        self._store.schedules.update(stored, due_at=due_at, run_now=False, **columns)

    def _start(self, config: Config, stored: StoredSchedule, output: str = "") -> None:
        store = self._store
        name, _, project = stored.definition["agent"].partition(".")
        with store.transaction():
            if stored.source is Source.FOLLOW_UP:
                store.schedules.remove(stored)
                mail = self._follow_up(stored, name)
            else:
                thread = new_thread(stored.transport, project or None, stored.workdir)
                mail = first_mail(store.threads.save(thread), stored.name, stored.owner, name)
                mail = replace(mail, forwarded=output)
                self._advance(stored, thread_id=mail.thread_id)
            intent = Intent(has_prompt=True)
            mail = store.messages.add(
                replace(mail, text=stored.definition["prompt"], intent=intent)
            )
            if objection := _objection(config, stored, name, command_ran=bool(output)):
                store.schedules.update(stored, paused=True)
                text = f"The schedule `{stored.name}` has not run, and is paused: {objection}."
                Writer(store, config).notice(mail, text)
            else:
                # A robot's mail may have reached a follow-up's session since it was set.
                turns = store.turns.of_thread(mail.thread_id)
                limit = turns[-1].restriction if turns else Restriction.NONE
                jobs.queue(
                    store, mail, Executor.AGENT, name, origin=Origin.SCHEDULE, restriction=limit
                )
        log.info("schedule is due", schedule=stored.name, thread=mail.thread_id)

    def _follow_up(self, stored: StoredSchedule, agent: str) -> Message:
        """Its answer follows the last mail that its owner wrote in the thread."""
        store, thread = self._store, self._store.threads.get(stored.thread_id or 0)
        own = (m for m in store.messages.newest_first(thread.id) if m.author == stored.owner)
        last = next((each for each in own if each.header_id), None)
        mail = first_mail(thread, store.threads.subject(thread.id), stored.owner, agent)
        return replace(mail, parent_id=last.id if last else None)


def _new_files(config: Config, stored: StoredSchedule) -> list[str]:
    """Files that its command names, and that an agent may have made.

    A sandbox can keep an agent from changing a script only once that exists.
    """
    if stored.source is not Source.CONFIG:
        return []
    named = schedules.files_of(config.settings, schedules.definition_of(stored))
    has_editor = any(agent.access == "edit" for agent in config.settings.agents.values())
    return [file for file in named if has_editor and file not in stored.files]


def _objection(config: Config, stored: StoredSchedule, name: str, *, command_ran: bool) -> str:
    """What has changed since its owner approved it."""
    agent, addressing = config.settings.agents.get(name), config.addressing.get(stored.transport)
    if not (addressing and addressing.person(stored.owner)):
        return f"{stored.owner} is no longer an allowed sender"
    if not command_ran and (new := _new_files(config, stored)):
        return (
            f"its command runs outside the sandbox, and names `{new[0]}`, which is new. "
            f"If that file is yours, reply `/schedules resume {stored.name}`"
        )
    if agent and stored.access and not is_within(agent.access, stored.access):
        return (
            f"you approved it with {stored.access} access, and {name} now has {agent.access}. "
            "Delete it with `/schedules`, and ask for it again"
        )
    return ""


async def _output_of(config: Config, name: str, schedule: Schedule) -> str:
    """What a schedule's command has printed, and how it failed; empty if all is quiet."""
    settings, output, status = config.settings, b"", ""
    tag = sha256(f"{config.home.path} {name}".encode()).hexdigest()
    timeout = settings.agents[schedule.agent.partition(".")[0]].timeout
    shell = ["sh", "-c", f"exec 2>&1\n{schedule.command}"]
    cwd, env = (
        schedules.directory_of(settings, schedule),
        environment(withheld=settings.secret_variables()),
    )
    await end_processes({tag})  # of a run that a crash has cut off
    try:
        async with (
            asyncio.timeout(timeout),
            spawn(shell, cwd=cwd, env=env, process_tag=tag) as child,
        ):
            child.stdin.close()
            while chunk := await child.stdout.read(65536):
                output = (output + chunk)[-MAX_OUTPUT:]
            if code := await child.status():
                status = f"[It ended with status {code}.]"
    except TimeoutError:
        status = f"[It was ended after {timeout:g} seconds.]"
    except Failure:
        status = f"[It could not be started in {cwd}.]"
    text = f"{output.decode(errors='replace').strip()}\n{status}".strip()
    return Redactor(config)(f"$ {schedule.command}\n{text}") if text else ""
