"""A live session's answer shows what changed between `mailgate next` and `mailgate done`."""

import time

import pytest

from mailgate.config.home import Home
from mailgate.gateway.work import live_changes
from mailgate.workspace import archive, revisions
from tests.live.conftest import Session, report
from tests.live.test_review import rewrapped
from tests.rig.gateway import TYPIST, attached, git, repository, text


def patch_of(answer):
    (patch,) = (data for name, data in attached(answer).items() if name.endswith(".patch"))
    return patch.decode()


def changed_lines(answer):
    lines = patch_of(answer).splitlines()
    return [line for line in lines if line[0] in "+-" and line[:3] not in ("+++", "---")]


def git_files(project):
    return {path: path.read_bytes() for path in (project / ".git").rglob("*") if path.is_file()}


def test_an_answer_carries_its_diff_and_takes_comments_on_it(gateway, tmp_path):
    project = repository(tmp_path / "app", a_py="x = 1\ny = 2\n", b_py="b = 1\n").resolve()
    (project / ".gitignore").write_text("local.ini\n")
    (project / "sub").mkdir()
    desk = Session(gateway, "desk", project / "sub")
    desk.next()
    mail = gateway.start().send("desk", "Raise y")
    gateway.ask("help", "")
    gateway.stop()
    (project / "a.py").write_text("x = 'earlier'\ny = 2\n")
    git(project, "add", "a.py")

    untouched = git_files(project)
    (item,) = desk.next()
    assert git_files(project) == untouched
    (project / "a.py").write_text("x = 'earlier'\ny = 3\n")
    git(project, "commit", "-am", "Raise y")
    (project / "sub/new.py").write_text("new = 1\n")
    for name in (".env", "local.ini"):
        (project / name).write_text("TOKEN=hunter2\n")
    untouched = git_files(project)
    assert desk.done(report(item, "Raised.")) == ["accepted"]
    (project / "b.py").write_text("b = 'later'\n")
    assert desk.done(report(item)) == ["already_reported"]

    (answer,) = gateway.start().replies(mail)
    assert changed_lines(answer) == ["-y = 2", "+y = 3", "+new = 1"]
    assert "Added: .env, local.ini" in text(answer) and "Moved branch" in text(answer)
    assert "hunter2" not in text(answer)
    assert git_files(project) == untouched

    reply = gateway.submit(rewrapped(gateway, answer, "", {r"\+y = 3": "Make it 4."}))
    (comment,) = desk.next(30)
    assert (comment["anchor"]["file"], comment["anchor"]["line"]) == (str(project / "a.py"), 2)
    (project / "a.py").write_text("x = 'earlier'\ny = 4\n")
    desk.done(report(comment))
    assert changed_lines(gateway.replies(reply)[0]) == ["-y = 3", "+y = 4"]


def test_a_home_directory_is_not_scanned(gateway):
    desk = Session(gateway, "desk", gateway.user)
    desk.next()
    mail = gateway.start().send("desk", "Write")
    (item,) = desk.next(30)
    (gateway.user / "notes").write_text("private\n")
    desk.done(report(item))
    (answer,) = gateway.replies(mail)
    assert text(answer).startswith("Fixed.") and "home directory" in text(answer)
    assert not attached(answer) and not (gateway.home / "snapshots/archive.db").exists()


@pytest.mark.parametrize("damaged_before", ["next", "done", "answer"])
def test_the_answer_leaves_when_no_diff_can_be_made(gateway, desk, work, damaged_before):
    def reach(step):
        if step == damaged_before:
            (gateway.home / "snapshots").mkdir(exist_ok=True)
            (gateway.home / "snapshots/archive.db").write_text("no database" * 100)

    mail = gateway.start().send("desk", "Write")
    gateway.ask("help", "")
    gateway.stop()
    reach("next")
    (item,) = desk.next()
    (work / "new").write_text("new\n")
    reach("done")
    assert desk.done(report(item)) == ["accepted"]
    reach("answer")
    (answer,) = gateway.start().replies(mail)
    assert text(answer).startswith("Fixed.") and "is damaged" in text(answer)


def test_a_slow_snapshot_is_given_up(tmp_path, monkeypatch):
    take = revisions.take

    def slowly(kept, scope, cancel):
        assert cancel.wait(30)
        return take(kept, scope, cancel)

    monkeypatch.setattr(revisions, "take", slowly)
    monkeypatch.setattr(live_changes, "MAX_SECONDS", 0)
    (tmp_path / "work").mkdir()
    begun = live_changes.begin(Home(tmp_path), tmp_path / "work", ())
    assert not begun.cause and "took over 0 seconds" in begun.trouble


def test_the_snapshot_for_unanswered_mail_expires(tmp_path):
    (tmp_path / "work").mkdir()
    home = Home(tmp_path)
    assert live_changes.begin(home, tmp_path / "work", ()).cause
    with archive.opened(home.snapshots, alone=True) as kept:
        revisions.sweep(kept, time.time() + 1)
        assert kept.revisions() == []


def test_a_command_on_a_live_answer_does_not_reach_an_agents_earlier_turn(gateway, desk, work):
    gateway.configure(agents={"sh": TYPIST | {"workdir": str(work)}})
    first = gateway.start().ask("sh", "$ echo agent > a.txt")
    mail = gateway.send("desk", "Write b", answering=first)
    (item,) = desk.next(30)
    (work / "b.txt").write_text("live\n")
    desk.done(report(item))
    (answer,) = gateway.replies(mail)
    for command in ("/undo", "/fork", "/log"):
        refusal = gateway.ask(answer, command)
        assert "a live session" in text(refusal), command
        gateway.ask(refusal, "/undo")
        assert (work / "a.txt").exists() and (work / "b.txt").exists()
