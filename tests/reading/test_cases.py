"""One file for each kind of mail that was once misread, and others of the same kinds.

`cases/report.msg` was written with the aspose-email-foss package, not with Outlook.
"""

import json
import random
from io import BytesIO
from pathlib import Path

import pytest

from mailgate.mail.model import Unreadable
from mailgate.mail.parse.read import read_mail
from mailgate.mail.parse.saved import mails_in
from tests.reading.mails import FIELDS, WROTE, mail, mixed, multipart
from tests.reading.test_inspect import run

CASES = Path(__file__).with_name("cases")
BASKET = "Please add a test for the empty basket."
TEXT = 'Please fix the "parser" test, it\'s failing.\nFrom now on run it twice.'


def records(*arguments, **options):
    result = run("--json", *arguments, **options)
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "placeholder.eml": {
            "text": "Please rename load_cfg to load_config everywhere and run the tests."
        },
        "fwd-prefix.eml": {"text": "", "quoted": ""},
        "history.eml": {"text": "Go ahead with the second plan."},
        "smime-opaque.eml": {"text": BASKET, "attachments": []},
        "winmail.eml": {"text": BASKET, "attachments": []},
        "charset-guess.eml": {"subject": "登录错误"},
        "charset-header.eml": {"subject": "登录错误", "text": "请检查登录页面。"},
        "folded-word.eml": {"subject": "Größe der Datei"},
        "uuencode.eml": {"text": "", "attachments": ["errors.csv"]},
        "ooo.eml": {"automatic": True},
        "inspect-name.eml": {"attachments": ["app.log"]},
        "junk-line.eml": {"text": "Please run the tests."},
        "apple.emlx": {"text": TEXT},
        "report.msg": {
            "subject": "Größe der Datei",
            "text": "The export stops at 2 GB. 確認してください。",
            "forwarded": "Subject: Erste Meldung\n\nDie erste Meldung.",
            "attachments": ["errors.csv"],
        },
    }.items(),
)
def test_cases(name, expected):
    (record,) = records(CASES / name)
    assert {key: record[key] for key in expected} == expected


@pytest.mark.parametrize("arguments", [(), ("-",)])
def test_an_mbox_on_standard_input(arguments):
    found = records(*arguments, input=(CASES / "two.mbox").read_bytes())
    assert [each["text"] for each in found] == ["Look into this please.", TEXT]


def test_one_bad_mail_of_an_mbox_costs_only_itself():
    line = b"From me Mon Jan  5 09:30:00 2026\n"
    result = run("--json", input=line.join([b"", mail("a\n\n"), b"No: mail\n\n", mail("b")]))
    assert [json.loads(each)["text"] for each in result.stdout.splitlines()] == ["a", "b"]
    assert result.exit_code == 1 and "mail 2: this is not a mail" in result.stderr


@pytest.mark.parametrize(
    "raw", [mail("é").decode().encode("utf-16"), b"Saved by me\n \n" + mail("é")], ids=range(2)
)
def test_saved_with_an_editor(raw):
    assert records(input=raw)[0]["text"] == "é"


def test_damaged_files_are_read_or_refused():
    files = [(CASES / name).read_bytes() for name in ("two.mbox", "apple.emlx", "uuencode.eml")]
    readable = 0
    for seed in range(150):
        chance = random.Random(seed)
        raw = bytearray(whole := chance.choice(files))
        for _ in range(3):
            place, source = chance.randrange(len(raw)), chance.randrange(len(whole))
            raw[place : place + chance.randrange(9)] = whole[source : source + chance.randrange(40)]
        try:
            readable += bool([read_mail(each) for each in mails_in(BytesIO(raw))])
        except Unreadable as error:
            assert "not a mail" in str(error), seed
    assert readable > 120


def alternative(plain, html):
    return f"Content-Type: text/plain; charset=utf-8\n\n{plain}", (
        f"Content-Type: text/html; charset=utf-8\n\n{html}"
    )


LEGAL = "This mail is meant only for the person that it is addressed to, and for nobody else."


