"""Emoji reactions as Gmail, Outlook and RFC 9078 send them, and mail that only looks like one."""

import random

import pytest

from mailgate.gateway.inbound.words import own_lines
from mailgate.mail.parse.reactions import is_reaction
from mailgate.mail.parse.read import read_mail
from tests.reading.mails import FIELDS, WROTE, mail, mixed, multipart

REPLY = {"subject": "Re: Export", "header": "In-Reply-To: <1@example.com>\n"}
GMAIL_TYPE = "text/vnd.google.email-reaction+json"
GMAIL_PART = f'Content-Type: {GMAIL_TYPE}\n\n{{"emoji": "👍", "version": 1}}'
GMAIL_LINK = "<https://www.google.com/gmail/about/?utm_campaign=emojireactionemail#app>"
RFC_PART = "Content-Disposition: reaction\n\n👍"
PICTURE = '<img alt="like" src="https://outlook-1.cdn.office.net/assets/reaction/like.png">'
HISTORY = f"{'_' * 32}\n{FIELDS}\n\nShall I merge?"


def reacts(read):
    return is_reaction(read, own_lines(read.text))


def gmail(line="Me reacted via Gmail", typed=""):
    plain = f"\n{typed}👍\n\n{line}\n{GMAIL_LINK}\n\n{WROTE}\n> Shall I merge?"
    html = f"Content-Type: text/html\n\n<p>{typed}👍</p><p>{line}</p>"
    return mixed(plain, GMAIL_PART, html, subtype="alternative", **REPLY)


def outlook_html(line="reacted to your message:", typed=""):
    fields = FIELDS.replace("<", "&lt;").replace("\n", "<br>")
    banner = f"<table><tr><td>{PICTURE}</td><td><b>Me</b> {line}</td></tr></table>"
    return f"<div>{typed}</div>{banner}<hr><div>{fields}</div><p>Shall I merge?</p>"


def outlook(line="reacted to your message:", typed=""):
    html = f"Content-Type: text/html\n\n{outlook_html(line, typed)}"
    return mixed(f"\n{typed}[like]  Me {line}\n{HISTORY}", html, subtype="alternative", **REPLY)


def standard(typed=""):
    return mixed(f"\n{typed}", RFC_PART, **REPLY)


REACTIONS = {
    "gmail": gmail(),
    "gmail in Japanese": gmail("Me さんが Gmail でリアクションしました"),
    "gmail's part alone": mail('{"emoji": "👍", "version": 1}', kind=GMAIL_TYPE, **REPLY),
    "outlook": outlook(),
    "outlook in French": outlook("a réagi à votre message :"),
    "outlook's html alone": mail(outlook_html(), kind="text/html", **REPLY),
    "outlook's text alone": mail(f"[heart] Me reacted to your message:\n{HISTORY}", **REPLY),
    "outlook, taken back": mail(f"[0] Me reacted to your message:\n{HISTORY}", **REPLY),
    "rfc 9078": standard(),
    "rfc 9078, one part": mail("1️⃣ ❤️", header="Content-Disposition: reaction\n"),
}
OTHERS = {
    "a typed emoji": mail("👍", **REPLY),
    "a typed tag": mail(f"[like] this one:\n{HISTORY}", **REPLY),
    "a typed sentence": mail(f"See how the parser reacted to your message:\n{HISTORY}", **REPLY),
    "Gmail's line, typed": mail("👍\n\nMe reacted via Gmail", **REPLY),
    "words in the reaction's part": mixed("Content-Disposition: reaction\n\n👍 merge", **REPLY),
    "a number beside it": standard("2"),
    "words about Gmail beside it": standard("Now do the same for Gmail"),
    "a file beside it": mixed(RFC_PART, "Content-Type: text/csv; name=a.csv\n\n1,2", **REPLY),
    "a sample as a file": mixed(f"Content-Disposition: attachment\n{GMAIL_PART}", **REPLY),
    "an attached reaction": mixed(f"Content-Type: message/rfc822\n\nSubject: x\n{GMAIL_PART}"),
    "a reply to a reaction": mail(
        f"Do this:<blockquote type=cite>{outlook_html()}</blockquote>", kind="text/html", **REPLY
    ),
    "an alternative with words": mail(
        multipart("\nMerge it", GMAIL_PART), kind="multipart/alternative; boundary=b", **REPLY
    ),
}


@pytest.mark.parametrize("name", REACTIONS)
def test_a_reaction_is_known(name):
    assert reacts(read_mail(REACTIONS[name]))


@pytest.mark.parametrize("name", OTHERS)
def test_other_mail_is_no_reaction(name):
    assert not reacts(read_mail(OTHERS[name]))


def test_typed_words_beside_a_reaction_are_read():
    words = ["yes", "no", "2", "Gmail", "reacted", "[like]", "はい", "/stop", "message:", "?"]
    for seed in range(300):
        chance = random.Random(seed)
        typed = " ".join(chance.choices(words, k=chance.randint(1, 5)))
        read = read_mail(chance.choice([gmail, outlook, standard])(typed=f"{typed}\n"))
        assert not reacts(read) and typed in read.text, seed
