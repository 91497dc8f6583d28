"""Edits to quoted history that change no word: indentation, spacing, link targets and cuts."""

import email.policy
import random
import textwrap
from urllib.parse import quote as percent_encoded

import pytest

from mailgate.mail.model import Address, Content, Link, Reply
from mailgate.mail.parse.alternatives import choose
from mailgate.mail.parse.htmltext import html_to_text
from mailgate.mail.parse.read import read_mail
from mailgate.mail.quotes.history import unheld
from mailgate.mail.render.compose import compose
from tests.reading.mails import FIELDS, WROTE, mixed, quote, reply

CODE = """def total(rows):
    for row in rows:
        if row.paid:
            count(row, "paid in full")
        log(row)
    return finish(rows)"""
GUIDE = "https://example.com/guide/v2"
ANSWER = f"""Back up the table first.

```
{CODE}
```

- Export
  - Compress
- Upload

```diff
+if late:
+    warn()
```

See [the guide]({GUIDE}), and edit setup.py by hand.

Then drop the table."""
EDITS = [
    ("        log(row)", "    log(row)"),
    ("        log(row)", "            log(row)"),
    ("    return finish", "return finish"),
    ("            count(", "          count("),
    (CODE, textwrap.indent(CODE, "    ")),
    ("in rows:\n        if", "in rows: if"),
    ("paid in full", "paid infull"),
    ("+    warn", "+warn"),
    ("+    warn", "+  warn"),
    ("  - Compress", "- Compress"),
    ("guide/v2", "guide/v3"),
    ("guide/v2", "guide"),
    ("Back up the table first.", ""),
    ("Then drop the table.", ""),
]


@pytest.fixture(scope="module")
def sent():
    """The plain text of our answer, which the thread holds, and its HTML."""
    opus, me = Address("opus@example.com"), Address("me@example.com")
    content = Content("answer", ANSWER, footer=("opus · 3 s",))
    mail = compose(Reply(content, opus, (me,), "Export", "<1@x>", "<2@x>"), max_size=10**6)
    html = email.message_from_bytes(mail.raw, policy=email.policy.default).get_body(["html"])
    return mail.plain, html.get_content().replace("\r\n", "\n")


def wrapped(text, width):
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.split("\n")))


def with_one_space_less(text):
    return "\n".join(line.removeprefix(" ") for line in text.split("\n"))


CLIENTS = {
    "marked": lambda text: f"{WROTE}\n{quote(text)}",
    "unmarked": lambda text: f"{'_' * 32}\n{FIELDS}\n\n{text}",
    "attribution in the quote": lambda text: quote(f"{WROTE}\n\n{text}"),
    "rewrapped": lambda text: f"{WROTE}\n{quote(wrapped(text, 30))}",
    "without our footer": lambda text: f"{WROTE}\n{quote(text.partition('opus · ')[0])}",
    "a space lost": lambda text: f"{WROTE}\n{quote(with_one_space_less(text))}",
    "no-break spaces": lambda text: f"{WROTE}\n{quote(text)}".replace("  ", "\xa0 "),
}


def passed_on(history, *held):
    read = reply(f"Use my version.\n\n{history}")
    assert read.text == "Use my version."
    return unheld(read.quoted, held)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("part", ["plain", "html"])
def test_only_an_edited_quote_is_passed_on(sent, client, part):
    text = sent[0] if part == "plain" else html_to_text(sent[1])
    assert passed_on(CLIENTS[client](text), sent[0]) == ""
    for old, new in EDITS:
        assert old in text
        assert passed_on(CLIENTS[client](text.replace(old, new)), sent[0]), (old, new)


def test_any_line_of_code_may_be_moved():
    for seed in range(300):
        chance = random.Random(seed)
        unit = chance.choice(["  ", "    ", "\t"])
        depths = [0, *(chance.randrange(4) for _ in range(chance.randint(1, 8)))]

        def code(depths=depths, unit=unit):
            return "\n".join(f"{unit * depth}step({n})" for n, depth in enumerate(depths))

        held = chance.choice([f"```\n{code()}\n```", code()])
        assert unheld(f"{WROTE}\n{quote(code().expandtabs(4))}", [held]) == "", seed
        row = chance.randrange(len(depths))
        depths[row] = chance.choice([depth for depth in range(4) if depth != depths[row]])
        assert unheld(f"{WROTE}\n{quote(code())}", [held]), seed


def test_an_earlier_quote_of_the_code_does_not_hide_an_edit(sent):
    history = CLIENTS["marked"](html_to_text(sent[1]))
    for old, new in EDITS:
        assert passed_on(history.replace(quote(old)[2:], quote(new)[2:]), f"Why?\n\n{history}"), old


@pytest.mark.parametrize(
    ("target", "is_edit"),
    [
        (GUIDE, False),
        ("https://example.com/guide/\n> v2", False),
        (f"https://links.example.net/?url={percent_encoded(GUIDE, safe='')}&data=05", False),
        (f"https://links.example.net/v3/__{GUIDE}__;!!a1$", False),
        ("http://setup.py/", True),
        (f"{GUIDE}1", True),
        (f"https://links.example.net/?url={percent_encoded(GUIDE + '1', safe='')}", True),
        ("https://example.org/guide/v2", True),
    ],
)
def test_targets_that_clients_rewrite(target, is_edit):
    held = f"See [the guide]({GUIDE}) and setup.py"
    history = f"{WROTE}\n> See the guide <{target}> and setup.py <http://setup.py/>"
    assert bool(unheld(history, [held])) == is_edit


