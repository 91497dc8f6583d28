"""Mail that another copy of the gateway has answered: after a restore, or with two at once."""

import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from tests.rig.gateway import Gateway, fetching, kind, shell, text, until
from tests.rig.length import wide
from tests.rig.profiles import prepend
from tests.rig.provider import Provider


@pytest.fixture
def hosted(request, tmp_path, api):
    with Provider(request.param) as provider, Gateway(tmp_path, api.url, provider) as gateway:
        yield gateway
        assert "Traceback" not in gateway.log


def back_up(gateway):
    """Copy the database, as the manual says to while the gateway runs."""
    with (
        closing(sqlite3.connect(gateway.home / "mailgate.db")) as db,
        closing(sqlite3.connect(gateway.scratch / "backup.db")) as backup,
    ):
        db.backup(backup)


def restore(gateway):
    gateway.stop()
    for file in gateway.home.glob("mailgate.db*"):
        file.unlink()
    shutil.copy(gateway.scratch / "backup.db", gateway.home / "mailgate.db")
    return gateway


def turns(gateway):
    return gateway.log.count("turn started")


def titled(gateway, words):
    return [mail for mail in gateway.inbox() if words in mail["Subject"]]


@pytest.mark.parametrize(
    "hosted", ["generic", wide("gmail"), wide("microsoft365"), wide("proton")], indirect=True
)
def test_answered_mail_does_not_run_again_and_its_thread_goes_on(hosted):
    first = hosted.start().ask("cat", "quince")
    back_up(hosted)
    follow_up, answer = hosted.ask(first, "and then?"), hosted.ask("cat", "medlar")
    restore(hosted)
    unanswered = hosted.send("cat", "while it was down")
    time.sleep(1)  # the provider's clock has whole seconds
    (notice,) = hosted.start().replies(unanswered)
    assert "while it was down" in text(hosted.ask(notice, "/retry"))
    hosted.settle()
    assert turns(hosted) == 4
    assert hosted.run("log").stdout.count("rule answered") == 2
    assert len(titled(hosted, "not run again")) == 1
    assert "Trouble" not in hosted.run("status").stdout

    assert "quince" in text(hosted.ask(follow_up, "go on"))
    assert "by Reply" in text(hosted.ask(answer, "by Reply"))
    bare = hosted.ask(hosted.provider.account, "to the account", answering=answer)
    assert "to the account" in text(bare)


def test_mail_that_waited_in_the_backup_and_has_run_since_does_not_run_again(remote, tmp_path):
    slow = shell(f"until [ -e {tmp_path}/go ]; do sleep .02; done; echo done")
    request = (
        remote.configure(max_turns=1, agents={"slow": slow})
        .start()
        .ask("opus", fetching("https://localhost:9/"))
    )
    earlier = remote.ask("cat", "quince")
    remote.send("slow", "keep the others waiting")
    remote.send(request, "yes")
    remote.send(earlier, "one of two that share a turn")
    last = remote.send(earlier, "the other")
    until(lambda: remote.log.count("accepted") == 6)
    back_up(remote)
    (tmp_path / "go").touch()
    remote.replies(last)
    remote.settle()
    before = turns(remote)

    restore(remote).provider.stop_imap()
    remote.start()
    until(lambda: "Sent cannot be read" in remote.log or turns(remote) > before)
    remote.provider.start_imap()
    remote.settle()
    assert turns(remote) == before


def test_answered_mail_does_not_run_again_when_sent_was_emptied(remote):
    back_up(remote.start())
    provider, mail = remote.provider, remote.send("cat", "quince")
    provider.wait_for(provider.account, folder="Sent")
    restore(remote)
    for file in provider.files(provider.account, "Sent"):
        file.unlink()
    time.sleep(1)
    assert sorted(map(kind, remote.start().replies(mail, 2))) == ["answer", "notice"]
    assert turns(remote) == 1


