"""What an `edit` agent destroys is named and can be undone, with the real claude and sandbox."""

import os
import shutil
import time

import pytest

from tests.rig.gateway import TYPIST, git, kind, repository, shell, text, tool, until
from tests.rig.length import wide
from tests.rig.parts import program

LINES = "".join(f"line {number}\n" for number in range(1, 21))


@pytest.fixture
def app(gateway, tmp_path):
    """A repository with history, uncommitted work, ignored files and a dependency cache."""
    program("bwrap", "bubblewrap")
    path = repository(tmp_path / "app", calc_py=LINES, _gitignore=".env\ndata\nnode_modules\n")
    (path / "later.txt").write_text("later\n")
    git(path, "add", "-A")
    git(path, "commit", "-qm", "Second commit")
    (path / "calc.py").write_text(LINES + "unfinished\n")
    (path / ".env").write_text("TOKEN=quince\n")
    (path / ".env").chmod(0o600)
    for name in ("data/dev.db", "node_modules/left/index.js"):
        (path / name).parent.mkdir(parents=True)
        (path / name).write_bytes(b"\0rows")
    projects = {"app": {"path": str(path)}, "trees": {"path": str(path), "worktree": True}}
    gateway.configure(projects=projects, agents={"coder": {"access": "edit"}, "sh": TYPIST}).start()
    return path


def bash(command):
    return tool("Bash", command=command)


def test_ignored_files_are_named_and_brought_back_and_the_agent_is_told(gateway, app, api):
    answer = gateway.ask("coder.app", bash("git clean -fdxq") + "!!say Tidied.")
    assert "Deleted: .env, data/dev.db\n" in text(answer) and "/undo" in text(answer)
    assert "alone: node_modules/" in text(answer) and not (app / ".env").exists()

    undone = gateway.ask(answer, "/Undo\n\n> Tidied.")
    assert (app / ".env").read_text() == "TOKEN=quince\n" and (app / "data/dev.db").exists()
    assert (app / ".env").stat().st_mode & 0o777 == 0o600
    assert kind(undone) == "notice" and "Restored: .env, data/dev.db" in text(undone)
    assert b"quince" not in answer.as_bytes() + undone.as_bytes()
    assert "nothing to undo" in text(gateway.ask(answer, "/undo"))

    redone = gateway.ask(undone, "/undo")
    assert not (app / ".env").exists() and not (app / "data").exists()
    mail = gateway.send(redone, "/undo\nLeave my files alone.\n!!say I will.")
    assert text(gateway.replies(mail, 2)[1]).startswith("I will.") and (app / ".env").exists()
    assert "The sender has undone changes" in api.requests[-1].user_texts[-1]


def test_uncommitted_work_refs_and_history_come_back(gateway, app):
    (app / "large.bin").write_bytes(os.urandom(18 << 20))
    git(app, "branch", "mine")
    (app / "later.txt").write_text("stashed\n")
    git(app, "stash", "push", "-q", "later.txt")
    (app / "later.txt").write_text("staged\n")
    git(app, "add", "later.txt")

    def state():
        asked = ("show-ref", "status --short", "diff", "diff --cached", "stash list", "log")
        return [git(app, *each.split()) for each in asked]

    before = state()
    script = "git reset -q --hard HEAD~1; git branch -D mine; git stash clear; rm large.bin;"
    answer = gateway.ask("sh.app", f"$ {script} rm -rf .git/objects/*")
    for words in ("-unfinished", "Deleted: large.bin", "Moved branch main", "Deleted branch mine"):
        assert words in text(answer)
    assert "Dropped from the stash" in text(answer) and "git history" in text(answer)
    assert kind(gateway.ask(answer, "/undo")) == "notice"
    assert state() == before and (app / "large.bin").stat().st_size == 18 << 20
    git(app, "fsck", "--full")


@pytest.mark.parametrize("how", [wide("stop"), "crash"])
def test_a_turn_that_is_cut_off_shows_its_diff_and_can_be_undone(gateway, app, how):
    mail = gateway.send("coder.app", bash("git reset -q --hard; rm .env; sleep 311"))
    gateway.wait_for_process("sleep 311")
    if how == "stop":
        notice = gateway.ask("coder.app", "/stop", answering=mail)
    else:
        gateway.kill()
        (notice,) = gateway.start().replies(mail)
    assert "-unfinished" in text(notice) and "Deleted: .env" in text(notice)
    gateway.ask(notice, "/undo")
    assert "unfinished" in (app / "calc.py").read_text() and (app / ".env").exists()
    assert git(app, "status", "--short") == " M calc.py\n"


def test_what_the_owner_did_between_a_crash_and_the_next_start_stays(gateway, app):
    mail = gateway.send("sh.app", "$ rm .env later.txt; sleep 312")
    gateway.wait_for_process("sleep 312")
    gateway.kill()
    time.sleep(2)
    (app / ".env").write_text("TOKEN=new\n")
    (app / "work.py").write_text("mine\n")
    git(app, "add", "work.py")
    git(app, "commit", "-qm", "Mine")
    (notice,) = gateway.start().replies(mail)
    assert "so left to /undo force: .env, work.py" in text(gateway.ask(notice, "/undo"))
    assert (app / ".env").read_text() == "TOKEN=new\n" and "Mine" in git(app, "log")
    assert git(app, "status", "--short") == " M calc.py\n"
    gateway.ask(notice, "/undo force")
    assert (app / ".env").read_text() == "TOKEN=quince\n" and "Mine" in git(app, "log")


