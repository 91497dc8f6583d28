"""Our mails, as an independent parser reads them."""

import mimetypes
import random
import re
import subprocess
import sys
from base64 import b64decode, b64encode
from dataclasses import replace
from email import message_from_bytes, policy
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

from mailgate.mail.model import (
    Address,
    Attachment,
    Content,
    Diff,
    Link,
    Listed,
    Rendered,
    Reply,
    Verbatim,
)
from mailgate.mail.render.compose import compose, shorten
from mailgate.mail.render.vcard import vcard
from tests.rig.length import seeds, wide
from tests.rig.parts import program

REPLY = Reply(
    Content("answer", "Done."),
    Address("bot@example.com", "opus"),
    (Address("me@example.org"),),
    "Topic",
    "<ours@example.com>",
    "<marker@example.com>",
    in_reply_to="<parent@example.org>",
    agent="opus",
)


class Written:
    """A composed mail, held to what every mail must satisfy."""

    def __init__(self, composed):
        self.raw, self.plain = composed.raw, composed.plain
        assert self.raw.isascii() and self.raw.endswith(b"\r\n") and b"\0" not in self.raw
        assert self.raw.count(b"\r\n") == self.raw.count(b"\r") == self.raw.count(b"\n")
        assert max(map(len, self.raw.split(b"\r\n"))) <= 998
        self.mail = message_from_bytes(self.raw, policy=policy.default)
        assert not any(part.defects for part in self.mail.walk())
        assert self.mail.get_body(["plain"]).get_content().replace("\r\n", "\n") == self.plain
        self.files = {
            part.get_filename(): part.get_payload(decode=True)
            for part in self.mail.iter_attachments()
        }
        if part := self.mail.get_body(["html"]):
            assert len(part.get_payload()) < 95_000
            self.html = BeautifulSoup(part.get_content().replace("\r\n", "\n"), "html.parser").body


def write(body="Done.", kind="answer", max_size=25_000_000, head=None, **content):
    reply = replace(REPLY, content=Content(kind, body, **content), **head or {})
    written = Written(compose(reply, max_size=max_size))
    assert len(written.raw) <= max_size
    return written


def shown_code(written):
    return "".join(pre.text for pre in written.html.select("pre"))


def test_plain_is_the_markdown_then_blocks_links_and_footer():
    written = write(
        "**Yes**  \nno",
        blocks=(Verbatim("Run", "echo ```", "sh"),),
        links=(Link("Go", "yes"),),
        footer=("opus", "3 s"),
    )
    assert re.fullmatch(
        r"\*\*Yes\*\*  \nno\n\nRun\n````sh\necho ```\n````\n\nGo: <mailto:\S+>\n\n-- \nopus\n3 s\n",
        written.plain,
    )


def test_threading():
    ids = tuple(f"<{n}{'x' * 150}@example.org>" for n in range(60))
    index = bytes([1, 220, *range(20)])
    head = {"references": (*ids, REPLY.marker), "thread_index": b64encode(index).decode()}
    written = write(head=head)
    references = written.mail["References"].split()
    assert references == [ids[0], *ids[-17:], REPLY.marker, REPLY.in_reply_to]
    assert b"=?" not in written.raw
    extended = b64decode(written.mail["Thread-Index"])
    assert (extended[:22], len(extended)) == (index, 27)
    assert written.mail["Auto-Submitted"] == "auto-replied"


def test_a_first_mail():
    mail = write(kind="notice", head={"in_reply_to": None, "agent": None}).mail
    assert (mail["Subject"], mail["References"]) == ("Topic", REPLY.marker)
    assert (mail["Auto-Submitted"], mail["X-Mailgate-Kind"]) == ("auto-generated", "notice")
    assert "X-Mailgate-Agent" not in mail and len(b64decode(mail["Thread-Index"])) == 22


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("RE: re[2]: AW: Topic", "Re: Topic"),
        ("Fwd: Regression", "Re: Fwd: Regression"),
        ("a\r\nBcc: x@example.net", "Re: a Bcc: x@example.net"),
        ("=?utf-8?q?x=0ABcc:_y?=", "Re: =?utf-8?q?x=0ABcc:_y?="),
        ("設計の 確認" * 30, "Re: " + "設計の 確認" * 30),
        ("two  spaces " * 20 + "x", "Re: " + "two  spaces " * 20 + "x"),
        ("", "Re:"),
    ],
)
def test_subject(given, sent):
    assert write(head={"subject": given}).mail["Subject"] == sent


