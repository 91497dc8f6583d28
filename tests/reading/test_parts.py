import base64
import pickle
import random
import subprocess
import sys

import pytest

from mailgate.mail.filenames import MAX_NAME_BYTES, safe_name
from mailgate.mail.model import MAX_SIZE, Attachment, Unreadable
from mailgate.mail.parse.htmltext import html_to_text
from mailgate.mail.parse.mime import MAX_TEXT
from mailgate.mail.parse.parts import MAX_DEPTH, MAX_LINES, MAX_PARTS
from mailgate.mail.parse.read import read_mail
from tests.reading.mails import WROTE, mail, mixed, multipart, reply

IMAGE = "Content-Type: image/png\nContent-Transfer-Encoding: base64\n\ncG5n"
MIXED = "multipart/mixed; boundary=b"
NEST = "--b{}\nContent-Type: multipart/mixed; boundary=b{}\n\n"


@pytest.mark.parametrize(
    ("label", "data", "text"),
    [
        ("ISO-2022-JP", b'\x1b$B-!-j$"\x1b(I1\x1b(B', "①㈱あｱ"),
        ("", "あ".encode("iso2022_jp"), "あ"),
        ("", "Привет, проверь этот код".encode("cp1251"), "Привет, проверь этот код"),
        ("", "テストが失敗していた原因".encode("cp932"), "テストが失敗していた原因"),
        ("iso-8859-1", "Viele Grüße aus Köln".encode(), "Viele Grüße aus Köln"),
        ("iso-8859-1", "テストが失敗していた原因".encode("cp932"), "テストが失敗していた原因"),
        ("windows-31j", "①髙".encode("cp932"), "①髙"),
        ("Shift_JIS", "①".encode("cp932"), "①"),
        ("gb2312", "镕😀".encode("gb18030"), "镕😀"),
        ("ks_c_5601-1987", "똠".encode("cp949"), "똠"),
        ("windows-874", "ไทย".encode("cp874"), "ไทย"),
        ("iso-8859-1", b"\x80", "€"),
        ("utf-16", "é".encode("utf-16"), "é"),
        ("utf-7", b"+AOk-+2AA-", "é"),
        ("us-ascii", "é\0".encode(), "é"),
        ("unknown-8bit", "é".encode(), "é"),
        ("unicode_escape", b"\\x41", "\\x41"),
    ],
)
def test_charsets(label, data, text):
    read = read_mail(mail(data, kind=f'text/plain; charset="{label}"'))
    assert (read.text, read.problems) == (text, ())


def test_flowed():
    body = "one \ntwo\n   code\n>a \n>b \nc\n-- \nMe"
    assert (
        reply(body, kind="text/plain; format=flowed").body == "one two\n  code\n> a b\nc\n-- \nMe"
    )
    assert reply("日本 \n語", kind="text/plain; Format=Flowed; DelSp=Yes").body == "日本語"


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
@pytest.mark.parametrize(
    "lead", [b"", b"\xef\xbb\xbf", b"\n", b"From me Mon Jan  5 09:30:00 2026\n"]
)
def test_saved_in_other_ways(lead, line_end):
    raw = mixed(f"\nGo.\n\n{WROTE}\n> Merge?", IMAGE)
    assert read_mail((lead + raw).replace(b"\n", line_end)) == read_mail(raw)