@pytest.mark.parametrize("client", [each for each in CLIENTS if each != "rewrapped"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("log(row)", "log(\nrow)"),
        ("count(row, ", "count(row,\n                  "),
        ("finish(rows)", "finish(rows\n    )"),
        ("def total", "def\ntotal"),
    ],
)
def test_a_line_break_added_to_code(sent, client, old, new):
    for text in (sent[0], html_to_text(sent[1])):
        assert passed_on(CLIENTS[client](text.replace(old, new)), sent[0])


@pytest.mark.parametrize(
    ("code", "edited"),
    [
        ("cd build && rm -r cache", "cd build &&\nrm -r cache"),  # the mail's longest line
        ('{"a": 1}', '{\n"a": 1}'),
        ("run(() => {\n});", "run(() => {\n}\n);"),
        ("sort a > b", "sort a\n> b"),
    ],
)
def test_a_line_break_in_a_short_mail(code, edited):
    held = f"```\n{code}\n```"
    assert unheld(f"{WROTE}\n{quote(code)}", [held]) == ""
    assert unheld(f"{WROTE}\n{quote(edited)}", [held])
    assert unheld(f"{WROTE}\n{quote(edited)}", [f"Why?\n\n{WROTE}\n{quote(code)}"])


def test_only_a_break_that_wrapping_cannot_explain_is_an_edit():
    for seed in range(60):
        chance = random.Random(seed)
        words = [
            "a",
            "--force",
            "setup.py",
            "x=1;",
            "&&",
            "}",
            ">",
            "─────▶",
            f"#{' ' * 30}#",
            GUIDE,
            "z" * 80,
        ]
        lines = [" ".join(chance.choices(words, k=chance.randint(1, 30))) for _ in range(4)]
        code, width = "\n".join(["stop now; start", *lines]), chance.randint(68, 78)
        held = f"```\n{code}\n```"
        linked = code.replace("setup.py", "setup.py <http://setup.py>")
        lenient = (wrapped(each, width - 6) if each[width:] else each for each in code.split("\n"))
        twice = wrapped(wrapped(code, width), width - 2)
        for shown in (wrapped(code, width), wrapped(linked, width), "\n".join(lenient), twice):
            assert unheld(f"{WROTE}\n{quote(shown)}", [held]) == "", seed
            assert unheld(f"{WROTE}\n{quote(shown.replace('now; ', 'now;' + chr(10)))}", [held])


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    "shown",
    [
        "Keep [this]({0}) and drop [that]({1}).",
        "Keep this <{0}> and drop that<{1}>.",
        "Keep this <{0}> ({first}) and drop that <{1}> ({second}).",
    ],
)
def test_links_that_swap_places(client, shown):
    first, second = "https://example.com/a", "https://example.com/b"
    rest = f"\n\nSee {first} and {second}"
    held = f"Keep [this]({first}) and drop [that]({second}).{rest}"

    def is_edit(*targets, rest=rest):
        text = shown.format(*targets, first=first, second=second) + rest
        return bool(passed_on(CLIENTS[client](text), held))

    assert not is_edit(first, second, rest=f"\n\nSee {first} <{first}> and {second} <{second}>")
    assert is_edit(first, second, rest=f"\n\nSee {first} <{second}> and {second} <{first}>")
    assert is_edit(second, first)


def test_a_swap_that_only_the_html_shows_is_read_from_the_html():
    first, second = "https://example.com/a", "https://example.com/b"
    plain = f"> Keep {first} and drop {second}"
    swapped = f"> Keep {first} <{second}> and drop {second} <{first}>"
    assert choose(plain, swapped) == swapped
    assert choose(plain, f"> Keep {first} <{first}> and drop {second} <{second}>") == plain


def test_our_buttons_are_no_edit():
    opus, me = Address("opus@example.com"), Address("me@example.com")
    content = Content("approval", "Run it?", links=(Link("Yes", "yes"),), footer=("opus",))
    plain = compose(Reply(content, opus, (me,), "Export", "<1@x>", "<2@x>"), max_size=10**6).plain
    assert unheld(f"{WROTE}\n> Run it?\n> Yes <mailto:opus@example.com?body=yes>", [plain]) == ""


def test_an_edit_that_only_the_html_shows(sent):
    def read(html):
        shown = html_to_text(sent[1]).split("\n")
        flat = quote("\n".join(line.strip() for line in shown))
        rich = f"Mine.<div>{WROTE.replace('<', '&lt;')}</div><blockquote type=cite>{html}"
        parts = f"\nMine.\n\n{WROTE}\n{flat}", f"Content-Type: text/html\n\n{rich}"
        return unheld(read_mail(mixed(*parts, subtype="alternative", subject="Re: x")).quoted, sent)

    assert read(sent[1]) == ""
    assert ">     log(row)" in read(sent[1].replace("        log(row)", "    log(row)"))
    assert "example.org/new" in read(sent[1].replace(GUIDE, "https://example.org/new", 1))


def test_a_long_cut_from_the_middle():
    steps = [f"Step number {n} of the plan." for n in range(30)]
    history = f"{WROTE}\n" + quote("\n".join(steps[:2] + steps[-2:]))
    assert unheld(history, ["\n".join(steps)]) == history


def test_a_quote_above_the_words_keeps_its_edit_and_the_rest_is_left_out(sent):
    above, below = sent[0].replace("        log(row)", "    log(row)").split("- Export")
    read = reply(f"{WROTE}\n{quote(above)}\nUse my version.\n\n{quote('- Export' + below)}")
    assert ">     log(row)\n" in read.text
    assert read.quoted and unheld(read.quoted, sent[:1]) == ""


def test_the_passages_of_a_review_may_be_trimmed_but_not_edited(sent):
    passages = quote(f"{WROTE}\n{CODE}")
    assert unheld(passages, sent[:1]) == ""
    assert unheld(passages.replace("        log(row)", "    log(row)"), sent[:1])
