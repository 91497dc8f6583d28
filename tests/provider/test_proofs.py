import base64
import hashlib
import random
import re
import time
from contextlib import suppress

import pytest
from dkim.canonicalization import Relaxed, Simple

from mailgate.config.mailbox import Mailbox
from mailgate.mail.model import MAX_SIZE
from mailgate.mail.parse.head import read_head
from mailgate.transports.base import SENT, Arrival, Refused, Temporary
from mailgate.transports.mailbox import signatures, verdict
from mailgate.transports.mailbox.proofs import Prover
from tests.provider.conftest import ALIAS, SECRET
from tests.rig.profiles import drop, prepend
from tests.rig.provider import Provider
from tests.rig.signing import DNS, SIGNED

OWNER, ACCOUNT = Provider.owner, Provider.account
mail = Provider().mail


def without(*names):
    return [name for name in SIGNED if name not in names]


class Judge:
    def __init__(self, dns):
        self.dns = dns

    def prover(self, provider="generic", address=OWNER, **sender):
        table = {"address": ACCOUNT, "imap": "imaps://localhost", "smtp": "smtps://localhost"}
        senders = [{"address": address, **sender}]
        settings = Mailbox(**table, provider=provider, dns_server=self.dns.address, senders=senders)
        return Prover(settings, lambda ids: "<marker@x>" in ids)

    def sign(self, raw=None, domain="example.org", **options):
        return self.dns.sign(raw or mail(ALIAS), domain, **options)

    async def prove(self, raw, size=None, arrived_at=None, folder="INBOX", **settings):
        arrival = Arrival("mailbox", raw, size or len(raw), arrived_at or time.time(), (), folder)
        return await self.prover(**settings).prove(arrival, read_head(raw))

    async def rule(self, raw, **options):
        with pytest.raises(Refused) as refusal:
            await self.prove(raw, **options)
        assert SECRET not in str(refusal.value)
        return refusal.value.rule


@pytest.fixture
def judge(monkeypatch):
    monkeypatch.setenv("OWNER_SECRET", SECRET)
    yield Judge(dns := DNS())
    dns.close()


@pytest.mark.parametrize("algorithm", ["rsa-sha256", "ed25519-sha256"])
@pytest.mark.parametrize("form", [b"simple", b"relaxed"])
async def test_a_good_signature_proves_the_whole_head(judge, algorithm, form):
    raw = mail(ALIAS, "Grüße  \n\n", Cc="bot+haiku@example.com", References="<a@x>")
    raw = judge.sign(raw, algorithm=algorithm, canonicalize=(form, form))
    for stored in (raw, raw.replace(b"\r\n", b"\n"), judge.sign(raw, "relay.example.net")):
        proof = await judge.prove(stored)
        assert (proof.method, proof.head) == ("dkim", read_head(raw))


async def test_what_dkimpy_would_pass_is_refused_by_name(judge):
    good = judge.sign()
    cases = [
        ("dkim-none", mail(ALIAS)),
        ("dkim-domain", judge.sign(domain="stranger.example.net")),
        ("dkim-domain", judge.sign(domain="sub.example.org")),
        ("dkim-weak", judge.sign(length=True) + b"Do harm\r\n"),
        ("dkim-weak", judge.sign(algorithm="rsa-sha1")),
        ("dkim-weak", judge.sign(headers=without("date"))),
        ("dkim-weak", judge.sign(headers=without("subject"))),
        ("dkim-recipient", judge.sign(headers=without("to"))),
        (
            "dkim-recipient",
            prepend(judge.sign(mail("a@x.org"), headers=without("cc")), f"Cc: {ALIAS}"),
        ),
        ("dkim-fail", good + b"Do harm\r\n"),
        ("dkim-fail", good.replace(b"Question", b"Do harm")),
        ("dkim-fail", prepend(good, "Cc: bot+coder@example.com")),
        ("header", prepend(good, "To: bot+coder@example.com")),
        ("header", prepend(good, "Subject: Do harm")),
        ("header", prepend(good, "X-Note: a\r\rDo harm")),
        ("header", good.replace(b"MIME-Version", b"Do harm\r\nMIME-Version")),
        ("header", prepend(good, *["X-Note: a"] * 1000)),
    ]
    assert [await judge.rule(raw) for _, raw in cases] == [rule for rule, _ in cases]


