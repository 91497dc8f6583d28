"""Review comments at work: giving them to a job, finding their places, and mailing outcomes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from mailgate.agents.files import read_exactly
from mailgate.gateway.offload import offload
from mailgate.mail.model import Attachment, Content, Diff, Rendered, Verbatim
from mailgate.mail.parse.charsets import decode
from mailgate.review import anchors, report
from mailgate.store.comments import Comment, CommentState
from mailgate.store.intents import NewComment
from mailgate.store.jobs import Job
from mailgate.store.store import Store
from mailgate.workspace.loan import Loan

MAX_FILE = 1024 * 1024

_DIFF = re.compile(r"\+\+\+ .*\n@@ ")


def read_document(path: str) -> tuple[bytes, str]:
    """A file under review, as bytes and as text. Raises OSError."""
    data = read_exactly(Path(path), MAX_FILE)
    return data, decode(data)


def with_file(content: Content, path: str) -> tuple[Content, str]:
    """Add the file in quotable form and as it is; also give its text. Raises OSError. Blocks."""
    data, document = read_document(path)
    name = Path(path).name
    text = anchors.quotable(document, html=report.is_html(path))
    shown = Rendered(name, text, reflow=True) if report.is_markdown(path) else Verbatim(name, text)
    files = (*content.attachments, Attachment(name, "", data))
    return replace(content, details=(*content.details, shown), attachments=files), document


def size_of(*paths: str | None) -> int:
    """How much there is to read in these files."""
    return sum(Path(path).stat().st_size for path in set(paths) if path and Path(path).is_file())


def diff_in(text: str) -> str:
    """The text, if it shows a diff that a reply could comment on."""
    return text if "\n@@ " in text and _DIFF.search(text) else ""


def add(store: Store, job: Job, found: Sequence[NewComment]) -> bool:
    """Give a job its agent's comments from one mail, and say whether there were any."""
    own = [each for each in found if each.agent == job.agent]
    for new in own:
        if earlier := store.comments.get(new.reopens or 0):
            store.comments.reopen(
                earlier, job, report.reopened(earlier.text, earlier.note, new.text)
            )
        else:
            store.comments.add(job, new.text, new.file, new.anchor)
    return bool(own)


def open_in(store: Store, batch: Sequence[Job]) -> list[Comment]:
    """The review comments that these jobs have yet to report on."""
    return [each for job in batch for each in store.comments.open_in(job.id) if each.anchor]


def locate(comments: Sequence[Comment]) -> dict[int, dict[str, Any]]:
    """By their ids, the anchors of those that have one, in their files as they are now. Blocks."""

    @cache
    def version(file: str, html: bool) -> anchors.Version:
        return anchors.Version(read_document(file)[1], html=html)

    def place(anchor: dict[str, Any], file: str | None) -> dict[str, Any]:
        if file is None:  # on an answer, or on a part of it that is no diff
            state = "attached" if anchor["kind"] == "file" else "orphaned"
            return anchor | {"file": None, "state": state}
        try:
            now = version(file, report.is_html(file) and anchor["kind"] == "element")
        except OSError:
            return anchor | {"file": file, "state": "orphaned"}
        return now.resolve(anchor) | {"file": file}

    return {each.id: place(each.anchor, each.file) for each in comments if each.anchor}


def listing(comments: Sequence[Comment], loan: Loan | None) -> str:
    """The comments as the end of a prompt. Blocks."""
    if not comments:
        return ""
    lines = ["\n\nThe sender's review comments, numbered:"]
    places = locate(comments)
    for comment in comments:
        place = places.get(comment.id, {})
        file = loan.copy if loan and comment.file == str(loan.original) else comment.file
        lines.append(f"\n#{comment.id} on {file or 'your answer'} {report.where(place)}")
        if "tag" in place or place.get("reason") == "scripted":
            lines.append(f"> [{place['label']}] at {place['selector']}")
        lines += [f"> {line}" for line in place.get("quote", "").splitlines()]
        lines += [f"  {line}" for line in comment.text.splitlines()]
    return "\n".join([*lines, "", report.INSTRUCTION])


def reported(answer: str, comments: Sequence[Comment]) -> tuple[str, list[Comment]]:
    """An answer without its reports, and the comments as those reports leave them."""
    rest, reports = report.reports_in(answer, {comment.id for comment in comments})
    closed = []
    for comment in comments:
        if found := reports.get(comment.id):
            state = CommentState.RESOLVED if found.done else CommentState.DISMISSED
            closed.append(replace(comment, state=state, note=found.note))
        else:
            closed.append(replace(comment, state=CommentState.UNREPORTED))
    return rest, closed


def exchange(comment: Comment) -> str:
    """What a comment's outcome shows below its heading."""
    return report.exchange(comment.anchor, comment.file, comment.text, comment.agent, comment.note)


async def with_outcomes(
    store: Store, content: Content, comments: Sequence[Comment]
) -> tuple[Content, str]:
    """Add each comment's outcome and, in a file's review, the file as it is now with its text."""
    review = store.reviews.of_thread(comments[0].thread_id)
    path = review.path if review else None
    size = size_of(path, *(comment.file for comment in comments))
    return await offload(size, _with_outcomes, content, comments, path)


def _with_outcomes(
    content: Content, comments: Sequence[Comment], reviewed: str | None
) -> tuple[Content, str]:
    outcomes, places = [], locate(comments)
    for each in comments:
        name = Path(each.file).name if each.file and not reviewed else ""
        done = each.state is CommentState.RESOLVED
        heading = report.outcome(each.id, each.state, name, places.get(each.id, {}), done=done)
        outcomes.append(Rendered(heading, exchange(each)))
    footer = (*content.footer, "Reply under a comment's outcome to reopen it.")
    listed = replace(content, blocks=(*outcomes, *content.blocks), footer=footer)
    if reviewed is None:
        return listed, ""
    try:
        # Beside the file, its diff would only make each passage appear twice in a reply.
        details = tuple(each for each in listed.details if not isinstance(each, Diff))
        return with_file(replace(listed, details=details), reviewed)
    except OSError as error:
        return replace(listed, footer=(*listed.footer, f"No revised file: {error}")), ""
