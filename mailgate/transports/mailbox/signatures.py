"""DKIM signatures (RFC 6376): which ones count, what they cover, and whether they hold.

dkimpy does the cryptography. It passes much that must not start an agent (l=, SHA-1, another
domain, added fields), so those rules are here. We hash the body ourselves, in pieces: its way
holds the GIL for seconds on a big mail. Failures are Refused, or Temporary for DNS trouble.
"""

import asyncio
import base64
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from email.parser import BytesHeaderParser

import dkim
import dns.asyncresolver
import dns.exception
import dns.resolver

from mailgate.config.mailbox import DOMAIN
from mailgate.transports.base import Refused, Temporary
from mailgate.transports.mailbox.fields import Fields

MAX_SIGNATURES = 5  # checked for one mail
MAX_SIGNATURE_SIZE = 8192
DNS_DEADLINE = 10.0
CLOCK_SLACK = 3600
_PIECE = 256 * 1024
_BODY_START = 4096  # bytes of the body that are compared with its MIME fields
_CONTENT = ("content-type", "content-transfer-encoding", "content-disposition")


@dataclass(frozen=True)
class Signature:
    field: tuple[bytes, bytes]
    tags: dict[bytes, bytes]  # empty if the field cannot be read

    def tag(self, name: str) -> str:
        return b"".join(self.tags.get(name.encode(), b"").split()).decode("latin-1")

    @property
    def domain(self) -> str:
        """The signing domain, or nothing if it is malformed and so unsafe to show."""
        return self.tag("d").lower() if DOMAIN.fullmatch(self.tag("d")) else ""

    @property
    def covered(self) -> frozenset[str]:
        return frozenset(self.tag("h").lower().split(":"))

    def check_form(self, fields: Fields) -> None:
        """Refuse a signature that would prove too little even if it held."""
        fix = "Have the domain's mail server changed, or give this sender a secret address."
        faults = {
            "is neither rsa-sha256 nor ed25519-sha256": self.tag("a").lower()
            not in ("rsa-sha256", "ed25519-sha256"),  # RFC 8301
            "has l=, so anyone could add text": b"l" in self.tags,
            "leaves out From": "from" not in self.covered,
            "leaves out Date": "date" not in self.covered and bool(fields.all("date")),
            "leaves out Subject": "subject" not in self.covered and bool(fields.all("subject")),
        }
        for fault, present in faults.items():
            if present:
                raise Refused("dkim-weak", f"The signature of {self.domain} {fault}. {fix}")


def signatures(fields: Fields) -> list[Signature]:
    found = []
    for name, value in fields.pairs:
        if name.lower() == b"dkim-signature":
            try:
                tags = dkim.parse_tag_value(value) if len(value) <= MAX_SIGNATURE_SIZE else {}
            except dkim.InvalidTagValueList:
                tags = {}
            found.append(Signature((name, value), tags))
    return found


class Verifier:
    def __init__(self, name_server: tuple[str, int] | None) -> None:
        self._name_server = name_server
        self._cache = dns.resolver.LRUCache(100)

    async def verify(
        self, signature: Signature, fields: Fields, raw: bytes | None, arrived_at: float
    ) -> None:
        """Check a signature. Without `raw` the body was not fetched, and only the header counts."""
        expiry, domain = signature.tag("x"), signature.domain
        # Compare with the arrival, so that a mail does not expire while the gateway is down.
        if re.fullmatch(r"[0-9]{1,12}", expiry) and int(expiry) + CLOCK_SLACK < arrived_at:
            raise Refused("dkim-fail", f"The signature of {domain} had expired. Resend the mail.")
        key = await self._key(signature)
        if not await asyncio.to_thread(_header_holds, signature, fields, key):
            raise Refused(
                "dkim-fail",
                f"The signature of {domain} does not fit the header and its key: the mail is "
                "forged, or was changed on its way. If the mailbox is at Microsoft or Proton, set "
                "mailbox.provider; otherwise avoid forwarders, or use a secret address.",
            )
        if raw is not None:
            await asyncio.to_thread(_check_body, signature, fields, raw)

    async def _key(self, signature: Signature) -> bytes:
        name = f"{signature.tag('s')}._domainkey.{signature.domain}"
        if not DOMAIN.fullmatch(name) or len(name) > 253:
            raise Refused("dkim-fail", f"The signature of {signature.domain} names no valid key.")
        try:
            # Made anew each time, because a laptop changes networks.
            resolver = dns.asyncresolver.Resolver(configure=self._name_server is None)
            if self._name_server:
                resolver.port = self._name_server[1]
                resolver.nameservers = [self._name_server[0]]
            resolver.cache = self._cache
            answer = await resolver.resolve(f"{name}.", "TXT", lifetime=DNS_DEADLINE)
        except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
            records = []
        except (dns.exception.DNSException, OSError) as error:
            raise Temporary(f"DNS does not answer for {name} ({type(error).__name__})") from None
        else:
            records = [b"".join(record.strings) for record in answer]
        for record in records:
            if re.search(rb"(^|;)\s*p\s*=\s*[\w+/]", record):  # an empty p= revokes
                return record
        raise Refused(
            "dkim-key",
            f"DNS has no key at {name}. If you sent this mail, publish the key there, or set "
            "mailbox.dns_server to a server that sees it.",
        )


