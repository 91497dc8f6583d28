import random
import re
import smtplib
import socket
from base64 import b64encode

import pytest

from mailgate.config.base import ConfigError
from mailgate.mail.model import MAX_SIZE, Address, Head
from mailgate.transports.base import Temporary
from mailgate.transports.local import smtp
from tests.postoffice.rig import AGENT, OWNER, Office, mail
from tests.rig.parts import free_port


def begin_data(client):
    client.mail(OWNER)
    client.rcpt(AGENT)
    assert client.docmd("DATA")[0] == 354


def test_a_mail_is_taken_with_its_envelope(office):
    office.smtp().sendmail("other@example.com", [AGENT.upper(), AGENT], mail(), ["AUTH=<>"])
    (arrival,) = office.intake.arrivals
    assert (arrival.transport, arrival.raw, arrival.size) == ("local", mail(), len(mail()))
    assert arrival.recipients == (AGENT,)
    assert office.files() == []


def test_the_login_is_the_proof(office):
    head = Head(sender=Address("other@example.com", "Owner"), subject="Hello")
    proof = office.run(office.transport.prove(None, head))
    assert (proof.method, proof.head) == ("login", Head(Address(OWNER, "Owner"), subject="Hello"))


def test_a_mail_to_the_owner_reaches_the_inbox(office):
    office.smtp().sendmail(OWNER, [AGENT, OWNER], mail())
    assert office.intake.asked == [(AGENT,), (AGENT, OWNER)]
    assert [path.read_bytes() for path in office.files()] == [mail()]


@pytest.mark.parametrize("user", ["me", "ME", "Me@Mailgate.Internal"])
@pytest.mark.parametrize("mechanism", ["plain", "login"])
def test_logins(office, user, mechanism):
    client = office.smtp(login=False)
    client.user, client.password = user, office.password
    assert client.auth(mechanism, getattr(client, f"auth_{mechanism}"))[0] == 235


def test_nothing_works_without_the_password(office):
    client = office.smtp(login=False)
    for user, password in [(OWNER, "wrong"), ("opus", office.password)]:
        response = b64encode(f"\0{user}\0{password}".encode()).decode()
        assert client.docmd("AUTH", f"plain {response}")[0] == 535
        assert [client.mail(OWNER)[0], client.rcpt(AGENT)[0], client.docmd("DATA")[0]] == [530] * 3
    assert client.docmd("AUTH", "PLAIN !")[0] == 501
    assert client.docmd("AUTH", "PLAIN AAA=")[0] == 535
    with pytest.raises(smtplib.SMTPServerDisconnected):
        client.noop()


def test_a_refusal_is_a_well_formed_reply(office):
    client = office.smtp()
    client.mail(OWNER)
    code, text = client.rcpt("customer@example.com")
    assert code == 550
    assert b"There is no customer@example.com. The agents are" in text
    assert text.count(AGENT.encode()) == 40
    assert max(map(len, text.splitlines())) < 506
    assert client.docmd("DATA")[0] == 503


@pytest.mark.parametrize(
    ("trouble", "words"), [(Temporary("disk full"), b"disk full"), (KeyError("inner"), b"its log")]
)
def test_the_client_keeps_a_mail_that_was_not_stored(office, trouble, words):
    client, office.intake.trouble = office.smtp(), trouble
    with pytest.raises(smtplib.SMTPDataError) as caught:
        client.sendmail(OWNER, [AGENT, OWNER], mail())
    assert caught.value.smtp_code == 451
    assert words in caught.value.smtp_error
    office.intake.trouble = None
    client.sendmail(OWNER, [AGENT, OWNER], mail())
    assert len(office.intake.arrivals) == len(office.files()) == 1


def test_any_text_arrives_exactly_however_it_is_cut(office):
    client, chance = office.smtp(), random.Random(1)
    client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for _ in range(150):
        raw = b"".join(chance.choices([b".", b"\r\n", b"\n", b"\r", b"a"], k=chance.randrange(12)))
        raw += b"\r\n" * bool(raw)
        begin_data(client)
        for byte in re.sub(rb"(?m)^\.", b"..", raw) + b".\r\n":
            client.send(bytes([byte]))
            if chance.random() < 0.6:
                office.run(office.transport.prove(None, Head()))  # lets the server read
        assert client.getreply()[0] == 250
        assert office.intake.arrivals.pop().raw == raw


def test_a_command_may_follow_the_dot_at_once(office):
    begin_data(client := office.smtp())
    client.send(mail() + b".\r\nNOOP\r\nQUIT\r\n")
    assert [client.getreply()[0] for _ in range(3)] == [250, 250, 221]


def test_half_a_mail_is_not_taken(office):
    begin_data(client := office.smtp())
    client.send(mail())
    client.sock.shutdown(socket.SHUT_WR)
    with pytest.raises(smtplib.SMTPServerDisconnected):
        client.getreply()
    assert office.intake.arrivals == []


def test_the_size_limit_is_exact_and_lines_may_be_long(office):
    client = office.smtp()
    assert client.mail(OWNER, [f"SIZE={MAX_SIZE + 1}"]) == (552, smtp._TOO_BIG[4:].encode())
    for size, code in [(MAX_SIZE + 1, 552), (MAX_SIZE, 250)]:
        begin_data(client)
        client.send(b"a" * (size - 2) + b"\r\n.\r\n")
        assert client.getreply()[0] == code
    assert [arrival.size for arrival in office.intake.arrivals] == [MAX_SIZE]


@pytest.mark.parametrize("key", ["smtp_port", "imap_port"])
def test_a_busy_port_is_named_and_nothing_stays_open(tmp_path, key):
    office = Office(tmp_path, **{key: (port := free_port())})
    words = f"config.toml: local.{key}: port {port} is in use"
    with socket.create_server(("127.0.0.1", port)), pytest.raises(ConfigError, match=words), office:
        pass
    with Office(tmp_path, **office.settings.model_dump()) as again:
        again.smtp()


def test_stop_closes_every_client(office):
    sender, reader = office.smtp(), office.imap()
    begin_data(sender)
    reader.idle()
    office.stop()
    assert sender.getreply()[0] == 421
    assert reader.line().startswith(b"* BYE")
    assert reader.line() == b""
    with pytest.raises(Temporary, match="not running"):
        office.send("late")
