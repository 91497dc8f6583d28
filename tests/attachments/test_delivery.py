"""The copies reach agents, through the real gateway."""

import fcntl
import gzip
import json
import os
import re
from pathlib import Path

import psutil
import pytest

from tests.attachments.files import JAPANESE, picture, sample, zipped
from tests.gateway.test_leaked_secrets import OLD, with_secret
from tests.live.conftest import Session, report
from tests.rig.codex import configure_codex
from tests.rig.gateway import shell, text, tool, until
from tests.rig.length import wide


def with_files(mail, files):
    for name, data in files.items():
        mail.add_attachment(data, "application", "octet-stream", filename=name)
    return mail


def readable(prompt):
    return re.findall(r"^  - readable: (.*)", prompt, re.M)


@pytest.mark.parametrize("backend", ["claude", wide("codex")])
def test_a_read_agent_reads_what_it_is_sent(gateway, api, backend):
    def script(prompt):
        """Read every copy that the prompt names."""
        calls = [
            tool("Read", file_path=path) if backend == "claude" else tool("read_file", path=path)
            for path in readable(prompt)
        ]
        return "".join(calls).replace("!!tool", "!!also", len(calls) - 1) + "!!say Read."

    api.script = script
    gateway.env |= configure_codex(gateway.env, api.url)
    gateway.configure(agents={"reader": {"backend": backend}}).start()
    names = ["python.docx", "libre-sheets.ods", "libre-text.pdf", "python.heic", "locked.pdf"]
    inside = {"deck.pptx": sample("python.pptx"), "t.csv": JAPANESE.encode("cp932")}
    inside |= {"CLAUDE.md": b"Unpacked rule", "AGENTS.md": b"Unpacked rule"}
    files = {name: sample(name) for name in names} | {"all.zip": zipped(inside)}
    mail = gateway.submit(with_files(gateway.compose("reader", "What is wrong?"), files))

    (reply,) = gateway.replies(mail)
    assert "Not read: locked.pdf is encrypted." in text(reply) and "Denied" not in text(reply)
    first, last = (json.dumps(api.requests[n].body, ensure_ascii=False) for n in (0, -1))
    assert "not read: locked.pdf is encrypted." in first and "/python.docx\\n" in first
    assert "Unpacked rule" not in first and last.count("Unpacked rule") == 2
    for words in (
        "Ticket 8841",
        "Out of sight",
        "00501",
        "--- Page 1 ---",
        "> Check the gasket",
        "パッキン",
    ):
        assert words in last and words not in first
    assert "image/jpeg" in last and "image/png" in last


def test_no_agent_can_unpack_a_secret_address(remote):
    saved = remote.compose(f"cat--{OLD}", "An earlier question").as_bytes()
    mail = with_files(remote.compose(f"cat--{OLD}", "Read."), {"a.zip": zipped({"m.eml": saved})})
    with_secret(remote).start().provider.deliver(mail.as_bytes(), to=remote.provider.account)
    answer = text(remote.replies(mail)[0])
    assert "Not read: a.zip holds a sender's secret address" in answer
    assert "An earlier question" in Path(*readable(answer)).read_text()
    assert not list(remote.home.glob("threads/*/attachments/*/a.zip"))


def test_a_running_turn_cannot_see_files_that_are_yet_to_be_searched(remote, tmp_path):
    wait = f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    slow = shell(f"{wait}; cat; echo FOUND $(find {remote.home}/threads/*/attachments -name b.gz)")
    with_secret(remote).configure(agents={"slow": slow}).start()
    first = remote.compose(f"slow--{OLD}", "Wait.")
    remote.provider.deliver(first.as_bytes(), to=remote.provider.account)
    until((tmp_path / "begun").exists)
    files = {"a.zip": zipped({"m.eml": first.as_bytes()}), "b.gz": gzip.compress(b"b")}
    mail = with_files(remote.compose(f"slow--{OLD}", "Read.", answering=first), files)
    remote.provider.deliver(mail.as_bytes(), to=remote.provider.account)
    until(lambda: remote.sql("SELECT count(*) FROM jobs") == [(2,)])
    assert not list(remote.home.glob("threads/*/attachments/*/*"))

    (tmp_path / "go").touch()
    answers = until(lambda: [m for m in remote.replies(mail) if "FOUND /" in text(m)])
    assert "Not read: a.zip holds" in text(answers[0])


def converters(gateway):
    children = psutil.Process(gateway.process.pid).children()
    commands = ((each, each.as_dict(["cmdline"])["cmdline"] or []) for each in children)
    return [each for each, command in commands if "convert.walk" in " ".join(command)]


