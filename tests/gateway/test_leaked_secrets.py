"""A secret address that others have seen is replaced, and its owner is told."""

import re
import shutil
import time

import pytest

from tests.rig.gateway import kind, text, until
from tests.rig.length import wide

OLD = "k7secretk7secret"
COLLEAGUE, CUSTOMER = "me@example.com", "customer@example.net"


def with_secret(remote, source="secret_env", colleague=None, **changes):
    remote.env["SECRET"] = OLD
    (remote.home / "SECRET").write_text(OLD)
    senders = [{"address": remote.owner, source: "SECRET"}, {"address": COLLEAGUE}]
    senders[1] |= colleague or {}
    return remote.configure(mailbox=remote.provider.settings(senders=senders, **changes))


def unsigned(remote, *arguments, **options):
    """Deliver one copy of a mail that only a secret can prove."""
    mail = remote.compose(*arguments, **options)
    remote.provider.deliver(mail.as_bytes(), to=remote.provider.account)
    return mail


def titled(remote, words, user=None):
    return [mail for mail in remote.inbox(user) if words in mail["Subject"]]


def new_secret(remote):
    (mail,) = until(lambda: titled(remote, "new addresses"), "the new addresses", 20)
    assert mail["To"] == remote.owner and not mail["Cc"]
    return re.search(r"cat--(\w+)@", text(mail))[1]


@pytest.mark.parametrize("source", ["secret_env", wide("secret_file")])
def test_a_secret_in_a_mail_to_a_customer_proves_nothing_more(remote, source):
    with_secret(remote, source).start()
    leaking = unsigned(remote, CUSTOMER, "quince", cc=[f"cat--{OLD}"])
    (answer,) = remote.replies(leaking)
    new = new_secret(remote)
    assert "quince" in text(answer) and new != OLD and new in answer["Reply-To"]

    until(lambda: not remote.sql("SELECT 1 FROM outbox"))  # or a mail would be sent again
    remote.kill()
    remote.start()
    for _ in range(3):
        unsigned(remote, f"cat--{OLD}", "do harm", f"Forged {OLD}")
    prompt = text(remote.replies(unsigned(remote, answer, f"{OLD} and {new}"))[0])
    assert "[secret] and [secret]" in prompt and "quince" in prompt
    assert remote.log.count("turn started") == 2
    (notice,) = titled(remote, "old address")
    assert f"bot+cat--{new}@" in text(notice) and len(remote.inbox()) == 4
    assert {to for _, to, _ in remote.provider.submitted} == {(remote.owner,)}

    log = remote.run("log").stdout
    assert log.count("rule leaked-secret") == 3
    assert not any(secret in log + remote.log for secret in (OLD, new))
    assert f"cat--{new}@" in remote.run("agents", "--vcard").stdout
    said = remote.run("init", "--owner", remote.owner).stdout
    assert "agents --vcard" in said and "SECRET is in" not in said


@pytest.mark.parametrize(
    "fields",
    [
        {"From": CUSTOMER, "cc": ["owner@example.org"]},
        {"From": COLLEAGUE},
        {"cc": [COLLEAGUE]},
        {"cc": ["list@example.net"], "List_Id": "<list.example.net>"},
    ],
    ids=["reply-all", "from-colleague", "to-colleague", "list"],
)
def test_any_mail_that_shows_others_to_know_the_secret_retires_it(remote, fields):
    with_secret(remote).start().send(f"cat--{OLD}", "Thanks", **fields)
    new = new_secret(remote)
    unsigned(remote, f"cat--{OLD}", "do harm")
    assert kind(remote.replies(unsigned(remote, f"cat--{new}", "go on"))[0]) == "answer"
    assert "rule leaked-secret" in remote.run("log").stdout
    assert not any(new in mail.as_string() for mail in remote.inbox(COLLEAGUE))


def test_a_backlog_is_judged_by_the_order_of_arrival(remote):
    with_secret(remote).start().stop()
    before = unsigned(remote, f"cat--{OLD}", "before")
    leaking = remote.compose(f"cat--{OLD}", "large", cc=[CUSTOMER])
    leaking.add_attachment(bytes(2_000_000), "application", "octet-stream", filename="a.bin")
    for _ in range(2):
        remote.provider.deliver(leaking.as_bytes(), to=remote.provider.account)
    unsigned(remote, f"cat--{OLD}", "do harm", Message_ID=leaking["Message-ID"])
    remote.start()
    assert [kind(remote.replies(mail)[0]) for mail in (before, leaking)] == ["answer"] * 2
    until(lambda: "rule=duplicate" in remote.log and titled(remote, "old address"), timeout=20)
    assert remote.log.count("turn started") == 2 and remote.log.count("rule=leaked-secret") == 1


def test_nothing_is_retired_by_a_guess_or_by_those_who_hold_the_secret(remote):
    with_secret(remote, colleague={"secret_env": "SECRET"}).start()
    for sender in (CUSTOMER, remote.owner):
        unsigned(remote, "cat--a-wrong-guess", "hello", cc=[CUSTOMER], From=sender)
    inner_circle = [remote.owner, COLLEAGUE, "help", f"server+coder--{OLD}@example.com"]
    unsigned(remote, f"cat--{OLD}", "shared", cc=inner_circle)
    (answer,) = remote.replies(unsigned(remote, f"cat--{OLD}", "still good"))
    assert OLD in answer["Reply-To"] and not titled(remote, "address")


