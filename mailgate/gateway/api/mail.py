"""Mail from the shell, and the replies to it."""

import time
from collections.abc import Callable
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid

from mailgate.config.settings import Settings
from mailgate.gateway.addresses import AddressBook
from mailgate.gateway.api.client import Client, Declined, Misused
from mailgate.mail.sanitize import one_line
from mailgate.store.jobs import Executor
from mailgate.store.messages import MessageKind, whole
from mailgate.store.store import Store
from mailgate.transports.registry import addressing_of


def submit(
    store: Store,
    settings: Settings,
    agent: str,
    text: str,
    subject: str | None = None,
    thread: int | None = None,
    transport: str | None = None,
) -> int:
    """Store a mail from the owner, and give its number in `mailgate log`."""
    transports = addressing_of(settings, secrets=False)
    last = store.messages.last(thread) if thread and thread < 2**63 else None
    if last:
        transport = store.threads.get(last.thread_id).transport
        subject = f"Re: {last.subject.removeprefix('Re: ')}"
    elif thread is not None and not transport:
        raise Misused(f"there is no thread {thread}")
    transport = transport if transport and transport in transports else next(iter(transports))
    addressing, book = transports[transport], AddressBook.of(settings, store)
    alias = addressing.alias(agent.strip()) or agent.strip().lower()
    if objection := book.objection(book.resolve([alias or "?"])):
        raise Misused(objection)
    text = text.encode(errors="replace").decode()
    mail = EmailMessage(SMTP.clone(max_line_length=998))  # or long ids become encoded words
    mail["From"], mail["To"] = addressing.senders[0], addressing.tagged(alias)
    mail["Subject"] = one_line(subject or text.strip().partition("\n")[0], 70)
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = make_msgid(domain="shell.mailgate.invalid")
    if last and (parent := store.messages.as_mail(last).header_id):
        mail["In-Reply-To"] = parent
    mail.set_content(text)
    raw = mail.as_bytes()
    kept, chosen = store.spool.keep_now(raw), None if mail["In-Reply-To"] else thread
    store.stamp.renew()  # so that a restored home does not take this for mail from its backup
    return store.arrivals.add(
        transport, kept, len(raw), time.time(), from_shell=True, thread=chosen
    )


def send(client: Client, agent: str, text: str, subject: str | None, thread: int | None) -> int:
    return submit(client.store, client.settings, agent, text, subject, thread)


async def follow(client: Client, number: int, show: Callable[[str, bool], None]) -> None:
    """Pass on each reply to a mail, and whether it is a failure, until its jobs have ended.

    While a job waits, the notice that says why is one of the replies.
    """
    store, shown = client.store, set()

    def has_ended() -> bool:
        queued, mail = store.arrivals.get(number), store.messages.of_arrival(number)
        if mail is None:
            if queued and queued.decided_at:
                raise Declined(f"refused by the rule {queued.rule}: {queued.detail}")
            return False
        # A command has a say in the thread's other jobs: `/stop` is answered when they end.
        busy = any(
            job.message_id == mail.id or (mail.intent.command and job.executor is not Executor.LIVE)
            for job in store.jobs.unfinished_in(mail.thread_id)
        )
        for reply in store.messages.since(mail.thread_id, mail.id):
            is_sent = reply.is_ours and reply.header_id and reply.kind is not MessageKind.WORKING
            if is_sent and reply.id not in shown:
                shown.add(reply.id)
                show(whole(reply, store.spool).body, reply.kind is MessageKind.FAILURE)
        return bool(shown) and (not busy or mail.intent.command == "/status")

    while not await client.wait_for(has_ended, seconds=2):  # a killed gateway notifies nobody
        if not client.home.serving():
            raise Declined(
                f"the gateway has stopped. Its next start answers or reports mail {number}."
            )
