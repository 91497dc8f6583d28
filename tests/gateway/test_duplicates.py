"""Which mail has come before, and what becomes of proven mail with an odd Message-ID or Date."""

import sqlite3
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from email.utils import formatdate

from tests.rig.gateway import CAT, Gateway, kind, text, until
from tests.rig.length import remote_if_wide
from tests.rig.profiles import drop, prepend
from tests.rig.provider import Provider

USED = "<used@example.org>"
SECRET = "k7secretk7secret"


def runs(gateway):
    gateway.settle()
    return gateway.log.count("turn started")


@remote_if_wide
def test_other_words_under_a_used_message_id_run_once_in_their_own_thread(either):
    first = either.start().send("cat", "quince", Message_ID=USED)
    (to_first,) = either.replies(first)
    second = either.submit(either.send("cat", "medlar", Message_ID=USED))
    either.submit(first)
    assert runs(either) == 2
    _, to_second = either.replies(second)
    assert "medlar" in text(to_second) and "quince" not in text(to_second)

    for parent, own, other in (
        (to_first, "quince", "medlar"),
        (to_second, "medlar", "quince"),
        (second, "medlar", "quince"),
    ):
        prompt = text(either.ask("cat", "And now?", answering=parent))
        assert own in prompt and other not in prompt


@remote_if_wide
def test_a_used_message_id_with_another_subject_file_or_day_is_another_mail(either):
    either.start().send("cat", "Look", Message_ID=USED)
    either.send("cat", "Look", "Another subject", Message_ID=USED)
    either.send("cat", "Look", Message_ID=USED, Date=formatdate(time.time() + 86400))
    for content in (b"one", bytes(400_000)):
        mail = either.compose("cat", "Look", Message_ID=USED)
        mail.add_attachment(content, "application", "octet-stream", filename="a.bin")
        either.submit(mail)
    either.replies(mail, 1)
    until(lambda: either.log.count("turn started") == 5, timeout=20)
    either.send("cat", "Look", Message_ID=USED, Date=formatdate(time.time() + 5))  # sent again
    assert runs(either) == 5


def test_a_client_that_writes_to_each_agent_in_turn_reaches_both(remote):
    remote.configure(agents={"two": CAT}).start()
    for agent in ("cat", "two", "two"):
        remote.send(agent, "quince", Message_ID=USED)
    assert runs(remote) == 2


def test_a_replay_that_reads_differently_does_not_run_again(remote):
    provider = remote.start().provider
    signed = ("from", "to", "subject", "date", "message-id")
    for words in ("Grüße a=3Db", "Größe c=3Dd"):
        mail = provider.sign(
            provider.mail(remote.address("cat"), words, Message_ID=USED), None, headers=signed
        )
        for name, value in (
            ("X-Note", "as it was sent"),
            ("Content-Type", "text/plain; charset=koi8-r"),
            ("Content-Transfer-Encoding", "quoted-printable"),
            ("Cc", remote.address("opus")),
            ("In-Reply-To", "<other@example.org>"),
        ):
            provider.store(prepend(drop(mail, name), f"{name}: {value}"), provider.account)
    assert runs(remote) == 2 and remote.log.count("rule=duplicate") == 8


@remote_if_wide
def test_a_duplicate_is_known_when_the_first_is_no_longer_kept(either):
    mail = either.start().send("cat", "quince")
    assert runs(either) == 1
    either.stop()
    with closing(sqlite3.connect(either.home / "mailgate.db")) as db, db:
        db.execute("UPDATE arrivals SET raw = NULL")
    either.start().submit(mail)
    assert runs(either) == 1


def test_the_copies_in_sent_and_inbox_are_one_mail_though_one_has_a_banner(remote):
    provider = remote.provider
    remote.env["SECRET"], remote.owner = SECRET, provider.account
    senders = [{"address": provider.account, "secret_env": "SECRET"}]
    remote.configure(mailbox=provider.settings(senders=senders)).start()
    mail = remote.compose(f"cat--{SECRET}", "quince").as_bytes()
    provider.store(mail, provider.account, "Sent")
    provider.store(mail.replace(b"quince", b"Scanned for viruses\r\nquince"), provider.account)
    until(lambda: "rule=other-copy" in remote.log and "turn ended" in remote.log, timeout=20)
    assert remote.log.count("turn started") == 1


def test_an_iso_date_is_read(remote):
    mail = remote.start().compose("cat", "quince", Date=None)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    remote.provider.from_owner(prepend(mail.as_bytes(), f"Date: {now}"))
    assert runs(remote) == 1


def test_signed_mail_without_a_good_date_does_not_run_and_its_sender_is_told_once(remote):
    first = remote.start().send("cat", "quince", Date=None)
    remote.send("cat", "medlar", Date=formatdate(time.time() - 5 * 86400))
    remote.send("cat", "/stop", Date=formatdate(time.time() + 5 * 86400))
    assert runs(remote) == 0
    notice, _ = remote.inbox()
    assert notice["In-Reply-To"] == first["Message-ID"] and "no Date" in text(notice)
    assert remote.run("log").stdout.count("rule date") == 3
    assert kind(remote.ask(notice, "quince")) == "answer"


def test_mail_proven_by_a_secret_needs_no_date(remote):
    remote.env["SECRET"] = SECRET
    senders = [{"address": remote.owner, "secret_env": "SECRET"}]
    remote.configure(mailbox=remote.provider.settings(senders=senders)).start()
    remote.submit(remote.send(f"cat--{SECRET}", "quince", Date=None))
    until(lambda: "rule=duplicate" in remote.log and remote.inbox(), timeout=20)
    assert ["quince" in text(mail) for mail in remote.inbox()] == [True]


def test_a_fault_in_reading_proven_mail_is_reported_to_its_sender(tmp_path, api):
    broken = "from mailgate.mail.parse import read; read.read_mail = lambda raw: 1 / 0"
    program = [sys.executable, "-c", f"{broken}; import mailgate.__main__"]
    with Provider() as provider, Gateway(tmp_path, api.url, provider, program) as gateway:
        assert "fault in mailgate (ZeroDivisionError)" in text(gateway.start().ask("cat", "Hello"))