def test_a_person_at_a_catch_all_domain_is_no_agent(remote):
    with_secret(remote, aliases="domain").start()
    unsigned(remote, f"cat--{OLD}@example.com", "hello", cc=["sales@example.com"])
    assert new_secret(remote) != OLD


def test_init_replaces_a_replacement_too(remote):
    with_secret(remote).start()
    remote.replies(unsigned(remote, f"cat--{OLD}", "hello", cc=[CUSTOMER]))
    second = new_secret(remote)
    assert remote.run("init", "--owner", remote.owner, "--secret").returncode == 0
    third = re.search(r"cat--(\w+)@", remote.run("agents", "--vcard").stdout)[1]
    unsigned(remote, f"cat--{second}", "do harm")
    assert kind(remote.replies(unsigned(remote, f"cat--{third}", "go on"))[0]) == "answer"
    assert remote.log.count("turn started") == 2 and len(titled(remote, "new addresses")) == 1


def leak_and_restore(remote, leaks=1):
    """Leak the secret, then put back the whole home from before. Returns the last answer."""
    remote.start().stop()
    shutil.copytree(remote.home, remote.scratch / "backup")
    remote.start()
    address = f"cat--{OLD}"
    for _ in range(leaks):
        (answer,) = remote.replies(unsigned(remote, address, "quince", cc=[CUSTOMER]))
        address = answer["Reply-To"].addresses[0].addr_spec
    sent = remote.provider.wait_for(remote.provider.account, 2 * leaks, "Sent")
    assert OLD not in address and address in {m["Reply-To"].addresses[0].addr_spec for m in sent}
    remote.stop()
    shutil.rmtree(remote.home)
    (remote.scratch / "backup").rename(remote.home)
    return answer


def test_after_a_restore_the_leaking_mail_brings_the_same_replacement(remote):
    answer = leak_and_restore(with_secret(remote))
    for file in remote.provider.files(remote.provider.account, "Sent"):
        file.unlink()
    reply = unsigned(remote.start(), answer, "medlar")
    assert "medlar" in text(remote.replies(reply)[0])


@pytest.mark.parametrize(("leaks", "cc"), [(1, []), (2, [CUSTOMER])], ids=["once", "twice"])
def test_after_a_restore_sent_shows_a_leak_whose_mail_is_gone(remote, leaks, cc):
    answer = leak_and_restore(with_secret(remote), leaks)
    for file in remote.provider.files(remote.provider.account):
        file.unlink()
    # With a Cc it looks like the mail that leaks the secret, which would still run.
    forged = remote.compose(f"cat--{OLD}", "do harm", cc=cc).as_bytes()
    remote.provider.deliver(forged, to=remote.provider.account, arrived_at=time.time() + 2)
    remote.start()
    until(lambda: "secret" in remote.run("log").stdout, "the verdict on the forged mail", 20)
    assert "medlar" in text(remote.replies(unsigned(remote, answer, "medlar"))[0])
    assert not any("do harm" in text(mail) for mail in remote.inbox())
    assert remote.log.count("turn started") == leaks + 1


def signed_as_microsoft_does(remote, *arguments, **options):
    mail = remote.compose(*arguments, **options)
    signed = remote.provider.sign(mail.as_bytes(), headers=("from", "date", "subject"))
    remote.provider.deliver(signed)
    return mail


def test_a_secret_that_always_came_signed_starts_nothing_unsigned(remote):
    with_secret(remote).start()
    (answer,) = remote.replies(signed_as_microsoft_does(remote, f"cat--{OLD}", "quince"))
    # Whoever got that answer as a forward has the address, and the ids for a reply.
    forged = unsigned(remote, answer, "do harm")
    until(lambda: "rule=unsigned" in remote.log or remote.log.count("turn started") > 1)
    unsigned(remote, answer, "/retry", answering=forged)
    remote.provider.forge(remote.compose(f"cat--{OLD}", "do harm").as_bytes())
    prompt = text(remote.replies(signed_as_microsoft_does(remote, answer, "medlar"))[0])
    assert "harm" not in prompt and remote.log.count("turn started") == 2
    assert remote.log.count("rule=unsigned") == 3 and len(titled(remote, "not signed")) == 1


def test_its_owner_can_vouch_for_unsigned_mail(remote):
    with_secret(remote).start()
    remote.replies(signed_as_microsoft_does(remote, f"cat--{OLD}", "quince"))
    script = unsigned(remote, f"cat--{OLD}", "from a script")
    (notice,) = until(lambda: titled(remote, "not signed"), "the notice", 20)
    remote.replies(signed_as_microsoft_does(remote, notice, "That was not me?"))
    unsigned(remote, f"cat--{OLD}", "do harm")
    until(lambda: remote.log.count("rule=unsigned") == 2)
    unsigned(remote, notice, "/retry")
    assert "from a script" in text(remote.replies(script)[0])
    assert kind(remote.replies(unsigned(remote, f"cat--{OLD}", "again"))[0]) == "answer"
    assert not any("harm" in text(mail) for mail in remote.inbox())
