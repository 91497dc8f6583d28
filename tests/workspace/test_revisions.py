"""Snapshots, their diffs and undoing them, on real directories with the real git."""

import os
import random
import shutil
import subprocess
import time
from itertools import count

import pytest

from mailgate.workspace import archive, revisions, scanner
from mailgate.workspace.changes import changes_of
from mailgate.workspace.restore import restore
from mailgate.workspace.undo import Plan
from tests.rig.gateway import git, repository
from tests.rig.length import wide


class Bench:
    def __init__(self, kept, path):
        self.kept, self.path, self.causes = kept, path, count()

    def begin(self):
        scope = revisions.Scope.of(self.path, (), ())
        revision, self.uncovered = revisions.begin(self.kept, "t", str(next(self.causes)), scope)
        return revision

    def turn(self, work):
        """A revision in which a function or a shell script runs."""
        revision = self.begin()
        if callable(work):
            work()
        else:
            names = ("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME", "EMAIL")
            env = {"PATH": os.environ["PATH"], **dict.fromkeys(names, "coder@example.org")}
            subprocess.run(["sh", "-ec", work], cwd=self.path, env=env, check=True)
        return revisions.end(self.kept, revision)

    def undo(self, *chosen, force=False):
        revision = self.begin()
        self.plan = Plan(revision.before, chosen, force=force, keep_branch=False)
        if not self.plan.conflicts:
            restore(self.kept, self.plan.steps)
        return revisions.end(self.kept, revision)


@pytest.fixture
def bench(tmp_path):
    path = repository(tmp_path / "app", a_txt="a\n", b_txt="b\n", _gitignore=".env\n")
    (path / ".env").write_text("TOKEN\n")
    with archive.opened(tmp_path / "snapshots") as kept:
        yield Bench(kept, path)


def everything(top):
    found = {}
    for place, directories, files in os.walk(top):
        for path in (os.path.join(place, name) for name in (*directories, *files)):
            content = None
            if os.path.islink(path):
                content = os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, top)] = os.lstat(path).st_mode, content
    return found


def disturb(top, rng):
    names = ("a", "b c", "é\n", os.fsdecode(b"\xff"), "-x", ".hidden")
    for _ in range(rng.randint(1, 8)):
        path = top.joinpath(*rng.choices(names, k=rng.randint(1, 3)))
        if os.path.realpath(path.parent) != str(path.parent) or not path.parent.is_dir():
            path = top / path.name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path) if rng.random() < 0.4 else None
        else:
            path.unlink(missing_ok=True)
        kind = rng.choice(("file", "file", "directory", "directory", "link", "nothing"))
        if os.path.lexists(path):
            continue
        if kind == "file":
            path.write_bytes(rng.choice((b"", b"text\n", b"text\r\nmore", rng.randbytes(50))))
            path.chmod(rng.choice((0o644, 0o755, 0o600)))
        elif kind == "directory":
            path.mkdir(rng.choice((0o755, 0o700)))
        elif kind == "link":
            path.symlink_to(rng.choice(("../outside", "a", "missing")))


@pytest.mark.parametrize("seed", [0, 1, *map(wide, range(2, 8))])
def test_any_turns_can_be_undone_and_redone_and_their_patches_apply(bench, tmp_path, seed):
    rng, states, turns = random.Random(seed), [], []
    shutil.rmtree(bench.path / ".git")
    (tmp_path / "outside").mkdir()
    for number in range(5):
        states.append(everything(bench.path))
        copy = shutil.copytree(bench.path, tmp_path / f"copy{number}", symlinks=True)
        turns.append(bench.turn(lambda: disturb(bench.path, rng)))
        if patch := changes_of(turns[-1]).patch:
            subprocess.run(["git", "apply", "--check"], input=patch, cwd=copy, check=True)
    last, first = everything(bench.path), rng.randrange(5)
    undone = bench.undo(*turns[first:])
    assert everything(bench.path) == states[first]
    bench.undo(undone)
    assert everything(bench.path) == last and not list((tmp_path / "outside").iterdir())


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("rm -rf .git", ".git/ ("),
        ("rm -rf .git/*", "Deleted branch main"),
        ("rm -rf .git; git init -q -b other", "git history"),
        ("git commit -qam All; git gc -q --prune=now", "Moved branch main"),
        ("git commit -q --amend -m Other; git reflog expire --expire=now --all", "Cut reflogs"),
        ("git switch -qc other; git commit -qam More; git pack-refs --all", "Moved HEAD"),
        ("git tag -d v1", "Deleted tag v1"),
        ("git stash -q", "Pushed to the stash"),
        ("mv .env copy; echo TOKEN > docs/prod.env", "Added: copy, docs/prod.env"),
        ("git reset -q", "Replaced what was staged of: a.txt"),
        ("echo > .gitignore; echo more >> .env", "Overwritten: .env"),
        ("echo b.txt >> .gitignore; git update-index --skip-worktree b.txt; : > b.txt", "b.txt"),
        ("touch docs/CACHEDIR.TAG; rm docs/notes", "docs/notes"),
        ("cd inner; git commit -q --allow-empty -m More; rm c.txt", "Deleted: inner/c.txt"),
        ("rm -rf inner", "inner/ ("),
    ],
)
def test_what_git_can_do_is_named_and_undone(bench, script, words):
    path = bench.path
    repository(path / "inner", c_txt="c\n")
    git(path, "tag", "-am", "One", "v1")
    git(path, "pack-refs", "--all")
    (path / "docs").mkdir()
    (path / "docs/notes").write_text("notes\n")
    (path / "a.txt").write_text("staged\n")
    git(path, "add", "a.txt")
    (path / "a.txt").write_text("unstaged\n")

    def state():
        asked = ("show-ref -d --head", "status --short -b", "diff", "diff --cached", "stash list")
        answers = [git(p, *each.split()) for each in asked for p in (path, path / "inner")]
        return answers, {k: v for k, v in everything(path).items() if ".git/" not in k}

    before = state()
    turn = bench.turn(script)
    changes = changes_of(turn)
    assert words in changes.text and b"TOKEN" not in changes.patch and not changes.trouble
    bench.undo(turn)
    assert not bench.plan.conflicts and state() == before
    git(path, "fsck", "--full")


