"""SORT and THREAD (RFC 5256), mostly against a real Dovecot that holds the same mails."""

import random

import pytest

from tests.postoffice.rig import mail
from tests.postoffice.test_dovecot import connect
from tests.rig.provider import Provider

SUBJECTS = ["a", "B", "_", "", "[x]", "=?utf-8?q?=C3=A4?=", "Ä", "日本", "b  (a)", "[Fwd: b]", "re"]
PREFIXES = ["", "", "", "Re: ", "RE[2]: ", "[list] ", "[list] Fwd: re:", "fw : ", "AW: "]
PEOPLE = ["a@z.org", "Zed <B@a.org>", "c@a.org (Al), a@a.org", "team: z@a.org;", "<@r:d@a.org>"]
QUESTIONS = [
    *(
        f"SORT ({reverse}{key}) UTF-8 ALL"
        for key in ("ARRIVAL", "CC", "DATE", "FROM", "SIZE", "SUBJECT", "TO")
        for reverse in ("", "REVERSE ")
    ),
    "uid sort (subject reverse date from) us-ascii 3:*",
    'SORT (DATE) "UTF-8" SUBJECT nothing',
    "THREAD ORDEREDSUBJECT UTF-8 ALL",
    "THREAD REFERENCES UTF-8 ALL",
    "UID THREAD REFERENCES UTF-8 ALL",
    "THREAD REFERENCES UTF-8 NOT FROM Zed",
]


@pytest.fixture(scope="module")
def dovecot():
    with Provider() as provider:
        yield (client := connect(provider))
        client.close()


def generate(chance):
    """A mail among few ids, so that there are gaps, loops and ids used twice."""

    def ids(most):
        return " ".join(f"<{n}@x>" for n in chance.sample(range(40), chance.randint(1, most)))

    fields = {
        "Message-ID": ids(1),
        "References": ids(3) if chance.random() < 0.5 else "",
        "In-Reply-To": ids(2) if chance.random() < 0.3 else "",
        "Subject": chance.choice(PREFIXES)
        + chance.choice(SUBJECTS)
        + chance.choice(["", " (fwd)"]),
        "Date": f"{chance.randint(1, 5)} Mar 2020 10:00 {chance.choice(['+0000', '-0900', 'EST'])}",
    } | {name: chance.choice(PEOPLE) for name in ("From", "To", "Cc")}
    lines = [f"{name}: {text}\r\n" for name, text in fields.items() if chance.random() < 0.9]
    return f"{''.join(lines)}\r\nText\r\n".encode()


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.wide) for n in range(4, 40))]
)
def test_sort_and_thread_answer_as_dovecot_does(office, dovecot, seed):
    chance, clients = random.Random(seed), (office.imap(), dovecot)
    mails = [(generate(chance), chance.randint(1, 5)) for _ in range(25)]
    for client in clients:
        client.ok(f"CREATE seed{seed}")
        for raw, day in mails:
            client.ok(f'APPEND seed{seed} "0{day}-Mar-2020 12:00:00 +0000"', raw)
        client.ok(f"SELECT seed{seed}")
        client.ok(r"STORE 1 +FLAGS \Deleted")  # so that UIDs are not sequence numbers
        client.ok("EXPUNGE")
    for question in QUESTIONS:
        ours, theirs = (client.ok(question).splitlines()[0] for client in clients)
        assert ours == theirs, question


def test_a_thread_can_be_deeper_than_pythons_stack(office):
    client = office.imap()
    for n in range(1, 1201):
        raw = f"Message-ID: <{n}@x>\r\nIn-Reply-To: <{n - 1}@x>\r\n\r\n"
        (office.home.maildir / "new" / f"{n:04}").write_text(raw)
    chain = " ".join(map(str, range(1, 1201)))
    assert f"* THREAD ({chain})\r\n".encode() in client.ok("THREAD REFERENCES UTF-8 ALL")


def test_quotes_in_an_id_make_no_difference(office):
    office.send("one", b'Message-ID: <"a.b"@x>\r\n' + mail("one"))
    office.send("two", b"References: <a.b@x>\r\nDate: 1 Jan 99999999999 1:00\r\n" + mail("two"))
    assert b"* THREAD (1 2)\r\n" in office.imap().ok("THREAD REFERENCES UTF-8 ALL")


@pytest.mark.parametrize("command", ["SORT (DATE)", "THREAD REFERENCES"])
def test_sequence_numbers_hold_until_the_answer_is_sent(office, command):
    office.send("one")
    office.send("two")
    client = office.imap()
    office.run(office.transport.withdraw("<one@x>"))
    answer = client.ok(f"{command} UTF-8 ALL")
    assert answer.splitlines()[:-1] in ([b"* SORT 2"], [b"* THREAD (2)"])
    assert b"* 1 EXPUNGE" in client.ok(f"UID {command} UTF-8 ALL")


def test_wrong_arguments_are_named(office):
    client = office.imap()
    assert b"SORT SPECIAL-USE THREAD=ORDEREDSUBJECT THREAD=REFERENCES" in client.greeting
    assert client.ok("THREAD REFERENCES UTF-8 ALL").startswith(b"* THREAD\r\n")
    for criteria in ("()", "(REVERSE)", "(COLOUR)", "DATE"):
        assert b"t BAD SORT takes" in client.ask(f"SORT {criteria} UTF-8 ALL")
    assert b"t BAD THREAD takes" in client.ask("THREAD REFS UTF-8 ALL")
    assert b"[BADCHARSET]" in client.ask("SORT (DATE) none ALL")
    for command in ("SORT", "SORT (DATE) UTF-8", "THREAD REFERENCES"):
        assert b"t BAD Cannot read" in client.ask(command)
