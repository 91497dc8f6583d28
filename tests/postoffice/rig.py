"""A post office on a loop of its own, and a bare IMAP client that hides nothing."""

import asyncio
import re
import smtplib
import socket
import threading

from mailgate.config.home import Home
from mailgate.config.local import Local
from mailgate.transports.base import Outgoing
from mailgate.transports.local.office import PostOffice
from tests.rig.parts import free_port

OWNER = "me@mailgate.internal"
AGENT = "opus@mailgate.internal"


def mail(subject="Hello", body="Text"):
    return f"From: {AGENT}\r\nTo: {OWNER}\r\nSubject: {subject}\r\n\r\n{body}\r\n".encode()


class Intake:
    def __init__(self):
        self.arrivals, self.asked, self.trouble = [], [], None

    async def take(self, arrival, cursor=None):
        if self.trouble:
            raise self.trouble
        self.arrivals.append(arrival)

    def copied_at(self):
        return 0

    def refusal(self, recipients):
        self.asked.append(recipients)
        if recipients[-1] not in (OWNER, AGENT):
            return f"There is no {recipients[-1]}.\nThe agents are: " + ", ".join([AGENT] * 40)
        return None


class Imap:
    def __init__(self, connection):
        self.attach(connection)
        self.greeting = self.line()

    def attach(self, connection):
        self.socket, self._file = connection, connection.makefile("rb")

    def line(self):
        """One response, with its literals. Empty once the server has hung up."""
        line = piece = self._file.readline()
        while literal := re.search(rb"\{(\d+)\}\r\n\Z", piece):
            line += self._file.read(int(literal[1]))
            line += (piece := self._file.readline())
        return line

    def until(self, words):
        """The responses up to the first that matches."""
        lines = [self.line()]
        while not re.match(words, lines[-1]):
            assert lines[-1], lines
            lines.append(self.line())
        return b"".join(lines)

    def ask(self, command, literal=None):
        command = command.encode() if isinstance(command, str) else command
        if literal is not None:
            command += b" {%d+}\r\n%b" % (len(literal), literal)
        self.socket.sendall(b"t " + command + b"\r\n")
        return self.until(b"t ")

    def ok(self, command, literal=None):
        answer = self.ask(command, literal)
        assert answer.splitlines()[-1].startswith(b"t OK"), answer
        return answer

    def search(self, keys):
        return [int(n) for n in re.search(rb"\* SEARCH(.*)", self.ok(keys))[1].split()]

    def idle(self):
        self.socket.sendall(b"t IDLE\r\n")
        self.until(rb"\+")

    def close(self):
        self._file.close()
        self.socket.close()


class Office:
    def __init__(self, path, **settings):
        self.home, self.intake, self._clients = Home(path), Intake(), []
        self.settings = Local(**{"imap_port": free_port(), "smtp_port": free_port()} | settings)
        self.transport = PostOffice(self.settings, self.home)
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        self.password = self.settings.login_password(self.home)
        return self

    def __exit__(self, *_):
        self.stop()
        for client in self._clients:
            client.close()
        self.run(self.loop.shutdown_default_executor())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(30)

    def start(self):
        self.run(self.transport.start(self.intake))

    def stop(self):
        self.run(self.transport.stop())

    def send(self, name, raw=None, seen=False):
        self.run(self.transport.send(Outgoing(f"<{name}@x>", (OWNER,), raw or mail(name), seen)))

    def files(self, folder=""):
        found = (self.home.maildir / folder).glob("*/*")
        return sorted(path for path in found if path.parent.name in ("new", "cur", "tmp"))

    def connect(self, port):
        self._clients.append(socket.create_connection(("127.0.0.1", port), timeout=30))
        return self._clients[-1]

    def stranger(self):
        self._clients.append(Imap(self.connect(self.settings.imap_port)))
        return self._clients[-1]

    def imap(self, folder="INBOX"):
        client = self.stranger()
        client.ok(f"LOGIN me {self.password}")
        if folder:
            client.selected = client.ok(f"SELECT {folder}")
        return client

    def smtp(self, login=True):
        client = smtplib.SMTP("127.0.0.1", self.settings.smtp_port, "client", timeout=30)
        self._clients.append(client)
        client.ehlo()
        if login:
            client.login(OWNER, self.password)
        return client
