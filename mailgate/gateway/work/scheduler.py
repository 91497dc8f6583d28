"""Which waiting mail runs next.

One turn at a time for a session, one writer at a time in a directory, `max_turns` in all. Jobs go
oldest first, except that a thread which starts a turn goes to the back of the queue.
"""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from mailgate.config.settings import Agent
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Site
from mailgate.gateway.work.approvals import LIFETIME
from mailgate.gateway.work.directories import Workspace, unstage
from mailgate.gateway.work.holds import Holding, account_of
from mailgate.gateway.work.reserve import Reserve
from mailgate.gateway.work.runner import Run
from mailgate.store.turns import Job


class Scheduler:
    def __init__(self, site: Site, writer: Writer, reserve: Reserve) -> None:
        self._reserve = reserve
        self._site = site
        self._store = site.store
        self._writer = writer
        self._holding = Holding(site, writer, self._costs)
        self._runs: dict[Run, asyncio.Task[None]] = {}
        self._reserved: list[Path] = []
        self._served: dict[int, float] = {}  # a thread's place in the queue, among jobs' ids
        self._preparing: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    def runs_in(self, thread: int) -> list[Run]:
        return [run for run in self._runs if run.workspace.thread.id == thread and not run.over]

    def _costs(self) -> list[float]:
        return [run.cost for run in self._runs if run.budgeted]

    def busy(self, thread: int, directory: Path) -> bool:
        return bool(self.runs_in(thread)) or self._occupied(directory)

    @contextmanager
    def reserving(self, *directories: Path) -> Iterator[None]:
        """Keep writers out of these directories."""
        self._reserved += directories
        try:
            yield
        finally:
            for directory in directories:
                self._reserved.remove(directory)
            self._site.wake("scheduler")

    def try_now(self, thread: int) -> bool:
        """Cut short the wait of any held account that this thread's mail needs."""
        agents, held = self._site.settings.agents, False
        for job in self._store.jobs.waiting_in(thread):
            if agent := agents.get(job.agent):
                held |= self._holding.hasten(account_of(agent, self._workspace(job)), thread)
        return held

    async def work(self) -> float | None:
        if (patience := self._site.backlog_seconds()) > 0:
            return patience
        waits: list[float] = []
        while len(self._runs) < self._site.settings.max_turns:
            # In one transaction, so that a terminal cannot take the thread between look and start.
            with self._store.transaction():
                job = self._next(waits)
                run = job and self._start(job)
            if not run:
                break
            self._runs[run] = asyncio.create_task(self._attend(run))
        return min(waits, default=None)

    async def stop(self) -> None:
        """End every turn, each with its notice."""
        for run in self._runs:
            run.stop(None)
        await asyncio.gather(*self._runs.values(), return_exceptions=True)

    def _next(self, waits: list[float]) -> Job | None:
        holds = self._holding.in_force()
        best: tuple[float, Job] | None = None
        seen = {(run.workspace.thread.id, run.agent) for run in self._runs}
        for job in self._store.jobs.waiting():
            if best and job.id > best[0]:
                break
            if (job.thread_id, job.agent) in seen:
                continue
            seen.add((job.thread_id, job.agent))
            if job.id in self._site.unchecked_jobs:
                continue
            agent = self._site.settings.agents.get(job.agent)
            wait = self._awaited(job)
            if agent and holds and not wait:
                tried = {name for run in self._runs for name in run.account or ()}
                account = account_of(agent, self._workspace(job))
                wait = self._holding.against(job, agent, account, holds, tried)
            if wait:
                waits.append(wait)
            elif agent is None or not self._in_the_way(job, agent):
                place = max(job.id, self._served.get(job.thread_id, 0))
                best = best if best and best[0] <= place else (place, job)
        return best[1] if best else None

    def _in_the_way(self, job: Job, agent: Agent) -> bool:
        """Whether a running turn has to end first."""
        if agent.writes and self._occupied(self._workspace(job).place):
            return True
        return self._holding.crowded(agent)

    def _awaited(self, job: Job) -> float:
        """Seconds for which the agent's open request may still be answered; its session waits."""
        if approval := self._store.approvals.open_in(job.thread_id).get(job.agent):
            if (left := approval.asked_at + LIFETIME - time.time()) > 0:
                return left
            self._store.approvals.close(approval.id, "expired")
        return 0

    def _occupied(self, directory: Path) -> bool:
        taken = [run.workspace.place for run in self._runs if run.writes] + self._reserved
        return any(directory.is_relative_to(p) or p.is_relative_to(directory) for p in taken)

    def _workspace(self, job: Job) -> Workspace:
        thread = self._store.threads.get(job.thread_id)
        return Workspace.of(self._site, thread, self._site.settings.agents.get(job.agent))

    def _batch(self, job: Job) -> list[Job]:
        """The waiting mails that one turn takes together. An approved call goes on alone."""
        store = self._store
        jobs = [each for each in store.jobs.waiting_in(job.thread_id) if each.agent == job.agent]
        for each in jobs:
            if each.approval_id and store.approvals.get(each.approval_id).allowed:
                return [each]
        readers = store.threads.message(jobs[0].message_id).readers
        return list(
            takewhile(lambda j: store.threads.message(j.message_id).readers == readers, jobs)
        )

    def _start(self, job: Job) -> Run:
        agent, jobs = self._site.settings.agents.get(job.agent), self._batch(job)
        workspace = self._workspace(job)
        backend = agent.backend if agent else ""
        record = self._store.turns.start(jobs, backend, str(workspace.place), secrets.token_hex(16))
        self._served[job.thread_id] = self._store.jobs.newest() + 0.5
        preparing = self._preparing[job.thread_id]
        return Run(self._writer, self._holding, self._reserve, workspace, record, jobs, preparing)

    async def _attend(self, run: Run) -> None:
        try:
            await run.run()
        finally:
            del self._runs[run]
            self._site.wake("scheduler", *([] if self._runs else ["upkeep"]))
        thread = run.workspace.thread.id
        if not self.runs_in(thread):
            unstage(run.workspace.thread)
            self._preparing.pop(thread, None)
            if not self._store.jobs.waiting_in(thread):
                self._served.pop(thread, None)
