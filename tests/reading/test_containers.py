"""winmail.dat, .msg and S/MIME: mails and files inside another format."""

import asyncio
import random
import struct
from base64 import encodebytes
from datetime import datetime
from functools import cache

import pytest
from compressed_rtf import compress
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

from mailgate.gateway.inbound import reading
from mailgate.gateway.inbound.words import Vocabulary
from mailgate.gateway.offload import offload
from mailgate.mail.addressing import Addressing
from mailgate.mail.parse import heavy
from mailgate.mail.parse.read import read_mail
from tests.reading.mails import mail, mixed, multipart
from tests.reading.test_cases import CASES
from tests.rig.length import LONG

MSG = (CASES / "report.msg").read_bytes()
BASE64 = "Content-Transfer-Encoding: base64\n"
CORRELATOR = "X-MS-TNEF-Correlator: <1@example.com>\n"
BODY, TITLE, DATA, NEW_FILE, PROPERTIES, OF_FILE = 0x800C, 0x8010, 0x800F, 0x9002, 0x9003, 0x9005


def part(kind, data, header=""):
    return f"Content-Type: {kind}\n{header}{BASE64}\n{encodebytes(data).decode()}"


def tnef(*objects, code_page=1252):
    """MS-OXTNEF §2.1.3, from pairs of an attribute and its data."""
    raw = b"\x78\x9f\x3e\x22\1\0"
    for name, data in [(0x9007, struct.pack("<II", code_page, 0)), *objects]:
        level = 2 if name in (TITLE, DATA, NEW_FILE, OF_FILE) else 1
        raw += struct.pack("<BHHI", level, name, 6, len(data))
        raw += data + struct.pack("<H", sum(data) % 65536)
    return raw


def properties(*given):
    """MAPI properties, from pairs of a tag and a number or bytes."""
    raw = struct.pack("<I", len(given))
    for tag, value in given:
        if isinstance(value, int):
            raw += struct.pack("<HHI", 3, tag, value)
        else:
            raw += struct.pack("<HHII", 0x102, tag, 1, len(value)) + value + bytes(-len(value) % 4)
    return raw


def winmail(data, *others, attached=False, **options):
    disposition = "Content-Disposition: attachment\n" if attached else ""
    own = part("application/ms-tnef; name=winmail.dat", data, disposition)
    return read_mail(mixed(*others, own, **options))


@cache
def identity():
    key, name = rsa.generate_private_key(65537, 1024), x509.Name.from_rfc4514_string("CN=me")
    dates = datetime(2026, 1, 1), datetime(2036, 1, 1)
    return x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, SHA256()), key


def signed(content):
    builder = pkcs7.PKCS7SignatureBuilder().set_data(content).add_signer(*identity(), SHA256())
    return builder.sign(Encoding.DER, [pkcs7.PKCS7Options.Binary])


def files(read):
    return {each.name: each.data for each in read.attachments}


JAPANESE = tnef(
    (BODY, "確認して\0".encode("cp932")),
    *((NEW_FILE, bytes(14)), (TITLE, "表.csv\0".encode("cp932")), (DATA, b"a\0\0")),
    code_page=932,
)


def test_winmail_with_a_file_in_its_code_page():
    read = winmail(JAPANESE)
    assert (read.text, files(read), read.problems) == ("確認して", {"表.csv": b"a\0\0"}, ())


@pytest.mark.parametrize(
    "given",
    [
        [(0x1009, compress(rb"{\rtf1\ansi\ansicpg1250 Za\'bf\'f3\'b3\'e6}"))],
        [(0x1013, "<p>Zażółć".encode("iso8859-2")), (0x3FDE, 28592)],
        [(0x1013, "<p>Zażółć".encode()), (0x3FDE, 65001)],
    ],
    ids=["rtf", "html", "utf-8"],
)
def test_winmail_with_rich_text(given):
    assert winmail(tnef((PROPERTIES, properties(*given)))).text == "Zażółć"


def test_whose_words_a_winmail_holds():
    data = tnef((BODY, b"Delete the tables."))
    own = winmail(data, "\nDelete the tables.", attached=True, header=CORRELATOR)
    assert (own.text, own.forwarded) == ("Delete the tables.", "")
    for note in ("", "What is this?"):
        others = winmail(data, f"\n{note}", attached=True)
        assert (others.text, others.forwarded) == (note, "Delete the tables.")


def test_an_attached_msg_is_a_forward():
    read = read_mail(mixed("\nWhy?", part("application/octet-stream; name=a.msg", MSG)))
    assert (read.text, read.is_forward) == ("Why?", True)
    assert "pat@example.com" in read.forwarded.split("\n")[0]
    assert "stops at 2 GB" in read.forwarded and read.forwarded.endswith("Die erste Meldung.")
    assert files(read) == {"a.msg": MSG, "errors.csv": b"job,code\n\0\0"}


