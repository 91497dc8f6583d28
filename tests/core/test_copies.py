"""Worktrees made from snapshots."""

import pytest

from mailgate.agents.base import Failure
from mailgate.gateway.work.copies import fork_worktree
from mailgate.store.threads import new_thread
from tests.core.repositories import LINES, files, workspace
from tests.core.world import DAY
from tests.rig.gateway import git
from tests.rig.length import wide


def fork(world, turn):
    """The workspace of a new thread, which has the first thread's files after its nth turn."""
    source, store = workspace(world), world.store
    new = store.threads.save(new_thread("local", source.thread.project))
    for _ in range(2):  # as after a crash
        forking = fork_worktree(store, source, store.turns.of_thread(1)[turn], new.id)
        assert world.loop.run_until_complete(forking) == []
    return workspace(world, new.id)


@pytest.mark.parametrize("project", ["trees", wide("app")])
def test_a_fork_has_the_files_and_commits_of_its_turn(world, app, project):
    script = "$ git rm -q b.txt; git commit -qm Remove; echo 1 > new; echo KEY > .env"
    first = world.ask(f"coder.{project}", script)
    world.ask(first, "@one Review this")
    world.ask(first, "$ echo 2 > new; echo > later; git add -A; git commit -qm Later")
    before = files(workspace(world).place)
    for turn in (0, 1):
        place = fork(world, turn).place
        assert files(place) == {
            ".gitignore": ".env\n",
            "a.txt": LINES,
            "new": "1\n",
            ".env": "KEY\n",
        }
        assert git(place, "log", "--format=%s") == "Remove\nFirst commit\n"
        assert git(place, "status", "--short") == "?? new\n"
    assert files(workspace(world).place) == before
    assert git(app, "worktree", "list").count("[mailgate/") == (3 if project == "trees" else 2)


def test_a_turn_whose_snapshot_is_gone_is_not_forked(world, app):
    world.ask("coder.trees", "$ echo 1 > new")
    with pytest.raises(Failure) as failure:
        fork(world.wait(31 * DAY), 0)
    assert "No snapshot is kept" in failure.value.detail
