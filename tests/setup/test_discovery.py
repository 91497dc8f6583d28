"""Finding an address's servers, against a loopback name server and web server."""

import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import dns.message
import dns.rrset
import pytest

from mailgate.cli.init_account import setting_up
from mailgate.config.home import Home
from mailgate.transports.mailbox import discovery
from tests.rig.signing import write_certificates

ADDRESS = "bot@example.com"
FOUND = {"imap": "imaps://in.example.com:993", "smtp": "smtp://out.example.com:587", "user": "bot"}
FOUND["smtp_user"] = ADDRESS


def server(tag, kind, host, port, socket, user):
    fields = {"hostname": host, "port": port, "socketType": socket, "username": user}
    inside = "".join(f"<{name}> {value} </{name}>" for name, value in fields.items())
    return f'<{tag}Server type="{kind}">{inside}</{tag}Server>'


XML = "".join(
    (
        "<clientConfig><emailProvider>",
        server("incoming", "pop3", "pop.example.com", 995, "SSL", ""),
        server("incoming", "imap", "in.example.com", 143, "STARTTLS", "%EMAILLOCALPART%"),
        server("incoming", "imap", "in.%EMAILDOMAIN%", 993, "SSL", "%EMAILLOCALPART%"),
        server("outgoing", "smtp", "out.example.com", 25, "plain", "%EMAILADDRESS%"),
        server("outgoing", "smtp", "out.example.com", 587, "STARTTLS", "%EMAILADDRESS%"),
        "</emailProvider></clientConfig>",
    )
)


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = SimpleNamespace(mx=[], pages={}, asked=[], over=threading.Event())

    def resolve(request, client, _):
        response = dns.message.make_response(query := dns.message.from_wire(request[0]))
        if world.mx:
            name = query.question[0].name
            response.answer.append(dns.rrset.from_text(name, 0, "IN", "MX", *world.mx))
        request[1].sendto(response.to_wire(), client)

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            world.asked.append(self.path)
            page = world.pages.get(self.path)
            moved = bool(page) and page.startswith(("/", "http"))
            self.send_response(302 if moved else 200 if page else 404)
            self.send_header("Location", page if moved else "")
            self.end_headers()
            self.wfile.write((page or "").encode())
            while page == "drip" and not world.over.wait(0.05):
                self.wfile.write(b" ")

        def log_message(self, *_):
            pass

    write_certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    web, plain = (ThreadingHTTPServer(("127.0.0.1", 0), Pages) for _ in range(2))
    web.socket = context.wrap_socket(web.socket, server_side=True)
    names = socketserver.UDPServer(("127.0.0.1", 0), resolve)
    base, world.plain = f"https://127.0.0.1:{web.server_port}", plain.server_port
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(discovery, "OWN_PLACES", (base + "/own/{}", base + "/known/{}"))
    monkeypatch.setattr(discovery, "DATABASE", base + "/database/{}")
    world.flags = {"dns_server": "{}:{}".format(*names.server_address)}
    world.flags["ca_file"] = str(tmp_path / "ca.pem")
    world.discover = lambda address=ADDRESS, ca=tmp_path / "ca.pem": discovery.discover(
        address, names.server_address, ca
    )
    for each in (web, plain, names):
        threading.Thread(target=each.serve_forever, args=(0.01,), daemon=True).start()
    yield world
    world.over.set()
    for each in (web, plain, names):
        each.shutdown()
        each.server_close()


def test_a_preset_by_address_or_by_mx_needs_no_look_up(world):
    assert world.discover("bot@icloud.com") == {"provider": "icloud"}
    world.mx = ["20 backup.example.net.", "1 ASPMX.L.GOOGLE.COM."]
    assert world.discover() == {"provider": "gmail"} and not world.asked


def test_the_domain_outranks_the_database_which_also_knows_its_mx(world):
    world.mx = ["10 mx1.example.net."]
    world.pages = {"/database/example.net": XML.replace("out.", "hoster.")}
    assert world.discover()["smtp"] == "smtp://hoster.example.com:587"
    world.pages |= {"/own/example.com": "<html>", "/known/example.com": "/moved", "/moved": XML}
    assert world.discover() == FOUND
    assert "/own/example.net" not in world.asked and "bot" not in "".join(world.asked)


def test_nothing_unsafe_or_endless_is_taken(world, monkeypatch):
    monkeypatch.setattr(discovery, "DEADLINE", 0.5)
    for page in (
        f"http://127.0.0.1:{world.plain}/moved",
        "/own/example.com",
        XML.replace("STARTTLS", "plain"),
        XML.replace("out.example.com", "user@out.example.com/"),
        XML + " " * discovery.MAX_BYTES,
        "drip",
    ):
        world.pages = {"/own/example.com": page, "/moved": XML}
        assert world.discover() == {}, page
    world.pages = {"/own/example.com": XML}
    assert world.discover(ca=None) == {}  # a certificate that nobody vouches for


def test_init_uses_what_is_found_and_a_flag_outranks_it(world, tmp_path):
    world.pages = {"/own/example.com": XML}
    with setting_up(Home(tmp_path / "home")) as setup:
        setup.find_servers(world.flags | {"address": ADDRESS, "user": "login"})
        assert (setup.settings.imap, setup.settings.imap_login) == (FOUND["imap"], "login")
    world.mx = ["0 example-com.mail.protection.outlook.com."]
    with setting_up(Home(tmp_path / "home")) as setup:
        setup.find_servers(world.flags | {"address": ADDRESS})
        assert setup.settings.provider == "microsoft365"