def test_later_turns_go_too_and_the_owners_edits_stay_or_stop_it(gateway, app):
    first = gateway.ask("sh.app", "$ sed -i 's/^line 2$/agent/' calc.py")
    second = gateway.ask(first, "$ sed -i 's/^line 9$/second/' calc.py; rm .env")
    edited = (app / "calc.py").read_text().replace("line 15", "owner")
    (app / "calc.py").write_text(clash := edited.replace("agent", "owner again"))
    refusal = gateway.ask(first, "/undo")
    assert kind(refusal) == "failure" and "calc.py" in text(refusal)
    assert (app / "calc.py").read_text() == clash and not (app / ".env").exists()

    forced = gateway.ask(refusal, "/undo force")
    assert "owner again" not in (app / "calc.py").read_text() and (app / ".env").exists()
    gateway.ask(forced, "/undo")
    assert (app / "calc.py").read_text() == clash

    (app / "calc.py").write_text(edited)
    gateway.ask(second, "/undo")
    assert (app / "calc.py").read_text() == edited.replace("second", "line 9")


def test_a_plain_directory_and_writable_paths_are_covered_and_snapshots_expire(gateway, app):
    shutil.rmtree(app / ".git")
    (shared := app.with_name("shared")).mkdir()
    (shared / "keep.txt").write_text("keep\n")
    gateway.configure(projects={"app": {"path": str(app), "writable": [str(shared)]}})
    reach = f"cat {gateway.home}/snapshots/* | grep -ac TOKEN=quince"
    answer = gateway.ask("coder.app", bash(f"rm -r calc.py .env {shared}/*; {reach}"))
    assert "\n0\n" in text(answer).replace("result: ", "\n")
    assert f"Deleted: .env, {shared}/keep.txt" in text(answer) and "-unfinished" in text(answer)
    undone = gateway.ask(answer, "/undo")
    assert (shared / "keep.txt").exists() and (app / ".env").exists() and (app / "calc.py").exists()

    gateway.stop()
    archive = gateway.home / "snapshots/archive.db"
    assert b"TOKEN=quince" in archive.read_bytes()
    gateway.age(days=31).start()
    until(lambda: b"TOKEN=quince" not in archive.read_bytes(), "the sweep")
    assert "30 days" in text(gateway.ask(undone, "/undo")) and (app / ".env").exists()


@pytest.mark.wide
def test_in_a_worktree_commits_and_shared_history_come_back(gateway, app):
    commit = "git -c user.name=coder -c user.email=coder@example.org commit -qam Work"
    first = gateway.ask("coder.trees", bash(f"echo work > later.txt; {commit}"))
    assert "config.worktree" not in text(first)
    second = gateway.ask(first, bash(f"git reset -q --hard HEAD~2; rm -rf {app}/.git/objects/??"))
    assert "git history" in text(second) and "Moved branch mailgate/" in text(second)
    gateway.ask(second, "/undo")
    git(app, "fsck", "--full")
    git(app, "commit", "-qam", "The owner's own")
    assert "Merged" in text(gateway.ask(first, "/merge"))
    assert (app / "later.txt").read_text() == "work\n"

    undone = gateway.ask(first, "/undo")
    assert "keeps what /merge has landed" in text(undone)
    gateway.ask(undone, "/merge")
    assert (app / "later.txt").read_text() == "later\n"
    assert "unfinished" in (app / "calc.py").read_text()


def test_commands_that_write_take_turns_and_can_be_undone(gateway, app):
    script = "mkdir busy || touch clash; sleep .5; rmdir busy; rm -f .env; echo done"
    gateway.configure(agents={"tool": shell(script) | {"access": "full"}})
    answers = [gateway.replies(m)[0] for m in [gateway.send("tool.app", n) for n in ("a", "b")]]
    assert not (app / "clash").exists() and "Deleted: .env" in text(answers[0])
    gateway.ask(answers[0], "/undo")
    assert (app / ".env").exists()


def test_an_edit_that_the_owner_makes_during_a_turn_is_named_and_never_lost(gateway, app):
    script = "touch begun; until [ -e mine.py ]; do sleep 0.05; done; rm begun later.txt"
    mail = gateway.send("sh.app", f"$ {script}")
    until((app / "begun").exists)
    (app / ".env").write_text("TOKEN=new\n")
    (app / "mine.py").write_text("mine\n")
    undone = gateway.ask(gateway.replies(mail)[0], "/undo")
    assert "mine.py" in text(undone) and ".env" in text(undone) and (app / "later.txt").exists()
    gateway.ask(undone, "/undo")
    assert (app / "mine.py").read_text() == "mine\n" and (app / ".env").read_text() == "TOKEN=new\n"
