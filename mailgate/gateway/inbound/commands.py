"""The commands that people give by mail. Each gets a reply.

One that is here is carried out at once, within the transaction that stores its mail, so it must
not take long. One that does is an action, in `work/actions/`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from mailgate.gateway import status
from mailgate.gateway.inbound.dispatch import dispatch
from mailgate.gateway.outbound.answers import WORDS_BELOW
from mailgate.gateway.outbound.reply import Writer, last_of
from mailgate.gateway.work import approvals, holds, jobs
from mailgate.gateway.work.actions.registry import ACTIONS
from mailgate.gateway.work.directories import Workspace
from mailgate.gateway.work.holds import Account
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.mail.model import Verbatim
from mailgate.store.approvals import ApprovalState
from mailgate.store.jobs import Executor, Job, JobState
from mailgate.store.messages import Message
from mailgate.store.store import Store


@dataclass(frozen=True)
class Call:
    """One use of a command."""

    store: Store
    writer: Writer
    scheduler: Scheduler
    mail: Message  # `mail.intent.argument` is what followed the command's name

    def reply(self, text: str, *blocks: Verbatim, to: Message | None = None) -> None:
        below = f"\n\n{WORDS_BELOW}" if self.mail.intent.has_words else ""
        self.writer.notice(to or self.mail, text + below, *blocks)


@dataclass(frozen=True)
class Command:
    run: Callable[[Call], None]
    help: str  # follows the command's name in the mail from `help@`
    argument: str = ""  # a regular expression for what may follow the name
    urgent: bool = False  # it works past the rate limit, and however late it comes


def _status(call: Call) -> None:
    situation = call.scheduler.situation()
    lines = status.of_thread(situation, call.mail.thread_id)
    blocks = [Verbatim("This thread", "\n".join(lines))] if lines else []
    blocks += _other_threads(call)
    blocks += [Verbatim("Held", reason) for reason in status.held(situation)]
    call.reply("Here is what the agents are doing." if blocks else "No agent is working.", *blocks)


def _other_threads(call: Call) -> list[Verbatim]:
    """The other busy threads that everyone who gets our reply is part of."""
    threads, situation = call.store.threads, call.scheduler.situation()
    return [
        Verbatim(
            f"Thread {each}: {threads.subject(each)}", "\n".join(status.of_thread(situation, each))
        )
        for each in status.busy_threads(call.store)
        if each != call.mail.thread_id
        if all(threads.has_reader(each, reader) for reader in call.mail.readers)
    ]


def _stop(call: Call) -> None:
    store, thread = call.store, call.mail.thread_id
    requests = approvals.withdraw(store, thread, ApprovalState.STOPPED)
    withdrawn, lines = [], []
    for job in store.jobs.unfinished_in(thread):
        if line := _what_stopping_does(store, job):
            jobs.end(store, job, JobState.STOPPED)
            withdrawn.append(store.messages.get(job.message_id))
            lines.append(line)
    lines += [f"The request from {request.agent} is withdrawn." for request in requests]
    # Each turn that is cut off answers for itself, once its processes are gone.
    runners = call.scheduler.runners_in(thread)
    for runner in runners:
        store.after_commit(partial(runner.stop, call.mail))
    if lines:
        listed = "\n".join(f"- {line}" for line in dict.fromkeys(lines))
        call.reply(f"Stopped.\n\n{listed}", to=last_of([*withdrawn, call.mail]))
    elif not runners:
        text, others = "Nothing is running or waiting in this thread.", _other_threads(call)
        for job in store.jobs.unfinished_in(thread):
            if job.executor is Executor.ACTION:
                text = f"`{job.agent}` has begun and cannot be stopped. Its reply follows."
        if others:
            text += " To stop one of these, reply `/stop` in it."
        call.reply(text, *others)


def _what_stopping_does(store: Store, job: Job) -> str | None:
    """In words; None for a job that ends by itself."""
    if job.executor is Executor.ACTION and job.started_at:  # it must not be left half done
        return None
    if job.state is JobState.QUEUED:
        return {
            Executor.AGENT: f"Mail waiting for {job.agent} will not run unless you `/retry`.",
            Executor.LIVE: f"Mail waiting for {job.agent} will not be handed over.",
            Executor.ACTION: f"`{job.agent}` will not run.",
        }[job.executor]
    if job.executor is Executor.LIVE and store.comments.open_in(job.id):
        return f"{job.agent} already has its mail: stop it in its terminal."
    return None


def _retry(call: Call) -> None:
    store, mail = call.store, call.mail
    again = _meant_by_retry(call)
    queued = _queue_again(call, again)
    for job in {job.agent: job for job in queued if job.executor is Executor.AGENT}.values():
        if store.messages.get(job.message_id).readers == mail.readers:
            # A job for the `/retry` itself makes the answer follow this mail.
            jobs.queue(store, mail, Executor.AGENT, job.agent, parent=job.id)
    held = _try_held_accounts(call)
    resent = store.outbox.try_again(mail.thread_id)
    if not (again or held or resent):
        call.reply(
            "There is nothing to retry: no mail has failed since the last answer. "
            "For an earlier one, reply `/retry` to the notice about it."
        )


def _meant_by_retry(call: Call) -> list[Job]:
    """The jobs that the answered notice is about, or else the addressed agents' last ones."""
    store, mail = call.store, call.mail
    parent = store.messages.parent_of(mail)
    failed = store.jobs.in_states(mail.thread_id, *jobs.RETRIABLE)
    failed = [job for job in failed if job.executor is not Executor.ACTION]  # those are sent anew
    if parent and parent.turn_id:
        meant = [job for job in failed if job.turn_id == parent.turn_id]
    else:
        meant = [job for job in failed if parent and job.message_id == parent.parent_id]

    others = store.jobs.in_states(mail.thread_id, JobState.QUEUED, JobState.RUNNING, JobState.DONE)
    went_on = {job.agent: job.message_id for job in others if job.executor is not Executor.LIVE}
    addressed = [job for job in failed if job.agent in mail.agents]
    recent = [job for job in addressed if job.message_id > went_on.get(job.agent, 0)]
    if not meant:
        meant = recent
    elif parent and parent.turn_id:  # with the mail that was waiting behind that turn
        meant += [job for job in recent if job not in meant and job.state is not JobState.FAILED]
    unreported = [
        job
        for job in others
        if (job.executor, job.state) == (Executor.LIVE, JobState.RUNNING)
        if job.agent in mail.agents and job.agent not in call.writer.config.settings.agents
        if store.comments.open_in(job.id)
    ]
    return sorted((*meant, *unreported), key=lambda job: job.message_id)