def test_body_without_a_blank_line_above_it():
    assert read_mail(b"Subject: x\nFix it.\n\nToday.").text == "Fix it.\n\nToday."


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<div>if a:</div><div>&nbsp; &nbsp; b</div>", "if a:\n    b"),
        ("<pre>if a &lt; 1:\n\tb</pre>c", "if a < 1:\n\tb\nc"),
        ("<style>p{}</style><!-- x --><p>a\n b<p>c", "a b\n\nc"),
        ("<p class=MsoNormal>a</p><p class=MsoNormal>b</p>", "a\nb"),
        ("<blockquote>a<blockquote>b</blockquote></blockquote>c", "> a\n>> b\nc"),
        ('a<blockquote style="border: none">b</blockquote>', "a\n  b"),
        ("<ol start=2><li>a<ul><li>b</ul><li><p>c</ol>", "2. a\n  - b\n3. c"),
        ("<table><tr><td>a<td>b<tr><td>c</table>", "a | b\nc"),
        ('<a href="https://x.org/?a&amp;b">see</a>', "see <https://x.org/?a&b>"),
        ("delete <s>all</s> one", "delete ~~all~~ one"),
        ('a<span style="text-decoration: line-through"> b </span>c<s></s>', "a ~~b~~ c"),
        ("<del><div>a</div><div>b <s>c</s> d</div></del>e", "~~a~~\n~~b c d~~\ne"),
        ("2<sup>10</sup>, 10<sup>-3</sup>, x<sub>1</sub>", "2^10, 10^-3, x_1"),
        (
            "2<sup>n+1</sup>, log<sub>2</sub>8, e<sup>x<sup>2</sup></sup>",
            "2^(n+1), log_(2)8, e^(x^2)",
        ),
        ('2<span style="vertical-align: super">8</span> on the 1<sup>st</sup>', "2^8 on the 1st"),
        ("<ol><li>a<li value=5>b<li>c</ol>", "1. a\n5. b\n6. c"),
        ("ask <me@example.com> if a < b", "ask <me@example.com> if a < b"),
        ("<table><tr><td>a<blockquote>b<br>c</blockquote></table>", "a\n> b\n> c"),
        ("<html><body>a</body></html><div>b", "a\nb"),
        ("", ""),
        ("<div>" * 5000 + "deep", "deep"),
    ],
    ids=range(21),
)
def test_html(html, text):
    assert html_to_text(html).strip("\n") == text


def test_alternatives():
    def read(plain, html):
        parts = f"\n{plain}", f"Content-Type: text/html\n\n{html}"
        return read_mail(mixed(*parts, subtype="alternative")).body

    assert read("*a*", "<b>a</b>") == "*a*"
    assert read("all one", "<s>all</s> one") == "~~all~~ one"
    assert read("210", "2<sup>10</sup>") == "2^10"
    assert read(" ", "<b>a</b>") == "a"
    assert read("a\nb\nc", "a<blockquote>b</blockquote>c") == "a\n> b\nc"


def test_text_around_images_and_files_within_attached_mails():
    inner = multipart("\nIt fails.", IMAGE.replace("png", "png; name=in.png", 1), boundary="c")
    attached = (
        "Content-Type: message/rfc822\n\nFrom: customer@example.com\nSubject: =?utf-8?q?=C3=A9?=\n"
        f"Content-Type: multipart/mixed; boundary=c\n\n{inner}"
    )
    embedded = 'Content-Type: text/html\n\nbelow<img src="data:image/gif;base64,Z2lm">'
    read = read_mail(mixed("\nabove", IMAGE, embedded, attached))
    assert read.text == "above\n\nbelow[image]"
    assert read.forwarded == "From: customer@example.com\nSubject: é\n\nIt fails."
    assert read.attachments == (
        Attachment("part-1.png", "image/png", b"png"),
        Attachment("part-2.gif", "image/gif", b"gif"),
        Attachment("in.png", "image/png", b"png"),
    )


@pytest.mark.parametrize(
    ("parameters", "name"),
    [
        ("filename=two words.txt; size=3", "two words.txt"),
        ('FILENAME="a;\\"b\\".txt"', 'a;"b".txt'),
        ("filename=x; filename*1*=%A9.txt;\n filename*0*=utf-8'fr'%C3", "é.txt"),
        ("filename*=iso-8859-1''%E9.txt", "é.txt"),
        ('filename="=?utf-8?b?w6k=?=.txt"', "é.txt"),
    ],
)
def test_a_named_text_is_a_file_not_the_senders_words(parameters, name):
    read = read_mail(mixed(f"Content-Disposition: inline; {parameters}\n\n/stop"))
    assert (read.text, read.attachments) == ("", (Attachment(name, "text/plain", b"/stop"),))


def test_a_named_attached_mail_is_kept_byte_for_byte():
    inner = (
        "Subject:  é\r\n\tfolded\r\nContent-Type: multipart/mixed; boundary=c\r\n\r\n--c \r\n\r\nx"
    )
    read = read_mail(mixed(f"Content-Type: message/rfc822; name=a.eml\n\n{inner}"))
    assert read.attachments == (Attachment("a.eml", "message/rfc822", inner.encode()),)
    assert pickle.loads(pickle.dumps(read)) == read