@pytest.mark.parametrize(
    "name",
    [
        'a", <x@example.net>',
        "設計 担当",
        "é, <x@y.z>",
        "a.b",
        "back\\",
        "=?utf-8?q?x?=",
        "a, b" * 40,
    ],
)
def test_a_name_stays_a_name(name):
    people = [(name, "me@example.org"), (name, "you@example.org")]
    to = write(head={"to": tuple(Address(address, name) for name, address in people)}).mail["To"]
    assert [(each.display_name, each.addr_spec) for each in to.addresses] == people


def test_an_address_stays_one_address():
    to = write(head={"to": (Address("a>, <x@example.net\r\nBcc: y@example.org"),)}).mail["To"]
    assert [each.domain for each in to.addresses] == ["example.org"]


def test_an_empty_mail_composes_and_shortens():
    written = write("", head={"subject": "", "in_reply_to": None})
    assert (written.mail["Subject"], written.plain) == ("", "\n")
    assert "552" in Written(shorten(written.raw, "552")).plain


def test_markdown_is_formatted():
    html = write("| a | b |\n|---|--:|\n| 1 | 2 |\n\n3. x\n\n```python\nif x: pass\n```").html
    assert "text-align:right" in html.select("td")[1]["style"]
    assert html.ol["start"] == "3"
    assert [span.text for span in html.select("pre span[style]")] == ["if", "pass"]


@pytest.mark.parametrize(
    "body",
    [
        "> " * 60 + "needle",
        "| a |\n|---|\n| `x | needle` |",
        "[1]: https://example.com/needle",
        "<needle>",
        "<http://xn--" + "\ud800".encode("punycode").decode() + ".example/%00needle>",
        "[file](src/needle.py)",
        "| a |\n|---|\n| x | needle |",
        "- | a |\n  |---|\n  | x || needle",
        '[a](https://example.com "needle")',
        '![a](https://example.com "needle")',
        "```python title=needle.py\nx\n```",
        "```src/needle.py\nx\n```",
    ],
)
def test_what_markdown_would_drop_is_shown(body):
    assert "needle" in write(body).html.text


def rows(html):
    return [[cell.text.strip() for cell in row.select("th, td")] for row in html.select("tr")]


@pytest.mark.parametrize("margin", ["", "> ", "   "])
@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("| `str | None` | y |", ["str | None", "y"]),
        ("| `str \\| None` | `a || b` |", ["str | None", "a || b"]),
        ("``a ` | b`` | c \\| d", ["a ` | b", "c | d"]),
        ("| ``` | ends at ``` |", ["```", "ends at ```"]),
    ],
)
def test_a_pipe_in_code_parts_no_cells(margin, row, cells):
    table = "".join(f"{margin}{line}\n" for line in (row, "|---|---|", row))
    html = write(f"# Types\n1. These:\n{table}").html
    assert html.h1 and rows(html) == [cells, cells]


def test_only_the_table_with_surplus_cells_is_shown_as_typed():
    bad = "| a |\n|---|\n| x | y |\n"
    written = write(f"# Title\n\n{bad}\n| b |\n|---|\n| z | |\n")
    assert written.html.h1 and shown_code(written) == bad and rows(written.html) == [["b"], ["z"]]


