"""`mailgate init` beside a running gateway: secrets, senders and the welcome."""

import pytest

from tests.rig.gateway import kind, text, until
from tests.rig.length import wide


def secret_of(gateway):
    return (gateway.home / gateway.mailbox["senders"][0]["secret_file"]).read_text().strip()


def refused(gateway, alias):
    before = gateway.log.count("rule=secret")
    gateway.send(alias, "let me in")
    return until(lambda: gateway.log.count("rule=secret") > before, "the refusal", 20)


@pytest.mark.parametrize("source", ["file", "variable"])
def test_a_replaced_secret_stops_working_at_once(newcomer, source):
    old, provider = "the-old-secret", newcomer.provider
    (newcomer.home / "sender-secret-abcd").write_text(old)
    newcomer.env["OLD"] = old
    where = {"secret_file": "sender-secret-abcd"} if source == "file" else {"secret_env": "OLD"}
    sender = {"address": newcomer.owner, "proof": "secret", **where}
    newcomer.configure(mailbox=provider.settings(senders=[sender])).start()
    assert kind(newcomer.ask(f"cat--{old}", "before")) == "answer"

    said = newcomer.succeed("init", "--owner", newcomer.owner, "--secret")
    new = secret_of(newcomer)
    assert refused(newcomer, f"cat--{old}") and "without a restart" in said
    welcome = provider.wait_for(newcomer.owner, 2)[1]
    assert f"bot+cat--{new}@" in text(welcome) and old not in welcome.as_string()
    assert "[secret] and [secret]" in text(newcomer.ask(f"cat--{new}", f"{old} and {new}"))
    assert newcomer.log.count("turn started") == 2 and "trouble" not in newcomer.log
    assert old not in newcomer.log and new not in newcomer.log


def test_mail_waits_while_its_secret_cannot_be_read(newcomer):
    (file := newcomer.home / "secret").write_text("the-old-secret")
    senders = [{"address": newcomer.owner, "secret_file": "secret"}, {"address": "me@example.com"}]
    newcomer.configure(mailbox=newcomer.provider.settings(senders=senders)).start()
    file.unlink()
    newcomer.send("cat--the-old-secret", "let me in")
    waiting = newcomer.send("cat--the-new-secret", "quince")
    until(lambda: newcomer.log.count("cannot be judged yet") > 1, "both to wait", 20)
    assert f"Mail from {newcomer.owner} waits" in newcomer.succeed("status")
    newcomer.send("cat", "others go on", From="me@example.com")
    assert kind(newcomer.provider.wait_for("me@example.com")[0]) == "answer"
    file.write_text("the-new-secret")
    assert "quince" in text(newcomer.replies(waiting)[0])
    until(lambda: "rule=secret" in newcomer.log, "the refusal", 20)
    assert newcomer.log.count("turn started") == 2 and "Trouble" not in newcomer.succeed("status")


def test_a_new_sender_is_welcomed_without_a_restart(newcomer):
    newcomer.configure().start().owner = "me@example.com"
    newcomer.succeed("init", "--owner", newcomer.owner, "--no-pair")
    assert "Welcome" in newcomer.provider.wait_for(newcomer.owner)[0]["Subject"]
    assert kind(newcomer.ask("cat", "quince")) == "answer"


@pytest.mark.parametrize("before", ["no mailbox", wide("other addresses")])
def test_the_welcome_waits_for_the_restart_and_has_the_last_secret(newcomer, before):
    provider = newcomer.provider
    if before == "no mailbox":
        del newcomer.settings["mailbox"]
        ports = {"imap_port": newcomer.imap_port, "smtp_port": newcomer.smtp_port}
        newcomer.settings["local"] = ports
    newcomer.configure().start()
    flags = newcomer.flags(aliases="domain", owner=newcomer.owner, secret=True, no_pair=True)
    newcomer.succeed("init", *flags, stdin=provider.password)
    assert "restart the gateway" in newcomer.succeed("init", "--owner", newcomer.owner, "--secret")
    for _ in range(2):
        newcomer.stop()
        newcomer.start()
    secret = secret_of(newcomer)
    mail = newcomer.compose(f"cat--{secret}@example.com", "quince")
    provider.deliver(mail.as_bytes(), to=provider.account)  # as a catch-all domain would
    newcomer.replies(mail)
    welcome, _ = newcomer.inbox()
    assert "Welcome" in welcome["Subject"] and f"`cat--{secret}@example.com`" in text(welcome)
