"""`mailgate init` at a terminal: mistakes, one account, Microsoft's sign-in and iCloud's logins."""

import re
import sys
from contextlib import contextmanager

import pytest
import segno

from mailgate.cli.init_account import MailboxSetup
from mailgate.config.home import Home
from mailgate.config.mailbox import Mailbox
from mailgate.config.providers import provider_of
from mailgate.transports.mailbox.login import Credentials
from tests.rig.gateway import MAILGATE, attached, free_port, text
from tests.rig.terminal import Terminal
from tests.setup.test_doctor import stand_in
from tests.setup.test_service import FILES, MANAGER

# Does what Microsoft's page does once the user has signed in.
BROWSER = """
import json, ssl, sys, urllib.parse as parse, urllib.request as request
ca, url = sys.argv[1:]
form = json.load(request.urlopen(url, context=ssl.create_default_context(cafile=ca)))
target = dict(parse.parse_qsl(parse.urlsplit(url).query))["redirect_uri"]
request.urlopen(target, parse.urlencode(form).encode())
"""
ONE_ACCOUNT, SERVICE = "itself? [yes]:", "at each login? [yes]:"


@contextmanager
def init(newcomer, manager="echo no session bus >&2; exit 1", env=None, **changes):
    for name in ("systemctl", "launchctl"):
        stand_in(newcomer, name, manager)
    flags = newcomer.flags(password_stdin=None, **changes)
    command = [*MAILGATE, "init", *flags]
    with Terminal(command, newcomer.env | (env or {}), newcomer.scratch) as terminal:
        yield terminal
        assert terminal.process.wait(60) == 0
        assert "".join(newcomer.provider.password.split()) not in terminal.shown


def answer(terminal, question, words="", count=1):
    terminal.expect(question, count)
    terminal.press(f"{words}\n")


def drawn(link):
    """A link's QR code, as `Terminal.shown` has it."""
    rows = [*segno.make_qr(link, error="L").matrix_iter(border=4), [0] * 200]
    blocks = {(0, 0): "", (1, 0): "▀", (0, 1): "▄", (1, 1): "█"}
    lines = zip(rows[::2], rows[1::2], strict=True)
    return "".join(blocks[pair] for line in lines for pair in zip(*line, strict=False))


def test_each_mistake_is_asked_again_and_the_other_answers_stay(shared):
    provider, to = shared.provider, "bot+help@example.com"
    with init(shared, address=None, smtp=None, ca_file=None) as terminal:
        answer(terminal, "mail address:", "bot")
        answer(terminal, "not a mail address", " Bto@Example.com")
        answer(terminal, "HOST:PORT:", f"127.0.0.1:{(closed := free_port())}")
        answer(terminal, "Password (not shown):", provider.password)
        answer(terminal, f":{provider.imaps_port}]:")
        answer(terminal, "certificate file [none]:", provider.ca_file)
        answer(terminal, "or login name):")
        answer(terminal, "[bto@example.com]:", "bot@example.com")
        answer(terminal, "Password (not shown):", "wrong", count=2)
        answer(terminal, "or login name):", provider.password, count=2)
        answer(terminal, f":{closed}]:", f"127.0.0.1:{provider.smtps_port}")
        answer(terminal, "(plus/domain/none) [plus]:")
        answer(terminal, ONE_ACCOUNT, "n")
        for count, sender in enumerate(("other@example.org", provider.owner), 1):
            terminal.expect("Waiting for that mail")
            terminal.expect("send the mail it opens", count)
            link, code = re.findall(r"(mailto:\S+?subject=(\w{4}-\w{4}))", terminal.shown)[-1]
            terminal.expect(drawn(link))
            provider.from_owner(provider.mail(to, "", "aaaa-bbbb"))
            terminal.expect("its code is wrong", count)
            provider.from_owner(provider.mail(to, "", code, sender=sender))
            answer(terminal, f"{sender}. Is that you?", "Y" if sender == provider.owner else "no")
        answer(terminal, SERVICE)
        terminal.expect("no session bus")
        terminal.expect("The mailbox is set up")
    assert shared.mailbox["senders"] == [{"address": provider.owner, "proof": "dkim"}]
    assert (shared.home / shared.mailbox["password_file"]).read_text() == provider.password + "\n"


@pytest.mark.parametrize("newcomer", ["gmail"], indirect=True)
def test_one_gmail_account_gets_from_a_clean_home_to_an_answer(newcomer):
    provider = newcomer.provider
    newcomer.owner = provider.account
    newcomer.submit = lambda mail: (provider.to_self(mail.as_bytes()), mail)[1]
    (script := newcomer.scratch / "manager.py").write_text(MANAGER)
    file = FILES["launchd" if sys.platform == "darwin" else "systemd"]
    with init(newcomer, address=None) as terminal:
        answer(terminal, "mail address:", provider.account)
        answer(terminal, "Password (not shown):", provider.password)
        answer(terminal, ONE_ACCOUNT)
        answer(terminal, SERVICE, "no")
    address = re.search(r"Writeto(bot\+\S+?@example.com)", terminal.shown)[1]
    assert drawn(f"mailto:{address.replace('+', '%2B')}") in terminal.shown
    assert text(newcomer.start().ask(address, "!!say quince")).startswith("quince")
    (welcome,) = (m for m in provider.inbox(provider.account) if "Welcome" in m["Subject"])
    assert address.encode() in attached(welcome)["mailgate.vcf"]
    newcomer.stop()

    # The service's gateway has no model to ask, so it comes second.
    try:
        manager = f'trap "" HUP; exec "{sys.executable}" "{script}" {file} "$@"'
        with init(newcomer, manager) as terminal:
            answer(terminal, "one of these again? [no]:")
            answer(terminal, SERVICE)
            terminal.expect("starts at each login")
    finally:
        assert "Removed" in newcomer.succeed("service", "uninstall")


