"""A mailbox at a provider: who gets in, who gets answers, and outages."""

import time
from email.utils import formatdate

from tests.rig.gateway import CAT, attached, fetching, kind, shell, text, until
from tests.rig.warm import PYTHON

SECRET = "k7secretk7secret"
COLLEAGUE = "me@example.com"


def allow(remote, *senders, **changes):
    return remote.configure(mailbox=remote.provider.settings(senders=list(senders), **changes))


def test_mail_from_before_set_up_never_runs_and_mail_while_down_does(remote):
    old = remote.send("cat", "from before")
    remote.start().stop()
    missed = remote.send("cat", "while down")
    assert "while down" in text(remote.start().replies(missed)[0])
    remote.settle()
    assert old["Message-ID"] not in [reply["In-Reply-To"] for reply in remote.inbox()]
    kept = remote.provider.files(remote.provider.account)
    assert len(kept) == 3 and not any(file.name.endswith("S") for file in kept)


def test_a_backlog_is_read_before_it_is_run(remote):
    remote.start().stop()
    mail = remote.send("cat", "something rash")
    stop = remote.send("cat", "/stop", answering=mail)
    assert "will not run" in text(remote.start().replies(stop)[0])
    assert "turn started" not in remote.log


def test_nobody_unproven_starts_anything_or_hears_back(remote):
    provider = remote.start().provider
    to = remote.address("cat")
    provider.from_owner(provider.mail(to, sender="stranger@example.net"))
    provider.forge(provider.mail(to))
    provider.deliver(provider.mail(to))
    provider.from_owner(provider.mail(to, Auto_Submitted="auto-replied"))
    provider.from_owner(provider.mail("other@example.net"), to=to)
    provider.from_owner(provider.mail(to, Date=formatdate(time.time() - 5 * 86400)))
    provider.store(b"\xff\xfe not a mail", provider.account)
    provider.deliver(b"To: other@example.net\r\n" + provider.sign(provider.mail(to)), to=to)
    provider.deliver(remote.ask("help", "").as_bytes(), to=to)
    remote.settle()
    assert "turn started" not in remote.log
    assert [recipients for _, recipients, _ in provider.submitted] == [(remote.owner,)] * 3
    assert any("its Date is over 72 hours" in text(mail) for mail in remote.inbox())  # was signed
    log = remote.run("log", "--refused").stdout
    rules = ("stranger", "automatic", "not-addressed", "date", "repeated-header")
    assert all(f"refused by the rule {rule}:" in log for rule in rules)
    assert log.count("refused by the rule") == 7
    assert "own-mail" in remote.run("log", "--all").stdout


def test_a_refused_mail_can_be_judged_again_after_a_fix(remote):
    remote.start().send("cat", "let me in", From=COLLEAGUE)
    until(lambda: "rule stranger" in remote.run("log").stdout)
    remote.stop()
    allow(remote, {"address": COLLEAGUE}).start()
    assert remote.run("log", "--recheck", 1).returncode == 0
    assert "let me in" in text(remote.provider.wait_for(COLLEAGUE)[0])
    assert remote.run("log", "--recheck", 1).returncode == 1


def test_a_secret_proves_its_sender_and_reaches_nobody_else(remote):
    remote.env["SECRET"] = SECRET
    allow(remote, {"address": remote.owner, "secret_env": "SECRET"}, {"address": COLLEAGUE}).start()
    secret = remote.address(f"cat--{SECRET}")
    mail = remote.compose(secret, f"I wrote to {secret}", cc=[COLLEAGUE, "customer@example.net"])
    remote.provider.deliver(mail.as_bytes(), to=secret)
    (own,) = remote.replies(mail)
    (theirs,) = remote.provider.wait_for(COLLEAGUE)
    secret = own["Reply-To"].addresses[0].addr_spec  # a new one, as others saw the first
    new = secret.partition("--")[2].partition("@")[0]
    assert "Not sent to customer@example.net" in text(own)
    assert {to for _, recipients, _ in remote.provider.submitted for to in recipients} == {
        remote.owner,
        COLLEAGUE,
    }
    seen = (str(theirs.items()), text(theirs), text(own), remote.log, remote.run("log").stdout)
    assert not any(SECRET in each or new in each for each in seen)

    card = remote.compose(secret, "a card")
    card.add_attachment(f"EMAIL:{secret.upper()}", subtype="vcard", filename="cat.vcf")
    remote.provider.deliver(card.as_bytes(), to=secret)
    remote.replies(card)
    (saved,) = remote.home.glob("threads/*/attachments/*/cat.vcf")
    assert saved.read_text().strip() == "EMAIL:BOT+CAT--[secret]@EXAMPLE.COM"

    help_mail = remote.compose(f"help--{new}", "", cc=[COLLEAGUE])
    remote.provider.deliver(help_mail.as_bytes(), to=secret)
    assert b"bot+cat--" in attached(remote.replies(help_mail)[0])["mailgate.vcf"]
    assert len(remote.provider.inbox(COLLEAGUE)) == 1


