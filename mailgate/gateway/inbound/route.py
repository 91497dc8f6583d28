"""What follows from a proven mail: jobs for its agents, a command, a verdict or a notice.

Everything slow is done first. One transaction then stores the mail with all that follows from it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import structlog

from mailgate.gateway.addresses import HELP, Addressees
from mailgate.gateway.hindrances import Case, hindrance, set_aside
from mailgate.gateway.inbound import words
from mailgate.gateway.inbound.commands import WORDS_BELOW, Commands
from mailgate.gateway.inbound.threads import (
    Admitted,
    addressees,
    answers_directly,
    habits_of,
    message_of,
    parent_of,
    with_banner_set_aside,
)
from mailgate.gateway.inbound.verdicts import Verdicts
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Site
from mailgate.gateway.work import actions
from mailgate.gateway.work import comments as review
from mailgate.gateway.work.actions import Actions
from mailgate.gateway.work.undo import Outcome
from mailgate.mail.signature import Habits
from mailgate.store.arrivals import ACCEPTED
from mailgate.store.threads import UNDO, Message, new_thread
from mailgate.transports.base import Refused

log = structlog.get_logger()


class Router:
    def __init__(self, site: Site, writer: Writer, commands: Commands, actions: Actions) -> None:
        self._actions = actions
        self._site = site
        self._store = site.store
        self._writer = writer
        self._commands = commands
        self._verdicts = Verdicts(site, writer)

    async def route(self, admitted: Admitted) -> None:
        store, taken = self._store, admitted.taken
        habits = cache(partial(habits_of, self._site, admitted))  # most mail does not need them
        admitted = with_banner_set_aside(admitted, habits)
        parent = parent_of(self._site, admitted)
        number = parent.thread_id if parent else taken.thread_id
        thread = store.threads.get(number) if number else new_thread(taken.transport)
        to = addressees(self._site, admitted, parent)
        self._complete_duplicate(admitted, to)
        self._refuse_duplicate(admitted)
        thread = replace(thread, project=thread.project or next(iter(to.projects), None))
        message = await message_of(self._site, admitted, thread, parent, to)
        command = words.command(message.text)
        case = Case(taken, admitted.mail, message, thread, to, admitted.fault)
        rule, excuse = hindrance(self._site, case)
        remarks = [] if rule or command else await review.remarks(self._site, message, parent)
        acted = None
        if command in actions.NAMES and (not rule or await self._actions.has_begun(taken, thread)):
            rule, excuse = "", ""
            acted = await self._actions.run(command, taken, thread, parent)

        with store.transaction():
            self._refuse_duplicate(admitted)
            thread = store.threads.save(thread)
            message = store.threads.add(replace(message, thread_id=thread.id))
            detail = excuse or f"proven by {admitted.proof}"
            store.arrivals.describe(taken.id, admitted.person, message.subject, detail)
            if rule:
                set_aside(store, self._writer, message, rule, excuse)
            elif acted:
                self._report(message, acted, to, habits)
            elif command:
                self._commands.run(command, message, parent)
            else:
                direct = parent and answers_directly(admitted.mail, parent)
                self._dispatch(message, parent if direct else None, to, remarks, habits)
            store.arrivals.decide(taken.id, rule or ACCEPTED, admitted.identity)
        if acted:
            self._actions.forget(taken)
        log.info(rule or ACCEPTED, thread=thread.id, agents=",".join(message.agents))
        self._site.wake("live")
        store.bell.ring()

    def _complete_duplicate(self, admitted: Admitted, to: Addressees) -> None:
        """A client may send one mail to each recipient in turn."""
        store, first = self._store, self._store.arrivals.first_with(admitted.identity)
        message = first and admitted.taken.transport == "local" and store.threads.of_arrival(first)
        if not message or message.body != self._site.redact(admitted.mail.body):
            return
        jobs, items = (
            store.jobs.of_thread(message.thread_id),
            store.items.of_thread(message.thread_id),
        )
        had = {job.agent for job in jobs if job.message_id == message.id} | {*message.agents}
        had |= {item.agent for item in items if item.message_id == message.id}
        with store.transaction():
            if not (words.command(message.text) or words.verdict(message.text)):
                missing = tuple(agent for agent in to.agents if agent not in had)
                if missing:
                    self._dispatch(
                        replace(message, agents=missing), None, Addressees(missing), [], Habits
                    )
        self._site.wake("live")
        store.bell.ring()

    def _refuse_duplicate(self, admitted: Admitted) -> None:
        if first := self._store.arrivals.first_with(admitted.identity):
            raise Refused("duplicate", f"it came before, as mail {first}")

    def _report(
        self, message: Message, acted: Outcome, to: Addressees, habits: Callable[[], Habits]
    ) -> None:
        """Answer `/merge` or `/undo`. Words below an undo that was done then run as a request."""
        more = habits().unexplained(words.own_lines(message.text)[1:])
        if not acted.for_agents:
            footer = (*acted.content.footer, *([WORDS_BELOW] if more else []))
            self._writer.write(message, replace(acted.content, footer=footer))
            return
        withdrawn = []
        for approval in self._store.approvals.open_in(message.thread_id).values():
            self._store.approvals.close(approval.id, "undone")  # it was about other files
            withdrawn.append(f"The request from {approval.agent} is withdrawn.")
        content = replace(acted.content, footer=(*acted.content.footer, *withdrawn))
        self._writer.write(message, content, kind=UNDO, text=acted.for_agents)
        if more:
            self._dispatch(message, None, to, [], habits)

    def _dispatch(
        self,
        message: Message,
        parent: Message | None,
        to: Addressees,
        remarks: list[review.Remark],
        habits: Callable[[], Habits],
    ) -> None:
        if to.help or to.unknown or not to.agents:
            self._introduce(message, to)
        for agent, approval in self._verdicts.settle(message, parent, habits).items():
            commented = review.request(self._store, message, agent, remarks)
            if not self._site.directory.is_live(agent):
                self._store.jobs.add(message.thread_id, message.id, agent, approval)
            elif not commented or message.forwarded:
                self._store.items.add(message.thread_id, message.id, agent, message.text)

    def _introduce(self, message: Message, to: Addressees) -> None:
        directory = self._site.directory
        addressing = self._site.addressing[self._store.threads.get(message.thread_id).transport]
        opening = "These are your agents:"
        if to.unknown:
            opening = f"`{self._site.redact(to.unknown[0]).replace('`', '')}` is no known agent"
            opening += " or project, so nothing ran for it. These are your agents:"
        elif not to.help:
            opening = "Your mail names no agent, so nothing ran. Write to one of these:"
        content = directory.introduction(addressing, message.author, opening)
        voice = next(iter(directory.settings.agents), HELP)
        alone = replace(message, readers=(message.author,), agents=(voice,), outsiders=())
        self._writer.write(alone, content, text="")
