"""Child processes: a clean environment, bounded output, and an end to all that they started.

Shell commands leave their parent's process group and outlive it, so every process of a turn
carries a tag in its environment, by which it is found again, even after our own crash. Where
the system hides environments, `descendants` also keeps a record of them.
"""

import asyncio
import json
import os
import re
import signal
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from mailgate.agents import descendants
from mailgate.agents.base import Failure, TurnSpec

Json = dict[str, Any]

TAG_VARIABLE = "MAILGATE_TURN"
SSH_AGENT = "SSH_AUTH_SOCK"  # only for commands that run outside a sandbox
LINUX = psutil.LINUX
GRACE_SECONDS = 5
MAX_LINE = 64 * 1024 * 1024  # a message can hold a whole file that the agent read
_STDERR_KEPT = 4000

_ALLOWED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LANGUAGE"),
    *("LC_*", "XDG_*_HOME", "XDG_RUNTIME_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    "NODE_EXTRA_CA_CERTS",
    *("CARGO_HOME", "RUSTUP_HOME", "PYENV_ROOT", "JAVA_HOME"),  # where toolchains have been moved
)


def environment(extra: Iterable[str] = (), withheld: Collection[str] = ()) -> dict[str, str]:
    """Our own variables that match the allow-list or an `extra` pattern."""
    allowed = re.compile("|".join((*_ALLOWED, *extra)).replace("*", ".*"))
    return {n: os.environ[n] for n in os.environ if n not in withheld and allowed.fullmatch(n)}


def turn_environment(spec: TurnSpec, extra: Iterable[str] = ()) -> dict[str, str]:
    """The allow-listed environment with the agent's own `env` on top."""
    if spec.agent.access == "full":
        extra = (*extra, SSH_AGENT)
    return environment(extra, spec.withheld) | spec.agent.env