def test_large_file_arrives_intact():
    data = random.Random(1).randbytes(3_000_001)
    read = read_mail(mixed(IMAGE.removesuffix("cG5n") + base64.encodebytes(data).decode()))
    assert (read.attachments[0].data == data, read.problems) == (True, ())


@pytest.mark.parametrize(
    ("part", "problem"),
    [
        (IMAGE + "!*Z", "not properly encoded"),
        ("Content-Type: image/png\nContent-Transfer-Encoding: rot13\n\nx", "not properly encoded"),
        ("Content-Type: message/rfc822\n\nno header", "attached mail could not be read"),
        ("Content-Type: multipart/mixed\n\nx", "could not be told apart"),
        ("Content-Type: application/pkcs7-mime\n\nx", "damaged"),
        ("Content-Type: application/ms-tnef\n\nx", "damaged"),
        ("Content-Type: text/plain; charset=euc-jp\n\n€", "charset"),
    ],
)
def test_a_broken_part_costs_only_itself(part, problem):
    read = read_mail(mixed("\nFix it.", part, IMAGE))
    assert read.text.startswith("Fix it.")
    assert read.attachments[-1].data == b"png"
    assert [problem in sentence for sentence in read.problems] == [True]


def test_text_past_the_limit_becomes_a_file():
    body = "Read this log.\n" + ("x" * 999 + "\n") * (MAX_TEXT // 999)
    read = read_mail(mail(body))
    assert read.text.startswith("Read this log.") and len(read.text) <= MAX_TEXT
    assert read.attachments[0].data == body.encode()
    assert read.attachments[0].name in read.problems[0]


def test_limits():
    nested = "Content-Type: message/rfc822\n\n"
    assert read_mail((nested * MAX_DEPTH + "Subject: x\n\nend").encode()).forwarded.endswith("end")
    for raw, cause in [
        (mail(b"x" * MAX_SIZE), "larger than 50 MiB"),
        ((nested * (MAX_DEPTH + 1) + "Subject: x\n\n").encode(), "nested"),
        (mixed(*["\nx"] * MAX_PARTS), "parts"),
        (mail(b"\n" * (MAX_LINES + 1)), "lines"),
        (mail("--b\nContent-Type: multipart/mixed; boundary=b\n\n" * 5000, kind=MIXED), "parts"),
        (mail("".join(NEST.format(n, n + 1) for n in range(1500)), kind=MIXED + "0"), "nested"),
        (b"", "not a mail"),
        (b"\x89PNG\r\n", "not a mail"),
        (b"name: value\n", "not a mail"),
    ]:
        with pytest.raises(Unreadable, match=cause):
            read_mail(raw)


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("メモ Maßnahmen (2).tar.gz", "メモ Maßnahmen (2).tar.gz"),
        ("../../.ssh/id", "id"),
        ("C:\\Users\\me\\a.txt", "a.txt"),
        (".mcp.json", "_mcp.json"),
        ("-rf", "_rf"),
        ("..", "attachment"),
        ("a\u202efdp.exe", "afdp.exe"),
        ("a\n`b`$@\0.txt", "a _b____.txt"),
        ("CLAUDE.md", "CLAUDE (attached).md"),
        ("claude.local.MD ", "claude.local (attached).MD"),
        ("AGENTS.over\u200bride.md", "AGENTS.override (attached).md"),
        ("a.instructions.md", "a.instructions (attached).md"),
    ],
)
def test_safe_name(name, safe):
    assert safe_name(name) == safe == safe_name(safe)


def test_long_name_keeps_its_extension():
    name = safe_name("語" * 5000 + ".pdf")
    assert name.endswith("語.pdf") and len(name.encode()) <= MAX_NAME_BYTES


def test_the_gateway_loads_lxml_only_for_html_and_never_chardet():
    script = """
import asyncio, sys, mailgate.gateway.daemon
from mailgate.gateway.offload import offload
from mailgate.mail.parse.read import read_mail
raw = b"Subject: Gr\\xfc\\xdfe\\n\\n" + sys.stdin.buffer.read()
print(ascii(asyncio.run(offload(len(raw), read_mail, raw)).text.strip()))
print({"lxml", "chardet"} & set(sys.modules))
"""
    words = "Пожалуйста, посмотрите, почему не работает выгрузка заказов."
    said = subprocess.check_output([sys.executable, "-c", script], input=words.encode("koi8-r"))
    assert said.decode().splitlines() == [ascii(words), "set()"]