def test_only_a_participant_continues_a_thread_and_only_the_requester_approves(remote):
    allow(remote, {"address": remote.owner}, {"address": COLLEAGUE}).start()

    def from_colleague(*arguments, **options):
        mail = remote.send(*arguments, From=COLLEAGUE, **options)
        sent = mail["Message-ID"]
        return until(lambda: [m for m in remote.inbox(COLLEAGUE) if m["In-Reply-To"] == sent])[0]

    assert "quince" not in text(from_colleague(remote.ask("cat", "quince"), "what was it?"))
    fetch = fetching("https://localhost:9/")
    request = remote.ask("opus", fetch, cc=[COLLEAGUE])
    assert kind(request) == "approval"
    assert f"only {remote.owner} can answer" in text(from_colleague(request, "yes"))
    assert "Awaiting your reply: 1" in remote.run("status").stdout


def test_a_reply_to_the_bare_account_goes_to_the_author(remote):
    answer = remote.configure(agents={"two": CAT}).start().ask("two", "hello")
    assert answer["From"].addresses[0].addr_spec == remote.provider.account
    reply = remote.ask(remote.provider.account, "again", answering=answer)
    assert reply["X-Mailgate-Agent"] == "two"
    assert "names no agent" in text(remote.ask(remote.provider.account, "new"))
    assert "`opsu` is no known agent" in text(remote.ask("opsu", "new"))


def test_a_long_turn_of_two_agents_gets_one_working_mail(remote, tmp_path):
    sooner = "from mailgate.transports.mailbox import account; account.WORKING_AFTER = 0.1"
    remote.program = [*PYTHON, "-c", f"{sooner}; import mailgate.__main__"]
    slow = shell(f"sleep .3; until [ -e {tmp_path}/go ]; do sleep .02; done; echo done")
    mail = remote.configure(agents={"one": slow, "two": slow}).start().send("one", "Go", cc=["two"])
    until(remote.inbox)
    (tmp_path / "go").touch()
    remote.replies(mail, 2)
    assert [kind(reply) for reply in remote.inbox()] == ["working", "answer", "answer"]


def test_an_smtp_outage_only_delays_the_answer(remote, tmp_path):
    remote.configure(agents={"count": shell(f"echo ran >> {tmp_path}/runs; echo done")}).start()
    remote.provider.stop_smtp()
    mail = remote.send("count", "go")
    until(lambda: "Unsent: 1" in remote.run("status").stdout)
    remote.kill()
    remote.start().provider.start_smtp()
    assert text(remote.replies(mail)[0]).startswith("done")
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_refused_answer_goes_again_as_short_text_and_is_never_lost(remote):
    remote.start().provider.refuse_data = ["552 5.7.0 blocked"]
    short = remote.ask("cat", "quince")
    assert short.get_content_type() == "text/plain" and "quince" in text(short)
    (whole,) = remote.home.glob("threads/*/refused/*.eml")
    assert str(whole) in text(short) and b"text/html" in whole.read_bytes()

    remote.provider.refuse_recipient[remote.owner] = "554 5.7.1 Relay access denied"
    mail = remote.send("cat", "again\n" * 5000 + "the end")
    until(lambda: "refused for good" in remote.run("status").stdout)
    remote.provider.refuse_recipient.clear()
    remote.send("cat", "/retry", answering=mail)
    (answer,) = remote.replies(mail)
    assert "the end" in text(answer) and answer.get_body(("html",))
    remote.settle()
    assert len(remote.inbox()) == 3