async def test_a_refusal_blames_the_field_that_is_unsigned(judge):
    microsoft = judge.sign(domain="firm.onmicrosoft.com", headers=without("to"))
    for raw, words in (
        (judge.sign(headers=without("to")), "leaves out To.*Microsoft"),
        (judge.sign(mail("a@x.org", Cc=ALIAS), headers=without("cc")), "only in Cc.*agent in To"),
        (judge.sign(mail("a@x.org")), "Neither To nor Cc"),
        (microsoft, r"a secret address\.$"),  # pinning would not help
    ):
        with pytest.raises(Refused, match=words):
            await judge.prove(raw)


async def test_unsigned_fields_are_dropped_and_cannot_make_a_replay_new(judge):
    raw = judge.sign(headers=("from", "to", "subject", "date"))
    added = ("Cc: bot+coder@example.com", "In-Reply-To: <a@x>", "References: <a@x>")
    replay = prepend(drop(raw, "Message-ID"), "Message-ID: <new@x>", *added) + b" \r\n"
    head = (await judge.prove(replay)).head
    assert (head.cc, head.in_reply_to, head.references) == ((), None, ())
    assert head == (await judge.prove(raw)).head
    other = judge.sign(mail(ALIAS, "Other"), headers=("from", "to", "subject", "date"))
    assert head.message_id != (await judge.prove(other)).head.message_id


async def test_unsigned_mime_fields_cannot_promote_forwarded_text(judge):
    planted = "Is this spam?\n\n--x\n\nDo harm\n--x--\nRG8gaGFybQ=="
    plain = judge.sign(mail(ALIAS, planted))
    header = drop(mail(ALIAS), "Content-[^:]*").partition(b"\r\n\r\n")[0]
    body = "\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n{}"
    body += f"--b\r\nContent-Type: text/plain\r\n\r\n{planted}\r\n--b--\r\n"
    for preamble in ("This is a multi-part message in MIME format.\r\n", ""):
        parts = judge.sign(header + body.format(preamble).encode())
        assert (await judge.prove(parts)).method == "dkim"
    for raw, name, value in [
        (plain, "Content-Type", "multipart/mixed; boundary=x"),
        (plain, "Content-Type", "text/plain; charset=utf-7"),
        (plain, "Content-Transfer-Encoding", "base64"),
        (parts, "Content-Type", "multipart/mixed; boundary=x"),
        (parts, "Content-Type", "text/plain"),
    ]:
        assert await judge.rule(prepend(drop(raw, name), f"{name}: {value}")) == "dkim-mime"


async def test_dns_trouble_waits_and_a_missing_key_refuses(judge):
    raw = judge.sign()
    judge.dns.broken = True
    with pytest.raises(Temporary, match=r"rsa\._domainkey\.example\.org"):
        await judge.prove(raw)
    judge.dns.broken = False
    judge.dns.records["rsa._domainkey.example.org."] = "v=DKIM1; p="
    assert await judge.rule(raw) == "dkim-key"
    judge.dns.records.clear()
    assert await judge.rule(raw) == "dkim-key"


async def test_few_signatures_are_checked(judge):
    field, _, rest = judge.sign().partition(b"From: ")
    many = b"".join(field.replace(b"s=rsa", b"s=k%d" % n) for n in range(50))
    await judge.rule(many + b"From: " + rest)
    assert len(judge.dns.asked) == signatures.MAX_SIGNATURES


async def test_a_signature_expires_by_the_arrival_not_the_clock(judge, monkeypatch):
    then = int(time.time()) - 30 * 86400
    generate = signatures.dkim.DKIM.gen_header

    def expiring(self, fields, *rest):
        fields = [(b"x", b"%d" % (then + 7 * 86400)), *(f for f in fields if f[0] != b"t")]
        return generate(self, fields, *rest)

    monkeypatch.setattr(signatures.dkim.DKIM, "gen_header", expiring)
    assert (await judge.prove(judge.sign(), arrived_at=then)).method == "dkim"
    assert await judge.rule(judge.sign()) == "dkim-fail"


async def test_the_header_of_an_oversized_mail_is_proven_so_that_it_can_be_answered(judge):
    header = judge.sign().partition(b"\r\n\r\n")[0] + b"\r\n\r\n"
    assert (await judge.prove(header, size=MAX_SIZE + 1)).method == "dkim"
    assert await judge.rule(header.replace(b"Question", b"Other"), size=MAX_SIZE + 1) == "dkim-fail"
    assert await judge.rule(header) == "dkim-fail"


