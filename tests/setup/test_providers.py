"""From no config to a conversation, through the real commands, on each provider's profile."""

import pytest

from tests.rig.gateway import attached, kind, text, until
from tests.rig.length import wide
from tests.rig.profiles import PROFILES

ALTERING = ("microsoft365", "outlook", "proton")
UNUSUAL = ("microsoft365", "proton")  # between them: OAuth, STARTTLS and altered mail
WITH_PLUS = {name for name, profile in PROFILES.items() if profile.plus_addresses}


def turns(gateway):
    return gateway.log.count("turn started")


@pytest.mark.parametrize(
    "newcomer",
    [
        pytest.param("generic", marks=pytest.mark.fresh),
        *UNUSUAL,
        *map(wide, sorted(WITH_PLUS - {"generic", *UNUSUAL})),
    ],
    indirect=True,
)
def test_init_doctor_a_conversation_and_a_forger(newcomer, api):
    provider = newcomer.provider
    newcomer.send("haiku", "!!say from before set-up")
    said = newcomer.pair()
    proof = "verdict" if provider.name in ALTERING else "dkim"
    assert newcomer.mailbox["senders"] == [{"address": provider.owner, "proof": proof}]
    assert provider.password not in said + newcomer.config.read_text()
    secret = newcomer.home / ("oauth.json" if provider.profile.oauth_only else "mailbox-password")
    assert secret.stat().st_mode & 0o777 == 0o600

    first = newcomer.send("haiku", "!!say quince")  # before the first start
    # So that this test needs no sandbox.
    newcomer.config.write_text(newcomer.config.read_text().replace('"edit"', '"read"'))
    assert "ok    round trip" in newcomer.succeed("doctor")
    assert not api.requests

    (answer,) = newcomer.start().replies(first)
    assert text(answer).startswith("quince")
    provider.forge(provider.mail("bot+haiku@example.com", "!!say forged"))
    assert "!!say quince" in text(newcomer.ask(answer, "!!recall"))
    welcome = provider.inbox(provider.owner)[0]
    assert "Welcome" in welcome["Subject"] and "mailgate.vcf" in attached(welcome)
    assert len(provider.inbox(provider.owner)) == 3 and turns(newcomer) == 2
    refused = [line for line in newcomer.log.splitlines() if "refused" in line]
    assert len(refused) == 2 and "rule=own-mail" in refused[0]  # the doctor's mail
    assert "rule=dkim-domain" in refused[1]


@pytest.mark.parametrize(
    "newcomer", ["gmail", wide("proton"), wide("icloud"), wide("zoho")], indirect=True
)
def test_one_account_writes_to_itself_without_looping(newcomer):
    provider = newcomer.provider
    newcomer.owner = me = provider.account
    newcomer.submit = lambda mail: (provider.to_self(mail.as_bytes()), mail)[1]
    assert "weaker" in newcomer.pair(provider.to_self)
    secret = (newcomer.home / newcomer.mailbox["senders"][0]["secret_file"]).read_text().strip()
    answer = newcomer.start().ask(f"haiku--{secret}", "!!say quince")
    # Gmail ignores Reply-To in one's own mail. Proton has the secret address in From.
    to = answer["From"].addresses[0].addr_spec
    assert "!!say quince" in text(newcomer.ask(to, "!!recall", answering=answer))
    provider.forge(provider.mail(me, "!!say forged", sender=me, References=answer["References"]))

    # Each of three mails of ours comes back twice, and so did two of the owner's.
    until(lambda: newcomer.log.count("refused") == 9, "every copy to be judged")
    assert newcomer.log.count("rule=own-mail") == 6
    assert len(provider.submitted) == 3 and turns(newcomer) == 2
    assert (kind(answer) is None) == (provider.name == "proton")
    log = newcomer.succeed("log")
    assert log.count("accepted into") == 3 and "refused" not in log
    assert newcomer.succeed("log", "--all").count("refused by") == 9
    assert "Refused" not in newcomer.succeed("status")


@pytest.mark.parametrize("newcomer", ["web.de", wide("gmx"), wide("yahoo")], indirect=True)
def test_one_account_without_plus_addresses_starts_threads_from_the_welcome(newcomer):
    provider = newcomer.provider
    newcomer.owner = me = provider.account
    newcomer.submit = lambda mail: (provider.to_self(mail.as_bytes()), mail)[1]
    flags = newcomer.flags(owner=me, no_pair=True)
    assert "reply to the welcome" in newcomer.succeed("init", *flags, stdin=provider.password)
    assert newcomer.mailbox["senders"] == [{"address": me, "proof": "sent-copy"}]
    newcomer.succeed("agents", "add", "cat", "--backend", "command", "--command", "cat")
    (welcome,) = newcomer.start().provider.wait_for(me)
    assert welcome["Subject"] == "Welcome to mailgate"
    assert "`@cat`" in text(welcome) and "new thread" in text(welcome)

    newcomer.send(me, "@cat PRIVATE", "@cat PRIVATE")  # as a contact form can write it
    marked = {"sender": me, "References": welcome["References"]}
    provider.forge(provider.mail(me, "@cat forged", **marked))
    provider.forge(provider.mail(me, "@cat forged", **marked), folder=provider.profile.sent)
    provider.from_owner(provider.mail(me, "@cat signed, and not in Sent", **marked))
    first = newcomer.ask(welcome, "@cat quince")
    for start in (welcome, newcomer.ask(first, "@help")):
        second = text(newcomer.ask(start, "@cat medlar"))
        assert "medlar" in second and "quince" not in second
    again = text(newcomer.ask(first, "again"))
    assert "quince" in again and "medlar" not in again
    outside = '!!tool Bash {"command": "touch a", "dangerouslyDisableSandbox": true}'
    asking = newcomer.ask(welcome, f"@coder Go on.\n{outside}")
    assert "Reply `yes`" in text(asking) and "mailto:" not in text(asking)
    assert turns(newcomer) == 5 and "PRIVATE" not in newcomer.succeed("log", "--all")


def test_a_catch_all_domain_and_a_uidvalidity_reset(newcomer):
    provider, store = newcomer.provider, newcomer.provider.store

    def catch_all(raw, user, *arguments):
        store(raw, provider.account if user.endswith("@example.com") else user, *arguments)

    provider.store = catch_all
    newcomer.send("haiku@example.com", "!!say from before set-up")
    assert "To:      help@example.com" in newcomer.pair(aliases="domain")
    answer = newcomer.start().ask("haiku@example.com", "!!say quince")
    assert answer["Reply-To"].addresses[0].addr_spec == "haiku@example.com"
    provider.reset_uids()
    assert "!!say quince" in text(newcomer.ask(answer, "!!recall"))
    assert len(provider.inbox(provider.owner)) == 3 and turns(newcomer) == 2
