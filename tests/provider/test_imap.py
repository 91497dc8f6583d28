"""Servers that speak IMAP differently from Dovecot."""

import asyncio
import ssl
from contextlib import asynccontextmanager

import pytest

from mailgate.config.mailbox import Mailbox
from mailgate.transports.mailbox import imap
from mailgate.transports.mailbox.login import Credentials
from tests.rig.signing import write_certificates


@asynccontextmanager
async def scripted(gateway, script):
    """A connection to a server that gives these untagged answers, and the commands it hears."""
    heard, directory = [], gateway.home.path

    async def serve(reader, writer):
        writer.write(b"* OK ready\r\n")
        while b" " in (line := await reader.readline()) and b"LOGOUT" not in line:
            tag, command = line.decode().strip().split(" ", 1)
            heard.append(command)
            answer = next((a for start, a in script.items() if command.startswith(start)), "")
            result = "NO not now" if answer is None else "OK done"
            writer.write(f"{answer or ''}{tag} {result}\r\n".encode())
        writer.close()

    write_certificates(directory)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "cert.pem", directory / "key.pem")
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
    settings = Mailbox(
        address="bot@example.com",
        imap=f"imaps://127.0.0.1:{server.sockets[0].getsockname()[1]}",
        smtp="smtps://127.0.0.1",
        password_env="OWNER_SECRET",
        ca_file=directory / "ca.pem",
        senders=[{"address": "owner@example.org"}],
    )
    async with imap.connect(Credentials(settings, gateway.home)) as connection:
        yield connection, heard
    server.close()


@pytest.mark.parametrize("capability", ["ID", "IDLE"])
async def test_id_is_sent_only_where_advertised(gateway, capability):
    script = {"CAPABILITY": f"* CAPABILITY IMAP4rev1 {capability}\r\n"}
    async with scripted(gateway, script) as (_, heard):
        assert heard[1].startswith('LOGIN "bot@example.com" "')
        assert any(command.startswith("ID ") for command in heard) == (capability == "ID")


async def test_a_refused_idle_gives_way_to_polling(gateway):
    script = {"CAPABILITY": "* CAPABILITY IMAP4rev1 IDLE\r\n", "IDLE": None}
    async with scripted(gateway, script) as (connection, heard):
        for _ in range(2):
            await connection.wait(3600, 0)
    assert heard[-3:] == ["IDLE", "NOOP", "NOOP"]


async def test_news_during_a_fetch_is_kept_and_answers_may_come_in_any_order(gateway):
    script = {
        "EXAMINE": "* OK [UIDVALIDITY 7] no UIDNEXT here\r\n",
        "UID SEARCH": "* SEARCH 3 9\r\n",
        "UID FETCH": "* 1 FETCH (FLAGS () UID 3)\r\n* 3 EXISTS\r\n"
        '* 2 FETCH (INTERNALDATE " 1-Jan-1970 00:00:05 -0100" RFC822.SIZE 20 UID 9)\r\n',
    }
    async with scripted(gateway, script) as (connection, _):
        assert await connection.examine("INBOX") == (7, 10)
        assert await connection.listing("1:*") == [imap.ListedMail(9, 20, 3605)]
        await connection.wait(3600, 3600)


@pytest.mark.parametrize(
    ("listed", "name", "created"),
    [
        ('* LIST (\\Sent) "/" {9}\r\nOut "box"\r\n* LIST () "/" Sent\r\n', 'Out "box"', False),
        ('* LIST () "." INBOX.Sent.2020\r\n* LIST () "." "INBOX.Sent"\r\n', "INBOX.Sent", False),
        ("* LIST () NIL INBOX\r\n", "Sent", True),
    ],
)
async def test_the_folder_for_sent_mail_is_found_or_made(gateway, listed, name, created):
    async with scripted(gateway, {"LIST": listed}) as (connection, heard):
        assert await connection.sent_folder() == name
        assert ("CREATE Sent" in heard) == created
