"""Each provider's profile, in both directions."""

import pytest

from mailgate.config.mailbox import Mailbox
from mailgate.mail.parse.head import read_head
from mailgate.transports.base import Refused
from mailgate.transports.mailbox.addresses import addressing
from mailgate.transports.mailbox.checks import in_junk
from tests.provider.conftest import ALIAS, NO_IDLE, SECRET, outgoing
from tests.rig.profiles import PROFILES, prepend
from tests.rig.provider import Provider

ALTERING = ("microsoft365", "outlook", "proton")


@pytest.mark.parametrize("name", PROFILES)
async def test_the_owner_passes_a_forger_does_not_and_the_answer_can_be_replied_to(gateway, name):
    with Provider(name, imap_settings=NO_IDLE) as provider:
        async with gateway.running(table := provider.settings()) as account:
            to = ALIAS if provider.has_plus_addresses else provider.account
            provider.from_owner(provider.mail(to))
            proof = await gateway.proof(account)
            assert proof.method == ("verdict" if name in ALTERING else "dkim")
            assert [one.address for one in proof.head.to] == [to]

            # With a stranger's signature, then also with the owner's from another mail.
            stolen = provider.sign(provider.mail(to)).partition(b"From: ")[0]
            for raw in (provider.mail(to), stolen + provider.mail(to, "Do harm")):
                provider.forge(raw)
                with pytest.raises(Refused):
                    await gateway.proof(account)

            provider.from_owner(provider.mail(to), folder=provider.profile.junk)
            assert await in_junk(Mailbox(**table), gateway.home, 1) == {provider.profile.junk: 1}

            author, reply_to = addressing(Mailbox(**table)).author("opus", provider.owner)
            raw = provider.mail(
                provider.owner, sender=author.address, Reply_To=reply_to and reply_to.address
            )
            await account.send(outgoing(raw))
        (answer,) = provider.inbox(provider.owner)
        assert (answer["Reply-To"] or answer["From"]) == to
        assert len(provider.inbox(provider.account, provider.profile.sent)) == 1


@pytest.mark.parametrize(
    ("name", "outcome"), [("microsoft365", "tenant"), ("outlook", None), ("proton", None)]
)
async def test_unsigned_mail_from_inside_counts_only_in_a_tenant(gateway, name, outcome):
    colleague = "me@example.com"
    with Provider(name, imap_settings=NO_IDLE) as provider:
        async with gateway.running(provider.settings(senders=[{"address": colleague}])) as account:
            provider.forge(provider.mail(ALIAS, sender=colleague))
            with pytest.raises(Refused):
                await gateway.proof(account)
            raw = prepend(provider.mail(ALIAS, sender=colleague), *PROFILES["microsoft365"].inside)
            provider.store(raw, ALIAS)
            if outcome:
                assert (await gateway.proof(account)).method == outcome
            else:
                with pytest.raises(Refused, match="secret address"):
                    await gateway.proof(account)


async def test_yahoo_signs_no_message_id_and_its_reply_keeps_the_thread(gateway, provider):
    signed = "Date:From:To:In-Reply-To:References:Subject:From:Subject:Reply-To".lower().split(":")
    async with gateway.running(provider.settings()) as account:
        reply = provider.mail(ALIAS, In_Reply_To="<a@example.com>", References="<a@example.com>")
        provider.deliver(provider.sign(reply, headers=signed))
        proof = await gateway.proof(account)
    assert (proof.method, proof.head.references) == ("dkim", ("<a@example.com>",))


@pytest.mark.parametrize("name", ["gmail", "generic"])
async def test_one_account_writes_to_itself_without_looping(gateway, name):
    async def outcomes(count):
        found = {}
        for _ in range(count):
            arrival = await gateway.next()
            try:
                found[arrival.folder] = (
                    await account.prove(arrival, read_head(arrival.raw))
                ).method
            except Refused as refusal:
                found[arrival.folder] = f"refused: {refusal.rule}"
        return found

    gateway.markers.add(marker := "<marker@example.com>")
    with Provider(name, imap_settings=NO_IDLE) as provider:
        me, sent = provider.account, provider.profile.sent
        table = provider.settings(senders=[{"address": me, "secret_env": "OWNER_SECRET"}])
        async with gateway.running(table) as account:
            provider.store(provider.mail("customer@example.net", sender=me), me, sent)  # not taken
            provider.to_self(provider.mail(f"bot+opus--{SECRET}@example.com", sender=me))
            assert await outcomes(2) == {"INBOX": "secret", "\\Sent": "secret"}

            ours = provider.mail(me, sender=me, References=marker, X_Mailgate_Kind="answer")
            await account.send(outgoing(ours, me))
            assert await outcomes(2) == {"INBOX": "refused: own", "\\Sent": "refused: own"}

            provider.to_self(provider.mail(me, sender=me, References=marker))
            assert await outcomes(2) == {"INBOX": "refused: other-copy", "\\Sent": "sent-copy"}

            provider.forge(provider.mail(me, sender=me, References=marker), folder=sent)
            assert await outcomes(1) == {"\\Sent": "refused: sent-copy"}
