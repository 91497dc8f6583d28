"""`mailgate status` and `mailgate log`: what is going on, and what became of each mail."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

import typer

from mailgate.cli.common import fail, opened
from mailgate.config.settings import Settings
from mailgate.mail.sanitize import one_line
from mailgate.store.arrivals import Taken
from mailgate.store.store import Store

DAY = 86400
MOST_LINES = 20  # under one heading


def status() -> None:
    """Show what is running, waiting, unsent and refused, and what has been spent."""
    home, settings, store = opened()
    process = home.serving()
    print(f"Gateway: running as process {process}" if process else "Gateway: not running")
    print(f"Home: {home.path}")
    for heading, lines in _sections(store, alive=bool(process)):
        if lines or heading in ("Running", "Waiting", "Unsent"):
            print(f"{heading}: {len(lines) or 'none'}")
        for line in lines[:MOST_LINES]:
            print(f"  {one_line(line, 400)}")
        if len(lines) > MOST_LINES:
            print(f"  and {len(lines) - MOST_LINES} more")
    print(_spending(settings, store))


def _sections(store: Store, *, alive: bool) -> Iterator[tuple[str, list[str]]]:
    from mailgate.agents.process import is_running
    from mailgate.gateway.formatting import duration

    def row(agent: str, thread: int, since: float, state: str = "") -> str:
        about = f"thread {thread} “{store.threads.subject(thread)}”"
        return f"{agent}, {about}, for {duration(time.time() - since)}{state and ': ' + state}"

    yield "Trouble", [f"{part}: {text}" for part, text in store.notes.under("trouble:").items()]
    cut_off = "" if alive else "cut off; the next start reports it"
    items = store.items.live()
    running = [row(t.agent, t.thread_id, t.started_at, cut_off) for t in store.turns.running()]
    running += [row(i.agent, i.thread_id, i.fetched_at, "live") for i in items if i.fetched_at]
    yield "Running", running
    waiting = [
        row(job.agent, job.thread_id, store.threads.message(job.message_id).at)
        for job in store.jobs.waiting()
    ]
    waiting += [
        row(item.agent, item.thread_id, item.requested_at, "not fetched")
        for item in items
        if not item.fetched_at
    ]
    waiting += [f"mail {t.id}: {t.detail or 'not read yet'}" for t in store.arrivals.undecided()]
    yield "Waiting", waiting
    asked = store.approvals.open()
    yield (
        "Awaiting your reply",
        [row(a.agent, a.thread_id, a.asked_at, a.request["shown"]) for a in asked],
    )
    yield "Held", [hold.reason for hold in store.holds.all().values()]
    unsent = []
    for each in filter(lambda each: each.recipients, store.outbox.all()):
        message = store.threads.message(each.message_id)
        state = "refused for good" if each.refused_at else f"{each.attempts} tries"
        state = f"{message.kind}, {state}{each.error and ', ' + each.error}"
        unsent.append(row(message.author, message.thread_id, message.at, state))
    yield "Unsent", unsent
    refused = store.arrivals.refused(time.time() - DAY)[::-1]
    yield "Refused in the last day", [f"{_heading(t)}: {t.rule}: {t.detail}" for t in refused]
    listeners = [
        f"{name}: {each.wake['kind']}, {'waiting' if is_running(each.waiter) else 'not waiting'}"
        for name, each in store.listeners.all().items()
    ]
    yield "Live sessions", listeners


def _spending(settings: Settings, store: Store) -> str:
    from mailgate.gateway.formatting import midnight, money

    today, month = store.turns.spending(midnight()), store.turns.spending(midnight(-29))
    line = f"Spent today: {money(sum(today.values()))}"
    line += f" of {money(settings.budget.day)}" if settings.budget.day else ""
    line += f" ({', '.join(f'{agent} {money(cost)}' for agent, cost in today.items())})" * bool(
        today
    )
    line += f"; in 30 days: {money(sum(month.values()))}"
    unpriced = [name for name, agent in settings.agents.items() if agent.backend == "codex"]
    return line + f". Not counted, as Codex reports no cost: {', '.join(unpriced)}" * bool(unpriced)


def log(
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many mails.")] = 50,
    refused: Annotated[bool, typer.Option("--refused", help="Only refused mail.")] = False,
    recheck: Annotated[
        int | None,
        typer.Option(metavar="MAIL", help="Have a refused mail judged again, after a fix."),
    ] = None,
) -> None:
    """Show what became of each mail, and the rule that refused it if one did."""
    _, _, store = opened()
    if recheck is not None:
        if not store.arrivals.reopen(recheck):
            fail(f"mail {recheck} was not refused, or is no longer kept")
        store.bell.ring()
        print(f"Mail {recheck} will be judged again, by the same rules.")
        return
    mails = store.arrivals.latest(count, only_refused=refused)
    for taken in mails:
        print(f"{datetime.fromtimestamp(taken.taken_at):%Y-%m-%d %H:%M:%S}  {_heading(taken)}")
        for line in _fate(store, taken):
            print(f"    {one_line(line, 600)}")
    if not mails:
        print("No such mail yet.")


def _heading(taken: Taken) -> str:
    return one_line(f"mail {taken.id} from {taken.sender or '?'} “{taken.subject}”", 200)


def _fate(store: Store, taken: Taken) -> Iterator[str]:
    if taken.rule != "accepted":
        verdict = f"refused by the rule {taken.rule}" if taken.decided_at else "not judged yet"
        yield verdict + (taken.detail and f": {taken.detail}")
    if (mail := store.threads.of_arrival(taken.id)) is None:
        return
    if taken.rule == "accepted":
        yield f"accepted into thread {mail.thread_id}, {taken.detail}"
    for job in store.jobs.of_thread(mail.thread_id):
        if job.message_id == mail.id:
            state = "set aside" if job.set_aside_at else "waiting"
            if job.turn_id:
                state = store.turns.get(job.turn_id).outcome or "running"
            yield f"{job.agent}: {state}"
    for reply in store.threads.replies(mail.id):
        if reply.kind != "working":
            unsent = store.outbox.of_message(reply.id)
            state = f"unsent{unsent.error and ': ' + unsent.error}" if unsent else "sent"
            gist = "" if reply.kind == "answer" else f" ({one_line(reply.text, 160)})"
            yield f"{reply.kind} from {reply.author}: {state}{gist if reply.text else ''}"