def test_a_sender_who_has_been_removed_gets_no_more_answers(remote, tmp_path):
    slow = shell(f"until [ -e {tmp_path}/go ]; do sleep .02; done; echo done")
    allow(
        remote.configure(agents={"slow": slow}), {"address": remote.owner}, {"address": COLLEAGUE}
    )
    remote.start().provider.stop_smtp()
    for agent in ("cat", "slow"):
        remote.send(agent, "Hello", From=COLLEAGUE)
    until(lambda: "not sent yet" in remote.log and remote.processes())
    allow(remote, {"address": remote.owner})
    (tmp_path / "go").touch()
    remote.provider.start_smtp()
    until(lambda: remote.log.count("turn ended") == 2)
    until(lambda: "no longer an allowed sender" in remote.run("status").stdout)
    remote.ask("cat", "Hello")
    assert not remote.inbox(COLLEAGUE)


def test_past_the_hourly_limit_there_is_one_notice_and_then_silence(remote):
    allow(remote, {"address": remote.owner}, turns_per_hour=2).start()
    mails = [remote.send("cat", f"mail {number}") for number in range(5)]
    assert "2 turns an hour" in text(remote.replies(mails[2])[0])
    until(lambda: remote.run("log").stdout.count("rule rate-limit") == 3)
    remote.ask("cat", "/status")
    assert sorted(map(kind, remote.provider.wait_for(remote.owner, 4))) == [
        *["answer"] * 2,
        *["notice"] * 2,
    ]


def test_mail_that_waited_for_days_is_offered_and_not_run(remote):
    remote.start().stop()
    then = time.time() - 4 * 86400
    mail = remote.compose("cat", "quince", Date=formatdate(then))
    remote.provider.from_owner(mail.as_bytes(), arrived_at=then)
    (notice,) = remote.start().replies(mail)
    assert "72 hours" in text(notice) and "turn started" not in remote.log
    assert "quince" in text(remote.ask(notice, "/retry"))


def test_a_sender_whose_provider_signs_no_threading_keeps_threads_by_address(remote):
    provider = remote.start().provider

    def ask(*arguments, **options):
        mail = remote.compose(*arguments, **options)
        signed = ("from", "to", "subject", "date", "message-id", "content-type")
        provider.deliver(provider.sign(mail.as_bytes(), headers=signed), to=provider.account)
        return remote.replies(mail)[0]

    second = ask(ask("cat", "quince"), "medlar", cc=["opus"])
    assert "quince" not in text(second) and "began a new thread" in text(second)
    assert "did not sign Cc" in text(second)
    third = ask(second, "and now?")
    assert "medlar" in text(third) and third["Reply-To"] != second["Reply-To"]
    assert "medlar" not in text(ask(third["Reply-To"].addresses[0].addr_spec, "a new topic"))
    assert kind(ask(ask("opus", fetching("https://localhost:9/")), "yes")) == "answer"
    assert "Awaiting" not in remote.run("status").stdout


def test_a_bounced_answer_is_shown_and_sent_again_once(remote):
    mail = remote.start().send("cat", "quince")
    for count in (1, 1, 2):  # the answer bounces twice, and then the notice
        returned = remote.replies(mail, count)[count - 1]
        report = "Action: failed\nDiagnostic-Code: smtp; 552 too large\n\n"
        report += f"Message-ID: {returned['Message-ID']}"
        bounce = remote.provider.mail(
            remote.provider.account, report, sender="MAILER-DAEMON@example.com"
        )
        remote.provider.deliver(bounce)
    remote.settle()
    _, notice = remote.replies(mail)
    assert "552 too large" in text(notice) and "quince" in text(notice)
    assert "bounce: our answer in thread 1 came back" in remote.run("status").stdout


