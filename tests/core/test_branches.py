"""A thread's branch: its name and start, `/branch`, `/diff`, `/discard` and its clean-up."""

import os

import pytest

from mailgate.agents.reading import ToolError
from mailgate.gateway.api.threads import listed
from mailgate.workspace.record import branch_name
from tests.core.repositories import LINES, call, checkout_state, files, workspace
from tests.core.world import DAY
from tests.rig.gateway import attached, git, kind, text
from tests.rig.length import wide


def patch_of(mail):
    return b"".join(attached(mail).values()).decode()


def states(world):
    return [(row.branch, row.state) for row in listed(world.client, 10)]


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("Fix the CSV export!", "fix-the-csv-export"),
        ("--force ../x.lock @{u} doesn't", "force-x-lock-u-doesnt"),
        ("ログインが遅い（至急）", "ログインが遅い-至急"),
        ("word " * 30, "-".join(["word"] * 9)),
        ("x" * 300, "x" * 48),
        ("🔥", "work"),
    ],
)
def test_a_branch_is_named_by_its_subject(title, name):
    assert branch_name(title) == f"mailgate/{name}"


def test_a_thread_starts_from_the_fetched_target_under_a_free_name(world, app, forge):
    forge.push_as_teammate("main", new_txt="new\n")
    forge.push_as_teammate("mailgate/fix-it", other_txt="other\n")
    (app / "b.txt").write_text("unfinished\n")
    before = checkout_state(app)
    for number in (2, 3):
        answer = world.ask("coder.trees", "$ test -e new.txt", subject="Fwd: Re: Fix it")
        assert f"On the branch mailgate/fix-it-{number}" in text(answer)
    assert (
        "mailgate/fix-it-3. Its base is main, which is origin/main" in world.specs[-1].instructions
    )
    assert "nothing to merge" in text(world.ask(answer, "/merge"))
    assert "no change" in text(world.ask(answer, "/diff")) and checkout_state(app) == before

    forge.push_as_teammate("other", other_txt="other\n")
    assert "origin/other" in call(world, "git_fetch")
    world.ask(answer, "$ git merge -q origin/other; test -e other.txt")


def test_a_thread_starts_from_the_local_branch_when_it_has_to_and_says_why(world, app, forge):
    forge.push_as_teammate("main", new_txt="new\n")
    git(app, "commit", "-q", "--allow-empty", "-m", "Unpushed")
    assert "have diverged" in text(world.ask("coder.trees", "$ git log | grep -q Unpushed"))
    forge.go_offline()
    answer = world.ask("coder.trees", "$ git log | grep -q Unpushed")
    assert kind(answer) == "answer" and "main may be out of date" in text(answer)
    with pytest.raises(ToolError, match="onnect"):
        call(world, "git_fetch")


@pytest.mark.parametrize(("project", "name"), [("trees", "release"), wide("app", "origin/release")])
def test_branch_names_a_remote_branch_to_start_from(world, app, forge, project, name):
    forge.push_as_teammate("release", release_txt="1.0\n")
    before = checkout_state(app)
    mail = world.send(f"coder.{project}", f"/branch {name}\n$ echo 1.1 > release.txt")
    _, answer = world.replies(mail)
    assert "-1.0" in patch_of(answer) and checkout_state(app) == before
    assert "Use /pr instead" in text(world.ask(answer, "/merge"))
    refused = world.ask(answer, "/branch main")
    assert "builds on commits of release that main lacks" in text(refused)
    assert "no branch nowhere here or on origin" in text(world.ask(answer, "/branch nowhere"))
    assert states(world) == [("mailgate/work from release", "unmerged work")]


def test_branch_moves_a_thread_that_has_begun(world, app):
    git(app, "switch", "-qc", "next")
    git(app, "rm", "-q", "b.txt")
    git(app, "commit", "-qm", "Remove b")
    git(app, "switch", "-q", "main")
    moved = world.ask(world.ask("coder.trees", "$ echo KEY > .env"), "/branch next")
    assert "/undo brings back: .env" in text(moved)
    world.ask(moved, "$ test ! -e b.txt")
    world.ask(moved, "/undo")
    assert {".env", "b.txt"} <= files(workspace(world).place).keys()

    answer = world.ask(moved, "$ echo > new")
    assert "keeps its files" in text(world.ask(answer, "/branch next"))
    assert " on next" in text(world.ask(answer, "/merge")) and not (app / "new").exists()
    assert "never switches" in text(world.ask(world.ask("coder.app", "Hello"), "/branch next"))


