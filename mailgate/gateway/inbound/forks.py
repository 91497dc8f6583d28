"""`/fork`: moving its mail to a new thread, which goes on from the answer that it replies to.

That is done at admission, so the old thread is not waited for. The files follow as an action.
"""

import time
from copy import deepcopy
from dataclasses import replace

from mailgate.agents.registry import BACKENDS, backend
from mailgate.gateway.work import holds, jobs
from mailgate.gateway.work.blockers import Situation
from mailgate.gateway.work.directories import FORK_PREFIX, Workspace, subject_of
from mailgate.store.jobs import Executor, JobState
from mailgate.store.messages import Message, MessageKind
from mailgate.store.sessions import Session
from mailgate.store.store import Store
from mailgate.store.threads import new_thread
from mailgate.store.turns import Turn


def branch_off(situation: Situation, mail: Message) -> str | None:
    """Returns why not, if it cannot be done."""
    store, old = situation.store, situation.store.threads.get(mail.thread_id)
    if store.messages.is_live_answer(store.messages.parent_of(mail)):
        return "That answer is from a live session, which can be forked only in its terminal."
    if (answer := _answer_meant(store, mail)) is None or answer.turn_id is None:
        return "There is nothing to fork yet. Reply `/fork` to an agent's answer."
    turn = store.turns.get(answer.turn_id)
    if Workspace.of(store, situation.config, old.id, turn.agent).loan:
        return "The review of a single file cannot be forked, as both would change that file."
    # The terminal's own turns come after the last answer. Taking the thread back keeps them.
    is_latest = not store.messages.answered_since(answer)
    takes_back = is_latest and holds.terminal_hold(old.id) in situation.holds

    thread = store.threads.save(new_thread(old.transport, old.project, old.workdir)).id
    store.threads.note_fork(thread, answer.id, takes_back=takes_back)
    store.threads.add_hosts(thread, store.threads.hosts(old.id))
    store.sessions.save(_session(store, thread, turn, takes_back=takes_back))
    subject = FORK_PREFIX + subject_of(store, situation.config, old.id)
    if takes_back:
        _bring_waiting_mail(store, mail, thread, subject)
    jobs.queue(store, store.messages.move(mail, thread, subject), Executor.ACTION, "/fork")
    return None


def _answer_meant(store: Store, mail: Message) -> Message | None:
    """The mail of a turn that the `/fork` replies to, or else the last one before that mail."""
    for each in store.messages.history(mail.thread_id, 0, (mail.parent_id or 0) + 1):
        if each.turn_id and each.kind is not MessageKind.WORKING:
            return each
    return None


def _session(store: Store, thread: int, turn: Turn, *, takes_back: bool) -> Session:
    """A copy of the session as a turn left it, or else one to be rebuilt from the history."""
    now = store.sessions.get(turn.thread_id, turn.agent)
    assert now
    session = Session(0, thread, turn.agent, turn.backend, turn.workdir, time.time())
    session = replace(session, forked_from=turn.id)
    if now.backend == turn.backend:
        session = replace(session, model=now.model, effort=now.effort)
    then = vars(now) if takes_back else store.turns.checkpoint(turn.id)
    memory = deepcopy(then.get("memory", {}))
    bookmarks = memory.get("bookmarks", {})
    forks = turn.backend in BACKENDS and backend(turn.backend).capabilities.forks
    if not (forks and then.get("program_id") and "heard_up_to" in then and "last" in bookmarks):
        return session
    if takes_back:
        del bookmarks["last"]
    kept = {"program_id": then["program_id"], "heard_up_to": then["heard_up_to"]}
    return replace(session, must_fork=True, memory=memory, **kept)


def _bring_waiting_mail(store: Store, mail: Message, thread: int, subject: str) -> None:
    """The sender's mail that was waiting for the terminal to close runs in the fork instead."""
    for number in {job.message_id for job in store.jobs.in_states(mail.thread_id, JobState.QUEUED)}:
        waiting, own = store.messages.get(number), store.jobs.of_message(number)
        plain = all(
            (job.executor, job.state, job.approval_id) == (Executor.AGENT, JobState.QUEUED, None)
            for job in own
        )
        if plain and waiting.author == mail.author and not waiting.intent.comments:
            store.messages.move(waiting, thread, subject)
            for job in own:
                jobs.follow(store, job, thread)
