"""Comments typed under quoted passages find their place, and never a wrong one."""

import json
import random
import subprocess
import textwrap

import pytest
from bs4 import BeautifulSoup

from mailgate.review.anchors import anchor, in_diff, quotable, resolve
from mailgate.review.comments import Comment, comments
from tests.rig.length import long, seeds
from tests.rig.parts import program

PLAN = """\
# Plan

We ship the importer first, because every other part of the product waits for its data.

- Parse `a_b*c` files
- Check totals

> A quotation that runs
> over two lines.

See the appendix.

Then the exporter follows.

See the appendix.
"""


def quote(text, prefix="> "):
    return "".join(prefix + line + "\n" for line in text.splitlines())


def under(document, words, nth=0):
    """The comment typed under a line, with the whole mail left quoted."""
    lines = document.splitlines()
    at = [n for n, line in enumerate(lines) if words in line][nth] + 1
    above, below = "\n".join(["plan.md", "```", *lines[:at]]), "\n".join([*lines[at:], "```"])
    (comment,) = comments(f"{quote(above)}\nWhy?\n\n{quote(below)}")
    return comment


def place(made, document, html=False):
    found = resolve(json.loads(json.dumps(made)), document, html=html)
    return (found["line"], found["end_line"]) if found["state"] == "attached" else None


@pytest.mark.parametrize(
    "attribution",
    [
        "On Thu, Dec 31, 2026 at 9:14 AM opus <opus@example.com> wrote:",
        "On Thu, Dec 31, 2026 at 9:14 AM opus <\nopus@example.com> wrote:",
        "On 12/31/26 09:14, opus wrote:",
        "Am 31.12.2026 um 09:14 schrieb opus:",
        "2026年12月31日(木) 9:14 opus <opus@example.com>:",
        "Op 31 dec 2026 om 09:14 heeft opus het volgende geschreven:",
        "opus wrote:",
    ],
)
@pytest.mark.parametrize(
    "signature", ["", "-- \nMe\nExample Ltd", "Sent from my iPhone", "Von meinem iPhone gesendet"]
)
def test_attribution_and_signature_are_no_comments(attribution, signature):
    text = f"Good.\n{attribution}\n> one\n>\n> two\n> more\n\nWhy?\n\n> three\n\n{signature}"
    assert [(c.quote, c.text) for c in comments(text)] == [("", "Good."), ("two\nmore", "Why?")]


@pytest.mark.parametrize("words", ["See line 12:", "As you wrote:", "By 2027, at 10:30 do this:"])
def test_words_that_introduce_a_quote_are_kept(words):
    assert comments(f"{words}\n> one")[0].text == words


@pytest.mark.parametrize("line", ["Von meinem iPhone gesendet", "Envoyé de mon iPhone"])
def test_a_clients_own_line_is_no_comment_in_any_language(line):
    text = f"{line}\n\nopus wrote:\n> one\n\nWhy?\n\n{line}"
    assert [(c.quote, c.text) for c in comments(text)] == [("one", "Why?")]


@pytest.mark.parametrize("words", ["[image: shot.png]", "Try:\n~~~\nf()\n~~~"])
def test_a_picture_or_a_fence_may_end_the_last_comment(words):
    assert [c.text for c in comments(f"> one\n{words}")] == [words]


def test_dashes_between_quotes_are_no_signature():
    assert comments("> one\nThis\n--\nand that\n> two")[0].text == "This\n--\nand that"


def test_code_in_a_comment_is_neither_quote_nor_signature():
    words = "Try:\n```\n>>> f()\n--\n1\n```"
    assert [c.text for c in comments(f"> one\n{words}\n> two")] == [words]


@pytest.mark.parametrize(
    ("words", "nth", "lines"),
    [
        ("# Plan", 0, (1, 1)),
        ("Parse", 0, (5, 5)),
        ("Check", 0, (6, 6)),
        ("over two", 0, (8, 9)),
        ("appendix", 0, (11, 11)),
        ("appendix", 1, (15, 15)),
    ],
)
def test_the_passage_is_what_stands_just_above(words, nth, lines):
    for document in (PLAN, "\ufeff" + PLAN.replace("\n", "\r\n")):
        assert place(anchor(document, under(PLAN, words, nth), html=False), document) == lines


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("> > [...]\n> > every other\n> part", "every other part"),
        ("> ```\n> - Parse a\\_b\\*c files\n> ```", "- Parse `a_b*c` files"),
        ("> plan.md\n> # Plan", "# Plan"),
    ],
)
def test_trimmed_and_converted_quotes(typed, found):
    assert anchor(PLAN, comments(f"{typed}\nWhy?")[0], html=False)["quote"] == found


