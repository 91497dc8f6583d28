"""`mailgate init`: pairing, an existing config, a terminal, and what a failure leaves behind."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.rig.gateway import kind, repository, text

EXISTING = """\
# My settings.
max_turns = 2  # a small laptop

[local]

# The only one that I need.
[agents.cat]
backend = "command"
command = ["cat"]
"""


def test_a_default_signer_is_pinned_and_only_the_right_mail_pairs(newcomer):
    provider, signer = newcomer.provider, "example-org.20230601.gappssmtp.com"
    with newcomer.pairing(owner="Owner <OWNER@example.org>") as (to, code):
        provider.from_owner(provider.mail(to, "", "aaaa-bbbb"))
        provider.from_owner(provider.mail(to, "", code, sender="stranger@example.net"))
        provider.from_owner(provider.mail("bot+opus@example.com", "", code))
        provider.from_owner(provider.mail(to, "", code, Auto_Submitted="auto-replied"))
        typed = code.upper().replace("-", " ")
        provider.deliver(provider.sign(provider.mail(to, typed, "Hello"), signer))
    status, said = newcomer.ended
    assert status == 0 and said.count("Send another") == 4 and "its code is wrong" in said
    sender = {"address": provider.owner, "proof": "dkim", "signer": signer}
    assert newcomer.mailbox["senders"] == [sender]


@pytest.mark.parametrize("newcomer", ["microsoft365"], indirect=True)
def test_a_tenant_pairs_and_a_lapsed_sign_in_is_renewed(newcomer):
    provider, newcomer.owner = newcomer.provider, "me@example.com"
    assert "ABCD-EFGH" in newcomer.pair(provider.from_inside)
    assert newcomer.mailbox["senders"][0]["proof"] == "tenant"
    before = newcomer.config.read_text()
    provider.oauth.tokens.clear()
    provider.oauth.refresh_tokens.clear()
    assert "ABCD-EFGH" in newcomer.succeed("init", "--device-code")
    assert "ABCD-EFGH" not in newcomer.succeed("init", "--device-code")
    assert newcomer.config.read_text() == before


def test_unsigned_mail_gets_a_secret_and_an_existing_config_stays(newcomer):
    before = EXISTING.replace("\n", "\r\n").encode()
    newcomer.config.write_bytes(before)
    said = newcomer.pair(newcomer.provider.deliver)
    assert "no DKIM signature" in said and "weaker" in said
    after = newcomer.config.read_bytes()
    assert after.startswith(before) and after.count(b"\n") == after.count(b"\r\n")
    file = newcomer.home / newcomer.mailbox["senders"][0]["secret_file"]
    secret = file.read_text().strip()
    assert file.stat().st_mode & 0o777 == 0o600 and secret not in said + after.decode()
    assert f"bot+cat--{secret}@example.com" in newcomer.succeed("agents", "--vcard")
    assert secret not in newcomer.succeed("agents")


def test_a_secret_says_why_is_renewed_and_gives_way_to_a_signature(newcomer):
    provider = newcomer.provider

    def as_microsoft(mail):
        signed = ("from", "date", "subject", "message-id")
        provider.deliver(provider.sign(mail, "firm.onmicrosoft.com", headers=signed))

    def secret():
        (file,) = newcomer.home.glob("sender-secret-*")
        assert newcomer.mailbox["senders"][0]["secret_file"] == file.name
        return file.read_text()

    assert "firm.onmicrosoft.com leaves out To" in " ".join(newcomer.pair(as_microsoft).split())
    first = secret()
    assert "same as before" in newcomer.pair(as_microsoft, pair=True) and secret() == first
    assert "secret is new" in newcomer.succeed("init", "--owner", newcomer.owner, "--secret")
    assert secret() != first
    said = newcomer.pair(pair=True)
    assert "DKIM signature" in said and "replaces its secret" in said
    assert newcomer.mailbox["senders"] == [{"address": provider.owner, "proof": "dkim"}]


def test_pairing_starts_no_turn_in_a_gateway_that_runs_or_ran(newcomer):
    newcomer.configure().start()
    assert "restart the gateway" in newcomer.pair(pair=True)  # for the password
    newcomer.stop()
    missed = newcomer.send("cat", "while it was down")
    newcomer.owner = "me@example.com"
    newcomer.pair(pair=True)
    assert len(newcomer.mailbox["senders"]) == 2
    notices = newcomer.start().provider.wait_for(newcomer.owner, 2)
    assert [kind(mail) for mail in notices] == ["notice"] * 2
    newcomer.owner = newcomer.provider.owner
    assert "while it was down" in text(newcomer.replies(missed)[0])
    assert newcomer.log.count("turn started") == 1


@pytest.mark.parametrize(
    ("changes", "typed", "status", "words"),
    [
        ({"address": None}, "", 2, "give --address"),
        ({"address": "bot+agents@example.com"}, "", 2, "Write bot@example.com"),
        ({"password_stdin": None}, "", 2, "give --password-stdin"),
        ({"password_env": "X"}, "", 2, "one way to log in"),
        ({"imap": "http://127.0.0.1"}, "", 2, "--imap: write imaps://"),
        ({}, "wrong", 1, "was refused"),
        ({"ca_file": None}, "right", 1, "not trusted"),
        ({"wait": 0.1}, "right", 1, "did not finish"),
    ],
)
def test_a_failure_names_its_cause_and_writes_nothing(shared, changes, typed, status, words):
    typed = shared.provider.password if typed == "right" else typed
    done = shared.run("init", *shared.flags(**changes), stdin=typed)
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
    assert not os.listdir(shared.home)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
def test_an_interrupt_or_a_closed_terminal_leaves_nothing(shared, number):
    with shared.pairing():
        shared.init.send_signal(number)
    assert shared.ended[0] == 128 + number and "Traceback" not in shared.ended[1]
    assert not os.listdir(shared.home)


def test_a_signal_whose_exception_is_swallowed_still_ends_it(tmp_path):
    script = """if True:
        import pathlib, signal, sys, time
        from mailgate.cli.init_staging import staging_in
        class Garbage:
            def __del__(self):
                signal.raise_signal(signal.SIGTERM)
        with staging_in(pathlib.Path(sys.argv[1])):
            Garbage()
            time.sleep(30)"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True)
    assert done.returncode == 128 + signal.SIGTERM and not os.listdir(tmp_path)


