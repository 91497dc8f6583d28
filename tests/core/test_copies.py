"""A home that is a copy, such as a restored backup: its waiting mail may have run since."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.rig.gateway import kind, text


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def waiting_mail(world):
    world.configure(max_turns=1).start().send("one", "task 0 hang")
    return world.send("two", "task 1 answer")


@pytest.mark.parametrize("whole_home", [False, True])
def test_mail_that_waited_in_a_backup_runs_again_only_on_retry(world, tmp_path_factory, whole_home):
    home, backup = world.home.path, tmp_path_factory.mktemp("backup")
    waiting = waiting_mail(world)
    copy_database(home / "mailgate.db", backup / "mailgate.db")
    if whole_home:
        shutil.copytree(home / "stamp", backup / "stamp")
    world.release().kill()
    assert world.runs[1, "two"] == 1
    copy_database(backup / "mailgate.db", home / "mailgate.db")
    if whole_home:
        shutil.copytree(backup / "stamp", home / "stamp", dirs_exist_ok=True)

    notice = world.start().replies(waiting)[-1]
    assert world.runs[1, "two"] == 1 and "may have run" in text(notice)
    world.send("one", "task 2 hang")
    world.send(notice, "/retry")
    world.stop()
    world.start()  # what `/retry` has released is not parked again
    assert world.runs[1, "two"] == 2


def test_a_crash_makes_no_copy(world):
    waiting = waiting_mail(world)
    world.kill()
    (world.home.path / "stamp/of-a-commit-that-was-cut-off").touch()
    assert [kind(mail) for mail in world.start().replies(waiting)] == ["answer"]
    assert len(list((world.home.path / "stamp").iterdir())) == 1