@pytest.mark.parametrize(
    ("words", "reason"), [("Please review.", "missing"), ("See the appendix.", "ambiguous")]
)
def test_a_quote_without_one_place_says_why(words, reason):
    made = anchor(PLAN, Comment(words, "Why?", before="unrelated follows?."), html=False)
    assert made == {"kind": "unplaced", "quote": words, "reason": reason}
    assert place(made, PLAN + "\nPlease review.") is None


def test_words_above_any_quote_are_about_the_file():
    made = anchor(PLAN, comments("Too long.")[0], html=False)
    assert (made, place(made, PLAN)) == ({"kind": "file"}, (1, 15))


def test_a_twin_does_not_inherit_a_comment():
    tail = "The same long sentence follows each of the two passages"
    document = f"Start here.\n\nTwin.\n\n{tail}, one.\n\nTwin.\n\n{tail}, two.\n"
    made = anchor(document, under(document, "Twin"), html=False)
    assert place(made, document + "More.") == (3, 3)
    assert place(made, f"Start here.\n\nTwin.\n\n{tail}, two.\n") is None


def test_a_few_words_are_not_followed_into_another_sentence():
    made = anchor(PLAN, Comment("the exporter", "Why?"), html=False)
    assert place(made, PLAN.replace("Then the exporter follows.", "Drop the exporter.")) is None


def paragraph(rng, japanese):
    if japanese:
        return "".join(rng.choices("あいうえお設計変更確認処理、", k=rng.randint(8, 90))) + "。"
    words = ["mail", "thread", "agent", "queue", "is", "the", "of", "a_b", "`x`", "retry"]
    return " ".join(rng.choices(words, k=rng.randint(5, 40))) + "."


def wrapped(rng, text):
    return "\n".join(textwrap.wrap(text, rng.randint(40, 90)))


@pytest.mark.parametrize("seed", [0, 1, *map(long, range(2, 8))])
def test_edits_never_move_a_comment_to_another_passage(seed):
    rng = random.Random(seed)
    for _ in range(40):
        texts = [paragraph(rng, seed % 2) for _ in range(8)]
        texts += rng.choices(texts, k=3)
        rng.shuffle(texts)
        document = "\n\n".join(wrapped(rng, text) for text in texts)
        prefix = rng.choice(["> ", ">", "> > "])
        reply = "".join(
            f"{quote(wrapped(rng, text), prefix)}\nnote {n}\n\n>\n" for n, text in enumerate(texts)
        )
        made = [anchor(document, comment, html=False) for comment in comments(reply)]
        assert len(made) == len(texts)

        for edit in ("rewrap", "delete", "move", "insert"):
            now = list(enumerate(texts))
            at = rng.randrange(len(now))
            if edit == "delete":
                del now[at : at + rng.randint(1, 3)]
            elif edit == "insert":
                now.insert(at, (None, paragraph(rng, seed % 2)))
            elif edit == "move" and texts.count(texts[at]) == 1:
                now.insert(rng.randrange(len(now)), now.pop(at))
            current, lines = "", {}
            for n, text in now:
                first = current.count("\n") + 1
                current += wrapped(rng, text) + "\n\n"
                lines[n] = first, current.count("\n") - 1
            for n, text in enumerate(texts):
                found = place(made[n], current)
                certain = edit == "rewrap" or texts.count(text) == 1
                assert found == lines.get(n) or (found is None and not certain)


PAGE = """\
<!DOCTYPE html><html><head><title>Shop</title><style>p{color:red}</style></head>
<body><h1>Prices &amp; plans</h1><script>let x = "<p>no</p>"</script><![if x]>
<section id="free"><p>Free for <b>one</b>
   person</p><button>Choose</button></section>
<section><p hidden>Secret</p><p>For a team<br>of ten</p><button>Choose</button></section>
<table><tr><td><img alt="Logo"></td><td>Cell</td></tr></table>
</body></html>
"""