def test_br_breaks_a_cell_and_is_text_elsewhere():
    cells = ["a<br>b<BR/>c<br />d", "`<br>`", "<br>", "a\\<br>b", "<br id=x><b>c"]
    html = write("a<br>b\n\n| h |\n|---|\n" + "".join(f"| {cell} |\n" for cell in cells)).html
    assert len(html.select("br")) == len(html.td.select("br")) == 3 and html.p.text == "a<br>b"
    assert rows(html)[2:] == [["<br>"], ["<br>"], ["a<br>b"], ["<br id=x><b>c"]]


@pytest.mark.parametrize(
    ("body", "marked"),
    [
        ("これは**「重要」**です", ["「重要」"]),
        ("**注意：**ここと**`code`**を", ["注意：", "code"]),
        ("这是**“重点”**和~~（旧）~~的", ["“重点”", "（旧）"]),
        ("**중요(필수)**는", ["중요(필수)"]),
        ("**API**s, **a**/**b** (*c*) _d_ __e f__", ["API", "a", "b", "c", "d", "e f"]),
        ("**.env**, **/stop** and **src/**.", [".env", "/stop", "src/"]),
        ("**__init__.py** and **a*b**", ["__init__.py", "a*b"]),
    ],
)
def test_emphasis(body, marked):
    assert [each.text for each in write(body).html.select("strong, em, s")] == marked


@pytest.mark.parametrize(
    "body",
    [
        "__init__.py, _private and __name__",
        "a*b*c, (a)*b*(c), 2**8 or 2**16",
        "snake_case_name, *args and **kwargs, f(**a) or g(**b)",
        "src/*.py, tests/*.py, **/*.js, a/**/b and c/**/d",
        "*.c and lib*",
        "count(*) and sum(*), .* or .*",
        "https://example.com/_a_/b from ~/a to ~/b",
    ],
)
def test_code_outside_backticks_stays_as_typed(body):
    assert write(body).html.p.text == body


def test_lists_keep_their_numbers_and_boxes():
    html = write("2. a\n5. b\n   1. c\n   1. d\n6. e\n\n- [x] **f**\n- [ ] g\n- [y] h").html
    assert [item.get("value") for item in html.select("ol li")] == [None, "5", None, None, None]
    tasks = html.select('li[style="list-style:none"]')
    assert [task.text for task in tasks] == ["[x] f", "[ ] g"]


def test_bullets_two_spaces_in_stand_under_their_number():
    html = write("1. a\n  - b\n2. c\n- d").html
    assert ["-12px 26px" in each["style"] for each in html.select("ul")] == [True, False]


def test_columns_are_neither_squeezed_nor_stretched():
    html = write(f"| a | b | c |\n|-|-|-|\n| 設計書 | {'word ' * 20} | {'dir/' * 20} |").html
    widths = [re.search(r"min-width:(\d+)em", head["style"])[1] for head in html.select("th")]
    assert widths == ["3", "8", "8"]
    assert ["anywhere" in cell["style"] for cell in html.select("td")] == [False, False, True]


def test_a_bare_link_keeps_its_own_brackets():
    url = "https://example.com/Python_(genus)"
    assert write(f"(see {url}).").html.a["href"] == url


@pytest.mark.parametrize("seed", range(4))
def test_no_word_is_lost(seed):
    rng = random.Random(seed)
    bits = [*"|||``*_ \n\\[]日「", "**", "__", "~~", "<br>", "\n> ", "\n- [x] ", "\n\n", "](", ")"]
    bits += ["\n|a|b|\n|-|-|\n", "|\n|-|\n", "\n2. ", ' "', '")', "!["]
    for _ in range(40):
        words = [f"w{n}w" for n in range(12)]
        body = "".join("".join(rng.choices(bits, k=rng.randrange(4))) + word for word in words)
        shown = write(body).html.text
        assert all(word in shown for word in words), body


def test_nothing_loads_and_links_show_their_targets():
    html = write(
        "<img src=//example.net/a> ![alt](https://example.net/b) [x](javascript:alert(1))\n"
        "[https://example.com](https://example.net/c?d) [y](https://example.com@example.net/)\n"
        "[z](ftp://example.net) <https://example.com/e> (see https://example.com/f)."
    ).html
    assert not html.select("img, [src]")
    targets = [link["href"] for link in html.select("a")]
    assert targets == [f"https://example.{rest}" for rest in ("net/b", "net/c?d", "com/e", "com/f")]
    assert all(html.text.count(target) == 1 for target in targets)


