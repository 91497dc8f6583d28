"""The whole gateway in this process, with a fake transport, back end and clock.

Nothing here waits. Threads' work is done inline, so the gateway is at rest when its event loop has
nothing ready, and time passes only when a test says so.
"""

import asyncio
import re
import time
from collections import Counter, defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from email import message_from_bytes
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

import tomli_w

from mailgate.agents import registry
from mailgate.agents.base import AgentProcess, Backend, Capabilities, Failure, Request, Unavailable
from mailgate.agents.base import Usage as Cost
from mailgate.agents.delegation import Delegation
from mailgate.agents.events import Activity, Finished, Mark, Steered, Text
from mailgate.agents.reading import ToolError
from mailgate.config.file import load
from mailgate.config.home import Home
from mailgate.gateway.api.client import Client
from mailgate.gateway.daemon import Gateway
from mailgate.gateway.settings import ConfigFile
from mailgate.gateway.work import recovery
from mailgate.mail.addressing import Addressing
from mailgate.store.store import Store
from mailgate.transports.base import Arrival, Proof, Traits
from tests.rig.gateway import kind
from tests.rig.profiles import READING

OWNER = "me@example.org"
ROBOT = "ci@robots.example.net"
DAY = 86400


POLICY = READING.clone(max_line_length=998)


