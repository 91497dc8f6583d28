"""Words typed into a quote that has no marks."""

import random
from email import message_from_bytes, policy

import pytest

from mailgate.mail.model import Address, Content, Link, Rendered, Reply, Verbatim, commands
from mailgate.mail.parse.htmltext import html_to_text
from mailgate.mail.parse.read import read_mail
from mailgate.mail.quotes.inline import inline_answers
from mailgate.mail.render.compose import compose
from tests.reading.mails import FIELDS
from tests.reading.test_history import ANSWER, RENDERED, wrapped

HELD = "Shall I drop the old table? It has 12 rows.\n\nNow the rest:\n\n- the index\n- the view"
FOOTER = "\n\n-- \nopus · 3 s"


def typed(quote, held=HELD):
    answers = inline_answers(f"{'_' * 32}\n{FIELDS}\n\n{quote}", held)
    return answers and [line for line in answers.text.split("\n") if line[:1] not in ("", ">")]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("rows.", "rows.\n[Ann] No, keep it.", ["[Ann] No, keep it."]),
        ("rows.", "rows.\nNo", ["No"]),
        ("table?", "table? No, keep it.", ["No, keep it."]),
        ("table? ", "table?\nNot yet\n", ["Not yet"]),
        ("the index", "the index --> keep", ["--> keep"]),
        ("the view", "the view\nいいえ。残して。", ["いいえ。残して。"]),
        (HELD[HELD.index("\n") :], "\nKeep it.", ["Keep it."]),
        ("old table", "new table", None),
        ("12", "13", None),
        ("Now the rest:\n\n- the index\n", "", None),
        ("rows.", "rows.", None),
        (HELD, "Another mail altogether.\nDelete everything.", None),
    ],
    ids=range(12),
)
def test_what_was_typed(old, new, words):
    assert typed(HELD.replace(old, new)) == words


def test_what_servers_add_and_older_mails_stay_material():
    quote = HELD.replace("rows.", "rows.\nKeep it.") + FOOTER
    history = f"{FIELDS}\n\nACHTUNG: extern\n{quote}\nAcme GmbH, Köln\n{FIELDS}\n\nOlder."
    answers = inline_answers(history, HELD + FOOTER)
    assert answers.text.strip() == "> Shall I drop the old table? It has 12 rows.\nKeep it."
    assert all(each in answers.quoted for each in ("ACHTUNG", "Acme", "Older."))


@pytest.mark.parametrize("shown", [ANSWER, RENDERED, wrapped(RENDERED, 45)], ids=range(3))
def test_answers_at_random_places(shown):
    for seed in range(25):
        chance, lines = random.Random(seed), shown.strip().split("\n")
        words = [
            chance.choice(["No", "Why that?", "[Ann] Keep it. Really.", "はい"]) for _ in "abc"
        ]
        places = sorted(chance.sample(range(1, len(lines) + 1), 3))
        for place, line in reversed(list(zip(places, words, strict=True))):
            lines.insert(place, line)
        assert typed("\n".join(lines), ANSWER) == words, seed


@pytest.mark.parametrize("subtype", ["plain", "html"])
@pytest.mark.parametrize("repeats", [1, pytest.param(3000, marks=pytest.mark.wide)])
def test_nothing_of_our_own_layout_looks_typed(subtype, repeats):
    blocks = Rendered("plan.md", ANSWER), Verbatim("Log", "a && b is the command\n" * repeats, "sh")
    content = Content("answer", HELD, blocks, (Link("Yes", "yes"), *commands("/diff")), ("opus",))
    opus, me = Address("opus@example.com"), Address("me@example.com")
    raw = compose(Reply(content, opus, (me,), "Export", "<1@x>", "<2@x>"), max_size=10**6).raw
    shown = message_from_bytes(raw, policy=policy.default).get_body([subtype]).get_content()
    shown = html_to_text(shown) if subtype == "html" else shown.replace("\r\n", "\n")
    held = read_mail(raw).body
    assert typed(shown, held) is None
    assert typed(shown.replace("rows.", "rows.\nKeep it.", 1), held) == ["Keep it."]