def _header_holds(signature: Signature, fields: Fields, key: bytes) -> bool:
    checker = dkim.DKIM()
    checker.headers = fields.pairs
    # dkimpy would compare both times with our own clock, which may be wrong.
    tags = {name: value for name, value in signature.tags.items() if name not in (b"t", b"x")}
    names = signature.tag("h").lower().encode("latin-1").split(b":")
    try:
        dkim.validate_signature_fields(tags)
        del tags[b"bh"]  # dkimpy then leaves the body to us
        return bool(checker.verify_sig(tags, names, signature.field, lambda *_, **__: key))
    except Exception:  # bad input raises anything from IndexError to AssertionError in there
        return False


def _check_body(signature: Signature, fields: Fields, raw: bytes) -> None:
    relaxed = signature.tag("c").lower().endswith("/relaxed")
    if body_hash(raw, fields.body_start, relaxed=relaxed) != signature.tag("bh"):
        raise Refused(
            "dkim-fail",
            f"The text was changed after {signature.domain} signed it. If the mailbox is at "
            "Microsoft or Proton, set mailbox.provider; otherwise avoid whatever adds a footer, "
            "or use a secret address.",
        )
    if _relabelled(signature, fields, raw):
        raise Refused(
            "dkim-mime",
            f"{signature.domain} did not sign this mail's Content fields, and they do not fit its "
            "body: someone may have changed them. Resend it, or use a secret address.",
        )


def body_hash(raw: bytes, start: int, *, relaxed: bool) -> str:
    """The bh= value of the body that begins at `start` (RFC 6376 §3.4.3, §3.4.4)."""
    digest, blank, empty = hashlib.sha256(), 0, True
    for piece in _pieces(raw, start, relaxed):
        if text := piece.rstrip(b"\n"):  # line ends count only if more text follows
            digest.update(b"\r\n" * blank + text.replace(b"\n", b"\r\n"))
            blank, empty = 0, False
        blank += len(piece) - len(text)
    if not (relaxed and empty):
        digest.update(b"\r\n")
    return base64.b64encode(digest.digest()).decode()


def _pieces(raw: bytes, start: int, relaxed: bool) -> Iterator[bytes]:
    """The body with LF line ends, and with white space reduced if `relaxed`."""
    held = b""  # an end that the next piece may change
    for at in range(start, len(raw), _PIECE):
        piece = (held + raw[at : at + _PIECE]).replace(b"\r\n", b"\n")
        if relaxed and (b" " in piece or b"\t" in piece):
            piece = re.sub(rb"  +", b" ", piece.replace(b"\t", b" ")).replace(b" \n", b"\n")
        text = piece.removesuffix(b"\r")
        text = text.removesuffix(b" ") if relaxed else text
        held = piece[len(text) :]
        yield text
    yield b"" if held == b" " else held


def _relabelled(signature: Signature, fields: Fields, raw: bytes) -> bool:
    """True if unsigned MIME fields do not fit the body, and so may have been changed.

    Gmail does not sign them. Whoever holds a copy of a mail could otherwise name a boundary or an
    encoding under which only some forwarded text of theirs remains.
    """
    if any(len(fields.all(name)) > 1 for name in _CONTENT):
        return True
    labels = BytesHeaderParser().parsebytes(raw[: fields.body_start])
    body = raw[fields.body_start : fields.body_start + _BODY_START].replace(b"\r\n", b"\n")
    if "content-transfer-encoding" not in signature.covered:
        encoding = "".join(fields.all("content-transfer-encoding")).lower()
        if encoding == "base64":
            if not re.fullmatch(rb"[A-Za-z0-9+/=\n]*", body):
                return True
        elif encoding not in ("", "7bit", "8bit", "binary", "quoted-printable"):
            return True
    if "content-type" in signature.covered:
        return False
    if labels.get_content_maintype() == "multipart":
        opening = b"\n--" + (labels.get_boundary() or "").encode(errors="replace")
        preamble, found, _ = (b"\n" + body).partition(opening)
        usual = len(preamble) < 300 and b"MIME" in preamble and b"\n--" not in preamble
        return not found or not (usual or not preamble.strip())
    wide = re.match(r"u(tf|cs|nicode)?[-_]?(7|16|32|2|4|1)", labels.get_content_charset(""))
    return bool(wide or re.match(rb"\s*--\S+\nContent-", body, re.I))
