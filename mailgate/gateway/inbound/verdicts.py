"""What a reply does to an open request.

An answer counts only in reply to the request itself, from the person who caused it, and once. A
yes approves only if nothing else was typed for that mail; otherwise the request is put again.
"""

import re
import time
from collections.abc import Callable
from dataclasses import replace

from mailgate.gateway.inbound import words
from mailgate.gateway.outbound.reply import Writer
from mailgate.gateway.settings import Site
from mailgate.gateway.work import approvals
from mailgate.mail.model import Verbatim
from mailgate.mail.quotes.markers import Lines
from mailgate.mail.signature import MAX_BANNER, Habits
from mailgate.store.threads import Message
from mailgate.store.turns import Approval

MAX_QUOTED = 300  # lines of a quote that are searched for words typed into it
MAX_SHOWN = 40  # lines

_CLOSED = {
    "stopped": "was withdrawn by `/stop`",
    "undone": "was withdrawn by `/undo`",
    "expired": "expired after a week",
    "declined": "was closed by a later mail",
    "unclear": "was put again in a later mail, which you can answer",
}
_APPROVING = ("yes", "always")


class Verdicts:
    def __init__(self, site: Site, writer: Writer) -> None:
        self._store = site.store
        self._approvals = site.store.approvals
        self._writer = writer

    def settle(
        self, message: Message, parent: Message | None, habits: Callable[[], Habits]
    ) -> dict[str, int | None]:
        """Which agents a mail now runs, each with the request that it closes for that agent."""
        stored = self._approvals.of_thread(message.thread_id)
        waiting = {each.agent: each for each in stored if not each.closed_at}
        asked = next((each for each in stored if parent and each.message_id == parent.id), None)
        verdict = words.verdict(message.text)
        besides: list[str] = []
        if asked and parent and asked.request["kind"] != "question":
            verdict, besides = self._read(message, parent, habits())
        elif verdict and habits().unexplained(words.own_lines(message.text)[1:]):
            verdict = None  # "OK", and then the next task
        if besides and asked and asked.closed_at and asked.agent not in waiting:
            verdict, besides = None, []  # nothing is left to approve, so it is for the agent

        decides = verdict or (asked and words.choice(message.text, asked.request["options"]))
        if (decides or besides) and (excuse := self._void(message, asked, waiting, verdict)):
            self._writer.notice(message, f"Your answer approves nothing: {excuse}")
            return {}
        if asked and besides:
            self._ask_again(asked, message, besides)
            return {}
        if asked and (verdict or asked.agent in message.agents) and not asked.closed_at:
            answered = self._answer(asked, message, verdict)
            if verdict or answered:
                return {asked.agent: asked.id}
        runs: dict[str, int | None] = dict.fromkeys(message.agents)
        for agent in runs.keys() & waiting.keys():
            self._approvals.close(waiting[agent].id, "declined")
            runs[agent] = waiting[agent].id
        return runs

    def _read(
        self, message: Message, request: Message, habits: Habits
    ) -> tuple[str | None, list[str]]:
        """A reply's verdict, and the lines that keep it from approving."""
        verdict, besides = self._parts(message, habits)
        if verdict not in _APPROVING:
            return verdict, besides
        if besides and request.parent_id and not request.turn_id:
            # The request was put again, and the sender was shown these very lines. That makes
            # them known, except right beside the yes, where a condition would be repeated too.
            earlier = self._store.threads.message(request.parent_id)
            shown = {*self._parts(earlier, habits)[1]}
            for paragraph in words.paragraphs(message.text):
                if any(map(words.verdict, paragraph)):
                    shown -= {*paragraph}
            besides = [line for line in besides if line not in shown]
        return verdict, besides

    def _parts(self, message: Message, habits: Habits) -> tuple[str | None, list[str]]:
        lines = words.typed_lines(message.text)
        if verdict := words.verdict(message.text):
            if verdict not in _APPROVING:
                return verdict, []
            return verdict, habits.unexplained([*lines[1:], *self._typed_in_quote(message, habits)])
        if lines and not re.search(r"\w", lines[0]):  # an emoji is neither a yes nor a no
            return None, lines
        for number, line in enumerate(lines):  # above it may be a banner that is not known yet
            if words.verdict(line) in _APPROVING:
                besides = [*lines[:number], *habits.unexplained(lines[number + 1 :])]
                return words.verdict(line), besides
        return None, []

    def _typed_in_quote(self, message: Message, habits: Habits) -> list[str]:
        """The lines of a reply's history that no earlier mail of the thread has."""
        quotes = [line for line in message.text.split("\n") if line.lstrip().startswith(">")]
        if not (quotes or message.quoted):
            return []
        lines, index, found = Lines([*quotes, *message.quoted.split("\n")][:MAX_QUOTED]), 0, []
        earlier = (m for m in self._store.threads.messages(message.thread_id) if m.id < message.id)
        held = "\n".join(each.body[-100_000:] for each in earlier)
        held += "\n".join(line for mail in habits.openings for line in mail.lines[:MAX_BANNER])
        known = _letters(held) + _letters(_without_links(held))
        while index < len(lines):
            if marker := lines.marker_at(index):
                index = max(marker.end, index + 1)
                continue
            line = lines.bare[index]
            if words.typed_lines(line) and _letters(_without_links(line)) not in known:
                found.append(line)
            index += 1
        return found

    def _ask_again(self, asked: Approval, message: Message, lines: list[str]) -> None:
        conditions = approvals.conditions_of(self._store, asked)
        request = approvals.request_of(asked)
        content = approvals.asking(asked.agent, request, conditions.directory)
        why = "Nothing has run yet, because your reply was more than a plain yes."
        hint = "If those lines are your signature, keep them below an empty line in your next yes."
        blocks = (*content.blocks, Verbatim("Also in your reply", "\n".join(lines[:MAX_SHOWN])))
        content = replace(content, body=f"{why}\n\n{content.body}", blocks=blocks, footer=(hint,))
        again = self._writer.write(message, content, asked.agent)
        self._approvals.close(asked.id, "unclear")
        stored = approvals.to_store(request, conditions)
        self._approvals.ask(asked.thread_id, again.id, asked.agent, asked.requester, stored)

    def _answer(self, asked: Approval, message: Message, verdict: str | None) -> bool:
        """Close the request if this mail of its requester's answers it."""
        if asked.request["kind"] == "question" and message.author == asked.requester:
            chosen = words.choice(message.text, asked.request["options"])
            chosen = chosen or "\n".join(words.own_lines(message.text))
            if chosen and not (message.forwarded or message.files):
                self._approvals.close(asked.id, "yes", chosen)
                return True
        if verdict:
            self._approvals.close(asked.id, verdict)
        return False

    @staticmethod
    def _void(
        message: Message, asked: Approval | None, waiting: dict[str, Approval], verdict: str | None
    ) -> str | None:
        if asked is None:
            if verdict != "no" and waiting.keys() & set(message.agents):
                return "it does not answer the open request. Reply to that mail itself."
            return None  # plain conversation
        if asked.closed_at:
            return f"that request {_CLOSED.get(asked.answer, 'has been answered already')}."
        if time.time() - asked.asked_at > approvals.LIFETIME:
            return f"that request {_CLOSED['expired']}."
        if message.author != asked.requester:
            return f"only {asked.requester} can answer that request."
        return None


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).casefold()


def _without_links(text: str) -> str:
    """Clients rewrite and drop the targets of links."""
    return re.sub(r"(?:https?|mailto):\S+", "", text)