@pytest.mark.parametrize("newcomer", ["microsoft365"], indirect=True)
def test_a_blocked_device_code_is_explained_and_the_browser_signs_in(newcomer):
    provider = newcomer.provider
    provider.oauth.refusals.append("AADSTS530035: Access has been blocked by security defaults.")
    (script := newcomer.scratch / "browser.py").write_text(BROWSER)
    command = f'"{sys.executable}" "{script}" "{provider.ca_file}" "$1" &'
    env = {"BROWSER": str(stand_in(newcomer, "browser", command))}
    with init(newcomer, env=env, device_code=None, owner="me@example.com", no_pair=True) as shell:
        answer(shell, "[browser]:", "code")
        shell.expect("New tenants block device codes")
        answer(shell, "id [app]:")
        answer(shell, "/tenant]:")
        answer(shell, "[code]:", "b")
        answer(shell, SERVICE, "no")
    assert provider.oauth.grants[-1]["grant_type"] == "authorization_code"
    assert provider.oauth.authorized["login_hint"] == provider.account
    assert (newcomer.home / "oauth.json").stat().st_mode & 0o777 == 0o600


def test_without_plus_addresses_it_pairs_until_a_mail_is_signed(shared):
    provider = shared.provider
    with init(shared, provider="yahoo") as terminal:
        answer(terminal, "Password (not shown):", provider.password)
        answer(terminal, ONE_ACCOUNT, "n")
        for count, deliver in enumerate((provider.deliver, provider.from_owner), 1):
            terminal.expect("send the mail it opens", count)
            code = re.findall(r"mailto:bot@example.com\?subject=(.{9})", terminal.shown)[-1]
            deliver(provider.mail(provider.account, "", code))
        answer(terminal, "Is that you?")
        answer(terminal, SERVICE, "no")
        terminal.expect("has no place for one")
        terminal.expect("Write to bot@example.com, and start with @opus")
    assert (shared.mailbox["aliases"], shared.mailbox["senders"][0]["proof"]) == ("none", "dkim")


def test_a_misspelled_domain_is_asked_again(tmp_path, monkeypatch):
    typed, known = iter(["me@gmial.com", "no", "me@gmail.com"]), {"me@gmail.com": "gmail"}
    monkeypatch.setattr("builtins.input", lambda: next(typed))
    monkeypatch.setattr("mailgate.cli.dialogue.is_interactive", lambda: True)
    monkeypatch.setattr(
        "mailgate.transports.mailbox.discovery.discover",
        lambda address, *_: {"provider": known[address]} if address in known else {},
    )
    setup = MailboxSetup(Home(tmp_path), tmp_path)
    setup.find_servers({})
    assert setup.table == {"address": "me@gmail.com", "provider": "gmail"}


def mailbox(**table):
    return Mailbox.model_validate(table | {"senders": [{"address": "owner@example.org"}]})


@pytest.mark.parametrize(
    ("name", "words"), [("outlook", "older account"), ("microsoft365", "Authenticated SMTP")]
)
def test_microsofts_refusal_of_smtp_is_explained(tmp_path, name, words):
    settings = mailbox(address="bot@example.com", provider=name, oauth_client_id="app")
    reply = (
        "5.7.139 Authentication unsuccessful, SmtpClientAuthentication is disabled for the Mailbox"
    )
    assert words in str(Credentials(settings, Home(tmp_path)).rejected("SMTP", "bot", reply, "t0k"))


@pytest.mark.parametrize(
    ("domain", "host", "aliases"),
    [
        ("yahoo.co.uk", "imap.mail.yahoo.com", "none"),
        ("aol.com", "imap.aol.com", "none"),
        ("gmx.de", "imap.gmx.net", "none"),
        ("gmx.fr", "imap.gmx.com", "none"),
        ("web.de", "imap.web.de", "none"),
        ("zoho.com", "imap.zoho.com", "plus"),
        ("zohomail.eu", "imap.zoho.eu", "plus"),
    ],
)
def test_an_address_picks_its_preset_and_an_old_config_keeps_its_aliases(domain, host, aliases):
    address = f"bot@{domain}"
    settings = mailbox(address=address, provider=provider_of(address))
    assert (settings.imap_server.host, settings.aliases) == (host, aliases)
    assert settings.imap_login == settings.smtp_login == ("bot" if domain == "web.de" else address)
    assert mailbox(address=address, imap=settings.imap, smtp=settings.smtp).aliases == "plus"


@pytest.mark.parametrize("user", ["primary", "primary@icloud.com"])
def test_a_custom_domain_at_icloud_has_the_primary_name_for_both_logins(user):
    settings = mailbox(address="bot@example.com", provider="icloud", user=user)
    assert (settings.imap_login, settings.smtp_login) == (user, "primary@icloud.com")


@pytest.mark.parametrize("newcomer", ["icloud"], indirect=True)
def test_a_custom_domain_at_icloud_is_asked_for_the_primary_address(newcomer):
    flags = {"address": "agents@example.net", "owner": newcomer.owner, "no_pair": True}
    with init(newcomer, **flags) as terminal:
        answer(terminal, "(NAME@icloud.com):", newcomer.provider.account)
        answer(terminal, "Password (not shown):", newcomer.provider.password)
        answer(terminal, SERVICE, "no")
    assert (newcomer.mailbox["user"], newcomer.mailbox["smtp_user"]) == ("bot", "bot@example.com")