def test_the_next_run_removes_what_a_killed_one_left_but_not_a_running_ones(shared):
    with shared.pairing():
        shared.run("init")
        assert list(shared.home.glob(".init-*/mailbox-password"))
        shared.init.kill()
    shared.run("init")
    assert not os.listdir(shared.home)


def test_another_account_does_not_get_the_old_password(shared):
    flags = shared.flags(no_pair=True, owner=shared.owner)
    assert "not tried" in shared.succeed("init", *flags, stdin=shared.provider.password)
    assert "weaker" in shared.succeed("init", "--owner", shared.owner, "--secret")
    before = shared.config.read_text()
    done = shared.run("init", "--address", "me@example.com")
    assert done.returncode == 2 and "--password-stdin" in done.stderr
    assert shared.config.read_text() == before


@pytest.mark.parametrize(
    ("provider_name", "owner", "needed"),
    [
        ("generic", "owner@outlook.com", True),
        ("generic", "owner@firm.onmicrosoft.com", True),
        ("proton", "owner@proton.me", True),
        ("generic", "owner@proton.me", False),
    ],
)
def test_unpaired_senders_who_need_a_secret_get_one(shared, provider_name, owner, needed):
    flags = shared.flags(no_pair=True, owner=owner, provider=provider_name)
    said = shared.succeed("init", *flags, stdin=shared.provider.password)
    assert ("secret_file" in shared.mailbox["senders"][0]) == needed == ("--SECRET@" in said)


@pytest.mark.parametrize("ours", [False, True])
def test_it_says_where_the_agents_work_and_keeps_coder_out_of_mailgate(shared, tmp_path, ours):
    app = repository(tmp_path / "app")
    if ours:  # a checkout other than the one that runs
        (app / "mailgate/config").mkdir(parents=True)
        (app / "mailgate/config/defaults.py").touch()
    flags = shared.flags(no_pair=True, owner=shared.owner)
    said = shared.succeed("init", *flags, stdin=shared.provider.password, cwd=app)
    place = re.search(r"Working in (.*): .*coder \(edit access\)", said)[1]
    assert place == ("an empty directory" if ours else str(app))
    assert f"Working in {app}: opus" in said