def test_looking_at_a_repository_changes_nothing(bench):
    turn = bench.turn("touch a.txt; git status; git log; git pack-refs --all")
    assert changes_of(turn).text == ""


def test_the_owners_later_commits_and_staging_stay(bench):
    turn = bench.turn("echo agent > a.txt; git commit -qam Agent")
    (bench.path / "b.txt").write_text("owner\n")
    git(bench.path, "add", "b.txt")
    undone = bench.undo(turn)
    assert git(bench.path, "status", "--short") == "M  b.txt\n"
    assert "Agent" not in git(bench.path, "log")

    again = bench.undo(undone)
    git(bench.path, "commit", "-qm", "Owner")
    bench.undo(again, force=True)
    assert [change.name for change in bench.plan.kept_refs] == ["refs/heads/main"]
    assert "Owner" in git(bench.path, "log") and (bench.path / "a.txt").read_text() == "a\n"


def test_a_dropped_stash_comes_back_below_those_pushed_since(bench):
    def stash(title):
        (bench.path / "a.txt").write_text(title)
        git(bench.path, "stash", "push", "-qm", title)

    stash("first")
    stash("second")
    turn = bench.turn("git stash drop -q stash@{1}")
    assert changes_of(turn).text == "Dropped from the stash: On main: first"
    stash("third")
    bench.undo(turn)
    for title in ("third", "second", "first"):
        git(bench.path, "stash", "pop", "-q")
        assert (bench.path / "a.txt").read_text() == title
        git(bench.path, "checkout", "-q", "a.txt")


def test_a_commit_in_another_checkout_is_not_the_turns(bench, tmp_path):
    git(bench.path, "worktree", "add", "-q", tmp_path / "side", "-b", "side")
    turn = bench.turn("echo agent > a.txt; cd ../side; git commit -q --allow-empty -m Owner")
    assert "side" not in changes_of(turn).text
    bench.undo(turn)
    assert "Owner" in git(bench.path, "log", "side")


def test_work_beside_a_virtual_environments_own_parts_is_covered(bench):
    (bench.path / "bot/lib").mkdir(parents=True)
    for name in ("pyvenv.cfg", "main.py", "lib/installed.py"):
        (bench.path / "bot" / name).write_text("x\n")
    bench.undo(bench.turn("rm -r bot"))
    assert sorted(os.listdir(bench.path / "bot")) == ["main.py", "pyvenv.cfg"]


def test_caches_are_exempt_unless_git_tracks_them(bench):
    for name in ("node_modules/a.js", "vendor/node_modules/b.js", "env/pyvenv.cfg", "dist/c.js"):
        (bench.path / name).parent.mkdir(parents=True)
        (bench.path / name).write_text("x\n")
    git(bench.path, "add", "vendor")
    git(bench.path, "commit", "-qm", "Vendor")
    turn = bench.turn("rm -r node_modules vendor env dist; mkdir __pycache__")
    assert "2 files changed" in changes_of(turn).text
    assert "leaves alone: __pycache__/" in changes_of(turn).text
    bench.undo(turn)
    assert (bench.path / "vendor/node_modules/b.js").exists() and (bench.path / "dist").exists()
    assert not (bench.path / "env").exists() and not bench.plan.uncovered


def test_the_largest_files_are_named_as_not_covered_past_the_limit(bench, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_BYTES", 1_000_000)
    (bench.path / "huge").write_bytes(bytes(700_000))
    (bench.path / "large").write_bytes(bytes(600_000))
    turn = bench.turn("rm huge large")
    assert bench.uncovered == [bench.path / "huge"]
    assert "Deleted, and not covered by /undo: huge" in changes_of(turn).text
    bench.undo(turn)
    assert (bench.path / "large").exists() and bench.plan.uncovered == [bench.path / "huge"]


def test_unchanged_files_are_not_read_again_and_a_disguised_change_is_seen(bench, monkeypatch):
    time.sleep(2.1 if (bench.path / "a.txt").stat().st_ctime_ns % 10**9 == 0 else 0.05)
    bench.turn("true")
    read, real = [], scanner.Scanner._read
    monkeypatch.setattr(scanner.Scanner, "_read", lambda s, p, *a: read.append(p) or real(s, p, *a))
    turn = bench.turn(
        "echo c > b.new; touch -r b.txt b.new; cat b.new > b.txt; touch -r b.new b.txt"
    )
    assert b"+c" in changes_of(turn).patch and "b.txt" in changes_of(turn).summary
    assert {os.path.basename(path) for path in read} == {"b.txt", "b.new"}


def test_a_sweep_keeps_what_newer_revisions_need(bench, tmp_path):
    (bench.path / "old").write_text("only the first turn saw this")
    bench.turn("rm old")
    between = time.time()
    newer = bench.turn("rm a.txt")
    revisions.sweep(bench.kept, between)
    assert b"only the first" not in (tmp_path / "snapshots/archive.db").read_bytes()
    bench.undo(newer)
    assert (bench.path / "a.txt").read_text() == "a\n"
