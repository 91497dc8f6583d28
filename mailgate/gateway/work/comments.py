"""Review by reply: comments under quoted passages become items, and their outcomes one mail.

A file is reviewed in a thread of its own. A diff can be reviewed in any thread.
"""

import asyncio
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mailgate.agents.files import read_exactly
from mailgate.agents.git import Git
from mailgate.gateway.settings import Site
from mailgate.mail.model import Attachment, Content, Verbatim
from mailgate.mail.parse.charsets import decode
from mailgate.mail.render.layout import SIGNATURE
from mailgate.mail.sanitize import one_line
from mailgate.mail.signature import is_courtesy
from mailgate.review import anchors
from mailgate.review.comments import Comment, comments
from mailgate.store.items import Item
from mailgate.store.store import Store
from mailgate.store.threads import Message
from mailgate.store.turns import TurnRecord
from mailgate.workspace.loan import Loan

MAX_FILE = 1024 * 1024
EXCERPT = 60  # characters of a passage, beside its comment's outcome
REOPENED = "\n\nReopened: "  # between a comment and the later words on it

Reports = dict[int, dict[str, Any]]  # outcome and note, by item

_TAG = re.compile(r"\[#(\d{1,18})\]\s+(?:resolved|dismissed|not\s+reported)")
# Models dress such a line as a list item, in bold or as code. Indented lines go on with its note.
_REPORT = re.compile(
    r"^(?>(?:[ \t*•-]|\d{1,3}[.)] )*)(`)?\[?#(\d{1,18})[\] *:—–-]*+(done|skipped)\b[*:.]*+ *"
    r"(.*(?:\n[ \t]++(?![-*• \d.)`\[]*+#\d).+)*)$\n?",
    re.I | re.M,
)
_STATES = {"done": "resolved", "skipped": "dismissed", "": "not reported on"}
_ORPHANS = {
    None: "the passage has changed, gone or been repeated",
    "missing": "the quote is not in the file",
    "ambiguous": "the quote fits several places",
    "removed": "the diff removed these lines",
}


@dataclass(frozen=True)
class Remark:
    """One comment, for the agent that showed what it is about."""

    agent: str
    text: str
    file: str | None = None
    anchor: dict[str, Any] | None = None
    reopens: Item | None = None


def is_html(path: str) -> bool:
    return path.lower().endswith((".html", ".htm", ".xhtml"))


def read_document(path: str) -> tuple[bytes, str]:
    """A file under review, as bytes and as text. Raises OSError."""
    data = read_exactly(Path(path), MAX_FILE)
    return data, decode(data)


def with_file(content: Content, path: str) -> tuple[Content, str]:
    """Add the file in quotable form and as it is; also give its text. Raises OSError. Blocks."""
    data, document = read_document(path)
    name = Path(path).name
    shown = Verbatim(name, anchors.quotable(document, html=is_html(path)))
    files = (*content.attachments, Attachment(name, "", data))
    return replace(content, blocks=(*content.blocks, shown), attachments=files), document


def diff_in(text: str) -> str:
    """The text, if it shows a diff that a reply could comment on."""
    return text if re.search(r"^\+\+\+ .*\n@@ ", text, re.M) else ""


async def remarks(site: Site, message: Message, parent: Message | None) -> list[Remark]:
    """The comments in a reply to a file, a diff or a list of outcomes; else none."""
    store = site.store
    if parent is None:
        return []
    review = store.reviews.of_thread(parent.thread_id)
    earlier = [item for item in store.items.of_thread(parent.thread_id) if item.anchor]
    footer = parent.body.rpartition(SIGNATURE)[2] if SIGNATURE in parent.body else ""
    if review and parent.kind != "approval":
        shown = [m for m in store.threads.messages(parent.thread_id) if m.id <= parent.id]
        document = next((m.document for m in reversed(shown) if m.document), "")
        reader = _Reader(review.agent, document, footer, earlier, file=review.path)
    elif parent.kind == "answer" and (parent.document or earlier):
        listener = store.listeners.all().get(parent.author)
        workdir = store.turns.get(parent.turn_id).workdir if parent.turn_id else None
        workdir = workdir or (listener and listener.wake.get("cwd")) or "/"
        reader = _Reader(parent.author, parent.document, footer, earlier, workdir=Path(workdir))
    else:
        return []
    return await asyncio.to_thread(reader.read, message.text)


