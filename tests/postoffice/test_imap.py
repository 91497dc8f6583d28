import imaplib
import random
import re
from base64 import b64encode

import pytest

from mailgate.transports.local.imap import matches
from tests.postoffice.rig import OWNER, mail


def names(answer):
    return re.findall(r'"\." "(.*)"', answer.decode())


def test_an_ordinary_client_reads_its_mail(office):
    office.send("one")
    with imaplib.IMAP4("127.0.0.1", office.settings.imap_port) as client:
        client.authenticate("PLAIN", lambda _: f"\0{OWNER.upper()}\0{office.password}")
        assert client.select("inbox") == ("OK", [b"1"])
        assert client.fetch("1", "(RFC822)")[1][0][1] == mail("one")
        client.append("Sent", r"(\Seen)", '"05-Mar-2020 10:00:00 +0000"', mail("two"))
    (sent,) = office.files(".Sent")
    assert (sent.read_bytes(), sent.stat().st_mtime) == (mail("two"), 1583402400)
    assert [path.name[-4:] for path in (*office.files(), sent)] == [":2,S"] * 2


def test_only_a_plain_fetch_in_a_writable_folder_marks_as_read(office):
    office.send("one")
    client = office.imap()
    client.ok("FETCH 1 (BODY.PEEK[] RFC822.HEADER BODY)")
    client.ok("EXAMINE INBOX")
    client.ok("FETCH 1 BODY[]")
    assert b"t NO [READ-ONLY]" in client.ask(r"STORE 1 +FLAGS \Seen")
    client.ok("CLOSE")
    assert b"[UNSEEN 1]" in client.ok("SELECT INBOX")
    assert rb"FLAGS (\Seen) BODY[TEXT]" in client.ok("FETCH 1 BODY[TEXT]")


def test_idle_hears_of_deliveries_flags_and_withdrawals(office):
    client = office.imap()
    client.idle()
    office.send("working", seen=True)
    assert client.line() == b"* 1 EXISTS\r\n"
    office.send("answer")
    assert client.line() == b"* 2 EXISTS\r\n"
    office.run(office.transport.withdraw("<working@x>"))
    assert client.line() == b"* 1 EXPUNGE\r\n"
    office.imap().ok(r"STORE 1 +FLAGS.SILENT (\Flagged)")
    assert client.line() == b"* 1 FETCH (UID 2 FLAGS (\\Flagged))\r\n"
    client.socket.sendall(b"done\r\n")
    assert client.line().startswith(b"t OK")


def test_numbers_hold_until_the_client_may_be_told(office):
    for name in "abc":
        office.send(name)
    client, other = office.imap(), office.imap()
    other.ok("MOVE 1 Trash")
    assert client.ok("FETCH 1:2 UID") == b"* 2 FETCH (UID 2)\r\nt OK [EXPUNGEISSUED] Done\r\n"
    assert client.ok(r"STORE 1,3 +FLAGS \Seen").startswith(b"* 3 FETCH (UID 3")
    assert client.search("SEARCH ALL") == [2, 3]
    assert client.ok("NOOP") == b"* 1 EXPUNGE\r\nt OK Done\r\n"
    assert client.search("UID SEARCH 1") == [2]
    assert client.search("SEARCH UID 4000000000:*") == [2]


def test_copy_and_move_keep_bytes_flags_and_dates(office):
    client = office.imap()
    for name in "abc":
        answer = client.ok(r'APPEND INBOX (\Seen $Work) "05-Mar-2020 10:00:00 +0000"', mail(name))
    assert re.search(rb"\[APPENDUID \d+ 3\]", answer)
    what = "FETCH 1 (FLAGS INTERNALDATE RFC822.SIZE BODY.PEEK[])"
    before = client.ok(what)
    assert rb"FLAGS (\Seen $Work)" in before
    assert re.search(rb"\[COPYUID \d+ 1,3 1:2\]", client.ok("UID COPY 3,1 Archive"))
    assert b"t NO [TRYCREATE]" in client.ask("MOVE 1 Nowhere")
    moved = client.ok("UID MOVE 1:2 Trash")
    assert re.match(rb"\* OK \[COPYUID \d+ 1:2 1:2\].*\n\* 2 EXPUNGE\r\n\* 1 EXPUNGE", moved)
    assert [office.imap(name).ok(what) for name in ("Archive", "Trash")] == [before] * 2
    assert len(office.files()) == 1


