"""The commands, run as a user runs them."""

import json
import socket
import subprocess
import uuid
from contextlib import ExitStack, suppress

import pytest

from mailgate.config.defaults import first_config
from tests.rig.gateway import kind, repository, text, until
from tests.rig.parts import claude


def test_the_first_config_works_and_send_prints_the_answer(gateway, api, tmp_path):
    project = repository(tmp_path / "app")
    config = first_config(project).replace("2143", str(gateway.imap_port))
    (gateway.home / "config.toml").write_text(config.replace("2587", str(gateway.smtp_port)))
    gateway.start()
    assert f"port {gateway.imap_port}" in gateway.log and "coder@mailgate.internal" in gateway.log
    password = gateway.home / "password"
    assert password.read_text().strip() not in gateway.log
    assert (password.stat().st_mode & 0o777, gateway.home.stat().st_mode & 0o777) == (0o600, 0o700)

    done = gateway.run("send", "Haiku", "--wait", stdin="!!say hello")
    assert (done.returncode, done.stdout) == (0, "hello\n") and "haiku · $" in done.stderr
    assert "haiku" in api.requests[0].body["model"] and str(project) in json.dumps(
        api.requests[0].body
    )
    assert gateway.run("send", "all", "!!say three", "--wait").stdout == "three\n" * 3
    failed = gateway.run("send", "opus", "!!fail 500", "--wait")
    assert failed.returncode == 1 and "could not answer" in failed.stderr
    assert len(list(gateway.home.glob("maildir/.Sent/cur/*"))) == 3
    thread = done.stderr.split()[-1]
    assert "hello" in gateway.run("send", "haiku", "!!recall", "--thread", thread, "--wait").stdout


def test_with_no_config_serve_writes_one_and_a_busy_port_is_explained(gateway):
    (gateway.home / "config.toml").unlink()
    gateway.home.rmdir()
    with ExitStack() as stack:
        with suppress(OSError):  # the developer's own gateway may have the port already
            stack.enter_context(socket.create_server(("127.0.0.1", 2143)))
        done = gateway.run("serve")
    assert done.returncode == 1 and "is in use" in done.stderr and "Traceback" not in done.stderr
    written = (gateway.home / "config.toml").read_text()
    assert all(f"[agents.{name}]" in written for name in ("opus", "reviewer", "translator"))
    assert "workdir" not in written


def test_send_while_no_gateway_runs_is_answered_at_the_next_start(gateway):
    assert "No gateway is running" in gateway.run("send", "cat", "quince").stderr
    assert "Waiting: 1" in gateway.run("status").stdout
    unknown = gateway.run("send", "dog", "hello")
    assert unknown.returncode == 2 and "Known agents: opus, cat" in unknown.stderr
    gateway.start()
    until(lambda: any("quince" in text(mail) for mail in gateway.inbox()))
    assert "cat: answered" in gateway.run("log").stdout


def test_a_second_gateway_on_one_home_is_refused(gateway):
    done = gateway.start().run("serve")
    assert done.returncode == 1 and f"process {gateway.process.pid}) already runs" in done.stderr


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (
            "[local]\n[agents.opus]\nmodle = 'x'",
            "agents.opus.modle: unknown key; the nearest valid one is model",
        ),
        (
            "[local]\n[agents.a]\naccess = 'all'",
            "agents.a.access: Input should be 'read', 'edit' or 'full'",
        ),
        ("[local]\n[agents.a]\n[agents.A]", "a and A are one name"),
        ("[local]\nhost = '0.0.0.0'", "set tls_cert and tls_key"),
        ("[local]\npassword = 'hunter2'", "nearest valid one is password_env"),
        ("[local]\n[agents.a]\nbackend = 'acp'\ncommand = 'x'", "agents.a: "),
        ("[local]\n[agents.a]\nbackend = 'clod'", "use one of claude, codex, acp, command"),
        ("[local", "is not valid TOML"),
        ("", "add a [local] or a [mailbox] table"),
    ],
)
def test_a_bad_config_names_the_file_the_key_and_the_fix(gateway, config, said):
    (gateway.home / "config.toml").write_text(config)
    done = gateway.run("serve")
    assert done.returncode == 1 and said in done.stderr and "config.toml" in done.stderr
    assert "Traceback" not in done.stderr and "hunter2" not in done.stderr


def test_resume_opens_the_session_and_holds_its_mail(gateway, tmp_path):
    terminal = tmp_path / "claude-in-a-terminal"
    terminal.write_text(
        f'#!/bin/sh\n[ "$1" = --resume ] || exec {claude()} "$@"\n'
        f'pwd; read words; exec {claude()} -p "$@" "$words"\n'
    )
    terminal.chmod(0o755)
    app = repository(tmp_path / "app")
    gateway.configure(agents={"opus": {"command": [str(terminal)], "workdir": str(app)}}).start()
    answer = gateway.ask("opus", "!!say by mail", subject="Fruit")
    with gateway.spawn("resume", "fruit", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        assert session.stdout.readline() == f"{app}\n".encode()
        mail = gateway.send(answer, "!!recall")
        assert "open in a terminal" in text(gateway.replies(mail)[0])
        assert "another terminal" in gateway.run("resume").stderr
        session.communicate(b"typed quince\n")
    recalled = text(gateway.replies(mail, 2)[1])
    assert "typed quince" in recalled and "opus · $0.0060 · " in recalled


def test_handoff_forks_a_terminal_session_into_a_thread(gateway, tmp_path):
    app, session = repository(tmp_path / "app"), str(uuid.uuid4())
    command = [claude(), "-p", "--session-id", session, "typed quince"]
    subprocess.run(command, env=gateway.env, cwd=app, stdin=subprocess.DEVNULL, check=True)
    (transcript,) = gateway.user.glob(f".claude/projects/*/{session}.jsonl")
    before = transcript.read_bytes()
    assert gateway.start().run("handoff", cwd=app).returncode == 2
    (app / "sub").mkdir()  # the session's shell may have gone anywhere
    done = gateway.run("handoff", cwd=app / "sub", env={"CLAUDE_CODE_SESSION_ID": session})
    assert f"access to {app})" in done.stdout
    (first,) = until(lambda: [mail for mail in gateway.inbox() if kind(mail) == "answer"])
    assert first["Subject"] == "Re: Handed off: app" and "opus · $0.0060 · " in text(first)
    assert "typed quince" in text(gateway.ask(first, "!!recall"))
    assert transcript.read_bytes() == before