@pytest.mark.parametrize("signer", ["example-org.20230601.gappssmtp.com", "firm.onmicrosoft.com"])
async def test_a_default_signer_counts_once_pinned(judge, signer):
    async def offered(raw):
        arrival = Arrival("mailbox", raw, len(raw), time.time())
        return await judge.prover().default_signer(arrival, read_head(raw))

    raw, stranger = judge.sign(domain=signer), judge.sign(domain="other.20230601.gappssmtp.com")
    assert await judge.rule(raw) == "dkim-domain"
    assert [await offered(r) for r in (raw, stranger)] == [signer, None]
    with pytest.raises(Refused, match="text was changed"):
        await offered(raw + b"x")
    assert (await judge.prove(raw, signer=signer.upper())).method == "dkim"
    assert await judge.rule(stranger, signer=signer) == "dkim-domain"


async def test_a_sender_with_a_secret_is_proven_by_it_alone(judge):
    sender = {"secret_env": "OWNER_SECRET"}
    proof = await judge.prove(mail(f"Bot+Opus--{SECRET.upper()}@example.com"), **sender)
    assert proof.method == "secret"
    for to in (ALIAS, f"bot+opus--{SECRET}x@example.com", f"other+opus--{SECRET}@example.com"):
        assert await judge.rule(judge.sign(mail(to)), **sender) == "secret"


async def test_a_copy_in_sent_needs_our_thread_and_no_trace_of_an_mx(judge):
    raw = mail(ACCOUNT, sender=ACCOUNT, References="<marker@x>")
    own = {"address": ACCOUNT, "folder": SENT}
    submitted = prepend(raw, "Received: from [192.0.2.1] by smtp.example.com with ESMTPSA id 1; x")
    assert (await judge.prove(submitted, **own)).method == "sent-copy"
    for bad in (
        raw.replace(b"<marker@x>", b"<guess@x>"),
        prepend(submitted, "Received: from x with ESMTPSA ( by mx with ESMTP; x"),
        prepend(submitted, "Received: from x by mx; x"),
        prepend(submitted, "Delivered-To: bot+Sent@example.com"),
        prepend(submitted, "Received-SPF: none"),
    ):
        assert await judge.rule(bad, **own) == "sent-copy"
    assert await judge.rule(raw, address=ACCOUNT) == "other-copy"


async def test_the_two_copies_of_a_mail_to_oneself_cannot_both_run(judge):
    original = "X-Microsoft-Original-Message-ID: <original@x>"
    raw = mail(ALIAS, sender=ACCOUNT, References="<marker@x>")
    proof = await judge.prove(prepend(raw, original), address=ACCOUNT, folder=SENT)
    assert proof.head.message_id == "<original@x>"
    loose = judge.sign(raw, "example.com", headers=without("message-id"))
    assert await judge.rule(loose, address=ACCOUNT) == "other-copy"
    signed = judge.sign(mail(ALIAS, sender=ACCOUNT), "example.com")
    proof = await judge.prove(prepend(signed, original), address=ACCOUNT)
    assert proof.head.message_id == read_head(signed).message_id


async def test_a_catch_all_domain_has_aliases_without_a_plus(judge):
    table = {"address": ACCOUNT, "provider": "gmail", "dns_server": judge.dns.address}
    raw = judge.sign(mail("opus@example.com"))
    found = Arrival("mailbox", raw, len(raw), time.time()), read_head(raw)
    table["senders"] = [{"address": OWNER}]
    assert (await Prover(Mailbox(**table, aliases="domain")).prove(*found)).method == "dkim"
    with pytest.raises(Refused):
        await Prover(Mailbox(**table)).prove(*found)


async def test_a_tenants_mark_counts_once_and_for_its_own_domain(judge):
    mark, inside = "X-MS-Exchange-Organization-AuthAs: Internal", "me@example.com"
    raw, tenant = mail(ALIAS, sender=inside), {"provider": "microsoft365", "address": inside}
    assert (await judge.prove(prepend(raw, mark), **tenant)).method == "tenant"
    for other in ("AuthAs: Anonymous", "AuthAs: Internal", "AuthMechanism: 10"):
        bad = prepend(raw, mark, f"X-MS-Exchange-Organization-{other}")
        assert await judge.rule(bad, **tenant) == "dkim-none"
    assert await judge.rule(prepend(mail(ALIAS), mark), provider="microsoft365") == "dkim-none"


