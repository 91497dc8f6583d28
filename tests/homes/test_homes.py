"""A home of each released format opens whole, and its threads go on."""

import imaplib
import json
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from mailgate.store.migrations import STEPS
from tests.rig.gateway import PASSWORD, kind, text, until


@pytest.mark.parametrize("version", range(1, len(STEPS) + 1))
def test_a_stored_home_opens_whole(gateway, version):
    archive = Path(__file__).with_name(f"format-{version}.tar.gz")
    subprocess.run(["tar", "-xzf", archive, "-C", gateway.scratch], check=True)
    config = (gateway.home / "config.toml").read_text()
    for key in ("imap_port", "smtp_port"):
        config = re.sub(rf"{key} = \d+", f"{key} = {getattr(gateway, key)}", config)
    (gateway.home / "config.toml").write_text(config)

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
