"""What changed in a live session's directory between fetching a mail and reporting on it.

`mailgate next` and `mailgate done` take the two snapshots, since no gateway need be running then.
The gateway compares them. All calls block, and none raises: mail goes on without its diff, and the
answer says why.
"""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from threading import Event, Timer

from mailgate.agents.files import within
from mailgate.config.home import Home
from mailgate.store.live_sessions import LiveRevision
from mailgate.workspace import archive, revisions
from mailgate.workspace.changes import Changes, changes_of, name_of, named
from mailgate.workspace.revisions import Revision, Scope
from mailgate.workspace.scanner import Cancelled
from mailgate.workspace.snapshot import Snapshot

MAX_SECONDS = 20  # for one snapshot; the session's command waits that long

# In place of a thread's token, so that `/undo` skips these: they may hold the owner's own work.
_NO_THREAD = "live"


def begin(home: Home, directory: Path, hidden: Sequence[Path]) -> LiveRevision:
    """Take the first snapshot: of the repository around a directory, or else of the directory."""
    try:
        # A session moves about in its repository, so its directory may be any part of that.
        if (git := revisions.repository_of(directory)) and not _holds_user_home(git.top):
            directory = git.top
        if _holds_user_home(directory):
            return _failed("The session's directory is, or holds, your home directory.")
        if within(directory, hidden):
            return _failed("The session's directory is among those that hold secrets.")
        with archive.opened(home.snapshots) as kept:
            return _record(kept, Scope.of(directory, (), hidden), None)
    except Exception as error:
        return _failed(error)


def end(home: Home, begun: LiveRevision) -> LiveRevision:
    """Take the second snapshot. `begun` stays as it is, for other mail of the same batch."""
    if not begun.cause:
        return begun
    try:
        with archive.opened(home.snapshots) as kept:
            revision = _find(kept, begun)
            return _record(kept, revision.scope, revision.before)
    except Exception as error:
        return _failed(error)


def compare(home: Home, ended: LiveRevision) -> tuple[Changes, str]:
    """The changes, and a line on what could not be compared, if anything."""
    if not ended.cause:
        return Changes(), ended.trouble
    try:
        with archive.opened(home.snapshots) as kept:
            return changes_of(_find(kept, ended)), ended.trouble
    except Exception as error:
        return Changes(), _failed(error).trouble


def _record(kept: archive.Archive, scope: Scope, before: Snapshot | None) -> LiveRevision:
    """Store a revision that ends now. Without `before`, it also begins now.

    Only a revision that has ended expires, and a session may never report.
    """
    cancel = Event()
    timer = Timer(MAX_SECONDS, cancel.set)
    timer.start()
    try:
        now, uncovered = revisions.take(kept, scope, cancel)
    except Cancelled:
        return _failed(f"A snapshot of {scope.directory} took over {MAX_SECONDS} seconds.")
    finally:
        timer.cancel()
    cause = f"live {uuid.uuid4().hex}"
    kept.begin_revision(_NO_THREAD, cause, scope.to_json(), (before or now).to_json())
    kept.end_revision(cause, scope.to_json(), now.to_json())
    names = named([name_of(path, scope.top) for path in uncovered])
    return LiveRevision(cause, names and f"Not compared, as too large or unreadable: {names}")


def _find(kept: archive.Archive, wanted: LiveRevision) -> Revision:
    if revision := revisions.find(kept, wanted.cause):
        return revision
    raise LookupError("The snapshot is no longer kept.")


def _failed(why: Exception | str) -> LiveRevision:
    text = f"Changes could not be listed. {why}"
    return LiveRevision("", os.fsencode(text).decode(errors="replace"))  # a path need not be UTF-8


def _holds_user_home(directory: Path) -> bool:
    return Path.home().resolve().is_relative_to(directory)
