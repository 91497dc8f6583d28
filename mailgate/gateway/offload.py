"""Running a pure function without holding up the event loop.

A thread is not enough for large input, because one regular expression or one `str.split` keeps
the interpreter's lock for as long as it takes. That work goes to a child process, which also takes
the memory with it when it ends. So does work that turns out to need `mail/parse/heavy.py`.
`serve` is that child.
"""

import asyncio
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from mailgate.agents.process import environment
from mailgate.mail.parse import heavy

Result = TypeVar("Result")

MAX_IN_THREAD = 100_000  # bytes or characters of input

_PACKAGES = Path(__file__).parents[2]


async def offload(size: int, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a module's function on input of about this size. Its exceptions are raised here."""
    if size <= MAX_IN_THREAD:
        with suppress(heavy.ChildNeeded):
            return await asyncio.to_thread(_without_heavy_parsing, function, arguments)
    return await asyncio.to_thread(in_child, function, *arguments)


def _without_heavy_parsing(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    heavy.allowed.set(False)  # in this call's own copy of the context
    return function(*arguments)


def in_child(function: Callable[..., Result], *arguments: Any) -> Result:
    """As `offload`, but always in a child process. Blocks."""
    # -I, so that nothing is imported from the working directory, which an agent may write to.
    start = f"import sys; sys.path.append(sys.argv[1]); import {__name__} as m; m.serve()"
    done = subprocess.run(
        [sys.executable, "-I", "-c", start, _PACKAGES],
        input=pickle.dumps((function, arguments)),
        capture_output=True,
        env=environment(),
        start_new_session=True,  # Ctrl-C is for the gateway, which then ends in order
    )
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"a child process ended with status {done.returncode}: {last}")
    result, error = pickle.loads(done.stdout)
    if error:
        raise error
    return cast(Result, result)


def serve() -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    outcome: tuple[Any, Exception | None]
    try:
        outcome = function(*arguments), None
    except Exception as error:
        outcome = None, error
    pickle.dump(outcome, sys.stdout.buffer)
