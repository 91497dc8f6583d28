import asyncio
import ssl

import pytest
from aiosmtpd.smtp import SMTP, AuthResult

from mailgate.transports.base import Permanent, Temporary
from mailgate.transports.mailbox import smtp
from tests.provider.conftest import SECRET, outgoing, until
from tests.rig.profiles import BRIDGE_OFFLINE
from tests.rig.provider import Provider


def answer(provider, body="Hello"):
    return provider.mail(provider.owner, body, sender=provider.account)


@pytest.mark.parametrize("scheme", ["smtps", "smtp"])
async def test_mail_leaves_unchanged_from_the_account(gateway, provider, scheme, monkeypatch):
    monkeypatch.setattr(smtp, "_PIECE", 2)
    raw = answer(provider, ".\n.dot\n\n\n\nGrüße\n.")
    url = f"{scheme}://localhost:{getattr(provider, f'{scheme}_port')}"
    async with gateway.running(provider.settings(smtp=url)) as account:
        assert account.traits.max_size == smtp.USUAL_SIZE
        await account.send(outgoing(raw))
        assert account.traits.max_size == provider.profile.max_size
    ((envelope, recipients, sent),) = provider.submitted
    assert (envelope, recipients) == (provider.account, (provider.owner,))
    assert sent.endswith(raw)


async def test_a_burst_shares_a_connection_and_a_stale_one_is_replaced(gateway, provider):
    async with gateway.running(provider.settings()) as account:
        await account.send(outgoing(answer(provider)))
        first = account._smtp._client
        await account.send(outgoing(answer(provider)))
        assert account._smtp._client is first
        provider.stop_smtp()
        provider.start_smtp()
        await account.send(outgoing(answer(provider)))
        provider.stop_smtp()
        with pytest.raises(Temporary, match=r"SMTP server .*connection refused"):
            await account.send(outgoing(answer(provider)))
    assert len(provider.inbox(provider.owner)) == 3


async def test_an_idle_connection_is_closed(gateway, provider, monkeypatch):
    monkeypatch.setattr(smtp, "LINGER", 0.01)
    async with gateway.running(provider.settings()) as account:
        await account.send(outgoing(answer(provider)))
        await until(lambda: account._smtp._client is None)


async def test_refusals_are_sorted_by_whether_they_pass(gateway, provider):
    replies = {
        "451 4.3.0 Mail server temporarily rejected message": Temporary,
        "432 4.3.2 Concurrent connections limit exceeded": Temporary,
        "550 5.4.5 Daily user sending limit exceeded": Temporary,
        "554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException": Temporary,
        "554 5.2.2 mailbox full": Temporary,
        "550 5.1.8 Access denied, bad outbound sender": Temporary,
        "552 5.3.4 Message size exceeds fixed limit": Permanent,
        "552 5.7.0 This message was blocked": Permanent,
        "554 5.2.252 SendAsDenied": Permanent,
    }
    async with gateway.running(provider.settings()) as account:
        for reply, kind in replies.items():
            provider.refuse_data.append(reply)
            with pytest.raises(kind, match=reply[4:]):
                await account.send(outgoing(answer(provider)))
    assert not provider.submitted


async def test_each_recipient_gets_one_copy_when_some_are_refused(gateway, provider):
    late, gone = "late@example.org", "gone@example.org"
    provider.refuse_recipient = {late: "450 4.2.1 Later", gone: "550 5.1.1 No such user"}
    mail = outgoing(answer(provider), provider.owner, late, gone)
    async with gateway.running(provider.settings()) as account:
        for _ in range(2):
            with pytest.raises(Temporary, match="Later"):
                await account.send(mail)
        del provider.refuse_recipient[late]
        await account.send(mail)
        with pytest.raises(Permanent, match="No such user"):
            await account.send(outgoing(answer(provider), gone))
    assert [recipients for _, recipients, _ in provider.submitted] == [(provider.owner,), (late,)]


async def test_a_refusal_does_not_repeat_a_secret(gateway, provider):
    senders = [{"address": provider.owner, "secret_env": "OWNER_SECRET"}]
    provider.refuse_data.append(f"550 5.7.1 bot+opus--{SECRET}@example.com is not yours")
    async with gateway.running(provider.settings(senders=senders)) as account:
        with pytest.raises(Permanent, match=r"opus--\[secret\]@"):
            await account.send(outgoing(answer(provider)))


