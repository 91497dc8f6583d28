import imaplib
import plistlib
import shutil
import smtplib
import ssl

import pytest
from cryptography.hazmat.primitives import serialization

from mailgate.config.base import ConfigError
from mailgate.config.local import Local
from mailgate.transports.local.profile import hostname, mobileconfig
from tests.postoffice.rig import AGENT, OWNER, Office, mail
from tests.rig.signing import write_certificates


def pair(directory):
    directory.mkdir(exist_ok=True)
    write_certificates(directory)
    return {"tls_cert": directory / "cert.pem", "tls_key": directory / "key.pem"}


def trusting(directory):
    return ssl.create_default_context(cafile=directory / "ca.pem")


@pytest.fixture
def office(tmp_path):
    with Office(tmp_path, **pair(tmp_path)) as running:
        yield running


@pytest.mark.parametrize("implicit", [True, False])
def test_the_profile_works_with_either_kind_of_tls(office, tmp_path, implicit, monkeypatch):
    if implicit:  # on a busy machine, the client may be slow to say hello
        monkeypatch.setattr("mailgate.transports.local.listener.HELLO_SECONDS", 30)
    profile = mobileconfig(office.settings, hostname(office.settings))
    assert office.password.encode() not in profile
    (account,) = plistlib.loads(profile)["PayloadContent"]
    tls, large = trusting(tmp_path), mail(body="line\r\n" * 200_000)

    def server(way):
        assert account[f"{way}MailServerUseSSL"]
        return account[f"{way}MailServerHostName"], account[f"{way}MailServerPortNumber"]

    if implicit:
        sender = smtplib.SMTP_SSL(*server("Outgoing"), "client", context=tls)
        reader = imaplib.IMAP4_SSL(*server("Incoming"), ssl_context=tls)
    else:
        (sender := smtplib.SMTP(*server("Outgoing"), "client")).starttls(context=tls)
        (reader := imaplib.IMAP4(*server("Incoming"))).starttls(tls)
    with sender, reader:
        sender.login(account["OutgoingMailServerUsername"], office.password)
        sender.sendmail(account["EmailAddress"], [AGENT, OWNER], large)
        assert "STARTTLS" not in reader.capabilities
        reader.login(account["IncomingMailServerUsername"], office.password)
        reader.select()
        assert reader.fetch("1", "(BODY.PEEK[])")[1][0][1] == large
        reader.logout()


def test_no_login_before_tls(office):
    reader, sender = office.stranger(), office.smtp(login=False)
    assert b"LOGINDISABLED" in reader.greeting
    assert b"AUTH=" not in reader.greeting
    for command in (f"LOGIN me {office.password}", "AUTHENTICATE PLAIN"):
        assert reader.ask(command).startswith(b"t NO [PRIVACYREQUIRED]")
    assert not sender.has_extn("auth")
    assert sender.docmd("AUTH PLAIN")[0] == 530


def test_what_came_before_the_handshake_is_dropped(office, tmp_path):
    client = office.stranger()
    client.socket.sendall(b"t STARTTLS\r\nearly LOGIN me %b\r\n" % office.password.encode())
    assert client.line().startswith(b"t OK")
    client.attach(trusting(tmp_path).wrap_socket(client.socket, server_hostname="localhost"))
    assert client.ask("SELECT INBOX") == b"t BAD Log in first\r\n"
    office.stop()
    assert client.line().startswith(b"* BYE")


def test_a_renewal_takes_effect_once_it_is_whole(office, tmp_path):
    def works(directory):
        plain = office.connect(office.settings.imap_port)
        try:
            with trusting(directory).wrap_socket(plain, server_hostname="localhost") as secure:
                return secure.recv(4) == b"* OK"
        except ssl.SSLCertVerificationError:
            return False

    pair(new := tmp_path / "new")
    assert (works(tmp_path), works(new)) == (True, False)
    shutil.copy(new / "cert.pem", tmp_path)
    assert works(tmp_path)
    (tmp_path / "key.pem").unlink()
    assert works(tmp_path)
    shutil.copy(new / "key.pem", tmp_path)
    assert (works(tmp_path), works(new)) == (False, True)


def test_mistakes_name_the_key(tmp_path):
    good, other = pair(tmp_path), pair(tmp_path / "other")
    key = serialization.load_pem_private_key(good["tls_key"].read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    locked = tmp_path / "locked.pem"
    locked.write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"x")))
    for change, words in [
        ({"tls_key": other["tls_key"]}, "local.tls_key: .* is not the key of"),
        ({"tls_key": tmp_path / "none"}, "local.tls_key: cannot read"),
        ({"tls_key": locked}, "no passphrase"),
        ({"tls_cert": good["tls_key"]}, "local.tls_cert: .* PEM certificate"),
        ({"host": "192.0.2.1"}, "local.host: .* an address that this machine has"),
        ({"host": "a..b"}, "local.host: the name a..b is unknown"),
    ]:
        with pytest.raises(ConfigError, match=words), Office(tmp_path, **good | change):
            pass


def test_other_machines_need_tls():
    with pytest.raises(ValueError, match="set tls_cert and tls_key"):
        Local(host="0.0.0.0")


def test_the_profile_keeps_its_identity(tmp_path):
    assert hostname(Local()) == "127.0.0.1"
    assert hostname(Local(host="0.0.0.0", **pair(tmp_path))) == "localhost"
    first, moved, other = (
        plistlib.loads(mobileconfig(Local(imap_port=port), name))["PayloadUUID"]
        for port, name in [(1, "a.example.com"), (2, "a.example.com"), (1, "b.example.com")]
    )
    assert first == moved != other
