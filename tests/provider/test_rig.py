"""Tests share their mail servers, and must find nothing of each other there."""

import imaplib
import ssl

import pytest

from tests.rig.provider import Provider


def log_in(provider):
    tls = ssl.create_default_context(cafile=provider.ca_file)
    client = imaplib.IMAP4_SSL("127.0.0.1", provider.imaps_port, ssl_context=tls, timeout=30)
    client.login(provider.account, provider.password)
    return client


def test_the_next_test_finds_no_mail_and_no_client_of_the_last():
    with Provider() as first:
        first.deliver(first.mail(first.account))
        left_behind = log_in(first)
        assert left_behind.select() == ("OK", [b"1"])
    with Provider() as second, Provider() as third:
        assert first.root == second.root != third.root
        client = log_in(second)
        assert client.select() == ("OK", [b"0"])
        client.shutdown()
        with pytest.raises((imaplib.IMAP4.abort, OSError)):
            left_behind.noop()
    left_behind.shutdown()
