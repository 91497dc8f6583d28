"""Diffs and merges in the odd states that an agent can leave a repository in."""

import subprocess

import pytest

from mailgate.agents.git import GitError
from mailgate.workspace import archive, revisions
from mailgate.workspace.changes import changes_of
from mailgate.workspace.merge import merge
from mailgate.workspace.worktree import Worktree
from tests.rig.gateway import git, repository

GIT = "git -c user.name=coder -c user.email=coder@example.org"


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = repository(tmp_path / "app", a_txt="a\n", _gitignore=".env\n")
    sh(path, "mkdir d; echo x > d/x; git add d; git commit -qm d; echo TOKEN > .env")
    return path


@pytest.fixture
def tree(app, tmp_path):
    tree = Worktree(app, tmp_path / "thread/worktree", "mailgate/t")
    tree.create()
    return tree


def sh(directory, script):
    subprocess.run(
        script.replace("git ", f"{GIT} "), shell=True, cwd=directory, capture_output=True
    )


def changes(directory, tmp_path, script):
    with archive.opened(tmp_path / "snapshots") as kept:
        begun, _ = revisions.begin(kept, "t", "turn", revisions.Scope.of(directory, (), ()))
        sh(directory, script)
        return changes_of(revisions.end(kept, begun))


@pytest.mark.parametrize(
    "script",
    [
        "git update-index --assume-unchanged d/x; echo changed > d/x",
        "git update-index --skip-worktree d/x; echo changed > d/x",
        "echo changed > d/x; git commit -qam hidden",
        "echo changed >> d/x; mv d e; ln -s e d",
        "rm -r d; echo changed > d",
        "rm a.txt; mkdir a.txt; echo changed > a.txt/b; head -c 99 /dev/zero > binary",
    ],
)
def test_the_patch_has_every_change_and_undoes_it(app, tmp_path, script):
    patch = changes(app, tmp_path, script).patch
    assert b"+changed" in patch
    (tmp_path / "turn.patch").write_bytes(patch)
    git(app, "apply", "--reverse", tmp_path / "turn.patch")
    assert ((app / "d/x").read_text(), (app / "a.txt").read_text()) == ("x\n", "a\n")


def test_what_was_ignored_stays_out_of_the_mail(app, tmp_path):
    (app / "mine.log").write_text("mine\n")
    found = changes(app, tmp_path, "echo '*.log' > .gitignore")
    assert b"TOKEN" not in found.patch and b"mine" not in found.patch


@pytest.mark.parametrize(
    "script",
    ["echo t > a.txt; git commit -qam t; git rebase main", "git checkout -b other; echo > b"],
)
def test_a_merge_is_refused_while_the_worktree_is_off_its_branch(app, tree, script):
    sh(app, "echo main > a.txt; git commit -qam main")
    sh(tree.path, script)
    state = git(app, "for-each-ref")
    with pytest.raises(GitError, match="Ask it to finish"):
        merge(tree, "Subject", tree.path.with_name("journal"))
    assert git(app, "for-each-ref") == state


def test_a_merge_that_cannot_move_the_branch_puts_the_files_back(app, tree):
    (tree.path / "a.txt").write_text("new\n")
    (app / ".git/refs/heads/main.lock").touch()
    with pytest.raises(GitError):
        merge(tree, "Subject", tree.path.with_name("journal"))
    assert not git(app, "status", "--short")


def test_work_in_a_submodule_is_reported_and_never_removed(app, tmp_path):
    sh(app, f"git update-index --add --cacheinfo 160000,{'1' * 40},lib; git commit -qm lib")
    tree = Worktree(app, tmp_path / "thread/worktree", "mailgate/t")
    tree.create()
    assert "lib/new" in changes(tree.path, tmp_path, "echo > lib/new").text
    assert not tree.remove_if_merged()
    (tree.path / "lib/new").unlink()
    assert tree.remove_if_merged() and not tree.path.exists()


def test_a_new_file_beside_ignored_ones_and_a_removed_repository_are_reported(app, tmp_path):
    sh(app, "mkdir logs; touch logs/.env; git init -q nested")
    found = changes(app, tmp_path, "echo fresh > logs/rotate.sh; rm -rf nested")
    assert b"+fresh" in found.patch
    assert "Deleted: nested/ (" in found.text