def test_a_stop_behind_large_mail_finds_its_thread(remote):
    remote.start().stop()
    for size in (6_000_000, 400_000):
        mail = remote.compose("cat", "something rash")
        mail.add_attachment(bytes(size), "application", "octet-stream", filename="a.bin")
        remote.submit(mail)
    stop = remote.send("cat", "/stop", answering=mail)
    assert "will not run" in text(remote.start().replies(stop)[0])


def test_a_colleague_sees_no_private_thread_and_their_stop_reaches_the_owner(remote):
    allow(remote, {"address": remote.owner}, {"address": COLLEAGUE})
    remote.configure(agents={"slow": shell("sleep 308")}).start().send("slow", "go", "Private")
    shared = remote.send("slow", "go", "Shared", cc=[COLLEAGUE])
    until(lambda: len(remote.processes()) >= 2 and "Running: 2" in remote.run("status").stdout)
    assert "Private" in text(remote.ask("slow", "/stop"))
    status = text(remote.ask("slow", "/status", cc=[COLLEAGUE]))
    assert "Shared" in status and "Private" not in status
    stop = remote.send("slow", "/stop", answering=shared, From=COLLEAGUE)
    assert "has been stopped" in text(remote.replies(stop)[0])


def test_refused_mail_cannot_fill_the_disk(remote):
    provider = remote.start().provider
    large = provider.mail(remote.address("cat")) + (b"x" * 70 + b"\r\n") * 500_000
    for _ in range(4):
        provider.store(large, provider.account)
    until(lambda: remote.log.count("refused") == 4)
    assert len(list(remote.home.glob("spool/*"))) == 2


def test_a_server_that_takes_nothing_is_not_tried_once_for_each_mail(remote):
    remote.start().provider.stop_smtp()
    mails = [remote.send("cat", f"mail {number}") for number in range(12)]
    until(lambda: "Unsent: 12" in remote.run("status").stdout)
    remote.kill()
    before = remote.log.count("not sent yet")
    remote.start().stop()
    assert 3 <= remote.log.count("not sent yet") - before < 12
    remote.start().provider.start_smtp()
    assert all(remote.replies(mail) for mail in mails)


def test_a_guess_that_mail_is_automatic_loses_none_of_an_allowed_senders(remote):
    senders = [{"address": remote.owner}, {"address": "owner-jo@example.org"}]
    remote.configure(mailbox=remote.provider.settings(senders=senders)).start()
    remote.send("cat", "by a relay", List_Unsubscribe="<https://relay.example.net/u>")
    remote.send("cat", "Hello", From="owner-jo@example.org")
    for marked in ({"Auto_Submitted": "auto-replied"}, {"List_Id": "<list.example.net>"}):
        remote.send("cat", "Away", subject="Automatic reply: Export", **marked)
    for number in (1, 2):  # the second may be a responder's reply to the notice
        remote.send("cat", "quince", f"Automatic reply: bug {number}")
    remote.settle()
    assert remote.log.count("turn started") == 2 and remote.log.count("rule=automatic") == 2
    (notice,) = (mail for mail in remote.inbox() if "Automatic reply" in mail["Subject"])
    assert "quince" in text(remote.ask(notice, "/retry"))


def test_a_senders_mail_in_junk_gets_a_notice_and_runs_once_it_is_moved(remote):
    provider = remote.start().provider
    remote.stop()
    time.sleep(1)  # by which IMAP tells mail from before set-up
    provider.forge(remote.compose("cat", "do harm", "Forged").as_bytes(), folder="Junk")
    provider.from_owner(
        remote.compose("cat", "Buy", From="x@example.net").as_bytes(), folder="Junk"
    )
    mail = remote.compose("cat", "quince")
    provider.from_owner(mail.as_bytes(), folder="Junk")
    (notice,) = remote.start().replies(mail)
    assert "Junk" in text(notice) and len(remote.inbox()) == 1
    assert "x@example.net" not in remote.run("log").stdout
    provider.store(provider.raw_inbox(provider.account, "Junk")[-1], provider.account)
    assert "quince" in text(remote.replies(mail, 2)[1])