def test_what_expunges_and_what_does_not(office):
    for name in "abcd":
        office.send(name)
    client = office.imap()
    assert client.ok(r"STORE 1:3 +FLAGS.SILENT (\Deleted)") == b"t OK Done\r\n"
    assert client.ok("UID EXPUNGE 2,4") == b"* 2 EXPUNGE\r\nt OK Done\r\n"
    client.ok("UNSELECT")
    assert b"* 3 EXISTS" in client.ok("SELECT INBOX")
    assert client.ok("CLOSE") == b"t OK Done\r\n"
    status = client.ok("STATUS INBOX (MESSAGES UNSEEN UIDNEXT)")
    assert b'"INBOX" (MESSAGES 1 UNSEEN 1 UIDNEXT 5)' in status


def test_keywords(office):
    office.send("one")
    client = office.imap()
    assert b"FLAGS ($Work))" in client.ok("STORE 1 FLAGS ($Work)")
    assert b"FLAGS ())" in client.ok("STORE 1 -FLAGS ($WORK other)")
    answer = client.ok(f"STORE 1 FLAGS ({' '.join(f'k{n}' for n in range(25))})")
    assert b"PERMANENTFLAGS" in answer
    assert b"\\*" not in answer
    assert b"t NO [LIMIT]" in client.ask("STORE 1 +FLAGS (more)")
    office.stop()
    office.start()
    assert office.imap().search("SEARCH KEYWORD K24 UNKEYWORD $Work") == [1]


def test_folders(office):
    client = office.imap(None)
    special = client.ok('LIST (SPECIAL-USE) "" * RETURN (SPECIAL-USE)')
    assert names(special) == ["Sent", "Drafts", "Archive", "Junk", "Trash"]
    assert rb'(\HasNoChildren \Trash) "." "Trash"' in special
    odd = "B&APw-ro.&ZeVnLA-&- more"
    client.ok(f'CREATE "{odd}"')
    assert b"t NO [ALREADYEXISTS]" in client.ask(f'CREATE "{odd}"')
    assert rb'(\HasChildren \Noselect) "." "B&APw-ro"' in client.ok('LIST "" %')
    assert names(client.ok('LIST "B&APw-ro." %')) == [odd]
    validity = re.search(rb"APPENDUID (\d+)", client.ok(f'APPEND "{odd}"', mail()))[1]
    client.ok(f'UNSUBSCRIBE "{odd}"')
    client.ok("RENAME B&APw-ro Work")
    new = odd.replace("B&APw-ro", "Work")
    assert new not in names(client.ok('LSUB "" *'))
    client.ok(f'SUBSCRIBE "{new}"')
    assert new in names(client.ok('LSUB "" *'))
    reader = office.imap(f'"{new}"')
    assert b"UIDVALIDITY " + validity in reader.selected
    client.ok(f'DELETE "{new}"')
    client.ok(f'CREATE "{new}"')
    assert int(re.search(rb"UID (\d+)", client.ok(f'APPEND "{new}"', mail()))[1]) > int(validity)
    assert reader.ok("NOOP") == b"* 1 EXPUNGE\r\nt OK Done\r\n"


def test_renaming_the_inbox_empties_it(office):
    office.send("one")
    assert b"* 1 EXPUNGE" in office.imap().ok("RENAME INBOX Old")
    assert (office.files(), len(office.files(".Old"))) == ([], 1)


def test_a_name_cannot_leave_the_maildir(office):
    client = office.imap(None)
    before = sorted(office.home.path.rglob("*"))
    for name in ['""', ".", "..", "./password", "a/b", "a..b", "&x", '"a\0b"', '"é"', "a" * 255]:
        for verb in ("CREATE", "SELECT", "DELETE", "SUBSCRIBE", "RENAME Drafts"):
            assert b"t NO" in client.ask(f"{verb} {name}"), (verb, name)
    for command in ("DELETE inbox", "DELETE Sent", "RENAME Trash Bin", "CREATE Inbox"):
        assert b"t NO" in client.ask(command)
    assert sorted(office.home.path.rglob("*")) == before


