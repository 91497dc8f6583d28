"""A real `mailgate serve` in a scratch home, and a mail client to talk to it over sockets.

    gateway.configure(agents={"opus": {}}).start()
    answer = gateway.ask("opus", "!!say hello")
    assert text(gateway.ask("opus", "!!recall", answering=answer)) ...

With a `provider` the owner's mail goes through it; otherwise through the built-in post office.
"""

import imaplib
import json
import os
import signal
import smtplib
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path

import psutil
import tomli_w

from tests.rig.parts import clean_environment, free_port
from tests.rig.profiles import READING, parse

PASSWORD = "the-mail-password"
POLICY = READING.clone(linesep="\r\n", max_line_length=998)
_INSTALLED = os.environ.get("MAILGATE_PROGRAM")  # to test an installed copy
MAILGATE = [_INSTALLED] if _INSTALLED else [sys.executable, "-P", "-m", "mailgate"]
CAT = {"backend": "command", "command": ["cat"]}  # answers with its prompt


def shell(script):
    """An agent that is this shell script."""
    return {"backend": "command", "command": ["sh", "-c", script]}


# Runs the lines of its mail that begin with "$ ". It is quicker than an agent in a sandbox.
TYPIST = shell("sed -n 's/^[$] //p' | sh; echo Done.") | {"access": "full"}


def tool(tool_name, /, **arguments):
    """The scripted model's directive for one tool call."""
    return f"!!tool {tool_name} {json.dumps(arguments)}\n"


def fetching(url):
    """The directive for a web fetch, spelt so that the mail itself does not name the host."""
    return tool("WebFetch", url=url, prompt="Read it").replace("/", "\\/")


def text(mail):
    return mail.get_body(("plain",)).get_content().replace("\r\n", "\n")


def kind(mail):
    return mail["X-Mailgate-Kind"]


def _names_in(directory):
    return os.listdir(directory) if os.path.isdir(directory) else []


def _may_be_a_turns(pid):
    """A first look at a process, which takes a third of psutil's time."""
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
        return b"MAILGATE_TURN=" in file.read()
    return not psutil.LINUX


def attached(mail):
    return {part.get_filename(): part.get_payload(decode=True) for part in mail.iter_attachments()}


def until(look, what="the condition", timeout=60):
    """Wait for something true, and return it."""
    deadline, pause = time.monotonic() + timeout, 0.01
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.15, 0.15)
    return found


