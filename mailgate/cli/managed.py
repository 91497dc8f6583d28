"""The foreground half of `mailgate cursor`: one ACP session, prompted by mail and the keyboard."""

import asyncio
import fcntl
import hashlib
import signal
import sys
import threading
from pathlib import Path

from mailgate.agents import terminals
from mailgate.agents.acp.managed import Managed
from mailgate.agents.acp.session import Rejected
from mailgate.agents.base import Failure, Unavailable
from mailgate.cli.common import fail, note
from mailgate.gateway.api import live
from mailgate.gateway.api.client import Client
from mailgate.mail.sanitize import sanitize


class _Keyboard:
    """A typed line answers the open question if there is one, and is a prompt otherwise."""

    def __init__(self) -> None:
        self.prompts: asyncio.Queue[str] = asyncio.Queue()
        self._answer: asyncio.Future[str] | None = None
        loop = asyncio.get_running_loop()

        def read() -> None:
            for line in open(sys.stdin.fileno(), "rb", buffering=0, closefd=False):  # noqa: SIM115
                loop.call_soon_threadsafe(self._typed, line.decode(errors="replace").strip())

        threading.Thread(target=read, daemon=True).start()

    def _typed(self, line: str) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(line)
        elif line:
            self.prompts.put_nowait(line)

    async def permits(self, call: str) -> bool:
        if not sys.stdin.isatty():
            note(f"Refused, since there is no terminal to ask at: {call}")
            return False
        note(f"\nAllow this once? [y/N] {call}")
        self._answer = asyncio.get_running_loop().create_future()
        return (await self._answer).lower() in ("y", "yes")


async def attend(client: Client, name: str, command: list[str]) -> None:
    workspace, keyboard = Path.cwd(), _Keyboard()
    key = hashlib.sha256(bytes(workspace)).hexdigest()[:16]
    terminal = terminals.managed(workspace)
    signalled: set[tuple[int, float | None]] = set()

    def show(text: str) -> None:
        print(sanitize(text), end="", flush=True)

    def unsignalled() -> set[tuple[int, float | None]]:
        return live.waiting(client, name) - signalled

    async def prompt(session: Managed, text: str) -> bool:
        try:
            await session.prompt(text)
        except (Rejected, Unavailable) as error:  # the turn has failed, and the session lives on
            note(f"{error.cause} {error.detail}")
            return False
        return True

    async def by_mail(session: Managed) -> None:
        pause = 0.0
        while True:
            await asyncio.sleep(pause)
            new = await live.wait_for(client, unsignalled) or ()
            if told := await prompt(session, live.signal_text(name)):
                signalled.update(new)
            pause = 0 if told else live.longer_pause(pause)
            live.listen(client, name, terminal)  # the agent's `next` replaced us

    async def by_keyboard(session: Managed) -> None:
        while True:
            await prompt(session, await keyboard.prompts.get())

    if task := asyncio.current_task():  # so that the agent ends with us
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with (client.home.path / f"cursor-{key}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            known = live.managed_session(client, key)
            managed = Managed(command, workspace, known, keyboard.permits, show)
            async with managed as session:
                live.keep_managed_session(client, key, session.session)
                live.listen(client, name, terminal)
                note(f"Listening as {name}@ in {workspace}. Type to the agent; Ctrl-C leaves.")
                await asyncio.gather(by_mail(session), by_keyboard(session))
        except BlockingIOError:
            fail(f"another `mailgate cursor` already has {workspace}")
        except Failure as error:
            fail(f"{error.cause} {error.advice} {error.detail}".strip())