@pytest.mark.parametrize("project", ["trees", wide("app")])
def test_diff_and_a_reviewer_see_the_whole_change_and_no_other(world, app, project):
    (app / "a.txt").write_text(LINES.replace("line 1\n", "mine\n"))
    script = "$ sed -i 's/line 10/first/' a.txt; echo done > b.txt; git commit -qm B b.txt"
    first = world.ask(f"coder.{project}", script)
    (app / "a.txt").write_text((app / "a.txt").read_text().replace("line 5\n", "mine too\n"))
    world.ask(first, "$ sed -i 's/line 20/second/' a.txt; echo new > c; echo KEY > id_rsa")
    world.ask(world.ask(first, "$ echo undone > c"), "/undo")
    diff = world.ask(first, "/diff")
    world.ask(first, "@one Review it")
    for shown in (patch_of(diff), call(world, "git_diff")):
        added = {line for line in shown.splitlines() if line[:1] == "+" and line[:3] != "+++"}
        assert added - {"+KEY"} == {"+first", "+second", "+done", "+new"}
    assert "id_rsa" in text(diff) and "KEY" not in text(diff) + patch_of(diff)
    assert "+done" not in call(world, "git_diff", base="HEAD")

    quoted = next(line for line in text(diff).splitlines() if line.endswith("second"))
    world.ask(diff, f"> {quoted}\nWhy this?")
    (comment,) = world.store.comments.of_thread(1)
    assert comment.file == str(workspace(world).place / "a.txt")


def test_discard_drops_all_and_undo_brings_it_back(world, app):
    first = world.ask("coder.trees", "$ echo 1 > b.txt; git commit -qam One")
    second = world.ask(first, "$ echo 2 > b.txt; echo new > c; echo KEY > .env; rm a.txt")
    place = workspace(world).place
    before = files(place), git(place, "log"), git(place, "status")
    discarded = world.ask(second, "/discard")
    assert not place.exists() and git(app, "branch", "--format=%(refname:short)") == "main\n"
    assert states(world) == [("", "discarded")]
    assert "nothing to discard" in text(world.ask(second, "/discard"))
    git(app, "gc", "-q", "--prune=now")

    afresh = world.ask(discarded, "$ test ! -e c; echo other > d")
    assert "You start afresh" in world.prompts[-1] and kind(afresh) == "answer"
    back = world.ask(discarded, "/undo")
    assert (files(place), git(place, "log"), git(place, "status")) == before
    again = world.ask(back, "/undo")
    assert "d" in files(place) and "c" not in files(place)
    world.ask(again, "/undo")

    world.ask(second, "/discard")
    assert "that answer again" in text(world.ask(first, "/undo"))
    world.ask(first, "/undo")
    assert not git(place, "status", "--short", "--ignored") and "One" not in git(place, "log")


def test_undo_of_discard_brings_back_the_commits_of_a_submodule(world, app):
    add = f"git -c protocol.file.allow=always submodule -q add {app} lib"
    commit = "git -C lib -c user.name=A -c user.email=a@example.org commit -qm Inner --allow-empty"
    discarded = world.ask(world.ask("coder.trees", f"$ {add} && {commit}"), "/discard")
    world.ask(discarded, "/undo")
    assert git(workspace(world).place / "lib", "log", "-1", "--format=%s") == "Inner\n"


def test_a_merged_worktree_is_kept_for_its_own_ignored_files(world, app):
    (app / ".git/info/exclude").write_text("node_modules\n")
    for script in (
        "echo KEY > .env; echo > c",
        "mkdir node_modules; echo > node_modules/x; echo > d",
    ):
        world.ask(world.ask("coder.trees", f"$ {script}"), "/merge")
    world.ask(world.ask("coder.trees", "$ echo > e; git add e; git commit -qm E"), "/discard")
    for directory in world.home.threads.iterdir():
        os.utime(directory, (0, 0))
    world.wait(31 * DAY)
    assert list(world.home.threads.iterdir()) == [workspace(world).paths.top]
    assert states(world)[2] == (
        "mailgate/work from main",
        "merged; kept for its ignored files: .env",
    )
    assert git(app, "for-each-ref", "--format=%(refname:short)").split() == [
        "mailgate/work",
        "main",
    ]


def test_a_worktree_follows_a_project_that_has_moved(world, app):
    answer = world.ask("coder.trees", "$ git rm -q b.txt; git commit -qm Remove")
    moved = app.rename(app.with_name("moved"))
    world.configure(projects={"trees": {"path": str(moved), "worktree": True}})
    world.ask(answer, "$ echo > c; git add c; git commit -qm C")
    world.ask(answer, "/undo")
    place = workspace(world).place
    assert git(place, "log", "--format=%s") == "First commit\n" and not app.exists()
    assert not git(place, "status", "--short")


def test_a_branch_of_an_older_release_keeps_its_name(world, app, forge):
    answer = world.ask("coder.trees", "$ echo > c")
    old = workspace(world)
    (old.paths.top / "branch.json").unlink()
    (old.paths.top / "target").write_text("main")
    git(old.place, "branch", "-m", name := f"mailgate/{old.thread.token}")
    assert f"On the branch {name}" in text(world.ask(answer, "$ echo > d"))
    assert name in text(world.ask(world.ask(answer, "/discard"), "/undo"))
    world.ask(answer, "/pr")
    assert forge.git("diff", "--name-only", "main", name).split() == ["c", "d"]
