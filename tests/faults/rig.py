"""A gateway to be mistreated, and the ledger that holds it to its promises.

The suite is short unless FAULTS=long is set. FAULTS_SEED replaces the seed of what is random:

    FAULTS=long python scripts/test.py tests/faults -rP

A seed fixes the mails and the pauses. Where a kill lands also depends on the machine.
"""

import json
import os
import random
import resource
import select
import sqlite3
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import closing, suppress
from email.parser import BytesHeaderParser
from pathlib import Path

import psutil
import pytest

from tests.rig.gateway import Gateway, kind, shell, until
from tests.rig.length import LONG, wide
from tests.rig.warm import PYTHON

SEED = int(os.environ.get("FAULTS_SEED", "1"))
long_only = pytest.mark.long
# For a test in which the transport plays little part.
mailbox_if_wide = pytest.mark.parametrize("victim", ["local", wide("mailbox")], indirect=True)
needs_prlimit = pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")

MEMORY, CPU_SECONDS = 512 << 20, 20

# The waits of a gateway in trouble, cut short so that many faults fit into one test.
IMPATIENT = {
    "gateway.inbound.backlog.LONGEST_PAUSE": 0.1,
    "gateway.inbound.backlog.RETRY_SECONDS": 0.1,
    "gateway.outbound.delivery.LONGEST_PAUSE": 0.1,
    "gateway.worker.RETRY_SECONDS": 0.1,
    "transports.mailbox.watcher.RETRY": (0.05, 0.1),
}

# Notes the mail that it runs for, which is the last in its prompt. Then it does as that mail says.
AGENT = """
set -- $(grep -o 'task [0-9]* [a-z0-9.]*' | tail -n 1)
[ $# = 3 ] || exit 1
echo "$2 {name}" >> {scratch}/runs
setsid sleep 600 > /dev/null 2>&1 &
if [ $3 = held ]; then until [ -e {scratch}/go ]; do sleep .05; done; else sleep $3; fi
echo "did $2"
"""

BUSY = """
SELECT 1 FROM arrivals WHERE decided_at IS NULL
UNION ALL SELECT 1 FROM jobs WHERE state IN ('queued', 'running')
UNION ALL SELECT 1 FROM turns WHERE ended_at IS NULL
UNION ALL SELECT 1 FROM outbox
"""


def seeded():
    return random.Random(SEED)


def some(cases, count):
    """All of them in a long run, and so many in a short one."""
    return cases if LONG else seeded().sample(cases, count)


class Life:
    """One run of the gateway, as much like `Popen` as the tests need."""

    def __init__(self, reports):
        self._reports, self._status, self._process = reports, None, None
        self.pid = int(reports.readline())
        with suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(self.pid)

    def poll(self, timeout=0):
        if self._status is None and select.select([self._reports], [], [], timeout)[0]:
            self._status = int(self._reports.readline())
        return self._status

    def wait(self, timeout):
        assert self.poll(timeout) is not None, "the gateway lives on"
        return self._status

    def send_signal(self, number):
        if self._process:
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(number)


class Victim(Gateway):
    """Started by launcher.py. Its agents `one` and `two` keep a record of their runs."""

    def __init__(self, scratch, provider=None):
        super().__init__(scratch, "http://127.0.0.1:1", provider)
        self.constants = {}
        self.ledger = Ledger(self)
        self._launcher = None
        if provider:
            self.settings["mailbox"]["turns_per_hour"] = 10**6
        agents = {name: shell(AGENT.format(name=name, scratch=scratch)) for name in ("one", "two")}
        self.configure(agents=agents)

    def __exit__(self, *_):
        try:
            if self.process:
                self.kill()
            super().__exit__()
        finally:
            if self._launcher:
                self._launcher.communicate(timeout=30)

    def launch(self, die_at=None):
        """Begin a life, and do not wait for it."""
        if not self._launcher:
            with self._log.open("ab") as log:
                self._launcher = self.popen(
                    [*PYTHON, str(Path(__file__).with_name("launcher.py"))],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=self.env,
                    cwd=self.scratch,
                    bufsize=0,
                )
        self._logged = self._log.stat().st_size
        plan = {"die_at": die_at, "constants": self.constants}
        self._launcher.stdin.write(json.dumps(plan).encode() + b"\n")
        self.process = Life(self._launcher.stdout)
        return self

    def start(self, die_at=None):
        """Returns when it is ready, or has died as planned."""
        self.launch(die_at)
        until(lambda: self.ready or self.process.poll(0.005) is not None, "the gateway")
        assert die_at or self.ready, self.said
        return self

    @property
    def said(self):
        """The log of this life."""
        with self._log.open(errors="replace") as log:
            log.seek(self._logged)
            return log.read()

    @property
    def ready(self):
        return "mailgate is ready" in self.said

    @property
    def steps(self):
        return (self.scratch / "steps").read_text().splitlines()

    def steps_since(self, earlier=()):
        """Those that every life takes. Whether a cursor moves by itself depends on the moment."""
        return [s for s in self.steps if s not in earlier and " to cursors #" not in s]

    def query(self, sql):
        uri = f"file:{self.home}/mailgate.db?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as db:
            return db.execute(sql).fetchall()

    def cap(self):
        """From now on, too much memory fails and too much processor time kills."""
        for name, most in ((resource.RLIMIT_DATA, MEMORY), (resource.RLIMIT_CPU, CPU_SECONDS)):
            resource.prlimit(self.process.pid, name, (most, most))
        return self

    def release(self):
        """Let the turns of `held` mails end."""
        (self.scratch / "go").touch()


