"""A home of each released format opens whole, and its threads go on."""

import imaplib
import json
import re
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from mailgate.config.home import Home
from mailgate.gateway.api.client import Client, StoreError
from mailgate.store import migrations
from mailgate.store.migrations import STEPS
from tests.rig.gateway import PASSWORD, kind, text, until
from tests.rig.length import wide
from tests.rig.warm import PYTHON

FORMATS = range(1, len(STEPS) + 1)
KILLED_AT = """
import os, sys
from mailgate.cli.main import main
from mailgate.store.database import Database
run, words = Database.run, sys.argv.pop(1)
Database.run = lambda db, sql, *v: os.kill(os.getpid(), 9) if words in sql else run(db, sql, *v)
main()
"""


def unpack(gateway, name):
    """Put a stored home in place, as if it had been left here a moment ago."""
    archive, scratch = Path(__file__).with_name(f"{name}.tar.gz"), gateway.scratch
    subprocess.run(["tar", "-xzmf", archive, "-C", scratch], check=True)
    with closing(sqlite3.connect(gateway.home / "mailgate.db")) as db, db:
        workdir, last = db.execute("SELECT max(workdir), max(started_at) FROM turns").fetchone()
        old = re.match(r"/tmp/\w+", workdir)[0]
        if db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'stamp'").fetchone():
            db.execute("DELETE FROM stamp")  # or its waiting mail would be parked, as in any copy
        columns = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c"
        for table, column in db.execute(f"{columns} WHERE t.type = 'table'").fetchall():
            if re.fullmatch(r"at|\w+_at|since|until", column):
                db.execute(f"UPDATE {table} SET {column} = {column} + ?", [time.time() - last - 60])
            elif column in ("workdir", "directory", "file", "path"):
                db.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [old, str(scratch)]
                )
    links = (*scratch.glob("app/.git/worktrees/*/gitdir"), *scratch.glob("home/threads/*/*/.git"))
    for file in (gateway.home / "config.toml", *links):
        content = file.read_text().replace(old, str(scratch))
        for key in ("imap_port", "smtp_port"):
            content = re.sub(rf"{key} = \d+", f"{key} = {getattr(gateway, key)}", content)
        file.write_text(content)


def version_of(gateway):
    with closing(sqlite3.connect(gateway.home / "mailgate.db")) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("version", [1, *map(wide, FORMATS[1:])])  # 1 passes every migration
def test_a_busy_home_carries_on_even_if_its_migration_is_killed(gateway, version):
    unpack(gateway, f"busy-{version}")
    midway = "DROP TABLE jobs" if version == 1 else "ALTER TABLE jobs"
    for statement in (midway, "foreign_key_check") if version < len(STEPS) else ():
        command = [*PYTHON, "-c", KILLED_AT, statement, "serve"]
        assert gateway.popen(command, env=gateway.env, cwd=gateway.scratch).wait(90) == -9
        assert version_of(gateway) == version
    (gateway.scratch / "go").touch()
    gateway.start()

    def mail(subject, of_kind="answer"):
        def found():
            return [m for m in gateway.inbox() if subject in m["Subject"] and kind(m) == of_kind]

        (one,) = until(found, f"the {of_kind} on {subject}")
        return one

    assert "interrupted" in text(mail("Running", "failure"))
    assert text(mail("Running")).count("New mail for you") == 1
    assert "\nThe waiting mail" in text(mail("Running"))
    assert "It was held." in text(mail("Held")) and "The unsent answer" in text(mail("Unsent"))
    assert kind(gateway.ask(mail("Request", "approval"), "yes")) == "answer"
    if version == 1:  # which took no snapshots
        assert "no snapshot is kept of that turn." in text(gateway.ask(mail("Worktree"), "/undo"))
    assert "Merged." in text(gateway.ask(mail("Worktree"), "/merge"))
    assert (gateway.scratch / "app/new.txt").read_text() == "made\n"
    assert "whole thread is in" in (
        prompt := text(gateway.ask("cat", "Go", answering=mail("Long")))
    )
    assert Path(re.search(r"/\S+/thread\.txt", prompt)[0]).read_text().count("A line") == 2000

    (item,) = json.loads(gateway.run("next", "--as", "desk").stdout)["items"]
    assert (item["id"], item["text"]) == (3, "For the terminal")
    report = {"id": 2, "generation": 1, "outcome": "skipped", "note": "It is fine."}
    assert "accepted" in gateway.run("done", json.dumps({"items": [report]})).stdout
    outcomes = text(mail("Review"))
    assert "[#1] resolved" in outcomes and "[#2] dismissed" in outcomes


def test_no_command_migrates_under_a_running_gateway(gateway, monkeypatch):
    unpack(gateway, "format-1")
    monkeypatch.setattr(migrations, "WAIT_SECONDS", 0)
    with Home(gateway.home).locked(), pytest.raises(StoreError, match="older release"):
        Client(Home(gateway.home))
    assert version_of(gateway) == 1
    Client(Home(gateway.home)).close()
    assert version_of(gateway) == len(STEPS)


@pytest.mark.parametrize("version", FORMATS)
def test_a_stored_home_opens_whole(gateway, version):
    unpack(gateway, f"format-{version}")
    gateway.start()
    assert "Awaiting your reply: 1" in gateway.run("status").stdout
    (item,) = json.loads(gateway.run("next", "--as", "desk").stdout)["items"]
    assert item["text"] == "For the terminal"
    with imaplib.IMAP4("127.0.0.1", gateway.imap_port) as imap:
        imap.login("me", PASSWORD)
        assert imap.select("Archive")[1] == [b"1"]
        imap.select("INBOX")
        flags = imap.uid("FETCH", "2", "FLAGS")[1][0]
        assert b"\\Flagged" in flags and b"work" in flags

    def answer(subject):
        return next(mail for mail in gateway.inbox() if mail["Subject"] == f"Re: {subject}")

    prompt = text(gateway.ask(answer("With a file"), "And now?"))
    assert "quince. 日本語" in prompt
    assert Path(re.search(r"/\S+/a\.txt", prompt)[0]).read_text().strip() == "kept bytes"
    assert "medlar" in text(gateway.ask(answer("With a session"), "!!recall"))
    assert kind(answer("With a request")) == "approval"
    until(lambda: any("while it was down" in mail["Subject"] for mail in gateway.inbox()))


def test_a_home_from_a_newer_release_is_refused_and_left_alone(gateway):
    gateway.run("status")
    with closing(sqlite3.connect(gateway.home / "mailgate.db")) as db:
        db.execute(f"PRAGMA user_version = {len(STEPS) + 1}")
    before = (gateway.home / "mailgate.db").read_bytes()
    done = gateway.run("serve")
    assert done.returncode == 1 and "from a newer mailgate" in done.stderr
    assert (gateway.home / "mailgate.db").read_bytes() == before