@pytest.mark.parametrize("language", ["", "python", "diff", "console", "unheard-of"])
def test_blocks_are_exact(language):
    text = "\n\n+ <b>&amp;\t'x'  \n-- \n$ 日本語 👩‍💻 **y**"
    written = write(blocks=(Verbatim("File", text, language),))
    assert text in written.plain and shown_code(written) == text


def test_an_approval_hides_nothing():
    block = Verbatim("Command", "ls\r\u202e\u200b\xa0\u3164\U000e0041\x1b 日本", "sh")
    written = write(kind="approval", blocks=(block,))
    shown = "ls⟨U+000D⟩⟨U+202E⟩⟨U+200B⟩⟨U+00A0⟩⟨U+3164⟩⟨U+E0041⟩⟨U+001B⟩ 日本"
    assert shown in written.plain and written.html.pre.text == shown


def test_a_cut_approval_says_so_and_keeps_the_command():
    command = "echo x\n" * 20_000 + "rm -r data"
    written = write(kind="approval", blocks=(Verbatim("Command", command),))
    assert "Do not approve" in written.html.text
    assert command in written.plain and command.encode() in written.files["whole-message.md"]
    assert "Do not approve" in shorten(written.raw, "552").plain


def test_a_button_is_a_ready_reply():
    head = {"reply_to": Address("bot+opus@example.com"), "subject": "a&b=c"}
    written = write(links=(Link("Yes", "yes\n#1 + 2"),), head=head)
    url = urlsplit(written.html.a["href"])
    assert (url.scheme, unquote(url.path)) == ("mailto", "bot+opus@example.com")
    assert parse_qs(url.query) == {
        "body": ["yes\r\n#1 + 2"],
        "subject": ["Re: a&b=c"],
        "In-Reply-To": [REPLY.message_id],
    }


