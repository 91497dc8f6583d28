"""A process that is started ahead of a likely turn, so that the turn need not wait for it."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from mailgate.agents.process import Child, spawn


class Spare:
    """`stamp` stands for all that the program has read as it started."""

    def __init__(self, child: Child, stack: AsyncExitStack, stamp: object) -> None:
        self.child, self._stack, self._stamp = child, stack, stamp

    @classmethod
    async def start(
        cls, command: Sequence[str], cwd: Path, env: Mapping[str, str], tag: str, stamp: object
    ) -> Self:
        stack = AsyncExitStack()
        child = await stack.enter_async_context(spawn(command, cwd=cwd, env=env, process_tag=tag))
        return cls(child, stack, stamp)

    def fits(self, stamp: object) -> bool:
        """Whether it still waits, and is what starting the program now would give."""
        waits = self.child.process.returncode is None and not self.child.stdin.is_closing()
        return waits and stamp == self._stamp

    async def aclose(self) -> None:
        """End it and all that it started. Calling this again does nothing."""
        await self._stack.aclose()
        self.child.stdin.close()
