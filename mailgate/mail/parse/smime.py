"""Takes the content out of opaque-signed S/MIME (RFC 8551 §3.5.2).

The signature is not checked, and proves nothing to mailgate. Call this through `heavy.Budget`.
"""

from mailgate.mail.parse.heavy import Unopened

MEDIA_TYPES = ("application/pkcs7-mime", "application/x-pkcs7-mime")


def signed_content(data: bytes) -> bytes:
    from asn1crypto.cms import ContentInfo

    info = ContentInfo.load(data)
    if "enveloped" in (kind := info["content_type"].native):
        raise Unopened("it is encrypted")
    if kind == "signed_data":
        content = info["content"]["encap_content_info"]["content"].native
        if isinstance(content, bytes):
            return content
    raise Unopened("it holds no signed text")
