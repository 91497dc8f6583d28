"""The snapshots around a writing turn, taken off the event loop."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event

from mailgate.agents.base import Failure
from mailgate.agents.files import within
from mailgate.agents.registry import clean_up
from mailgate.config.home import Home
from mailgate.gateway.work.directories import Workspace
from mailgate.store.database import StoreError
from mailgate.store.turns import Turn
from mailgate.workspace import archive, git_settings, revisions
from mailgate.workspace.changes import Changes, changes_of, name_of, named
from mailgate.workspace.snapshot import Difference


async def before_turn(workspace: Workspace, turn: Turn) -> list[str]:
    """Store what the turn could destroy, and return notes for its answer. Raises Failure."""
    cancel = Event()

    def take() -> list[str]:
        with suppress(OSError):  # or what an earlier sandbox has left would count as deleted
            clean_up(turn.backend, Path(turn.workdir))
        git_settings.begin_watch(workspace.config.home, turn.process_tag, _reachable(workspace))
        others = [path for path in workspace.writable if not _is_cache(path)]
        scope = revisions.Scope.of(workspace.place, others, workspace.hidden, workspace.git())
        with archive.opened(workspace.config.home.snapshots) as kept:
            _, uncovered = revisions.begin(
                kept, workspace.thread.token, turn.process_tag, scope, cancel
            )
        names = named([name_of(path, scope.top) for path in uncovered])
        return [f"Not covered by /undo, as too large or unreadable: {names}"] if names else []

    try:
        return await asyncio.to_thread(take)
    except StoreError as error:
        cause = "Its directory could not be saved for `/undo`, so nothing was run."
        raise Failure(cause, detail=str(error)) from None
    finally:
        cancel.set()  # after a `/stop`, the thread would go on copying


async def after_turn(home: Home, turn: Turn, last_alive: float | None) -> Changes:
    """What the turn changed; nothing if it had no snapshot.

    After a crash, `last_alive` is the time by which the gateway was no longer running.
    """

    def is_doubtful(difference: Difference) -> bool:
        new = difference.new
        return bool(last_alive and new and not new.is_directory and new.written_after(last_alive))

    def compare() -> Changes:
        git_settings.end_watch(home, turn.process_tag)
        with archive.opened(home.snapshots) as kept:
            if (revision := revisions.find(kept, turn.process_tag)) is None:
                return Changes()
            return changes_of(revisions.end(kept, revision, is_doubtful if last_alive else None))

    try:
        return await asyncio.to_thread(compare) if home.snapshots.exists() else Changes()
    except (StoreError, OSError) as error:
        return Changes(trouble=f"Changes could not be listed, but /undo takes them back. {error}")


async def across(home: Home, turns: Sequence[Turn]) -> Changes | None:
    """What several turns in one directory have changed together; None if none could write."""

    def compare() -> Changes | None:
        with archive.opened(home.snapshots) as kept:
            found = list(filter(None, (revisions.find(kept, turn.process_tag) for turn in turns)))
            if not found:
                return None
            return changes_of(replace(found[0], after=revisions.end(kept, found[-1]).after))

    try:
        return await asyncio.to_thread(compare) if home.snapshots.exists() else None
    except (StoreError, OSError) as error:
        return Changes(trouble=f"Changes could not be listed, but /undo takes them back. {error}")


async def sweep(home: Home, before: float) -> None:
    """Remove the snapshots of turns that began before a time."""

    def remove() -> None:
        with archive.opened(home.snapshots, alone=True) as kept:
            revisions.sweep(kept, before)

    if home.snapshots.exists():
        await asyncio.to_thread(remove)


def _reachable(workspace: Workspace) -> set[Path]:
    """The directories whose git settings a turn could change, and the gateway may use."""
    settings, tree = workspace.config.settings, workspace.worktree
    known = [project.path for project in settings.projects.values()]
    known += [agent.workdir for agent in settings.agents.values() if agent.workdir]
    inside = (path for path in known if within(path, (workspace.place, *workspace.writable)))
    return {tree.project if tree else workspace.place, *inside}


def _is_cache(path: Path) -> bool:
    """Whether a path is where programs keep what they can fetch or build again."""
    return bool({".cache", "Caches", ".npm", ".gradle"} & set(path.parts))
