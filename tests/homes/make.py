"""Stores a home in today's format: python -m tests.homes.make.

Run it once for each release that adds a migration. An archive is never made again or edited.
"""

import imaplib
import tarfile
import tempfile
from pathlib import Path

from mailgate.store.migrations import STEPS
from tests.rig.gateway import PASSWORD, Gateway, fetching, until
from tests.rig.model_api import ModelAPI


def fill(gateway):
    gateway.configure(keep_days=36500, groups={"all": ["opus", "cat"]}).start()
    mail = gateway.compose("cat", "The word is quince. 日本語", subject="With a file")
    mail.add_attachment("kept bytes", filename="a.txt")
    gateway.replies(gateway.submit(mail))
    gateway.ask("opus", "The word is medlar.\n!!say noted", subject="With a session")
    gateway.ask("opus", fetching("https://localhost:9/"), subject="With a request")
    gateway.run("next", "--as", "desk")
    gateway.send("desk", "For the terminal", subject="With an item")
    until(lambda: "yet to fetch" in gateway.run("status").stdout)
    with imaplib.IMAP4("127.0.0.1", gateway.imap_port) as imap:
        imap.login("me", PASSWORD)
        imap.select("INBOX")
        imap.uid("STORE", "2", "+FLAGS", r"(\Flagged work)")
        imap.uid("MOVE", "1", "Archive")
    gateway.stop()
    gateway.run("send", "cat", "Sent while it was down")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"format-{len(STEPS)}.tar.gz")
    with (
        ModelAPI() as api,
        tempfile.TemporaryDirectory(dir="/tmp") as scratch,
        Gateway(scratch, api.url) as gateway,
        tarfile.open(archive, "x:gz") as tar,
    ):
        fill(gateway)
        tar.add(gateway.home, "home", filter=anonymous)
