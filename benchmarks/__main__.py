"""Measures each speed target against its baseline, in one run: python -m benchmarks [NAME...].

Exits 1 if a target is missed. Each measure yields (what, figure, target, whether it is met).
"""

import json
import os
import random
import re
import sqlite3
import statistics
import string
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path

import psutil

from benchmarks.clients import Imap, fill
from tests.faults.rig import BUSY
from tests.rig.gateway import PASSWORD, Gateway, repository, shell, text, tool, until
from tests.rig.model_api import ModelAPI
from tests.rig.parts import claude, free_port
from tests.rig.provider import Provider

ROUNDS = 21
MAILS = 10_000  # for `memory`
INSTANT = {"instant": {"backend": "command", "command": ["echo", "done"]}}
LONG = shell("yes 'A line of a very long answer, forty long.' | head -c 10000000")


@contextmanager
def fresh(provider=None):
    with (
        ModelAPI() as api,
        tempfile.TemporaryDirectory() as scratch,
        Gateway(scratch, api.url, provider) as gateway,
    ):
        yield gateway.configure(agents=INSTANT)


def ratio(what, ours, baseline, most):
    ours, baseline = statistics.median(ours), statistics.median(baseline)
    figure = f"{ours / baseline:.2f}× ({ours * 1000:.1f} ms against {baseline * 1000:.1f} ms)"
    return what, figure, f"at most {most}×", ours / baseline <= most


def sentence():
    """Words never used before. Replies that only differ by a number are taken for a robot's."""
    return " ".join("".join(random.choices(string.ascii_lowercase, k=8)) for _ in range(8))


def listening(gateway):
    until(gateway.inbox)  # the welcome mail is not to be taken for an answer
    return Imap(gateway.imap_port, "me", PASSWORD)


def round_trip(gateway, imap, mail):
    """From connecting to the SMTP server to the answer's push over IMAP."""
    imap.idle()
    to, raw = mail["To"].addresses[0].addr_spec, mail.as_bytes()
    began = time.time()
    with gateway.smtp() as smtp:
        smtp.sendmail(gateway.owner, to, raw)
    return imap.pushed() - began


def reply():
    sandboxed = ["--permission-mode", "acceptEdits", "--settings", '{"sandbox":{"enabled":true}}']
    for access, options in (("read", []), ("edit", sandboxed)):
        ours, theirs = _replies(access, options)
        what = f"Reply to answer pushed at `{access}`, against `claude -p --resume`"
        yield ratio(what, ours, theirs, 0.5)


def _replies(access, options):
    with fresh() as gateway:
        app = repository(gateway.scratch / "app", a_py="print(1)\n")
        agents = {"opus": {"model": "opus", "access": access, "workdir": str(app)}}
        gateway.configure(agents=agents, spare_processes=2)
        imap, session = listening(gateway.start()), str(uuid.uuid4())

        def bare(*arguments):
            began = time.time()
            command = [claude(), "-p", "--model", "opus", *options, *arguments]
            how = {"env": gateway.env, "cwd": app, "capture_output": True, "check": True}
            subprocess.run(command, input=b"!!say hello", **how)
            return time.time() - began

        bare("--session-id", session)
        answer = gateway.ask("opus", "!!say hello")
        ours, theirs = [], []
        for _ in range(ROUNDS):
            time.sleep(2)  # a person reads the answer, and the spare process starts
            theirs.append(bare("--resume", session))
            mail = gateway.compose(answer, f"!!say {(words := sentence())}")
            imap.command("NOOP")
            ours.append(round_trip(gateway, imap, mail))
            (answer,) = gateway.replies(mail)
            assert text(answer).startswith(words), text(answer)
    return ours, theirs


def context():
    with ModelAPI() as api, tempfile.TemporaryDirectory() as scratch:
        with Gateway(scratch, api.url) as gateway:
            app = repository(gateway.scratch / "app", a_py="print(1)\n")
            agents = {"coder": {"access": "edit", "workdir": str(app)}}
            answer = gateway.configure(agents=agents, spare_processes=2).start().ask("coder", "Go.")
            answer = gateway.ask(answer, "Go on.")
            gateway.stop()
            gateway.start().ask(answer, "Go on.")
        sizes = [len(json.dumps(request.body)) for request in api.requests]
    added = [after - before for before, after in pairwise(sizes)]
    figure = f"{added[0]} bytes, and {added[1]} after a restart"
    what = "What a one-line reply adds to an `edit` session's context"
    yield what, figure, "under 1,000", max(added) < 1000


