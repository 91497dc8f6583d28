import asyncio
import random
import smtplib

import pytest

from mailgate.mail.model import MAX_SIZE
from mailgate.transports.local import listener, logins, mime, wire
from tests.postoffice.rig import OWNER, mail
from tests.postoffice.test_dovecot import FIXTURES, meaning


def test_a_stranger_can_only_log_in(office):
    client = office.stranger()
    for command in ('LIST "" *', "SELECT INBOX", 'SELECT "&x"', "IDLE", "STARTTLS", "FETCH 1 UID"):
        assert client.ask(command).startswith(b"t BAD")
    assert client.ask("APPEND INBOX", mail()).startswith(b"t BAD")
    assert client.ask("AUTHENTICATE PLAIN *").startswith(b"t BAD")
    client.socket.sendall(b"t LOGIN {2}\r\n")
    assert client.line().startswith(b"+")
    client.socket.sendall(b'me "%b"\r\n' % office.password.encode())
    assert client.line().startswith(b"t OK")


@pytest.mark.parametrize(("login", "size"), [(False, 5000), (True, MAX_SIZE + 1)])
def test_a_large_literal_is_refused_before_it_is_sent(office, login, size):
    client = office.imap() if login else office.stranger()
    assert b"[TOOBIG]" in client.ask(f"APPEND INBOX {{{size}}}")
    client.socket.sendall(b"t APPEND INBOX {%d+}\r\n" % size)
    assert client.line().startswith(b"* BYE [TOOBIG]")
    assert client.line() == b""


def test_small_literals_add_up(office):
    client = office.stranger()
    client.socket.sendall(b"t LOGIN" + b" {1000+}\r\n%b" % (b"x" * 1000) * 4 + b" {1000+}\r\n")
    assert client.line().startswith(b"* BYE [TOOBIG]")


def test_long_commands(office):
    office.send("one")
    client = office.imap()
    assert b"* 1 FETCH" in client.ok("UID FETCH " + ",".join(map(str, range(1, 30_000))) + " UID")
    assert client.ask(b"NOOP " + b"x" * 3 * wire.MAX_COMMAND).startswith(b"t BAD [TOOBIG]")
    for nested in ("(" * 5000 + "ALL" + ")" * 5000, "OR ALL " * 300 + "ALL"):
        assert client.ask(f"SEARCH {nested}").startswith(b"t BAD")
    assert client.search("SEARCH " + "OR SEEN " * 100 + "ALL") == [1]


def test_a_large_mail_comes_back_whole_and_in_pieces(office):
    raw = mail(body=("x" * 76 + "\r\n") * 330_000 + "the last words")
    client = office.imap()
    client.ok("APPEND {5+}\r\nINBOX", raw)
    assert raw in client.ok("FETCH 1 BODY.PEEK[]")
    assert meaning(client.ok(f"FETCH 1 BODY.PEEK[]<{len(raw) - 7}.99>"))[5] == b"words\r\n"
    assert client.search('SEARCH BODY "last words"') == [1]


def test_a_client_that_does_not_read_holds_up_nothing(office):
    office.send("large", mail(body="x" * 2**24))
    client = office.imap()
    client.socket.sendall(b"t FETCH 1 BODY.PEEK[]\r\n")
    assert client.socket.recv(1)
    office.send("next")
    office.stop()
    assert len(client.socket.makefile("rb").read()) < 2**24


def test_logout_waits_for_the_answers_before_it(office):
    office.send("large", raw := mail(body="x" * 2**23))
    client = office.imap()
    client.socket.sendall(b"a FETCH 1 BODY.PEEK[]\r\nt LOGOUT\r\n")
    assert raw in client.until(b"t OK")
    assert client.line() == b""