def _queue_again(call: Call, again: list[Job]) -> list[Job]:
    store, queued = call.store, []
    refused = [job for job in again if jobs.was_set_aside(job)]
    for job in again:
        if job in refused:
            jobs.discard(store, job)
            continue
        # The name may have changed hands between an agent and a live session.
        executor = jobs.executor_for(store, call.writer.config.settings, job.agent)
        jobs.retry(store, job, executor)
        queued.append(store.jobs.get(job.id))
    for number in dict.fromkeys(job.message_id for job in refused):
        agents = tuple(job.agent for job in refused if job.message_id == number)
        queued += dispatch(call.writer, replace(store.messages.get(number), agents=agents))
    return sorted(queued, key=lambda job: job.message_id)


def _try_held_accounts(call: Call) -> bool:
    """Cut short the wait of each held account that this thread's mail needs."""
    store, config, held = call.store, call.writer.config, False
    for job in store.jobs.in_states(call.mail.thread_id, JobState.QUEUED):
        if agent := config.settings.agents.get(job.agent):
            workspace = Workspace.of(store, config, job.thread_id, job.agent)
            if holds.hasten(store, Account.of(agent, workspace)):
                jobs.forget_told(store, job)
                held = True
    return held


def _queue_action(call: Call) -> None:
    name = call.mail.intent.command
    if objection := ACTIONS[name].objection(call.scheduler.situation(), call.mail):
        below = (WORDS_BELOW,) if call.mail.intent.has_words else ()
        call.writer.write(call.mail, replace(objection, footer=below))
    else:
        jobs.queue(call.store, call.mail, Executor.ACTION, name)


COMMANDS = {
    "/status": Command(_status, "says what each agent is doing.", urgent=True),
    # Stopping too readily does no harm, so any words may follow.
    "/stop": Command(_stop, "ends the thread's work at once.", ".*", urgent=True),
    "/retry": Command(_retry, "runs a failed mail again."),
    **{name: Command(_queue_action, each.help, each.argument) for name, each in ACTIONS.items()},
}