def test_a_restored_post_office_runs_only_mail_that_was_written_since(gateway):
    gateway.start().stop()
    gateway.run("send", "cat", "quince")
    shutil.copytree(
        gateway.home, gateway.scratch / "backup", ignore=shutil.ignore_patterns("pipes")
    )
    gateway.start().settle()
    gateway.stop()
    shutil.rmtree(gateway.home)
    (gateway.scratch / "backup").rename(gateway.home)
    gateway.run("send", "cat", "medlar")
    gateway.start().settle()
    assert turns(gateway) == 2
    assert [kind(titled(gateway, word)[0]) for word in ("quince", "medlar")] == ["notice", "answer"]


def test_a_request_that_was_approved_after_the_backup_cannot_be_approved_again(remote):
    request = remote.start().ask("opus", fetching("https://localhost:9/"))
    back_up(remote)
    remote.ask(request, "yes")
    restore(remote).start()
    assert "answered already" in text(remote.ask(request, "yes"))
    assert turns(remote) == 2


def test_of_two_gateways_one_stands_by_until_it_is_asked_to_take_over(remote, tmp_path, api):
    (tmp_path / "second").mkdir()
    with Gateway(tmp_path / "second", api.url, remote.provider) as second:
        both = remote.start(), second.start()
        remote.replies(remote.send("cat", "quince"), 2)

        def agreed():
            """Both may announce it at once. Then the later announcement in Sent holds."""
            said = [each.run("status").stdout for each in both]
            sent = remote.provider.inbox(remote.provider.account, "Sent")
            announced = [text(mail) for mail in sent if "stands by" in mail["Subject"]]
            if not all("second gateway" in each and "Unsent: none" in each for each in said):
                return None
            if not announced or len(announced) < len(titled(remote, "stands by")):
                return None
            standing = [f"{each.home}\n" in announced[-1] for each in both]
            return standing == ["leaves new mail" in each for each in said] and standing

        standby, leader = both if until(agreed, "one to stand by")[0] else both[::-1]
        standby.stop()
        standby.start()
        assert kind(remote.ask("cat", "medlar")) == "answer"
        until(lambda: "rule=answered" in standby.log, "the standby to see the answer")
        assert (turns(leader), turns(standby)) == (2, 1)

        leader.stop()
        unanswered = remote.send("cat", "sloe")
        until(lambda: "mail=3" in standby.log)
        standby.stop()
        (notice,) = standby.age(days=0.01).start().replies(unanswered)
        assert kind(notice) == "notice" and turns(standby) == 1
        assert "sloe" in text(remote.ask(notice, "/retry"))
        assert kind(remote.ask("cat", "rowan")) == "answer"
        assert "leaves new mail" not in standby.run("status").stdout


def test_mail_that_came_into_sent_from_outside_shows_nothing(remote):
    provider = remote.start().provider
    remote.stop()
    mail = remote.send("cat", "quince")
    references = f"<{'0' * 20}@thread.mailgate.invalid> {mail['Message-ID']}"
    fields = {"References": references, "In_Reply_To": mail["Message-ID"]}
    forged = provider.mail(remote.owner, sender=provider.account, **fields)
    provider.deliver(prepend(forged, "X-Mailgate-Kind: answer"), provider.account, "Sent")
    assert kind(remote.start().replies(mail)[0]) == "answer"


def test_mail_runs_when_sent_cannot_be_read(remote):
    provider = remote.start().provider
    remote.stop()
    (provider.root / "mail/bot/Maildir/.Sent").chmod(0)
    mail = remote.send("cat", "quince")
    assert kind(remote.start().replies(mail)[0]) == "answer"
    assert "Sent cannot be read" in remote.run("status").stdout
    (provider.root / "mail/bot/Maildir/.Sent").chmod(0o700)
    until(lambda: len(provider.files(provider.account, "Sent")) == 1, "the copy in Sent")


def test_answered_mail_without_a_message_id_does_not_run_again(remote):
    back_up(remote.start())
    remote.send("cat", "quince", Message_ID=None)
    remote.provider.wait_for(remote.provider.account, folder="Sent")
    restore(remote).start().settle()
    assert turns(remote) == 1