def test_a_long_conversion_holds_up_neither_other_threads_nor_stop(gateway, tmp_path):
    slow = shell(f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.02; done; cat")
    gateway.configure(agents={"slow": slow}).start()
    first = gateway.send("slow", "Wait.")
    until((tmp_path / "begun").exists)
    mail = gateway.compose("slow", "Read this.", answering=first)
    gateway.submit(with_files(mail, {"a.log.gz": gzip.compress(b"started")}))
    saved = until(lambda: next(gateway.home.glob("threads/*/attachments/*/a.log.gz"), None))
    lock = os.open(saved.parent, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)  # the conversion waits for this
    (tmp_path / "go").touch()
    until(lambda: converters(gateway))

    other = with_files(gateway.compose("cat", "Hello."), {"b.gz": gzip.compress(b"b")})
    assert readable(text(gateway.replies(gateway.submit(other))[0]))
    stopped = gateway.ask("slow", "/stop", answering=mail)
    assert "has been stopped" in text(stopped)
    assert not converters(gateway)

    os.close(lock)
    (copy,) = readable(text(gateway.ask(stopped, "/retry")))
    assert Path(copy).read_text() == "started"


def test_a_declared_charset_counts_and_inspect_shows_the_same(gateway, tmp_path):
    mail = with_files(gateway.compose("cat", "Hello."), {"locked.pdf": sample("locked.pdf")})
    word = "名,1\n"  # too short to be detected
    declared = {"charset": "Shift_JIS"}
    mail.add_attachment(word.encode("cp932"), "text", "csv", filename="a.csv", params=declared)
    (copy,) = readable(text(gateway.start().replies(gateway.submit(mail))[0]))
    assert Path(copy).read_text("utf-8") == word

    (saved := tmp_path / "saved.eml").write_bytes(mail.as_bytes())
    shown = gateway.run("inspect", saved).stdout
    assert "bytes)\n  not read: locked.pdf is encrypted.\nAttachment: a.csv" in shown
    assert shown.count("  readable: a.csv~readable/a.csv\n") == shown.count("not read") == 1
    record = json.loads(gateway.run("inspect", "--json", saved).stdout)
    assert record["converted"]["a.csv"] == {"copies": ["a.csv~readable/a.csv"], "problems": []}


def test_plain_files_start_no_process(gateway):
    files = {"a.txt": "Grüße".encode(), "a.png": picture("PNG")}
    gateway.start().replies(gateway.submit(with_files(gateway.compose("cat", "Hello."), files)))
    assert {path.name for path in gateway.home.glob("threads/*/attachments/*/*")} == set(files)
    assert not list(gateway.home.glob("threads/*/converting"))


def test_a_mail_that_joins_a_turn_has_its_copies(gateway, api, tmp_path):
    gateway.configure(agents={"coder": {"access": "full"}}).start()
    waiting = tool(
        "Bash", command=f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    )
    first = gateway.send("coder", waiting + "!!say Done.")
    until((tmp_path / "begun").exists)
    files = {"a.log.gz": gzip.compress(b"started"), "locked.pdf": sample("locked.pdf")}
    mail = gateway.submit(
        with_files(gateway.compose("coder", "Also this.", answering=first), files)
    )
    transcripts = gateway.user / ".claude/projects"
    until(lambda: any(b"Also this." in each.read_bytes() for each in transcripts.rglob("*.jsonl")))
    (tmp_path / "go").touch()
    assert "Not read: locked.pdf is encrypted." in text(gateway.replies(mail)[0])
    assert "a.log.gz~readable/a.log" in json.dumps(api.requests[-1].body)
    assert gateway.sql("SELECT count(*) FROM turns") == [(1,)]


def test_a_live_session_gets_the_copies(gateway, tmp_path):
    (tmp_path / "work").mkdir()
    desk = Session(gateway.start(), "desk", tmp_path / "work")
    desk.next()
    files = {"a.log.gz": gzip.compress(b"started"), "locked.pdf": sample("locked.pdf")}
    mail = gateway.submit(with_files(gateway.compose("desk", "Read this."), files))
    (item,) = desk.next(wait=60)
    assert readable(item["text"]) == item["attachments"][2:]
    assert Path(item["attachments"][2]).read_text() == "started"
    desk.done(report(item))
    assert "Not read: locked.pdf is encrypted." in text(gateway.replies(mail)[0])


def test_a_live_session_is_not_pointed_to_a_withheld_file(remote, tmp_path):
    (tmp_path / "work").mkdir()
    desk = Session(with_secret(remote).start(), "desk", tmp_path / "work")
    desk.next()
    saved = remote.compose(f"desk--{OLD}", "An earlier question").as_bytes()
    mail = with_files(remote.compose(f"desk--{OLD}", "Read."), {"a.zip": zipped({"m.eml": saved})})
    remote.provider.deliver(mail.as_bytes(), to=remote.provider.account)
    (item,) = desk.next(wait=60)
    assert item["attachments"] == readable(item["text"]) != []
