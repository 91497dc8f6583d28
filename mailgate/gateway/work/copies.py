"""Making a thread's worktree from a snapshot: for `/fork`, and to undo a `/discard`.

The project's `setup` runs outside the sandbox, so it runs on the commit that the original began
from, before any file of an agent's is there.
"""

import asyncio
import time
from dataclasses import replace

from mailgate.agents.base import Failure
from mailgate.agents.git import Git, GitError
from mailgate.gateway.work.directories import Workspace
from mailgate.store.database import StoreError
from mailgate.store.store import Store
from mailgate.store.turns import Turn
from mailgate.workspace import archive, copying, revisions
from mailgate.workspace.changes import checked_out, named
from mailgate.workspace.copying import Original
from mailgate.workspace.record import BranchRecord
from mailgate.workspace.refs import tip_of


async def fork_worktree(
    store: Store, source: Workspace, turn: Turn | None, new_thread: int
) -> list[str] | None:
    """Give a new thread a worktree and branch, with the source's files as a turn left them.

    With no turn, they are as they are now.
    The new thread must be stored, with the source's project and no `workdir`. Returns notes for the
    sender, or None if the source is in no project with a git commit. It can be run again after a
    crash. Raises Failure.
    """
    try:
        if (original := await asyncio.to_thread(_at_end_of, source, turn)) is None:
            return None
        paths = Workspace.of(store, source.config, new_thread).paths
        await asyncio.to_thread(BranchRecord.update, paths.top, own_worktree=True)
        return await make_from(Workspace.of(store, source.config, new_thread), original)
    except (GitError, StoreError, OSError) as error:
        raise Failure("The files could not be copied.", detail=str(error)) from None


async def make_from(workspace: Workspace, original: Original) -> list[str]:
    """Replace the thread's worktree by a copy. Raises GitError, StoreError or OSError."""
    assert workspace.worktree
    record, notes = replace(original.record, own_worktree=True), []
    tree = replace(workspace.worktree, wanted=record.name or workspace.worktree.wanted)

    def create() -> None:
        tree.drop()
        replace(record, name="").write(workspace.paths.top)
        if original.commit:
            tree.create(record.start)

    def fill() -> list[str]:
        with archive.opened(workspace.config.home.snapshots) as kept:
            return copying.fill(kept, tree, original, workspace.hidden)

    await asyncio.to_thread(create)
    if not original.commit:
        return []
    try:
        await workspace.set_up(await asyncio.to_thread(lambda: tree.workdir), f"setup-{tree.token}")
    except Failure as error:
        notes.append(f"{error.cause} Dependencies may be missing.")
    if missing := await asyncio.to_thread(fill):
        notes.append(f"Missing, as no snapshot covered it: {named(missing)}")
    return notes


def _at_end_of(source: Workspace, turn: Turn | None) -> Original | None:
    main = Git.around(source.project.path) if source.project else None
    if main is None or not tip_of(main, "HEAD"):
        return None
    tree = source.worktree
    with archive.opened(source.config.home.snapshots) as kept:
        known = revisions.of_thread(kept, source.thread.token)
        began = turn.started_at if turn else time.time()
        later = [row.cause for row in kept.revisions(source.thread.token) if row.at > began]
        if turn and (revision := revisions.find(kept, turn.process_tag)):
            scope, snapshot = revision.scope, revisions.end(kept, revision).after
        elif began < time.time() - source.config.settings.keep_days * 86400:
            raise GitError("No snapshot is kept of that turn any longer (`keep_days`).")
        elif later and (revision := revisions.find(kept, later[0])):  # the turn could only read
            scope, snapshot = revision.scope, revision.before
        else:
            scope = revisions.Scope.of(source.place, (), source.hidden, source.git())
            snapshot, _ = revisions.take(kept, scope)
        assert snapshot
        # If the source has been discarded since, what was put away says where it began.
        gone = (each for each in known if each.scope.put_away and each.cause in later)
        if put_away := next(map(Original.put_away_in, gone), None):
            record, set_up = put_away.record, put_away.set_up
        elif tree and tree.exists:
            record, set_up = tree.full_record(), tree.made_by_setup
        else:
            first = (known[0].before, known[0].scope) if known else (snapshot, scope)
            target, start = checked_out(*first)
            record, set_up = replace(source.record, start=start), {}
            record = record if tree else replace(record, target=target)
        commit = scope.put_away.commit if scope.put_away else checked_out(snapshot, scope)[1]
        if not commit:
            raise GitError("No snapshot shows which commit that turn worked on.")
        fresh = BranchRecord("", record.target, record.remote, record.upstream, record.start)
        return Original(fresh, set_up, commit, snapshot.to_json(), scope.directory, scope.top)
