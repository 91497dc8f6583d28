"""What counts as a command, a verdict or a named host."""

import random

import pytest

from mailgate.gateway.inbound import words
from mailgate.gateway.inbound.commands import COMMANDS
from mailgate.gateway.inbound.words import Vocabulary, Words

SYNTAX = {name: command.argument for name, command in COMMANDS.items()}
TOKEN = "[request 0123456789abcdef0123]"
VERDICTS = {
    "yes": (
        *("Yes.", "ＹＥＳ！", "y", "ok", "OK!", "Yes please", "go ahead", "approve", "Yes 👍"),
        *(
            "Yes, go ahead. Thanks",
            "please do",
            "はい、",
            "はい、お願いします。",
            "OKです",
            "Ja bitte",
        ),
        *(f"yes  {TOKEN}", f"yes {TOKEN} Sent from my iPhone", "@coder yes"),
        *("Yes, go ahead and run it", "Yes, that's fine", "Sure thing", "Ok 🙂", "Hi,\n\nYes"),
    ),
    "always": ("> asked\n\n  always \n", "Yes, always"),
    "no": ("No\nbut thanks", "no thanks", "いいえ"),
    None: (
        *("yes?", "yes, on staging", "ok but wait", "go away", "thanks", "please", "yes no", "👍"),
        *("do not", "not ok", "> yes", "-- \nyes", "yesterday", f"yes, later {TOKEN}"),
    ),
}


def read(text, *earlier, name="The Owner"):
    return Words(text, Vocabulary(SYNTAX, name, [(each, False) for each in earlier]))


@pytest.mark.parametrize(("text", "verdict"), [(t, v) for v in VERDICTS for t in VERDICTS[v]])
def test_verdicts(text, verdict):
    assert words.verdict(read(text).first) == verdict


def besides(reply, *earlier):
    own = read(reply, *earlier)
    return own.habits.unexplained(words.typed_lines(own.below_banner)[1:])


@pytest.mark.parametrize(
    "below",
    [
        "Sent from my iPhone",
        "iPhoneから送信",
        "The Owner",
        "-owner",
        "Thanks,\nOwner",
        "Sent from my Samsung Galaxy smartphone.",
        "-- \nOwner",
        TOKEN,
    ],
)
def test_stock_lines_and_the_name_are_not_typed_for_one_mail(below):
    assert besides(f"yes\n\n{below}") == []


@pytest.mark.parametrize(
    "line", ["Use Staging", "https://example.org/first", "Tomorrow", "先备份数据库", "👎", "Owner?"]
)
@pytest.mark.parametrize("dashes", ["", "-- \n"])
def test_any_other_line_is(line, dashes):
    assert besides(f"yes\n{dashes}{line}", "Hello\nThe Owner", line) == [line]


@pytest.mark.parametrize(
    ("reply", "earlier"),
    [
        ("ok\nNot yet, wait.", "Hi,\n\nNot yet, wait."),
        ("yes\nnot production", "Deploy to staging,\nnot production"),
        ("Do not run this.\nok", "Do not run this.\nOnly explain it."),
        ("yes\nSent from my phone, do not run yet", "Hello"),
    ],
)
def test_one_earlier_mails_message_makes_no_signature_or_banner(reply, earlier):
    assert besides(reply, earlier, "Deploy it") == reply.split("\n")[1:]


def test_lines_that_earlier_mail_carries_are_a_signature_or_a_banner():
    banner, signature = (
        "CAUTION: external mail\nThink before you click",
        "Tools\nno calls after six",
    )
    earlier = [f"{banner}\n\n{task}\n\n{signature}" for task in ("Deploy it", "Use staging")]
    assert besides(f"{banner}\n\nyes\n{signature.upper()}", *earlier) == []
    assert besides(f"{banner}\nyes\nUse staging\n{signature}", *earlier) == ["Use staging"]
    vocabulary = Vocabulary(SYNTAX, "", [("continue\nOwner", False), ("Fix this\nOwner", True)])
    for text in ("continue\nOwner", "Fix this\n/stop"):
        assert Words(text, vocabulary).below_banner == text


@pytest.mark.parametrize(
    ("text", "is_note"),
    [
        ("Ann Lee\nExample Ltd\n\nThis mail is confidential.", False),
        ("Best regards\nA. L.\nExample Ltd", False),
        ("Thanks,\nAnnie\n+1 555 0100", False),
        ("Thanks!\n\nAnn\nExample Ltd", False),
        ("Ann Lee | Example Ltd", False),
        ("Ann Lee\nNew Ltd\nTools", False),
        ("Fix this.\n\nAnn Lee\nExample Ltd", True),
        ("Thanks!\nPlease fix this.\nAnn", True),
        ("Thanks, please fix this", True),
        ("Ann, my colleague, needs this fixed", True),
        ("Ann Lee\nExample Ltd\n\nP.S. Fix this.", True),
        ("Ann Lee\nTools\n\nFix this.", True),
    ],
)
def test_words_that_open_with_a_signature_are_no_note_to_a_forward(text, is_note):
    vocabulary = Vocabulary(SYNTAX, "Ann Lee", [("Deploy it\n\nAnn Lee\nTools", False)])
    assert bool(Words(text, vocabulary, forwards=True).lines) == is_note
    assert Words(text, vocabulary).lines


def test_no_text_breaks_the_reading_or_loses_a_word():
    rng = random.Random(1)
    pieces = ("yes", "/stop", "\n", "\r\n", "> ", "-- ", TOKEN, "CAUTION", " ", "\u2028", "@a", "2")
    for _ in range(2000):
        text, *earlier = ("".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(4))
        marked = read(text, *earlier).below_banner
        assert marked.replace("> ", "") == text.replace("> ", "")
        first = read(text).first
        if words.verdict(first) or words.command(first, SYNTAX):
            assert read(marked).first == first


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("/STOP now please", ("/stop", "now")),
        ("@opus: /status?", ("/status", "")),
        ("/merge these two functions", None),
        ("/stopwatch", None),
        ("/Undo  force", ("/undo", "force")),
        ("/undo the rename", None),
        ("Please\n/merge", None),
    ],
)
def test_commands(text, command):
    assert words.command(read(text).first, SYNTAX) == command


def test_only_hosts_that_the_sender_typed_count():
    text = "See https://Docs.Example.org/a, example.com. setup.sh me@example.net\n> quoted.org"
    assert read(text).hosts == ["docs.example.org", "example.com"]