def pickup():
    with Provider() as provider, fresh(provider) as gateway:
        stamp = gateway.scratch / "started"
        gateway.configure(agents={"stamp": shell(f"date +%s.%N > {stamp}")}).start()
        imap = Imap(provider.imaps_port, provider.account, provider.password, provider.ca_file)
        ours, theirs = [], []
        for _ in range(ROUNDS):
            mail = gateway.compose("stamp", "go")
            signed = provider.sign(mail.as_bytes())
            imap.idle()
            time.sleep(0.7)  # for Dovecot's notice of the last round's changes to pass
            provider.deliver(signed)
            began = time.time()
            theirs.append(imap.pushed() - began)
            time.sleep(0.2)
            gateway.replies(mail)
            ours.append(float(stamp.read_text()) - began)
    yield ratio("Delivery to agent start, against a bare IDLE client", ours, theirs, 1.08)


def burst():
    def seconds_each(count):
        with fresh() as gateway:
            imap = listening(gateway.start())
            round_trip(gateway, imap, gateway.compose("instant", "warm up"))
            mails = [gateway.compose("instant", f"mail {n}").as_bytes() for n in range(count)]
            began = time.time()
            with gateway.smtp() as smtp:
                for raw in mails:
                    smtp.sendmail(gateway.owner, gateway.address("instant"), raw)
            folders = [gateway.home / "maildir" / name for name in ("new", "cur")]
            until(lambda: sum(len(os.listdir(f)) for f in folders) >= count + 2, timeout=300)
            return (time.time() - began) / count

    few, many = zip(*((seconds_each(100), seconds_each(1000)) for _ in range(3)), strict=True)
    rate = 1 / statistics.median(many)
    yield "Burst of 1,000 mails", f"{rate:.0f} mails/s", "at least 50", rate >= 50
    yield ratio("Cost per mail at 1,000, against 100", many, few, 1.3)


def scale():
    with fresh() as small, fresh() as large:
        gateways = {small: 1000, large: 100_000}
        for gateway, mails in gateways.items():
            gateway.start().ask("instant", "first")
            gateway.stop()
            fill(gateway.home, mails)
            Imap(gateway.start().imap_port, "me", PASSWORD)  # has the new files indexed
            gateway.stop()
        os.sync()
        starts, turns = ({gateway: [] for gateway in gateways} for _ in range(2))
        for _ in range(7):
            for gateway in gateways:
                began = time.time()
                starts[gateway.start()].append(time.time() - began)
                gateway.stop()
        clients = {g: Imap(g.start().imap_port, "me", PASSWORD) for g in gateways}
        for _ in range(ROUNDS * 3):
            for gateway, imap in clients.items():
                turns[gateway].append(round_trip(gateway, imap, gateway.compose("instant", "go")))
    yield ratio("A turn with 100,000 stored mails, against 1,000", turns[large], turns[small], 1.5)
    yield ratio("Start-up, likewise", starts[large], starts[small], 1.5)