@pytest.mark.parametrize(
    "unit", ["A line of text.\n\n", "日本語", "[", "*a ", "`a` ", "&", wide("- x\n")]
)
def test_a_long_answer_is_cut_and_attached(unit):
    body = unit * (100_000 // len(unit)) + "\n"
    written = write(body, footer=("the footer",))
    assert written.files == {"whole-message.md": body.encode()} and body in written.plain
    assert "Cut here" in written.html.text and "the footer" in written.html.text
    assert len(written.html.text) > 1000


@pytest.mark.parametrize(("max_size", "attached"), [(1_500_000, True), (20_000, False)])
def test_an_answer_near_or_over_the_limit(max_size, attached):
    written = write("word " * 200_000, max_size=max_size)
    assert bool(written.files) == attached
    for text in (written.plain, written.html.text):
        assert ("is attached" if attached else "could not be sent") in text


def test_colour_gives_way_to_words():
    written = write(("```python\n" + "f(1, 'a', None)\n" * 300 + "```\n") * 3)
    assert not written.files and written.html.text.count("None") == 900


@pytest.mark.parametrize(
    ("name", "sent", "kind"),
    [
        ("../run.JS", "run.JS.txt", "text/plain"),
        ("run.exe. ", "run.exe.txt", "text/plain"),
        ("app.ts", "app.ts", "text/plain"),
        ("fix.patch", "fix.patch", "text/x-diff"),
        ("mail.eml", "mail.eml", "application/octet-stream"),
        ('設計 "a"\n.pdf', '設計 "a" .pdf', "application/pdf"),
        ("a; b=c.txt", "a; b=c.txt", "text/plain"),
        ("", "attachment", "text/plain"),
    ],
)
def test_files(name, sent, kind):
    written = write(attachments=(Attachment(name, "", b"a\r\nb\nc\r"),))
    assert written.files == {sent: b"a\r\nb\nc\r"}
    assert next(written.mail.iter_attachments()).get_content_type() == kind


def test_a_files_type_does_not_depend_on_the_systems_table(monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".ts", "text/vnd.trolltech.linguist")
    written = write(attachments=(Attachment("app.ts", "", b"let a"),))
    assert next(written.mail.iter_attachments()).get_content_type() == "text/plain"


def test_a_patch_still_applies(tmp_path):
    (tmp_path / "f").write_bytes(b"old \r\n")
    patch = b"--- a/f\n+++ b/f\n@@ -1 +1 @@\n-old \r\n+new\xff\r\n"
    sent = write(attachments=(Attachment("x.patch", "", patch),)).files["x.patch"]
    subprocess.run([program("git", "git"), "apply"], input=sent, cwd=tmp_path, env={}, check=True)
    assert (tmp_path / "f").read_bytes() == b"new\xff\r\n"


def test_files_that_do_not_fit_are_named():
    files = tuple(Attachment(f"{n}.bin", "", bytes(n)) for n in (9000, 30_000, 500))
    for max_size in range(12_000, 62_000, 499):
        written = write(attachments=files, max_size=max_size)
        for file in files:
            assert (file.name in written.files) != (f" {file.name}" in written.plain)
        assert written.files
    assert len(written.files) == 3


def test_shorten():
    full = write("語" * 50_000, footer=("opus",), attachments=(Attachment("図.zip", "", b"PK"),))
    short = Written(shorten(full.raw, "552 5.7.0\r\nblocked"))
    assert short.mail.get_content_type() == "text/plain" and len(short.raw) < 50_000
    for name in ("Message-ID", "References", "In-Reply-To", "Subject", "To", "X-Mailgate-Kind"):
        assert short.mail[name] == full.mail[name]
    assert "552 5.7.0 blocked" in short.plain and "図.zip" in short.plain
    assert short.plain.endswith("語…\n\n-- \nopus\n")


@pytest.mark.parametrize("seed", seeds(4))
def test_any_text_makes_a_valid_mail(seed):
    rng = random.Random(seed)
    bits = [*"\0\r\n\n\t\x1b\x85\u2028\u202e\udc80 *_`[]()<>|#-=\\\"'!.&日😀", "x" * 1200, "=?"]
    bits += ["```c\n", "\n|a|\n|-|\n", "](http://example.com)", "![", "\n> ", "\n- ", "&#0;", "~~"]

    def text():
        return "".join(rng.choices(bits, k=rng.choice([0, 3, 60])))

    for _ in range(60):
        head = {name: text() for name in ("subject", "agent", "in_reply_to", "thread_index")}
        written = write(
            text(),
            rng.choice(["answer", "approval"]),
            head=head | {"sender": Address("bot@example.com", text()), "references": (text(),)},
            blocks=(Verbatim(text(), text(), text()),),
            details=tuple(block(text(), text()) for block in (Rendered, Listed, Diff)),
            links=(Link(text(), text()),),
            footer=(text(),),
            attachments=(Attachment(text(), text(), b"x"),),
        )
        assert list(written.files.values()) == [b"x"]
        Written(shorten(written.raw, text()))


def test_pygments_waits_for_code():
    script = (
        "import sys; from mailgate.mail.model import *\n"
        "from mailgate.mail.render.compose import compose\n"
        f"compose({REPLY!r}, max_size=10**6); print('pygments' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"


def test_vcard():
    card = vcard("a;b", "opus@example.com", "設計, " * 30 + "\r\nEND:VCARD")
    assert all(len(line) <= 75 and line.decode() for line in card.splitlines())
    assert card.decode().replace("\r\n ", "").split("\r\n") == [
        "BEGIN:VCARD",
        "VERSION:3.0",
        "N:;a\\;b (mailgate);;;",
        "FN:a\\;b (mailgate)",
        "CATEGORIES:mailgate",
        "EMAIL;TYPE=INTERNET:opus@example.com",
        "NOTE:" + "設計\\, " * 30 + "\\nEND:VCARD",
        "END:VCARD",
        "",
    ]
