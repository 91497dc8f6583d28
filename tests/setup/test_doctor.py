"""`mailgate doctor`: what it finds, and that it leaves nothing behind."""

import datetime
import socket
import sqlite3
import time
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.rig.gateway import repository, until
from tests.rig.signing import write_certificates


def stand_in(gateway, name, script):
    (file := gateway.scratch / "bin" / name).unlink(missing_ok=True)
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    return str(file)


def failures(gateway, *arguments, **options):
    done = gateway.run("doctor", *arguments, **options)
    found = [line[6:] for line in done.stdout.splitlines() if line.startswith("FAIL")]
    assert done.returncode == bool(found) and not done.stderr, done.stdout + done.stderr
    return found


def test_all_is_well_with_and_without_a_gateway_and_nothing_is_left(either, api):
    assert not failures(either)
    either.start()
    assert not failures(either)
    assert not api.requests and "turn started" not in either.log
    assert "Refused" not in either.run("status").stdout
    subjects = [mail["Subject"] for mail in either.inbox()]
    assert subjects == ([] if either.provider else ["Welcome to mailgate"])


def test_each_fault_of_the_machine_is_named_with_its_fix(gateway, api, tmp_path):
    old = stand_in(gateway, "old", f'echo "$@" >> {tmp_path}/calls; echo "2.1.9 (Claude Code)"')
    stand_in(gateway, "git", "echo git version 2.30.2")
    stand_in(gateway, "bwrap", "echo no namespaces >&2; exit 1")
    del gateway.env["ANTHROPIC_API_KEY"]
    gateway.configure(
        agents={
            "old": {"command": [old], "access": "edit"},
            "gone": {"backend": "acp", "command": ["no-such-agent"], "workdir": "nowhere"},
        },
        projects={"app": {"path": str(tmp_path), "worktree": True}},
    )
    with socket.create_server(("127.0.0.1", gateway.imap_port)):
        found = "\n".join(failures(gateway))
    for words in (
        'Set access = "full"',
        "agents.gone.workdir",
        "Run `claude auth login`",
        "Run `claude update`",
        "no-such-agent was not found",
        "no namespaces",
        "too old for /merge",
        f"port {gateway.imap_port} is in use",
    ):
        assert words in found
    assert (tmp_path / "calls").read_text() == "--version\n" and not api.requests


def test_it_sees_the_login_that_a_turn_would(gateway, api, tmp_path):
    key = gateway.env.pop("ANTHROPIC_API_KEY")
    (gateway.user / ".claude/settings.json").write_text(f'{{"apiKeyHelper": "echo {key}"}}')
    (plain := tmp_path / "plain").mkdir()
    places = {"app": repository(tmp_path / "app"), "plain": plain}
    gateway.configure(projects={n: {"path": str(p), "worktree": True} for n, p in places.items()})
    (failure,) = failures(gateway, "--no-mail")
    assert failure.startswith("projects.plain") and not api.requests


def test_a_bad_config_fails(gateway):
    (failure,) = failures(gateway.configure(max_turn=1))
    assert "nearest valid one is max_turns" in failure


def test_tls_and_its_expiry(gateway):
    write_certificates(gateway.home)
    gateway.settings["local"] |= {"tls_cert": "cert.pem", "tls_key": "key.pem"}
    assert not failures(gateway.configure())
    key = serialization.load_pem_private_key((gateway.home / "key.pem").read_bytes(), None)
    name, now = x509.Name.from_rfc4514_string("CN=localhost"), datetime.datetime.now(datetime.UTC)
    for days, status, words in ((3, 0, "note  TLS"), (-1, 1, "expired on")):
        dates = (now + datetime.timedelta(days=each) for each in (-9, days))
        made = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
        pem = made.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        (gateway.home / "cert.pem").write_bytes(pem)
        done = gateway.run("doctor")
        assert (done.returncode, words in done.stdout) == (status, True), done.stdout


def test_faults_at_the_provider(remote):
    provider = remote.provider
    provider.store = lambda *_: None  # it takes the mail, and delivers nothing
    (failure,) = failures(remote, "--wait", 0.2)
    assert "did not reach the inbox" in failure
    provider.stop_smtp()
    (provider.root / "password").write_text("wrong")
    imap, smtp = failures(remote)
    assert "IMAP login as bot@example.com was refused" in imap and "connection refused" in smtp
    provider.stop_imap()
    assert "host and port in mailbox.smtp" in smtp and "in mailbox.imap" in failures(remote)[0]


