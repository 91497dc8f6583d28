"""The commands that people give by mail. Each gets a reply.

One that is here is carried out at once, within the transaction that stores its mail, so it must
not take long. One that does is an action, in `work/actions/`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from mailgate.agents.registry import backend
from mailgate.gateway import status
from mailgate.gateway.inbound import forks, schedules
from mailgate.gateway.inbound.dispatch import dispatch
from mailgate.gateway.outbound import activity
from mailgate.gateway.outbound.answers import WORDS_BELOW, WORDS_BESIDE
from mailgate.gateway.outbound.reply import Writer, last_of
from mailgate.gateway.work import approvals, holds, jobs
from mailgate.gateway.work.actions.registry import ACTIONS
from mailgate.gateway.work.directories import Workspace, agent_in
from mailgate.gateway.work.holds import Account
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.gateway.work.schedules import cancel_follow_ups
from mailgate.mail.model import Content, Verbatim, commands
from mailgate.store.approvals import ApprovalState
from mailgate.store.jobs import PLAIN, Executor, Job, JobState, Origin
from mailgate.store.messages import Message
from mailgate.store.store import Store


@dataclass(frozen=True)
class Call:
    """One use of a command."""

    store: Store
    writer: Writer
    scheduler: Scheduler
    mail: Message  # `mail.intent.argument` is what followed the command's name
    introduce: Callable[[], None]  # sends the mail from `help@`

    def reply(self, text: str, *blocks: Verbatim, to: Message | None = None) -> None:
        intent = self.mail.intent
        waits = intent.has_prompt and not COMMANDS.get(intent.command, MISTYPED).runs_words
        below = f"\n\n{WORDS_BELOW}" if waits else ""
        self.writer.notice(to or self.mail, text + below, *blocks)


@dataclass(frozen=True)
class Command:
    run: Callable[[Call], None]
    help: str  # follows the command's name in the mail from `help@`
    argument: str = ""  # a regular expression for what may follow the name
    urgent: bool = False  # it works past the rate limit, and however late it comes
    runs_words: bool = False  # words below it then run as a request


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
            withdrawn.append(store.messages.as_mail(store.messages.get(job.message_id)))
            lines.append(line)
    lines += [f"The request from {request.agent} is withdrawn." for request in requests]
    lines += [f"{agent} will not look again." for agent in cancel_follow_ups(store, thread)]
    # Each turn that is cut off answers for itself, once its processes are gone.
    runners = call.scheduler.runners_in(thread)
    for runner in runners:
        store.after_commit(partial(runner.stop, call.mail))
    if lines:
        listed = "\n".join(f"- {line}" for line in dict.fromkeys(lines))
        beside = f"\n\n{WORDS_BESIDE}" if call.mail.intent.argument and not runners else ""
        call.reply(f"Stopped.\n\n{listed}{beside}", to=last_of([*withdrawn, call.mail]))
    elif not (runners or call.mail.intent.has_prompt):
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
        if job.lane != PLAIN and not mail.intent.has_prompt:  # it could not share that turn
            call.reply(f"**{job.agent}** will try that work again, within the same limits.")
        elif store.messages.get(job.message_id).readers == mail.readers:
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
    failed = [job for job in failed if job.origin is not Origin.AGENT]  # its asker asks again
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
    refused = [job for job in again if job.was_refused]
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
        if agent := agent_in(store, config.settings, job.thread_id, job.agent):
            workspace = Workspace.of(store, config, job.thread_id, job.agent)
            if holds.hasten(store, Account.of(agent, workspace)):
                jobs.forget_told(store, job)
                held = True
    return held


def _log(call: Call) -> None:
    store, parent = call.store, call.store.messages.parent_of(call.mail)
    latest = store.turns.of_thread(call.mail.thread_id)[-1:]
    turn = (
        store.turns.get(parent.turn_id) if parent and parent.turn_id else next(iter(latest), None)
    )
    if store.messages.is_live_answer(parent):
        call.reply("That answer is from a live session, whose tool calls only its terminal shows.")
    elif turn is None:
        call.reply("No agent has had a turn in this thread.")
    elif not (
        calls := [
            call
            for each in store.turns.in_mail_of(turn.id)
            for call in store.calls.of_turn(each.id)
        ]
    ):
        call.reply(f"There is no record of a tool call in that turn of **{turn.agent}**.")
    else:
        footer = (WORDS_BELOW,) if call.mail.intent.has_prompt else ()
        call.writer.write(
            call.mail, replace(activity.log_mail(turn, calls), footer=footer), text=""
        )


def _compact(call: Call) -> None:
    store, mail, refusals = call.store, call.mail, []
    for name in mail.agents:
        agent = call.writer.config.settings.agents.get(name)
        session = store.sessions.get(mail.thread_id, name)
        if agent is None or not backend(agent.backend).capabilities.compacts:
            refusals.append(f"The session of **{name}** cannot be compacted by mail.")
        elif not (session and session.program_id):
            refusals.append(f"**{name}** has no session in this thread yet.")
        else:
            jobs.queue(store, mail, Executor.AGENT, name)
    if refusals or not mail.agents:
        call.reply(" ".join(refusals) or "Send this to an agent.")


def _schedules(call: Call) -> None:
    """The list is for its owner alone, whoever else is in the thread."""
    content = schedules.carry_out(call.store, call.writer.config, call.mail)
    footer = (WORDS_BELOW,) if call.mail.intent.has_prompt else ()
    call.writer.write(
        replace(call.mail, readers=(call.mail.author,)), replace(content, footer=footer)
    )


def _fork(call: Call) -> None:
    if objection := forks.branch_off(call.scheduler.situation(), call.mail):
        call.reply(objection)


def _suggest(call: Call) -> None:
    typed, meant = call.mail.intent.command, call.mail.intent.argument
    text = f"`{typed}` is no command, so nothing ran. Did you mean `{meant}`?"
    call.writer.write(call.mail, Content("notice", text, links=commands(meant)))


def _queue_action(call: Call) -> None:
    name = call.mail.intent.command
    if objection := ACTIONS[name].objection(call.scheduler.situation(), call.mail):
        below = (WORDS_BELOW,) if call.mail.intent.has_prompt else ()
        call.writer.write(call.mail, replace(objection, footer=below))
    else:
        jobs.queue(call.store, call.mail, Executor.ACTION, name)


COMMANDS = {
    "/status": Command(_status, "says what each agent is doing.", urgent=True),
    # Stopping too readily does no harm, so any words may follow.
    "/stop": Command(
        _stop,
        "ends the thread's work at once. Words below it then run.",
        ".*",
        urgent=True,
        runs_words=True,
    ),
    "/log": Command(_log, "lists the tool calls behind an answer, with their output."),
    "/retry": Command(_retry, "runs a failed mail again."),
    **{name: Command(_queue_action, each.help, each.argument) for name, each in ACTIONS.items()},
    "/fork": Command(_fork, ACTIONS["/fork"].help),
    "/schedules": Command(_schedules, "lists your schedules.", schedules.ARGUMENT),
    "/compact": Command(
        _compact, "shortens the agent's context. Words beside it say what to keep.", ".*"
    ),
    "/help": Command(lambda call: call.introduce(), "sends this list."),
}
MISTYPED = Command(_suggest, "")
