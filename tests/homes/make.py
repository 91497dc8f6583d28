"""Stores two homes of a release: python -m tests.homes.make [format | busy].

Run it once for each release that adds a migration. An archive is never made again or edited.
`format-N` is at rest, and `busy-N` is of a gateway that was killed with all kinds of work in hand.
"""

import imaplib
import json
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.rig.gateway import PASSWORD, Gateway, fetching, repository, shell, tool, until
from tests.rig.model_api import ModelAPI


def query(gateway, sql):
    with closing(sqlite3.connect(gateway.home / "mailgate.db")) as db:
        return db.execute(sql).fetchone()[0]


def judged(gateway, *arguments, **options):
    mail = gateway.send(*arguments, **options)
    until(lambda: query(gateway, "SELECT min(decided_at IS NOT NULL) FROM arrivals"))
    return mail


def at_rest(gateway):
    gateway.configure(keep_days=36500, groups={"all": ["opus", "cat"]}).start()
    mail = gateway.compose("cat", "The word is quince. 日本語", subject="With a file")
    mail.add_attachment("kept bytes", filename="a.txt")
    gateway.replies(gateway.submit(mail))
    gateway.ask("opus", "The word is medlar.\n!!say noted", subject="With a session")
    gateway.ask("opus", fetching("https://localhost:9/"), subject="With a request")
    gateway.run("next", "--as", "desk")
    judged(gateway, "desk", "For the terminal", subject="With an item")
    with imaplib.IMAP4("127.0.0.1", gateway.imap_port) as imap:
        imap.login("me", PASSWORD)
        imap.select("INBOX")
        imap.uid("STORE", "2", "+FLAGS", r"(\Flagged work)")
        imap.uid("MOVE", "1", "Archive")
    gateway.stop()
    gateway.run("send", "cat", "Sent while it was down")


def busy(gateway):
    app = repository(gateway.scratch / "app", plan_md="First step.\n\nSecond step.\n")
    agents = {
        "coder": {"access": "edit"},
        "slow": shell(f"until [ -e {gateway.scratch}/go ]; do sleep .1; done; cat"),
        "long": shell("yes 'A line of a long answer.' | head -n 2000"),
    }
    projects = {"app": {"path": str(app), "worktree": True}}
    gateway.configure(agents=agents, projects=projects).start()
    gateway.ask("coder.app", tool("Bash", command="echo made > new.txt"), subject="Worktree")
    gateway.ask("opus", fetching("https://localhost:9/"), subject="Request")
    gateway.ask("long", "Say a lot", subject="Long")

    gateway.run("next", "--as", "desk")
    gateway.run("review", app / "plan.md", "--as", "desk")
    file = until(lambda: [m for m in gateway.inbox() if m["Subject"] == "Review: plan.md"])[0]
    judged(gateway, file, "> First step.\nToo short.\n\n> Second step.\nToo long.\n")
    first, _ = json.loads(gateway.run("next", "--as", "desk").stdout)["items"]
    report = {"id": first["id"], "generation": 1, "outcome": "done", "note": "Made longer."}
    gateway.run("done", json.dumps({"items": [report]}))
    judged(gateway, "desk", "For the terminal", subject="Not fetched")

    running = gateway.send("slow", "The running mail", subject="Running")
    until(gateway.processes)
    judged(gateway, "slow", "The waiting mail", answering=running)
    limited = gateway.send("opus", "!!fail 401", subject="Refused login")
    gateway.ask(gateway.replies(limited)[0], "/stop")
    judged(gateway, "opus", "!!say It was held.", subject="Held")

    (broken := gateway.home / "maildir/tmp").rmdir()
    broken.touch()
    gateway.send("cat", "The unsent answer", subject="Unsent")
    until(lambda: query(gateway, "SELECT max(attempts) FROM outbox"))
    gateway.kill()
    broken.unlink()
    broken.mkdir()


def anonymous(member):
    unwanted = member.isfifo() or member.name.endswith(("/hooks", "home/reserve"))
    return None if unwanted else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("format", "busy"):
        with (
            ModelAPI() as api,
            tempfile.TemporaryDirectory(dir="/tmp") as scratch,
            Gateway(scratch, api.url) as gateway,
        ):
            {"format": at_rest, "busy": busy}[name](gateway)
            version = query(gateway, "PRAGMA user_version")
            with tarfile.open(Path(__file__).with_name(f"{name}-{version}.tar.gz"), "x:gz") as tar:
                for path in filter(Path.exists, (gateway.home, gateway.scratch / "app")):
                    tar.add(path, path.name, filter=anonymous)