@dataclass(frozen=True)
class _Reader:
    agent: str
    document: str  # as it was mailed
    footer: str  # of the mail that is answered
    earlier: list[Item]
    file: str | None = None
    workdir: Path = Path("/")  # of a diff

    def read(self, text: str) -> list[Remark]:
        asking = (each for each in comments(text) if each.quote or not is_courtesy(each.text))
        found = [self._remark(comment) for comment in asking]
        return found if any(remark.file or remark.reopens for remark in found) else []

    def _remark(self, comment: Comment) -> Remark:
        if self._below_all(comment):
            comment = Comment("", comment.text)
        file, anchor = self.file, None
        if file:
            anchor = anchors.anchor(self.document, comment, html=is_html(file))
        elif place := anchors.in_diff(self.document, comment):
            git = Git.around(self.workdir)
            top = (git.top if git else self.workdir).resolve()
            # The agent wrote this path, and must learn nothing of files elsewhere.
            if (path := Path(os.path.realpath(top / place[0]))).is_relative_to(top):
                file, anchor = str(path), place[1]
        placed = anchor is not None and anchor.get("reason") != "missing"
        if item := comment.quote and self._reopened(comment, placed=placed):
            if item.agent == self.agent:
                return Remark(self.agent, comment.text, reopens=item)
            return Remark(self.agent, _again(item, comment.text), item.file, item.anchor)
        loose = {"kind": "unplaced", "quote": comment.quote, "reason": "missing"}
        anchor = anchor or (loose if comment.quote else {"kind": "file"})
        return Remark(self.agent, comment.text, file, anchor)

    def _below_all(self, comment: Comment) -> bool:
        """Whether it stands under the end of our footer, and so under the whole quote."""
        quote, footer = (re.sub(r"[\W_]", "", text) for text in (comment.quote, self.footer))
        return bool(footer and quote) and (
            quote.endswith(footer)
            or (footer.endswith(quote) and comment.quote not in self.document)
        )

    def _reopened(self, comment: Comment, *, placed: bool) -> Item | None:
        """The reported comment that is quoted: by its tag, or by what is left of it.

        Its note may repeat the file's words, so a tag in the same paragraph outweighs a place.
        """
        paragraph = (comment.before + comment.quote).rpartition("\n\n")[2]
        bare = "".join(comment.quote.split())
        holding = [item for item in self.earlier if bare in "".join(_said(item).split())]
        items = {item.id: item for item in self.earlier}
        for tag in reversed(list(_TAG.finditer(paragraph))):
            if (item := items.get(int(tag[1]))) and tag[0] not in self.document:
                if not placed or item in holding or tag[0] in comment.quote:
                    return item
                break
        return holding[0] if len(holding) == 1 and not placed else None


def _again(item: Item, text: str) -> str:
    reported = item.note and f"\n\nThe report on it was: {item.note}"
    return f"{item.text}{reported}{REOPENED}{text}"


def request(store: Store, message: Message, agent: str, found: Sequence[Remark]) -> bool:
    """Hand an agent its comments from one mail, and say whether there were any."""
    own = [remark for remark in found if remark.agent == agent]
    for remark in own:
        if item := remark.reopens and store.items.get(remark.reopens.id):
            store.items.reopen(item.id, message.id, _again(item, remark.text))
        else:
            store.items.add(
                message.thread_id, message.id, agent, remark.text, remark.file, remark.anchor
            )
    return bool(own)


def locate(item: Item) -> dict[str, Any] | None:
    """An item's anchor in its file as that is now. Blocks."""
    if not item.anchor:
        return None
    if item.file is None:  # on an answer, or on a part of it that is no diff
        state = "attached" if item.anchor["kind"] == "file" else "orphaned"
        return item.anchor | {"file": None, "state": state}
    try:
        document = read_document(item.file)[1]
    except OSError:
        return item.anchor | {"file": item.file, "state": "orphaned"}
    html = is_html(item.file) and item.anchor["kind"] == "element"
    return anchors.resolve(item.anchor, document, html=html) | {"file": item.file}


