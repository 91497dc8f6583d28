"""Dovecot's imaptest, and the faults that it found, which are also tried without it."""

import os
import re
import subprocess
from pathlib import Path

import pytest

# The commands that fail, by group. docs/post-office.md gives the reasons.
DIFFERENCES = {
    "copy": [16, 17, 20, 21],  # \Recent
    "search-flags": [18, 19, 20],  # \Recent
    "select": [3, 5, 6],  # \Recent
    "subscribe": [16, 23],  # a new folder is subscribed
}


@pytest.mark.skipif("MAILGATE_IMAPTEST" not in os.environ, reason="MAILGATE_IMAPTEST is not set")
def test_imaptest_fails_only_where_the_manual_says(office, tmp_path):
    built = Path(os.environ["MAILGATE_IMAPTEST"]).resolve()
    server = ["host=127.0.0.1", f"port={office.settings.imap_port}"]
    login = ["user=me", f"pass={office.password}"]
    command = [built / "imaptest", *server, *login, f"test={built}/src/tests"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=False)
    report, failed = (result.stdout + result.stderr).decode(errors="replace"), {}
    for group, number in re.findall(r"\*\*\* Test (\S+) command (\d+)/", report):
        failed.setdefault(group, []).append(int(number))
    assert failed == DIFFERENCES, report
    assert f" test groups: {len(DIFFERENCES)} failed" in report


def test_an_atom_can_hold_a_closing_brace(office):
    office.send("one")
    client = office.imap()
    client.ok("CREATE a}b")
    assert b'"a}b"' in client.ok('LIST "" a}%')
    client.ok("STORE 1 +FLAGS (c}d)")
    assert client.search("SEARCH KEYWORD c}d") == [1]


def test_a_source_route_has_its_own_field(office):
    office.send("one", b"From: Al <@a.org, @b.org:al@c.org>\r\n\r\n")
    assert b'(("Al" "@a.org,@b.org" "al" "c.org"))' in office.imap().ok("FETCH 1 ENVELOPE")


def test_search_finds_an_address_with_comments_in_it(office):
    office.send("one", b"From: <al (home)@ (old) c.org>\r\nTo: nobody\r\n\r\n")
    client = office.imap()
    assert client.search("SEARCH FROM al@c.org FROM home") == [1]
    assert client.search("SEARCH TO missing") == []


def test_the_longest_id_is_taken_before_the_login(office):
    pair, client = f'"{"k" * 30}" "{"v" * 1024}"', office.stranger()
    assert b'"mailgate"' in client.ok(f"ID ({' '.join([pair] * 30)})")  # RFC 2971 §3.3
    assert b"t BAD [TOOBIG]" in client.ask(f"ID ({' '.join([pair] * 40)})")
