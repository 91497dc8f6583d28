import email.policy
import textwrap

import pytest
from markdown_it import MarkdownIt

from mailgate.mail.model import Address, Content, Link, Reply, Verbatim
from mailgate.mail.parse.htmltext import html_to_text
from mailgate.mail.parse.read import read_mail
from mailgate.mail.quotes.history import fingerprint, unheld
from mailgate.mail.render.compose import compose
from tests.reading.mails import FIELDS, WROTE, quote

ANSWER = """## Findings

I **fixed** `export_csv`, as [the guide](https://example.com/guide) says, and it exits with 0. See
<https://example.com/run> for the run & its log. Say yes or no.

1. Delete the old branch
1. Keep the old branch

| File | Lines |
|---|--:|
| export.py | 12 |

```python
if rows < 1:
    return []
```

テストが失敗していた原因は、文字コードの指定でした。
"""
RENDERED = html_to_text(MarkdownIt().enable("table").render(ANSWER))
QUESTION = "Why does the export fail?"


def wrapped(text, width):
    lines = (textwrap.fill(line, width, break_on_hyphens=False) for line in text.split("\n"))
    return "\n".join(lines)


@pytest.mark.parametrize("text", [ANSWER, RENDERED, wrapped(ANSWER, 45), wrapped(RENDERED, 45)])
def test_held_history_is_left_out(text):
    assert unheld(f"{WROTE}\n{quote(text)}", [QUESTION, ANSWER]) == ""
    outlook = f"{'_' * 32}\n{FIELDS}\n\n{text}\n{FIELDS}\n\n{QUESTION}\n\nSent from my iPhone"
    assert unheld(outlook, iter([QUESTION, ANSWER])) == ""


def test_an_exact_quote_needs_no_comparison(monkeypatch):
    monkeypatch.delattr("mailgate.mail.quotes.history.MailText")
    assert unheld(f"{WROTE}\n{quote(ANSWER)}", [QUESTION, ANSWER]) == ""
    assert unheld(f"{FIELDS}\n\n{ANSWER}", [QUESTION, ANSWER]) == ""


def test_our_own_html_is_held_by_its_plain_text():
    body = f"{ANSWER}\n![chart](https://example.com/a.png) from [the code](src/export.py)"
    blocks, links = (Verbatim("Command", "a && b", "bash"),), (Link("Yes", "yes"), Link("No", "no"))
    content = Content("approval", body, blocks, links, ("opus · 3 s",))
    opus, me = Address("opus@example.com"), Address("me@example.com")
    raw = compose(Reply(content, opus, (me,), "Export", "<1@x>", "<2@x>"), max_size=10**6).raw
    html = email.message_from_bytes(raw, policy=email.policy.default).get_body(["html"])
    history = quote(html_to_text(html.get_content()))
    assert "src/export.py" in history
    assert unheld(f"{WROTE}\n{history}", [read_mail(raw).body]) == ""


def test_the_names_of_our_attachments_in_a_quote_are_no_news():
    assert unheld(f"{WROTE}\n> Fixed.\n> <turn-1.patch><notes.md>", ["Fixed."]) == ""
    assert unheld(f"{FIELDS}\n\nFixed.\n<notes.md>", ["Fixed."]).endswith("<notes.md>")


def test_japanese_is_wrapped_anywhere():
    text = "テストが失敗していた原因は、文字コードの指定でした。"
    assert unheld(quote(wrapped(text, 7)), [text]) == ""
    assert "はい" in unheld(wrapped(text, 7).replace("\n", "\nはい\n", 1), [text])


@pytest.mark.parametrize(
    "typed",
    [
        "yes",
        "no",
        "2.",
        "?",
        "👍",
        "Delete the old branch",
        "https://example.com/run",
        "Note: wait",
    ],
)
def test_a_line_typed_anywhere_into_history_survives(typed):
    lines = f"{FIELDS}\n\n{RENDERED}".split("\n")
    for place in range(1, len(lines) + 1):
        history = "\n".join([*lines[:place], typed, *lines[place:]])
        assert unheld(history, [QUESTION, ANSWER]) == history.strip(), place


@pytest.mark.parametrize("change", [("12", "13"), ("old branch", "old branch NO"), ("rows", "")])
def test_a_changed_line_survives(change):
    assert unheld(ANSWER.replace(*change), [ANSWER])


def test_only_the_mails_that_the_thread_lacks_are_returned():
    older = f"{FIELDS}\n\nIt fails for us too."
    assert unheld(f"{FIELDS}\n\n{ANSWER}\n{older}", [ANSWER]) == older
    assert unheld(older, []) == older
    assert unheld(FIELDS, [ANSWER]) == FIELDS


def test_history_that_an_earlier_mail_brought_is_held():
    earlier = f"Look at this.\n\n{WROTE}\n> It fails for us too."
    assert unheld(f"{WROTE}\n{quote(earlier)}", [earlier]) == ""


def test_fingerprint():
    assert fingerprint(ANSWER) == fingerprint(wrapped(ANSWER, 20).replace("\n", " \r\n"))
    assert fingerprint("é a") == fingerprint("e\u0301\xa0a")
    assert fingerprint(ANSWER) != fingerprint(ANSWER.replace("12", "13"))
