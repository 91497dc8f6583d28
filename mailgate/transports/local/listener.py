"""Accepting connections for both servers, and deciding how many may stay.

With a certificate, one port serves implicit TLS (RFC 8314) and STARTTLS alike, because a client
with only a "Use SSL" switch has to guess which an unusual port speaks. In TLS the client speaks
first and in SMTP and IMAP the server does, so a moment's wait tells them apart.
"""

import asyncio
import socket
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_network

import structlog

from mailgate.transports.local.tls import Certificate

log = structlog.get_logger()

MAX_CONNECTIONS = 100
LOGIN_SECONDS = 60
HELLO_SECONDS = 0.3  # a TLS hello follows the TCP handshake at once, even on a slow link


@dataclass(eq=False)
class Client:
    """One connection. `tls` is set if it must be encrypted before a login."""

    socket: socket.socket
    peer: str
    tls: ssl.SSLContext | None
    deadline: asyncio.Timeout
    implicit_tls: bool = False
    logged_in: bool = False
    _has_transport: bool = False

    def mark_logged_in(self) -> None:
        self.logged_in = True
        self.deadline.reschedule(None)

    async def connect(self, protocol: asyncio.Protocol) -> None:
        tls = self.tls if self.implicit_tls else None
        loop, self._has_transport = asyncio.get_running_loop(), True
        await loop.connect_accepted_socket(lambda: protocol, self.socket, ssl=tls)

    def hang_up(self) -> None:
        """End at once: a client that does not read must not hold up a shutdown."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        if not self._has_transport:
            self.socket.close()


Serve = Callable[[Client], Awaitable[None]]


class Listener:
    def __init__(self, certificate: Certificate | None) -> None:
        self._certificate = certificate
        self._sockets: list[socket.socket] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._clients: dict[Client, asyncio.Task[None]] = {}  # oldest first

    async def listen(self, host: str, port: int, serve: Serve, busy: bytes) -> None:
        """Serve a port; `busy` is the greeting when there is no room. Raises OSError."""
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # IPv4 first: a name often has an IPv6 address too on a machine where IPv6 is off.
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        server = socket.create_server(address, family=family, dualstack_ipv6=host == "::")
        server.setblocking(False)
        self._sockets.append(server)
        self._keep(asyncio.create_task(self._accept(server, serve, busy)))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for server in self._sockets:
            server.close()

    def _keep(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _accept(self, server: socket.socket, serve: Serve, busy: bytes) -> None:
        while True:
            await _readable(server)
            try:
                connection, address = server.accept()
            except (BlockingIOError, ConnectionError):
                continue
            except OSError as error:  # out of descriptors; no event says when one is free
                log.warning("cannot accept a connection", error=str(error))
                await asyncio.sleep(1)
                continue
            connection.setblocking(False)
            if self._make_room():
                tls = self._certificate.context() if self._certificate else None
                client = Client(connection, _peer(address[0]), tls, asyncio.timeout(LOGIN_SECONDS))
                self._clients[client] = self._keep(asyncio.create_task(self._serve(client, serve)))
            else:
                with connection, suppress(OSError):
                    connection.send(busy)

    def _make_room(self) -> bool:
        """Make room for a connection if need be, and return whether there is room.

        Of the clients not logged in, the oldest from the address that has most is dropped.
        """
        if len(self._clients) < MAX_CONNECTIONS:
            return True
        anonymous = [client for client in self._clients if not client.logged_in]
        if anonymous:
            per_peer = Counter(client.peer for client in anonymous)
            self._clients.pop(max(anonymous, key=lambda client: per_peer[client.peer])).cancel()
        return bool(anonymous)

    async def _serve(self, client: Client, serve: Serve) -> None:
        try:
            async with client.deadline:
                client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if client.tls:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(_readable(client.socket), HELLO_SECONDS)
                    with suppress(BlockingIOError):  # 22 opens a TLS handshake (RFC 8446 §5.1)
                        client.implicit_tls = client.socket.recv(1, socket.MSG_PEEK) == b"\x16"
                await serve(client)
        except ssl.SSLError as error:
            log.warning("TLS failed", peer=client.peer, error=error.reason)
        except (OSError, EOFError):
            pass  # the client left, or timed out
        except Exception:
            log.exception("connection failed", peer=client.peer)
        finally:
            self._clients.pop(client, None)
            client.hang_up()


async def _readable(connection: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(connection)


def _peer(address: str) -> str:
    """Return the address that limits count against: for IPv6 the /64, as one host has it all."""
    if "." in address:
        return address.removeprefix("::ffff:")
    return str(ip_network((address.partition("%")[0], 64), strict=False))