def test_patterns_agree_with_a_regex():
    chance = random.Random(2)
    for _ in range(3000):
        pattern = "".join(chance.choices("ab.*%", k=chance.randrange(1, 6)))
        name = "".join(chance.choices("ab.", k=chance.randrange(1, 6)))
        regex = pattern.replace(".", r"\.").replace("*", ".*").replace("%", "[^.]*")
        assert matches(pattern, name) == bool(re.fullmatch(regex, name)), (pattern, name)


def test_search(office):
    client = office.imap()
    client.ok(
        'APPEND INBOX (\\Seen) "05-Mar-2020 12:00:00 +0000"',
        b"Subject: =?iso-8859-1?q?Gr=FC=DFe?=\r\nDate: Mon, 1 Jan 2001 23:00:00 -0800\r\n"
        b"Content-Type: text/plain; charset=shift_jis\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        + b64encode("日本語の本文".encode("shift_jis")),
    )
    client.ok(
        "APPEND INBOX",
        b"From: customer@example.com\nDate: never\nContent-Type: multipart/mixed; boundary=b\n\n"
        b"--b\nContent-Transfer-Encoding: quoted-printable\n\nun caf=C3=A9 cr=\n=C3=A8me\nchaud\n"
        b"--b\nContent-Type: image/png; name=plan.png\n\npixels\n--b--\n",
    )
    for keys, found in {
        'CHARSET UTF-8 SUBJECT "GRÜSSE"': [1],
        'BODY "本語"': [1],
        'BODY "Café crème chaud"': [2],
        "BODY plan.png": [2],
        "BODY pixels": [],
        "BODY customer": [],
        "TEXT customer": [2],
        'HEADER from ""': [2],
        "NOT FROM example.com": [1],
        "OR SEEN (UNSEEN LARGER 100)": [1, 2],
        "SMALLER 100": [],
        "UNDELETED BEFORE 1-Jan-2021": [1],
        "SENTON 1-Jan-2001": [1],
        "SENTSINCE 2-Jan-2001": [2],
    }.items():
        assert client.search(f"SEARCH {keys}") == found, keys
    assert b"t BAD [BADCHARSET]" in client.ask("SEARCH CHARSET none ALL")


@pytest.mark.parametrize("seed", range(3))
def test_two_clients_end_up_with_the_same_picture(office, seed):
    chance = random.Random(seed)
    pictures = {office.imap(): [] for _ in range(2)}  # each mail's UID and flags, as it was told

    def tell(client, command):
        picture = pictures[client]
        for number, what, rest in re.findall(rb"\* (\d+) (\w+)(.*)", client.ok(command)):
            if what == b"EXISTS":
                assert int(number) >= len(picture)
                picture += [None] * (int(number) - len(picture))
            elif what == b"EXPUNGE":
                del picture[int(number) - 1]
            else:
                assert (picture[int(number) - 1] or rest).split()[1] == rest.split()[1]
                picture[int(number) - 1] = rest

    for step in range(60):
        office.send(step)
        client = chance.choice(list(pictures))
        n = chance.randrange(len(pictures[client]) + 1) + 1
        flag = chance.choice([r"\Seen", r"\Deleted", "$Work"])
        commands = [f"STORE {n} +FLAGS {flag}", f"STORE {n}:* -FLAGS {flag}", f"MOVE {n} Trash"]
        tell(
            client,
            chance.choice([*commands, "EXPUNGE", f"COPY {n} INBOX", "FETCH 1:* (UID FLAGS)"]),
        )
    truth = re.findall(rb"FETCH(.*)", office.imap().ok("FETCH 1:* (UID FLAGS)"))
    for client, picture in pictures.items():
        tell(client, "NOOP")
        assert any(picture)
        assert [told or real for told, real in zip(picture, truth, strict=True)] == truth