class Ledger:
    """What was sent, what ran and what came back, all seen from outside the gateway."""

    def __init__(self, gateway):
        self._gateway = gateway
        self._numbers, self._agents = {}, {}  # by Message-ID
        self._follow_ups, self._files, self._open = set(), set(), set()
        self._replies = defaultdict(dict)  # by (Message-ID, agent): kinds by their Message-ID
        self._copies = Counter()
        self.unaccepted = []

    def write(self, agents=("one",), takes=0, attachment=0, answering=None):
        """A mail whose turn `takes` so many seconds, or is "held"."""
        number = len(self._numbers)
        mail = self._gateway.compose(agents, f"task {number} {takes}", answering=answering)
        if attachment:
            mail.add_attachment(bytes(attachment), "application", "octet-stream", filename="data")
        key = mail["Message-ID"]
        self._numbers[key], self._agents[key] = number, agents
        self._open |= {(key, agent) for agent in agents}
        self._follow_ups |= {key} if answering else set()
        self.unaccepted.append(mail)
        return mail

    def offer(self):
        """As a mail client does: keep a mail until it gets 250, and after that never resend it."""
        with suppress(OSError):  # smtplib's errors too
            while self.unaccepted:
                self._submit(self.unaccepted[0])
                del self.unaccepted[0]

    def _submit(self, mail):
        gateway = self._gateway
        if gateway.provider:
            gateway.submit(mail)
            return
        with closing(gateway.smtp()) as smtp:  # without QUIT, whose failure would hide the 250
            recipients = [each.addr_spec for each in mail["To"].addresses]
            smtp.sendmail(gateway.owner, recipients, mail.as_bytes())

    def send(self, *arguments, **options):
        mail = self.write(*arguments, **options)
        self.offer()
        return mail

    @property
    def runs(self):
        path = self._gateway.scratch / "runs"
        return path.read_text().splitlines() if path.exists() else []

    def owed(self):
        """The (mail, agent) pairs that have had no reply yet."""
        gateway = self._gateway
        maildir = gateway.home / "maildir"
        if gateway.provider:
            maildir = gateway.provider.root / "mail/owner/Maildir"
        for directory in filter(Path.exists, (maildir / "new", maildir / "cur")):
            for name in set(os.listdir(directory)) - self._files:
                with suppress(FileNotFoundError):  # a "working" mail, taken back
                    self._enter(BytesHeaderParser().parsebytes((directory / name).read_bytes()))
                    self._files.add(name)
        return self._open

    def _enter(self, reply):
        parent = (reply["In-Reply-To"] or "").strip()
        if parent not in self._numbers or kind(reply) == "working":
            return
        self._copies[reply["Message-ID"]] += 1
        # One turn may take several mails. Its reply names the others in References.
        for key in {parent} | (self._follow_ups & set(reply["References"].split())):
            for agent in reply.get_all("X-Mailgate-Agent", self._agents[key]):
                self._replies[key, agent][reply["Message-ID"]] = kind(reply)
                self._open.discard((key, agent))

    def outcome(self, mail, agent="one"):
        (found,) = self._replies[mail["Message-ID"], agent].values()
        return found

    def check(self, timeout=60):
        """Wait for a running gateway to finish, check the promises, and return the figures."""
        gateway = self._gateway

        def finished():
            assert gateway.process.poll() is None, "the gateway has ended"
            self.offer()
            return not self.owed() and not self.unaccepted and not gateway.query(BUSY)

        try:
            until(finished, "a reply to every mail", timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}: {self._open}\n{gateway.log[-4000:]}") from None
        self.owed()
        runs = Counter(self.runs)
        assert not [run for run, count in runs.items() if count > 1], "a mail ran twice"
        for (key, agent), replies in self._replies.items():
            assert len(replies) == 1, f"{key} has had different replies: {replies}"
            if "answer" in replies.values() and key not in self._follow_ups:
                assert f"{self._numbers[key]} {agent}" in runs, "an answer without a run"
        repeats = self._copies.total() - len(self._copies)
        assert gateway.provider or not repeats, "the post office delivered a mail twice"
        assert not gateway.processes(), "a process is left"
        kinds = Counter(kind for replies in self._replies.values() for kind in replies.values())
        return {"mails": len(self._numbers), "runs": len(runs), **kinds, "repeats": repeats}
