"""What a live session does: taking a name, fetching its mail, and reporting on it."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil
from pydantic import TypeAdapter, ValidationError

from mailgate.agents import terminals
from mailgate.agents.process import is_running, own_identity
from mailgate.config.base import ConfigError, Name
from mailgate.config.settings import RESERVED
from mailgate.gateway.api.client import Client, Declined, Misused
from mailgate.gateway.work import conversion, items, jobs, live_changes, series
from mailgate.gateway.work.items import Receipt
from mailgate.gateway.work.items import longer_pause as longer_pause
from mailgate.gateway.work.items import signal_text as signal_text
from mailgate.store.comments import CommentState
from mailgate.store.jobs import Job, JobState
from mailgate.store.live_sessions import LiveSession
from mailgate.workspace.paths import ThreadPaths

Found = TypeVar("Found")


class Report(NamedTuple):
    item: str
    generation: int
    done: bool  # otherwise it was skipped
    note: str


def free_name(client: Client, name: str) -> str:
    """A name in its stored form, if a session may have it."""
    try:
        name = TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        raise Misused(f"--as: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
    if name in (*client.settings.agents, *client.settings.groups, *RESERVED):
        raise Misused(f"{name}@ is taken by the config; choose another name for this session")
    return name


def fellow_waiter(client: Client, name: str) -> LiveSession | None:
    """What waits for this name's mail, if anything. Declined if that is another session's."""
    held, own = client.store.live_sessions.all().get(name), terminals.own()
    if not (held and held.waiter and is_running(held.waiter)):
        return None
    pid = int(held.waiter.partition(":")[0])
    with suppress(psutil.Error):
        if terminals.abandoned(psutil.Process(pid).environ()):
            return None
    # A session with an id may change its directory. `mailgate cursor` waits for its own child.
    same = held.terminal["target"] == own["target"] and (
        own["target"] or held.terminal["cwd"] == own["cwd"]
    )
    if not (same or pid in (parent.pid for parent in psutil.Process().parents())):
        raise Declined(
            f"another session, in {held.terminal['cwd']}, is waiting as {name}@. "
            f"Choose another name, or end that wait (process {pid})."
        )
    return held


async def fetch(
    client: Client, name: str, seconds: float, hand_over: Callable[[list[dict[str, Any]]], None]
) -> None:
    """Wait for a session's mail and hand it over. If that fails, it has not been fetched."""
    store, name = client.store, free_name(client, name)
    with store.transaction():
        fellow = fellow_waiter(client, name)
        listen(client, name, terminals.own())

    directory = Path.cwd()

    def check_session() -> None:
        if terminals.abandoned(os.environ):
            raise Declined("the session that was waiting has ended, so its mail stays here")

    def take() -> list[Job]:
        check_session()
        if not (queued := items.waiting(store, name)):
            return []
        # The snapshot comes first, so that the mail stays if this process is killed meanwhile.
        begun = live_changes.begin(client.home, directory, _hidden(client, queued[0]))
        check_session()
        return items.fetch(store, name, begun)

    taken = await wait_for(client, take, seconds) or []
    try:
        for job in taken:
            await _convert_attachments(client, job)
        hand_over([item for job in taken for item in await items.describe(client.home, store, job)])
    except BaseException:
        with store.transaction():
            for job in taken:
                if store.jobs.get(job.id).state is JobState.RUNNING:
                    jobs.put_back(store, job)
        raise
    finally:
        if fellow and is_running(fellow.waiter):
            store.live_sessions.put(name, fellow.terminal, fellow.waiter)
        store.live_sessions.seen(name)


async def wait_for(
    client: Client, look: Callable[[], Found], seconds: float | None = None
) -> Found | None:
    """As `Client.wait_for`, but it also looks when a patch series has waited long enough."""
    return await client.wait_for(look, seconds, again=partial(items.series_wait, client.store))


async def _convert_attachments(client: Client, job: Job) -> None:
    store = client.store
    if not (mails := [mail for mail in series.mails_of(store, job) if mail.files]):
        return
    from mailgate.transports.registry import addressing_of  # slow to import

    paths = ThreadPaths(client.home, store.threads.get(job.thread_id).token)
    try:
        secret_holders = list(addressing_of(client.settings, secrets=True).values())
    except ConfigError:  # a secret is in the gateway's environment only, and would stay in a copy
        secret_holders = None
    await conversion.make_copies(paths, mails, secret_holders)


def _hidden(client: Client, job: Job) -> tuple[Path, ...]:
    """The places that hold secrets, which no snapshot covers."""
    # These are slow to import, and only a command that has mail to hand over needs them.
    from mailgate.gateway.settings import Config
    from mailgate.gateway.work.directories import Workspace

    return Workspace.of(client.store, Config(client.home, client.settings), job.thread_id).hidden


def listen(client: Client, name: str, terminal: dict[str, str]) -> None:
    """Record that this process waits for a name's mail."""
    client.store.live_sessions.put(name, terminal, own_identity())


def waiting(client: Client, name: str) -> set[tuple[int, float | None]]:
    """A key for each mail that waits for a session. One that is queued again has a new key."""
    return {(job.id, job.due_at) for job in items.waiting(client.store, name)}


def report(client: Client, reports: Iterable[Report]) -> list[Receipt]:
    """Record the reports, each with a snapshot of the session's directory as it is now."""
    store = client.store
    numbered = [(int(r.item) if re.fullmatch(r"[0-9]{1,18}", r.item) else 0, r) for r in reports]
    end = cache(partial(live_changes.end, client.home))  # one snapshot for a whole batch
    ended = {
        number: (item.job_id, end(store.live_sessions.revision(item.job_id)))
        for number, _ in numbered
        if (item := store.comments.get(number)) and item.state is CommentState.OPEN
    }
    receipts = []
    with store.transaction():
        for number, each in numbered:
            state = CommentState.RESOLVED if each.done else CommentState.DISMISSED
            receipts.append(items.report(store, number, each.generation, state, each.note))
            if receipts[-1] is Receipt.ACCEPTED and number in ended:
                store.live_sessions.put_revision(*ended[number])
    return receipts


def leave(client: Client, name: str) -> None:
    store = client.store
    with store.transaction():
        if name not in store.live_sessions.all():
            raise Declined(f"no session has the address {name}@")
        if any(
            job.agent == name and store.comments.open_in(job.id) for job in store.jobs.unfinished()
        ):
            raise Declined(f"{name}@ has open mail: report on it, or reply /stop in its thread")
        store.live_sessions.remove(name)


def managed_session(client: Client, key: str) -> str | None:
    """The session that `mailgate cursor` last kept in the directory with this key."""
    return client.store.managed_sessions.get(key)


def keep_managed_session(client: Client, key: str, session: str) -> None:
    client.store.managed_sessions.put(key, session)