class Inline(ThreadPoolExecutor):
    def submit(self, function, /, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


class Post:
    """A transport that takes every sender's word."""

    name = "local"
    addressing = Addressing("bot@example.com", (OWNER,))

    def __init__(self):
        self.sent, self.turns_per_hour = {}, None
        self.replies = defaultdict(dict)  # by the id of each mail that they answer

    @property
    def traits(self):
        return Traits(1 << 25, False, True, 2, self.turns_per_hour)

    def follow(self, settings):
        return []

    async def start(self, intake):
        self.intake = intake

    async def prove(self, arrival, head):
        return Proof("secret", head)

    async def prove_robot(self, arrival, head, trigger):
        return Proof("secret" if trigger.has_secret else "dkim", head)

    async def send(self, outgoing):
        mail = self.sent[outgoing.message_id] = message_from_bytes(outgoing.raw, policy=POLICY)
        for each in (mail["References"] or "").split() if kind(mail) != "working" else ():
            self.replies[each][outgoing.message_id] = mail

    async def stop(self):
        pass

    async def withdraw(self, message_id):
        pass

    async def file_sent(self, raw):
        pass


class Program(AgentProcess):
    """Does what its new mail says, as in `task 7 ask`: answer, ask, fail, hang and so on."""

    def __init__(self, world, spec):
        self._world, self._spec, self._offers = world, spec, []

    async def send(self, prompt):
        self._tasks = re.findall(r"^task (\d+) (\w+)", prompt, re.M)

    async def steer(self, key, text):
        self._offers.append((key, text))

    async def close(self):
        pass

    async def events(self):
        world, spec, model = self._world, self._spec, self._spec.agent.model
        if (until := world.limits.get(model, 0)) is None or until > time.time():
            raise Unavailable("It has met a limit.", until=until, model_only=True)
        world.prompts.append(spec.prompt)
        world.specs.append(spec)
        spec.progress.opened(spec.session or f"session {len(world.prompts)}")
        yield Mark.HEARD
        yield Mark.ACTED
        yield Cost(cost=0.25)
        if spec.decision and spec.decision.allowed and spec.decision.request.kind == "command":
            world.approved[spec.decision.request.shown] += 1
        world.runs.update((int(number), model) for number, _ in self._tasks)
        orders = {order for _, order in self._tasks}
        if "asks you this" in spec.prompt:
            orders = {world.when_asked}
        elif spec.decision and spec.decision.request.kind == "agent":
            world.advice.append(spec.decision.words)
            orders = {"consult"} if world.insists else set()
        if "hang" in orders:
            yield Activity(f"waiting for release {world.releases}")
            await world.gate.wait()
        while self._offers:
            key, text = self._offers.pop(0)
            world.transcript.add(key)
            world.prompts.append(text)
            for number, order in re.findall(r"^task (\d+) (\w+)", text, re.M):
                world.runs[int(number), model] += 1
                orders.add(order)
                if order == "hang":  # the gateway does not yet know that it has been read
                    yield Activity(f"waiting for release {world.releases}")
                    await world.gate.wait()
            yield Steered(key)
        if "fail" in orders:
            raise Failure("It broke.")
        yield Text(world.answer)
        tools = Delegation(spec)
        try:
            if "later" in orders:
                tools.call("schedule", {"minutes": 20, "prompt": f"task {self._tasks[0][0]} later"})
            if "daily" in orders:
                given = {"cron": "0 9 * * *", "prompt": "What is new?", "name": "Morning news"}
                yield Finished(tools.request_for("schedule", given))
            if "consult" in orders:
                given = {"agent": world.asks[model], "text": f"Question {len(world.prompts)}"}
                yield Finished(tools.request_for("ask_agent", given))
        except ToolError as error:
            yield Text(f" {error}")
        shown = f"deploy {len(world.prompts)}"
        yield Finished(Request("command", shown, shown, "", (), {}) if "ask" in orders else None)


class World:
    def __init__(self, path, monkeypatch):
        self.home, self.post = Home(path), Post()
        self._monkeypatch = monkeypatch
        self.now = time.time()
        self.limits = {}  # by model: until when, or None for a lapsed login
        self.runs, self.approved, self.prompts = Counter(), Counter(), []
        self.asks, self.advice = {"one": "two", "two": "one"}, []
        self.when_asked, self.insists = "answer", False
        self.answer, self.gate, self.mails = "Done.", asyncio.Event(), []
        agents = {name: {"backend": "fake", "model": name} for name in ("one", "two")}
        self.settings = {"local": {}, "agents": agents}

        @asynccontextmanager
        async def start(spec):
            yield Program(self, spec)

        async def nothing(tags):
            pass

        monkeypatch.setitem(registry.BACKENDS, "fake", Backend(Capabilities(*[True] * 4), start))
        self.transcript, self.releases = set(), 0  # the former has the keys of steering messages
        steerable = Backend(
            Capabilities(*[True] * 4, steers=True),
            start,
            has_read=lambda agent, session, key: key in self.transcript,
        )
        monkeypatch.setitem(registry.BACKENDS, "steerable", steerable)
        monkeypatch.setattr(recovery, "end_processes", nothing)
        monkeypatch.setattr("mailgate.gateway.work.reserve.SIZE", 1024)
        monkeypatch.setattr(time, "time", self._read_clock)
        monkeypatch.setattr(time, "monotonic", self._read_clock)
        self.loop, self.store = asyncio.new_event_loop(), None
        self.loop._clock_resolution = 1e-5  # a float as large as the time of day is no finer
        self.loop.set_default_executor(Inline())
        self.faults, self.expects_faults, self.specs = [], False, []
        self.loop.set_exception_handler(lambda loop, context: self.faults.append(context))
        self.configure()
        self.client = Client(self.home)
        self.client.store.arrivals._db.run("PRAGMA synchronous=OFF")

    def _read_clock(self):
        self.now += 1e-6
        return self.now

    def configure(self, **keys):
        self.settings |= keys
        (self.home.path / "new").write_text(tomli_w.dumps(self.settings))
        (self.home.path / "new").rename(self.home.config)
        return self

    def start(self):
        self.store, self._stop = Store(self.home.path, nullcontext), asyncio.Event()
        self.store.arrivals._db.run("PRAGMA synchronous=OFF")
        self.gateway = Gateway(self.store, ConfigFile(self.home), [self.post])
        self._running = self.loop.create_task(self.gateway.run(self._stop, lambda: None))
        return self.settle()

    def stop(self):
        self._stop.set()
        self.settle()
        assert self._running.done() and not self._running.exception()
        self.kill()

    def kill(self):
        """End it with no chance to store anything."""
        self.store.close()
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))

    def close(self):
        if self.store:
            self.kill()
        self.client.close()
        self.loop.close()

    def settle(self):
        async def at_rest():
            for _ in range(100_000):
                for _ in range(2):  # the first round may only find a timer or a pipe ready
                    await asyncio.sleep(0)
                if not self.loop._ready:
                    return
            raise AssertionError("the gateway never comes to rest")

        self.loop.run_until_complete(at_rest())
        return self

    def wait(self, seconds):
        self.now += seconds
        return self.settle()

    def release(self):
        """Let the turns that hang go on."""
        self.releases += 1
        self.gate.set()
        self.gate = asyncio.Event()
        return self.settle()

    def submit(self, to, body, *, subject="Work", age=0, **fields):
        """`to` is agents' names, or a mail of ours to reply to. References names only that.

        A field such as `In_Reply_To=...` replaces the usual one.
        """
        mail = EmailMessage(POLICY)
        mail["From"], mail["Date"] = OWNER, formatdate(self.now - age)
        mail["Message-ID"], mail["Subject"] = f"<{len(self.mails)}@example.org>", subject
        if isinstance(to, EmailMessage):
            mail["To"] = ", ".join(filter(None, (to["Reply-To"], to["Cc"])))
            mail["In-Reply-To"] = mail["References"] = to["Message-ID"]
        else:
            mail["To"] = ", ".join(f"bot+{name}@example.com" for name in to.split())
        for name, value in fields.items():
            del mail[name.replace("_", "-")]
            mail[name.replace("_", "-")] = value
        mail.set_content(body)
        self.mails.append(mail)
        raw = mail.as_bytes()
        self.loop.run_until_complete(
            self.post.intake.take(Arrival("local", raw, len(raw), self.now - age))
        )
        return mail

    def add_trigger(self, name="ci", **keys):
        """A trigger needs a mailbox in the config. The fake transport stands in for that."""
        without = lambda path: load(path).model_copy(update={"mailbox": None})  # noqa: E731
        self._monkeypatch.setattr("mailgate.gateway.settings.load", without)
        mailbox = {"address": "bot@example.com", "senders": [{"address": OWNER}]}
        mailbox |= {"imap": "imaps://127.0.0.1:1", "smtp": "smtps://127.0.0.1:1"}
        trigger = {"from": ROBOT, "agent": "one", "prompt": "Find the cause."} | keys
        triggers = self.settings.get("triggers", {}) | {name: trigger}
        return self.configure(mailbox=mailbox, triggers=triggers)

    def robot(self, body, *, to="one", **options):
        """Submit a robot's mail. It is owed no reply, so `mails` does not list it."""
        fields = {"From": ROBOT, "Message_ID": make_msgid(domain="example.net"), "List_Id": "<ci>"}
        self.submit(to, body, **fields | options)
        return self.mails.pop()

    def send(self, to, body, **options):
        mail = self.submit(to, body, **options)
        self.settle()
        return mail

    def ask(self, to, body, **options):
        """Send, and return the one reply."""
        (reply,) = self.replies(self.send(to, body, **options))
        return reply

    @property
    def inbox(self):
        return list(self.post.sent.values())

    def replies(self, mail):
        """Our mails that answer this one, alone or together with others. Not "working"."""
        return list(self.post.replies[mail["Message-ID"]].values())
