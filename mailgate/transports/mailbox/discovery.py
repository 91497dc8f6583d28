"""Works out an address's servers: a preset by its domain or MX, else Thunderbird's autoconfig.

The answer decides who gets the password, so it is taken only over verified HTTPS, and only
servers with TLS count. Only the domain is disclosed. Every failure means "not found". It blocks.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin
from xml.etree import ElementTree

import dns.exception
import dns.resolver
import requests

from mailgate.config.mailbox import DOMAIN
from mailgate.config.providers import provider_of

DEADLINE = 8.0  # seconds for the MX, and again for all look-ups together
MAX_BYTES = 256 * 1024
MAX_REDIRECTS = 3
OWN_PLACES = (
    "https://autoconfig.{}/mail/config-v1.1.xml",
    "https://{}/.well-known/autoconfig/mail/config-v1.1.xml",
)
DATABASE = "https://autoconfig.thunderbird.net/v1.1/{}"

_PASSWORD = {"password-cleartext", "plain"}


def discover(
    address: str, name_server: tuple[str, int] | None = None, ca_file: Path | None = None
) -> dict[str, str]:
    """Return the keys for `[mailbox]` that name the servers, or none if they are not found."""
    domain, mx = address.rpartition("@")[2], ""
    if provider_of(address) == "generic":
        with suppress(dns.exception.DNSException, OSError):
            mx = mail_exchanger(domain, name_server)
    if (provider := provider_of(address, mx)) != "generic":
        return {"provider": provider}
    urls = [place.format(domain) for place in (*OWN_PLACES, DATABASE)]
    # Only the database is asked about the MX's domain: a guess such as co.uk is a stranger's.
    labels = mx.split(".") if DOMAIN.fullmatch(mx) else []
    urls += [DATABASE.format(".".join(labels[-n:])) for n in (3, 2) if len(labels) > n]
    found: dict[str, dict[str, str]] = {}

    def ask(url: str) -> None:
        with suppress(OSError, ValueError, LookupError, ElementTree.ParseError):
            found[url] = servers_in(_fetch(url, ca_file), address)

    # Daemon threads can be abandoned: a server that sends slowly never trips a timeout.
    threads = {url: threading.Thread(target=ask, args=[url], daemon=True) for url in urls}
    for thread in threads.values():
        thread.start()
    deadline = time.monotonic() + DEADLINE
    for url, thread in threads.items():
        thread.join(max(0, deadline - time.monotonic()))
        if found.get(url):
            return found[url]
    return {}


def mail_exchanger(domain: str, name_server: tuple[str, int] | None) -> str:
    """The preferred MX host, or nothing. Raises DNSException or OSError if DNS does not answer."""
    resolver = dns.resolver.Resolver(configure=name_server is None)
    if name_server:
        resolver.port, resolver.nameservers = name_server[1], [name_server[0]]
    try:
        answer = resolver.resolve(f"{domain}.", "MX", lifetime=DEADLINE)
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
        return ""
    return str(min(answer, key=lambda record: record.preference).exchange).rstrip(".").lower()


def _fetch(url: str, ca_file: Path | None) -> bytes:
    verify = str(ca_file) if ca_file else True
    for _ in range(MAX_REDIRECTS + 1):
        if not url.lower().startswith("https://"):
            break
        with requests.get(
            url, verify=verify, timeout=DEADLINE, allow_redirects=False, stream=True
        ) as response:
            if not response.is_redirect:
                response.raise_for_status()
                body = b""
                for piece in response.iter_content(16384):
                    if len(body := body + piece) > MAX_BYTES:
                        raise ValueError("too large")
                return body
            url = urljoin(url, response.headers["Location"])
    raise ValueError("a redirect too many, or one away from HTTPS")


def servers_in(xml: bytes, address: str) -> dict[str, str]:
    """The best IMAP and SMTP server of a config-v1.1.xml, or none unless it has both."""
    local, _, domain = address.rpartition("@")
    root, keys = ElementTree.fromstring(xml), {}

    def text(server: ElementTree.Element, tag: str) -> str:
        value = server.findtext(tag, "").strip().replace("%EMAILADDRESS%", address)
        return value.replace("%EMAILLOCALPART%", local).replace("%EMAILDOMAIN%", domain)

    for service, tag, login in (("imap", "incoming", "user"), ("smtp", "outgoing", "smtp_user")):
        usable = []
        for server in root.iterfind(f"emailProvider/{tag}Server[@type='{service}']"):
            host, port = text(server, "hostname"), text(server, "port")
            scheme = {"SSL": f"{service}s", "STARTTLS": service}.get(
                text(server, "socketType").upper()
            )
            if scheme and DOMAIN.fullmatch(host) and port.isdecimal() and 0 < int(port) < 65536:
                ways = {(way.text or "").strip() for way in server.iterfind("authentication")}
                rank = not ways & _PASSWORD, scheme == service  # implicit TLS first (RFC 8314)
                usable.append((rank, f"{scheme}://{host}:{int(port)}", text(server, "username")))
        if not usable:
            return {}
        _, keys[service], user = min(usable, key=lambda each: each[0])
        user = user if user and "%" not in user and user.isprintable() else address
        if user != keys.get("user", address):
            keys[login] = user
    return keys
