"""Emphasis that the sender adds to a quoted answer, apart from what it had and what clients add."""

import email.policy
import re

import pytest

from mailgate.mail.model import Address, Content, Diff, Link, Listed, Rendered, Reply
from mailgate.mail.quotes.emphasis import added_emphasis
from mailgate.mail.render.compose import compose
from tests.reading.mails import reply

ANSWER = """# Plan

Back up the **whole** table *first*, with `dump`. See [the guide](https://example.com/guide).

| Step | Time |
|---|---|
| Export | 5 min |

```python
def total(rows):
    return finish(rows, "paid")  # in full
```

- [ ] Then drop the table.
"""
# Imitations of what clients do to the HTML that they quote.
CLIENTS = {
    "as it is": lambda html: html,
    "other tags": lambda html: re.sub(r"(</?)em>", r"\1i>", re.sub(r"(</?)strong", r"\1b", html)),
    "colours as numbers": lambda html: re.sub(
        r"#([0-9a-f]{6})", lambda hex: f"rgb{tuple(bytes.fromhex(hex[1]))}", html
    ),
    "tinted": lambda html: f'<font color="#1f497d">{html}</font>',
    "styled links": lambda html: re.sub(r"(<a [^>]*>)", r'\1<u style="color:blue">', html),
}


@pytest.fixture(scope="module")
def sent():
    diff = Diff("a.py +1 −1", "1 -old line\n1 +new line\n")
    plan = Rendered("Steps", "## First\n\nA **safe** copy.")
    blocks = plan, Listed("1 file changed", "a.py +1 −1"), diff
    content = Content("approval", ANSWER, blocks, (Link("Yes", "yes"),), ("opus · 3 s",))
    opus, me = Address("opus@example.com"), Address("me@example.com")
    mail = compose(Reply(content, opus, (me,), "Export", "<1@x>", "<2@x>"), max_size=10**6)
    html = email.message_from_bytes(mail.raw, policy=email.policy.default).get_body(["html"])
    return mail.plain, html.get_content().partition("<body>")[2].partition("</body>")[0]


def described(sent, quoted):
    own = "<p>Not <b>this</b> table.</p><p><b>From:</b> opus</p>"
    mail = reply(
        f"{own}<blockquote>{quoted}</blockquote><b>Jo</b>", kind="text/html; charset=utf-8"
    )
    return added_emphasis(mail.emphasis, sent[0]).split("\n")[1:]


@pytest.mark.parametrize("client", CLIENTS)
def test_an_untouched_quote_has_none(sent, client):
    assert described(sent, CLIENTS[client](sent[1])) == []


@pytest.mark.parametrize("phrase", ["Back up", "5 min", "new line", "Then drop the table."])
@pytest.mark.parametrize(
    ("markup", "style"),
    [
        ("<b>{}</b>", "bold"),
        ('<span style="font-weight: 700">{}</span>', "bold"),
        ("<u>{}</u>", "underlined"),
        ('<font color="#FF0000">{}</font>', "coloured"),
        ('<span style="color: rgb(200, 38, 19);">{}</span>', "coloured"),
        ("<span style='background:yellow;mso-highlight:yellow'>{}</span>", "highlighted"),
    ],
)
def test_a_marked_passage_is_named_with_its_line(sent, phrase, markup, style):
    (line,) = described(sent, sent[1].replace(phrase, markup.format(phrase)))
    assert line.startswith(f"- “{phrase}” ({style}) in: ") and line.count(phrase) == 2
