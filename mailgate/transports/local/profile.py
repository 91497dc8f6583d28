"""An Apple configuration profile, which sets up Mail on an iPhone, iPad or Mac.

It holds no password: the device asks for it. Its identifiers follow from the account, so a newer
profile replaces the older one.
"""

import plistlib
from typing import Any
from uuid import NAMESPACE_DNS, uuid5

from cryptography import x509

from mailgate.config.base import ConfigError
from mailgate.config.local import Local


def hostname(settings: Local) -> str:
    """The name that clients should use: the certificate's, else the host. Raises ConfigError."""
    if not settings.tls_cert:
        return settings.host
    try:
        certificate = x509.load_pem_x509_certificate(settings.tls_cert.read_bytes())
        others = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:  # clients no longer go by the common name
        return settings.host
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a PEM certificate"
        raise ConfigError(f"local.tls_cert: cannot read {settings.tls_cert}: {cause}") from None
    names = [name for name in others.get_values_for_type(x509.DNSName) if "*" not in name]
    names += map(str, others.get_values_for_type(x509.IPAddress))
    return next(
        (n for n in names if n == settings.host.lower()), names[0] if names else settings.host
    )


def mobileconfig(settings: Local, hostname: str) -> bytes:
    identifier = ".".join([*reversed(hostname.lower().split(".")), "mailgate", settings.domain])
    account = _payload("com.apple.mail.managed", f"{identifier}.account") | {
        "EmailAccountDescription": "mailgate",
        "EmailAccountType": "EmailTypeIMAP",
        "EmailAddress": settings.owner,
        "OutgoingPasswordSameAsIncomingPassword": True,
    }
    for way, port in (("Incoming", settings.imap_port), ("Outgoing", settings.smtp_port)):
        account |= {
            f"{way}MailServerAuthentication": "EmailAuthPassword",
            f"{way}MailServerHostName": hostname,
            f"{way}MailServerPortNumber": port,
            f"{way}MailServerUseSSL": settings.tls_cert is not None,
            f"{way}MailServerUsername": settings.owner,
        }
    profile = _payload("Configuration", identifier) | {
        "PayloadDescription": f"Adds the mail account {settings.owner} at {hostname}.",
        "PayloadContent": [account],
    }
    return plistlib.dumps(profile)


def _payload(kind: str, identifier: str) -> dict[str, Any]:
    return {
        "PayloadDisplayName": "mailgate",
        "PayloadIdentifier": identifier,
        "PayloadType": kind,
        "PayloadUUID": str(uuid5(NAMESPACE_DNS, identifier)).upper(),
        "PayloadVersion": 1,
    }
