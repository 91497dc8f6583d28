"""The commands that people give by mail. They skip the queue, and each gets a reply."""

import time

from mailgate.gateway.formatting import duration, money
from mailgate.gateway.inbound import words
from mailgate.gateway.outbound.reply import Writer, last_of
from mailgate.gateway.settings import Site
from mailgate.gateway.work.scheduler import Scheduler
from mailgate.mail.model import Verbatim
from mailgate.store.threads import Message
from mailgate.store.turns import Job

WORDS_BELOW = "Words below this command start no turn. They go along with your next mail."


class Commands:
    def __init__(self, site: Site, writer: Writer, scheduler: Scheduler) -> None:
        self._site = site
        self._store = site.store
        self._writer = writer
        self._scheduler = scheduler

    def run(self, command: str, message: Message, parent: Message | None) -> None:
        """Carry out a command, within the transaction that stores its mail."""
        if command == "/stop":
            self._stop(message)
        elif command == "/status":
            self._status(message)
        else:
            self._retry(message, parent)

    def _stop(self, message: Message) -> None:
        store, thread = self._store, message.thread_id
        dropped, withdrawn, live = [], [], store.items.live()
        for job in store.jobs.waiting_in(thread):
            withdrawn.append(job.message_id)
            store.jobs.set_aside(job.id)
            dropped.append(f"- Mail waiting for {job.agent} will not run unless you `/retry`.")
        for approval in store.approvals.open_in(thread).values():
            store.approvals.close(approval.id, "stopped")
            dropped.append(f"- The request from {approval.agent} is withdrawn.")
        for item in store.items.of_thread(thread):
            if item.closed_at or item.reported_at:  # a report that has come is still mailed
                continue
            store.items.close(item)
            if item in live:
                withdrawn.append(item.message_id)
                dropped.append(
                    f"- {item.agent} already has its mail: stop it in its terminal."
                    if item.fetched_at
                    else f"- Mail waiting for {item.agent} will not be handed over."
                )
        # Each turn that is cut off answers for itself, once its processes are gone.
        runs = self._scheduler.runs_in(thread)
        for run in runs:
            run.stop(message)
        if dropped:
            everyone = last_of([*map(store.threads.message, withdrawn), message])
            self._notice(everyone, "Stopped.\n\n" + "\n".join(dict.fromkeys(dropped)))
        elif not runs:
            text = "Nothing is running or waiting in this thread."
            if elsewhere := self._elsewhere(message):
                text += " To stop one of these, reply `/stop` in it."
            self._notice(message, text, *elsewhere)

    def _notice(self, message: Message, text: str, *blocks: Verbatim) -> None:
        if words.says_more(message.text):
            text += f"\n\n{WORDS_BELOW}"
        self._writer.notice(message, text, *blocks)

    def _status(self, message: Message) -> None:
        store = self._store
        lines = self._doings(message.thread_id)
        blocks = [Verbatim("This thread", "\n".join(lines))] if lines else []
        blocks += self._elsewhere(message)
        blocks += [Verbatim("Held", hold.reason) for hold in store.holds.all().values()]
        text = "Here is what the agents are doing." if blocks else "No agent is working."
        self._notice(message, text, *blocks)

    def _elsewhere(self, message: Message) -> list[Verbatim]:
        """The other busy threads that everyone who gets our reply is part of."""
        threads = self._store.threads
        busy = {turn.thread_id for turn in self._store.turns.running()}
        busy |= {approval.thread_id for approval in self._store.approvals.open()}
        return [
            Verbatim(threads.subject(thread) or "No subject", "\n".join(self._doings(thread)))
            for thread in sorted(busy - {message.thread_id})
            if all(threads.has_reader(thread, reader) for reader in message.readers)
        ]

    def _doings(self, thread: int) -> list[str]:
        store, now = self._store, time.time()
        turns = store.turns.of_thread(thread)
        states = {turn.agent: "idle" for turn in turns}
        for job in store.jobs.waiting_in(thread):
            waited = now - store.threads.message(job.message_id).at
            states[job.agent] = f"queued for {duration(waited)}"
        for item in store.items.live():
            if item.thread_id == thread:
                state = "working" if item.fetched_at else "yet to fetch its mail"
                waited = now - (item.fetched_at or item.requested_at)
                states[item.agent] = f"{state} in its terminal, for {duration(waited)}"
        for agent, approval in store.approvals.open_in(thread).items():
            states[agent] = f"waiting for your answer for {duration(now - approval.asked_at)}"
        for run in self._scheduler.runs_in(thread):
            states[run.agent] = run.describe()
        for agent in states:
            ended = [turn.cost for turn in turns if turn.agent == agent and turn.ended_at]
            if known := [cost for cost in ended if cost is not None]:
                states[agent] += f"; {money(sum(known))} in finished turns"
            elif ended:
                states[agent] += "; it has reported no cost"
        return [f"{agent}: {state}" for agent, state in states.items()]

    def _retry(self, message: Message, parent: Message | None) -> None:
        store, thread = self._store, message.thread_id
        again = self._unfinished(message, parent)
        for job in again:
            if self._site.directory.is_live(job.agent):
                store.jobs.forget(job.id)
                text = store.threads.message(job.message_id).text
                store.items.add(thread, job.message_id, job.agent, text)
            else:
                store.jobs.add(thread, job.message_id, job.agent)
        for agent in dict.fromkeys(job.agent for job in store.jobs.waiting_in(thread)):
            last = [job for job in again if job.agent == agent][-1:]
            if last and store.threads.message(last[0].message_id).readers == message.readers:
                store.jobs.add(thread, message.id, agent)  # so that the answer follows this mail
        rerun = {(job.message_id, job.agent) for job in again}
        items = [
            item
            for item in store.items.of_thread(thread)
            if (item.message_id, item.agent) in rerun
            or (item.agent in message.agents and self._site.directory.is_live(item.agent))
            if (item.fetched_at or item.closed_at) and not item.reported_at
        ]
        for item in items:
            store.items.reopen(item.id, item.message_id, item.text)
        held = self._scheduler.try_now(thread)
        if resent := store.outbox.try_again(thread):
            self._site.wake(store.threads.get(thread).transport)
        if not (again or items or held or resent):
            self._notice(message, "There is nothing to retry: no mail here has failed.")

    def _unfinished(self, message: Message, parent: Message | None) -> list[Job]:
        """The jobs that the answered notice is about, or else the addressed agents' last ones."""
        jobs = self._store.jobs.of_thread(message.thread_id)
        outcomes = {
            turn.id: turn.outcome for turn in self._store.turns.of_thread(message.thread_id)
        }
        latest = {(job.message_id, job.agent): job for job in jobs}.values()
        failed = [
            job
            for job in latest
            if job.set_aside_at or outcomes.get(job.turn_id or 0) in ("failed", "stopped")
        ]
        if parent and parent.turn_id:
            meant = [job for job in failed if job.turn_id == parent.turn_id]
        else:
            meant = [job for job in failed if parent and job.message_id == parent.parent_id]
        went_on = {job.agent: job.id for job in sorted(latest, key=_id) if job not in failed}
        recent = [j for j in failed if j.agent in message.agents and j.id > went_on.get(j.agent, 0)]
        stopped = [job for job in recent if job.set_aside_at and parent and parent.turn_id]
        return sorted({*meant, *stopped} if meant else recent, key=_id)


def _id(job: Job) -> int:
    return job.id