def git(directory, *arguments):
    identity = ["-c", "user.name=Owner", "-c", "user.email=owner@example.org"]
    done = subprocess.run(["git", *identity, *arguments], cwd=directory, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def repository(path, **files):
    """A git repository with these files committed. `a_py` names `a.py`."""
    path.mkdir(parents=True)
    git(path, "init", "-q", "-b", "main")
    for name, content in files.items():
        (path / name.replace("_", ".")).write_text(content)
    git(path, "add", "-A")
    git(path, "commit", "-q", "--allow-empty", "-m", "First commit")
    return path


class Gateway:
    popen = subprocess.Popen  # under pytest, conftest.py puts a quicker one here

    def __init__(self, scratch, model_url, provider=None, program=MAILGATE):
        self.scratch, self.provider, self.program = Path(scratch), provider, program
        self.home = self.scratch / "home"
        self.env = clean_environment(scratch, model_url)
        self.env |= {"MAILGATE_HOME": str(self.home), "MAIL_PASSWORD": PASSWORD}
        self.user = Path(self.env["HOME"])
        self.owner = provider.owner if provider else "me@mailgate.internal"
        self.imap_port, self.smtp_port = free_port(), free_port()
        self.settings = {"agents": {"opus": {"model": "opus"}, "cat": CAT}}
        if not _INSTALLED:
            self.settings["spare_processes"] = 0  # each costs a second start of Claude Code
        if provider:
            self.settings["mailbox"] = provider.settings()
        else:
            ports = {"imap_port": self.imap_port, "smtp_port": self.smtp_port}
            self.settings["local"] = {**ports, "password_env": "MAIL_PASSWORD"}
        self.process = None
        self._log = self.scratch / "serve.log"
        self._validity, self._fetched = None, {}
        self._imap = None
        self._last_look = set(), [], 0  # the inbox's files, its mails, and when
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process and self.process.poll() is None:
            self.stop()
        for process in self.processes():
            process.kill()

    def configure(self, **tables):
        """Change top-level keys of the config. Agents are added to those there."""
        agents = self.settings["agents"] | tables.get("agents", {})
        self.settings |= tables | {"agents": agents}
        self.home.mkdir(exist_ok=True)
        (self.home / "new.toml").write_text(tomli_w.dumps(self.settings))
        (self.home / "new.toml").rename(self.home / "config.toml")
        return self

    # The program.

    def start(self, *arguments, **options):
        starts = self.log.count("mailgate is ready")
        with self._log.open("ab") as log:
            self.process = self.spawn(*arguments or ["serve"], stdout=log, stderr=log, **options)

        def ready():
            assert self.process.poll() is None, self.log
            return self.log.count("mailgate is ready") > starts

        until(ready, "the gateway")
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self._imap = None
        return self.process.wait(30)

    def kill(self):
        self.stop(signal.SIGKILL)

    def sql(self, statement):
        with closing(sqlite3.connect(self.home / "mailgate.db")) as db, db:
            return db.execute(statement).fetchall()

    def age(self, days):
        """Make what a stopped gateway has stored that much older."""
        with closing(sqlite3.connect(self.home / "mailgate.db")) as db, db:
            for table, column in (
                ("messages", "at"),
                ("arrivals", "taken_at"),
                ("approvals", "asked_at"),
                ("jobs", "due_at"),
            ):
                db.execute(f"UPDATE {table} SET {column} = {column} - ?", [days * 86400])
        for archive in self.home.glob("snapshots/archive.db"):
            with closing(sqlite3.connect(archive)) as db, db:
                db.execute("UPDATE revisions SET at = at - ?", [days * 86400])
        for path in (*self.home.glob("threads/*"), *self.home.glob("spool/*")):
            os.utime(path, (time.time() - days * 86400,) * 2)
        return self

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def spawn(self, *arguments, env=None, cwd=None, **options):
        command = [*self.program, *map(str, arguments)]
        options = {"stdin": subprocess.DEVNULL, **options}
        return self.popen(command, env=self.env | (env or {}), cwd=cwd or self.scratch, **options)

    def run(self, *arguments, stdin="", **options):
        """Another `mailgate` command, to its end."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.spawn(*arguments, text=True, **pipes, **options) as process:
            out, err = process.communicate(stdin, timeout=90)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def processes(self):
        """Whatever turns of this gateway have running."""
        found = []
        for pid in filter(_may_be_a_turns, psutil.pids()):
            with suppress(psutil.Error):
                env = (process := psutil.Process(pid)).environ()
                if "MAILGATE_TURN" in env and env.get("HOME") == self.env["HOME"]:
                    found.append(process)
        return found

    def wait_for_process(self, words):
        def running():
            lines = (p.as_dict(["cmdline"])["cmdline"] or [] for p in self.processes())
            return any(" ".join(line) == words for line in lines)

        def patiently():
            try:
                return running()
            except psutil.NoSuchProcess:
                return False

        until(patiently, words)

    # The mail client.

    def address(self, alias):
        if "@" in alias:
            return alias
        return f"bot+{alias}@example.com" if self.provider else f"{alias}@mailgate.internal"

    def compose(self, to, body, subject="Question", cc=(), answering=None, **fields):
        """`to` may be one of our mails, to answer it with Reply."""
        if isinstance(to, EmailMessage):
            answering, to = to, (to["Reply-To"] or to["From"]).addresses[0].addr_spec
        mail = EmailMessage(POLICY)
        usual = {
            "From": self.owner,
            "To": ", ".join(map(self.address, [to] if isinstance(to, str) else to)),
            "Cc": ", ".join(map(self.address, cc)) or None,
            "Subject": subject,
            "Date": formatdate(),
            "Message-ID": make_msgid(domain="example.org"),
        }
        if answering:
            usual["Subject"] = "Re: " + answering["Subject"].removeprefix("Re: ")
            usual["In-Reply-To"] = parent = answering["Message-ID"].strip()
            usual["References"] = " ".join([*(answering["References"] or "").split(), parent])
        for name, value in (usual | {k.replace("_", "-"): v for k, v in fields.items()}).items():
            if value is not None:
                mail[name] = value
        mail.set_content(body)
        return mail

    def submit(self, mail):
        if self.provider:
            self.provider.from_owner(mail.as_bytes())
        else:
            with self.smtp() as smtp:
                people = [a for name in ("To", "Cc") if mail[name] for a in mail[name].addresses]
                smtp.sendmail(self.owner, [a.addr_spec for a in people], mail.as_bytes())
        return mail

    def smtp(self):
        smtp = smtplib.SMTP("127.0.0.1", self.smtp_port, "client.example", timeout=60)
        smtp.login(self.owner, PASSWORD)
        return smtp

    def send(self, *arguments, **options):
        return self.submit(self.compose(*arguments, **options))

    def ask(self, *arguments, **options):
        """Send, and return the first reply."""
        return self.replies(self.send(*arguments, **options))[0]

    def inbox(self, user=None):
        if self.provider:
            return self.provider.inbox(user or self.owner)
        # Tests wait by looking again and again, and asking by IMAP costs both sides much more.
        files = {
            name for each in ("new", "cur") for name in _names_in(f"{self.home}/maildir/{each}")
        }
        known, mails, at = self._last_look
        is_recent = self._imap is not None and time.monotonic() - at < 1
        if not (is_recent and files == known and len(files) == len(mails) > 0):
            self._last_look = files, (mails := self._fetch_inbox()), time.monotonic()
        return list(mails)

    def _fetch_inbox(self):
        if self._imap is None:
            self._imap = imaplib.IMAP4("127.0.0.1", self.imap_port, timeout=60)
            self._imap.login(self.owner, PASSWORD)
        self._imap.select("INBOX", readonly=True)
        if (validity := self._imap.response("UIDVALIDITY")[1]) != self._validity:
            self._validity, self._fetched = validity, {}
        uids = self._imap.uid("SEARCH", "ALL")[1][0].split()
        for uid in uids:
            if uid not in self._fetched:
                data = self._imap.uid("FETCH", uid, "(BODY.PEEK[])")[1][0]
                if isinstance(data, tuple):
                    self._fetched[uid] = parse(data[1])
        return [self._fetched[uid] for uid in uids if uid in self._fetched]

    def replies(self, mail, count=1):
        """The replies to a mail, other than "working", once there are that many."""
        wanted = mail["Message-ID"]

        def look():
            found = [
                reply
                for reply in self.inbox()
                if (reply["In-Reply-To"] or "").strip() == wanted
                if kind(reply) != "working"
            ]
            return len(found) >= count and [found]

        try:
            return until(look, f"{count} replies")[0]
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log[-5000:]}") from None

    def settle(self):
        """Wait until all mail so far is judged and nothing runs, waits or is unsent."""
        self.ask("help", "")
        quiet = ("Running: none", "Waiting: none", "Unsent: none")
        until(lambda: all(map(self.run("status").stdout.__contains__, quiet)), "a quiet gateway")
