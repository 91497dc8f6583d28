import errno
import mailbox
import os
import re
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from mailgate.config.base import ConfigError
from mailgate.transports.base import Temporary
from mailgate.transports.local.folder import Folder
from mailgate.transports.local.watch import Watch
from tests.postoffice.rig import Office, mail
from tests.rig.parts import ROOT

# Delivers one mail, and dies without a word before its Nth step that touches the disk.
CRASH = """
import os, pathlib, sys
from tests.postoffice.rig import Office
left = int(sys.argv[2])
def mortal(step):
    def run(*arguments):
        global left
        if (left := left - 1) < 0:
            os._exit(9)
        return step(*arguments)
    return run
with Office(pathlib.Path(sys.argv[1]), imap_port=sys.argv[3], smtp_port=sys.argv[4]) as office:
    os.fsync, os.rename = mortal(os.fsync), mortal(os.rename)
    office.send("one")
"""


def validity(client):
    return int(re.search(rb"UIDVALIDITY (\d+)", client.selected)[1])


def index(office):
    return office.home.maildir / "mailgate-index.sqlite"


def test_another_program_can_read_it(office):
    office.send("unread")
    office.send("read", seen=True)
    office.run(office.transport.file_sent(mail("sent").replace(b"\r\n", b"\n")))
    office.imap().ok(r"STORE 2 +FLAGS (\Answered \Flagged $Work)")
    other = mailbox.Maildir(office.home.maildir, create=False)
    found = {m["Subject"]: (m.get_subdir(), m.get_flags()) for m in other}
    assert found == {"unread": ("new", ""), "read": ("cur", "FRSa")}
    assert [(m["Subject"], m.get_flags()) for m in other.get_folder("Sent")] == [("sent", "S")]
    assert (office.home.maildir / "dovecot-keywords").read_text() == "0 $Work\n"
    assert {path.stat().st_mode & 0o777 for path in office.files()} == {0o600}


def test_what_another_program_does_is_pushed(office):
    client, root = office.imap(), office.home.maildir
    client.idle()
    (file := root / "tmp" / "1.other").write_bytes(mail().replace(b"\r\n", b"\n"))
    file = file.rename(root / "new" / file.name)
    assert client.line() == b"* 1 EXISTS\r\n"
    file = file.rename(root / "cur" / "1.other:2,PS")
    assert client.line() == b"* 1 FETCH (UID 1 FLAGS (\\Seen))\r\n"
    answer = office.imap().ok("FETCH 1 (RFC822.SIZE BODY[])")
    assert b"RFC822.SIZE %d BODY[] {%d}\r\n%b" % (len(mail()), len(mail()), mail()) in answer
    office.imap().ok(r"STORE 1 FLAGS (\Draft)")
    assert b"Draft" in client.line()
    (root / "cur" / "1.other:2,DP").unlink()
    assert client.line() == b"* 1 EXPUNGE\r\n"


def test_a_change_that_leaves_the_times_alone_is_noticed(office):
    client, new = office.imap(), office.home.maildir / "new"
    before = new.stat()
    (new / "1.other").write_bytes(mail())
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert b"* 1 EXISTS" in client.ok("NOOP")


def test_a_command_sees_a_change_within_the_clock_tick_of_ours(office, monkeypatch):
    times = Folder._times
    monkeypatch.setattr(Folder, "_times", lambda folder: [each[0] for each in times(folder)])
    monkeypatch.setattr(Watch, "_run", lambda _: None)
    client, new = office.imap(), office.home.maildir / "new"
    tick, rename = new.stat().st_mtime_ns + 10**6, os.rename

    def rename_in_one_tick(*paths):
        rename(*paths)
        os.utime(new, ns=(tick, tick))

    monkeypatch.setattr(os, "rename", rename_in_one_tick)
    office.send("one")
    (file := office.home.maildir / "tmp" / "1.other").write_bytes(mail())
    os.rename(file, new / file.name)
    assert b"* 2 EXISTS" in client.ok("NOOP")


