import pytest

from mailgate.mail.model import Address, Unreadable
from mailgate.mail.parse.fields import MAX_FIELDS, MAX_HEADER
from mailgate.mail.parse.head import read_head
from tests.reading.mails import mail, mixed


def head(*lines):
    return read_head("\r\n".join([*lines, "X-Last: 1", "", "body"]).encode())


@pytest.mark.parametrize(
    ("field", "name"),
    [
        ("Owner@Example.com", ""),
        ("<owner@example.com>", ""),
        ("owner@example.com (The (only) Owner)", "The (only) Owner"),
        ('"Owner, The \\"Real\\"" <owner@example.com>', 'Owner, The "Real"'),
        ("Owner, The <owner@example.com>", "Owner, The"),
        ("Dr. Owner [Ops] <owner@example.com>", "Dr. Owner [Ops]"),
        ("owner@example.com <owner@example.com>", "owner@example.com"),
        ('"other@example.org" <owner@example.com>', "other@example.org"),
        ("=?utf-8?Q?B=C3=BCro_(Nord)?=\r\n <owner@example.com>", "Büro (Nord)"),
        ("所有者<owner@example.com>", "所有者"),
    ],
)
def test_sender_with_an_odd_but_harmless_name(field, name):
    assert head(f"From: {field}").sender == Address("owner@example.com", name)


@pytest.mark.parametrize(
    "field",
    [
        "",
        "owner@example.com <evil@example.org>",
        "<owner@example.com> <evil@example.org>",
        "<owner@example.com> evil@example.org",
        "owner@example.com, evil@example.org",
        "owner@example.com evil@example.org",
        "owner@example.com@example.org",
        "Team: owner@example.com;",
        "<@example.org:owner@example.com>",
        '"Owner <owner@example.com>',
        "owner@example.com (<evil@example.org>",
        "owner@example.com)<evil@example.org>",
        "owner(x)@example.com",
        "=?utf-8?q?owner?=@example.com",
        "=?utf-8?q?<evil@example.org>?= <owner@example.com>",
        "оwner@example.com",
        "\u212aey@example.com",
        "own\ufeffer@example.com",
        "own\0er@example.com",
        "evil\r<owner@example.com>",
        "owner@example.com\r\nFrom: owner@example.com",
        "owner@example.com\r\nfrom : evil@example.org",
        "owner@example.com\r\n<evil@example.org>",
    ],
)
def test_no_sender_when_readers_could_disagree(field):
    assert head(f"From: {field}").sender is None


def test_recipients():
    found = head('To: "A, B" <Opus@x.org>, team: b@x.org, c@x.org;', "Cc: undisclosed:;")
    assert found.to == (Address("opus@x.org", "A, B"), Address("b@x.org"), Address("c@x.org"))
    assert found.cc == ()


def test_repeats():
    found = head("To: a@x.org", "TO: b@x.org", "Subject: a", "subject: b", *["Received: x"] * 2)
    assert found.repeated == ("To", "Subject")


def test_ids():
    found = head(
        "Message-ID: bare@x.org",
        "In-Reply-To: =?utf-8?q?=3Ca=0D=0A=40x.org=3E?=",
        "References: <a@x.org>,<b\r\n c@x.org> (note) <>",
        "X-Microsoft-Original-Message-ID: <old@x.org>",
    )
    assert (found.message_id, found.in_reply_to) == ("<bare@x.org>", "<a@x.org>")
    assert (found.references, found.original_id) == (("<a@x.org>", "<bc@x.org>"), "<old@x.org>")


@pytest.mark.parametrize(
    ("date", "seconds"),
    [
        ("Thu, 1 Jan 1970 09:01:00 +0900", 60),
        ("1 Jan 1970 00:01", 60),
        ("soon", None),
        ("1970-01-01T09:01:00+09:00", 60),
        ("1970-01-01 09:01:00 +0900", 60),
        ("1970-01-01 00:01:00 UTC", 60),
        ("1970-01-01T00:01:00.000Z", 60),
        ("1970-13-01", None),
    ],
)
def test_date(date, seconds):
    assert head(f"Date: {date}").date == seconds


@pytest.mark.parametrize(
    ("field", "subject"),
    [
        ("=?utf-8?b?44E=?=\r\n =?UTF-8?B?gg?= b", "あ b"),
        ("=?iso-2022-jp?B?GyRCLSEbKEI=?=", "①"),
        ("a =?utf-8?q?b=0D=0ABcc:_c?=", "a b Bcc: c"),
        ("Grüße", "Grüße"),
        ("=?nonsense?q?a?=", "a"),
    ],
)
def test_subject(field, subject):
    assert head(f"Subject: {field}").subject == subject


@pytest.mark.parametrize(
    "field",
    [
        "Auto-Submitted: Auto-Replied (vacation)",
        "X-Mailgate-Kind: answer",
        "Return-Path: <>",
        "Return-Path: <MAILER-DAEMON>",
        "From: MAILER-DAEMON (Mail Delivery System)",
        "From: Mail Delivery Subsystem <>",
        "From: postmaster@example.com",
        "From: owner-list@example.com",
        "From: list-request@example.com",
        "From: no_reply@example.com",
        "Precedence: Bulk",
        "List-Id: <list.example.com>",
        "Content-Type: multipart/report; boundary=b",
        "X-Autoreply: yes",
        "Subject: Automatic reply: Export",
    ],
)
def test_automatic(field):
    assert head("To: opus@example.com", field).automatic


@pytest.mark.parametrize(
    "field",
    [
        "Auto-Submitted: No (a person)",
        "Return-Path: <bounces+1@relay.example.com>",
        "From: owner@example.com",
        "From: bruno.replyer@example.com",
        "From: postmaster@example.com\r\nUser-Agent: Mutt",
        "Feedback-ID: 1:relay",
        "X-Auto-Response-Suppress: DR, OOF, AutoReply",
        "Subject: Out of office: add it to the calendar",
        "Subject: Fwd: Automatic reply: Export",
    ],
)
def test_not_automatic(field):
    assert head("To: opus@example.com", field).automatic is None


def test_forwarded_bounce_is_not_automatic():
    bounce = "Content-Type: message/rfc822\n\nFrom: MAILER-DAEMON\nAuto-Submitted: auto-replied\n\n"
    assert read_head(mixed("\nWhy?", bounce)).automatic is None


def test_long_fields_keep_what_the_gateway_needs():
    ids = [f"<{n}@example.com>" for n in range(9000)]
    people = ", ".join(f'"Person {n}" <p{n}@example.com>' for n in range(3000))
    found = head(f"References: {' '.join(ids)}", f"To: {people}", f"From: {'a ' * 2000}<a@b.c>")
    assert (found.references[0], found.references[-500:]) == (ids[0], tuple(ids[-500:]))
    assert set(found.references) <= set(ids)
    assert found.to[499] == Address("p499@example.com", "Person 499")
    assert found.sender is None
    with pytest.raises(Unreadable, match="fields"):
        head(*["To: a@example.com"] * MAX_FIELDS)


def test_only_the_header_is_limited():
    assert read_head(mail("x" * 4 * MAX_HEADER)).subject == "Export"
    with pytest.raises(Unreadable, match="header is larger"):
        read_head(mail(header="X-Pad: x\n" * (MAX_HEADER // 8)))
