"""What follows from a mail that has its intent: one transaction stores it with all of that."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import structlog

from mailgate.gateway.inbound import checks, signed_secrets
from mailgate.gateway.inbound.commands import COMMANDS, MISTYPED, Call
from mailgate.gateway.inbound.dispatch import dispatch
from mailgate.gateway.inbound.stages import Placed
from mailgate.gateway.outbound import notices
from mailgate.gateway.work import series
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.store.arrivals import ACCEPTED
from mailgate.transports.base import Temporary

log = structlog.get_logger()

COMMAND_HELP = [f"`{name}` {command.help}" for name, command in COMMANDS.items()]


def route(mail: Placed, hosts: Iterable[str], scheduler: Scheduler, fault: str = "") -> None:
    """With a `fault`, the mail is only stored, and its sender is told that."""
    store, intent = mail.store, mail.message.intent
    command = COMMANDS.get(intent.command, MISTYPED) if intent.command else None
    with store.transaction():
        if store.arrivals.first_with(mail.identity):  # one that was judged at the same time
            raise Temporary("it must be compared with a mail of the same id")
        failed = (checks.UNREADABLE, fault) if fault else None
        # An urgent command is never held back, but words below it are a request like any other.
        is_exempt = command and command.urgent and not (command.runs_words and intent.has_prompt)
        if not (failed or is_exempt):
            failed = checks.first_failed(mail)
        thread = store.threads.save(mail.thread)
        message = store.messages.add(replace(mail.message, thread_id=thread.id))
        mail = replace(mail, thread=thread, message=message)
        series.note_missing(store, message)
        store.threads.add_hosts(thread.id, hosts)
        signed_secrets.learn(mail)
        rule, detail = ACCEPTED, f"proven by {mail.proof.method}"
        call = Call(store, mail.writer, scheduler, message, partial(_introduce, mail))
        if failed:
            if command and command.urgent and not fault:
                command.run(call)
            check, detail = failed
            rule = check.name
            (check.then or checks.tell)(mail, detail)
        elif signed_secrets.vouches(mail):
            signed_secrets.accept_unsigned(mail)
        elif command:
            command.run(call)
            if command.runs_words and intent.has_prompt:
                _pass_on(mail)
        else:
            _pass_on(mail)
        store.arrivals.describe(mail.queued.id, mail.person, message.subject, detail)
        store.arrivals.decide(mail.queued.id, rule, mail.identity)
    log.info(rule, thread=thread.id, agents=",".join(message.agents))


def _pass_on(mail: Placed) -> None:
    """Give a mail to its agents. If it is for any that we do not have, say which there are."""
    if mail.to.help or mail.to.unknown or not mail.to.agents:
        _introduce(mail)
    dispatch(mail.writer, mail.message)


def _introduce(mail: Placed) -> None:
    opening = "These are your agents:"
    if mail.to.unknown:
        name = mail.config.redact(mail.to.unknown[0]).replace("`", "")
        opening = f"`{name}` is no known agent or project, so nothing ran for it. {opening}"
    elif not (mail.to.help or mail.to.agents):
        opening = "Your mail names no agent, so nothing ran. Write to one of these:"
    if mail.addressing.replies_only and not mail.to.agents:
        opening = f"Each reply to this mail starts a new thread. {opening}"
    content = notices.introduction(mail.book, mail.addressing, mail.person, opening, COMMAND_HELP)
    agents = (mail.book.first_agent,)
    alone = replace(mail.message, readers=(mail.person,), agents=agents, outsiders=())
    if mail.to.help and mail.message.subject == notices.WELCOME:
        content = notices.welcome(mail.book, mail.addressing, mail.person)
        if mail.queued.from_shell:  # `init` has asked for it, so it is no reply to the owner
            alone = replace(alone, header_id="", refs=(), parent_id=None)
    mail.writer.write(alone, content, text="")