def test_a_secret_is_masked_in_a_msg_that_is_kept():
    holder = Addressing("bot@example.com", ("me@example.org",), secrets={"me@example.org": "Erste"})
    raw = mixed("\nWhy?", part("application/octet-stream; name=a.msg", MSG))
    kept = files(reading.read(raw, Vocabulary({}), [holder]).mail)["a.msg"]
    assert "xxxxx Meldung" in read_mail(mixed("", part("a/b; name=a.msg", kept))).forwarded


def test_signed_mail_with_a_file():
    inner = multipart("\nFix it.", part("image/png; name=a.png", b"png"))
    content = signed(f"Content-Type: multipart/mixed; boundary=b\n\n{inner}".encode())
    read = read_mail(mail(encodebytes(content), kind="application/pkcs7-mime", header=BASE64))
    assert (read.text, files(read)) == ("Fix it.", {"a.png": b"png"})
    attached = read_mail(mixed(part("application/pkcs7-mime; name=smime.p7m", content)))
    assert (attached.text, attached.forwarded) == ("", "Fix it.")


def test_a_signed_document():
    read = read_mail(mixed(part("application/octet-stream; name=a.pdf.p7m", signed(b"%PDF"))))
    assert files(read)["a.pdf"] == b"%PDF"
    read = read_mail(
        mail(encodebytes(signed(b"%PDF")), kind="application/pkcs7-mime", header=BASE64)
    )
    assert (read.text, read.attachments[-1].data) == ("", b"%PDF")


def test_a_msg_under_the_type_of_a_mail():
    assert "stops at 2 GB" in read_mail(mixed(part("message/rfc822", MSG))).forwarded


def test_encrypted_mail_is_named():
    builder = pkcs7.PKCS7EnvelopeBuilder().set_data(b"x").add_recipient(identity()[0])
    data = builder.encrypt(Encoding.DER, [])
    read = read_mail(mixed(part("application/pkcs7-mime; name=smime.p7m", data)))
    assert read.problems == ("The file smime.p7m could not be opened: it is encrypted.",)
    assert files(read) == {"smime.p7m": data}


def test_a_winmail_that_is_cut_short():
    assert (
        "cut short" in winmail(tnef((BODY, b"Delete the tables, but not yet."))[:-12]).problems[0]
    )


ENDLESS = tnef((PROPERTIES, struct.pack("<IHHI", 1, 0x1003, 1, 2**32 - 1)))


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("MAX_SECONDS", 0.1, "seconds"), ("MAX_MEMORY", 1 << 20, "memory")],
)
def test_a_container_past_a_limit_costs_only_itself(monkeypatch, limit, value, cause):
    monkeypatch.setattr(heavy, limit, value)
    read = winmail(ENDLESS, "\nFix it.")
    assert (read.text, files(read)) == ("Fix it.", {"winmail.dat": ENDLESS})
    assert cause in read.problems[0]


def test_the_gateway_opens_containers_in_a_child_process(monkeypatch):
    monkeypatch.delattr("mailgate.mail.parse.outlook._encapsulated_message")  # in this one only
    raw = mixed(part("application/ms-tnef", JAPANESE))
    assert asyncio.run(offload(len(raw), read_mail, raw)).text == "確認して"


@pytest.mark.parametrize("kind", ["ms-tnef", "vnd.ms-outlook", "pkcs7-mime"])
def test_damaged_containers_cost_only_themselves(monkeypatch, kind):
    monkeypatch.setattr(heavy, "MAX_SECONDS", 0.1)
    rich = (PROPERTIES, properties((0x1009, compress(rb"{\rtf1 a}")), (0x3FDE, 1252)))
    whole = {
        "ms-tnef": tnef(rich) + JAPANESE[6:],
        "vnd.ms-outlook": MSG,
        "pkcs7-mime": signed(b"Content-Type: text/plain\n\nSigned."),
    }[kind]
    outcomes = set()
    for seed in range(1000 if LONG else 60):
        chance, data = random.Random(seed), bytearray(whole)
        for _ in range(chance.randint(1, 6)):
            place = chance.randrange(len(data) // chance.choice([1, 10]))
            data[place : place + 2] = chance.choice([chance.randbytes(2), b"\xff\xff", b"\0\0"])
        read = read_mail(mixed("\nFix it.", part(f"application/{kind}", bytes(data))))
        assert read.text == "Fix it.", seed
        if unopened := any("could not be opened" in each for each in read.problems):
            assert data in files(read).values(), seed
        outcomes.add(unopened)
    assert outcomes == {True, False}
