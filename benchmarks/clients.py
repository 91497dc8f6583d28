"""Bare clients and a filled store, for the measures."""

import socket
import sqlite3
import ssl
import time
from contextlib import closing


class Imap:
    """Just enough IMAP to see when the server speaks."""

    def __init__(self, port, user, password, ca_file=None):
        connection = socket.create_connection(("127.0.0.1", port), timeout=120)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if ca_file:
            context = ssl.create_default_context(cafile=ca_file)
            connection = context.wrap_socket(connection, server_hostname="127.0.0.1")
        self._stream = connection.makefile("rwb")
        self.command(f'LOGIN "{user}" "{password}"')
        self.command("SELECT INBOX")

    def _say(self, line):
        self._stream.write(line.encode() + b"\r\n")
        self._stream.flush()

    def _until(self, done):
        while not done(line := self._stream.readline()):
            assert line, "the IMAP server hung up"

    def command(self, line):
        self._say(f"a {line}")
        self._until(lambda line: line.startswith(b"a OK"))

    def idle(self):
        self._say("a IDLE")
        self._until(lambda line: line.startswith(b"+"))

    def pushed(self):
        """Wait for new mail, leave IDLE, and give the time at which the news came."""
        self._until(lambda line: line.endswith(b"EXISTS\r\n"))
        moment = time.time()
        self._say("DONE")
        self._until(lambda line: line.startswith(b"a OK"))
        return moment


def fill(home, mails):
    """Store so many copies of a stopped gateway's last exchange, in its database and inbox."""
    with closing(sqlite3.connect(home / "mailgate.db")) as db, db:
        db.row_factory = sqlite3.Row

        def last(table, where="1"):
            sql = f"SELECT * FROM {table} WHERE {where} ORDER BY id DESC"
            return dict(db.execute(sql).fetchone()) | {"id": None}

        def add(table, row, **changes):
            row = row | changes
            sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
            return db.execute(sql, list(row.values())).lastrowid

        thread, arrival, turn, job = map(last, ("threads", "arrivals", "turns", "jobs"))
        session = last("sessions")
        question, answer = last("messages", "kind = 'mail'"), last("messages", "kind = 'answer'")
        raw = max(home.glob("maildir/[nc]*/*"), key=lambda path: path.stat().st_mtime).read_bytes()
        for n in range(mails):
            (home / "threads" / f"{n:012}").mkdir()
            (home / "maildir" / "cur" / f"{n}.filled:2,S").write_bytes(raw)
            within = {"thread_id": add("threads", thread, token=f"{n:012}")}
            came = add("arrivals", arrival, identity=f"filled {n}")
            asked = add("messages", question, **within, arrival_id=came, header_id=f"<q{n}@f>")
            add("sessions", session, **within)
            ran = add("turns", turn, **within)
            add("jobs", job, **within, message_id=asked, turn_id=ran)
            ids = {"header_id": f"<a{n}@f>", "marker": f"<m{n}@f>", "fingerprint": str(n)}
            add("messages", answer, **within, **ids, parent_id=asked, turn_id=ran)
