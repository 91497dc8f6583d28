"""Reading review comments: words typed under quoted passages of a file, a diff or an outcome.

A file is reviewed in a thread of its own. A diff can be reviewed in any thread.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mailgate.agents.git import Git
from mailgate.gateway.offload import MAX_IN_THREAD
from mailgate.gateway.work.comments import exchange
from mailgate.mail.quotes.inline import is_unmarked
from mailgate.mail.render.layout import SIGNATURE
from mailgate.mail.signature import is_courtesy
from mailgate.review import anchors, report
from mailgate.review.comments import Comment as Passage
from mailgate.review.comments import comments as passages
from mailgate.review.passages import words_of
from mailgate.store.comments import Comment
from mailgate.store.intents import NewComment
from mailgate.store.messages import Message, MessageKind, whole
from mailgate.store.spool import Spool
from mailgate.store.store import Store


@dataclass(frozen=True)
class CommentReader:
    agent: str
    parent: Message
    showing: Message | None  # the mail that has the file or the diff
    earlier: Sequence[Comment]
    file: str | None = None  # under review
    workdir: Path = Path("/")  # of a diff

    @classmethod
    def of(cls, store: Store, reply: Message, parent: Message | None) -> "CommentReader | None":
        """None unless the reply could hold comments."""
        if parent is None or parent.kind is MessageKind.APPROVAL:
            return None
        if review := store.reviews.of_thread(parent.thread_id):
            earlier = store.comments.of_thread(parent.thread_id)
            showing = store.messages.last_with_document(parent)
            return cls(review.agent, parent, showing, earlier, file=review.path)
        is_whole_diff = parent.kind is MessageKind.NOTICE and parent.document
        may_quote = ">" in reply.text or is_unmarked(reply.quoted)
        if not (may_quote and (parent.kind is MessageKind.ANSWER or is_whole_diff)):
            return None
        if not ((earlier := store.comments.of_thread(parent.thread_id)) or parent.document):
            return None
        session = store.live_sessions.all().get(parent.author)
        workdir = session.terminal.get("cwd", "/") if session else "/"
        if parent.turn_id:
            workdir = store.turns.get(parent.turn_id).workdir
        elif is_whole_diff and (turns := store.turns.of_thread(parent.thread_id)):
            workdir = turns[-1].workdir
        return cls(parent.author, parent, parent, earlier, workdir=Path(workdir))

    @property
    def size(self) -> int:
        """How much text there is to search."""
        mails = filter(None, (self.parent, self.showing))
        return max(MAX_IN_THREAD + 1 if each.overflow else len(each.document) for each in mails)

    @property
    def _document(self) -> str:
        return self.showing.document if self.showing else ""

    def read(self, text: str, spool: Spool) -> tuple[NewComment, ...]:
        """The comments in a reply; none unless one has a file or reopens another. Blocks."""
        if not self.file and ">" not in text:
            return ()
        showing = self.showing and whole(self.showing, spool)
        reader = replace(self, parent=whole(self.parent, spool), showing=showing)
        asking = (each for each in passages(text) if each.quote or not is_courtesy(each.text))
        found = tuple(map(reader._comment, asking))
        return found if any(each.file or each.reopens for each in found) else ()

    def _comment(self, passage: Passage) -> NewComment:
        if self._is_below_all(passage):
            passage = Passage("", passage.text)
        file, anchor = self.file, None
        if file:
            html, markdown = report.is_html(file), report.is_markdown(file)
            anchor = anchors.anchor(self._document, passage, html=html, markdown=markdown)
        elif place := anchors.in_diff(self._document, passage):
            git = Git.around(self.workdir)
            top = (git.top if git else self.workdir).resolve()
            # The agent wrote this path, and must learn nothing of files elsewhere.
            if (path := Path(os.path.realpath(top / place[0]))).is_relative_to(top):
                file, anchor = str(path), place[1]
        placed = anchor is not None and anchor.get("reason") != "missing"
        if passage.quote and (old := self._reopened(passage, placed=placed)):
            if old.agent == self.agent:
                return NewComment(self.agent, passage.text, reopens=old.id)
            text = report.reopened(old.text, old.note, passage.text)
            return NewComment(self.agent, text, old.file, old.anchor)
        if not anchor and passage.quote:
            anchor = {"kind": "unplaced", "quote": passage.quote, "reason": "missing"}
        return NewComment(self.agent, passage.text, file, anchor or {"kind": "file"})

    def _is_below_all(self, passage: Passage) -> bool:
        """Whether it stands under the end of our footer, and so under the whole quote."""
        _, dashes, footer = self.parent.body.rpartition(SIGNATURE)
        quote, footer = (re.sub(r"[\W_]", "", text) for text in (passage.quote, dashes and footer))
        return bool(footer and quote) and (
            quote.endswith(footer)
            or (footer.endswith(quote) and passage.quote not in self._document)
        )

    def _reopened(self, passage: Passage, *, placed: bool) -> Comment | None:
        """The reported comment that is quoted: by its tag, or by what is left of it.

        Its note may repeat the file's words, so a quote that runs on from a tag outweighs a place.
        """
        quote, quoted = words_of(passage.quote), passage.before + passage.quote
        said = {each.id: words_of(exchange(each)) for each in self.earlier}
        holding = [each for each in self.earlier if quote and quote in said[each.id]]
        by_id = {comment.id: comment for comment in self.earlier}
        tags = [
            (by_id[int(tag[1])], tag)
            for tag in reversed(list(report.TAG.finditer(quoted)))
            if int(tag[1]) in by_id and tag[0] not in self._document
        ]
        for comment, tag in tags:
            whole = said[comment.id]
            since = words_of(quoted[tag.end() :]) if comment in holding else ""
            if since and since.endswith(whole[: whole.rfind(quote) + len(quote)]):
                return comment
        for comment, tag in tags[:1]:
            is_beside = comment in holding or "\n\n" not in quoted[tag.end() :]
            if tag[0] in passage.quote or (is_beside and not placed):
                return comment
        return holding[0] if len(holding) == 1 and not placed else None
