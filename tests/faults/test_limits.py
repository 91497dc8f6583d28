"""Input past the stated limits, given to the real programs under a cap on memory and time."""

import socket
import subprocess

import pytest

from mailgate.gateway.addresses import MAX_AGENTS
from mailgate.mail.model import MAX_SIZE
from mailgate.mail.parse.fields import MAX_HEADER
from mailgate.mail.parse.mime import MAX_TEXT
from mailgate.mail.parse.parts import MAX_DEPTH, MAX_PARTS
from tests.faults.rig import CPU_SECONDS, MEMORY, long_only, needs_prlimit
from tests.rig.gateway import CAT, kind, shell, text, until
from tests.rig.length import wide
from tests.rig.warm import PYTHON

pytestmark = needs_prlimit

MIB = b"x" * (2**20 - 2) + b"\r\n"
CAPPED = f"""
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY}, {MEMORY}))
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS}))
import mailgate.__main__
"""


def flood(connection, piece):
    """More than the gateway has memory for."""
    for _ in range(MEMORY // len(piece) + 1):
        connection.sendall(piece)


def still_serves(victim):
    mail = victim.ledger.send()
    victim.ledger.check()
    return victim.ledger.outcome(mail) == "answer"


def test_an_endless_mail_or_line_is_refused_at_the_door(local):
    with local.start().cap().smtp() as smtp:
        smtp.mail(local.owner)
        smtp.rcpt(local.address("one"))
        assert smtp.docmd("DATA")[0] == 354
        flood(smtp.sock, MIB)
        code, words = smtp.docmd(".")
        assert code == 552 and b"50 MiB" in words
    for port, refusal in ((local.smtp_port, b"500 "), (local.imap_port, b"[TOOBIG]")):
        with socket.create_connection(("127.0.0.1", port), 60) as stranger:
            flood(stranger, b"x" * 2**20)
            stranger.sendall(b"\r\n")
            with stranger.makefile("rb") as answers:
                assert refusal in [answers.readline() for _ in range(2)][1]
    assert still_serves(local)


def deliver(victim, content_type, body, fields=b""):
    """Send a mail that no library would write, and return its header."""
    mail = victim.compose("cat", "")
    mail.clear_content()
    header = mail.as_bytes().partition(b"\r\n\r\n")[0]
    raw = b"%b\r\nContent-Type: %b\r\n%b\r\n%b" % (header, content_type.encode(), fields, body)
    if victim.provider:
        victim.provider.store(victim.provider.sign(raw), victim.provider.account)
    else:
        with victim.smtp() as smtp:
            smtp.sendmail(victim.owner, [victim.address("cat")], raw)
    return mail


@pytest.mark.parametrize("victim", [wide("local"), "mailbox"], indirect=True)
def test_a_mail_past_a_limit_gets_a_notice_that_names_it(victim):
    victim.start().cap()
    nested = b"Content-Type: message/rfc822\r\n\r\n" * MAX_DEPTH * 500
    parts = b"--b\r\n\r\nx\r\n" * MAX_PARTS * 20
    mails = {
        "nested": deliver(victim, "message/rfc822", nested),
        "parts": deliver(victim, "multipart/mixed; boundary=b", parts),
    }
    if victim.provider:
        names = [f"agent{number}" for number in range(MAX_AGENTS + 1)]
        victim.configure(agents=dict.fromkeys(names, CAT))
        mails[str(MAX_AGENTS)] = victim.send(names, "Hello")
    for cause, mail in mails.items():
        (notice,) = victim.replies(mail)
        assert "was not run" in text(notice) and cause in text(notice)
    assert "turn started" not in victim.log and still_serves(victim)


def test_a_header_that_cannot_be_read_gets_a_notice_once_it_had_250(local):
    filler = b"X-Filler: " + b"x" * 88 + b"\r\n"
    mail = deliver(local.start().cap(), "text/plain", b"Hello", filler * (MAX_HEADER // 10))
    (notice,) = local.replies(mail)
    assert kind(notice) == "failure" and "header" in text(notice)
    with local.smtp() as smtp:
        smtp.sendmail(local.owner, [local.address("cat")], "No header at all")
    until(lambda: "not a mail" in text(local.inbox()[-1]))
    assert "turn started" not in local.log


@long_only
def test_a_mail_past_the_size_limit_at_a_provider_gets_a_notice(mailbox):
    mail = deliver(mailbox.start().cap(), "text/plain", MIB * (MAX_SIZE // len(MIB) + 1))
    assert "50 MiB" in text(mailbox.replies(mail)[0]) and still_serves(mailbox)


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("text/html", b"<div><blockquote>" * 20_000 + b"quince"),
        ("text/plain", b">" * 100_000 + b" deep\r\nquince\r\n"),
        pytest.param("text/plain", b"quince\r\n" * (MAX_TEXT // 4), marks=long_only),
    ],
    ids=["html", "quotes", "text"],
)
def test_text_past_a_limit_still_reaches_the_agent(local, content_type, body):
    local.configure(agents={"cat": shell("grep -o -m 1 quince")}).start().cap()
    assert text(local.replies(deliver(local, content_type, body))[0]).startswith("quince")


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        ("inspect /dev/zero", "50 MiB"),
        ("send one", "8 MiB"),
        ("done --stdin", "10 MiB"),
        ("review large.txt", "the limit is"),
        ("status", "1 MiB"),
    ],
)
def test_a_command_refuses_endless_input(local, arguments, limit):
    large = local.home / "config.toml" if arguments == "status" else local.scratch / "large.txt"
    with large.open("ab") as file:
        file.truncate(2 * MEMORY)  # sparse
    local.program = [*PYTHON, "-c", CAPPED]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with (
        open("/dev/zero") as endless,
        local.spawn(*arguments.split(), stdin=endless, **pipes) as run,
    ):
        said = run.communicate()[0]
    assert run.returncode in (1, 2) and limit in said and "Traceback" not in said, said[-2000:]