def snapshots():
    """A later turn of an `edit` agent, which changes one file and leaves the others alone."""

    def many(path):
        for number in range(19_000):
            file = path / "untracked" / str(number // 100) / f"{number}.txt"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"file {number}\n")

    def large(path):
        with (path / "large.bin").open("wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(450))

    with fresh() as gateway:
        paths = {name: repository(gateway.scratch / name) for name in ("bare", "many", "large")}
        many(paths["many"])
        large(paths["large"])
        projects = {name: {"path": str(path)} for name, path in paths.items()}
        gateway.configure(projects=projects, agents={"coder": {"access": "edit"}}).start()
        imap, times = listening(gateway), {name: [] for name in paths}
        last = {name: gateway.ask(f"coder.{name}", "!!say hello") for name in paths}
        os.sync()
        for number in range(ROUNDS):
            for name in paths:
                change = tool("Bash", command=f"echo {number} > a.txt")
                mail = gateway.compose(last[name], f"{sentence()}\n{change}")
                imap.command("NOOP")
                times[name].append(round_trip(gateway, imap, mail))
                (last[name],) = gateway.replies(mail)
    what = "An `edit` turn with 19,000 untracked files, against none"
    yield ratio(what, times["many"], times["bare"], 1.5)
    yield ratio("The same with one file of 450 MiB", times["large"], times["bare"], 1.5)


def memory():
    with Provider() as provider, fresh(provider) as gateway:
        gateway.configure(mailbox=provider.settings(turns_per_hour=100_000)).start()

        def idle_size(sent):
            until(lambda: len(provider.submitted) >= sent, timeout=300)
            process = psutil.Process(gateway.process.pid)
            while process.cpu_percent(interval=3) > 1:  # it may still be filing copies in Sent
                pass
            return process.memory_info().rss / 2**20

        sizes = {0: idle_size(0)}
        for sent in range(1, MAILS + 1):
            gateway.send("instant", sentence())
            if sent in (1000, MAILS):
                sizes[sent] = idle_size(sent)
            elif sent % 200 == 0:
                until(lambda sent=sent: len(provider.submitted) >= sent, timeout=300)
        figure = ", ".join(f"{size:.1f} MiB after {sent:,}" for sent, size in sizes.items())
        met = max(sizes.values()) <= 70 and sizes[MAILS] <= sizes[1000] * 1.05
        yield "Idle memory with a provider's mailbox", figure, "at most 70 MiB, flat", met

        mail = gateway.compose("instant", "")
        mail.set_content("<p>Grüße aus Köln</p>".encode("latin-1"), "text", "html")
        gateway.submit(mail)
        mail = gateway.compose("instant", "")
        mail.set_content(f"<p>{sentence()}</p>", "html")
        gateway.submit(mail)
        size = idle_size(MAILS + 2)
        what = "The same after HTML mail, with and without a charset"
        yield what, f"{size:.1f} MiB", "at most 70 MiB", size <= 70


def idle():
    in_twelve_hours = (time.localtime().tm_hour + 12) % 24
    schedules = {
        f"s{n}": {"cron": f"{n % 60} {in_twelve_hours} * * *", "agent": "instant", "prompt": "Go."}
        for n in range(100)
    }
    seconds = 65  # long enough for every worker's look at the clock
    with fresh() as without, fresh() as loaded:
        gateways = (loaded.configure(schedules=schedules).start(), without.start())
        processes = [psutil.Process(each.process.pid) for each in gateways]
        for process in processes:
            while process.cpu_percent(interval=2):
                pass
        assert loaded.sql("SELECT count(*) FROM schedules") == [(100,)]
        before = [sum(process.cpu_times()[:2]) for process in processes]
        time.sleep(seconds)
        ours, baseline = (
            sum(p.cpu_times()[:2]) - t for p, t in zip(processes, before, strict=True)
        )
    figure = f"{ours * 1000:.0f} ms in {seconds} s, against {baseline * 1000:.0f} ms"
    yield (
        "Idle CPU time with 100 schedules, against none",
        figure,
        "under 0.1%",
        ours < seconds / 1000,
    )


def _longest_wait(port, stop, longest):
    imap = Imap(port, "me", PASSWORD)
    while not stop.wait(0.002):
        began = time.time()
        imap.command("NOOP")
        longest.value = max(longest.value, time.time() - began)


@contextmanager
def longest_stall(gateway):
    """The event loop serves every thread, so another process times its answers to NOOP."""
    processes = get_context("fork")
    over, longest = processes.Event(), processes.Value("d")
    timer = processes.Process(target=_longest_wait, args=(gateway.imap_port, over, longest))
    timer.start()
    yield longest
    over.set()
    timer.join()
    assert timer.exitcode == 0


def under_100_ms(what, seconds):
    return what, f"{seconds * 1000:.0f} ms", "under 100 ms", seconds < 0.1


def large_file(gateway):
    mail = gateway.compose("instant", "a large file")
    mail.add_attachment(os.urandom(25_000_000), "application", "zip", filename="a.zip")
    return mail


def short_lines(gateway):
    return gateway.compose("instant", "a\n" * 1_300_000)


def stall():
    with Provider() as provider, fresh(provider) as gateway:
        ports = {"imap_port": gateway.imap_port, "smtp_port": free_port()}
        gateway.configure(local=ports | {"password_env": "MAIL_PASSWORD"})
        gateway.start().ask("instant", "warm up")
        mail = large_file(gateway)
        with longest_stall(gateway) as longest:
            gateway.replies(gateway.submit(mail))
    yield under_100_ms("Longest stall: a 25 MB file from a provider", longest.value)
    with fresh() as gateway:
        many = shell("mkdir -p many; cd many; seq 15000 | xargs touch; echo done")
        agents = {"many": many | {"access": "full"}, "long": LONG}
        gateway.configure(agents=agents).start().ask("instant", "warm up")
        loads = {
            "a 25 MB file": lambda: large_file(gateway),
            "a 3.9 MB mail of short lines": lambda: short_lines(gateway),
            "a turn that makes 15,000 files": lambda: gateway.compose("many", "go"),
            "their `/undo`": lambda: gateway.compose(gateway.inbox()[-1], "/undo"),
            "a 10 MB answer": lambda: gateway.compose("long", "go"),
        }
        for what, compose in loads.items():
            mail = compose()
            with longest_stall(gateway) as longest:
                gateway.submit(mail)
                until(lambda: is_quiet(gateway), timeout=300)
            yield under_100_ms(f"Longest stall: {what}", longest.value)


def is_quiet(gateway):
    """Asked of the database, since a command would take a core and a fetch would be a load."""
    with closing(sqlite3.connect(gateway.home / "mailgate.db")) as db:
        return not db.execute(BUSY).fetchall()


def stop():
    """How much later a `/stop` is answered while another thread has slow work."""
    with fresh() as gateway:
        many = shell("for n in $(seq 15000); do echo $n > $n.txt; done; echo done")
        agents = {"many": many | {"access": "full"}, "hang": shell("sleep 600")}
        paths = {name: repository(gateway.scratch / name) for name in ("one", "two", "three")}
        projects = {name: {"path": str(path), "worktree": True} for name, path in paths.items()}
        imap = listening(gateway.configure(agents=agents, projects=projects).start())

        def stopping(load=None):
            hanging = gateway.send("hang", f"go {uuid.uuid4()}")
            gateway.wait_for_process("sleep 600")
            mail = gateway.compose("hang", "/stop", answering=hanging)
            if load:
                gateway.submit(load)
                time.sleep(0.3)
            imap.command("NOOP")
            seconds = round_trip(gateway, imap, mail)
            assert "stopped" in text(gateway.replies(mail)[0])
            return seconds

        def beside_merge(project):
            """A merge has several phases, so `/stop` is sent again and again until it is over."""
            merge = gateway.compose(gateway.ask(f"many.{project}", "go"), "/merge")
            times = [stopping(merge)]
            while gateway.sql("SELECT 1 FROM jobs WHERE agent = '/merge' AND state = 'running'"):
                times.append(stopping())
            assert len(times) > 1, "the load was over too soon"
            assert text(gateway.replies(merge)[0]).startswith("Merged.")
            return max(times)

        def beside_short_lines():
            seconds = stopping(short_lines(gateway))
            assert not is_quiet(gateway), "the load was over too soon"
            until(lambda: is_quiet(gateway), timeout=300)
            return seconds

        alone = statistics.median(stopping() for _ in range(7))
        for what, times in (
            ("a `/merge` of 15,000 files", [beside_merge(name) for name in projects]),
            ("a 3.9 MB mail of short lines", [beside_short_lines()]),
        ):
            delay = max(statistics.median(times) - alone, 0)
            yield under_100_ms(f"Delay of `/stop` beside {what}", delay)


def history():
    """A short reply that quotes the last answer, in three threads by turns."""
    with fresh() as gateway:
        imap = listening(gateway.configure(agents={"long": LONG}).start())

        def quoting(answer, history=""):
            quote = "".join(f"> {line}\n" for line in text(answer).splitlines())
            body = f"{sentence()}\n\nOn Friday, instant wrote:\n{quote}{history}"
            return gateway.compose("instant", body, answering=answer)

        last = {"new": gateway.ask("instant", "first"), "long": gateway.ask("instant", "first")}
        last["large"] = gateway.ask("instant", "Thanks", answering=gateway.ask("long", "go"))
        earlier = ""
        for _ in range(250):  # with their answers, 500 mails
            mail = quoting(last["long"], earlier)
            earlier = "".join(f"> {line.lstrip('> ')}\n" for line in text(mail).splitlines())
            (last["long"],) = gateway.replies(gateway.submit(mail))
        times = {name: [] for name in last}
        for _ in range(ROUNDS):
            last["new"] = gateway.ask("instant", f"first {uuid.uuid4()}")
            for name in last:
                mail = quoting(last[name])
                imap.command("NOOP")
                times[name].append(round_trip(gateway, imap, mail))
                (last[name],) = gateway.replies(mail)
        status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    what = "A quoting reply after a 10 MB answer, against a new thread"
    yield ratio(what, times["large"], times["new"], 3)
    yield ratio("The same after 500 mails with full history", times["long"], times["new"], 3)
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
    yield "The gateway's peak memory in those", f"{peak:.0f} MiB", "under 250 MiB", peak < 250


def main(names):
    known = (reply, context, pickup, burst, scale, snapshots, history, stall, stop, memory, idle)
    measures = {each.__name__: each for each in known}
    if unknown := set(names) - measures.keys():
        sys.exit(f"No measure {', '.join(unknown)}. There are: {', '.join(measures)}.")
    missed = False
    for name in names or measures:
        for what, figure, target, met in measures[name]():
            print(f"| {what} | {figure} | {target}{'' if met else ': MISSED'} |", flush=True)
            missed |= not met
    sys.exit(missed)


if __name__ == "__main__":
    main(sys.argv[1:])
