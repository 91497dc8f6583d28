"""Addresses that cannot hold an agent's name: no plus addresses, or too long a local part."""

import pytest
from pydantic import ValidationError

from mailgate.config.mailbox import Mailbox
from mailgate.mail.addressing import Addressing
from tests.rig.gateway import CAT, text


def test_without_plus_addresses_the_first_word_picks_the_agent(remote):
    provider, account = remote.provider, remote.provider.account
    provider.has_plus_addresses = False
    remote.configure(mailbox=provider.settings(aliases="none"), agents={"two": CAT}).start()
    answers = remote.replies(remote.send(account, "@cat @two quince"), 2)
    assert not any("bot+" in str(each.items()) or each["Cc"] for each in answers)
    (second,) = (each for each in answers if each["X-Mailgate-Agent"] == "two")
    reply = remote.ask(second, "again")
    assert reply["X-Mailgate-Agent"] == "two" and "quince" in text(reply)
    for words in ("@help", "for nobody"):
        listing = text(remote.ask(account, words))
        assert "@two" in listing and "bot+" not in listing
    assert "have no addresses" in remote.run("agents", "--vcard").stderr
    assert "from the shell" in remote.run("send", "--wait", "two", "from the shell").stdout


def test_without_plus_addresses_a_sender_cannot_have_a_secret():
    sender = {"address": "me@example.org", "secret_env": "S"}
    with pytest.raises(ValidationError, match="no place"):
        Mailbox(address="bot@example.com", provider="gmail", aliases="none", senders=[sender])


def test_a_local_part_over_64_octets_loses_the_name_and_keeps_the_secret():
    me, secret, alias = "me@example.org", "s" * 20, "reviewer.a-project-with-a-long-name"
    addressing = Addressing("first.last@example.com", (me,), secrets={me: secret})
    _, reply_to = addressing.author(alias, me)
    assert reply_to.address == f"first.last+--{secret}@example.com"
    assert addressing.carries_secret(reply_to.address, me)
    assert addressing.alias(reply_to.address) == ""  # so a reply goes to the answer's author
    assert f"`@{alias}`" in addressing.directions(alias, me)
    assert len(addressing.address("a" * 31, me).partition("@")[0]) == 64