def take_up(store: Store, turn: TurnRecord, last: Message) -> list[Item]:
    """Mark the comments that a turn is to work on as in progress."""
    items = [item for item in store.items.of_thread(turn.thread_id) if item.agent == turn.agent]
    live = {item.id for item in store.items.live()}  # from when the name was a terminal's
    taken = [i for i in items if not (i.closed_at or i.id in live) and i.message_id <= last.id]
    for item in taken:
        store.items.fetched(item.id)
    return taken


def listing(items: Sequence[Item], loan: Loan | None) -> str:
    """The comments as the end of a prompt. Blocks."""
    if not items:
        return ""
    lines = ["\n\nThe sender's review comments, numbered:"]
    for item in items:
        place = locate(item) or {}
        file = loan.copy if loan and item.file == str(loan.original) else item.file
        lines.append(f"\n#{item.id} on {file or 'your answer'}{_where(place)}")
        lines += [f"> {line}" for line in place.get("quote", "").splitlines()]
        lines += [f"  {line}" for line in item.text.splitlines()]
    lines.append(
        "\nEnd your answer with one line for each, `#NUMBER done: what you did` or "
        "`#NUMBER skipped: why`."
    )
    return "\n".join(lines)


def reported(text: str, items: Sequence[Item]) -> tuple[str, Reports]:
    """An answer without its lines of outcomes, and those outcomes."""
    reports: Reports = {item.id: {"outcome": "", "note": ""} for item in items}

    def take(line: re.Match[str]) -> str:
        code, number, outcome, note = line.groups()
        if int(number) not in reports:
            return line[0]
        note = note.replace("`", "", 1) if code and note.count("`") == 1 else note
        reports[int(number)] = {"outcome": outcome.lower(), "note": note.strip()}
        return ""

    return _REPORT.sub(take, text).strip(), reports


def close(store: Store, items: Sequence[Item], reports: Reports) -> None:
    for item in items if reports else ():
        store.items.report(item.id, item.generation, **reports[item.id])
        store.items.close(item)


async def with_outcomes(
    store: Store, content: Content, items: Sequence[Item]
) -> tuple[Content, str]:
    """Add each comment's outcome and, in a file's review, the file as it is now with its text."""
    review = store.reviews.of_thread(items[0].thread_id)

    def add() -> tuple[Content, str]:
        entries = []
        for item in items:
            name = f" in {Path(item.file).name}" if item.file and not review else ""
            where = _where(locate(item) or {})
            entries.append(f"[#{item.id}] {_STATES[item.outcome]}{name}{where}\n{_said(item)}")
        block = Verbatim("Comments (reply under one to reopen it)", "\n\n".join(entries))
        listed = replace(content, blocks=(block, *content.blocks))
        if review is None:
            return listed, ""
        try:
            # Beside the file, its diff would only make each passage appear twice in a reply.
            blocks = tuple(each for each in listed.blocks if each.language != "diff")
            return with_file(replace(listed, blocks=blocks), review.path)
        except OSError as error:
            return replace(listed, footer=(*listed.footer, f"No revised file: {error}")), ""

    return await asyncio.to_thread(add)


def _said(item: Item) -> str:
    """The passage, the latest words on it and the report, as one paragraph."""
    quote = one_line(item.anchor.get("quote", "").strip(), EXCERPT)
    parts = {"On": quote, "You": item.text.rpartition(REOPENED)[2], item.agent: item.note}
    lines = "\n".join(f"{who}: {text}" for who, text in parts.items() if text).splitlines()
    return "\n".join(line for line in lines if line.strip("> \t`~"))


def _where(place: dict[str, Any]) -> str:
    if place.get("kind") == "file":
        return " (as a whole)"
    if "line" in place:
        return f" (line {place['line']})"
    return f" (orphaned: {_ORPHANS[place.get('reason')]})"
