"""Seeded random mails, and inputs on which a quadratic reader would take far too long."""

import random
import time
from collections import Counter
from contextlib import suppress

import pytest

from mailgate.mail.model import Unreadable
from mailgate.mail.parse.head import read_head
from mailgate.mail.parse.read import read_mail
from mailgate.mail.quotes.history import unheld
from tests.reading.mails import FIELDS, WROTE, mail, mixed, quote, reply
from tests.reading.test_split import ATTRIBUTIONS, BANNERS, BLOCKS, PATCH, SESSION, UNKNOWN
from tests.rig.length import LONG

PIECES = [*ATTRIBUTIONS, *UNKNOWN, *BANNERS, *BLOCKS, PATCH, SESSION]
PIECES += ["", "", "```", "-- ", "Done.", "> Done."] * 12

SHRINK = 1 if LONG else 8


@pytest.fixture
def size():
    """Scales an input down for a short run, and the time allowed by the square of that."""
    began = time.process_time()
    yield lambda full: full // SHRINK
    assert time.process_time() - began < 180 / SHRINK**2


def letters(text):
    return Counter("".join(text.replace(">", "").split()))


@pytest.mark.parametrize("subject", ["Export", "Re: Export", "Fwd: Export"])
def test_every_line_lands_in_one_place_and_the_senders_reach_the_agent(subject):
    for seed in range(400 if LONG else 150):
        chance = random.Random(seed)
        theirs = [chance.choice(PIECES) for _ in range(chance.randrange(10))]
        pieces = [quote(piece) if chance.random() < 0.3 else piece for piece in theirs]
        typed = [f"{chance.choice(['', '  ', 'Note: ', 'On '])}word{n}x" for n in range(3)]
        for line in typed[1:]:
            pieces.insert(chance.randint(0, len(pieces)), line)
        read = read_mail(mail("\n".join([typed[0], *pieces]), subject))
        assert letters(read.text + read.forwarded + read.quoted) == letters(read.body), seed
        assert read.text.startswith(typed[0]), seed
        prompt = "\n".join([read.text, read.forwarded, unheld(read.quoted, theirs)])
        assert all(line in prompt for line in typed), seed


def test_damaged_mail_is_read_or_refused():
    whole = mixed(
        f"Content-Type: text/html; charset=utf-7\n\n<p>a&#1;<a href='x'>+2AA-</a>{WROTE}",
        "Content-Type: a/b; name*0*=utf-8''%00%ff\nContent-Transfer-Encoding: base64\n\ncG5n",
        "Content-Type: message/rfc822\n\nSubject: =?utf-16?b?ANg=?=\n\n\x1b$B",
        header='To: "a" (b) <c@d>\nDate: 5 Jan 2026 09:30 +0100\nReferences: <a@b>\n',
    )
    readable, count = 0, 2000 if LONG else 400
    for seed in range(count):
        chance, raw = random.Random(seed), bytearray(whole)
        for _ in range(chance.randint(1, 8)):
            place, source = chance.randrange(len(raw)), chance.randrange(len(whole))
            patch = chance.choice([chance.randbytes(1), b"", whole[source : source + 12]])
            raw[place : place + chance.randrange(4)] = patch
        with suppress(Unreadable):
            read = read_mail(bytes(raw))
            assert read.head == read_head(bytes(raw))
            names = [attachment.name for attachment in read.attachments]
            texts = [read.body, read.forwarded, read.head.subject, *names, *read.problems]
            assert b"\0" not in "".join(texts).encode(), seed
            readable += 1
    assert readable > count * 0.75


@pytest.mark.parametrize(
    "unit",
    [
        " ",
        ">",
        "-",
        "- ",
        "a@",
        "On 1 ",
        "<http://",
        "](",
        "[image:",
        "(http://a\n",
        "*a ",
        "`",
        "<br>",
        "\n",
        "> a\nb\n",
        "```\n",
        f"{WROTE}\n> a\n",
        f"> {WROTE}\n",
        "From: a@example.com\n",
        "----- a -----\n",
    ],
)
def test_repetitive_text(unit, size):
    body = "start\n" + unit * (size(200_000) // len(unit)) + "\nend"
    assert reply(body).text.startswith("start")
    assert unheld(body, [body.removesuffix("end")]).endswith("end")


@pytest.mark.parametrize(
    "unit",
    [
        "<",
        "<a ",
        '<a "',
        "<a x='<a '",
        "<b>",
        "</b>",
        "<sup>a",
        "<s>a",
        "<blockquote>a",
        "<ul><li>a",
        "&#1",
        "<!",
    ],
)
def test_repetitive_html(unit, size):
    body = "start" + unit * (size(300_000) // len(unit))
    assert reply(body, kind="text/html").text.startswith("start")


def test_stray_end_tags_below_deep_nesting(size):
    body = "<i>" * size(200_000) + "</b>" * size(200_000) + "end"
    assert reply(body, kind="text/html").text == "end"


@pytest.mark.parametrize("unit", ["(", '"', '\\"', "<", "=?a?q?", "a ", " ", ";a=", "a@", "\n "])
def test_repetitive_fields(unit):
    for name in ("From", "Subject", "References", "Content-Disposition", "Return-Path"):
        raw = f"{name}: a{unit * (150_000 // len(unit))}b\nDate: now\n\nbody"
        assert read_mail(raw.encode()).text == "body"


def test_many_mails_in_history(size):
    history = "\n".join(f"{FIELDS}\n\nnew mail number {n}" for n in range(size(5000)))
    assert unheld(history, (f"old mail number {n}" for n in range(size(20_000)))) == history