class Child:
    """A running program with pipes to and from it."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.process = process
        self.stdin = process.stdin
        self.stdout = process.stdout
        self._stderr = b""
        self.reading_stderr = asyncio.create_task(self._read_stderr(process.stderr))

    @property
    def stderr(self) -> str:
        """The end of its standard error."""
        return self._stderr.decode(errors="replace").strip()

    async def _read_stderr(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(65536):
            self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]

    def write(self, message: Mapping[str, Any]) -> None:
        """Write one line of JSON. If the child has died, this does nothing and `messages` ends."""
        if not self.stdin.is_closing():
            self.stdin.write(json.dumps(message).encode() + b"\n")

    async def messages(self) -> AsyncIterator[Json]:
        """Its lines of JSON. Other lines are skipped: wrappers and shell profiles print them."""
        while True:
            try:
                line = await self.stdout.readline()
            except ValueError:
                raise Failure(f"The agent printed a line of over {MAX_LINE >> 20} MiB.") from None
            if not line:
                return
            message = None
            if (start := line.find(b'{"')) >= 0:
                with suppress(ValueError, RecursionError):
                    message = json.loads(line[start:])
            if isinstance(message, dict):
                yield message

    async def status(self) -> int:
        """Wait for its exit status, and for the last of its output."""
        await self.reading_stderr
        return await self.process.wait()


class _Pipes(asyncio.subprocess.SubprocessStreamProtocol):
    """Reports the exit at once. `Process.wait` also waits for grandchildren to close the pipes."""

    def __init__(self) -> None:
        super().__init__(limit=MAX_LINE, loop=asyncio.get_running_loop())
        self.exited: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set_result(None)


@asynccontextmanager
async def spawn(
    command: Sequence[str], *, cwd: Path, env: Mapping[str, str], process_tag: str
) -> AsyncIterator[Child]:
    """Run a program. When it exits or the block is left, all that it started is ended."""
    loop, pipes = asyncio.get_running_loop(), _Pipes()
    older = set(psutil.pids())
    block_left: asyncio.Future[None] = loop.create_future()

    async def start() -> tuple[asyncio.SubprocessTransport, Child]:
        try:
            transport, _ = await loop.subprocess_exec(
                lambda: pipes,
                os.path.expanduser(command[0]),
                *command[1:],
                cwd=cwd,
                env={**env, TAG_VARIABLE: process_tag},
                start_new_session=True,
            )
        except OSError as error:
            raise Failure(
                f"The program {command[0]} could not be started: {error.strerror}.",
                "Install it, or set this agent's `command` to its full path. "
                "`mailgate doctor` checks it.",
            ) from None
        return transport, Child(asyncio.subprocess.Process(transport, pipes, loop))

    async def clean_up() -> None:
        await asyncio.wait([starting])
        if starting.exception():
            return
        transport, child = starting.result()
        recording = None
        if not LINUX:
            recording = asyncio.create_task(descendants.record(process_tag, transport.get_pid()))
        await asyncio.wait([pipes.exited, block_left], return_when=asyncio.FIRST_COMPLETED)
        if recording:
            recording.cancel()
        await end_processes({process_tag}, leader=transport.get_pid(), older=older)
        # Wait until asyncio has seen the exit, or closing would reap the child behind its back.
        # The wait is bounded, since a process that escaped us may hold the pipes open for ever.
        await asyncio.wait([pipes.exited, child.reading_stderr], timeout=GRACE_SECONDS)
        await asyncio.wait([block_left])
        transport.close()
        child.reading_stderr.cancel()

    # These are tasks so that a cancellation spares them: it would kill only the program itself.
    starting, cleaning = asyncio.create_task(start()), asyncio.create_task(clean_up())
    try:
        await asyncio.wait([starting])
        yield starting.result()[1]
    finally:
        block_left.set_result(None)
        await _wait_uncancelled(cleaning)


async def _wait_uncancelled(task: asyncio.Task[None]) -> None:
    """Wait for a task. However often we are cancelled meanwhile, that takes effect afterwards."""
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation
    task.result()


async def end_processes(
    process_tags: Collection[str], *, leader: int | None = None, older: Collection[int] = ()
) -> None:
    """SIGTERM to every process of these turns, then SIGKILL to those that outlast the grace."""
    recorded = [] if LINUX else descendants.recorded(process_tags, leader)
    found = await _find(process_tags, leader, older, recorded)
    _signal(found, signal.SIGTERM)
    loop = asyncio.get_running_loop()
    deadline = loop.time() + GRACE_SECONDS
    while any(map(_alive, found)) and loop.time() < deadline:
        await asyncio.sleep(0.01)  # no portable event tells of the end of another's child
    for _ in range(100):  # they may fork as they die
        if not found or not (found := await _find(process_tags, leader, older, found)):
            break
        _signal(found, signal.SIGKILL)
        await asyncio.sleep(0.01)
    if not LINUX:
        descendants.forget(process_tags, leader)


async def _find(
    process_tags: Collection[str],
    leader: int | None,
    older: Collection[int],
    known: list[psutil.Process],
) -> list[psutil.Process]:
    """Live processes that carry a tag or are in the leader's session, and their descendants."""
    found = {process.pid: process for process in known if _alive(process)}
    others: dict[int, list[psutil.Process]] = {}
    seen = {*older, *found, os.getpid()}
    for _ in range(10):  # one that is gone when we look may have left a child that we did not list
        if not (new := set(psutil.pids()) - seen):
            break
        seen |= new
        for pid in new:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                others.setdefault(process.ppid(), []).append(process)
                if os.getsid(pid) == leader or await _tag_of(process) in process_tags:
                    found[pid] = process
    parents = list(found)
    while parents:
        for process in others.pop(parents.pop(), []):
            found[process.pid] = process
            parents.append(process.pid)
    # Sorted by id, so that parents end first: an agent that saw its command die would carry on.
    return [found[pid] for pid in sorted(found) if _alive(found[pid])]


async def _tag_of(process: psutil.Process) -> str | None:
    """Read a process's tag. Retries while it runs, since during `exec` it shows no environment."""
    if not LINUX:  # macOS calls every process running, and never shows some environments
        return process.environ().get(TAG_VARIABLE)
    for _ in range(250):
        if environ := process.environ():
            return environ.get(TAG_VARIABLE)
        if process.status() not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
            return process.environ().get(TAG_VARIABLE)
        await asyncio.sleep(0.002)
    return None


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def own_identity() -> str:
    """This process's id and start time, which tell it from a later one with the same id."""
    return _identity(psutil.Process())


def is_running(identity: str | None) -> bool:
    with suppress(psutil.Error):
        if identity:
            process = psutil.Process(int(identity.partition(":")[0]))
            return _alive(process) and _identity(process) == identity
    return False


def _identity(process: psutil.Process) -> str:
    if not LINUX:  # there, setting the clock moves the time of boot, but not that of a start
        return descendants.identity(process)
    # Counted from boot, since the time of day of a start shifts when the clock is set.
    return f"{process.pid}:{round(process.create_time() - psutil.boot_time())}"