def test_delivery_and_start_never_list_the_inbox(office, monkeypatch):
    listings, scandir = [], os.scandir
    client = office.imap()
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(str(path)) or scandir(path))
    office.send("one")
    assert b"* 1 EXISTS" in client.ok("NOOP")
    office.stop()
    office.start()
    office.send("two", seen=True)
    office.run(office.transport.withdraw("<two@x>"))
    assert not [path for path in listings if path.endswith(("/new", "/cur"))]
    office.imap()
    assert [path for path in listings if path.endswith(("/new", "/cur"))]


def test_a_mail_is_delivered_once_whatever_became_of_it(office):
    office.send("one")
    office.send("one")
    assert len(office.files()) == 1
    office.imap().ok("MOVE 1 Archive")
    office.stop()
    office.start()
    office.send("one")
    for message_id in ("<one@x>", "<unknown@x>"):
        office.run(office.transport.withdraw(message_id))
    assert (office.files(), len(office.files(".Archive"))) == ([], 1)


def test_a_mail_is_withdrawn_under_any_name(office):
    office.send("one")
    (file,) = office.files()
    file.rename(office.home.maildir / "cur" / f"{file.name}:2,F")
    office.run(office.transport.withdraw("<one@x>"))
    assert office.files() == []


@pytest.mark.parametrize("step", range(4))
def test_a_crash_at_any_step_of_a_delivery_leaves_one_mail(tmp_path, step):
    office = Office(tmp_path)
    ports = [str(office.settings.imap_port), str(office.settings.smtp_port)]
    crash = [sys.executable, "-c", CRASH, tmp_path, str(step), *ports]
    environment = {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run(crash, cwd=ROOT, env=environment).returncode == 9
    with office:
        office.imap().ok("MOVE 1:* Archive")  # the user may be quicker than the retry
        office.send("one")
        files = office.files() + office.files(".Archive")
        assert [(f.parent.name, f.read_bytes()) for f in files] == [("new", mail("one"))]
        assert len(office.imap().search("SEARCH ALL")) == len(office.files())


def test_a_mail_that_does_not_fit_is_temporary_and_leaves_nothing(office):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    client, large = office.imap(), mail(body="x" * 2**22)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))
    try:
        with pytest.raises(Temporary, match="cannot write to"):
            office.send("one", large)
        assert b"t NO [UNAVAILABLE]" in client.ask("APPEND INBOX", large)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert office.files() == []
    office.send("one", large)
    assert client.search("SEARCH ALL") == [1]


def test_a_delivery_that_failed_at_the_last_step_is_made_up(office):
    client, new = office.imap(), office.home.maildir / "new"
    new.rmdir()
    with pytest.raises(Temporary):
        office.send("one")
    assert [file.stat().st_size for file in office.files()] == [0]
    new.mkdir()
    office.send("one")
    assert len(client.search("SEARCH ALL")) == len(office.files()) == 1


def test_copies_without_hard_links(office, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", refuse)
    office.send("one")
    office.imap().ok("MOVE 1 Archive")
    assert [file.read_bytes() for file in office.files(".Archive")] == [mail("one")]


def test_uids_survive_a_restart_and_are_never_reused(office):
    for name in "abc":
        office.send(name)
    (before := office.imap()).ok("MOVE 1,3 Trash")
    office.stop()
    office.start()
    office.send("d")
    assert validity(after := office.imap()) == validity(before)
    assert after.search("UID SEARCH ALL") == [2, 4]


@pytest.mark.parametrize(
    "harm", [lambda path: path.unlink(), lambda path: path.write_text("?" * 999)]
)
def test_a_lost_index_is_rebuilt(office, harm):
    office.send("one", seen=True)
    before = validity(office.imap())
    office.stop()
    harm(index(office))
    office.start()
    assert validity(client := office.imap()) > before
    assert client.search("SEARCH SEEN SUBJECT one") == [1]


def test_a_newer_index_is_left_alone(office):
    office.stop()
    with closing(sqlite3.connect(index(office))) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(ConfigError, match="written by a newer mailgate"):
        office.start()


def test_an_unusable_maildir_is_named(tmp_path):
    (tmp_path / "maildir").touch()
    with pytest.raises(ConfigError, match=r"Cannot keep mail in .*maildir"), Office(tmp_path):
        pass
