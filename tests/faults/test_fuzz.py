"""Seeded noise for the small parsers: each gives a result that holds, or its one kind of error."""

import re
import socket
import tomllib
from base64 import b64encode
from contextlib import suppress
from email import message_from_bytes
from itertools import pairwise
from pathlib import Path

import pytest
import tomli_w

from mailgate.config.base import ConfigError
from mailgate.config.file import parse
from mailgate.config.providers import PRESETS
from mailgate.gateway.inbound import words
from mailgate.mail.addressing import Addressing, canonical
from mailgate.transports.base import Refused
from mailgate.transports.mailbox import verdict
from mailgate.transports.mailbox.fields import Fields
from tests.faults.rig import LONG, seeded
from tests.postoffice.rig import Office, mail
from tests.rig.gateway import PASSWORD

pytestmark = pytest.mark.timeout(1800 if LONG else 180)

CASES = 50_000 if LONG else 2000


def noise(chance, pieces, most=10):
    return pieces[0][:0].join(chance.choices(pieces, k=chance.randrange(most)))


WORDS = [
    *(
        "yes",
        "No",
        "ALWAYS",
        "はい",
        "but",
        "/stop",
        "/Retry",
        "／ｍｅｒｇｅ",
        "@opus",
        "＠a.b",
        "and",
    ),
    *("https://", "example.com", "a.io", "--", "-- ", f"[request {'a' * 32}]", "1", "2", "٣", "²"),
    *"\n\n\n\r  \t>.,:?#&-\0\ufeff\u200b\u2028\x0c\ud800",
]


def understood(text):
    own = words.Words(text, words.Vocabulary({"/stop": ".*", "/status": ""}))
    command = words.command(own.first, own.vocabulary.commands)
    readers = (words.verdict, words.picks, words.numbers)
    return [command, *(read(own.first) for read in readers), own.says_more, own.hosts]


def test_words_ignore_quoted_lines_and_line_ends():
    chance = seeded()
    for _ in range(CASES):
        text = noise(chance, WORDS)
        quote = "".join(f"> {line}\n" for line in noise(chance, WORDS).splitlines())
        meaning = understood(text)
        assert understood(f"{quote}\n{text}\n{quote}") == meaning, (text, quote)
        assert understood("\r\n".join(text.splitlines())) == meaning, text
        assert words.request_token(quote) is None
        assert meaning[1] != "yes" or re.search("yes|はい", text), text


@pytest.mark.parametrize("piece", ["a.", "a-", " ", "1 ", "@a", "http://", "1, and ", "\n", "ﷺ"])
def test_words_take_a_long_repetition_in_their_stride(piece):
    """Quadratic time would run into the suite's time-out."""
    assert understood(f"x{piece * 200_000}x")[0] is None


CONFIG = """
max_turns = 4
budget = { turn = 1.0, day = 5 }
live = { listen_timeout = 60 }
local = { domain = "mailgate.internal", host = "127.0.0.1", imap_port = 2143 }
projects.app = { path = "~/app", writable = ["build"], network = ["example.com"], setup = "true" }
agents.opus = { access = "edit", workdir = ".", timeout = 9, command = "a -b", env = { A = "b" } }
groups.all = ["opus"]
[mailbox]
address = "bot@example.com"
provider = "generic"
imap = "imaps://imap.example.com"
smtp = "smtp://smtp.example.com:587"
dns_server = "127.0.0.1:53"
password_file = "password"
senders = [{ address = "owner@example.org", signer = "example.org", proof = "dkim" }]
"""
VALUES = [
    *("", " ", "\0", "~nobody-here", "'", "a" * 5000, "é@é", "[", "imaps://[", "imaps://a:x", "."),
    *(0, -1, 10**30, 0.5, float("nan"), float("inf"), True, [], [[]], [{}], [""], {}, {"": {}}),
    tomllib.loads("day = 2020-01-01")["day"],
]
KEYS = ["", "agents", "projects", "senders", "env", "[key]", "OPUS", "a.b", "\n", "local", "path"]