async def test_sent_gets_one_read_copy_and_its_failure_fails_no_send(
    gateway, provider, monkeypatch
):
    monkeypatch.setattr("mailgate.transports.mailbox.sent.LAST_COPIES", 0.1)
    mail = outgoing(answer(provider))
    async with gateway.running(provider.settings()) as account:
        await account.send(mail)
        await account.send(mail)
        await asyncio.wait([account._copies.filing])
        provider.stop_imap()
        await account.send(outgoing(answer(provider)))
    assert [file.name[-4:] for file in provider.files(provider.account, "Sent")] == [":2,S"]
    assert len(provider.inbox(provider.owner)) == 3


async def test_blocked_attachments_and_mail_over_the_limit_are_permanent(gateway):
    with Provider("gmail") as provider:
        script = b'Content-Disposition: attachment; filename="build.js"\r\n' + answer(provider)
        huge = answer(provider) + b"x" * provider.profile.max_size
        async with gateway.running(provider.settings()) as account:
            for raw in (script, huge):
                with pytest.raises(Permanent, match="552"):
                    await account.send(outgoing(raw))
            assert account.traits.max_size == 25_000_000


async def test_a_copy_goes_to_sent_though_search_is_refused(gateway, provider, monkeypatch):
    async def refused(connection, criteria):
        await connection._call("UID", "SEARCH", "NO-SUCH-KEY")

    monkeypatch.setattr("mailgate.transports.mailbox.imap.Connection._search", refused)
    async with gateway.running(provider.settings()) as account:
        await account.send(outgoing(answer(provider)))
        await asyncio.to_thread(provider.wait_for, provider.account, 1, "Sent", 20)
    assert len(provider.files(provider.account, "Sent")) == 1


async def test_mail_waits_while_proton_bridge_is_offline(gateway):
    with Provider("proton") as provider:
        mail = outgoing(answer(provider))
        provider.refuse_data += [BRIDGE_OFFLINE, "554 5.0.0 Error: invalid recipient"]
        async with gateway.running(provider.settings()) as account:
            for kind in (Temporary, Permanent):
                with pytest.raises(kind, match="554"):
                    await account.send(mail)


async def test_proton_bridge_delivers_two_mails_with_the_same_words(gateway):
    with Provider("proton") as provider:
        first, second = (outgoing(answer(provider)) for _ in range(2))
        async with gateway.running(provider.settings()) as account:
            for mail in (first, first, second):
                await account.send(mail)
        delivered = provider.inbox(provider.owner)
    assert [mail["Message-ID"] for mail in delivered] == [first.message_id, second.message_id]


class Relay:
    """Refuses a client that calls itself loopback: at once like Google, or late like Postfix."""

    def __init__(self, refuses_at):
        self.refuses_at, self.names = refuses_at, []

    async def handle_EHLO(self, server, session, envelope, name, replies):
        if self.refuses_at == "EHLO" and name == "[127.0.0.1]":
            return ["421 4.7.0 Try again later, closing connection. (EHLO)"]
        session.host_name = name
        return replies

    async def handle_RCPT(self, server, session, envelope, address, options):
        if session.host_name == "[127.0.0.1]":
            return "554 5.7.1 <[127.0.0.1]>: Helo command rejected: Access denied"
        envelope.rcpt_tos.append(address)
        self.names.append(session.host_name)
        return "250 OK"


@pytest.mark.parametrize("refuses_at", ["EHLO", "RCPT"])
async def test_a_server_that_refuses_loopback_is_greeted_with_the_domain(
    gateway, provider, refuses_at
):
    relay, tls = Relay(refuses_at), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(provider.root / "cert.pem", provider.root / "key.pem")

    def session():
        return SMTP(
            relay,
            hostname="relay",
            tls_context=tls,
            authenticator=lambda *_: AuthResult(success=True),
        )

    async with await asyncio.get_running_loop().create_server(session, "127.0.0.1", 0) as server:
        url = f"smtp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with gateway.running(provider.settings(smtp=url)) as account:
            mail = outgoing(answer(provider))
            if refuses_at == "RCPT":
                with pytest.raises(Temporary, match="Helo command rejected"):
                    await account.send(mail)
            await account.send(mail)
    assert relay.names == ["example.com"]