@pytest.mark.parametrize(
    ("plain", "html", "start"),
    [
        ("Bitte HTML-Ansicht aktivieren.", "Go", "Go"),
        ("このメールはHTML形式です。", "ログを確認してください。", "ログ"),
        (f"View this mail in a browser.\n\n{LEGAL}", f"<p>Rename it<p>{LEGAL}", "Rename it"),
        ("Hello,", "<p>Hello,<p>rename the function everywhere", "Hello,\n\nrename"),
        ("*ログを確認\nしてください*", "ログを確認してください", "*ログ"),
        ("*Go* [cid:a@b]\n\nAnn Lee", "Go <img src=cid:a@b><p>Ann Lee<p>CEO", "*Go*"),
        (f"{LEGAL}\n" * 9, "<p>Use plain text.", LEGAL),
    ],
    ids=range(7),
)
def test_a_placeholder_never_hides_the_html(plain, html, start):
    parts = alternative(plain, html)
    assert read_mail(mixed(*parts, subtype="alternative")).text.startswith(start)
    inner = "Content-Type: multipart/alternative; boundary=c\n\n" + multipart(*parts, boundary="c")
    assert read_mail(mixed(f"Content-Type: message/rfc822\n\n{inner}")).forwarded.startswith(start)


@pytest.mark.parametrize(
    ("subject", "to", "is_forward"),
    [
        ("Pārs.: Export", "opus@example.com", True),
        ("Look at this", "opus@example.com", True),
        ("Atb.: Export", "opus@example.com, customer@example.com", False),
        ("Re: Export", "opus@example.com", False),
    ],
)
def test_a_forward_is_known_by_its_structure(subject, to, is_forward):
    header = f"To: {to}\nIn-Reply-To: <1@example.com>\n"
    read = read_mail(mail(f"Why?\n\n{FIELDS}\n\nIt fails.", subject, header=header))
    assert (read.text, read.is_forward) == ("Why?", is_forward)
    assert "It fails." in (read.forwarded if is_forward else read.quoted)


@pytest.mark.parametrize("prefix", ["Automaattinen vastaus", "Автоматический ответ", "자동 회신"])
def test_out_of_office(prefix):
    assert read_mail(mail("", f"{prefix}: Export")).head.automatic
    assert not read_mail(mail("", f"Fwd: {prefix}: Export")).head.automatic


def test_raw_bytes_in_a_header_have_the_charset_of_the_text():
    parts = "Content-Type: text/plain; charset=koi8-r\n\nДа", "Content-Type: a/b; name=Да.txt\n\nx"
    read = read_mail(mixed(*parts, subject="Да").decode().encode("koi8-r"))
    assert (read.head.subject, read.attachments[0].name, read.problems) == ("Да", "Да.txt", ())


@pytest.mark.parametrize(
    ("raw", "problem"),
    [
        (mail("Да".encode("koi8-r"), kind="text/plain"), "mail's charset is uncertain"),
        (mail("Ошибка".encode("cp1251"), kind="text/plain; charset=latin1"), "uncertain"),
        (b"Subject: \xe4\xc1\n\nx", "subject's charset is uncertain"),
        (mail("x", "=?utf-8?q?Gr=F6=DFe?="), "subject could not be decoded"),
        (mail("x", "=?utf-8?b?A?="), "subject could not be decoded"),
    ],
    ids=range(5),
)
def test_doubtful_text_is_reported(raw, problem):
    assert [problem in each for each in read_mail(raw).problems] == [True]


def test_uuencode():
    block = "begin 644 a.txt\n#86)C\n`\nend"
    read = read_mail(
        mail(f"One\n{block}\nbegin-base64 600 b\nYWJj\n====\nTwo".replace("\n", "\r\n"))
    )
    assert read.text.split() == ["One", "Two"]
    assert [(each.name, each.data) for each in read.attachments] == [
        ("a.txt", b"abc"),
        ("b", b"abc"),
    ]
    for text in (f"```\n{block}\n```", block.removesuffix("\nend")):
        assert read_mail(mail(text)).text == text


def test_a_patch_quotes_nothing():
    body = f"Fix it\n\n{WROTE}\n> a\n---\ndiff --git a/a b/a\n+\xa0"
    read = read_mail(mail(body, "[PATCH v2 2/3] a: fix it"))
    assert (read.text, read.quoted) == (read.body, "")
    assert read.attachments[0].name == "0002-a-fix-it.patch"
    assert read.attachments[0].data.endswith(body.encode())
    others = read_mail(mail(f"From: Pat <pat@example.com>\n\n{body}", "[PATCH] a"))
    assert (others.text, others.forwarded) == ("", others.body)


@pytest.mark.parametrize("name", ["two.mbox", "apple.emlx"])
def test_saved_with_carriage_returns_alone(name):
    raw = (CASES / name).read_bytes().replace(b"\r\n", b"\n")
    assert records(input=raw.replace(b"\n", b"\r")) == records(input=raw)
