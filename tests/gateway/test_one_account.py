"""The owner's own Gmail account, whose other mail is none of the gateway's business."""

import sqlite3
import time
from contextlib import closing

import pytest

from tests.rig.gateway import Gateway, text, until
from tests.rig.provider import Provider

SECRET = "k7secretk7secret"
ME, BANK, ROBOT = Provider.account, "service@bank.example", "ci@example.net"
CAT = f"bot+cat--{SECRET}@example.com"


@pytest.fixture
def shared(tmp_path, api):
    with Provider("gmail") as provider, Gateway(tmp_path, api.url, provider) as gateway:
        gateway.env["SECRET"], gateway.owner = SECRET, ME
        senders = [{"address": ME, "secret_env": "SECRET"}, {"address": "me@example.com"}]
        trigger = {"from": ROBOT, "subject": "failed", "agent": "opus", "prompt": "!!say Seen."}
        yield gateway.configure(
            mailbox=provider.settings(senders=senders),
            triggers={"ci": trigger | {"burst_seconds": 0}},
        )
        assert "Traceback" not in gateway.log


def bounce(provider, returned, subject):
    body = f"Action: failed\nStatus: 5.1.1\n\nMessage-ID: {returned}\n"
    return provider.mail(ME, body, subject, "mailer-daemon@example.net")


def files_with(gateway, word):
    files = (path for path in gateway.home.rglob("*") if path.is_file())
    return [path.name for path in files if word in path.read_bytes()]


def test_only_mail_for_an_agent_a_thread_or_a_trigger_is_kept(shared):
    provider = shared.start().provider
    for sender, to in (
        (BANK, ME),
        (BANK, "bot+bank@example.com"),
        (ROBOT, ME),
        ("me@example.com", ME),
    ):
        provider.from_owner(provider.mail(to, "PRIVATE", "PRIVATE", sender))
    for to in (ME, "bot+notes@example.com"):
        provider.to_self(provider.mail(to, "PRIVATE", "PRIVATE", ME))
    provider.deliver(bounce(provider, "<PRIVATE@example.com>", "PRIVATE"))
    blind = provider.mail("pat@example.net", "PRIVATE", "Blind", "me@example.com")
    provider.from_owner(blind, to="bot+cat@example.com")
    provider.from_owner(provider.mail("bot+cat@example.com", "Hello", "Knock", BANK))
    provider.to_self(provider.mail("bot+cat@example.com", "Hello", "No secret", ME))
    provider.to_self(provider.mail(f"bot+cat-{SECRET}@example.com", "Hello", "One dash", ME))
    provider.from_owner(provider.mail("bot+opsu@example.com", "PRIVATE", "Slip", "me@example.com"))
    provider.from_owner(provider.mail("bot+opsu@example.com", "PRIVATE", "PRIVATE", BANK))

    def answer(words):
        mails = (mail for mail in provider.inbox(ME) if mail["X-Mailgate-Kind"])
        return next((mail for mail in mails if words in text(mail)), None)

    provider.to_self(provider.mail(CAT, "quince", sender=ME))
    first = until(lambda: answer("quince"))
    provider.to_self(shared.compose(ME, "medlar", answering=first).as_bytes())
    until(lambda: answer("medlar"))
    forward = "<forward@example.com>"  # of that answer, by the owner to a friend, who replies
    thread = {"In_Reply_To": forward, "References": f"{first['Message-ID']} {forward}"}
    provider.from_owner(provider.mail(ME, "PRIVATE", "PRIVATE", "pat@example.net", **thread))
    provider.from_owner(provider.mail(ME, "Red", "Run failed", ROBOT))
    until(lambda: answer("Seen."))
    provider.deliver(bounce(provider, first["Message-ID"], "Undelivered"))
    until(lambda: answer("came back undelivered"))

    until(lambda: "bot+NAME--SECRET@example.com" in shared.run("log").stdout)
    log = shared.run("log", "--refused").stdout
    assert "Bcc starts nothing" in log and "Knock" in log and "PRIVATE" not in log
    assert "One dash" in log and "opsu is no agent. Did you mean opus?" in log
    assert "secret_env" not in log  # the sender has a secret already
    shared.stop()
    assert not files_with(shared, b"PRIVATE")


