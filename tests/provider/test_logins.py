import asyncio
import logging
import stat

import pytest
from aiosmtpd.smtp import SMTP
from structlog.testing import capture_logs

from mailgate.config.base import ConfigError
from mailgate.config.mailbox import Mailbox
from mailgate.transports.base import Temporary
from mailgate.transports.mailbox import checks, oauth
from mailgate.transports.mailbox.login import LoginFailed
from tests.provider.conftest import ALIAS, NO_IDLE, outgoing, until
from tests.rig.provider import Provider
from tests.rig.signing import write_certificates


async def try_smtp(settings, home):
    async with checks.try_smtp(settings, home):
        pass


both = pytest.mark.parametrize("attempt", [checks.try_imap, try_smtp])


@both
async def test_each_failure_names_its_cause(gateway, provider, attempt, tmp_path):
    async def fails(kind, words, **changes):
        with pytest.raises(kind, match=words):
            await attempt(Mailbox.model_validate(provider.settings(**changes)), gateway.home)

    write_certificates(tmp_path)
    plain = {"imap": f"127.0.0.1:{provider.imap_port}", "smtp": f"127.0.0.1:{provider.smtp_port}"}
    starttls = {key: f"{key}://{host}" for key, host in plain.items()}
    for urls in ({}, starttls):
        await fails(Temporary, "not trusted.*ca_file", ca_file=str(tmp_path / "ca.pem"), **urls)
    await fails(Temporary, "takes ...p://", **{k: f"{k}s://{host}" for k, host in plain.items()})
    await fails(ConfigError, "ca_file.*No such file", ca_file=str(tmp_path / "none.pem"))
    await fails(ConfigError, "ca_file.*no PEM", ca_file=str(tmp_path / "key.pem"))
    await fails(ConfigError, "no login is set", password_file=None)
    await fails(ConfigError, "set the variable UNSET", password_file=None, password_env="UNSET")
    await fails(LoginFailed, "login as nobody was refused.*app password", user="nobody")


async def test_no_login_is_sent_without_tls(gateway, provider):
    heard = []

    async def imap(reader, writer):
        writer.write(b"* OK [CAPABILITY IMAP4rev1 AUTH=PLAIN] ready\r\n")
        while line := await reader.readline():
            heard.append(line.split()[1])
            writer.write(line.split()[0] + b" BAD unknown\r\n")

    def smtp():
        return SMTP(None, hostname="x", auth_require_tls=False, authenticator=heard.append)

    servers = {
        "imap": await asyncio.start_server(imap, "127.0.0.1", 0),
        "smtp": await asyncio.get_running_loop().create_server(smtp, "127.0.0.1", 0),
    }
    urls = {k: f"{k}://127.0.0.1:{s.sockets[0].getsockname()[1]}" for k, s in servers.items()}
    for attempt in (checks.try_imap, try_smtp):
        with pytest.raises(Temporary, match="STARTTLS"):
            await attempt(Mailbox.model_validate(provider.settings(**urls)), gateway.home)
    assert set(heard) <= {b"STARTTLS", b"LOGOUT"}
    for server in servers.values():
        server.close()


async def test_a_changed_password_is_fetched_again_and_never_logged(gateway, tmp_path, caplog):
    class Odd(Provider):
        password = 'pä"ss\\word'

    caplog.set_level(logging.DEBUG)
    (file := tmp_path / "password").write_text("stale-password")
    with Odd(imap_settings=NO_IDLE) as provider, capture_logs() as logs:
        table = provider.settings(password_file=None, password_command=f"cat {file}")
        async with gateway.running(table) as account:
            assert "IMAP login as bot@example.com was refused" in gateway.trouble
            file.write_text(provider.password, "utf-8")
            await until(lambda: gateway.trouble is None)
            await account.send(outgoing(provider.mail(provider.owner)))
    assert logs
    assert not any(word in f"{logs}{caplog.text}" for word in ("stale-password", "pä"))


async def test_the_login_may_differ_from_the_address(gateway, provider):
    table = provider.settings(address="alias@example.com", user=provider.account)
    for attempt in (checks.try_imap, try_smtp):
        await attempt(Mailbox.model_validate(table), gateway.home)
    with pytest.raises(LoginFailed, match="SMTP login as other"):
        await try_smtp(Mailbox.model_validate(table | {"smtp_user": "other"}), gateway.home)


async def test_the_device_flow_signs_in_and_tokens_are_refreshed(gateway):
    with Provider("microsoft365", imap_settings=NO_IDLE) as provider:
        service = provider.oauth
        table = provider.settings(
            token_command=None, oauth_client_id="client", oauth_authority=service.authority
        )
        settings, home, shown = Mailbox.model_validate(table), gateway.home, []
        with pytest.raises(ConfigError, match="mailgate init"):
            await checks.try_imap(settings, home)

        service.lifetime = 60  # so short that msal refreshes it before use
        oauth.sign_in(settings, home, shown.append)
        assert "ABCD-EFGH" in shown[0]
        assert stat.S_IMODE(oauth.cache_file(home).stat().st_mode) == 0o600
        service.lifetime = 3600
        await checks.try_imap(settings, home)
        await try_smtp(settings, home)
        assert [grant["grant_type"] for grant in service.grants[1:]] == ["refresh_token"]
        assert {"offline_access", *oauth.SCOPES} <= set(service.grants[1]["scope"].split())

        service.tokens.clear()  # revoked before its time
        async with gateway.running(table):
            assert "was refused" in gateway.trouble
            await until(lambda: gateway.trouble is None)

        service.tokens.clear()
        service.refresh_tokens.clear()
        async with gateway.running(table):
            await until(lambda: "mailgate init" in (gateway.trouble or ""))


async def test_one_mail_can_be_watched_for_without_a_gateway(gateway, provider):
    settings = Mailbox.model_validate(provider.settings())
    provider.deliver(provider.mail(ALIAS, "old"))
    async with checks.watch(settings, gateway.home) as arrivals:
        provider.deliver(provider.mail("bot+help@example.com", "code 1234"))
        assert b"code 1234" in (await arrivals.get()).raw
    provider.stop_imap()
    with pytest.raises(Temporary, match="connection refused"):
        async with checks.watch(settings, gateway.home):
            pass
