"""Our answer as clients quote it: held while untouched, and no longer after any correction."""

import email.policy
import random
import textwrap

import pytest

from mailgate.mail.model import Address, Content, Reply
from mailgate.mail.parse.htmltext import html_to_text
from mailgate.mail.parse.read import read_mail
from mailgate.mail.quotes.history import unheld
from mailgate.mail.render.compose import compose
from tests.reading.mails import FIELDS, WROTE, mixed, quote, reply
from tests.rig.length import LONG

ANSWER = """## The *plan*

Do not stop while count < limit - see [the guide](https://example.com/a-b "Paging"), **`a|b`** and
a\\_b. Wait 1.5 seconds, scale by a*b, and exit with 0.

1. Set `debug = true` and pass `*args`
1. Call `rows[n](x)`

- Keep the cache?
  - It is ~~small~~ large

- Drop the old table?

| Change | Lines |
|:--|--:|
| one<br>two | -12 |

---

```python
offset = n + 1
size = rows * 2
```

```diff
-limit = 500
+limit = 600
```

Shall I go on with close()
"""
# As Thunderbird's plain text has it.
THUNDERBIRD = """    The /plan/

Do not stop while count < limit
- see the guide <https://
example.com/a-b> (https://
example.com/a-b) Paging, *|a|b|* and
a_b. Wait 1.5 seconds, scale by a*b, and exit with 0.

 1. Set |debug = true| and pass |*args|
 2. Call |rows[n](x)|

  *

    Keep the cache?

      o It is small large
  *

    Drop the old table?

Change \tLines
one
two \t-12

------------------------------

offset = n + 1
size = rows * 2

-limit = 500

+limit = 600

Shall I go on with close()
"""
CORRECTIONS = [
    ("count < limit", "count >= limit"),
    ("count < limit", "count <= limit"),
    ("n + 1", "n - 1"),
    ("rows * 2", "rows / 2"),
    ("rows * 2", "rows ** 2"),
    ("a*b", "a/b"),
    ("1.5", "15"),
    ("with 0.", "with 1."),
    ("true", "True"),
    ("*args", "args"),
    ("](x)", "](y)"),
    ("-12", "12"),
    ("600", "60"),
    ("+limit", "-limit"),
    ("close()", "close"),
    ("Do not stop", "stop"),
    ("size = rows * 2", ""),
    ("cache?", "cache? +"),
    ("cache?", "cache? -"),
    ("table?", "table? -"),
    ("close()", "close() -"),
    ("Shall", "+ Shall"),
    ("Shall", "- Shall"),
    ("Drop the old table?", "~~Drop the old table?~~"),
]


@pytest.fixture(scope="module")
def answer():
    """Its plain text, which the thread holds, and its HTML."""
    opus, me = Address("opus@example.com"), Address("me@example.com")
    content = Content("answer", ANSWER, footer=("opus · 3 s",))
    sent = compose(Reply(content, opus, (me,), "Export", "<1@x>", "<2@x>"), max_size=10**6)
    html = email.message_from_bytes(sent.raw, policy=email.policy.default).get_body(["html"])
    return sent.plain, html.get_content()


@pytest.fixture(params=["plain", "html", "thunderbird"])
def text(request, answer):
    plain, html = answer
    return {"plain": plain, "html": html_to_text(html), "thunderbird": THUNDERBIRD}[request.param]


def histories(text):
    return f"{WROTE}\n{quote(text)}", f"{FIELDS}\n\n{text}"


def test_untouched_it_is_held_however_it_is_wrapped(answer, text):
    for width in range(20, 80, 1 if LONG else 4):
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        lines = (line if '"Paging"' in line else wrapper.fill(line) for line in text.split("\n"))
        for history in histories("\n".join(lines)):
            assert unheld(history, answer[:1]) == "", width


def test_a_correction_survives(answer, text):
    for old, new in CORRECTIONS:
        for history in histories(text.replace(old, new)):
            assert unheld(history, answer[:1]) == history.rstrip(), new


def test_an_operator_typed_anywhere_survives(answer, text):
    for seed in range(150 if LONG else 40):
        chance = random.Random(seed)
        lines = text.split("\n")
        row = chance.choice([n for n, line in enumerate(lines) if line.strip("-_|:* ")])
        if "//" not in lines[row] and "example.com" not in lines[row]:  # test_edits has targets
            place = chance.randint(0, len(lines[row]))
            lines[row] = lines[row][:place] + chance.choice("+=<%&^;") + lines[row][place:]
            assert unheld(quote("\n".join(lines)), answer[:1]), lines[row]


@pytest.mark.parametrize("tag", ["s", 'span style="text-decoration:line-through"'])
def test_what_is_struck_out_survives(answer, tag):
    plain, html = answer
    struck = html.replace("Drop the old table?", f"<{tag}>Drop the old table?</{tag.split()[0]}>")
    rich = f"Not that.<hr>{FIELDS.replace('<', '&lt;')}".replace("\n", "<br>") + struck
    parts = f"\nNot that.\n\n{FIELDS}\n\n{plain}", f"Content-Type: text/html\n\n{rich}"
    both = read_mail(mixed(*parts, subtype="alternative", subject="Re: Export"))
    for read in (both, reply(rich, kind="text/html")):
        assert "~~Drop the old table?~~" in unheld(read.quoted, [plain])


def test_passages_may_be_trimmed_away():
    steps = [f"- Step number {n} of the plan." for n in range(30)]
    for kept in (steps[1:], steps[:-1], steps[:2] + steps[-2:]):
        assert unheld(quote("\n".join(kept)), ["\n".join(steps)]) == ""


@pytest.mark.parametrize(
    ("held", "quoted"),
    [
        ("## Plan\nWait", "PLAN\nWait"),
        ("1. Wait\n2. Go", "Wait\nGo"),
        ("- Wait\n  - Go", "·  Wait\no   Go"),
        ('It\'s "done" - now', "It\u2019s “done” \u2013 *now*"),
        ("[https://example.com](https://example.com)", "https://example.com"),
        ("42", "42"),
        ("```c\nif (a) {\n}\n```", "}\n```"),
    ],
)
def test_other_renderings(held, quoted):
    assert unheld(quote(quoted), [held]) == ""


def test_a_corrected_mail_is_held_once_it_is_stored():
    assert unheld("> n - 1", ["n + 1", "n - 1", "n * 1"]) == ""
    assert unheld("> 2. Wait\n> 1. Go", ["1. Wait\n2. Go"])