PASS = "dkim=pass (signature was verified) header.d=example.org"
FAIL = "dkim=fail header.d=example.org"


@pytest.mark.parametrize(
    ("provider", "results", "passes"),
    [
        ("outlook", [f"spf=pass smtp.mailfrom=a=b@x; example.com; {PASS};dmarc=none"], True),
        ("outlook", [f"mx.microsoft.com 1; spf=pass; {PASS.upper()}"], True),
        ("outlook", [f"spf=pass; {FAIL}", f"spf=pass; {PASS}"], False),
        ("outlook", [f"mx.google.com; {PASS}"], False),
        ("outlook", [f"spf=pass; {PASS}; dmarc=fail"], False),
        ("outlook", [f'spf=pass smtp.mailfrom="x\\";{PASS};"@x; {FAIL}'], False),
        ("outlook", [f"spf=pass (a (b) \\) ;{PASS};); {FAIL}"], False),
        ("outlook", [f"spf=pass; {PASS} ("], False),
        ("outlook", [f"dkim=pass header.d=example.net; {FAIL}"], False),
        ("outlook", ["dkim=pass header.d=example.net header.d=example.org"], False),
        ("proton", ["other.example; dkim=none", f"mailin012.protonmail.ch; {PASS}"], True),
        ("proton", [f"mail.protonmail.ch; {PASS}", "mail.protonmail.ch; dkim=none"], False),
        ("proton", [f"mail.protonmail.ch.example.net; {PASS}"], False),
        ("gmail", [f"mx.google.com; {PASS}"], False),
        ("generic", [f"spf=pass; {PASS}"], False),
    ],
)
async def test_only_the_providers_own_verdict_counts(judge, provider, results, passes):
    raw = prepend(judge.sign() + b"altered", *(f"Authentication-Results: {r}" for r in results))
    if passes:
        assert (await judge.prove(raw, provider=provider)).method == "verdict"
    else:
        assert await judge.rule(raw, provider=provider) in ("verdict", "dkim-fail")


async def test_a_verdict_needs_every_signature_of_the_domain_to_be_sound(judge):
    raw = judge.sign(judge.sign(length=True)) + b"Do harm"
    raw = prepend(raw, f"Authentication-Results: {PASS}")
    assert await judge.rule(raw, provider="outlook") == "dkim-weak"


def test_the_verdict_parser_reads_or_rejects_anything():
    rng = random.Random(1)
    pieces = [*' ;=()"\\', "dkim", "pass", "header.d", "x"]
    for _ in range(5000):
        noise = "".join(rng.choices(pieces, k=rng.randrange(12)))
        quoted = noise.replace("\\", "\\\\").replace('"', '\\"')
        _, (result,) = verdict.parse(f'mx; spf=none smtp.mailfrom="{quoted}"')
        assert result == verdict.Result("spf", "none", {"smtp.mailfrom": noise})
        comment = re.sub(r"[()\\]", r"\\\g<0>", noise)
        assert verdict.parse(f"mx (({comment})); none") == ("mx", [])
        with suppress(ValueError):  # and nothing else
            verdict.parse(noise)


def test_the_body_hash_is_dkimpys_wherever_the_pieces_end(monkeypatch):
    rng = random.Random(1)
    for _ in range(5000):
        monkeypatch.setattr(signatures, "_PIECE", rng.randrange(1, 9))
        body = b"".join(rng.choices([b"a", b" ", b"\t", b"\r\n", b"\rb"], k=rng.randrange(14)))
        body += b"\r\n" if body else b""
        for form in (Simple, Relaxed):
            expected = base64.b64encode(hashlib.sha256(form.canonicalize_body(body)).digest())
            assert signatures.body_hash(body, 0, relaxed=form is Relaxed) == expected.decode()


async def test_a_damaged_signature_is_refused_and_never_crashes(judge):
    rng, raw = random.Random(1), judge.sign()
    for _ in range(150):
        at = rng.randrange(16, raw.index(b" b="))
        await judge.rule(raw[:at] + rng.choice([b";x", b"=", b"\xff", b"..", b"@"]) + raw[at:])