def test_mime_past_its_limits_can_still_be_fetched(office):
    deep = b"Content-Type: message/rfc822\r\n\r\n" * 2000 + b"Text\r\n"
    wide = b"Content-Type: multipart/mixed; boundary=b\r\n\r\n" + b"--b\r\n\r\nText\r\n" * 20_000
    client = office.imap()
    for number, raw, word, most in [
        (1, deep, b"rfc822", mime.MAX_DEPTH),
        (2, wide, b"plain", mime.MAX_PARTS),
    ]:
        client.ok("APPEND INBOX", raw)
        assert client.ok(f"FETCH {number} BODYSTRUCTURE").count(word) == most
        assert raw in client.ok(f"FETCH {number} BODY[]")


def mangled(chance, text, pieces):
    text = bytearray(text)
    for _ in range(chance.randrange(1, 12)):
        at = chance.randrange(len(text) + 1)
        text[at : at + chance.randrange(4)] = chance.choice(pieces)
    return bytes(text)


def test_any_bytes_get_a_well_formed_answer(office):
    chance, client = random.Random(4), office.imap()
    pieces = [bytes([byte]) for byte in b'\0\r\n\xff"\\()<>@,;:=*[ /'] + [b"", b"=?", b"\n\n"]
    for number in range(1, 301):
        raw = mangled(chance, chance.choice(list(FIXTURES.values())).encode(), pieces)
        client.ok("APPEND INBOX", raw)
        values = meaning(
            client.ok(f"FETCH {number} (ENVELOPE BODYSTRUCTURE BODY[2.1] BODY[1.MIME])")
        )
        assert values.count("(") == values.count(")"), raw
        assert not [v for v in values if isinstance(v, bytes) and b"\0" in v], raw
    assert client.search("SEARCH OR TEXT absent SENTON 1-Jan-1990") == []


def test_any_command_gets_an_answer(office):
    office.send("one")
    chance, client = random.Random(5), office.imap()
    pieces = [bytes([byte]) for byte in b'\0\xff"\\()<>[]*%&:,. 0'] + [b"", b"9" * 5000]
    commands = [
        b"UID FETCH 1:* (FLAGS BODY.PEEK[1.HEADER.FIELDS (To)]<0.10> BINARY[1] EMAILID)",
        b"SEARCH CHARSET utf-8 OR (NOT HEADER To me) SINCE 1-Jan-2020 LARGER 5 KEYWORD a",
        b'APPEND Drafts (\\Seen a) "05-Mar-2020 10:00:00 +0000" {1+}\r\nx',
        b"STORE 1 -FLAGS.SILENT (\\Seen a)",
        b'LIST "a&AOk-" "%.*"',
        b"STATUS INBOX (MESSAGES MAILBOXID)",
    ]
    for _ in range(1500):
        first, literal, rest = chance.choice(commands).partition(b" {")
        command = mangled(chance, first, pieces) + literal + rest
        assert b"SERVERBUG" not in client.ask(command), command


def test_three_wrong_passwords_end_a_connection(office):
    client = office.stranger()
    for _ in range(3):
        assert b"[AUTHENTICATIONFAILED]" in client.ask("LOGIN me wrong")
    assert client.line().startswith(b"* BYE")


def test_guessing_slows_both_servers_and_never_locks_the_owner_out(office, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(logins, "FAILURE_SECONDS", 100)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    for _ in range(logins.FREE_FAILURES):
        office.stranger().ask("LOGIN me wrong")
    assert not any(waits)
    with pytest.raises(smtplib.SMTPException):
        office.smtp(login=False).login(OWNER, "wrong")
    waits.clear()
    office.imap()
    assert max(waits) > 100


def test_strangers_make_room_and_the_owner_does_not(office, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 3)
    first, strangers = office.imap(), [office.stranger() for _ in range(2)]
    office.smtp()
    office.imap()
    assert all(stranger.line().startswith(b"* BYE") for stranger in strangers)
    assert b"Too many connections" in office.stranger().greeting
    first.ok("NOOP")


def test_only_a_stranger_is_timed_out(office, monkeypatch):
    monkeypatch.setattr(listener, "LOGIN_SECONDS", 1)
    owner = office.imap()
    assert office.stranger().line().startswith(b"* BYE")
    owner.ok("NOOP")