@pytest.mark.parametrize("aliases", ["plus", "none"])
def test_people_who_talk_about_an_answer_stay_private(shared, aliases):
    provider, partner = shared.provider, "me@example.com"
    own = {"address": ME} | ({"secret_env": "SECRET"} if aliases == "plus" else {})
    senders = [own, {"address": partner}]
    shared.configure(mailbox=provider.settings(senders=senders, aliases=aliases)).start()
    shared.submit = lambda mail: (provider.to_self(mail.as_bytes()), mail)[1]
    shared.run("send", "--wait", "cat", "quince")
    (first,) = provider.wait_for(ME)
    asked = shared.send(ME, "medlar", answering=first, cc=[partner])
    (answer,) = shared.replies(asked)

    def from_partner(words, answering):
        mail = shared.compose(ME, words, answering=answering, From=partner)
        provider.from_owner(mail.as_bytes())
        return mail

    # The client copies each mail to its own account, in Cc or in Bcc.
    shared.send("pat@example.net", "PRIVATE", answering=answer, cc=[ME])
    forward = shared.send(partner, "PRIVATE", answering=answer)
    report = f"Action: failed\nStatus: 5.1.1\n\n{forward}\nMessage-ID: {answer['Message-ID']}"
    provider.deliver(provider.mail(ME, report, "Undelivered", "mailer-daemon@example.net"))
    from_partner("PRIVATE", forward)
    from_partner("PRIVATE", asked)  # Reply, to the owner alone
    shared.replies(again := from_partner("rowan", answer))
    shared.replies(from_partner("sloe", again))
    # A button's reply has no References.
    assert "rowan" in text(shared.ask(ME, "damson", answering=answer, References=None))
    shared.stop()
    assert not files_with(shared, b"PRIVATE") and shared.log.count("turn started") == 5


def test_a_bounce_is_ours_by_its_marker_if_the_provider_replaced_the_id(shared):
    provider = shared.start().provider
    shared.run("send", "--wait", "cat", "quince")
    (answer,) = provider.wait_for(ME)
    provider.deliver(bounce(provider, f"<new@example.com>\nReferences: {answer['References']}", ""))
    until(lambda: "our answer in thread 1 came back" in shared.run("log").stdout)


def test_a_refused_mail_to_oneself_is_listed_once(shared):
    provider = shared.start().provider
    for to in ("bot+cat@example.com", "bot+cat@example.com", "bot+opsu@example.com"):
        provider.to_self(provider.mail(to, "Hello", "Again", ME))
    until(lambda: shared.log.count("refused") == 6)
    assert shared.run("log").stdout.count("Again") == 3
    assert "Refused in the last day: 3" in shared.run("status").stdout


def test_a_mistyped_mail_cannot_run_without_its_body(shared):
    provider = shared.start().provider
    provider.from_owner(provider.mail("bot+opsu@example.com", "Hello", "Slip", "me@example.com"))
    until(lambda: "rule=mistyped" in shared.log)
    shared.configure(agents={"opsu": {}}).run("log", "--recheck", "1")
    until(lambda: shared.log.count("refused") == 2)
    assert "only its header was kept" in shared.run("log").stdout


def test_what_an_earlier_release_kept_is_removed(shared):
    provider = shared.start().provider
    shared.stop()
    (shared.home / "spool/large.eml").write_bytes(provider.mail(ME, "PRIVATE", sender=BANK))
    rows = [
        ("PRIVATE", provider.mail(ME, "PRIVATE\n" * 5000, sender=BANK)),
        ("PRIVATE", "large.eml"),
        ("PRIVATE", None),
        ("Knock", provider.mail("bot+cat@example.com", sender=BANK)),
    ]
    with closing(sqlite3.connect(shared.home / "mailgate.db")) as db, db:
        db.execute("DELETE FROM alerts WHERE name LIKE 'other-mail-removed%'")
        db.executemany(
            """INSERT INTO arrivals (transport, size, recipients, folder, from_shell, arrived_at,
               taken_at, decided_at, rule, sender, subject, raw)
               VALUES ('mailbox', 1, '[]', 'INBOX', 0, ?1, ?1, ?1, 'stranger', ?2, ?3, ?4)""",
            [(time.time(), BANK, *row) for row in rows] + [(time.time(), ROBOT, "It failed", None)],
        )
    log = shared.start().run("log").stdout
    assert "Knock" in log and "It failed" in log and "PRIVATE" not in log
    shared.stop()
    assert not files_with(shared, b"PRIVATE")


def test_a_removal_that_was_cut_short_is_finished(shared):
    shared.start().stop()
    with closing(sqlite3.connect(shared.home / "mailgate.db", isolation_level=None)) as db:
        db.execute("PRAGMA secure_delete = OFF")
        db.execute("DELETE FROM alerts WHERE name LIKE 'other-mail-removed%'")
        db.execute("DELETE FROM arrivals WHERE rule != 'accepted'")
        db.execute("CREATE TABLE removed AS SELECT ?", ["PRIVATE" * 500_000])
        db.execute("DROP TABLE removed")
    assert files_with(shared, b"PRIVATE")
    shared.start().stop()
    assert not files_with(shared, b"PRIVATE")