def test_html_is_quoted_as_it_reads():
    assert quotable(PAGE, html=True) == (
        "Prices & plans\n\nFree for one person\n\nChoose\n\nFor a team\nof ten\n\nChoose\n\n"
        "[Logo]\n\nCell"
    )


@pytest.mark.parametrize(
    ("words", "nth", "lines"),
    [("Free", 0, (3, 4)), ("Choose", 0, (4, 4)), ("Choose", 1, (5, 5)), ("Cell", 0, (6, 6))],
)
def test_an_element_is_named_by_a_selector_that_selects_it(words, nth, lines):
    made = anchor(PAGE, under(quotable(PAGE, html=True), words, nth), html=True)
    (element,) = BeautifulSoup(PAGE.replace("<![if x]>", ""), "html.parser").select(
        made["selector"]
    )
    assert (made["kind"], element.sourceline) == ("element", lines[0])
    assert words in element.text and words in made["label"]
    assert place(made, PAGE, html=True) == lines


def test_a_selector_follows_the_text_and_not_the_position():
    page = "<ul><li>Apples<li>Pears<li>Plums</ul>"
    made = anchor(page, Comment("Pears", "Why?"), html=True)
    assert made["selector"].endswith("ul:nth-of-type(1) > li:nth-of-type(2)")
    moved = resolve(made, page.replace("<li>Apples", ""), html=True)
    assert moved["selector"].endswith("li:nth-of-type(1)")
    assert place(made, page.replace("<li>Pears", ""), html=True) is None


def test_comments_on_a_diff_land_in_the_new_files(tmp_path):
    old = "".join(f"def f{n}():\n    x = {n}\n    return x\n\n" for n in range(9))
    new = old.replace("x = 1", "x = 100\n    log(x)").replace("x = 7", "x = 700\n    log(x)")
    for side, text in (("a", old), ("b", new)):
        (tmp_path / side).mkdir()
        (tmp_path / side / "設計.py").write_text(text)
        (tmp_path / side / "z z.txt").write_text(f"side {side}")
    command = [program("git", "git"), "diff", "--no-index", "--no-prefix", "a", "b"]
    diff = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True).stdout
    answer = f"Done.\n\n```diff\n{diff}```\n\n- a remark"

    path, made = in_diff(answer, under(answer, "log(x)", 1))
    assert (path, made["quote"].split()) == ("設計.py", ["x", "=", "700", "log(x)"])
    assert place(made, "import os\n" + new) == (32, 33)
    _, made = in_diff(answer, Comment("log(x)", "Why?", before="+ x = 700\n+"))
    assert place(made, new) == (32, 32)
    assert place(made, new.replace("700\n    log(x)", "700")) is None
    assert in_diff(answer, under(answer, "-    x = 7"))[1]["reason"] == "removed"
    path, made = in_diff(answer, under(answer, "+side b"))
    assert (path, place(made, "side b")) == ("z z.txt", (1, 1))
    assert in_diff(answer, under(answer, "+++ b/z z")) == ("z z.txt", {"kind": "file"})
    for words in ("Done.", "a remark"):
        assert in_diff(answer, under(answer, words)) is None
    assert anchor(diff, under(diff, "+    x = 700"), html=False)["kind"] == "text"


@pytest.mark.parametrize("seed", seeds(4))
def test_any_text_anchors_and_an_unchanged_file_keeps_its_anchors(seed):
    rng = random.Random(seed)
    bits = [*"\n\n\n> `\\ab日-+\r\0\u200b\ud800", "<p>", "<pre>", "</p>", "<![", "&#10;", "<br>"]
    bits += ["\n--- a/x\n+++ b/x\n@@\n", "\n+", "\n ", "word"]
    for _ in range(500):
        document, html = "".join(rng.choices(bits, k=30)), rng.random() < 0.5
        lines = quotable(document, html=html).split("\n")
        for comment in comments("".join(f"> {line}\nnote\n" for line in lines)):
            made = anchor(document, comment, html=html)
            assert made["kind"] == "unplaced" or place(made, document, html), (document, made)
            in_diff(document, comment)
