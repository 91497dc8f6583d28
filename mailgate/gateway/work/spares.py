"""Processes that wait for the reply that is likely to follow an answer.

Each keeps its tag in its scratch directory, by which a start after a crash finds and ends it.
"""

import asyncio
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from mailgate.agents.base import Failure, TurnSpec
from mailgate.agents.files import remove_temp
from mailgate.agents.registry import backend
from mailgate.agents.spare import Spare
from mailgate.config.home import Home
from mailgate.config.settings import Settings

log = structlog.get_logger()

LIFETIME = 600  # seconds
_TAG = "spare-tag"

Key = tuple[int, str]  # a thread and an agent


@dataclass
class _Waiting:
    spec: TurnSpec
    settings: Settings  # with which it was started
    task: "asyncio.Task[Spare | None]" = field(init=False)
    over: asyncio.Event = field(default_factory=asyncio.Event)
    taken: bool = False


class Spares:
    def __init__(self) -> None:
        self._waiting: dict[Key, _Waiting] = {}  # the oldest first

    def start(self, key: Key, spec: TurnSpec, settings: Settings) -> None:
        """Start one for a session that has none. It displaces the oldest."""
        if key in self._waiting or not settings.spare_processes:
            return
        others = [each for each in self._waiting.values() if not each.over.is_set()]
        displaced = others[: max(len(others) + 1 - settings.spare_processes, 0)]
        for each in displaced:
            each.over.set()
        leaving = [each.task for each in self._waiting.values() if each.over.is_set()]
        waiting = self._waiting[key] = _Waiting(spec, settings)
        waiting.task = asyncio.create_task(self._keep(key, waiting, leaving))

    def process_tag(self, key: Key) -> str | None:
        """The tag that the session's next turn must have, if it is to use the spare."""
        return self._waiting[key].spec.process_tag if key in self._waiting else None

    async def take(self, key: Key) -> Spare | None:
        """The session's spare, which the caller must close. Its directories are then free."""
        if (waiting := self._waiting.get(key)) is None:
            return None
        waiting.taken = not waiting.over.is_set()
        waiting.over.set()
        return await waiting.task

    def drop(self, is_stale: Callable[[int, Settings], bool]) -> None:
        """End those of which this holds, given their thread and settings."""
        for (thread, _), waiting in self._waiting.items():
            if is_stale(thread, waiting.settings):
                waiting.over.set()

    async def stop(self) -> None:
        self.drop(lambda thread, settings: True)
        await asyncio.gather(*(each.task for each in self._waiting.values()))

    async def _keep(
        self, key: Key, waiting: _Waiting, leaving: "list[asyncio.Task[Spare | None]]"
    ) -> Spare | None:
        spec, spare = waiting.spec, None
        try:
            if leaving:
                await asyncio.wait(leaving)
            if (prestart := backend(spec.agent.backend).prestart) and not waiting.over.is_set():
                spec.scratch.mkdir(parents=True, exist_ok=True)
                (spec.scratch / _TAG).write_text(spec.process_tag)
                spare = await prestart(spec)
                with suppress(TimeoutError):
                    await asyncio.wait_for(waiting.over.wait(), LIFETIME)
        except (Failure, OSError) as error:  # the turn itself will meet it, and report it
            log.debug("no spare process", cause=str(error))
        except Exception:
            log.exception("starting a spare process broke")
        waiting.over.set()
        if not (spare and waiting.taken):
            if spare:
                await spare.aclose()
            await asyncio.to_thread(remove_scratch, spec.scratch)
            spare = None
        del self._waiting[key]
        return spare


def remove_scratch(scratch: Path) -> None:
    """Blocks."""
    shutil.rmtree(scratch, ignore_errors=True)
    remove_temp(scratch)


def left_over(home: Home) -> set[str]:
    """The tags of the spares that the last run of the gateway had."""
    return {file.read_text() for file in home.scratch.glob(f"*/{_TAG}")} - {""}
