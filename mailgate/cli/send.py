"""`mailgate send`: a mail from the shell, put straight into the store."""

import asyncio
import sys
import time
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid
from typing import Annotated

import typer

from mailgate.cli.common import addressing_of, fail, note, wait_for
from mailgate.config.file import load
from mailgate.config.home import Home
from mailgate.config.settings import Settings
from mailgate.mail.sanitize import one_line, sanitize
from mailgate.store.store import Store
from mailgate.store.threads import Message

MAX_TEXT = 8 * 1024 * 1024  # characters; the longest of them still fit in a mail
STARTING_SECONDS = 5  # for a gateway that was launched a moment ago


def send(
    agent: Annotated[str, typer.Argument(help="An agent or group; NAME.PROJECT for a project.")],
    text: Annotated[str | None, typer.Argument(help="The mail. Default: standard input.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the answer and print it.")] = False,
    subject: Annotated[str | None, typer.Option(help="Default: the first line.")] = None,
    thread: Annotated[
        int | None, typer.Option(help="Reply to the last mail of the thread with this number.")
    ] = None,
) -> None:
    """Mail an agent from the shell. The thread can be continued from a mail client."""
    home = Home.find()
    if text is None:
        if sys.stdin.isatty():
            note("Type the mail, and end it with Ctrl-D.")
        text = sys.stdin.buffer.read(MAX_TEXT * 4 + 4).decode("utf-8-sig", errors="replace")
    if len(text) > MAX_TEXT:
        fail(f"the text is over the limit of {MAX_TEXT >> 20} MiB; name a file in it instead")
    if not (text.strip() or subject):
        fail("the mail is empty", 2)
    if wait:
        _await_gateway(home)
    settings, store = load(home.config), Store(home.path)
    number = submit(settings, store, agent, text, subject, thread)
    if wait:
        sys.exit(_print_answers(home, store, number))
    later = "" if home.serving() else " No gateway is running: `mailgate serve` will answer it."
    note(f"Stored as mail {number}.{later}")


def submit(
    settings: Settings,
    store: Store,
    agent: str,
    text: str,
    subject: str | None = None,
    thread: int | None = None,
    transport: str | None = None,
) -> int:
    """Store a mail from the owner, and give its number in `mailgate log`."""
    from mailgate.gateway.addresses import Directory

    transports = addressing_of(settings, secrets=False)
    last = store.threads.last(thread) if thread and thread < 2**63 else None
    if last:
        transport, subject = (
            store.threads.get(last.thread_id).transport,
            f"Re: {last.subject.removeprefix('Re: ')}",
        )
    elif thread is not None and not transport:
        fail(f"there is no thread {thread}", 2)
    transport = transport if transport in transports else next(iter(transports))
    assert transport
    addressing = transports[transport]
    alias = addressing.alias(agent.strip()) or agent.strip().lower()
    directory = Directory(settings, tuple(store.listeners.all()))
    if objection := directory.objection(directory.resolve([alias or "?"])):
        fail(objection, 2)
    text = text.encode(errors="replace").decode()
    mail = EmailMessage(SMTP.clone(max_line_length=998))  # or long ids become encoded words
    mail["From"], mail["To"] = addressing.senders[0], addressing.address(alias)
    mail["Subject"] = one_line(subject or text.strip().partition("\n")[0], 70)
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = make_msgid(domain="shell.mailgate.invalid")
    if last:
        mail["In-Reply-To"] = last.message_id
    mail.set_content(text)
    raw = mail.as_bytes()
    kept = asyncio.run(store.spool.keep(raw))
    number = store.arrivals.add(
        transport, kept, len(raw), time.time(), from_shell=True, thread=None if last else thread
    )
    store.bell.ring()
    return number


def _await_gateway(home: Home) -> None:
    deadline = time.monotonic() + STARTING_SECONDS
    while not home.serving():
        if time.monotonic() > deadline:
            fail("no gateway is running, so nothing was sent. Start one with `mailgate serve`.")
        time.sleep(0.05)


def _print_answers(home: Home, store: Store, number: int) -> int:
    """Print each reply as it comes, until every agent has had its say. Gives the exit status."""
    from rich.console import Console

    shown: dict[int, Message] = {}

    def settled() -> bool:
        taken, mail = store.arrivals.get(number), store.threads.of_arrival(number)
        if mail is None:
            if taken and taken.decided_at:
                fail(f"refused by the rule {taken.rule}: {taken.detail}")
            return False
        busy = (
            store.jobs.waiting_in(mail.thread_id)
            or any(turn.thread_id == mail.thread_id for turn in store.turns.running())
            or any(not item.closed_at for item in store.items.of_thread(mail.thread_id))
        )
        for reply in store.threads.messages(mail.thread_id, after=mail.id):
            if reply.kind not in ("mail", "working") and reply.id not in shown:
                shown[reply.id] = reply
                _print(reply)
        return not busy and bool(shown)

    async def watch() -> None:
        while not await wait_for(store, settled, seconds=2):  # a killed gateway rings no bell
            if not home.serving():
                fail(f"the gateway has stopped. Mail {number} is kept for its next start.")

    with Console(stderr=True).status("Waiting for the answer"):
        asyncio.run(watch())
    return int(any(reply.kind == "failure" for reply in shown.values()))


def _print(reply: Message) -> None:
    text, dashes, footer = sanitize(reply.body).rpartition("\n-- \n")
    if reply.kind == "failure":
        note(text or footer)
    else:
        print((text if dashes else footer).strip("\n"), file=sys.__stdout__)
    if dashes:
        note(footer.strip())
