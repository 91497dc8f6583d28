"""How a mail shows changed files: a list of all of them, their diffs, and the patch."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace

from mailgate.mail.diff import FileDiff, files_in
from mailgate.mail.model import Attachment, Block, Content, Diff, Listed
from mailgate.mail.sanitize import one_line
from mailgate.workspace.changes import MAX_SUMMARY, Changes

MAX_DIFF_LINES = 300  # in one mail
MAX_DIFF_SIZE = 100 * MAX_DIFF_LINES  # characters


def with_changes(content: Content, changes: Changes, name: str) -> Content:
    """`name` is that of the attached files, less their endings."""
    files = files_in(changes.patch.decode(errors="replace"))
    readable = [file for file in files[:MAX_SUMMARY] if file.hunks and not file.generated]
    shown = _fitting(readable)
    lists: list[Block] = []
    if files:
        rows = [
            file.heading("only in the patch" if file in readable and file not in shown else "")
            for file in files[:MAX_SUMMARY]
        ]
        if more := len(files) - len(rows):
            rows.append(f"and {more:,} more")
        title = "1 file changed" if len(files) == 1 else f"{len(files):,} files changed"
        lists.append(Listed(title, "\n".join(rows)))
    if changes.others:
        lists.append(Listed("Changes that no diff shows", "\n".join(map(one_line, changes.others))))
    diffs = [
        Diff(file.heading(), "".join(f"{margin}{text}\n" for margin, text in file.lines()))
        for file in shown
    ]
    attached = list(content.attachments)
    if changes.listing:
        attached.append(Attachment(f"{name}-files.txt", "text/plain", os.fsencode(changes.listing)))
    if changes.patch:
        attached.append(Attachment(f"{name}.patch", "text/x-diff", changes.patch))
    content = content.with_report(*lists)
    return replace(
        content,
        details=(*content.details, *diffs),
        attachments=tuple(attached),
        footer=(*content.footer, *filter(None, [changes.trouble])),
    )


async def with_changes_in_thread(content: Content, changes: Changes, name: str) -> Content:
    """Reading the patch of many files would stall the event loop."""
    if not changes.patch:
        return with_changes(content, changes, name)
    return await asyncio.to_thread(with_changes, content, changes, name)


def _fitting(files: Sequence[FileDiff]) -> list[FileDiff]:
    """The files whose diffs fit in a mail, in their order. The longest are left out first."""
    kept, lines, size = [], 0, 0
    for file in sorted(files, key=lambda file: len(file.hunks)):
        lines, size = lines + file.hunks.count("\n"), size + len(file.hunks)
        if lines > MAX_DIFF_LINES or size > MAX_DIFF_SIZE:
            break
        kept.append(file)
    return [file for file in files if file in kept]