def places(table):
    for key in list(table) if isinstance(table, dict) else range(len(table)):
        yield table, key
        if isinstance(table[key], dict | list):
            yield from places(table[key])


def test_a_damaged_config_is_read_or_explained():
    chance, path = seeded(), Path("/config.toml")
    assert parse(CONFIG, path).agents
    for _ in range(CASES // 2):
        config = tomllib.loads(CONFIG)
        for table, key in chance.sample(list(places(config)), chance.randrange(1, 3)):
            if isinstance(table, list) or chance.random() < 0.6:
                table[key] = chance.choice(VALUES)
            elif key in table:
                table[chance.choice(KEYS)] = table.pop(key) if chance.random() < 0.5 else table[key]
        text = tomli_w.dumps(config)
        if chance.random() < 0.2:
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice([*"[]\"'=.\n\\", "9" * 5000]) + text[at + 1 :]
        try:
            parse(text, path)
        except ConfigError as error:
            assert str(error).startswith(str(path)), text
        except Exception as error:
            pytest.fail(f"{error!r} from:\n{text[:3000]}")


def test_the_proofs_see_the_fields_that_another_parser_sees():
    chance, read = seeded(), 0
    pieces = [b"\r\nFrom:", b"\r\nTo: a", b"\nfrom: b", b"\r\n ", b"\r\n", b"x", b"From"]
    pieces += [bytes([byte]) for byte in b"\r\n \t:\0\x0b\x85"]
    for _ in range(CASES):
        raw = b"Subject: s" + noise(chance, pieces) + b"\r\n\r\nFrom: the body\r\n"
        with suppress(Refused):
            names = [name.decode() for name, _ in Fields(raw).pairs]
            assert names == message_from_bytes(raw).keys(), raw
            read += 1
    assert read > CASES / 10


def test_no_verdict_passes_by_what_a_sender_can_put_into_it():
    chance = seeded()
    preset = next(each for each in PRESETS.values() if each.reorders and each.verdict_ids)
    name = preset.verdict_ids[0].replace("*", "mx")
    good = "dkim=pass header.d=example.org"
    pieces = [good, good, name, "dmarc=pass", *' ;;=()"\\']

    def check(*values):
        header = "".join(f"Authentication-Results: {value}\r\n" for value in values)
        verdict.check(Fields(f"{header}\r\n".encode()), preset, "example.org")

    check(f"{name}; {good}")
    for _ in range(CASES):
        echoed = re.sub(r'["\\]', r"\\\g<0>", noise(chance, pieces))
        values = [f'{name}; spf=pass smtp.mailfrom="{echoed}"; dkim=fail header.d=example.org']
        values.insert(chance.randrange(2), f"{name}; {noise(chance, pieces)}")
        with pytest.raises(Refused):
            check(*values)


@pytest.mark.parametrize("account", ["bot@example.com", "b.ot@gmail.com"])
@pytest.mark.parametrize("own_domain", [False, True])
def test_addresses_are_ours_a_senders_or_neither(account, own_domain):
    chance, owner, secret = seeded(), "owner@example.com", "s3cret-word"
    addressing = Addressing(account, (owner,), own_domain, secrets={owner: secret})
    pieces = ["bot", "BOT", "owner", "opus", "--", secret, secret.upper(), *"++.@ -é"]
    domains = ["example.com", "EXAMPLE.com", "gmail.com", "example.com.example.net", ""]
    for _ in range(CASES):
        address = f"{noise(chance, pieces, 6)}@{chance.choice(domains)}"
        alias = addressing.alias(address)
        assert canonical(canonical(address)) == canonical(address).strip(), address
        assert addressing.alias(address.upper()) == alias
        assert not addressing.person(address) or address.strip().lower() == owner, address
        assert alias is None or address.lower().endswith(account.partition("@")[2]), address
        assert not addressing.carries_secret(address, owner) or secret in address.lower()
        assert secret not in addressing.redact(address).lower()
    for alias in ("opus", "opus.app", "a-b_c"):
        written = addressing.address(alias, owner)
        assert addressing.alias(written) == alias and addressing.carries_secret(written, owner)


def search_key(chance, depth=0):
    """A random search, and the numbers of the mails from 1 to 8 that it finds."""
    every, shape = set(range(1, 9)), chance.randrange(7 if depth < 4 else 4)
    number, other = chance.randrange(1, 9), chance.randrange(1, 9)
    if shape < 4:
        return [
            (f"{number}:{other}", set(range(min(number, other), max(number, other) + 1))),
            (f"subject {{7+}}\r\nMAIL {number}.", {number}),
            (f'BODY "parity {number % 2}"', {n for n in every if n % 2 == number % 2}),
            ("UNSEEN", {n for n in every if n > 3}),
        ][shape]
    (left, these), (right, those) = (search_key(chance, depth + 1) for _ in range(2))
    return [
        (f"NOT ({left})", every - these),
        (f"OR {left} {right}", these | those),
        (f"({left} {right})", these & those),
    ][shape - 4]


def test_searches_agree_with_sets_however_the_command_is_cut(tmp_path):
    chance = seeded()
    with Office(tmp_path) as office:
        for n in range(1, 9):
            office.send(n, mail(f"mail {n}.", f"parity {n % 2}"), seen=n <= 3)
        client = office.imap()
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(CASES // 10):
            keys, expected = search_key(chance)
            command = f"t SEARCH {keys}\r\n".encode()
            cuts = sorted(chance.choices(range(len(command)), k=3))
            for start, end in pairwise([0, *cuts, None]):
                client.socket.sendall(command[start:end])
            found = re.match(rb"\* SEARCH(.*)\r\nt OK", client.until(b"t "))
            assert found and set(map(int, found[1].split())) == expected, keys


def test_noise_on_the_wire_harms_neither_server(local):
    chance = seeded()
    pieces = [b"t ", b"\r\n", b"\r\n", b"{1}", b"{3+}\r\n", b"{0+}\r\n", b"{99999999999}\r\n"]
    pieces += b"APPEND INBOX |UID |FETCH 1 |IDLE|DONE|SEARCH |AUTHENTICATE PLAIN|LOGIN ".split(b"|")
    pieces += b"EHLO a|AUTH |PLAIN |MAIL FROM:|RCPT TO:|<one@mailgate.internal>|DATA".split(b"|")
    pieces += [b" SIZE=", b"=?", *(bytes([byte]) for byte in b'\0\xff\n"\\(<>@:=*. 9')]
    login = b64encode(f"\0{local.owner}\0{PASSWORD}".encode())
    openings = [
        (local.imap_port, b"t AUTHENTICATE PLAIN %b\r\nt SELECT Drafts\r\nt " % login, b"t OK"),
        (local.smtp_port, b"EHLO a\r\nAUTH PLAIN %b\r\n" % login, b"235"),
    ]
    with local.start().smtp() as smtp:
        assert smtp.docmd("MAIL FROM:me@")[0] == 553
    for _ in range(CASES // 20):
        port, opening, welcome = chance.choice(openings)
        with socket.create_connection(("127.0.0.1", port), 60) as client:
            client.sendall(opening)
            with client.makefile("rb") as answers:
                assert any(line.startswith(welcome) for line in answers)
                client.sendall(sent := noise(chance, pieces, 60) + b"\r\n")
                client.shutdown(socket.SHUT_WR)
                with suppress(ConnectionResetError):
                    assert not re.search(rb"SERVERBUG|\n451 ", answers.read()), sent
    local.ledger.send()
    assert local.ledger.check()["answer"] == 1