@pytest.mark.parametrize("status", [401, 429])
def test_an_expired_login_fails_and_a_usage_limit_is_a_caution(gateway, status):
    gateway.env["CLAUDE_CODE_OAUTH_TOKEN"] = gateway.env.pop("ANTHROPIC_API_KEY")
    limit = {"status": "rejected", "reset": int(time.time()) + 900}
    script = "".join(f"!!header anthropic-ratelimit-unified-{k} {v}\n" for k, v in limit.items())
    gateway.start().ask("opus", script * (status == 429) + f"!!fail {status}")
    done = gateway.run("doctor", "--no-mail")
    (line,) = [line for line in done.stdout.splitlines() if " held: " in line]
    expected = (1, "FAIL", "/login") if status == 401 else (0, "note", "usage limit")
    assert (done.returncode, line[:4]) == expected[:2] and expected[2] in line


def test_an_answer_that_does_not_leave(remote):
    remote.start().provider.stop_smtp()
    remote.send("cat", "quince")
    until(lambda: "not sent yet" in remote.log)
    remote.stop()
    remote.provider.start_smtp()
    done = remote.run("doctor", "--no-mail")
    assert done.returncode == 0 and "note  outbox" in done.stdout
    (failure,) = failures(remote.age(1), "--no-mail")
    assert "answer from cat in thread 1" in failure and "`mailgate serve` sends it" in failure
    with closing(sqlite3.connect(remote.home / "mailgate.db")) as db, db:
        db.execute("UPDATE outbox SET refused_at = 1, error = '554 spam'")
    (failure,) = failures(remote, "--no-mail")
    assert "554 spam" in failure and "`/retry` in that thread" in failure


@pytest.mark.parametrize("where", ["header", "last row"])
def test_a_damaged_database_is_named_with_what_to_do(gateway, where):
    gateway.run("status")
    with closing(sqlite3.connect(file := gateway.home / "mailgate.db")) as db, db:
        rows = [(f"part {number:03}", f"cause {number:03}" * 99) for number in range(50)]
        db.executemany("INSERT INTO troubles (name, value) VALUES (?, ?)", rows)
    data = bytearray(file.read_bytes())
    page = 0 if where == "header" else data.rindex(b"cause 049") // 4096 * 4096
    data[page : page + 4096] = b"\xff" * 4096
    file.write_bytes(data)
    done = gateway.run("status")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    for said in (done.stderr, failures(gateway)[0]):
        assert f"{file} is damaged" in said and "backup" in said and "forgotten" in said
    file.unlink()
    assert not failures(gateway)


def test_a_renewed_certificate_with_the_old_key(gateway, tmp_path):
    write_certificates(gateway.home)
    gateway.settings["local"] |= {"tls_cert": "cert.pem", "tls_key": "key.pem"}
    gateway.configure().start()
    write_certificates(tmp_path)
    (tmp_path / "cert.pem").replace(gateway.home / "cert.pem")
    (failure,) = failures(gateway)
    assert "key.pem is not the key of" in failure
    (tmp_path / "key.pem").replace(gateway.home / "key.pem")
    assert not failures(gateway)


def test_mail_in_junk_is_counted_and_left_unread(remote):
    provider, agent = remote.provider, remote.address("cat")
    assert "Junk: no mail" in remote.run("doctor", "--no-mail").stdout
    for mail, age in (
        (provider.mail(agent), 0),
        (provider.mail(agent), 30 * 86400),
        (provider.mail(agent, sender="stranger@example.net"), 0),
        (provider.mail("customer@example.net"), 0),
    ):
        provider.store(mail, provider.account, "Junk", time.time() - age)
    done = remote.run("doctor", "--no-mail")
    assert done.returncode == 0 and "1 in Junk" in " ".join(done.stdout.split())
    files = provider.files(provider.account, "Junk")
    assert len(files) == 4 and not any("S" in str(file).partition(":2,")[2] for file in files)


def test_a_profile_for_loopback_says_who_can_use_it(gateway):
    done = gateway.run("profile")
    assert done.stdout.startswith("<?xml") and "Only this machine" in done.stderr
    write_certificates(gateway.home)
    gateway.settings["local"] |= {"host": "0.0.0.0", "tls_cert": "cert.pem", "tls_key": "key.pem"}
    done = gateway.configure().run("profile", "--hostname", "mail.example.com")
    assert (done.returncode, done.stderr) == (0, "")
